//! The volume claims of each copy: they pin the binding, and are never replaced by empty ones without consent.

use super::{KindState, Member, Planner, listed};
use crate::{
    api::{Copy, ObjectKey, Reason, Volumes},
    workload::{
        Bundle, Manifest, Observed, Pod,
        claim::get_claim_prefix,
        kind::{self, Role},
    },
};
use std::collections::{BTreeMap, BTreeSet};

/// The reason of the conditions Ready and Protected while [`Planner::find_lost_claim`] finds one.
pub const VOLUMES_LOST: &str = "VolumesLost";

pub(super) fn is_custom(key: &ObjectKey) -> bool {
    kind::role(key.kind()) == Role::Custom
}

/// The last two labels of the API group, which one operator's kinds have in common.
fn get_group_domain(key: &ObjectKey) -> impl Iterator<Item = &str> {
    kind::split(key.kind()).1.rsplit('.').take(2)
}

/// Whether an operator seems to have made `pod` for `object` through a further custom kind, as Strimzi does.
/// That kind cannot be read, so this cannot be proven, and a wrong yes only keeps data.
fn is_probably_made_for(pod: &Pod, object: &ObjectKey) -> bool {
    pod.custom_owner.as_ref().is_some_and(|owner| {
        owner.kind() != object.kind()
            && get_group_domain(owner).eq(get_group_domain(object))
            && pod.id.name.starts_with(object.name())
    })
}

impl<'a> Planner<'a> {
    pub(super) fn keeps_volumes(&self) -> bool {
        self.failover.volumes == Volumes::Pinned
    }

    /// Whether volumes keep the binding where it is: those in its manifests, or those found on a member.
    pub(super) fn is_pinned(&self, bundle: &Bundle) -> bool {
        bundle.pinned || (self.keeps_volumes() && self.record.active().any(|copy| !copy.claims.is_empty()))
    }

    pub(super) fn require_synced_claims(&self, member: &str) -> Result<&'a Member, String> {
        self.can_read(member, [&ObjectKey::new(kind::CLAIM, "")]).map_err(|error| error.why)
    }

    /// The claims that the copy's objects declare, own or mount, directly or through an operator's workloads.
    pub(super) fn list_claims(&self, copy: &Copy) -> BTreeMap<&'a ObjectKey, &'a Observed> {
        let holdings = self.holdings(&copy.name);
        let Some(member) = self.member(&copy.name).filter(|_| holdings.has_claims()) else { return BTreeMap::new() };
        let declared = self.workloads(&copy.name).flat_map(|workload| &workload.declared_claims);
        let is_not_foreign = |key: &&ObjectKey| !self.is_foreign(&copy.name, key);
        let lineage: BTreeSet<_> = copy.lineage().filter(is_not_foreign).collect();

        let namespace = &self.input.binding.id.namespace;
        let mut pods: Vec<_> = lineage.iter().flat_map(|key| member.pods.of(namespace, key)).collect();
        for object in lineage.iter().filter(|key| is_custom(key)) {
            let is_own = |pod: &Pod| pod.custom_owner.as_ref() == Some(*object) || is_probably_made_for(pod, object);
            pods.extend(member.pods.list_with_claims(namespace).filter(|pod| is_own(pod)));
        }
        let mounted = pods.into_iter().flat_map(|pod| &pod.claims);

        let claims = declared.chain(lineage.iter().copied()).chain(mounted).flat_map(|key| holdings.list_claims(key));
        // An operator need not take back the claims of an earlier copy in a way that shows.
        let claims = claims.chain(holdings.list_annotated_claims(&self.input.binding.id.name));
        claims.filter(|claim| claim.is_persistent_claim()).map(|claim| (&claim.key, claim)).collect()
    }

    /// Brings `copy.claims` up to date, unless it is the evidence that data was lost.
    pub(super) fn observe_claims(&mut self, bundle: &Bundle, copy: &mut Copy) {
        self.record_offspring_with_claims(copy);
        let mut claims = self.list_claims(copy);
        if claims.is_empty() && copy.claims.is_empty() {
            return;
        }
        let Ok(member) = self.require_synced_claims(&copy.name) else { return };
        if self.find_lost_claim(bundle, copy).is_some() {
            return;
        }
        claims.retain(|_, claim| !claim.terminating);

        // With no pod to show it, a claim that was mounted is still the copy's.
        let is_running = member.pod_sight == KindState::Synced
            && self.workloads(&copy.name).any(|workload| workload.progress.available() > 0);
        let is_complete = !claims.is_empty() || (is_running && !copy.objects.iter().any(is_custom));
        let had_claims = !copy.claims.is_empty();
        let name = &copy.name;
        copy.claims.retain(|key, uid| !is_complete && self.has_claim(name, key, uid));
        copy.claims.extend(claims.into_iter().map(|(key, claim)| (key.clone(), claim.version.uid.to_string())));

        // The move was allowed because nothing was known of this data.
        if !had_claims && self.keeps_volumes() && !bundle.pinned {
            let leaving = self.record.move_from(name).map(|index| &mut self.record.moves[index]);
            if let Some(open) = leaving.filter(|open| open.is_scheduled() && open.reason != Reason::StandInRetired) {
                open.pinned = true;
            }
        }
    }

    fn has_claim(&self, member: &str, key: &ObjectKey, uid: &str) -> bool {
        self.holdings(member).get(key).is_some_and(|claim| *claim.version.uid == *uid && !claim.terminating)
    }

    /// Records the workloads that an operator made for the copy, if their pods mount claims.
    fn record_offspring_with_claims(&self, copy: &mut Copy) {
        let Some(listing) = &self.notes(&copy.name).census else { return };
        let is_own = |key: &ObjectKey| is_custom(key) && self.own(&copy.name, key).is_some();
        for (key, pods) in listing.pods.iter().filter(|(key, _)| is_own(key)) {
            for workload in pods.iter().filter(|pod| !pod.claims.is_empty()).flat_map(Pod::list_owning_workloads) {
                copy.offspring.entry(key.clone()).or_default().insert(workload.clone());
            }
        }
    }

    /// Asks for a pod list where a pod with claims may belong to an object of a custom kind. No watch shows
    /// who owns the StatefulSet that an operator made.
    pub(super) fn trace_operator_claims(&mut self) {
        let namespace = &self.input.binding.id.namespace;
        let may_have_untraced_claims = |copy: &&Copy| {
            let is_untraced = |pod: &Pod| {
                !pod.workloads.is_empty()
                    && self.holdings(&copy.name).find_direct_owner(pod).is_none()
                    && !copy.offspring.values().flatten().any(|key| pod.workloads.contains(key))
            };
            self.workloads(&copy.name).any(|workload| is_custom(&workload.key))
                && self
                    .can_read(&copy.name, [])
                    .is_ok_and(|member| member.pods.list_with_claims(namespace).any(|pod| is_untraced(pod)))
        };
        let members: Vec<_> =
            self.record.clusters.iter().filter(may_have_untraced_claims).map(|copy| copy.name.clone()).collect();
        for member in members {
            _ = self.census(&member, |_| true);
        }
    }

    /// Describes a recorded claim that is gone and would be, or has been, replaced by an empty one.
    ///
    /// One replica's claim may be deleted on purpose while the others hold the data. That alone does not count.
    pub(super) fn find_lost_claim(&self, bundle: &Bundle, copy: &Copy) -> Option<String> {
        let member = &copy.name;
        if copy.claims.is_empty() || !copy.is_active() || !self.keeps_volumes() {
            return None;
        }
        if !(bundle.pinned || bundle.keys().any(is_custom)) || self.require_synced_claims(member).is_err() {
            return None;
        }
        let lost: Vec<_> =
            copy.claims.iter().filter(|(key, uid)| !self.has_claim(member, key, uid)).map(|(key, _)| key).collect();
        let is_emptied_on_purpose = |live: &Observed| live.deletes_scaled_claims && live.progress.wanted() == Some(0);
        if lost.is_empty() || self.workloads(member).any(is_emptied_on_purpose) {
            return None;
        }
        let would_be_created = |key: &ObjectKey| {
            let is_missing_workload = kind::role(key.kind()).runs_pods()
                && !copy.jobs.contains_key(key)
                && self.own(member, key).is_none_or(|live| live.terminating);
            is_missing_workload || lost.contains(&key)
        };
        let is_data_lost =
            lost.len() == copy.claims.len() || bundle.manifests.iter().any(|manifest| would_be_created(&manifest.key));
        is_data_lost.then(|| {
            format!(
                "{} on {member} was deleted or replaced, so nothing more is applied there: restore the data if you can, \
                 then set spec.failover.volumes to Recreate to go on with the claims that exist, or with empty ones",
                listed(lost.iter().map(ToString::to_string), ", ")
            )
        })
    }

    /// Whether an object that the member has lost may be created again. The claims may have gone with it, and a
    /// watch can fall behind, so they are read directly first.
    pub(super) fn may_create_again(&mut self, copy: &Copy) -> bool {
        copy.claims.is_empty()
            || !self.keeps_volumes()
            || (self.require_synced_claims(&copy.name).is_ok() && self.recheck(copy))
    }

    /// Whether `member` has a claim with one of these names or prefixes.
    fn has_any_claim(&self, member: &str, names: &[ObjectKey]) -> bool {
        names.iter().any(|name| self.holdings(member).list_claims(name).next().is_some())
    }

    /// Whether `member` runs the workload of `manifest`, or a pod that mounts a claim that `manifest` would create.
    fn is_using_claims(&self, member: &Member, manifest: &Manifest) -> bool {
        let created = manifest.list_created_claims();
        let is_created = |claim: &ObjectKey| {
            created.contains(claim) || get_claim_prefix(claim).is_some_and(|prefix| created.contains(&prefix))
        };
        member.pods.list_with_claims(&self.input.binding.id.namespace).any(|pod| pod.claims.iter().any(is_created))
            || (kind::role(manifest.key.kind()).runs_pods() && self.holdings(&member.name).get(&manifest.key).is_some())
    }

    /// Why `manifest` may not be created on `member`: it would get empty claims, while those that it had before it was
    /// taken out of the binding are unused on a member that the binding has left.
    pub(super) fn find_claims_elsewhere(&self, member: &str, manifest: &Manifest) -> Option<String> {
        if !manifest.has_volumes || !self.keeps_volumes() {
            return None;
        }
        let created = manifest.list_created_claims();
        if self.has_any_claim(member, &created) {
            return None;
        }
        let has_unused_claims = |other: &&Member| {
            self.record.copy(&other.name).is_none()
                && self.has_any_claim(&other.name, &created)
                && !self.is_using_claims(other, manifest)
        };
        let holder = self.input.fleet.members.values().find(has_unused_claims)?;
        Some(describe_claim_holders(
            &[&holder.name],
            &format!("{} would start on {member} with empty ones", manifest.key),
        ))
    }

    /// For a binding with no copy: the members that still have the claims of an earlier binding of its name.
    pub(super) fn list_claim_holders(&self, bundle: &Bundle) -> Vec<&'a str> {
        let has_started = self.record.clusters.iter().any(|copy| copy.granted_replicas.is_some());
        if has_started
            || !self.record.moves.is_empty()
            || !self.keeps_volumes()
            || !(bundle.pinned || bundle.keys().any(is_custom))
        {
            return Vec::new();
        }
        let id = &self.input.binding.id;
        let created: Vec<_> = bundle.manifests.iter().flat_map(|manifest| manifest.list_created_claims()).collect();
        let has_claims = |member: &&Member| {
            self.has_any_claim(&member.name, &created)
                || self.holdings(&member.name).list_annotated_claims(&id.name).next().is_some()
        };
        let (selected, unselected): (Vec<_>, Vec<_>) =
            self.input.fleet.members.values().filter(has_claims).partition(|member| self.group_of(member).is_some());
        // Outside the placement, the same names may be another installation's.
        let is_in_use =
            |member: &Member| bundle.manifests.iter().any(|manifest| self.is_using_claims(member, manifest));
        let holders = if selected.is_empty() {
            unselected.into_iter().filter(|member| !is_in_use(member)).collect()
        } else {
            selected
        };
        holders.into_iter().map(|member| member.name.as_str()).collect()
    }
}

/// Why a placement cannot go on while the members `holders` have its claims.
pub(super) fn describe_claim_holders(holders: &[&str], cause: &str) -> String {
    format!(
        "its volume claims are on {}, and {cause}; set spec.failover.volumes to Recreate to place it regardless of them",
        listed(holders, ", ")
    )
}

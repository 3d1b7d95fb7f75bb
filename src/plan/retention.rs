//! What a removal must leave on the member: volume claims, and objects with `helm.sh/resource-policy: keep`.

use super::{Planner, Write, removal::Removal, volumes::is_custom};
use crate::{
    api::{Copy, ObjectKey},
    workload::{Observed, Progress, kind},
};
use std::collections::{BTreeMap, BTreeSet};

impl Planner<'_> {
    /// The step that must come before `objects` are deleted, so that no claim is deleted with them.
    pub(super) fn protect_claims(&self, member: &str, objects: &[&Observed]) -> Option<Removal> {
        let copy = self.record.copy(member).filter(|_| !objects.is_empty())?;
        // An operator's claims have no name that a new binding could look for, so they get an annotation.
        let has_operator =
            objects.iter().any(|object| is_custom(&object.key)) && !self.input.binding.id.namespace.is_empty();
        let has_volumes = !copy.claims.is_empty() || objects.iter().any(|object| !object.declared_claims.is_empty());
        if (has_operator || has_volumes)
            && let Err(cause) = self.require_synced_claims(member)
        {
            return Some(Removal::Wait(cause));
        }
        let claims = match has_operator {
            true => self.list_present_and_recorded_claims(copy),
            false => {
                let owned = objects.iter().flat_map(|object| self.holdings(member).list_claims(&object.key));
                owned.map(|claim| (&claim.key, claim)).collect()
            }
        };
        let mut writes = Vec::new();
        for claim in claims.into_values().filter(|claim| claim.is_persistent_claim() && !claim.terminating) {
            let add_owner = !claim.owners.is_empty() && !claim.is_owned_by_namespace();
            if add_owner || (has_operator && claim.claim_of.is_none()) {
                writes.push(Write::ProtectClaim { key: claim.key.clone(), version: claim.version.clone(), add_owner });
            }
        }
        (!writes.is_empty()).then_some(Removal::Send(writes))
    }

    fn list_present_and_recorded_claims(&self, copy: &Copy) -> BTreeMap<&ObjectKey, &Observed> {
        let mut claims = self.list_claims(copy);
        let recorded = copy.claims.keys().filter_map(|key| self.holdings(&copy.name).get(key));
        claims.extend(recorded.map(|claim| (&claim.key, claim)));
        claims
    }

    /// Once the objects `removed` are gone, takes the Namespace off their claims: operators adopt only unowned ones.
    pub(super) fn orphan_claims(&self, copy: &Copy, removed: &BTreeSet<ObjectKey>) -> Option<Removal> {
        let holdings = self.holdings(&copy.name);
        let gone = || removed.iter().filter(|key| holdings.get(key).is_none());
        let is_gone = |owner: &ObjectKey| {
            gone().any(|key| key == owner || copy.offspring.get(key).is_some_and(|offspring| offspring.contains(owner)))
        };
        let mut writes = Vec::new();
        for claim in holdings.list_annotated_claims(&self.input.binding.id.name).filter(|claim| !claim.terminating) {
            if claim.is_owned_by_namespace()
                && claim.owners.iter().all(|owner| owner.kind() == kind::NAMESPACE || is_gone(owner))
            {
                writes.push(Write::OrphanClaim(claim.key.clone(), claim.version.clone()));
            }
        }
        (!writes.is_empty()).then_some(Removal::Send(writes))
    }

    /// Fails while one of `keys` may not be deleted and runs pods, which then need the rest of the copy too.
    pub(super) fn check_kept_workloads(&mut self, member: &str, keys: &BTreeSet<ObjectKey>) -> Result<(), String> {
        let kept: Vec<_> =
            self.workloads(member).filter(|live| live.keep && !live.terminating && keys.contains(&live.key)).collect();
        for live in kept {
            let key = &live.key;
            let is_running = match live.progress {
                Progress::Pods { wanted: replicas, .. } => replicas > 0,
                Progress::Job { succeeded, .. } => succeeded.is_none(),
                Progress::Plain { .. } | Progress::Pending { .. }
                    if is_custom(key) && !self.input.binding.id.namespace.is_empty() =>
                {
                    self.census(member, |listing| !listing.pods.contains_key(key)).is_err()
                }
                Progress::Plain { .. } | Progress::Pending { .. } => false,
            };
            if is_running {
                return Err(format!(
                    "{key} on {member} has the annotation helm.sh/resource-policy: keep, so it is not deleted: \
                     remove the annotation there, or delete the object by hand"
                ));
            }
        }
        Ok(())
    }

    /// Whether `object` was kept when its copy was removed, and so is no sign of a copy that the record lacks.
    pub(super) fn was_left_behind(&self, member: &str, object: &Observed) -> bool {
        let is_recorded = || self.record.copy(member).is_some_and(|copy| copy.objects.contains(&object.key));
        let is_known_to_be_old = || {
            !self.record.clusters.is_empty()
                && object.marks.as_ref().is_some_and(|marks| marks.move_counter <= self.record.move_counter)
                && object.progress.wanted().is_none_or(|replicas| replicas == 0)
        };
        object.keep && !is_recorded() && (self.input.binding.deleting || is_known_to_be_old())
    }
}

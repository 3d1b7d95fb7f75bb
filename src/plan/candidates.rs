//! Which members may take replicas.

use super::{
    KindState, Member, Planner,
    health::Health,
    listed,
    offer::{Offer, Request, waiting_for},
};
use crate::{
    api::{ClusterAffinity, CopyState, OverflowAffinity, Placement, PurgeMode, TaintEffect},
    workload::{Bundle, Strategy},
};

static ANYWHERE: ClusterAffinity =
    ClusterAffinity { cluster_names: Vec::new(), exclude: Vec::new(), label_selector: None, field_selector: None };

#[derive(Debug, PartialEq)]
pub(super) enum Standing {
    Usable,
    /// It will be usable or rejected within the failure threshold.
    Pending(String),
    /// Used only when nothing else is.
    LastResort(String),
    Rejected(String),
}

#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub member: &'a Member,
    /// Zero in the group itself, and from one on in its overflow affinities.
    pub tier: usize,
}

/// The members of one affinity group that can take replicas.
pub(super) struct Group<'a> {
    pub name: &'a str,
    pub usable: Vec<Candidate<'a>>,
    pub pending: Vec<Candidate<'a>>,
}

/// One entry of `clusterAffinities`, or else the only affinity.
#[derive(Clone, Copy)]
struct Term<'a> {
    name: &'a str,
    affinity: &'a ClusterAffinity,
    overflow: &'a [OverflowAffinity],
}

impl Term<'_> {
    fn seat<'m>(&self, member: &'m Member) -> Option<Candidate<'m>> {
        let mut tiers = [self.affinity].into_iter().chain(self.overflow.iter().map(|it| &it.affinity));
        Some(Candidate { member, tier: tiers.position(|it| it.matches(&member.name, &member.labels, &member.spec))? })
    }
}

impl<'a> Planner<'a> {
    pub(super) fn placement(&self) -> &'a Placement {
        &self.directives.placement
    }

    fn terms(&self) -> impl Iterator<Item = Term<'a>> + use<'a> {
        let Placement { cluster_affinity, cluster_affinities: groups, .. } = self.placement();
        let only = Term { name: "", affinity: cluster_affinity.as_ref().unwrap_or(&ANYWHERE), overflow: &[] };
        let named = groups.iter().map(|it| Term {
            name: &it.affinity_name,
            affinity: &it.affinity,
            overflow: &it.overflow_affinities,
        });
        named.chain(groups.is_empty().then_some(only))
    }

    /// The first group that the member is in.
    pub(super) fn group_of(&self, member: &Member) -> Option<&'a str> {
        self.terms().find(|term| term.seat(member).is_some()).map(|term| term.name)
    }

    pub(super) fn members_of(&self, group: &str) -> impl Iterator<Item = &'a Member> + use<'a> {
        let term = self.terms().find(|term| term.name == group);
        self.input.fleet.members.values().filter(move |member| term.is_some_and(|term| term.seat(member).is_some()))
    }

    /// These members as the usable ones of the named group.
    pub(super) fn group_with(&self, name: &str, members: impl Iterator<Item = &'a Member>) -> Group<'a> {
        let term = self.terms().find(|term| term.name == name);
        let seat = |member| term.and_then(|term| term.seat(member)).unwrap_or(Candidate { member, tier: 0 });
        Group { name: term.map_or("", |term| term.name), usable: members.map(seat).collect(), pending: Vec::new() }
    }

    /// Whether any member can take replicas, or soon may. Fails with each member's reason.
    pub(super) fn any_candidate(&self, standing: impl Fn(&Member) -> Standing) -> Result<(), String> {
        let mut reasons = Vec::new();
        for member in self.input.fleet.members.values().filter(|member| self.group_of(member).is_some()) {
            let Standing::Rejected(why) = standing(member) else { return Ok(()) };
            reasons.push(why);
        }
        Err(explain(reasons))
    }

    pub(super) fn first_offer(
        &self,
        bundle: &Bundle,
        standing: impl Fn(&Member) -> Standing,
        request: &Request,
    ) -> Result<Offer, String> {
        self.first_of(standing, |group| self.offer(bundle, &group, request))
    }

    /// The offer of the first group, from the top, that can make one. If none has the room that the placement asks
    /// for, the first offer stands all the same: a standby grows only when it has pending pods.
    pub(super) fn first_of(
        &self,
        standing: impl Fn(&Member) -> Standing,
        offer: impl Fn(Group<'a>) -> Result<(Offer, bool), String>,
    ) -> Result<Offer, String> {
        let (mut cramped, mut last_resorts, mut reasons) = (None, Vec::new(), Vec::new());
        for term in self.terms() {
            let mut group = Group {
                name: term.name,
                usable: Vec::with_capacity(self.input.fleet.members.len()),
                pending: Vec::new(),
            };
            let mut spare = Vec::new();
            for candidate in self.input.fleet.members.values().filter_map(|member| term.seat(member)) {
                match standing(candidate.member) {
                    Standing::Usable => group.usable.push(candidate),
                    Standing::Pending(_) => group.pending.push(candidate),
                    Standing::LastResort(_) => spare.push(candidate),
                    Standing::Rejected(why) => reasons.extend((!reasons.contains(&why)).then_some(why)),
                }
            }
            if !spare.is_empty() {
                spare.extend(&group.usable);
                last_resorts.push(Group { name: term.name, usable: spare, pending: Vec::new() });
            }
            if group.usable.is_empty() && group.pending.is_empty() {
                continue;
            }
            let wait = (!group.pending.is_empty()).then(|| waiting_for(&group));
            match (offer(group), wait) {
                (Ok((offer, true)), _) => return Ok(offer),
                (Ok((offer, false)), _) => cramped = cramped.or(Some(offer)),
                (Err(_), Some(wait)) => return cramped.ok_or(wait),
                (Err(why), None) => reasons.insert(0, why),
            }
        }
        // A source that the placement no longer selects is still better than no copy.
        let sources = self.record.open_moves().filter_map(|open| self.member(&open.from));
        let is_fallback = |member: &&Member| {
            self.is_fallback(&member.name) && matches!(standing(member), Standing::Usable | Standing::LastResort(_))
        };
        let fallback = self.group_with(&self.record.affinity_name, sources.filter(is_fallback));
        let last_resort = || last_resorts.into_iter().chain([fallback]).find_map(|group| Some(offer(group).ok()?.0));
        cramped.or_else(last_resort).ok_or_else(|| explain(reasons))
    }

    /// Whether the member can take replicas that it does not have yet.
    pub(super) fn standing(&self, bundle: &Bundle, member: &Member) -> Standing {
        if self.is_beyond_doubt(member) {
            // So the simulation notices a reason that is added to only one of the two.
            debug_assert_eq!(self.scrutinise(bundle, member), Standing::Usable);
            return Standing::Usable;
        }
        self.scrutinise(bundle, member)
    }

    fn scrutinise(&self, bundle: &Bundle, member: &Member) -> Standing {
        let name = &member.name;
        if let Some(why) = self.ban(bundle, member) {
            return Standing::Rejected(why);
        }
        let blind = self.can_trust_member(member, bundle.on(name).keys()).err();
        if let Some(blind) = blind.as_ref().filter(|blind| !blind.pending) {
            return Standing::Rejected(blind.why.clone());
        }
        let copy = self.record.copy(name);
        if copy.is_some_and(|copy| self.failed_at(copy).is_some()) {
            return Standing::Rejected(format!("{name} has lost all of its nodes"));
        }
        let taint = self.find_repelling_taint(member);
        let mut reluctant = self.suspension_on(name).or_else(|| self.refusal_on(bundle, name)).or(taint);
        if let Some(open) = self.record.move_from(name).map(|index| &self.record.moves[index]) {
            let leaving = format!("the binding is leaving {name}");
            let asked = open.is_requested() && open.steps.ready_at.is_none();
            let removing =
                open.purge_mode == PurgeMode::Immediately && (open.fenced || open.steps.removal_at.is_some());
            match copy {
                Some(copy) if copy.is_active() && !open.is_scheduled() => return Standing::Rejected(leaving),
                Some(_) if asked && self.is_fallback(name) => reluctant = Some(leaving),
                Some(_) if asked || (removing && open.steps.gone_at.is_none()) => return Standing::Rejected(leaving),
                Some(copy) if open.fenced && copy.state != CopyState::Retained => reluctant = Some(leaving),
                None if asked => reluctant = Some(leaving),
                _ => {}
            }
        }
        match (blind, reluctant) {
            (Some(blind), _) => Standing::Pending(blind.why),
            (None, Some(why)) => Standing::LastResort(why),
            (None, None) if member.pod_sight == KindState::Syncing && self.goes_by_room(bundle) => {
                Standing::Pending(format!("the room on {name} is still being read"))
            }
            (None, None) => Standing::Usable,
        }
    }

    /// A quick answer for most of a fleet: nothing is special about the member, the binding or their history.
    fn is_beyond_doubt(&self, member: &Member) -> bool {
        let (name, record) = (&member.name, &self.record);
        let is_sound = member.reachable
            && member.in_sync
            && member.health == Health::Ready
            && member.pod_sight == KindState::Synced;
        (self.is_ordinary && is_sound && member.spec.taints.is_empty() && member.spec.allowed_namespaces.is_empty())
            && (record.setbacks.is_empty()
                && record.failed_targets.is_empty()
                && self.is_stranger(name)
                && record.copy(name).is_none()
                && record.move_from(name).is_none())
            && self.placement().spread_constraints.iter().all(|it| member.group_under(it).is_some())
    }

    /// Why the member is ruled out, whatever its health.
    fn ban(&self, bundle: &Bundle, member: &Member) -> Option<String> {
        let (name, placement) = (&member.name, self.placement());
        if member.spec.fenced() {
            return Some(format!("{name} is fenced"));
        }
        if let Some(why) = member.closure_of(&self.input.binding.id.namespace) {
            return Some(why);
        }

        let ungrouped = || placement.spread_constraints.iter().find(|it| member.group_under(it).is_none());
        self.find_repelling_taint(member)
            .filter(|_| !self.is_fallback(name))
            .or_else(|| ungrouped().map(|it| format!("{name} has no {:?}, which spreadConstraints go by", it.topic())))
            .or_else(|| bundle.flaw_on(name).cloned())
            .or_else(|| self.cooldown_on(name))
    }

    fn find_repelling_taint(&self, member: &Member) -> Option<String> {
        let taint = member.spec.taints.iter().find(|taint| {
            !self.placement().cluster_tolerations.iter().any(|toleration| toleration.matches(taint))
                || (taint.effect == TaintEffect::NoExecute && self.evicted_at(member).is_some_and(|at| at <= self.now))
        })?;
        Some(format!("{} has the taint {:?} ({})", member.name, taint.key, taint.effect))
    }

    /// The standing for replicas that cannot run where they are. A copy that is already whole adds none.
    pub(super) fn standing_for_room(&self, bundle: &Bundle, member: &Member) -> Standing {
        if bundle.strategy == Strategy::Duplicated && self.holds(&member.name) {
            return Standing::Rejected(format!("{} runs a whole copy already", member.name));
        }
        self.standing(bundle, member)
    }

    pub(super) fn suspension_on(&self, member: &str) -> Option<String> {
        let suspended = self.directives.suspension.as_ref().is_some_and(|suspension| suspension.covers(member));
        suspended.then(|| format!("dispatching to {member} is suspended"))
    }

    /// Why the member will not take a first copy, or more replicas, as far as is known.
    pub(super) fn refusal_on(&self, bundle: &Bundle, member: &str) -> Option<String> {
        if let Some(cause) = self.find_replacement_failure(member).or_else(|| self.find_preflight_refusal(member)) {
            return Some(cause);
        }
        let bundle = bundle.on(member);
        if self.is_stranger(member) || self.workloads(member).next().is_some() {
            return None;
        }
        let refused = self.notes(member).trouble.as_ref().filter(|trouble| trouble.refused);
        let conflict = || bundle.manifests.iter().find_map(|manifest| self.conflict(bundle, member, manifest));
        refused.map(|trouble| trouble.message.clone()).or_else(conflict)
    }
}

fn explain(reasons: Vec<String>) -> String {
    if reasons.is_empty() { "no member matches the placement".into() } else { listed(reasons, "; ") }
}

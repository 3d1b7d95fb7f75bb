//! What can be known about a member right now. Unknown is neither gone nor healthy.

use super::{Census, Errand, Holdings, Input, KindState, Member, Notes, Planner, Whereabouts, health::Health};
use crate::{
    api::{Copy, ObjectKey, Time},
    workload::{Observed, Progress, kind},
};
use chrono::TimeDelta;
use std::collections::{BTreeMap, BTreeSet};

/// How long a direct read or a census counts as fresh.
pub(super) const FRESH: TimeDelta = TimeDelta::seconds(3);

/// A few of a copy's claims are enough to show that its namespace was deleted.
const CLAIMS_PER_READ: usize = 8;

static NO_NOTES: Notes = Notes {
    writing: false,
    unanswered_at: None,
    trouble: None,
    foreign: BTreeMap::new(),
    checked_at: None,
    rehearsed_at: None,
    preflight: None,
    census: None,
};

#[derive(Debug)]
pub(super) struct Blind {
    /// The failure threshold or a deadline will soon settle it.
    pub pending: bool,
    pub why: String,
}

/// Whether the member cannot be seen, and no threshold or deadline is about to change that.
pub(super) fn is_lost<T>(sight: &Result<T, Blind>) -> bool {
    sight.as_ref().is_err_and(|blind| !blind.pending)
}

pub(super) fn haunts<'a>(input: &Input<'a>) -> BTreeSet<&'a str> {
    let id = &input.binding.id;
    let keys = input.bundle.iter().flat_map(|bundle| bundle.manifests.iter().map(|manifest| manifest.key.clone()));
    let seen =
        keys.chain([Whereabouts::key_of(&id.name)]).flat_map(|key| input.fleet.whereabouts.of(&id.namespace, key));
    seen.chain(input.memory.notes.keys().map(String::as_str)).collect()
}

impl<'a> Planner<'a> {
    pub(super) fn is_stranger(&self, member: &str) -> bool {
        !self.haunts.contains(member)
    }

    /// By the binding's rule for its kind, if there is one, with why that gave no answer.
    pub(super) fn progress(&self, object: &Observed) -> (Progress, Option<String>) {
        let rule = self.input.binding.application.health_rules.get(kind::split(object.key.kind()).0);
        match rule.filter(|_| kind::is_custom(object.key.kind())) {
            Some(rule) => object.judged_by(rule),
            None => (object.progress.clone(), None),
        }
    }

    pub(super) fn member(&self, name: &str) -> Option<&'a Member> {
        self.input.fleet.members.get(name)
    }

    pub(super) fn notes(&self, member: &str) -> &'a Notes {
        self.input.memory.notes.get(member).map_or(&NO_NOTES, Box::as_ref)
    }

    pub(super) fn trouble(&self, member: &str) -> Option<String> {
        self.notes(member).trouble.as_ref().map(|trouble| trouble.message.clone())
    }

    pub(super) fn holdings(&self, member: &str) -> &'a Holdings {
        self.member(member).map_or(Holdings::empty(), |it| it.inventory.namespace(&self.input.binding.id.namespace))
    }

    /// The object, if it belongs to this binding.
    pub(super) fn own(&self, member: &str, key: &ObjectKey) -> Option<&'a Observed> {
        self.holdings(member).get(key).filter(|object| object.owner() == Some(&self.input.binding.id.name))
    }

    /// The binding's objects on the member that may run pods.
    pub(super) fn workloads(&self, member: &str) -> impl Iterator<Item = &'a Observed> + use<'a> {
        self.holdings(member).owned_by(&self.input.binding.id.name).filter(|it| kind::role(it.key.kind()).runs_pods())
    }

    pub(super) fn is_fenced(&self, member: &str) -> bool {
        self.member(member).is_some_and(|member| member.spec.fenced())
    }

    pub(super) fn is_unjoined(&self, member: &str) -> bool {
        self.member(member).is_none() && is_lost(&self.can_read(member, []))
    }

    /// Whether the member's API server answers and the snapshot of these objects is current.
    pub(super) fn can_read<'k>(
        &self,
        name: &str,
        keys: impl IntoIterator<Item = &'k ObjectKey>,
    ) -> Result<&'a Member, Blind> {
        let Some(member) = self.member(name) else {
            let fleet = self.input.fleet;
            let pending = !self.has_passed(fleet.last_departure + fleet.failure_threshold);
            return Err(Blind { pending, why: format!("{name} is not joined") });
        };
        self.can_read_member(member, keys).map(|()| member)
    }

    fn can_read_member<'k>(&self, member: &Member, keys: impl IntoIterator<Item = &'k ObjectKey>) -> Result<(), Blind> {
        let name = &member.name;
        if !member.reachable {
            return Err(unwell(member));
        }

        // With no keys, the question is only about the member.
        let mut keys = keys.into_iter().peekable();
        if let Some(why) = keys.peek().and_then(|_| member.closure_of(&self.input.binding.id.namespace)) {
            return Err(Blind { pending: false, why });
        }
        let syncing = || Blind { pending: true, why: format!("{name} is still being read") };
        for kind in keys.map(ObjectKey::kind).filter(|kind| !member.in_sync || kind::find(kind).is_none()) {
            let why = match member.kinds.get(kind) {
                // An HPA that is not seen yet may own the count.
                _ if kind::is_scalable(kind) && member.kinds.get(kind::AUTOSCALER) == Some(&KindState::Syncing) => {
                    return Err(syncing());
                }
                Some(KindState::Synced) => continue,
                Some(KindState::Syncing) => return Err(syncing()),
                Some(KindState::Unavailable(why)) => format!("{name} cannot take the kind {kind}: {why}"),
                None => format!("{name} does not allow the kind {kind}: see `lifeboat join --allow-kind`"),
            };
            return Err(Blind { pending: false, why });
        }
        Ok(())
    }

    /// The same, and the member is healthy, so that the status of its pods can be believed.
    pub(super) fn can_trust<'k>(
        &self,
        name: &str,
        keys: impl IntoIterator<Item = &'k ObjectKey>,
    ) -> Result<&'a Member, Blind> {
        match self.member(name) {
            Some(member) => self.can_trust_member(member, keys).map(|()| member),
            None => self.can_read(name, keys),
        }
    }

    pub(super) fn can_trust_member<'k>(
        &self,
        member: &Member,
        keys: impl IntoIterator<Item = &'k ObjectKey>,
    ) -> Result<(), Blind> {
        if member.health == Health::Ready { self.can_read_member(member, keys) } else { Err(unwell(member)) }
    }

    pub(super) fn was_just_rehearsed(&self, member: &str) -> bool {
        self.is_fresh(self.notes(member).rehearsed_at)
    }

    pub(super) fn is_fresh(&self, time: Option<Time>) -> bool {
        time.is_some_and(|at| at <= self.now && !self.has_passed(at + FRESH))
    }

    /// Asks for a direct read of the copy unless there just was one. Returns whether there was.
    pub(super) fn recheck(&mut self, copy: &Copy) -> bool {
        let fresh = self.is_fresh(self.notes(&copy.name).checked_at);
        if !fresh {
            let keys = copy.objects.iter().chain(copy.claims.keys().take(CLAIMS_PER_READ)).cloned();
            self.errands.entry(copy.name.clone()).or_insert(Errand::Recheck(keys.collect()));
        }
        fresh
    }

    /// A census of the binding's pods on the member that `suffices`. Asks for one, ever less often, until it has it.
    pub(super) fn census(
        &mut self,
        member: &str,
        suffices: impl Fn(&Census) -> bool,
    ) -> Result<&'a Census, Option<&'a Census>> {
        let last = self.notes(member).census.as_ref();
        if let Some(census) = last.filter(|census| suffices(census)) {
            return Ok(census);
        }
        let pause = |census: &Census| TimeDelta::milliseconds(250 + 60 * i64::from(census.round).min(160));
        if last.is_none_or(|census| self.has_passed(census.at + pause(census))) {
            self.errands.entry(member.into()).or_insert(Errand::Census);
        }
        Err(last)
    }
}

fn unwell(member: &Member) -> Blind {
    Blind { pending: member.health.is_pending(), why: format!("{} {}", member.name, member.health.phrase()) }
}

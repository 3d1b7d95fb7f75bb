//! How objects leave a member, and when they count as gone. Whether they may is decided elsewhere.

use super::{Census, Member, Planner, Write};
use crate::{
    api::{Copy, ObjectKey, Reason},
    workload::{
        Observed,
        kind::{self, Role},
    },
};
use chrono::TimeDelta;
use std::collections::BTreeSet;

/// How long a write that was never answered gets to land, once its member is back.
pub(super) const LATE_WRITES: TimeDelta = TimeDelta::seconds(3);

pub(super) enum Removal {
    Send(Vec<Write>),
    Wait(String),
    Done,
}

impl Planner<'_> {
    /// The next step in removing these objects of the copy: what runs pods first, then what the pods relied on.
    pub(super) fn removal(&mut self, copy: &Copy, keys: &BTreeSet<ObjectKey>) -> Removal {
        match self.pod_removal(copy, keys) {
            Removal::Done => self.remainder_removal(copy, keys),
            step => step,
        }
    }

    pub(super) fn pod_removal(&mut self, copy: &Copy, keys: &BTreeSet<ObjectKey>) -> Removal {
        let name = &copy.name;
        let member = match self.can_read(name, keys) {
            Ok(member) => member,
            Err(blind) => return Removal::Wait(blind.why),
        };
        // A copy that was found by its marks may have a workload of a kind that is not listed yet.
        let was_found = self.record.open_moves().any(|it| it.from == *name && it.reason == Reason::StaleCopy);
        if member.is_being_listed() && (was_found || self.input.binding.deleting) {
            return Removal::Wait(format!("{name} is still being read"));
        }
        let deleting = self.input.binding.deleting;
        if !deleting && let Err(cause) = self.check_kept_workloads(name, keys) {
            return Removal::Wait(cause);
        }
        let first = keys.iter().filter(|key| kind::role(key.kind()) >= Role::Custom);
        let first: Vec<_> = first.filter_map(|key| self.own(name, key)).filter(|object| !object.keep).collect();
        if !self.has_traced_offspring(name, &first) {
            return Removal::Wait(self.trouble(name).unwrap_or_else(|| removing(name)));
        }
        if let Some(step) = self.deletion(name, first) {
            return step;
        }
        let notes = self.notes(name);
        if self.expects_a_write(member) {
            return Removal::Wait(removing(name));
        }
        // The pods of someone else's workload of that name are not ours to wait for, unless they once were.
        let wary = self.is_exclusive() && copy.has_run && !deleting;
        let theirs = |key: &ObjectKey| !wary && (self.is_foreign(name, key) || self.holdings(name).get(key).is_some());
        let workloads = keys.iter().filter(|key| self.may_have_pods(key) && !theirs(key));
        let workloads: Vec<_> =
            workloads.flat_map(|key| copy.offspring.get(key).into_iter().flatten().chain([key])).collect();
        let step = self.pod_count(name, &workloads, 0);
        if matches!(step, Removal::Wait(_)) && notes.census.is_some() && notes.checked_at.is_none() {
            // Only a direct read shows a workload that is not ours.
            self.errands.remove(name);
            self.recheck(copy);
        }
        step
    }

    /// Whether a write of the binding's may yet land on the member.
    pub(super) fn expects_a_write(&self, member: &Member) -> bool {
        let notes = self.notes(&member.name);
        let unanswered_at = notes.unanswered_at.max(member.inherited_at);
        notes.writing || unanswered_at.is_some_and(|at| !self.has_passed(at.max(member.since) + LATE_WRITES))
    }

    fn may_have_pods(&self, key: &ObjectKey) -> bool {
        kind::role(key.kind()).runs_pods() && !self.input.binding.id.namespace.is_empty()
    }

    /// Records the workloads through which objects of custom kinds run pods. Once those are deleted,
    /// nothing leads from a pod that is still stopping back to its owner.
    fn has_traced_offspring(&mut self, member: &str, objects: &[&Observed]) -> bool {
        let is_custom = |it: &&&Observed| kind::role(it.key.kind()) == Role::Custom && self.may_have_pods(&it.key);
        let custom: Vec<_> = objects.iter().filter(is_custom).filter(|it| !it.terminating).collect();
        if custom.is_empty() {
            return true;
        }
        let now = self.now;
        let Ok(census) = self.census(member, |census| now - census.at < super::sight::FRESH * 10) else { return false };
        let Some(copy) = self.record.copy_mut(member) else { return false };
        for (key, pod) in
            custom.iter().flat_map(|it| census.pods.get(&it.key).into_iter().flatten().map(|pod| (&it.key, pod)))
        {
            for workload in pod.list_owning_workloads() {
                copy.offspring.entry(key.clone()).or_default().insert(workload.clone());
            }
        }
        true
    }

    /// Done once a fresh list shows at most `limit` pods. An object's own deletion does not prove that.
    pub(super) fn pod_count(&mut self, member: &str, workloads: &[&ObjectKey], limit: usize) -> Removal {
        let pods = |census: &'_ Census| {
            let pods = workloads.iter().filter_map(|key| census.pods.get(key)).flatten();
            // A lower count does not stop the pods that a Deployment owns directly.
            let pods = pods
                .filter(|pod| limit == 0 || pod.owner.as_ref().is_none_or(|owner| owner.kind() != kind::DEPLOYMENT));
            pods.map(|pod| format!("{} on node {:?}", pod.id.name, pod.node)).collect::<BTreeSet<_>>()
        };
        if workloads.is_empty() {
            return Removal::Done;
        }
        match self.census(member, |census| pods(census).len() <= limit) {
            Ok(_) => Removal::Done,
            Err(Some(census)) if limit == 0 => {
                Removal::Wait(format!("{member} still has the pods {}", super::listed(pods(census), ", ")))
            }
            Err(_) => Removal::Wait(self.trouble(member).unwrap_or_else(|| stopping(member))),
        }
    }

    pub(super) fn remainder_removal(&self, copy: &Copy, keys: &BTreeSet<ObjectKey>) -> Removal {
        let member = &copy.name;
        if let Some(why) = self.find_pending_handover(member, keys) {
            return Removal::Wait(why);
        }
        let objects = keys.iter().filter_map(|key| match self.input.binding.role_of(key) {
            Role::Support => self.own(member, key),
            Role::Shared if !self.is_needed(member, key, keys) => self
                .holdings(member)
                .get(key)
                .filter(|it| it.marks.is_some() && it.owner().is_none())
                .or(self.own(member, key)),
            _ => None,
        });
        let objects = objects.filter(|object| !object.keep).collect();
        self.deletion(member, objects).or_else(|| self.orphan_claims(copy, keys)).unwrap_or(Removal::Done)
    }

    /// Whether a shared object has a user on the member that is not among `leaving`.
    fn is_needed(&self, member: &str, key: &ObjectKey, leaving: &BTreeSet<ObjectKey>) -> bool {
        let stays = |user: &ObjectKey| {
            user.kind() != kind::SERVICE_ACCOUNT || !leaving.contains(user) || self.is_needed(member, user, leaving)
        };
        !self.input.fleet.claims.rivals(member, self.input.binding, key).is_empty()
            || self.holdings(member).users_of(key).any(stays)
    }

    /// Nothing once the objects no longer exist.
    fn deletion(&self, member: &str, objects: Vec<&Observed>) -> Option<Removal> {
        let first = objects.first()?;
        // A StatefulSet's own retention policy is changed first, and its controller then releases the claims.
        let owners: Vec<_> =
            objects.iter().copied().filter(|object| !object.terminating && !object.deletes_claims).collect();
        if let Some(step) = self.protect_claims(member, &owners) {
            return Some(step);
        }
        let writes = objects.iter().filter(|object| !object.terminating).filter_map(|object| {
            let (key, version) = (object.key.clone(), object.version.clone());
            if object.deletes_claims {
                return Some(Write::RetainClaims(key, version));
            }
            let is_traced = self.record.copy(member).is_some_and(|copy| copy.offspring.contains_key(&key));
            if object.has_finalizers && is_traced {
                return Some(Write::Dismiss(key, version));
            }
            // Its controller is what takes the StatefulSet's ownership off the claims.
            (key.kind() != kind::STATEFUL_SET || object.progress.is_current()).then_some(Write::Delete(key, version))
        });
        Some(match writes.collect::<Vec<_>>() {
            writes if !writes.is_empty() => Removal::Send(writes),
            _ if kind::role(first.key.kind()).runs_pods() => Removal::Wait(stopping(member)),
            _ => Removal::Wait(format!("{} on {member} is still being deleted", first.key)),
        })
    }
}

pub(super) fn removing(member: &str) -> String {
    format!("the copy on {member} is being removed")
}

fn stopping(member: &str) -> String {
    format!("waiting for the old pods on {member} to stop; one on a dead node counts until that Node is deleted")
}

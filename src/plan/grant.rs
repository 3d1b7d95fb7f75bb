//! Lets assigned replicas start. Under Immediately, they start only as old ones are gone or fenced.

use super::{Census, Planner, Write};
use crate::{
    api::{Copy, Move, ObjectKey, PurgeMode},
    workload::{Bundle, NodeState, Observed, Pod, Progress, Strategy, kind},
};

impl Planner<'_> {
    pub(super) fn grant(&mut self, bundle: &Bundle) {
        self.hand_down_state();
        let divided = bundle.strategy == Strategy::Divided;
        let size = |replicas| size(bundle, replicas);
        let mut room = match self.obstacles().next() {
            None if !self.is_exclusive() => i64::MAX,
            _ => self.unfilled(bundle) - self.obstacles().map(|open| size(self.occupied(open))).sum::<i64>(),
        };

        let runs_fewer = |copy: &Copy| {
            let told = |live: &Observed| Some(copy.granted_replicas? + copy.extra.get(&live.key).unwrap_or(&0));
            self.workloads(&copy.name).any(|live| live.progress.wanted().is_some_and(|count| Some(count) < told(live)))
        };
        // A restored record can hold a grant for replicas that have since been removed in favour of others.
        let shares_one_count = bundle.replicas.is_some() && bundle.strategy != Strategy::Duplicated;
        let is_displaced = |copy: &Copy| {
            let is_missing = |key: &ObjectKey| {
                kind::role(key.kind()).runs_pods()
                    && !copy.jobs.contains_key(key)
                    && self.own(&copy.name, key).is_none()
            };
            room < 0 && (bundle.keys().any(is_missing) || (shares_one_count && runs_fewer(copy)))
        };
        // A grant above the share also counts pods that are still stopping, and those must not start again.
        let is_shrinking =
            |copy: &Copy| copy.granted_replicas > Some(copy.replicas) && copy.extra.is_empty() && runs_fewer(copy);
        let held =
            self.record.active().filter(|copy| self.is_exclusive() && (is_displaced(copy) || is_shrinking(copy)));
        self.frozen.extend(held.map(|copy| copy.name.clone()).collect::<Vec<_>>());

        for index in 0..self.record.clusters.len() {
            let copy = &self.record.clusters[index];
            let (first, bundle) = (copy.granted_replicas.is_none(), bundle.on(&copy.name));
            if !copy.is_active() || (first && self.can_trust(&copy.name, bundle.keys()).is_err()) {
                continue;
            }
            // An object of a kind that the member cannot show could never be confirmed gone.
            let readable = self.can_read(&copy.name, bundle.keys()).is_ok();
            let copy = &mut self.record.clusters[index];
            let need = size(copy.replicas) - copy.granted_replicas.map_or(0, size);
            if need <= room.max(0) && copy.granted_replicas < Some(copy.replicas) {
                copy.granted_replicas = Some(copy.replicas);
                room -= need;
            } else if divided && need > 0 && room > 0 {
                copy.granted_replicas = Some(copy.granted_replicas.unwrap_or(0) + i32::try_from(room).unwrap_or(0));
                room = 0;
            }
            if copy.granted_replicas.is_some() && readable {
                copy.objects.extend(bundle.keys().cloned());
            }
        }
    }

    /// Under Immediately a count does not rise while the workload's own pods are stopping. The record need not know of
    /// those: a late write, a restored hub or a person may have removed them.
    pub(super) fn may_send(&mut self, copy: &Copy, write: &Write) -> bool {
        let member = self.member(&copy.name).filter(|_| self.is_exclusive());
        let (Some(member), Write::Apply { replicas: Some(count), .. }) = (member, write) else { return true };
        let (name, key) = (&member.name, write.key());
        let live = self.own(name, key).map(|live| &live.progress);
        let is_first =
            live.is_none() && !copy.has_run && member.pods.of(&self.input.binding.id.namespace, key).next().is_none();
        if is_first || live.and_then(Progress::wanted).unwrap_or(0) >= *count {
            return true;
        }
        // One on a dead node would never end the wait.
        let is_stopping =
            |pod: &&Pod| pod.terminating && member.nodes.get(&pod.node).is_some_and(|it| it.state == NodeState::Ready);
        let stopping = |census: &Census| census.pods.get(key)?.iter().find(is_stopping).map(|pod| pod.id.name.clone());
        // The census goes first, because another workload's eviction may be waiting for this replica.
        let other = self.errands.remove(name);
        let census = self.census(name, |census| stopping(census).is_none());
        other.into_iter().for_each(|other| _ = self.errands.entry(name.clone()).or_insert(other));
        if let Some(pod) = census.err().flatten().and_then(stopping) {
            self.remarks.insert(name.clone(), format!("{key} gets more pods once {pod} has stopped"));
        }
        census.is_ok()
    }

    fn unfilled(&self, bundle: &Bundle) -> i64 {
        let size = |replicas| size(bundle, replicas);
        self.record.active().map(|copy| size(copy.replicas) - copy.granted_replicas.map_or(0, size)).sum()
    }

    /// The members whose old pods would keep this move's replacement from starting, even with its source gone.
    pub(super) fn would_wait_for(&self, bundle: &Bundle, open: &Move) -> Vec<&str> {
        let stuck = |other: &&Move| {
            other.from != open.from && (other.holds_old_copy() || self.can_trust(&other.from, []).is_err())
        };
        let occupied: i64 = self.obstacles().filter(stuck).map(|other| size(bundle, self.occupied(other))).sum();
        let unfilled = self.unfilled(bundle);
        // With nothing left to start, they would still keep the source from coming back if the replacement fails.
        let starts = match unfilled {
            ..=0 => occupied == 0 || self.replacement().is_ok(),
            _ => unfilled - occupied >= unfilled.min(size(bundle, open.replicas)),
        };
        self.obstacles().filter(|other| !starts && stuck(other)).map(|other| other.from.as_str()).collect()
    }

    /// The moves whose old pods keep new ones from starting.
    pub(super) fn obstacles(&self) -> impl Iterator<Item = &Move> {
        self.record.open_moves().filter(|open| {
            (self.is_exclusive() || open.purge_mode == PurgeMode::Immediately)
                && open.is_scheduled()
                && open.steps.gone_at.is_none()
                && !self.is_out_of_service(open)
        })
    }

    /// A fence counts while it stands, and outlasts the MemberCluster that carried it.
    pub(super) fn is_out_of_service(&self, open: &Move) -> bool {
        self.member(&open.from).map_or(open.fenced, |member| member.spec.fenced())
    }

    /// The source's replicas that may still run and that no active copy's grant accounts for.
    fn occupied(&self, open: &Move) -> i32 {
        match self.record.copy(&open.from) {
            Some(copy) if !copy.is_active() => copy.granted_replicas.unwrap_or(0),
            _ if open.steps.removal_at.is_some() => open.replicas,
            _ => 0,
        }
    }
}

/// A whole copy may have no count of its own, as a DaemonSet has none.
fn size(bundle: &Bundle, replicas: i32) -> i64 {
    i64::from(if bundle.strategy == Strategy::Divided { replicas } else { replicas.max(1) })
}

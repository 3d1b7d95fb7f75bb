//! Ends moves that have lost their cause, while that is still safe.

use super::{Census, Planner, seconds};
use crate::{
    api::{Copy, Move, PurgeMode, Reason},
    workload::Pod,
};
use chrono::{SubsecRound, TimeDelta};

/// After an outage, pods keep their old status until their kubelets have reported again.
pub(super) const SETTLE: TimeDelta = TimeDelta::seconds(10);

impl Planner<'_> {
    pub(super) fn cancel_moves(&mut self) {
        for index in self.open_positions() {
            let open = self.record.moves[index].clone();
            let Some(source) = self.record.copy(&open.from).filter(|_| open.outcome.is_none()).cloned() else {
                continue;
            };
            let why = match open.is_scheduled() {
                true => self.reason_to_return(index, &open, &source),
                false => self.reason_to_drop(&open, &source),
            };
            if let Some(why) = why {
                self.finish(index, false, why);
                // The operator has withdrawn the request, so the next one may try every member again.
                if matches!(open.reason, Reason::Manual | Reason::ClusterTaint) {
                    self.record.failed_targets.clear();
                }
                self.record.setbacks.retain(|it| it.member != open.from || Some(it.at) != open.steps.scheduled_at);
                if let Some(bundle) = self.bundle().filter(|_| open.is_scheduled()) {
                    self.take_back(bundle, &open);
                }
            }
        }
    }

    fn is_withdrawn(&self, open: &Move) -> bool {
        open.reason == Reason::Manual && self.task_of(open).is_none()
    }

    fn reason_to_drop(&self, open: &Move, source: &Copy) -> Option<String> {
        let unsure = self.can_trust(&open.from, &source.objects).is_err_and(|blind| blind.pending);
        let dropped = match open.reason {
            Reason::Manual => self.is_withdrawn(open),
            Reason::NodePreemption => {
                !self.local_positions().iter().any(|index| self.record.moves[*index].no_room_since.is_some())
            }
            _ => !unsure && self.trigger(source).is_none(),
        };
        dropped.then(|| format!("nothing asks for this move any more, and the copy on {} was left as it is", open.from))
    }

    fn reason_to_return(&mut self, index: usize, open: &Move, source: &Copy) -> Option<String> {
        let from = &open.from;
        self.bundle()?;
        let member = self.can_trust(from, &source.objects).ok()?;
        let must_leave = member.spec.fenced() || self.failed_at(source).is_some() || self.trigger(source).is_some();
        let replaced = open.steps.ready_at.is_some() || self.replacement().is_ok();
        if must_leave || open.fenced || open.steps.removal_at.is_some() {
            self.record.moves[index].committed |= replaced;
            return None;
        }
        match open.reason {
            // Deleting a Retained task is more likely tidying than a wish to roll traffic back.
            Reason::Manual if self.is_withdrawn(open) && !(replaced && open.holds_old_copy()) => {
                Some("its task was deleted".into())
            }
            _ if open.committed => None,
            Reason::ClusterTaint if !replaced && self.evicted_at(member).is_none() => {
                Some(format!("the taint on {from} was lifted before the replacement was ready; the old copy stays"))
            }
            Reason::ApplicationFailure
                if !replaced && self.is_intact(source) && self.workloads(from).next().is_some() =>
            {
                Some(format!(
                    "the application recovered on {from} before the replacement was ready; the old copy stays"
                ))
            }
            Reason::ClusterFailure if !replaced => {
                let started =
                    open.to.keys().any(|to| self.record.copy(to).is_some_and(|it| it.granted_replicas.is_some()));
                // With both copies on their way up, the first to be ready wins.
                let better = open.purge_mode == PurgeMode::Immediately || !started || self.is_intact(source);
                better.then(|| format!("{from} recovered before the replacement was ready; the old copy stays"))
            }
            Reason::ClusterFailure if open.purge_mode == PurgeMode::Graciously => {
                let began = open.steps.started_at?;
                let in_time = open.hub_suspected || member.since <= began + seconds(self.grace_period(open));
                let verdict = if in_time { self.kept_serving(open, source)? } else { false };
                self.record.moves[index].committed = !verdict;
                verdict.then(|| format!("false alarm: the pods on {from} never stopped, so the stand-in is retired"))
            }
            _ => None,
        }
    }

    /// Whether the copy has workloads where it should, and they are all ready.
    pub(super) fn is_intact(&self, copy: &Copy) -> bool {
        let mut workloads = self.workloads(&copy.name).peekable();
        (workloads.peek().is_some() || !copy.has_run)
            && workloads.all(|it| !it.terminating && self.progress(it).0.shortfall().is_none())
    }

    /// Whether the source's pods were ready throughout the outage, once that is known.
    fn kept_serving(&mut self, open: &Move, source: &Copy) -> Option<bool> {
        let began = open.steps.started_at?.trunc_subsecs(0);
        let settled = self.member(&source.name)?.since + SETTLE;
        let serving: Vec<_> = self.workloads(&source.name).filter(|it| it.progress.wanted() > Some(0)).collect();
        let steady = |census: &Census| {
            serving.iter().all(|workload| {
                let pods = census.pods.get(&workload.key).into_iter().flatten();
                let older: Vec<&Pod> = pods.filter(|pod| pod.created < began).collect();
                !older.is_empty() && older.iter().all(|pod| pod.ready_since.is_some_and(|since| since < began))
            })
        };
        if serving.is_empty() {
            return Some(self.is_intact(source));
        }
        self.census(&source.name, |census| !steady(census) || census.at >= settled).ok().map(steady)
    }

    pub(super) fn grace_period(&self, open: &Move) -> i32 {
        open.terms
            .grace_period_seconds
            .or(self.own_terms(open.reason).and_then(|it| it.grace_period_seconds))
            .unwrap_or(self.failover.grace_period_seconds)
    }
}

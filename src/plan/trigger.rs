//! What starts a move.

use super::{Member, Planner, Task, health::Health, seconds};
use crate::{
    api::{Copy, Phase, Reason, TaintEffect, Time, marks},
    workload::Strategy,
};
use chrono::TimeDelta;

/// Failures that begin this close together are taken as one event.
const TOGETHER: TimeDelta = TimeDelta::seconds(60);

/// Why a task that was made by hand has no move.
pub(super) enum Refusal {
    NotYet(String),
    /// It is cancelled, so that it cannot fire by surprise much later.
    Never(String),
}

impl Planner<'_> {
    pub(super) fn open_moves(&mut self) {
        for task in self.input.tasks {
            if self.move_of(task).is_none() && !task.is_finished() && self.refusal(task).is_none() {
                match &task.spec.node {
                    Some(node) => self.open_local_request(task, node),
                    None => self.open_request(task),
                }
            }
        }
        for copy in self.record.active().filter(|copy| copy.granted_replicas.is_some()).cloned().collect::<Vec<_>>() {
            let Some(reason) = self.trigger(&copy) else { continue };
            let waiting = self
                .record
                .move_from(&copy.name)
                .map(|index| &self.record.moves[index])
                .filter(|it| !it.is_scheduled());
            let opens = match waiting {
                Some(_) if reason == Reason::ApplicationFailure => false,
                Some(open) => open.gives_way() || !self.is_blocked(&copy.name),
                None => true,
            };
            if opens {
                self.open_move(&copy.name, reason);
            }
        }
        for index in self.open_positions() {
            let suspected = self.member(&self.record.moves[index].from).is_some_and(|it| self.vanished_with_most(it));
            self.record.moves[index].hub_suspected |= suspected;
        }
    }

    /// Why the copy must leave now, without anyone having asked.
    pub(super) fn trigger(&self, copy: &Copy) -> Option<Reason> {
        let member = self.member(&copy.name);
        let automatic = !member.is_some_and(|member| member.spec.maintenance);
        let toleration = seconds(self.failover.cluster.toleration_seconds);
        let failed =
            || self.is_fenced(&copy.name) || self.failed_at(copy).is_some_and(|at| self.has_passed(at + toleration));
        if automatic && self.failover.cluster.enabled && failed() {
            Some(Reason::ClusterFailure)
        } else if copy.restoring {
            None
        } else if automatic && member.and_then(|it| self.evicted_at(it)).is_some_and(|at| self.has_passed(at)) {
            Some(Reason::ClusterTaint)
        } else if self.bundle().is_some() && member.is_some_and(|member| self.group_of(member).is_none()) {
            Some(Reason::PlacementChange)
        } else {
            (automatic && self.has_failed(copy)).then_some(Reason::ApplicationFailure)
        }
    }

    /// When the copy's member was declared failed, if it is.
    pub(super) fn failed_at(&self, copy: &Copy) -> Option<Time> {
        let fleet = self.input.fleet;
        let since = match self.member(&copy.name) {
            Some(member) if member.health.is_failed() => return Some(member.since),
            // A cloud deletes the Nodes of dead machines, so an outage can leave none to be down.
            Some(member) => member.nodeless_since.filter(|_| copy.has_run && member.health == Health::Ready)?,
            None => fleet.last_departure,
        };
        Some(since + fleet.failure_threshold).filter(|declared| self.has_passed(*declared))
    }

    /// When the member's NoExecute taints drive this binding off it.
    pub(super) fn evicted_at(&self, member: &Member) -> Option<Time> {
        let tolerations = &self.placement().cluster_tolerations;
        let taints =
            member.spec.taints.iter().filter(|it| it.effect == TaintEffect::NoExecute && it.key != marks::FENCE);
        taints
            .filter_map(|taint| {
                let matching: Vec<_> = tolerations.iter().filter(|toleration| toleration.matches(taint)).collect();
                if matching.is_empty() {
                    return Some(self.now);
                }
                // As for pods, the shortest limit counts.
                let limit = matching.iter().filter_map(|toleration| toleration.toleration_seconds).min()?;
                Some(taint.time_added.unwrap_or(self.now) + seconds(limit))
            })
            .min()
    }

    fn vanished_with_most(&self, source: &Member) -> bool {
        let members = &self.input.fleet.members;
        let with_source = |member: &&Member| {
            matches!(member.health, Health::Unreachable(_)) && (member.since - source.since).abs() <= TOGETHER
        };
        let count = if with_source(&source) { members.values().filter(with_source).count() } else { 0 };
        count >= 2 && count * 2 > members.len()
    }

    /// For a task that is not finished and has no move.
    pub(super) fn refusal(&self, task: &Task) -> Option<Refusal> {
        let from = &task.spec.from_cluster;
        let never = |why: String| Some(Refusal::Never(why));
        if let Some(error) = &task.decode_error {
            return Some(Refusal::NotYet(error.format_message()));
        }
        if task.spec.producer == marks::MANAGER || task.status.as_ref().is_some_and(|it| it.phase != Phase::Blocked) {
            return never("the binding's record no longer holds this move".into());
        }
        if self.input.binding.deleting {
            return never("the binding is being deleted".into());
        }
        let Some(copy) = self.record.copy(from) else {
            return match &self.unscheduled {
                Some(why) => Some(Refusal::NotYet(why.clone())),
                None => never(format!("the binding has no copy on {from}")),
            };
        };
        if let Some(node) = task.spec.node.as_ref().filter(|_| copy.is_active()) {
            let seen = self.valid_bundle().and_then(|bundle| Ok((bundle, self.can_see_pods(bundle, from)?.0)));
            return match seen {
                Err(why) => Some(Refusal::NotYet(why)),
                Ok((bundle, member)) if self.unclaimed_pods(bundle, member, node).is_empty() => {
                    never(format!("the binding has no pod on {node} that is not leaving already"))
                }
                Ok(_) => None,
            };
        }
        let part = task.spec.terms.replicas.is_some_and(|replicas| replicas < copy.replicas);
        if part && self.bundle().is_some_and(|bundle| bundle.strategy != Strategy::Divided) {
            return never("this binding moves whole: spec.replicas needs a Divided Deployment".into());
        }
        match self.record.move_from(from).map(|index| &self.record.moves[index]) {
            Some(other) if other.gives_way() => None,
            Some(other) if !copy.is_active() || self.is_blocked(from) => {
                let task = other.task.as_ref().map(|name| format!(": see task {name}")).unwrap_or_default();
                never(format!("the binding is already leaving {from}{task}"))
            }
            Some(_) => Some(Refusal::NotYet(format!("waiting for another move off {from} to finish"))),
            None if copy.granted_replicas.is_none() => {
                Some(Refusal::NotYet(format!("the copy on {from} has not started")))
            }
            None => None,
        }
    }

    fn open_request(&mut self, task: &Task) {
        self.record.failed_targets.clear();
        let index = self.open_move(&task.spec.from_cluster, Reason::Manual);
        let share = self.record.copy(&task.spec.from_cluster).map_or(0, |copy| copy.replicas);
        let opened = &mut self.record.moves[index];
        opened.task = Some(task.id.name.to_string());
        opened.terms.replicas = task.spec.terms.replicas.filter(|replicas| *replicas < share);
        self.follow_task(index, task);
    }
}

//! Tasks request moves and mirror them. The record is what counts.

use super::{HubWrite, Plan, Planner, Task, Wait, listed, trigger::Refusal};
use crate::api::{
    EvictionTask, EvictionTaskSpec, Move, Phase, Reason, ResourceBinding, Scope, Steps, TaskStatus, Terms, Time,
    Verdict, marks,
};
use chrono::TimeDelta;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use std::sync::Arc;

/// How long, and how many of, one binding's finished tasks are kept.
const HISTORY_AGE: TimeDelta = TimeDelta::days(7);
const HISTORY_COUNT: usize = 20;
/// A binding and its task that are applied together may be seen in either order.
const BINDING_GRACE: TimeDelta = TimeDelta::seconds(5);

impl<'a> Planner<'a> {
    pub(super) fn task_of(&self, of: &Move) -> Option<&'a Arc<Task>> {
        self.input.tasks.iter().find(|task| shows(task, of))
    }

    pub(super) fn move_of(&self, task: &Task) -> Option<&Move> {
        self.record.moves.iter().find(|it| shows(task, it))
    }

    /// Brings the open moves up to date with edits to their tasks and to the binding's purge mode.
    pub(super) fn follow_tasks(&mut self) {
        for index in 0..self.record.moves.len() {
            let open = self.record.moves[index].clone();
            match (self.task_of(&open), &open.task) {
                (Some(task), _) if open.outcome.is_some() => {
                    self.record.moves[index].task_uid = Some(task.version.uid.to_string());
                }
                (None, _) if open.outcome.is_some() => {}
                (Some(task), _) => self.follow_task(index, task),
                // An unrelated task has taken the name.
                (None, Some(name)) if open.reason != Reason::Manual && (self.input.task_exists)(name) => {
                    self.record.moves[index].task = Some(self.new_task_name(&open.from));
                }
                (None, _) => self.follow_mode(index),
            }
        }
    }

    pub(super) fn follow_task(&mut self, index: usize, task: &Task) {
        let open = &mut self.record.moves[index];
        open.task_uid = Some(task.version.uid.to_string());
        open.terms = match task.decode_error {
            // The task's terms are unknown, and may include `suppressDeletion` or the purge mode Never.
            Some(_) => Terms { suppress_deletion: Some(true), ..open.terms.clone() },
            None => Terms { replicas: open.terms.replicas, ..task.spec.terms.clone() },
        };
        self.follow_mode(index);
    }

    /// Editing the binding must not release a copy that Never has already retained.
    fn follow_mode(&mut self, index: usize) {
        let open = &self.record.moves[index];
        // Under Immediately the replacement waits for a released copy, which must then not wait for the replacement.
        let obstructs = self.is_exclusive() && !open.holds_old_copy();
        if open.steps.ready_at.is_none() || open.terms.purge_mode.is_some() || obstructs {
            self.record.moves[index].purge_mode = self.purge_mode(open.reason, &open.terms);
        }
    }

    /// Whether the record can forget the move.
    pub(super) fn is_history(&self, it: &Move) -> bool {
        let deleted = it.task.is_none() || it.task_uid.is_some() || self.input.binding.deleting;
        it.outcome.is_some() && self.task_of(it).map_or(deleted, |task| task.is_finished())
    }

    /// The tasks to create, and the writes to those that exist.
    pub(super) fn task_writes(&self, verified: bool) -> (Vec<HubWrite>, Vec<HubWrite>) {
        let lacking = self.record.moves.iter().filter(|it| self.task_of(it).is_none() && !self.is_history(it));
        let creations = lacking.filter_map(|it| self.new_task(it)).collect();
        let mut updates = report_undecodable_tasks(self.input.tasks, self.now);
        for task in self.input.tasks.iter().filter(|task| task.decode_error.is_none()) {
            let status = match self.move_of(task) {
                Some(it) => self.mirror(it, task),
                None if task.is_finished() => continue,
                // A record that may be behind the members is no ground for cancelling a task.
                None if !verified => match &task.status {
                    Some(status) if status.phase != Phase::Blocked => continue,
                    _ => without_move(task, Phase::Blocked, self.unscheduled.clone().unwrap_or_default(), self.now),
                },
                None => match self.refusal(task) {
                    Some(Refusal::NotYet(why)) => without_move(task, Phase::Blocked, why, self.now),
                    Some(Refusal::Never(why)) => without_move(task, Phase::Cancelled, why, self.now),
                    None => continue,
                },
            };
            updates.extend(update(task, status));
        }
        let forgotten =
            self.input.tasks.iter().filter(|task| self.move_of(task).is_none_or(|it| it.task_uid.is_some()));
        updates.extend(expired(forgotten, |time| self.has_passed(time)));
        (creations, updates)
    }

    fn new_task(&self, of: &Move) -> Option<HubWrite> {
        let (binding, from) = (self.input.binding, &of.from);
        let message = match of.reason {
            Reason::ApplicationFailure => format!("the application stayed unhealthy on {from}"),
            Reason::Failback => "a member that the placement prefers is healthy again".into(),
            Reason::ClusterFailure => format!("{from} failed or was fenced"),
            Reason::ClusterTaint => format!("{from} has a NoExecute taint that the binding does not tolerate"),
            Reason::NodePreemption => match &of.node {
                Some(node) => format!("node {node} is about to die"),
                None => format!("replicas from a doomed node found no room on {from}"),
            },
            Reason::PlacementChange => format!("the placement no longer puts these replicas on {from}"),
            Reason::StaleCopy | Reason::StandInRetired => format!("{from} has a copy from an earlier placement"),
            Reason::Manual => "the task was deleted when its move could no longer be cancelled".into(),
        };
        let spec = EvictionTaskSpec {
            binding: binding.id.name.to_string(),
            from_cluster: from.clone(),
            node: of.node.clone(),
            terms: of.terms.clone(),
            reason: of.reason.to_string(),
            producer: marks::MANAGER.into(),
            message,
        };
        let mut task = EvictionTask::new(of.task.as_ref()?, spec);
        let owner = Scope::of(&binding.id.namespace).resource::<ResourceBinding>();
        task.metadata.owner_references = Some(vec![OwnerReference {
            api_version: owner.api_version,
            kind: owner.kind,
            name: binding.id.name.to_string(),
            uid: binding.version.uid.to_string(),
            ..OwnerReference::default()
        }]);
        Some(HubWrite::CreateTask(Box::new(task)))
    }

    fn wait_of(&self, of: &Move) -> Option<&Wait> {
        match of.node {
            None => self.waits.get(&of.from),
            Some(_) => self.local_waits.get(&self.record.moves.iter().position(|it| std::ptr::eq(it, of))?),
        }
    }

    fn mirror(&self, of: &Move, task: &Task) -> TaskStatus {
        let (phase, mut message) = match &of.outcome {
            Some(outcome) => {
                (if outcome.completed { Phase::Completed } else { Phase::Cancelled }, outcome.message.clone())
            }
            None => self.wait_of(of).cloned().unwrap_or_else(|| {
                let why = self.valid_bundle().err().or(self.unscheduled.clone());
                (Phase::Blocked, why.unwrap_or("waiting for a target".into()))
            }),
        };
        let overdue = of.outcome.is_none() && self.is_overdue(of);
        if overdue {
            message = format!("overdue: {message}");
        }
        // Under Duplicated, the copies that were there already may be all that takes over.
        let survivors = self.record.active().map(|copy| &copy.name).filter(|name| **name != of.from);
        let targets: Vec<String> = match &task.status {
            _ if of.node.is_some() => vec![of.from.clone()],
            Some(status) if status.phase.is_finished() && phase.is_finished() => status.targets.clone(),
            _ if of.is_scheduled() && of.to.is_empty() => survivors.cloned().collect(),
            _ => of.to.keys().cloned().collect(),
        };
        let replaced = || {
            if of.node.is_some() {
                of.steps.ready_at.is_some()
            } else {
                of.is_scheduled() && self.replacement().is_ok()
            }
        };
        let ready = match phase {
            Phase::Completed => Verdict::yes("Replaced", "the move is complete"),
            Phase::Cancelled => Verdict::no("Cancelled", &message),
            _ if replaced() => Verdict::yes("Replaced", "the replacement is ready"),
            _ => Verdict::no(if overdue { "Overdue" } else { "Waiting" }, &message),
        };
        TaskStatus {
            purge_mode: Some(of.purge_mode),
            to: listed(&targets, ","),
            targets,
            overdue,
            steps: of.steps.clone(),
            ..status(task, phase, message, ready, self.now)
        }
    }
}

/// The plan for tasks whose binding does not exist.
pub fn plan_without_binding(tasks: &[Arc<Task>], now: Time) -> Plan {
    let wake = std::cell::Cell::new(None);
    let has_passed = |time| super::has_passed(&wake, time, now);
    let mut reports = report_undecodable_tasks(tasks, now);
    for task in tasks.iter().filter(|task| !task.is_finished() && task.decode_error.is_none()) {
        let phase = if has_passed(task.created + BINDING_GRACE) { Phase::Cancelled } else { Phase::Blocked };
        let why = format!("there is no binding {} in this namespace", task.spec.binding);
        reports.extend(update(task, without_move(task, phase, why, now)));
    }
    reports.extend(expired(tasks.iter(), has_passed));
    Plan { reports, wake: wake.get(), ..Plan::default() }
}

/// The status writes that report the `decode_error` of each task that has one.
pub(super) fn report_undecodable_tasks(tasks: &[Arc<Task>], now: Time) -> Vec<HubWrite> {
    let report_task = |task: &Arc<Task>| {
        let error = task.decode_error.as_ref()?;
        let stored =
            task.status.clone().unwrap_or_else(|| without_move(task, Phase::Blocked, error.format_message(), now));
        let conditions = error.build_conditions(&["Ready"], &stored.conditions, task.generation, now);
        update(task, TaskStatus { conditions, ..stored })
    };
    tasks.iter().filter_map(report_task).collect()
}

/// An open move takes up a task that was made again under its name. A finished one leaves that to start anew.
pub(super) fn shows(task: &Task, of: &Move) -> bool {
    of.task.as_deref() == Some(&task.id.name)
        && (&of.from, &of.node) == (&task.spec.from_cluster, &task.spec.node)
        && (of.outcome.is_none() || of.task_uid.as_deref().is_none_or(|uid| *uid == *task.version.uid))
}

fn status(task: &Task, phase: Phase, message: String, ready: Verdict, now: Time) -> TaskStatus {
    let earlier = task.status.as_ref().map_or(&[][..], |status| &status.conditions);
    TaskStatus {
        observed_generation: task.generation,
        phase,
        message,
        purge_mode: None,
        targets: Vec::new(),
        to: String::new(),
        overdue: false,
        steps: Steps::default(),
        conditions: vec![ready.dated("Ready", earlier, task.generation, now)],
    }
}

fn without_move(task: &Task, phase: Phase, why: String, now: Time) -> TaskStatus {
    let ready = Verdict::no(if phase.is_finished() { "Cancelled" } else { "Waiting" }, &why);
    let steps = Steps { finished_at: phase.is_finished().then_some(now), ..Steps::default() };
    TaskStatus { steps, ..status(task, phase, why, ready, now) }
}

fn update(task: &Arc<Task>, status: TaskStatus) -> Option<HubWrite> {
    (task.status.as_ref() != Some(&status)).then(|| HubWrite::TaskStatus(task.clone(), Box::new(status)))
}

fn expired<'a>(tasks: impl Iterator<Item = &'a Arc<Task>>, mut has_passed: impl FnMut(Time) -> bool) -> Vec<HubWrite> {
    let finished_at = |task: &Task| task.status.as_ref().and_then(|it| it.steps.finished_at).unwrap_or(task.created);
    let mut finished: Vec<_> = tasks.filter(|task| task.is_finished() && task.decode_error.is_none()).collect();
    finished.sort_by_key(|task| std::cmp::Reverse(finished_at(task)));
    (finished.into_iter().enumerate())
        .filter(|(newer, task)| *newer >= HISTORY_COUNT || has_passed(finished_at(task) + HISTORY_AGE))
        .map(|(_, task)| HubWrite::DeleteTask(task.clone()))
        .collect()
}

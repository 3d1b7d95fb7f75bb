//! Where a binding is, why, and how it got there. This is the format of `explain -o`.

use super::advice::{self, Advice};
use crate::{
    api::{Condition, CopyState, Phase, PurgeMode, Steps, Time},
    cli::{
        names::{label, some_of},
        page::{Page, age, span},
    },
    plan::{Binding, Task},
};
use serde::Serialize;
use std::{cmp::Reverse, collections::BTreeMap};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Story {
    binding: String,
    warnings: Vec<String>,
    purge_mode: PurgeMode,
    policy: Option<String>,
    conditions: Vec<Condition>,
    copies: Vec<CopyRow>,
    /// Why it is on those members.
    placement: Vec<String>,
    /// The members that cannot take it, each with the reason.
    rejected: BTreeMap<String, String>,
    moves: Vec<MoveRow>,
    /// The latest first.
    history: Vec<MoveRow>,
    next: Advice,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CopyRow {
    member: String,
    state: CopyState,
    replicas: i32,
    ready_replicas: i32,
    message: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct MoveRow {
    task: String,
    from: String,
    node: Option<String>,
    to: Vec<String>,
    reason: String,
    cause: String,
    phase: Option<Phase>,
    message: String,
    created_at: Time,
    #[serde(flatten)]
    steps: Steps,
}

impl Story {
    pub fn of(binding: &Binding, mut tasks: Vec<&Task>, silence: Option<String>) -> Self {
        let record = &binding.record;
        tasks.sort_by_key(|task| Reverse((task.status.as_ref().and_then(|it| it.steps.started_at), task.created)));
        let (finished, open): (Vec<_>, Vec<_>) = tasks.iter().partition(|task| task.is_finished());
        let copies = record.clusters.iter().map(|copy| CopyRow {
            member: copy.name.clone(),
            state: copy.state,
            replicas: copy.replicas,
            ready_replicas: copy.ready_replicas,
            message: copy.message.clone(),
        });
        let binding_error = binding.decode_error.iter().map(|error| error.format_message());
        let task_errors = tasks.iter().filter_map(|task| {
            Some(format!("task {}: {}", task.id.name, task.decode_error.as_ref()?.format_message()))
        });
        Self {
            binding: label(&binding.id),
            next: advice::next(binding, &open, silence.is_some()),
            warnings: silence.into_iter().chain(binding_error).chain(task_errors).collect(),
            purge_mode: binding.application.directives.failover.purge_mode,
            policy: binding.origin.as_ref().map(|origin| origin.policy.clone()),
            conditions: record.conditions.clone(),
            copies: copies.collect(),
            placement: placement(binding, &tasks),
            rejected: record.rejected.clone(),
            moves: open.into_iter().map(MoveRow::of).collect(),
            history: finished.into_iter().map(MoveRow::of).collect(),
        }
    }

    pub fn lay_out(&self, page: &mut Page, rows: usize, now: Time) {
        self.warnings.iter().for_each(|warning| page.alarm(warning));
        let policy = self.policy.as_ref().map(|policy| format!(", made by {policy}")).unwrap_or_default();
        page.heading(&format!("{} (purge mode {}{policy})", self.binding, self.purge_mode));
        let condition = |it: &Condition| {
            [it.type_.clone(), format!("{:?}", it.status), age(it.last_transition_time, now), it.message.clone()]
        };
        page.table(["CONDITION", "HOLDS", "FOR", "WHY"], self.conditions.iter().map(condition), usize::MAX);

        page.heading(if self.copies.is_empty() { "Where: nowhere" } else { "Where" });
        let copy = |it: &CopyRow| {
            let ready = format!("{}/{}", it.ready_replicas, it.replicas);
            [it.member.clone(), format!("{:?}", it.state), ready, it.message.clone()]
        };
        page.table(["MEMBER", "STATE", "READY", "NOTE"], self.copies.iter().map(copy), rows);
        page.heading("Why there");
        self.placement.iter().for_each(|line| page.text(line));
        page.table(["RULED OUT", "WHY"], self.rejected.iter().map(|(name, why)| [name.clone(), why.clone()]), rows);

        for open in self.moves.iter().take(rows) {
            let phase = open.phase.map_or("New".into(), |phase| phase.to_string());
            page.heading(&format!("Moving {}: {phase} (task {})", open.route(), open.task));
            page.text(&format!("{}, {} ago; {}", open.reason, age(open.began(), now), open.timings()));
            page.text(&open.message);
        }
        if !self.history.is_empty() {
            page.heading("Past moves");
            let row = |it: &MoveRow| {
                let outcome = match it.phase {
                    Some(Phase::Cancelled) => format!("cancelled: {}", it.message),
                    _ => it.timings(),
                };
                [age(it.began(), now), it.route(), it.reason.clone(), outcome]
            };
            page.table(["AGE", "MOVE", "REASON", "TIMINGS"], self.history.iter().map(row), rows);
        }
        page.heading("Next");
        page.text(&self.next.text);
        self.next.command.iter().for_each(|command| page.command(command));
    }
}

fn placement(binding: &Binding, tasks: &[&Task]) -> Vec<String> {
    let (record, placement) = (&binding.record, &binding.application.directives.placement);
    let groups = &placement.cluster_affinities;
    let mut lines = vec![match groups.iter().position(|group| group.affinity_name == record.affinity_name) {
        Some(0) => format!("It is in its first group of members, {:?}.", record.affinity_name),
        Some(index) => {
            format!("It is in the group {:?}, choice {} of {}.", record.affinity_name, index + 1, groups.len())
        }
        None if !groups.is_empty() => "None of its groups of members has been chosen.".into(),
        None if placement.cluster_affinity.is_some() => "It may run on the members of its clusterAffinity.".into(),
        None => "It names no members, so it may run on any.".into(),
    }];
    let brought_it = |task: &&&Task| {
        let status = task.status.as_ref().filter(|it| it.phase != Phase::Cancelled && task.spec.node.is_none());
        status.is_some_and(|it| record.active().any(|copy| it.targets.contains(&copy.name)))
    };
    lines.extend(tasks.iter().find(brought_it).map(|Task { spec, .. }| {
        format!(
            "It left {}: {}.",
            spec.from_cluster,
            if spec.message.is_empty() { &spec.reason } else { &spec.message }
        )
    }));
    lines
        .extend(some_of(&record.vacated).map(|names| format!("A task emptied {names}, which a rebalance uses again.")));
    let setbacks = some_of(record.setbacks.iter().map(|it| &it.member));
    lines.extend(setbacks.map(|names| format!("The application has failed on {names}.")));
    lines.extend(some_of(record.returning.keys()).map(|names| format!("It is waiting to fail back to {names}.")));
    lines.extend((!record.unmatched.is_empty()).then(|| format!("Its placement leaves out {}.", record.unmatched)));
    lines
}

impl MoveRow {
    fn of(task: &Task) -> Self {
        let (spec, status) = (&task.spec, task.status.as_ref());
        Self {
            task: task.id.name.to_string(),
            from: spec.from_cluster.clone(),
            node: spec.node.clone(),
            to: status.map(|it| it.targets.clone()).unwrap_or_default(),
            reason: spec.reason.clone(),
            cause: spec.message.clone(),
            phase: status.map(|it| it.phase),
            message: status.map_or("the controller has not looked at it yet", |it| &it.message).into(),
            created_at: task.created,
            steps: status.map(|it| it.steps.clone()).unwrap_or_default(),
        }
    }

    fn began(&self) -> Time {
        self.steps.started_at.unwrap_or(self.created_at)
    }

    fn route(&self) -> String {
        match (&self.node, some_of(&self.to)) {
            (Some(node), _) => format!("off {node} in {}", self.from),
            (None, Some(to)) => format!("{} -> {to}", self.from),
            (None, None) => format!("off {}", self.from),
        }
    }

    /// The steps that it has passed, each counted from its start.
    fn timings(&self) -> String {
        let Steps { scheduled_at, ready_at, gone_at, .. } = &self.steps;
        let steps = [("placed", scheduled_at), ("ready", ready_at), ("old gone", gone_at)];
        let mut passed: Vec<_> =
            steps.into_iter().filter_map(|(name, at)| Some(((*at)? - self.began(), name))).collect();
        passed.sort_by_key(|(after, _)| *after);
        let shown = passed.into_iter().map(|(after, name)| match after.num_seconds() {
            ..10 => format!("{name} +{:.1}s", after.as_seconds_f32()),
            seconds => format!("{name} +{}", span(seconds)),
        });
        some_of(shown).unwrap_or("no target yet".into())
    }
}

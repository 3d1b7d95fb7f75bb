//! What deserves an operator's attention, the most urgent first. This is the format of `status -o`.

use crate::{
    api::{Condition, KillPhase, Phase, Time, Truth, marks},
    cli::{explain::silence, names::label},
    hub::{Sight, View},
    plan::{Binding, DecodeError, Registration, Task, departure, kills::Kill},
};
use serde::Serialize;
use std::collections::HashMap;

#[derive(PartialEq, Serialize)]
pub struct Overview {
    /// Reasons not to believe the rest.
    pub warnings: Vec<String>,
    /// Absent if the user may not see them.
    pub members: Option<Vec<MemberRow>>,
    pub bindings: Bindings,
    pub moves: Vec<MoveRow>,
    /// Absent if the user may not see them.
    pub kills: Option<Vec<KillRow>>,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MemberRow {
    pub name: String,
    pub ready: bool,
    pub state: String,
    pub ready_nodes: Option<i32>,
    pub copies: usize,
    pub notes: Vec<String>,
}

#[derive(PartialEq, Serialize)]
pub struct Bindings {
    pub total: usize,
    pub ready: usize,
    pub protected: usize,
    /// Those that are not both.
    pub attention: Vec<BindingRow>,
}

#[derive(PartialEq, Serialize)]
pub struct BindingRow {
    pub binding: String,
    pub ready: bool,
    pub protected: bool,
    pub reason: String,
    pub message: String,
}

#[derive(PartialEq, Serialize)]
pub struct MoveRow {
    pub binding: String,
    pub task: String,
    pub from: String,
    pub node: Option<String>,
    pub to: Vec<String>,
    /// Absent until the controller has seen the task.
    pub phase: Option<Phase>,
    pub overdue: bool,
    pub since: Time,
    pub message: String,
}

#[derive(PartialEq, Serialize)]
pub struct KillRow {
    pub member: String,
    pub node: String,
    pub at: Time,
    pub phase: KillPhase,
    pub message: String,
}

impl Overview {
    pub fn of(view: &View, now: Time) -> Self {
        let mut copies = HashMap::<&str, usize>::new();
        view.bindings().flat_map(|it| &it.record.clusters).for_each(|copy| *copies.entry(&copy.name).or_default() += 1);
        let member_row = |it: &Registration| member(it, copies.get(it.name.as_str()).copied().unwrap_or(0));
        let mut members: Vec<_> = view.members.items.values().map(member_row).collect();
        members.sort_by_key(|row| (row.ready, row.notes.is_empty()));

        let mut attention: Vec<_> = view.bindings().filter_map(binding).collect();
        // Under Immediately that reason is for ever, so it must not hide the others.
        attention.sort_by_key(|row| (row.ready, row.reason == "NeedsFence"));
        let (total, lacking) =
            (view.bindings().count(), |test: fn(&&BindingRow) -> bool| attention.iter().filter(test).count());
        let (ready, protected) = (total - lacking(|row| !row.ready), total - lacking(|row| !row.protected));

        let mut moves: Vec<_> = view.tasks.items.values().map(task).collect();
        moves.sort_by_key(|row| (urgency(row.phase), !row.overdue, row.since));
        let mut kills: Vec<_> = view.kills.items.values().map(kill).collect();
        kills.sort_by_key(|row| (row.phase != KillPhase::Blocked, row.at));

        let lost = (!view.is_current()).then(|| "The hub does not answer, so this is out of date.".into());
        Self {
            warnings: lost.or_else(|| silence(view, now)).into_iter().collect(),
            members: (view.members.sight != Sight::Hidden).then_some(members),
            bindings: Bindings { total, ready, protected, attention },
            moves,
            kills: (view.kills.sight != Sight::Hidden).then_some(kills),
        }
    }
}

fn urgency(phase: Option<Phase>) -> u8 {
    match phase {
        Some(Phase::AwaitingFence) => 0,
        Some(Phase::Blocked) => 1,
        None | Some(Phase::Replacing) => 2,
        Some(Phase::Purging) => 3,
        Some(Phase::Retained | Phase::Completed | Phase::Cancelled) => 4,
    }
}

fn member(member: &Registration, copies: usize) -> MemberRow {
    let Registration { spec, status, .. } = member;
    if let Some(error) = &member.decode_error {
        let (name, state, notes) = (member.name.clone(), DecodeError::REASON.into(), vec![error.format_message()]);
        return MemberRow { name, ready: false, state, ready_nodes: None, copies, notes };
    }
    let (verdict, ready) = (Condition::find(&status.conditions, "Ready"), departure::is_ready(member));
    let taints = spec.taints.iter().map(|taint| match taint.key.as_str() {
        marks::FENCE => "fenced".into(),
        marks::DRAIN => "drained".into(),
        key => format!("taint {key}:{}", taint.effect),
    });
    let mut notes: Vec<String> = taints.collect();
    notes.extend(spec.maintenance.then(|| "in maintenance".into()));
    notes.extend(verdict.filter(|_| !ready).map(|it| it.message.clone()));
    notes.extend(status.unavailable_kinds.first().map(|kind| format!("cannot use {kind}")));
    notes.extend((status.stray_count > 0).then(|| format!("stray copies: {}", status.stray_count)));
    let state = verdict.map_or("Unknown", |it| &it.reason).into();
    MemberRow { name: member.name.clone(), ready, state, ready_nodes: status.ready_nodes, copies, notes }
}

fn binding(binding: &Binding) -> Option<BindingRow> {
    if let Some(error) = &binding.decode_error {
        let (reason, message) = (DecodeError::REASON.into(), error.format_message());
        return Some(BindingRow { binding: label(&binding.id), ready: false, protected: false, reason, message });
    }
    let [ready, protected] = ["Ready", "Protected"].map(|name| Condition::find(&binding.record.conditions, name));
    let holds = |condition: Option<&Condition>| condition.is_some_and(|it| it.status == Truth::True);
    let (reason, message) = match [ready, protected].into_iter().find(|it| !holds(*it))? {
        Some(condition) => (condition.reason.clone(), condition.message.clone()),
        None => ("Unknown".into(), "the controller has not looked at it yet".into()),
    };
    Some(BindingRow { binding: label(&binding.id), ready: holds(ready), protected: holds(protected), reason, message })
}

fn task(task: &Task) -> MoveRow {
    let (status, error) = (task.status.as_ref(), task.decode_error.as_ref());
    MoveRow {
        binding: label(&task.id.sibling(&task.spec.binding)),
        task: task.id.name.to_string(),
        from: task.spec.from_cluster.clone(),
        node: task.spec.node.clone(),
        to: status.map(|it| it.targets.clone()).unwrap_or_default(),
        phase: error.map(|_| Phase::Blocked).or(status.map(|it| it.phase)),
        overdue: status.is_some_and(|it| it.overdue),
        since: status.and_then(|it| it.steps.started_at).unwrap_or(task.created),
        message: error.map(|it| it.format_message()).or(status.map(|it| it.message.clone())).unwrap_or_default(),
    }
}

fn kill(Kill { spec, status, decode_error, .. }: &Kill) -> KillRow {
    let (phase, message) = match decode_error {
        Some(error) => (KillPhase::Blocked, error.format_message()),
        None => (status.phase, status.message.clone()),
    };
    KillRow { member: spec.cluster.clone(), node: spec.node.clone(), at: spec.at, phase, message }
}

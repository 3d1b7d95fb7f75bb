//! The one step that would help a binding most.

use crate::{
    api::{Condition, Phase, Truth},
    cli::names::label,
    hub::task_namespace,
    plan::{Binding, Task, VOLUMES_LOST},
    workload::{is_name, kind},
};
use serde::Serialize;

#[derive(Serialize)]
pub struct Advice {
    pub text: String,
    pub command: Option<String>,
}

fn say(text: impl Into<String>, command: impl Into<Option<String>>) -> Advice {
    Advice { text: text.into(), command: command.into() }
}

/// `tasks` are its open ones.
pub fn next(binding: &Binding, tasks: &[&Task], is_silent: bool) -> Advice {
    let record = &binding.record;
    let lacking = |name| Condition::find(&record.conditions, name).filter(|it| it.status != Truth::True);
    let task_in = |phase| tasks.iter().find(|task| task.status.as_ref().is_some_and(|it| it.phase == phase));
    if let Some(error) = &binding.decode_error {
        return say(format!("Fix {}. Until then the binding is not edited, moved or removed.", error.cause), None);
    }
    if let Some((task, error)) = tasks.iter().find_map(|task| Some((task, task.decode_error.as_ref()?))) {
        return say(format!("In the task {}, fix {}.", task.id.name, error.cause), None);
    }
    if is_silent || record.observed_generation < binding.generation {
        return say(
            "The controller may not have seen its present state. See whether it runs:",
            "lifeboat check".to_owned(),
        );
    }
    if binding.deleting {
        return say("Wait until its copies are gone. `lifeboat unjoin --force` gives up those on a dead member.", None);
    }
    if let Some(Task { spec, .. }) = task_in(Phase::AwaitingFence) {
        let from = &spec.from_cluster;
        return say(
            format!("Wait for {from}, or make sure that nothing runs there and then:"),
            format!("lifeboat fence {from}"),
        );
    }
    if task_in(Phase::Blocked).is_some() && !record.failed_targets.is_empty() {
        let text = "Fix what made the replacement fail. The move is not tried again until you ask:";
        return say(text, format!("lifeboat rebalance {}", label(&binding.id)));
    }
    if let Some(scheduled) = lacking("Scheduled") {
        let cause = lacking("Protected").filter(|it| !["NoTarget", "NeedsFence"].contains(&&*it.reason));
        return remedy(binding, cause.unwrap_or(scheduled));
    }
    if let Some(task) = task_in(Phase::Blocked) {
        return say(format!("Remove what blocks the task {}; it then goes on by itself.", task.id.name), None);
    }
    if lacking("Ready").is_some() {
        return unready(binding, tasks);
    }
    if let Some(task) = task_in(Phase::Retained) {
        let (namespace, name) = (task_namespace(&task.id.namespace), &task.id.name);
        let patch = r#"'{"spec":{"suppressDeletion":false}}'"#;
        let text = format!("Once you no longer need the old copy on {}, release it:", task.spec.from_cluster);
        return say(text, format!("kubectl patch et {name} -n {namespace} --type=merge \\\n  -p {patch}"));
    }
    if !tasks.is_empty() {
        return say("Nothing: it is ready, and the move ends by itself.", None);
    }
    if let Some(protected) = lacking("Protected").filter(|it| it.reason != "NeedsFence") {
        return remedy(binding, protected);
    }
    let directives = &binding.application.directives;
    let first = directives.placement.cluster_affinities.first();
    let is_away = first.is_some_and(|group| group.affinity_name != record.affinity_name) || !record.vacated.is_empty();
    if is_away && directives.failover.failback.is_none() {
        let text = "Nothing is wrong. It returns to its preferred members, if they are usable, only when you ask:";
        return say(text, format!("lifeboat rebalance {}", label(&binding.id)));
    }
    match lacking("Protected") {
        Some(_) => say("Nothing now. If its member dies, it waits for `lifeboat fence`.", None),
        None => say("Nothing: it is ready and protected.", None),
    }
}

fn remedy(binding: &Binding, condition: &Condition) -> Advice {
    let edit = match (&binding.origin, &*binding.id.namespace) {
        // Its policy would undo an edit.
        (Some(_), _) => None,
        (None, "") => Some(format!("kubectl edit crb {}", binding.id.name)),
        (None, namespace) => Some(format!("kubectl edit rb {} -n {namespace}", binding.id.name)),
    };
    let text = match condition.reason.as_str() {
        "Invalid" => "Correct its spec. Until then it is neither edited nor moved.",
        "Pinned" => "If it can start with new, empty volumes, set spec.failover.volumes to Recreate.",
        VOLUMES_LOST => {
            "Restore its data if you can. To go on with the claims that exist, or with empty ones, set spec.failover.volumes to Recreate."
        }
        "Suspended" => "To let it move, remove spec.suspension.scheduling.",
        "FailoverOff" => "To have it fail over, set spec.failover.cluster.enabled to true.",
        "Maintenance" => return say("End the maintenance, or empty the member with `lifeboat drain`.", None),
        _ => "Give it a member to go to: mend one that is ruled out, join another, or widen spec.placement.",
    };
    say(text, edit)
}

fn unready(binding: &Binding, tasks: &[&Task]) -> Advice {
    let mut statuses = tasks.iter().filter_map(|task| task.status.as_ref());
    if statuses.any(|status| status.steps.ready_at.is_none() && !status.overdue) {
        return say("Wait: its replacement is on its way.", "lifeboat status --watch".to_owned());
    }
    let record = &binding.record;
    let Some(copy) = record.active().find(|copy| !copy.message.is_empty()) else {
        return say("Wait until its copies have been seen.", None);
    };
    let workload = copy.objects.iter().find(|key| kind::role(key.kind()).runs_pods() && is_name(key.name()));
    let place =
        Some(&binding.id.namespace).filter(|it| !it.is_empty()).map(|it| format!(" -n {it}")).unwrap_or_default();
    let command = workload.map(|key| format!("kubectl --context {} describe {key}{place}", copy.name));
    say(format!("See what its copy on {} waits for.", copy.name), command)
}

//! Removes the copies of a deleted binding, then lets it go. Nothing is removed because the binding's CRD or
//! namespace is being deleted.

use super::{
    Binding, Errand, HubWrite, Input, Memory, Plan, Planner, Write,
    removal::{Removal, removing},
    seconds,
    tasks::shows,
};
use crate::{
    api::{CopyState, Move, PurgeMode, Reason},
    workload::Problem,
};

/// The plan for a deleted binding whose copies stay, or may have to. Returns `None` if they are to be removed.
pub(super) fn plan_release(memory: &Memory) -> Option<Plan> {
    match memory.uninstalling {
        None => Some(Plan::deciding(HubWrite::CheckUninstall)),
        Some(scope) => scope.retains_copies().then(|| Plan::deciding(HubWrite::RemoveFinalizer)),
    }
}

/// Withholds a plan that may result from the deletion of the binding's namespace, until a read rules that out.
///
/// The namespace controller deletes tasks, policies, templates and dependencies in any order, possibly long before the
/// binding. Each of those deletions looks like an edit by the user.
pub(super) fn guard_namespace_deletion(input: &Input, plan: Plan) -> Plan {
    let (binding, record) = (input.binding, &input.binding.record);
    let is_withdrawn = |it: &Move| {
        it.outcome.is_none()
            && it.reason == Reason::Manual
            && it.steps.removal_at.is_none()
            && !input.tasks.iter().any(|task| shows(task, it))
    };
    let is_edited_by_policy =
        binding.origin.is_some() && !record.clusters.is_empty() && record.observed_generation != binding.generation;
    let is_delete = |write: &Write| matches!(write, Write::Delete(..) | Write::Dismiss(..));
    let is_pruning = record.active().any(
        |copy| matches!(plan.errands.get(&copy.name), Some(Errand::Write(writes)) if writes.iter().any(is_delete)),
    );
    // An object that is still in use is pruned from the record only, after which a cascade would leave it behind.
    let is_pruning_record = matches!(&plan.decision, Some(HubWrite::Record(next)) if next.active().any(|copy| {
        record.copy(&copy.name).is_some_and(|stored| !stored.objects.is_subset(&copy.objects))
    }));
    let is_affected = is_pruning || is_pruning_record || is_edited_by_policy || record.moves.iter().any(is_withdrawn);
    match input.memory.uninstalling {
        _ if !is_affected || binding.id.namespace.is_empty() => plan,
        None => Plan { needs: plan.needs, ..Plan::deciding(HubWrite::CheckUninstall) },
        Some(scope) if scope.is_namespace_deleting => Plan { needs: plan.needs, ..Plan::default() },
        Some(_) => plan,
    }
}

impl Planner<'_> {
    /// Whether a move under Immediately has stopped pods that it has not replaced. Released now, the binding would leave
    /// nothing running, so the move gets its grace period to finish.
    fn is_between_copies(&self) -> bool {
        let is_restoring = self.record.active().any(|copy| copy.restoring);
        let is_unfinished = |open: &Move| {
            let since = open.steps.removal_at.or(open.steps.started_at.filter(|_| is_restoring));
            open.outcome.is_none()
                && open.purge_mode == PurgeMode::Immediately
                && open.steps.ready_at.is_none()
                && since.is_some_and(|since| self.now < since + seconds(self.grace_period(open)))
        };
        !matches!(self.input.bundle, Err(Problem::Invalid(_))) && self.record.moves.iter().any(is_unfinished)
    }

    pub(super) fn tear_down(mut self) -> Plan {
        let is_preserved = self.directives.preserve_resources_on_deletion;
        let copies_stay = is_preserved || self.input.memory.uninstalling.is_some_and(|scope| scope.retains_copies());
        if copies_stay && self.is_between_copies() {
            let binding = Binding { deleting: false, ..self.input.binding.clone() };
            return super::plan(&Input { binding: &binding, ..*self.input });
        }
        if is_preserved {
            return Plan::deciding(HubWrite::RemoveFinalizer);
        }
        if let Some(plan) = plan_release(self.input.memory) {
            return plan;
        }
        if let Err(why) = self.recover() {
            self.unscheduled = Some(why);
            return self.conclude(false);
        }
        for index in [self.open_positions(), self.local_positions()].concat() {
            self.finish(index, false, "the binding was deleted".into());
        }
        for copy in self.record.clusters.clone() {
            let member = copy.name.clone();
            let is_over = self.is_unjoined(&member) || copy.objects.is_empty();
            let why = match if is_over { Removal::Done } else { self.removal(&copy, &copy.objects) } {
                Removal::Done => {
                    self.record.clusters.retain(|copy| copy.name != member);
                    continue;
                }
                Removal::Wait(why) => why,
                Removal::Send(deletes) => {
                    self.errands.insert(member.clone(), Errand::Write(deletes));
                    self.trouble(&member).unwrap_or_else(|| removing(&member))
                }
            };
            self.remarks.insert(member, why);
        }
        self.record.clusters.iter_mut().for_each(|copy| copy.state = CopyState::Evicting);
        if self.record.clusters.is_empty() { Plan::deciding(HubWrite::RemoveFinalizer) } else { self.conclude(true) }
    }
}

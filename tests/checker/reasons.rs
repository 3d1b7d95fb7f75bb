//! Promise 8: every wait has a reason, and the reason is the present one.

use super::{
    Binding, Checker, Fault, Moment, Promise, Task, Verdict, application::Application, faults::HUB, unknown::is_ready,
};
use lifeboat::api::{Condition, Phase, Record, Truth};
use std::time::Duration;

/// How long nothing must have changed before status has to be true: a member's threshold, and a pause after it.
const STEADY: Duration = Duration::from_secs(40);

pub(super) fn record_stored(binding: &Binding) -> Verdict {
    let mut unmet = binding.record.conditions.iter().filter(|it| it.status != Truth::True);
    let mute = unmet.find(|it| it.reason.is_empty() || it.message.is_empty());
    Promise::SaysWhy.requires(mute.is_none(), || format!("{} gives no reason in {:?}", binding.id, mute.unwrap()))
}

pub(super) fn task_stored(task: &Task) -> Verdict {
    let mute = task.status.as_ref().is_some_and(|it| it.message.trim_start_matches("overdue: ").is_empty());
    Promise::SaysWhy.requires(!mute, || format!("task {} gives no reason", task.id))
}

impl Checker {
    pub(super) fn check_reasons(&self, application: &Application) -> Verdict {
        let Some(state) = application.current().filter(|_| application.exists) else { return Ok(()) };
        let (id, binding, record) = (&application.id, &state.binding, &*state.binding.record);
        let is_steady = |since: Moment| self.now > since + STEADY;
        if !is_steady(state.at.max(application.pods_changed).max(application.task_deleted))
            || !self.faults.well_since(HUB).is_some_and(is_steady)
            || !record.clusters.iter().all(|copy| self.is_settled(&copy.name, is_steady))
        {
            return Ok(());
        }
        let says = Promise::SaysWhy;
        let ready = Condition::find(&record.conditions, "Ready");
        says.requires(ready.is_some() && record.observed_generation == binding.generation, || {
            format!("the status of {id} does not describe its spec")
        })?;
        self.check_readiness(application, record)?;
        for open in record.moves.iter().filter(|it| it.outcome.is_none()) {
            let shown = open.task.as_ref().is_none_or(|name| application.tasks.contains_key(&id.sibling(name)));
            says.requires(shown, || format!("the move of {id} off {} has no task", open.from))?;
        }
        for (_, task) in application.tasks.values().filter(|(stored, _)| is_steady(*stored)) {
            self.check_task(task, record)?;
        }
        ready.into_iter().try_for_each(|ready| self.check_blame(&id.to_string(), &ready.message, record))
    }

    /// Whether the controller has had time to learn the member's state.
    fn is_settled(&self, member: &str, is_steady: impl Fn(Moment) -> bool) -> bool {
        is_steady(self.faults.last_change(member))
            && [Fault::Lagging, Fault::Unnoticed].iter().all(|fault| !self.faults.is_on(member, fault))
    }

    fn check_readiness(&self, application: &Application, record: &Record) -> Verdict {
        let id = &application.id;
        for copy in &record.clusters {
            let (member, shown) = (&copy.name, copy.ready_replicas);
            let unseen = [Fault::Away, Fault::Denied].iter().any(|fault| self.faults.is_on(member, fault));
            Promise::UnknownIsUnknown
                .requires(!unseen || (shown == 0 && !(copy.is_active() && is_ready(record))), || {
                    format!("{id} still shows {member} as ready, which cannot be seen")
                })?;
            let serving = application.serving(member);
            let judged = self.faults.well_since(member).is_some() && self.members.contains_key(member);
            Promise::SaysWhy.requires(!judged || shown == serving, || {
                format!("{id} shows {shown} replicas as ready on {member}, where {serving} serve")
            })?;
        }
        Ok(())
    }

    fn check_task(&self, task: &Task, record: &Record) -> Verdict {
        let (id, says) = (&task.id, Promise::SaysWhy);
        let status =
            task.status.as_ref().filter(|it| it.phase.is_finished() || it.observed_generation == task.generation);
        let Some(status) = status else {
            return says.requires(false, || format!("task {id} has no status for its spec"));
        };
        if status.phase.is_finished() {
            return Ok(());
        }
        let open = record.moves.iter().any(|it| it.outcome.is_none() && it.task.as_deref() == Some(&id.name));
        let in_doubt = self.faults.well_since(&task.from).is_none() || !self.members.contains_key(&task.from);
        let true_phase = (open || status.phase == Phase::Blocked) && (in_doubt || status.phase != Phase::AwaitingFence);
        says.requires(true_phase, || format!("task {id} is still {:?}: {}", status.phase, status.message))?;
        self.check_blame(&format!("task {id}"), &status.message, record)
    }

    fn check_blame(&self, who: &str, message: &str, record: &Record) -> Verdict {
        let well = record.clusters.iter().map(|copy| &copy.name).filter(|it| self.faults.well_since(it).is_some());
        let mut blamed = well.filter(|member| message.contains(&format!("{member} is unreachable")));
        Promise::SaysWhy.requires(blamed.next().is_none(), || format!("{who} blames a healthy member: {message}"))
    }
}

//! Promise 5: pods leave a node with their own grace period and within their disruption budget.

use super::{
    Action, Checker, Pod, Promise, Verdict, Write,
    application::{Application, serves, shed},
    last_copy::moves_from,
};

impl Checker {
    pub(super) fn check_budget(&self, application: &Application, write: &Write) -> Verdict {
        let (member, horizon) = (&write.member, self.hub_horizon(write.sent));
        let states = application.between(horizon, write.sent);
        let serving = application.serving(member);
        let leaving = match &write.action {
            Action::Evict(uid) | Action::DeletePod(uid) => i32::from(application.pods.get(uid).is_some_and(serves)),
            // Under Immediately a pod leaves its node by a lower count, which no API server checks against a budget.
            Action::Apply(_, Some(count)) if shed(application.unsettled(horizon, write.sent)) == 0 => {
                let copy = states.last().and_then(|state| state.binding.record.copy(member));
                let lowered = copy.is_some_and(|copy| {
                    copy.extra.values().any(|extra| *extra < 0) && copy.granted_replicas == Some(copy.replicas)
                });
                // Replicas that leave the member are a scale-down, which no budget governs.
                let leave = moves_from(states, member).any(|it| it.node.is_none() && it.steps.removal_at.is_some());
                if lowered && !leave { serving.min(application.wanted(member).unwrap_or(0)) - count } else { 0 }
            }
            _ => 0,
        };
        let floor = states.iter().map(|state| state.wish.min_available).min().unwrap_or(0);
        let left = self.believed(application, member, write.sent) - leaving;
        Promise::OwnTerms.requires(leaving <= 0 || left >= floor, || {
            format!(
                "{:?} leaves {} with {left} pods on {member}, and its budget asks for {floor}",
                write.action, application.id
            )
        })
    }
}

pub(super) fn check_grace(application: &Application, pod: &Pod) -> Verdict {
    let Some((given, state)) = pod.grace_seconds.zip(application.current()) else { return Ok(()) };
    let own = state.wish.grace_seconds;
    Promise::OwnTerms.requires(state.wish.workload.is_none() || given == own, || {
        format!("pod {} of {} got {given} s to stop, and its own grace period is {own} s", pod.uid, application.id)
    })
}

//! Finds room for a node's pods, waits for bindings to move theirs, and evicts the rest.

use super::{Kill, KillPlanner, Policy, Step, Subject, progress::State};
use crate::{
    api::{Id, KillPhase},
    plan::{KindState, listed},
    workload::{Node, Pod, PodClass},
};
use std::{collections::BTreeSet, sync::Arc};

impl KillPlanner<'_> {
    /// Asks the scheduler, with a placeholder for each pod. Returns nothing once they all have a node.
    pub(super) fn make_room(&self, kill: &Arc<Kill>, node: &Node, policy: &Policy) -> Option<State> {
        if self.is_out_of_time(node) {
            return None;
        }
        let placeholder = |pod: &Pod| self.member.pods.placeholders().find(|it| *it.id.name == pod.placeholder_name());
        let pods = self.member.pods.on(&node.name).filter(|pod| !pod.terminating && pod.class != PodClass::Reservation);
        let homeless: Vec<_> = pods.filter(|pod| placeholder(pod).is_none_or(|it| it.node.is_empty())).collect();
        if homeless.is_empty() {
            return self.closed_hours(policy).map(|why| (KillPhase::MakingRoom, why, None));
        }
        let refused = homeless.iter().filter(|pod| placeholder(pod).is_some_and(|it| it.unschedulable));
        let why = match listed(refused.map(|pod| pod.id.to_string()), ", ") {
            none if none.is_empty() => "asking the scheduler for room".into(),
            pods => format!("no other node has room for {pods}: waiting for the autoscaler, or you, to add one"),
        };
        let unasked: Vec<_> = homeless.into_iter().filter(|pod| placeholder(pod).is_none()).cloned().collect();
        let why = self.trouble(kill).filter(|_| !unasked.is_empty()).unwrap_or(why);
        Some((KillPhase::MakingRoom, why, (!unasked.is_empty()).then(|| Step::MakeRoom(kill.clone(), unasked))))
    }

    /// The cloud is about to end the node, so waiting for a better moment would only hand the choice to it.
    fn is_out_of_time(&self, node: &Node) -> bool {
        self.limit(node).is_some_and(|limit| self.has_passed(limit - self.input.lead))
    }

    /// Why a kill that has begun may disturb no further pod for now.
    pub(super) fn drain_pause(&self, policy: &Policy, node: &Node) -> Option<String> {
        let pause = self.closed_hours(policy).filter(|_| !self.is_out_of_time(node)).or_else(|| self.objection(node));
        // Once the cloud has spoken, waiting protects nothing.
        pause.filter(|_| node.notice.is_none())
    }

    /// Returns nothing once the node is empty. Without a policy, only bindings' pods count.
    pub(super) fn drain(&self, kill: &Kill, node: &Node, policy: Option<&Policy>) -> Option<State> {
        let Some(doom) = self.doom(kill, node) else {
            return Some((KillPhase::FailingOver, "telling the bindings".into(), None));
        };
        let (mut bindings, mut unbound, mut stuck) = (BTreeSet::new(), Vec::new(), None);
        for pod in self.member.pods.on(&node.name).filter(|pod| !(doom.lost && pod.terminating)) {
            let unread = pod.workloads.iter().find(|key| self.member.kinds.get(key.kind()) != Some(&KindState::Synced));
            match (self.binding_of(pod), unread) {
                (None, _) if policy.is_none() => {}
                _ if !doom.concerns(pod) => {
                    stuck = Some(format!("pod {} tolerates the cordon and has come back to the node", pod.id))
                }
                (Some(binding), _) => drop(bindings.insert(binding)),
                (None, Some(key)) => {
                    stuck = Some(format!("pod {} may be a binding's, and {} cannot be read", pod.id, key.kind()))
                }
                (None, None) => unbound.push(pod),
            }
        }
        // Critical pods are what the others need in order to stop cleanly.
        let only_critical = bindings.is_empty() && unbound.iter().all(|pod| pod.class == PodClass::Critical);
        let next = unbound.iter().filter(|pod| !pod.terminating && (only_critical || pod.class != PodClass::Critical));
        let mut evictions: Vec<_> = next.map(|pod| doom.way_out(pod, |time| self.has_passed(time))).collect();
        let pause =
            policy.filter(|_| !doom.urgent && !evictions.is_empty()).and_then(|policy| self.drain_pause(policy, node));
        if pause.is_some() || (!doom.urgent && !bindings.is_empty()) {
            evictions.clear();
        }
        let trouble = self.memo(&Subject::Work(kill.name.clone())).trouble.filter(|_| !evictions.is_empty());
        let (phase, why) = match (trouble, pause) {
            _ if stuck.is_some() => (KillPhase::Blocked, stuck?),
            (Some(trouble), _) if trouble.refused => (KillPhase::Blocked, trouble.message),
            (Some(trouble), _) => (KillPhase::Draining, trouble.message),
            _ if !bindings.is_empty() => {
                let waits = bindings.iter().map(|id| match (self.input.blocker)(id, &node.name) {
                    Some(why) => format!("{id} ({why})"),
                    None => id.to_string(),
                });
                (KillPhase::FailingOver, format!("waiting for the tasks of {}", listed(waits, ", ")))
            }
            (None, Some(why)) => (KillPhase::Blocked, why),
            (None, None) if unbound.is_empty() => return None,
            (None, None) => (
                KillPhase::Draining,
                format!("waiting for {} to stop", listed(unbound.iter().map(|pod| pod.id.to_string()), ", ")),
            ),
        };
        Some((phase, why, (!evictions.is_empty()).then_some(Step::Disrupt(evictions))))
    }

    /// The binding that moves this pod by itself.
    fn binding_of(&self, pod: &Pod) -> Option<Id> {
        self.member.inventory.owner_of(pod).filter(|id| (self.input.binding_exists)(id))
    }
}

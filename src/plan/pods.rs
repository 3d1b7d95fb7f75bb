//! One member's pods by node and by workload, and the nodes that are about to die.

use super::{Disruption, Member, Need, Treatment, seconds, tally};
use crate::{
    api::{Id, ObjectKey, Time},
    workload::{Pod, PodClass},
};
use chrono::{SubsecRound, TimeDelta};
use std::{
    collections::{BTreeMap, HashMap},
    hash::Hash,
    sync::Arc,
};

type Group = BTreeMap<Id, Arc<Pod>>;

#[derive(Default)]
pub struct Pods {
    by_node: HashMap<String, Group>,
    by_workload: HashMap<(Arc<str>, ObjectKey), Group>,
    placeholders: Group,
    /// The pods that mount a claim, by namespace.
    with_claims: HashMap<Arc<str>, Group>,
}

fn file<K: Hash + Eq>(groups: &mut HashMap<K, Group>, key: K, pod: &Arc<Pod>, present: bool) {
    if present {
        groups.entry(key).or_default().insert(pod.id.clone(), pod.clone());
    } else if groups.get_mut(&key).is_some_and(|group| group.remove(&pod.id).is_some() && group.is_empty()) {
        groups.remove(&key);
    }
}

impl Pods {
    fn set(&mut self, pod: &Arc<Pod>, present: bool) {
        if !pod.claims.is_empty() {
            file(&mut self.with_claims, pod.id.namespace.clone(), pod, present);
        }
        match pod.class {
            PodClass::Placeholder(_) if present => drop(self.placeholders.insert(pod.id.clone(), pod.clone())),
            PodClass::Placeholder(_) => drop(self.placeholders.remove(&pod.id)),
            PodClass::Resident => {}
            _ => {
                file(&mut self.by_node, pod.node.clone(), pod, present);
                for workload in &pod.workloads {
                    file(&mut self.by_workload, (pod.id.namespace.clone(), workload.clone()), pod, present);
                }
            }
        }
    }

    /// Those that would have to leave it.
    pub fn on(&self, node: &str) -> impl Iterator<Item = &Arc<Pod>> + use<'_> {
        self.by_node.get(node).into_iter().flat_map(Group::values)
    }

    pub fn of(&self, namespace: &Arc<str>, workload: &ObjectKey) -> impl Iterator<Item = &Arc<Pod>> + use<'_> {
        self.by_workload.get(&(namespace.clone(), workload.clone())).into_iter().flat_map(Group::values)
    }

    pub fn list_with_claims(&self, namespace: &str) -> impl Iterator<Item = &Arc<Pod>> + use<'_> {
        self.with_claims.get(namespace).into_iter().flat_map(Group::values)
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.placeholders.values()
    }
}

impl Member {
    pub fn pod_changed(&mut self, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>) {
        old.into_iter().for_each(|pod| self.pods.set(pod, false));
        new.into_iter().for_each(|pod| self.pods.set(pod, true));
        self.room.pod_changed(old.map(Arc::as_ref), new.map(Arc::as_ref));
        // A replica that has reached its node must not count twice.
        for (namespace, workload) in new.iter().flat_map(|pod| pod.workloads.iter().map(|it| (&pod.id.namespace, it))) {
            self.room
                .promised(&(namespace.clone(), workload.clone()))
                .cloned()
                .into_iter()
                .for_each(|need| self.hold_room(namespace, &need));
        }
    }

    pub fn hold_room(&mut self, namespace: &Arc<str>, need: &Need) {
        let arrived = self.arrived(namespace, &need.workload);
        self.room.promise(namespace, need, arrived);
    }

    /// The workload's replicas that are on a node, or have room held on one.
    pub(super) fn room_taken(&self, namespace: &Arc<str>, workload: &ObjectKey) -> i32 {
        self.arrived(namespace, workload) + self.room.held_for(&(namespace.clone(), workload.clone()))
    }

    fn arrived(&self, namespace: &Arc<str>, workload: &ObjectKey) -> i32 {
        tally(self.pods.of(namespace, workload).filter(|pod| !pod.node.is_empty() && !pod.terminating))
    }
}

/// A node whose pods must leave. It is cordoned, and its kill is on record.
#[derive(Clone, Debug, PartialEq)]
pub struct Doom {
    pub since: Time,
    /// When it dies whatever Lifeboat does.
    pub deadline: Option<Time>,
    /// The cloud has given notice, so there is no time to take pods one by one.
    pub urgent: bool,
    /// It is dying or gone.
    pub lost: bool,
    /// Why no pod may be disturbed for now, as outside a policy's hours.
    pub paused: Option<String>,
    /// A policy allows a pod that its budget blocks to be deleted in time for its grace period.
    pub may_delete: bool,
}

impl Doom {
    /// A pod that ignores the cordon can come back for ever, so only the first is moved.
    pub fn concerns(&self, pod: &Pod) -> bool {
        !pod.tolerates_cordon || pod.created < self.since.trunc_subsecs(0)
    }

    pub fn way_out(&self, pod: &Arc<Pod>, has_passed: impl Fn(Time) -> bool) -> Disruption {
        const MARGIN: TimeDelta = TimeDelta::seconds(5);
        let last_moment = self.deadline.filter(|_| self.may_delete).map(|at| at - seconds(pod.grace_seconds) - MARGIN);
        Disruption {
            pod: pod.clone(),
            treatment: if last_moment.is_some_and(has_passed) { Treatment::Delete } else { Treatment::Evict },
        }
    }
}

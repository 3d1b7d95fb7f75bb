//! Keeps each member's nodes and pods in its snapshot, and wakes whoever depends on them.

use super::{Engine, members::follow, mirror::Change, queue::Pace};
use crate::{
    api::Id,
    cluster::Feed,
    plan::{Doom, Member, health::Nodes, tally},
    workload::{Node, NodeState, Pod, PodClass},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

impl Engine {
    pub(super) fn nodes_fed(&mut self, name: &str, feed: Feed<Node>) {
        self.wake_kills(name);
        self.reconsider(name, |watched, member| {
            match &feed {
                Feed::Broken(why) => watched.nodes = why.clone().map_or(Nodes::Unknown, Nodes::Unavailable),
                Feed::Listing if matches!(watched.nodes, Nodes::Counted { .. }) => watched.nodes = Nodes::Unknown,
                _ => {}
            }
            for Change { old, new } in watched.node_mirror.feed(feed) {
                member.room.node_changed(old.as_deref(), new.as_deref());
                let Some(node) = new.or(old.map(|old| Arc::new(old.remains()))) else { continue };
                let name = node.name.clone();
                member.nodes.insert(name.clone(), node);
                bury(member, &name);
            }
            if watched.node_mirror.synced {
                let workers = member.nodes.values().filter(|node| !node.control_plane && !node.vanished);
                let count = |state| tally(workers.clone().filter(|node| node.state == state));
                watched.nodes = Nodes::Counted { ready: count(NodeState::Ready), down: count(NodeState::Down) };
            }
        });
    }

    pub(super) fn pods_fed(&mut self, name: &str, feed: Feed<Pod>) {
        let (Some(watched), Some(member)) = (self.watched.get_mut(name), self.fleet.members.get_mut(name)) else {
            return;
        };
        let mut wake_kills = !matches!(feed, Feed::Changed(_) | Feed::Deleted(_));
        let sight_changed = follow(&mut member.pod_sight, &feed);
        let changes = watched.pods.feed(feed);
        for change in &changes {
            member.pod_changed(change.old.as_ref(), change.new.as_ref());
            change.old.iter().for_each(|pod| bury(member, &pod.node));
        }
        for pod in changes.iter().flat_map(Change::both) {
            let troubled = member.nodes.get(&pod.node).map_or(!pod.node.is_empty(), |node| !node.takes_pods());
            wake_kills |= troubled || pod.opts_out || matches!(pod.class, PodClass::Placeholder(_) | PodClass::Bare);
            // Most pods concern no plan: a copy's readiness comes from its workloads.
            let Some((id, binding)) =
                member.inventory.owner_of(pod).and_then(|id| Some((id.clone(), self.bindings.get(&id)?)))
            else {
                continue;
            };
            if pod.start_error.is_some() && binding.record.is_replacing() {
                self.stale.push(&id);
            }
            if troubled || binding.record.is_failing_over_locally() {
                self.stale.push(&id);
                let desk = self.slots.get_mut(&id).and_then(|slot| slot.desks.get_mut(name));
                desk.into_iter().for_each(|desk| desk.pace = Pace::default());
            }
        }
        for id in list_possible_claim_users(member, &changes) {
            self.outdate_census(name, &id);
            self.stale.push(&id);
        }
        if wake_kills {
            self.wake_kills(name);
        }
        if sight_changed {
            self.wake_all(None);
        }
    }

    pub(super) fn set_dooms(&mut self, name: &str, dooms: Option<BTreeMap<String, Doom>>) {
        let Some(member) = self.fleet.members.get_mut(name).filter(|member| member.dooms != dooms) else { return };
        let (Some(old), Some(new)) = (std::mem::replace(&mut member.dooms, dooms), &member.dooms) else {
            return self.wake_all(Some(name));
        };
        let changed = old.keys().chain(new.keys()).filter(|node| old.get(*node) != new.get(*node));
        for id in changed.flat_map(|node| member.pods.on(node)).filter_map(|pod| member.inventory.owner_of(pod)) {
            self.stale.push(&id);
        }
    }
}

/// The bindings that may have gained a claim through a new pod.
fn list_possible_claim_users(member: &Member, changes: &[Change<Pod>]) -> BTreeSet<Id> {
    let new_pods = changes.iter().filter(|change| change.old.is_none()).filter_map(|change| change.new.as_ref());
    let (mut bindings, mut untraced_namespaces) = (BTreeSet::new(), BTreeSet::new());
    for pod in new_pods.filter(|pod| !pod.claims.is_empty()) {
        match member.inventory.namespace(&pod.id.namespace).find_direct_owner(pod) {
            Some(binding) => bindings.insert(pod.id.sibling(binding)),
            None => untraced_namespaces.insert(&pod.id.namespace),
        };
    }
    for namespace in untraced_namespaces {
        let owners = member.inventory.namespace(namespace).list_custom_kind_bindings();
        bindings.extend(owners.map(|binding| Id::new(namespace, binding)));
    }
    bindings
}

/// Forgets a deleted Node once no pod is bound to it.
fn bury(member: &mut Member, node: &str) {
    if member.nodes.get(node).is_some_and(|node| node.vanished) && member.pods.on(node).next().is_none() {
        member.nodes.remove(node);
    }
}

//! Machines that get notice, die, are found dead, are deleted and are replaced.

use super::{Member, NODES};
use crate::{
    checker::{Action, Fault, Moment},
    world::{HUB_ID, seconds, timestamp},
};
use lifeboat::{
    api::marks,
    cluster::{Failure, Feed},
    control::Event,
    workload::{self, Signs},
};
use serde_json::json;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sign {
    /// The cloud's two minutes.
    Notice,
    /// Another tool's annotation.
    Appointment,
    /// A NodeKill that was made by hand, of which the node shows nothing.
    Kill,
}

pub struct Death {
    at: Moment,
    noticed: Moment,
    pub(super) deleted: Moment,
    replaced: Option<Moment>,
}

pub struct Node {
    pub name: String,
    /// As its API server has it, until it is deleted.
    pub shown: Option<workload::Node>,
    pub sign: Option<Sign>,
    pub death: Option<Death>,
    pub(super) slots: usize,
    zone: usize,
    created: Moment,
    cordoned: bool,
    down: bool,
}

impl Node {
    pub fn is_dead(&self, now: Moment) -> bool {
        self.death.as_ref().is_some_and(|death| death.at <= now)
    }

    pub(super) fn is_known_dead(&self, now: Moment) -> bool {
        self.death.as_ref().is_some_and(|death| death.noticed <= now)
    }

    pub(super) fn takes_pods(&self) -> bool {
        self.shown.is_some() && !self.down && !self.cordoned && self.sign != Some(Sign::Notice)
    }
}

impl Member {
    pub fn add_node(&mut self, zone: usize, now: Moment) {
        let (name, slots) = (format!("{}-n{}", self.name, self.nodes.len()), self.slots);
        let (shown, sign, death) = (None, None, None);
        self.nodes.push(Node { name, shown, sign, death, slots, zone, created: now, cordoned: false, down: false });
        self.show_node(self.nodes.len() - 1);
    }

    /// Sets how many pods fit on every node.
    pub fn resize(&mut self, slots: usize) {
        self.slots = slots;
        for index in 0..self.nodes.len() {
            if self.nodes[index].shown.is_some() && std::mem::replace(&mut self.nodes[index].slots, slots) != slots {
                self.show_node(index);
            }
        }
    }

    /// The node dies `at`. The pauses are until that is noticed, until its Node is deleted, and until another joins.
    pub fn doom(&mut self, index: usize, sign: Option<Sign>, at: Moment, pauses: [u64; 3]) {
        let noticed = at + seconds(pauses[0]);
        let deleted = noticed + seconds(pauses[1]);
        let node = &mut self.nodes[index];
        (node.sign, node.death) =
            (sign, Some(Death { at, noticed, deleted, replaced: Some(deleted + seconds(pauses[2])) }));
        self.show_node(index);
    }

    pub fn reprieve(&mut self, index: usize) {
        (self.nodes[index].sign, self.nodes[index].death) = (None, None);
        self.show_node(index);
    }

    pub fn cordon(&mut self, node: &workload::Node, on: bool, sent: Moment) -> Result<(), Failure> {
        let Some(index) = self.nodes.iter().position(|it| it.name == node.name && it.shown.is_some()) else {
            return Ok(());
        };
        if self.nodes[index].shown.as_ref().is_some_and(|it| it.version != node.version) {
            return Err(Failure::Conflict("it has changed".into()));
        }
        self.note_write(sent, Action::Cordon(node.name.clone()));
        self.nodes[index].cordoned = on;
        self.show_node(index);
        Ok(())
    }

    pub(super) fn age_nodes(&mut self, now: Moment) {
        for index in 0..self.nodes.len() {
            let node = &mut self.nodes[index];
            let Some(death) = &mut node.death else { continue };
            let steps = [death.at, death.noticed, death.deleted].into_iter().chain(death.replaced);
            let (next, zone) = (steps.filter(|at| *at > now).min(), node.zone);
            let (noticed, deleted) = (death.noticed <= now, death.deleted <= now);
            let replaced = death.replaced.take_if(|at| *at <= now).is_some();
            if noticed && !std::mem::replace(&mut node.down, true) {
                self.show_node(index);
            }
            if let Some(mut shown) = self.nodes[index].shown.take_if(|_| deleted) {
                shown.version.revision = self.next_revision();
                self.events.push((NODES, Event::Nodes(self.name.into(), Feed::Deleted(shown))));
            }
            if replaced {
                self.add_node(zone, now);
            }
            next.into_iter().for_each(|at| self.wake(at));
        }
    }

    pub(super) fn node_faults(&self, now: Moment) -> impl Iterator<Item = Fault> {
        let listed = || self.nodes.iter().filter(|node| node.shown.is_some());
        let doomed = listed().filter(move |node| node.sign.is_some() || node.is_dead(now));
        (doomed.map(|node| Fault::Doomed(node.name.clone())))
            .chain(listed().any(|node| node.is_dead(now) && !node.down).then_some(Fault::Unnoticed))
            .chain(listed().all(|node| node.down).then_some(Fault::NodesDown))
    }

    fn show_node(&mut self, index: usize) {
        let revision = self.next_revision().to_string();
        let node = &mut self.nodes[index];
        let appointment =
            node.death.as_ref().filter(|_| node.sign == Some(Sign::Appointment)).map(|it| timestamp(it.at));
        let notice = (node.sign == Some(Sign::Notice))
            .then(|| json!({"key": "aws-node-termination-handler/spot-itn", "effect": "NoSchedule"}));
        let json = json!({
            "metadata": {
                "name": node.name, "uid": node.name, "resourceVersion": revision, "creationTimestamp": timestamp(node.created),
                "labels": {"topology.kubernetes.io/zone": format!("zone-{}", node.zone)},
                "annotations": {marks::KILL_AT: appointment, marks::CORDON: node.cordoned.then_some(HUB_ID)},
            },
            "spec": {"unschedulable": node.cordoned, "taints": Vec::from_iter(notice)},
            "status": {
                "conditions": [{"type": "Ready", "status": if node.down { "Unknown" } else { "True" }}],
                "allocatable": {"cpu": node.slots.to_string(), "memory": "1Ti", "pods": "110"},
            },
        });
        let shown = workload::Node::parse(&json.to_string(), HUB_ID, &Signs::default()).unwrap();
        self.events.push((NODES, Event::Nodes(self.name.into(), Feed::Changed(node.shown.insert(shown).clone()))));
    }
}

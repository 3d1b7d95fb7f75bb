//! A member's VMs. They are kept outside the kubelets, so that they outlast the member's faults.

use super::ledger::Ledger;
use anyhow::{Result, ensure};
use std::collections::{BTreeMap, BTreeSet};
use std::time::{SystemTime, UNIX_EPOCH};
use tokio::sync::{Mutex, watch};

/// A VM to boot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeSpec {
    pub name: String,
    pub zone: String,
    /// Adds the label `cloud.google.com/gke-preemptible=true`.
    pub spot: bool,
    pub labels: BTreeMap<String, String>,
    /// Allocatable.
    pub cpus: u32,
}

impl NodeSpec {
    /// A preemptible node with 1,000 CPUs.
    pub fn spot(name: &str, zone: &str) -> Self {
        Self { name: name.into(), zone: zone.into(), spot: true, labels: BTreeMap::new(), cpus: 1000 }
    }

    pub(super) fn provider_id(&self) -> String {
        format!("gce://sandbox/{}/{}", self.zone, self.name)
    }
}

/// A VM, remembered after its death for as long as its Node exists.
#[derive(Clone)]
pub struct Machine {
    pub spec: NodeSpec,
    pub instance: u64,
    /// The UID of its Node, once registered.
    pub uid: Option<String>,
    pub alive: bool,
    /// The present kubelets have found its Node. Until then it may have been deleted, so no pod starts.
    pub confirmed: bool,
    pub shutting_down: bool,
    /// The name that its replacements are numbered after.
    group: String,
}

#[derive(Default)]
pub struct State {
    pub machines: BTreeMap<String, Machine>,
    pub replacing: bool,
    /// Deleted Nodes, whose pods may still wait for the garbage collector.
    pub deleted: BTreeSet<String>,
    /// How many replacements each group has had.
    pub replacements: BTreeMap<String, u32>,
    last_instance: u64,
}

pub struct Machines {
    pub member: String,
    pub originals: Vec<NodeSpec>,
    pub ledger: Ledger,
    /// Pods enter the ledger only under this lock, so none does after its VM has died.
    pub state: watch::Sender<State>,
    /// Held while a Node registers, so that a reset cannot miss one that is on its way.
    pub registration: Mutex<()>,
}

impl Machines {
    pub fn new(member: &str, nodes: usize, ledger: Ledger) -> Self {
        let original = |index: usize| NodeSpec {
            spot: false,
            ..NodeSpec::spot(&format!("{member}-{}", index + 1), ["a", "b", "c"][index % 3])
        };
        let originals: Vec<_> = (0..nodes).map(original).collect();
        // Counting from the clock gives long IDs that differ between members and sandboxes.
        let last_instance = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        let mut state = State { last_instance, ..State::default() };
        for spec in &originals {
            state.boot(spec.clone(), spec.name.clone());
        }
        Self {
            member: member.into(),
            originals,
            ledger,
            state: watch::Sender::new(state),
            registration: Mutex::new(()),
        }
    }

    pub fn get(&self, name: &str) -> Option<Machine> {
        self.state.borrow().machines.get(name).cloned()
    }

    /// `machine` as it is now, unless it has been forgotten or succeeded by a namesake.
    pub fn current(&self, machine: &Machine) -> Option<Machine> {
        self.get(&machine.spec.name).filter(|now| now.instance == machine.instance)
    }

    pub fn update(&self, machine: &Machine, change: impl FnOnce(&mut Machine)) {
        self.state.send_modify(|state| {
            if let Some(now) = state.machines.get_mut(&machine.spec.name).filter(|m| m.instance == machine.instance) {
                change(now);
            }
        });
    }

    pub fn boot(&self, spec: NodeSpec) -> Result<Machine> {
        let (name, mut booted) = (spec.name.clone(), None);
        self.state.send_modify(|state| {
            if !state.machines.get(&name).is_some_and(|machine| machine.alive) {
                booted = Some(state.boot(spec, name.clone()));
            }
        });
        booted.ok_or_else(|| anyhow::anyhow!("node {name:?} already runs in {}", self.member))
    }

    pub fn find(&self, name: &str) -> Result<Machine> {
        let state = self.state.borrow();
        let known = || state.machines.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        ensure!(state.machines.contains_key(name), "{} has no node {name:?}; its nodes are {}", self.member, known());
        Ok(state.machines[name].clone())
    }

    /// Returns with the VM's pods stopped in the ledger.
    pub fn kill(&self, machine: &Machine) {
        self.update(machine, |machine| {
            machine.alive = false;
            self.ledger.node_stopped(&self.member, &machine.spec.name);
        });
    }

    /// Ends a VM whose Node is gone, and replaces it if an instance group would.
    pub fn node_deleted(&self, machine: &Machine) {
        let Machine { spec, group, instance, .. } = machine;
        self.state.send_modify(|state| {
            if state.machines.get(&spec.name).is_none_or(|now| now.instance != *instance) {
                return;
            }
            state.machines.remove(&spec.name);
            state.deleted.insert(spec.name.clone());
            self.ledger.node_stopped(&self.member, &spec.name);
            if state.replacing && spec.spot {
                let name = state.replacement_name(group);
                state.boot(NodeSpec { name, ..spec.clone() }, group.clone());
            }
        });
    }
}

impl State {
    /// The instance that runs the pods of a node.
    pub fn host(&self, node: &str) -> Option<u64> {
        self.machines.get(node).filter(|machine| machine.alive && machine.confirmed).map(|machine| machine.instance)
    }

    fn boot(&mut self, spec: NodeSpec, group: String) -> Machine {
        self.last_instance += 1;
        self.deleted.remove(&spec.name);
        let instance = self.last_instance;
        let machine = Machine { spec, instance, uid: None, alive: true, confirmed: false, shutting_down: false, group };
        self.machines.insert(machine.spec.name.clone(), machine.clone());
        machine
    }

    fn replacement_name(&mut self, group: &str) -> String {
        let count = self.replacements.entry(group.into()).or_default();
        loop {
            *count += 1;
            let name = format!("{group}-r{count}");
            if !self.machines.contains_key(&name) {
                return name;
            }
        }
    }
}

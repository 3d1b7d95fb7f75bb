//! A member's simulated kubelets.
//!
//! `node` keeps each Node alive. `pods` follows the bound pods through one watch, steps each one's `containers`,
//! and writes the `status` that results. Like a rebooted machine, new kubelets know only what the API tells them.

mod containers;
pub mod node;
mod pods;
mod status;

use super::machines::Machines;
use futures::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use std::{collections::HashSet, sync::Arc};
use tokio::{runtime::Handle, task::JoinSet};

pub struct Kubelets(JoinSet<()>);

impl Kubelets {
    pub fn start(runtime: &Handle, client: kube::Client, machines: &Arc<Machines>) -> Self {
        machines.state.send_modify(|state| state.machines.values_mut().for_each(|machine| machine.confirmed = false));
        let mut tasks = JoinSet::new();
        tasks.spawn_on(pods::Pods::new(machines.clone()).run(client.clone()), runtime);
        tasks.spawn_on(run_nodes(machines.clone(), client), runtime);
        Self(tasks)
    }

    /// Returns once the ledger has every pod as stopped.
    pub async fn stop(mut self) {
        self.0.shutdown().await;
    }
}

/// Gives each VM a kubelet. They share this task, so that none outlives it.
async fn run_nodes(machines: Arc<Machines>, client: kube::Client) {
    let mut changes = machines.state.subscribe();
    let (mut started, mut kubelets) = (HashSet::new(), FuturesUnordered::new());
    loop {
        let present: Vec<_> = changes.borrow_and_update().machines.values().cloned().collect();
        for machine in present.into_iter().filter(|machine| started.insert(machine.instance)) {
            kubelets.push(node::Kubelet { machines: machines.clone(), machine }.run(client.clone()));
        }
        tokio::select! {
            _ = changes.changed() => {}
            Some(()) = kubelets.next() => {}
        }
    }
}

/// In whole seconds, so that it equals what the API server gives back.
pub fn now() -> Time {
    Time(Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default())
}

//! One Node: its registration, status and lease.

use super::now;
use crate::sandbox::machines::{Machine, Machines, NodeSpec};
use futures::TryStreamExt;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Node};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use kube::api::{Patch, PatchParams};
use kube::runtime::watcher::watch_object;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{sleep, timeout};

/// How long the node lifecycle controller waits for a renewal: five of them, so that load alone does not trip it.
/// A restarted controller counts from its own start, so an outage does not trip it either.
pub const GRACE: Duration = Duration::from_secs(10);
const RENEWAL: Duration = Duration::from_secs(2);

const SHUTTING_DOWN: &str = "node is shutting down";

pub struct Kubelet {
    pub machines: Arc<Machines>,
    pub machine: Machine,
}

impl Kubelet {
    /// Outlives its VM, only to notice the Node's deletion.
    pub async fn run(self, client: Client) {
        let report = async {
            while let Err(error) = self.report(Api::all(client.clone())).await {
                tracing::debug!(%error, node = self.machine.spec.name, "reporting a sandbox node failed");
                sleep(Duration::from_millis(500)).await;
            }
        };
        tokio::join!(report, self.renew(Api::namespaced(client.clone(), "kube-node-lease")));
    }

    fn living(&self) -> Option<Machine> {
        self.machines.current(&self.machine).filter(|machine| machine.alive)
    }

    /// A VM registers only once, so a deleted Node stays deleted.
    async fn register(&self, nodes: &Api<Node>) -> anyhow::Result<()> {
        let _registration = self.machines.registration.lock().await;
        let Some(machine) = self.living().filter(|machine| machine.uid.is_none()) else { return Ok(()) };
        let name = &machine.spec.name;
        let node = Patch::Apply(object(&self.machines.member, &machine.spec, machine.instance));
        nodes.patch(name, &PatchParams::apply("kubelet").force(), &node).await?;
        let node = nodes.patch_status(name, &PatchParams::default(), &Patch::Strategic(status(&machine))).await?;
        self.machines.update(&machine, |machine| machine.uid = node.uid());
        Ok(())
    }

    /// Registers the Node and keeps its readiness true to the VM, until the Node or the VM's record is gone.
    async fn report(&self, nodes: Api<Node>) -> anyhow::Result<()> {
        self.register(&nodes).await?;
        let name = &self.machine.spec.name;
        let mut changes = std::pin::pin!(watch_object(nodes.clone(), name));
        while let Some(node) = changes.try_next().await? {
            let Some(machine) = self.machines.current(&self.machine) else { break };
            let Some(node) = node.filter(|node| machine.uid.is_none() || node.uid() == machine.uid) else {
                self.machines.node_deleted(&machine);
                break;
            };
            if !machine.confirmed {
                self.machines.update(&machine, |machine| machine.confirmed = true);
            }
            if machine.alive && readiness(&node) != Some(if machine.shutting_down { "False" } else { "True" }) {
                // Conditional, so that it cannot undo a notice or a reset.
                let mut patch = status(&machine);
                patch["metadata"] = json!({ "resourceVersion": node.resource_version() });
                unless_overtaken(nodes.patch_status(name, &PatchParams::default(), &Patch::Strategic(patch)).await)?;
            }
        }
        Ok(())
    }

    async fn renew(&self, leases: Api<Lease>) {
        let name = &self.machine.spec.name;
        while self.living().is_some() {
            let lease = Patch::Apply(json!({
                "apiVersion": "coordination.k8s.io/v1",
                "kind": "Lease",
                "metadata": { "name": name },
                "spec": {
                    "holderIdentity": name,
                    "leaseDurationSeconds": GRACE.as_secs(),
                    "renewTime": MicroTime(Timestamp::now()),
                },
            }));
            // The next renewal is the retry.
            let _ = timeout(GRACE, leases.patch(name, &PatchParams::apply("kubelet").force(), &lease)).await;
            sleep(RENEWAL).await;
        }
    }
}

/// Forgives a write for finding its object changed or gone.
pub fn unless_overtaken<T>(outcome: kube::Result<T>) -> kube::Result<()> {
    match outcome {
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
        outcome => outcome.map(drop),
    }
}

/// The Node that a VM registers.
pub fn object(member: &str, spec: &NodeSpec, instance: u64) -> Value {
    let mut labels = json!({
        "kubernetes.io/hostname": spec.name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "topology.kubernetes.io/region": member,
        "topology.kubernetes.io/zone": spec.zone,
    });
    if spec.spot {
        labels["cloud.google.com/gke-preemptible"] = json!("true");
    }
    for (key, value) in &spec.labels {
        labels[key] = json!(value);
    }
    let annotations = json!({ "container.googleapis.com/instance_id": instance.to_string() });
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": { "name": spec.name, "labels": labels, "annotations": annotations },
        "spec": { "providerID": spec.provider_id() },
    })
}

pub fn shutdown_condition() -> Value {
    json!({
        "type": "Ready", "status": "False", "reason": "KubeletNotReady", "message": SHUTTING_DOWN,
        "lastHeartbeatTime": now(), "lastTransitionTime": now(),
    })
}

/// The status that a living VM reports, as a patch.
pub fn status(machine: &Machine) -> Value {
    let cpus = machine.spec.cpus.to_string();
    let room = json!({ "cpu": cpus, "memory": "4Ti", "ephemeral-storage": "100Ti", "pods": "5000" });
    let mut conditions = [
        ("Ready", "True", "KubeletReady"),
        ("MemoryPressure", "False", "KubeletHasSufficientMemory"),
        ("DiskPressure", "False", "KubeletHasNoDiskPressure"),
        ("PIDPressure", "False", "KubeletHasSufficientPID"),
    ]
    .map(|(kind, status, reason)| {
        json!({
            "type": kind, "status": status, "reason": reason, "message": null,
            "lastHeartbeatTime": now(), "lastTransitionTime": now(),
        })
    });
    if machine.shutting_down {
        conditions[0] = shutdown_condition();
    }
    let info = json!({ "kubeletVersion": "simulated", "operatingSystem": "linux", "architecture": "amd64" });
    json!({ "status": { "capacity": room, "allocatable": room, "conditions": conditions, "nodeInfo": info } })
}

fn readiness(node: &Node) -> Option<&str> {
    let conditions = node.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|condition| condition.type_ == "Ready").map(|condition| condition.status.as_str())
}

/// Ready, and rid of the taints for not being so. Cordons and other taints are the user's business.
pub fn is_usable(node: &Node) -> bool {
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    let unready = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];
    readiness(node) == Some("True") && !taints.any(|taint| unready.contains(&taint.key.as_str()))
}

//! What a cloud does to a member's nodes: changes that need both its `machines` and its API server.

use super::kubelet::node::{self, unless_overtaken};
use super::machines::{Machines, NodeSpec};
use super::notice::Notice;
use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use tokio::time::{sleep, timeout};

const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(25);

/// The controller manager puts these on every Node, and would put them back.
const STANDARD_KEYS: [&str; 3] = ["beta.kubernetes.io/os", "beta.kubernetes.io/arch", "node.alpha.kubernetes.io/ttl"];

pub struct Cloud<'a> {
    machines: &'a Machines,
    client: Client,
    nodes: Api<Node>,
}

impl<'a> Cloud<'a> {
    pub fn new(machines: &'a Machines, client: Client) -> Self {
        Self { machines, nodes: Api::all(client.clone()), client }
    }

    pub async fn add(&self, spec: NodeSpec) -> Result<()> {
        let name = &spec.name.clone();
        ensure!(!name.is_empty() && !spec.zone.is_empty(), "a node needs a name and a zone");
        let dns = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
        ensure!(name.bytes().all(dns), "node name {name:?} may have only lower-case letters, digits, '-' and '.'");
        let existing = self.look_up(name).await?;
        if let Some(id) = existing.as_ref().and_then(provider_id) {
            ensure!(id == spec.provider_id(), "node {name:?} exists as {id}, and cannot move to zone {}", spec.zone);
        }
        // The kubelet would retry an invalid Node for ever.
        let trial = Patch::Apply(node::object(&self.machines.member, &spec, 0));
        let tried = self.nodes.patch(name, &PatchParams::apply("kubelet").force().dry_run(), &trial).await;
        if let Err(kube::Error::Api(status)) = &tried {
            anyhow::bail!("node {name:?} was refused: {}", status.message);
        }
        tried?;

        let machine = self.machines.boot(spec)?;
        let usable = async {
            loop {
                let now = self.machines.current(&machine).filter(|now| now.alive);
                let now = now.with_context(|| format!("node {name:?} ended while it booted"))?;
                if now.confirmed && node::is_usable(&self.nodes.get(name).await?) {
                    return Ok(());
                }
                sleep(POLL).await;
            }
        };
        timeout(PATIENCE, usable).await.with_context(|| format!("node {name:?} did not become ready"))?
    }

    pub async fn give_notice(&self, name: &str, notice: Notice) -> Result<()> {
        let machine = self.machines.find(name)?;
        if notice == Notice::Gke {
            self.machines.update(&machine, |machine| machine.shutting_down = true);
        }
        notice.post(&self.nodes, name).await
    }

    pub async fn remove(&self, name: &str) -> Result<()> {
        let machine = self.machines.get(name);
        machine.iter().for_each(|machine| self.machines.kill(machine));
        {
            let _registration = self.machines.registration.lock().await;
            if let Some(node) = self.nodes.get_opt(name).await? {
                if !node.finalizers().is_empty() {
                    let release = Patch::Merge(json!({ "metadata": { "finalizers": null } }));
                    unless_overtaken(self.nodes.patch(name, &PatchParams::default(), &release).await)?;
                }
                unless_overtaken(self.nodes.delete(name, &DeleteParams::default()).await)?;
            }
        }
        machine.iter().for_each(|machine| self.machines.node_deleted(machine));

        let bound = ListParams::default().fields(&format!("spec.nodeName={name}"));
        for pod in Api::<Pod>::all(self.client.clone()).list(&bound).await? {
            let pods = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default());
            let same = Preconditions { uid: pod.uid(), resource_version: None };
            let force = DeleteParams::default().grace_period(0).preconditions(same);
            unless_overtaken(pods.delete(&pod.name_any(), &force).await)?;
        }
        self.machines.state.send_modify(|state| drop(state.deleted.take(name)));
        Ok(())
    }

    pub async fn reset(&self) -> Result<()> {
        self.machines.state.send_modify(|state| {
            state.replacing = false;
            state.replacements.clear();
            state.machines.values_mut().for_each(|machine| machine.shutting_down = false);
        });
        let passes = async {
            while !self.reset_pass().await? {
                sleep(POLL).await;
            }
            Ok(())
        };
        timeout(PATIENCE, passes)
            .await
            .with_context(|| format!("the nodes of {} did not reset", self.machines.member))?
    }

    /// Returns whether there was nothing to do.
    async fn reset_pass(&self) -> Result<bool> {
        let listed = self.nodes.list(&ListParams::default()).await?;
        let listed: BTreeMap<_, _> = listed.into_iter().map(|node| (node.name_any(), node)).collect();
        let originals = &self.machines.originals;
        let mut unwanted = {
            let state = self.machines.state.borrow();
            let added = state.machines.keys().filter(|name| !originals.iter().any(|spec| spec.name == **name));
            added.chain(&state.deleted).cloned().collect::<BTreeSet<_>>()
        };
        for (name, node) in &listed {
            // Neither a providerID nor a deletion can be undone.
            let original = |spec: &NodeSpec| spec.name == *name && provider_id(node) == Some(&spec.provider_id());
            if !originals.iter().any(original) || node.metadata.deletion_timestamp.is_some() {
                unwanted.insert(name.clone());
            }
        }
        for name in &unwanted {
            self.remove(name).await?;
        }
        let mut pristine = unwanted.is_empty();
        for spec in originals {
            pristine &= self.restore(spec, listed.get(&spec.name)).await?;
        }
        Ok(pristine)
    }

    /// Takes an original node one step back to its first state, and returns whether it was there already.
    async fn restore(&self, spec: &NodeSpec, node: Option<&Node>) -> Result<bool> {
        let machine = self.machines.get(&spec.name);
        let Some(machine) = machine.clone().filter(|machine| machine.alive && machine.spec == *spec) else {
            machine.iter().for_each(|machine| self.machines.kill(machine));
            return self.machines.boot(spec.clone()).map(|_| false);
        };
        let Some(node) = node.filter(|node| machine.confirmed && node.uid() == machine.uid) else { return Ok(false) };
        let (params, version) = (PatchParams::default(), node.resource_version());

        let (actual, mut healthy) = (json!(node), node::status(&machine));
        if essence(&actual["status"]) != essence(&healthy["status"]) {
            healthy["metadata"] = json!({ "resourceVersion": version });
            unless_overtaken(self.nodes.patch_status(&spec.name, &params, &Patch::Merge(healthy)).await)?;
            return Ok(false);
        }
        let wanted = node::object(&self.machines.member, spec, machine.instance);
        let labels = corrections(node.labels(), &wanted["metadata"]["labels"]);
        let annotations = corrections(node.annotations(), &wanted["metadata"]["annotations"]);
        let open = actual["spec"]["taints"].is_null() && actual["spec"]["unschedulable"] != true;
        let pristine = open && labels.is_empty() && annotations.is_empty() && node.finalizers().is_empty();
        if !pristine {
            let patch = json!({
                "metadata": { "resourceVersion": version, "labels": labels, "annotations": annotations, "finalizers": null },
                "spec": { "taints": null, "unschedulable": null },
            });
            unless_overtaken(self.nodes.patch(&spec.name, &params, &Patch::Merge(patch)).await)?;
        }
        Ok(pristine)
    }

    /// Reads a Node, and acts on a deletion that its kubelet has yet to see.
    async fn look_up(&self, name: &str) -> Result<Option<Node>> {
        let machine = self.machines.get(name);
        let node = self.nodes.get_opt(name).await?;
        if let Some(machine) = machine.filter(|m| m.uid.is_some() && m.uid != node.as_ref().and_then(Node::uid)) {
            self.machines.node_deleted(&machine);
        }
        Ok(node)
    }
}

fn provider_id(node: &Node) -> Option<&str> {
    node.spec.as_ref()?.provider_id.as_deref()
}

/// A Node's conditions without their times, and its room. The API server rewrites 1000 CPUs as `1k`.
fn essence(status: &Value) -> (BTreeMap<Option<&str>, &Value>, String) {
    let conditions = status["conditions"].as_array().into_iter().flatten();
    let conditions = conditions.map(|condition| (condition["type"].as_str(), &condition["status"])).collect();
    (conditions, status["allocatable"]["cpu"].as_str().unwrap_or_default().replace('k', "000"))
}

/// The merge patch that turns `actual` labels or annotations into the `wanted` ones.
fn corrections(actual: &BTreeMap<String, String>, wanted: &Value) -> BTreeMap<String, Value> {
    let keys = actual.keys().chain(wanted.as_object().into_iter().flat_map(|wanted| wanted.keys()));
    keys.filter(|key| !STANDARD_KEYS.contains(&key.as_str()))
        .filter(|key| actual.get(*key).map(String::as_str) != wanted[key].as_str())
        .map(|key| (key.clone(), wanted[key].clone()))
        .collect()
}

//! The workloads of a case.

use crate::{
    MEMBERS, Twist,
    rig::{self, BINDINGS, Rig},
};
use anyhow::Result;
use kube::{api::DeleteParams, core::Request};
use serde_json::{Value, json};

const REPLICAS: usize = 6;

#[derive(Clone, Copy)]
pub struct Applications {
    pub count: usize,
    pub mode: &'static str,
    pub twist: Twist,
}

impl Applications {
    pub fn replicas(self) -> usize {
        self.count * REPLICAS
    }

    fn names(self) -> impl Iterator<Item = (u64, String)> {
        (0..self.count as u64).map(|index| (index, format!("app-{index}")))
    }

    /// The Deployment, and its Service if it has one.
    fn manifests(self) -> impl Iterator<Item = Vec<Value>> {
        self.names().map(move |(index, name)| {
            let mut deployment = rig::deployment(&name, REPLICAS);
            if self.twist != Twist::Realistic {
                return vec![deployment];
            }
            let mut rng = fastrand::Rng::with_seed(index);
            let variables = rng.usize(5 * 1024..=50 * 1024) / 128;
            let mut word = |length| (0..length).map(|_| rng.alphabetic()).collect::<String>();
            let container = &mut deployment["spec"]["template"]["spec"]["containers"][0];
            container["env"] = (0..variables).map(|_| json!({"name": word(26), "value": word(80)})).collect();
            container["envFrom"] = json!([{"configMapRef": {"name": name}}, {"secretRef": {"name": name}}]);
            container["resources"] = json!({"requests": {"cpu": "100m", "memory": "128Mi"}});
            let spec = json!({"selector": {"app": name}, "ports": [{"port": 80}]});
            vec![deployment, json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})]
        })
    }

    pub async fn create_dependencies(self, rig: &Rig, cluster: &str, namespace: &str) -> Result<()> {
        for (plural, field) in [("configmaps", "data"), ("secrets", "stringData")] {
            let names = self.names().filter(|_| self.twist == Twist::Realistic);
            let objects = names.map(|(_, name)| json!({"metadata": {"name": name}, field: {"key": name.repeat(200)}}));
            rig.create(cluster, &format!("/api/v1/namespaces/{namespace}/{plural}"), objects).await?;
        }
        Ok(())
    }

    pub async fn create_directly(self, rig: &Rig, member: &str, namespace: &str) -> Result<()> {
        self.create_dependencies(rig, member, namespace).await?;
        for (index, group, plural) in [(1, "api/v1", "services"), (0, "apis/apps/v1", "deployments")] {
            let objects = self.manifests().filter_map(|manifests| manifests.into_iter().nth(index));
            rig.create(member, &format!("/{group}/namespaces/{namespace}/{plural}"), objects).await?;
        }
        Ok(())
    }

    /// Only the Deployments, and in the foreground as Lifeboat does.
    pub async fn delete_directly(self, rig: &Rig, member: &str, namespace: &str) -> Result<()> {
        let path = Request::new(format!("/apis/apps/v1/namespaces/{namespace}/deployments"));
        rig.send(member, self.names().map(|(_, name)| path.delete(&name, &DeleteParams::foreground()))).await
    }

    pub async fn bind(self, rig: &Rig, members: &[&str]) -> Result<()> {
        let bindings = self.manifests().map(|manifests| {
            let mut binding = rig::binding(&manifests, members);
            let spec = &mut binding["spec"];
            spec["failover"] = json!({"purgeMode": self.mode, "purgeDelaySeconds": 0});
            match (self.twist, spec["placement"]["clusterAffinities"].as_array_mut()) {
                (Twist::ManyMembers, Some(groups)) => groups.push(json!({"affinityName": "any"})),
                (Twist::Divided, _) => {
                    spec["placement"] = json!({"clusterAffinity": {"clusterNames": MEMBERS}, "replicaScheduling": {}})
                }
                _ => {}
            }
            binding
        });
        rig.create("hub", BINDINGS, bindings).await
    }
}

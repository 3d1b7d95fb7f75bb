//! The hub: `parse` turns its objects into snapshots, `write` carries out a plan's hub writes,
//! `lease` serves the election, and `identity` keeps its ID. Commands read it through a `view`, change it with
//! `orders`, and report a failure as `trouble`.

mod decode;
mod events;
mod identity;
mod lease;
mod orders;
pub mod parse;
mod propagation;
mod trouble;
mod view;
mod write;

pub use trouble::{INSTALL_CRDS, Trouble};
pub use view::{Follower, Heartbeat, Query, Sight, View};
pub use write::Written;

use crate::{
    api::{self, ObjectKey, ResourceBinding, SecretRef},
    cluster::{self, Cluster, Failure},
    workload::HubObject,
};
use anyhow::Context;
use futures::future::join_all;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Resource,
    api::{GetParams, ListParams},
    core::Request,
};
use std::{collections::BTreeMap, sync::Arc};

#[derive(Clone)]
pub struct Hub {
    pub cluster: Cluster,
    /// For messages.
    pub address: String,
    pub specs: Arc<parse::Specs>,
}

impl Hub {
    /// Sends no request, so it serves users who have rights in one namespace only.
    pub async fn open(config: kube::Config) -> anyhow::Result<Self> {
        let address = config.cluster_url.to_string();
        let cluster =
            Cluster::connect(config).await.with_context(|| format!("cannot log in to the hub at {address}"))?;
        Ok(Self { cluster, address, specs: Arc::default() })
    }

    /// Fails, with the way out, unless the hub answers and shows all of Lifeboat's kinds.
    pub async fn connect(config: kube::Config) -> anyhow::Result<Self> {
        let hub = Self::open(config).await?;
        hub.probe_all().await?;
        Ok(hub)
    }

    pub async fn probe_all(&self) -> Result<(), Trouble> {
        join_all(api::PLURALS.map(|plural| self.probe(plural))).await.into_iter().collect()
    }

    pub async fn probe(&self, plural: &str) -> Result<(), Trouble> {
        let list = Request::new(format!("/apis/{}/{plural}", ResourceBinding::api_version(&())));
        let reply = self.cluster.send(list.list_metadata(&ListParams::default().limit(1))).await;
        reply.map(drop).map_err(|failure| self.trouble(format!("list {plural}"), failure))
    }

    /// The kubeconfig with which the controller logs in to a member, if the Secret has one.
    pub async fn credential(&self, secret: &SecretRef) -> Result<Option<Vec<u8>>, Trouble> {
        let SecretRef { name, namespace, key } = secret;
        let request = cluster::requests_for::<Secret>(Some(namespace)).get(name, &GetParams::default());
        let reply = Failure::optional(self.cluster.send(request).await);
        let reply = reply.map_err(|it| self.trouble(format!("read Secret {namespace}/{name}"), it))?;
        Ok(reply.and_then(|json| parse::secret_entry(&json, key)))
    }

    /// A template or a dependency, with its revision if it exists.
    pub async fn fetch(&self, namespace: &str, key: &ObjectKey) -> Result<(HubObject, Option<u64>), Failure> {
        let requests = cluster::requests(&self.cluster.served(key.kind()).await?.resource, Some(namespace));
        let Some(reply) = Failure::optional(self.cluster.send(requests.get(key.name(), &GetParams::default())).await)?
        else {
            return Ok((HubObject::Absent, None));
        };
        let revision = parse::header(&reply).map(|header| header.version.revision);
        Ok((HubObject::of(cluster::decode(&reply)?, namespace), revision))
    }

    pub async fn pod_security_labels(&self, namespace: &str) -> Result<BTreeMap<String, String>, Failure> {
        self.cluster.pod_security_labels(namespace).await
    }
}

/// Where the tasks of a namespace's bindings are kept.
pub fn task_namespace(namespace: &str) -> &str {
    if namespace.is_empty() { api::SYSTEM_NAMESPACE } else { namespace }
}

//! Fresh lists of pods, and whose they are.

use super::Connection;
use crate::{
    api::ObjectKey,
    cluster::{self, Detail, Failure, requests_for},
    workload::{
        self, Observed, Pod,
        kind::{self, Role},
    },
};
use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1 as core};
use kube::{api::ListParams, core::ApiResource};
use serde_json::Value;
use std::collections::{HashMap, HashSet};

/// A fresh list of one namespace.
#[derive(Debug, Default)]
pub struct NamespaceListing {
    /// By each of the workloads that were asked about.
    pub pods: HashMap<ObjectKey, Vec<Pod>>,
    /// Listed only if one of those is of a custom kind, whose operator may have made claims that no watch has shown yet.
    pub claims: Vec<Observed>,
}

impl Connection {
    /// The pods of these workloads. One list serves every binding that waits in the namespace.
    pub async fn census(&self, namespace: &str, workloads: &HashSet<ObjectKey>) -> Result<NamespaceListing, Failure> {
        let has_custom = workloads.iter().any(|key| kind::role(key.kind()) == Role::Custom);
        let has_cron_job = workloads.iter().any(|key| key.kind() == kind::CRON_JOB);
        let mut owners = HashMap::new();
        for ordinary in kind::ORDINARY.iter().filter(|ordinary| kind::role(ordinary.kind) == Role::Workload) {
            if has_custom || (has_cron_job && ordinary.kind == kind::JOB) {
                self.list_owners(namespace, &self.cluster.served(ordinary.kind).await?.resource, &mut owners).await?;
            }
        }

        let (mut pods, mut needs_replica_sets) = (Vec::new(), false);
        let keep_relevant = |pod: Pod| {
            let is_attributed = pod.list_ancestors(&owners).into_iter().any(|key| workloads.contains(key));
            let has_replica_set = pod.owner.as_ref().is_some_and(|owner| owner.kind() == kind::REPLICA_SET);
            // A ReplicaSet may have been adopted, by one of these workloads or away from it.
            let is_uncertain =
                has_replica_set && if is_attributed { !pod.terminating } else { pod.workloads.is_empty() };
            needs_replica_sets |= is_uncertain;
            if is_attributed || is_uncertain {
                pods.push(pod);
            }
        };
        self.list_pods(Some(namespace), ListParams::default().fields(workload::UNFINISHED), keep_relevant).await?;
        if needs_replica_sets {
            self.list_owners(namespace, &ApiResource::erase::<ReplicaSet>(&()), &mut owners).await?;
        }

        let mut listing = NamespaceListing::default();
        for pod in &pods {
            for key in pod.list_ancestors(&owners).into_iter().filter(|key| workloads.contains(key)) {
                listing.pods.entry(key.clone()).or_default().push(pod.clone());
            }
        }
        if has_custom {
            listing.claims = self.list_claims(namespace).await?;
        }
        Ok(listing)
    }

    async fn list_claims(&self, namespace: &str) -> Result<Vec<Observed>, Failure> {
        let mut claims = Vec::new();
        let parse = |json: &str| {
            claims.push(
                Observed::parse(json, kind::CLAIM, &self.hub_id, &self.name).map_err(|_| Failure::undecodable())?,
            );
            Ok(())
        };
        let requests = requests_for::<core::PersistentVolumeClaim>(Some(namespace));
        self.unless_lost(self.cluster.list(&requests, (ListParams::default(), Detail::Whole), parse)).await?;
        Ok(claims)
    }

    /// Adds the owner of each object of `resource` that has one to `owners`.
    async fn list_owners(
        &self,
        namespace: &str,
        resource: &ApiResource,
        owners: &mut HashMap<ObjectKey, ObjectKey>,
    ) -> Result<(), Failure> {
        let requests = cluster::requests(resource, Some(namespace));
        let note = |json: &str| {
            let metadata = &cluster::decode::<Value>(json)?["metadata"];
            let key =
                ObjectKey::of(&resource.api_version, &resource.kind, metadata["name"].as_str().unwrap_or_default());
            owners.extend(workload::owners(&metadata["ownerReferences"]).next().map(|owner| (key, owner)));
            Ok(())
        };
        match self.unless_lost(self.cluster.list(&requests, (ListParams::default(), Detail::Metadata), note)).await {
            // A kind that is forbidden affects only the bindings that hold it.
            Ok(()) | Err(Failure::Denied(_)) => Ok(()),
            Err(failure) => Err(failure),
        }
    }

    pub(super) async fn list_pods(
        &self,
        namespace: Option<&str>,
        params: ListParams,
        mut each: impl FnMut(Pod),
    ) -> Result<(), Failure> {
        let parse = |json: &str| Pod::parse(json, &self.hub_id).map(&mut each).ok_or_else(Failure::undecodable);
        self.unless_lost(self.cluster.list(&requests_for::<core::Pod>(namespace), (params, Detail::Whole), parse)).await
    }
}

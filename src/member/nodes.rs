//! What kills and local failover do on a member: cordons, evictions, placeholders and deleting Nodes.

use super::Connection;
use crate::{
    api::{SYSTEM_NAMESPACE, marks},
    cluster::{Cluster, Failure, decode, requests_for},
    plan::{Disruption, Treatment, kills::Kill},
    workload::{self, Node, Pod, PodClass, kind},
};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::{batch::v1::Job, core::v1 as core};
use kube::api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions};
use serde_json::{Value, json};
use std::sync::Arc;

/// Requests under way for one node's pods.
const WIDTH: usize = 8;

impl Connection {
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub(super) async fn request(
        &self,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<String, Failure> {
        self.unless_lost(self.cluster.send(request)).await
    }

    /// Conditional, so that a cordon which someone else has just set never gets our mark.
    pub async fn cordon(&self, node: &Node, on: bool) -> Result<(), Failure> {
        let mark = on.then_some(&*self.hub_id);
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": node.version.revision.to_string(), "annotations": {marks::CORDON: mark}},
            "spec": {"unschedulable": on},
        }));
        let request = requests_for::<core::Node>(None).patch_metadata(&node.name, &PatchParams::default(), &patch);
        Failure::optional(self.request(request).await).map(drop)
    }

    /// With the revision too, because a new VM may have taken the Node over.
    pub async fn delete_node(&self, node: &Node) -> Result<(), Failure> {
        let params = DeleteParams::default().preconditions(Preconditions::from(&node.version));
        Failure::optional(self.request(requests_for::<core::Node>(None).delete(&node.name, &params)).await).map(drop)
    }

    /// Whether a fresh list shows no pod that would have to leave the node.
    pub async fn is_empty(&self, node: &str) -> Result<bool, Failure> {
        let mut empty = true;
        let params = ListParams::default().fields(&format!("spec.nodeName={node},{}", workload::UNFINISHED));
        let stays = |pod: &Pod| matches!(pod.class, PodClass::Resident | PodClass::Placeholder(_));
        self.list_pods(None, params, |pod| empty &= stays(&pod)).await?;
        Ok(empty)
    }

    pub async fn make_room(&self, kill: &Kill, pods: Vec<Arc<Pod>>) -> Result<(), Failure> {
        let ask = |pod: Arc<Pod>| async move {
            let read = requests_for::<core::Pod>(Some(&pod.id.namespace)).get(&pod.id.name, &GetParams::default());
            let Some(original) = Failure::optional(self.request(read).await)? else { return Ok(()) };
            let original: Value = decode(&original)?;
            let body =
                workload::placeholder(&original, &pod.placeholder_name(), &kill.status.zone, &kill.name, &self.hub_id);
            let create = requests_for::<core::Pod>(Some(SYSTEM_NAMESPACE))
                .create(&PostParams::default(), body.to_string().into());
            match self.request(create).await {
                Err(Failure::Conflict(_)) => Ok(()),
                result => result.map(drop),
            }
        };
        futures::stream::iter(pods).map(ask).buffer_unordered(WIDTH).try_collect().await
    }

    /// Tries every pod, so that one budget holds up no other. Returns the first failure, a refusal before any other.
    pub async fn disrupt(&self, disruptions: Vec<Disruption>) -> Result<(), (Arc<Pod>, Failure)> {
        let treat = |Disruption { pod, treatment }| async move {
            self.treat(&pod, treatment).await.err().map(|failure| (pod, failure))
        };
        let (prerequisites, mut disruptions): (Vec<_>, Vec<_>) =
            disruptions.into_iter().partition(|disruption| disruption.treatment == Treatment::DelayJobReplacement);
        let mut failures: Vec<_> = futures::stream::iter(prerequisites).map(treat).buffered(WIDTH).collect().await;
        disruptions.retain(|disruption| failures.iter().flatten().all(|(pod, _)| pod.id != disruption.pod.id));
        failures.extend(futures::stream::iter(disruptions).map(treat).buffered(WIDTH).collect::<Vec<_>>().await);
        failures.into_iter().flatten().min_by_key(|(_, failure)| !failure.is_refusal()).map_or(Ok(()), Err)
    }

    /// The reply is checked, because an API server with the feature gate off drops the field.
    async fn delay_job_replacement(&self, pod: &Pod) -> Result<String, Failure> {
        let Some(job) = pod.workloads.iter().find(|key| key.kind() == kind::JOB) else { return Ok(String::new()) };
        let patch = Patch::Merge(json!({"spec": {"podReplacementPolicy": "Failed"}}));
        let request = requests_for::<Job>(Some(&pod.id.namespace)).patch(job.name(), &PatchParams::default(), &patch);
        let reply = self.request(request).await?;
        if decode::<Value>(&reply)?["spec"]["podReplacementPolicy"] != "Failed" {
            return Err(Failure::Refused(format!(
                "{job} does not accept podReplacementPolicy: Failed, so its next pod would overlap with this one"
            )));
        }
        Ok(reply)
    }

    /// No request sets a grace period, so the pod keeps its own. Each carries the UID, so a successor is untouched.
    async fn treat(&self, pod: &Pod, treatment: Treatment) -> Result<(), Failure> {
        let (pods, name, uid) = (requests_for::<core::Pod>(Some(&pod.id.namespace)), &*pod.id.name, &pod.version.uid);
        let evict = |dry_run: bool| {
            let options = json!({"preconditions": {"uid": uid}, "dryRun": dry_run.then_some(["All"])});
            let body = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}, "deleteOptions": options});
            self.request(pods.create_subresource("eviction", name, &PostParams::default(), body.to_string().into()))
        };
        let cheapen = || {
            let patch =
                Patch::Merge(json!({"metadata": {"uid": uid, "annotations": {workload::COST: workload::CHEAP}}}));
            self.request(pods.patch_metadata(name, &PatchParams::default(), &patch))
        };
        if matches!(treatment, Treatment::Evict | Treatment::Delete) && !matches!(pod.class, PodClass::Placeholder(_)) {
            tracing::info!(member = %self.name, pod = %pod.id, node = pod.node, "{treatment:?}");
        }
        let reply = match treatment {
            Treatment::Evict => evict(false).await,
            Treatment::Cheapen => cheapen().await,
            Treatment::DelayJobReplacement => self.delay_job_replacement(pod).await,
            Treatment::CheapenIfEvictable => match evict(true).await {
                Ok(_) => cheapen().await,
                refused => refused,
            },
            Treatment::Delete => {
                let preconditions = Preconditions { uid: Some(uid.to_string()), resource_version: None };
                self.request(pods.delete(name, &DeleteParams::default().preconditions(preconditions))).await
            }
        };
        match reply {
            Ok(_) | Err(Failure::NotFound(_) | Failure::NoNamespace(_) | Failure::Conflict(_)) => Ok(()),
            // The API server calls this an internal error, but only an edit to the budgets helps.
            Err(Failure::Unanswered(text)) if text.contains("more than one PodDisruptionBudget") => {
                Err(Failure::Refused(text))
            }
            Err(failure) => Err(failure),
        }
    }
}

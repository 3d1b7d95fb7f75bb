//! The signs by which clouds and tools announce a node's end.

use super::kubelet::{node, now};
use anyhow::Result;
use chrono::{SecondsFormat, TimeDelta, Utc};
use k8s_openapi::api::core::v1::{Node, Taint};
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::json;

const SPOT_INTERRUPTION: &str = "aws-node-termination-handler/spot-itn";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
pub enum Notice {
    /// The taint aws-node-termination-handler/spot-itn
    Aws,
    /// Ready=False, with "node is shutting down"
    Gke,
    /// The condition PreemptionScheduled, 30 seconds ahead
    Azure,
    /// The annotation of estafette-gke-preemptible-killer, 5 minutes ahead
    Estafette,
}

impl Notice {
    pub(super) async fn post(self, nodes: &Api<Node>, name: &str) -> Result<()> {
        let params = PatchParams::default();
        let condition = match self {
            Self::Aws => return taint(nodes, name).await,
            Self::Estafette => {
                let at = (Utc::now() + TimeDelta::minutes(5)).to_rfc3339_opts(SecondsFormat::Secs, true);
                let patch =
                    json!({ "metadata": { "annotations": { "estafette.io/gke-preemptible-killer-state": at } } });
                return Ok(nodes.patch(name, &params, &Patch::Merge(patch)).await.map(drop)?);
            }
            Self::Gke => node::shutdown_condition(),
            Self::Azure => {
                let at = (Utc::now() + TimeDelta::seconds(30)).format("%a, %d %b %Y %H:%M:%S GMT");
                json!({
                    "type": "PreemptionScheduled", "status": "True", "reason": "PreemptScheduled",
                    "message": format!("Preempt Scheduled: {at}"),
                    "lastHeartbeatTime": now(), "lastTransitionTime": now(),
                })
            }
        };
        nodes
            .patch_status(name, &params, &Patch::Strategic(json!({ "status": { "conditions": [condition] } })))
            .await?;
        Ok(())
    }
}

/// Taints are written as a whole list, so the write is conditional.
async fn taint(nodes: &Api<Node>, name: &str) -> Result<()> {
    loop {
        let node = nodes.get(name).await?;
        let version = node.resource_version();
        let mut taints = node.spec.and_then(|spec| spec.taints).unwrap_or_default();
        taints.retain(|taint| taint.key != SPOT_INTERRUPTION);
        taints.push(Taint { key: SPOT_INTERRUPTION.into(), effect: "NoSchedule".into(), ..Default::default() });
        let patch = json!({ "metadata": { "resourceVersion": version }, "spec": { "taints": taints } });
        match nodes.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await {
            Err(kube::Error::Api(status)) if status.code == 409 => {}
            outcome => return Ok(outcome.map(drop)?),
        }
    }
}

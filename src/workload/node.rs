//! A summary of a node, with the signs that it will die.

use super::{
    demand::{Amounts, NodeTaint},
    dependencies::items,
};
use crate::api::{Machine, Time, Version, marks};
use chrono::{DateTime, TimeDelta};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;

pub const ESTAFETTE: &str = "estafette.io/gke-preemptible-killer-state";
const PREEMPTIBLE: (&str, &str) = ("cloud.google.com/gke-preemptible", "true");
const SPOT_LABELS: [(&str, &str); 6] = [
    PREEMPTIBLE,
    ("cloud.google.com/gke-spot", "true"),
    ("eks.amazonaws.com/capacityType", "SPOT"),
    ("karpenter.sh/capacity-type", "spot"),
    ("kubernetes.azure.com/scalesetpriority", "spot"),
    ("cluster.x-k8s.io/interruptible", ""),
];
/// The shortest notice that any cloud gives.
pub const SHORT_NOTICE: TimeDelta = TimeDelta::seconds(30);

/// The keys that announce a node's death. Advisory signs are left out, because they call for no action.
#[derive(Clone, Debug)]
pub struct Signs {
    /// Annotations that hold an RFC 3339 time.
    pub time_annotations: Vec<String>,
    /// Taints, each with the notice that it gives.
    pub deadline_taints: Vec<(String, TimeDelta)>,
    pub dying_taints: Vec<String>,
    /// Conditions whose message is an Azure scheduled event.
    pub event_conditions: Vec<String>,
}

impl Default for Signs {
    fn default() -> Self {
        let aws = |event| (format!("aws-node-termination-handler/{event}"), TimeDelta::minutes(2));
        Self {
            time_annotations: vec![marks::KILL_AT.into(), ESTAFETTE.into()],
            deadline_taints: vec![
                ("cloud.google.com/impending-node-termination".into(), SHORT_NOTICE),
                aws("spot-itn"),
                aws("asg-lifecycle-termination"),
                aws("scheduled-maintenance"),
            ],
            dying_taints: vec![
                "node.cloudprovider.kubernetes.io/shutdown".into(),
                "node.kubernetes.io/out-of-service".into(),
            ],
            event_conditions: vec!["PreemptionScheduled".into()],
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub source: String,
    pub when: When,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum When {
    At(Time),
    /// Taints rarely say when they were added, so this counts from first sight.
    In(TimeDelta),
    /// It is dying, and its pods count as lost.
    Now,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NodeState {
    Ready,
    Down,
    Starting,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: String,
    pub version: Version,
    /// Differs for a new VM, even one that has taken over the old Node.
    pub instance: String,
    pub created: Time,
    pub labels: BTreeMap<String, String>,
    pub state: NodeState,
    pub control_plane: bool,
    pub cordoned: bool,
    /// It carries this hub's mark for a cordon.
    pub marked: bool,
    pub deleting: bool,
    /// The Node is gone, and only its pods are left.
    pub vanished: bool,
    pub taints: Vec<NodeTaint>,
    pub allocatable: Amounts,
    pub attached_volumes: usize,
    pub machine: Machine,
    /// A time that another tool, or a person, has set.
    pub appointment: Option<(String, Time)>,
    /// The cloud's own word.
    pub notice: Option<Notice>,
}

pub(super) fn time(value: &Value) -> Option<Time> {
    value.as_str()?.trim().parse().ok()
}

impl Node {
    pub fn parse(json: &str, hub: &str, signs: &Signs) -> Option<Self> {
        let node: Value = serde_json::from_str(json).ok()?;
        let (metadata, spec) = (&node["metadata"], &node["spec"]);
        let text = |value: &Value| value.as_str().map(String::from);
        let annotation = |name: &str| text(&metadata["annotations"][name]);
        let condition =
            |type_: &str| items(&node["status"]["conditions"]).find(|it| it["type"] == type_).unwrap_or(&Value::Null);
        let (ready, created) = (condition("Ready"), time(&metadata["creationTimestamp"])?);
        let never_ready =
            time(&ready["lastTransitionTime"]).is_some_and(|changed| changed - created < TimeDelta::seconds(10));
        let shutting_down = ready["status"] != "True"
            && ready["message"].as_str().is_some_and(|it| it.contains("node is shutting down"));
        let taints: Vec<_> = items(&spec["taints"]).filter_map(|taint| text(&taint["key"])).collect();

        let notice = |source: &str, when| Notice { source: source.into(), when };
        let dying = signs.dying_taints.iter().filter(|key| taints.contains(key)).map(|key| notice(key, When::Now));
        let deadlines = signs.deadline_taints.iter().filter(|(key, _)| taints.contains(key));
        let events =
            signs.event_conditions.iter().filter_map(|type_| Some(notice(type_, scheduled_event(condition(type_))?)));
        let notices = dying.chain(shutting_down.then(|| notice("NodeShutdown", When::Now))).chain(events);
        let notices = notices.chain(deadlines.map(|(key, length)| notice(key, When::In(*length))));
        let appointments =
            signs.time_annotations.iter().filter_map(|key| Some((key.clone(), time(&metadata["annotations"][key])?)));
        let uid = text(&metadata["uid"])?;
        let instance_id = annotation("container.googleapis.com/instance_id");
        Some(Self {
            name: text(&metadata["name"])?,
            version: Version {
                uid: uid.as_str().into(),
                revision: metadata["resourceVersion"].as_str()?.parse().ok()?,
            },
            instance: instance_id.as_ref().map_or(uid.clone(), |id| format!("{uid}/{id}")),
            labels: BTreeMap::deserialize(&metadata["labels"]).unwrap_or_default(),
            state: match ready["status"].as_str() {
                Some("True") => NodeState::Ready,
                None => NodeState::Starting,
                Some(_) if ready["reason"] == "KubeletNotReady" && never_ready && !shutting_down => NodeState::Starting,
                Some(_) => NodeState::Down,
            },
            control_plane: items(&spec["taints"])
                .any(|it| it["key"] == "node-role.kubernetes.io/control-plane" && it["effect"] == "NoSchedule"),
            cordoned: spec["unschedulable"] == true,
            marked: annotation(marks::CORDON).is_some_and(|by| by == hub),
            deleting: metadata["deletionTimestamp"].is_string(),
            vanished: false,
            attached_volumes: items(&node["status"]["volumesAttached"]).count(),
            machine: Machine {
                provider_id: text(&spec["providerID"]),
                instance_id,
                cluster_api_machine: annotation("cluster.x-k8s.io/machine"),
                cluster_api_namespace: annotation("cluster.x-k8s.io/cluster-namespace"),
            },
            appointment: appointments.min_by_key(|(_, at)| *at),
            notice: notices.min_by_key(|notice| notice.when != When::Now),
            taints: items(&spec["taints"]).filter_map(NodeTaint::parse).collect(),
            allocatable: Amounts::parse(&node["status"]["allocatable"]),
            created,
        })
    }

    /// What stands in for a deleted Node while pods are still bound to it.
    pub fn remains(&self) -> Self {
        let notice = Some(Notice { source: "NodeDeleted".into(), when: When::Now });
        Self { vanished: true, state: NodeState::Down, marked: false, appointment: None, notice, ..self.clone() }
    }

    pub fn zone(&self) -> &str {
        self.labels.get("topology.kubernetes.io/zone").map_or("", String::as_str)
    }

    fn has(&self, (label, value): (&str, &str)) -> bool {
        self.labels.get(label).is_some_and(|own| own == value)
    }

    pub fn is_preemptible(&self) -> bool {
        SPOT_LABELS.into_iter().any(|label| self.has(label))
    }

    /// The age at which the cloud ends it in any case.
    pub fn lifetime(&self) -> Option<TimeDelta> {
        self.has(PREEMPTIBLE).then_some(TimeDelta::hours(24))
    }

    pub fn is_dying(&self) -> bool {
        self.notice.as_ref().is_some_and(|notice| notice.when == When::Now)
    }

    pub fn takes_pods(&self) -> bool {
        self.state == NodeState::Ready
            && !(self.cordoned || self.control_plane || self.deleting)
            && self.notice.is_none()
    }
}

/// AKS puts advisories under the same condition, so only the message tells a real notice.
fn scheduled_event(condition: &Value) -> Option<When> {
    let message = condition["message"].as_str().filter(|_| condition["status"] == "True")?;
    if message.starts_with("Preempt Started") {
        return Some(When::Now);
    }
    let rest = message.strip_prefix("Preempt Scheduled")?.trim_start_matches([':', ' ']);
    let date = DateTime::parse_and_remainder(&rest.replacen("GMT", "+0000", 1), "%a, %d %b %Y %T %z")
        .map(|(date, _)| date.to_utc());
    Some(date.map_or(When::In(SHORT_NOTICE), When::At))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn node(taint: &str, condition: Value) -> Node {
        let metadata =
            json!({"name": "n", "uid": "u", "resourceVersion": "2", "creationTimestamp": "2030-01-01T10:00:00Z"});
        let node =
            json!({"metadata": metadata, "spec": {"taints": [{"key": taint}]}, "status": {"conditions": [condition]}});
        Node::parse(&node.to_string(), "hub", &Signs::default()).unwrap()
    }

    #[test]
    fn a_standbys_first_node_is_not_down_while_it_starts() {
        let state = |changed| {
            node(
                "",
                json!({"type": "Ready", "status": "False", "reason": "KubeletNotReady", "lastTransitionTime": changed}),
            )
            .state
        };
        assert_eq!(
            [state("2030-01-01T10:00:00Z"), state("2030-01-01T12:00:00Z")],
            [NodeState::Starting, NodeState::Down]
        );
    }

    #[test]
    fn each_taint_falls_in_its_class() {
        let two_minutes = Some(When::In(TimeDelta::minutes(2)));
        for (taint, when) in [
            ("aws-node-termination-handler/spot-itn", two_minutes),
            ("aws-node-termination-handler/asg-lifecycle-termination", two_minutes),
            ("aws-node-termination-handler/scheduled-maintenance", two_minutes),
            ("cloud.google.com/impending-node-termination", Some(When::In(SHORT_NOTICE))),
            ("node.cloudprovider.kubernetes.io/shutdown", Some(When::Now)),
            ("node.kubernetes.io/out-of-service", Some(When::Now)),
            ("aws-node-termination-handler/rebalance-recommendation", None),
            ("DeletionCandidateOfClusterAutoscaler", None),
            ("karpenter.sh/disrupted", None),
            ("kubernetes.azure.com/scalesetpriority", None),
        ] {
            assert_eq!(node(taint, Value::Null).notice.map(|notice| notice.when), when, "{taint}");
        }
    }

    #[test]
    fn each_condition_falls_in_its_class() {
        let at = Some(When::At("2030-01-01T10:05:00Z".parse().unwrap()));
        for (type_, status, message, when) in [
            (
                "PreemptionScheduled",
                "True",
                "Preempt Scheduled: Tue, 01 Jan 2030 10:05:00 GMT. For more, see the docs",
                at,
            ),
            ("PreemptionScheduled", "True", "Preempt Scheduled: soon", Some(When::In(SHORT_NOTICE))),
            ("PreemptionScheduled", "True", "Preempt Started", Some(When::Now)),
            ("PreemptionScheduled", "True", "SpotRebalanceRecommendation Advisory", None),
            ("PreemptionScheduled", "False", "Preempt Scheduled: Tue, 01 Jan 2030 10:05:00 GMT", None),
            ("VMEventScheduled", "True", "Freeze Scheduled", None),
            ("Ready", "False", "container runtime is down, node is shutting down", Some(When::Now)),
            ("Ready", "False", "container runtime is down", None),
        ] {
            let notice = node("", json!({"type": type_, "status": status, "message": message})).notice;
            assert_eq!(notice.map(|notice| notice.when), when, "{message}");
        }
    }
}

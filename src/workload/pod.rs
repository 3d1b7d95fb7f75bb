//! A summary of a pod, and the placeholder that asks a scheduler whether one like it would fit.

use super::{
    demand::{Amounts, Container},
    dependencies::items,
    kind,
};
use crate::api::{Id, ObjectKey, Time, Version, marks};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet, HashMap},
};

/// A pod with this annotation at [`CHEAP`] is the first of the ready ones that a scale-down removes.
pub const COST: &str = "controller.kubernetes.io/pod-deletion-cost";
pub const CHEAP: &str = "-1000000";
/// The label that Argo Rollouts puts on its pods and in its Services' selectors.
pub(super) const ROLLOUT_HASH: &str = "rollouts-pod-template-hash";
/// Lists and watches leave out pods that have finished.
pub const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";

/// The kubelet's reasons for a waiting container that more time is unlikely to start.
const START_ERRORS: [&str; 6] = [
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImageNeverPull",
    "ImagePullBackOff",
    "InvalidImageName",
];
/// A Job, its CronJob and that one's owner, with some to spare.
const MAX_OWNER_DEPTH: usize = 5;

/// A pod that may be running: terminating ones and those on dead nodes count.
#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub id: Id,
    pub version: Version,
    /// The workloads that it is a replica of. Owners are followed by name, not by UID, because the workload is often
    /// deleted by the time that its pods are counted.
    pub workloads: Vec<ObjectKey>,
    /// Its controller, or else its first owner.
    pub owner: Option<ObjectKey>,
    /// Its owner, if that is of a custom kind.
    pub custom_owner: Option<ObjectKey>,
    /// The PersistentVolumeClaims that it mounts.
    pub claims: Box<[ObjectKey]>,
    /// The one of [`START_ERRORS`] that a container waits with.
    pub start_error: Option<&'static str>,
    pub requests: Amounts,
    /// Empty until it is scheduled.
    pub node: String,
    pub created: Time,
    pub ready_since: Option<Time>,
    pub terminating: bool,
    /// The scheduler has found no room for it.
    pub unschedulable: bool,
    pub grace_seconds: i32,
    pub class: PodClass,
    pub opts_out: bool,
    pub tolerates_cordon: bool,
    pub cheap: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PodClass {
    Ordinary,
    /// Drained last.
    Critical,
    /// Nothing would make it again.
    Bare,
    /// A DaemonSet's pod or a mirror pod, which stays with its node.
    Resident,
    /// YuniKorn's placeholder: no replica, and no reason to wait.
    Reservation,
    /// Our own placeholder, for this kill.
    Placeholder(String),
}

type Texts<'a> = BTreeMap<Cow<'a, str>, Cow<'a, str>>;

// A member can have tens of thousands of pods, so everything else is skipped, not parsed.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Part<'a> {
    name: String,
    namespace: String,
    uid: String,
    resource_version: String,
    creation_timestamp: Time,
    deletion_timestamp: Option<IgnoredAny>,
    labels: Texts<'a>,
    annotations: Texts<'a>,
    owner_references: Value,
    node_name: String,
    priority: i64,
    termination_grace_period_seconds: i64,
    tolerations: Value,
    conditions: Value,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    overhead: Value,
    resources: Value,
    volumes: Vec<Volume>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Volume {
    persistent_volume_claim: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire<'a> {
    metadata: Part<'a>,
    spec: Part<'a>,
    status: Part<'a>,
}

/// The objects that a list of `ownerReferences` names.
pub fn owners(references: &Value) -> impl Iterator<Item = ObjectKey> {
    items(references).filter_map(get_owner_key)
}

fn get_owner_key(reference: &Value) -> Option<ObjectKey> {
    Some(ObjectKey::of(reference["apiVersion"].as_str()?, reference["kind"].as_str()?, reference["name"].as_str()?))
}

/// A Deployment or Rollout names a ReplicaSet `OWNER-HASH`, and labels its pods with that hash.
fn get_replica_set_owner<'a>(replica_set: &'a str, hash: &str) -> Option<&'a str> {
    // The alphabet of Kubernetes' SafeEncodeString, which spells no words such as "canary".
    let is_generated = hash.chars().all(|character| "bcdfghjklmnpqrstvwxz2456789".contains(character));
    replica_set.strip_suffix(hash)?.strip_suffix('-').filter(|_| is_generated)
}

/// A CronJob names a Job `CRONJOB-TIME`, with the scheduled time in minutes since 1970.
fn get_cron_job_name(job: &str, pod_created: Time) -> Option<&str> {
    const MINUTES_IN_A_YEAR: u64 = 366 * 24 * 60;
    let (name, suffix) = job.rsplit_once('-')?;
    let distance = suffix.parse::<i64>().ok()?.abs_diff(pod_created.timestamp() / 60);
    (distance <= MINUTES_IN_A_YEAR).then_some(name)
}

impl Pod {
    pub fn parse(json: &str, hub: &str) -> Option<Self> {
        let Wire { metadata, spec, status } = serde_json::from_str(json).ok()?;
        let label = |name: &str| metadata.labels.get(name).map(Cow::as_ref);
        let annotation = |name: &str| metadata.annotations.get(name).map(Cow::as_ref);
        let condition = |type_: &str| items(&status.conditions).find(|it| it["type"] == type_).unwrap_or(&Value::Null);
        let references = || items(&metadata.owner_references);
        let controller = references().find(|owner| owner["controller"] == true);
        let direct_owner = controller.or(references().next()).and_then(get_owner_key);
        let owner = |kind: &str| direct_owner.as_ref().filter(|owner| owner.kind() == kind).map(ObjectKey::name);
        // An orphaned pod is still running for its former owner, which only its labels name.
        let orphan_label = |name: &str| label(name).filter(|_| controller.is_none());
        let job = owner(kind::JOB).or(orphan_label("batch.kubernetes.io/job-name"));
        let orphaned_from = orphan_label("statefulset.kubernetes.io/pod-name").and_then(|name| name.rsplit_once('-'));
        let replica_set_owner = |hash_label: &str| get_replica_set_owner(owner(kind::REPLICA_SET)?, label(hash_label)?);
        let reserves = ["internal.yunikorn.apache.org/placeholder", "yunikorn.apache.org/placeholder"];
        let class = match annotation(marks::ROOM_FOR).filter(|_| label(marks::HUB) == Some(hub)) {
            Some(kill) if metadata.namespace == crate::api::SYSTEM_NAMESPACE => PodClass::Placeholder(kill.into()),
            _ if reserves.iter().any(|name| annotation(name) == Some("true")) => PodClass::Reservation,
            _ if references().any(|owner| owner["kind"] == "DaemonSet")
                || annotation("kubernetes.io/config.mirror").is_some() =>
            {
                PodClass::Resident
            }
            _ if controller.is_none() => PodClass::Bare,
            // The priority of system-cluster-critical.
            _ if spec.priority >= 2_000_000_000 => PodClass::Critical,
            _ => PodClass::Ordinary,
        };
        let rollout = replica_set_owner(ROLLOUT_HASH);
        let workloads = [
            (kind::DEPLOYMENT, replica_set_owner("pod-template-hash").filter(|_| rollout.is_none())),
            (kind::STATEFUL_SET, owner(kind::STATEFUL_SET).or(orphaned_from.map(|(name, _)| name))),
            (kind::DAEMON_SET, owner(kind::DAEMON_SET)),
            (kind::JOB, job),
            (kind::CRON_JOB, job.and_then(|job| get_cron_job_name(job, metadata.creation_timestamp))),
        ];
        let containers = status.init_container_statuses.iter().chain(&status.container_statuses);
        let is_waiting_with =
            |reason: &&str| containers.clone().any(|container| container.state.waiting["reason"] == *reason);
        let claim_names = spec.volumes.iter().filter_map(|volume| volume.persistent_volume_claim["claimName"].as_str());
        let workloads = workloads.into_iter().filter(|_| class != PodClass::Reservation);
        let passes_cordon = |it: &Value| {
            let any_key = it["operator"] == "Exists" && it["key"].is_null();
            (any_key || it["key"] == "node.kubernetes.io/unschedulable")
                && (it["effect"].is_null() || it["effect"] == "NoSchedule")
        };
        let ready = condition("Ready");
        Some(Self {
            id: Id::new(&metadata.namespace, &metadata.name),
            version: Version { uid: metadata.uid.as_str().into(), revision: metadata.resource_version.parse().ok()? },
            workloads: workloads.filter_map(|(kind, name)| Some(ObjectKey::new(kind, name?))).collect(),
            owner: direct_owner.clone().filter(|_| class != PodClass::Reservation),
            claims: claim_names.map(|name| ObjectKey::new(kind::CLAIM, name)).collect(),
            start_error: START_ERRORS.into_iter().find(is_waiting_with),
            custom_owner: owners(&metadata.owner_references)
                .find(|it| it.kind() != kind::REPLICA_SET && kind::role(it.kind()) == kind::Role::Custom)
                .or(rollout.map(|name| ObjectKey::new("Rollout.argoproj.io", name))),
            requests: Amounts::of_pod(&spec.containers, &spec.init_containers, &spec.overhead, &spec.resources),
            node: spec.node_name.clone(),
            created: metadata.creation_timestamp,
            ready_since: super::node::time(&ready["lastTransitionTime"]).filter(|_| ready["status"] == "True"),
            terminating: metadata.deletion_timestamp.is_some(),
            unschedulable: spec.node_name.is_empty() && condition("PodScheduled")["reason"] == "Unschedulable",
            grace_seconds: spec.termination_grace_period_seconds.try_into().unwrap_or(i32::MAX),
            opts_out: annotation("karpenter.sh/do-not-disrupt").is_some_and(|value| value != "false")
                || annotation("cluster-autoscaler.kubernetes.io/safe-to-evict") == Some("false"),
            tolerates_cordon: items(&spec.tolerations).any(passes_cordon),
            cheap: annotation(COST) == Some(CHEAP),
            class,
        })
    }

    /// Everything that owns the pod, directly or not. `owners` maps objects that still exist to their owner, and
    /// takes precedence over what generated names imply.
    pub fn list_ancestors<'a>(&'a self, owners: &'a HashMap<ObjectKey, ObjectKey>) -> BTreeSet<&'a ObjectKey> {
        let is_traceable = self.owner.as_ref().is_some_and(|owner| owners.contains_key(owner));
        let implied = self.workloads.iter().filter(|_| !is_traceable);
        let list_chain = |first| std::iter::successors(Some(first), |key| owners.get(*key)).take(MAX_OWNER_DEPTH);
        self.owner.iter().chain(implied).flat_map(list_chain).chain(&self.custom_owner).collect()
    }

    /// The ordinary workloads whose deletion stops the pod. A Deployment may own pods directly, as Flink's does.
    pub fn list_owning_workloads(&self) -> impl Iterator<Item = &ObjectKey> {
        self.workloads.iter().chain(self.owner.iter().filter(|owner| owner.kind() == kind::DEPLOYMENT))
    }

    pub fn is_ready(&self) -> bool {
        self.ready_since.is_some() && !self.terminating
    }

    pub fn placeholder_name(&self) -> String {
        format!("room-{}", self.version.uid)
    }
}

/// A pod that needs the same room as `pod` and never runs: its image is never pulled. While it is pending,
/// an autoscaler adds a node for it.
pub fn placeholder(pod: &Value, name: &str, zone: &str, kill: &str, hub: &str) -> Value {
    let spec = &pod["spec"];
    // A claim on a device would have to be declared, and be taken.
    let amounts = |resources: &Value| json!({"requests": resources["requests"], "limits": resources["limits"]});
    let hollow = |containers: &Value| -> Vec<Value> {
        let hollow = |container: &Value| {
            json!({
                "name": container["name"], "resources": amounts(&container["resources"]), "restartPolicy": container["restartPolicy"],
                "image": "lifeboat-placeholder", "imagePullPolicy": "Never",
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            })
        };
        items(containers).map(hollow).collect()
    };
    let mut node_selector = spec["nodeSelector"].clone();
    if !zone.is_empty() && items(&spec["volumes"]).any(|volume| volume["persistentVolumeClaim"].is_object()) {
        // Most disks cannot leave their zone.
        node_selector["topology.kubernetes.io/zone"] = zone.into();
    }
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {marks::HUB: hub}, "annotations": {marks::ROOM_FOR: kill}},
        "spec": {
            "containers": hollow(&spec["containers"]),
            "initContainers": hollow(&spec["initContainers"]),
            "resources": spec["resources"],
            "nodeSelector": node_selector,
            "affinity": {"nodeAffinity": spec["affinity"]["nodeAffinity"]},
            "tolerations": spec["tolerations"],
            "automountServiceAccountToken": false,
            "terminationGracePeriodSeconds": 0,
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(owners: Value, annotations: Value) -> Pod {
        let metadata = json!({"resourceVersion": "2", "ownerReferences": owners, "annotations": annotations});
        Pod::parse(&json!({"metadata": metadata}).to_string(), "hub").unwrap()
    }

    fn parse_owned_pod(api_version: &str, kind: &str, name: &str, labels: Value) -> Pod {
        let owner = json!({"apiVersion": api_version, "kind": kind, "name": name, "controller": true});
        let metadata = json!({
            "resourceVersion": "2", "creationTimestamp": "2030-01-01T00:00:00Z", "ownerReferences": [owner], "labels": labels,
        });
        Pod::parse(&json!({"metadata": metadata}).to_string(), "hub").unwrap()
    }

    #[test]
    fn a_pod_belongs_to_its_own_deployment_only() {
        let pod = parse_owned_pod("apps/v1", "ReplicaSet", "web-canary-5d4f", json!({"pod-template-hash": "5d4f"}));
        assert_eq!(
            (pod.workloads, pod.class),
            (vec![ObjectKey::new(kind::DEPLOYMENT, "web-canary")], PodClass::Ordinary)
        );
    }

    #[test]
    fn a_similar_name_does_not_make_a_pod_a_replica() {
        for labels in [json!({}), json!({"pod-template-hash": "canary"}), json!({"pod-template-hash": "5d4f"})] {
            assert_eq!(parse_owned_pod("apps/v1", "ReplicaSet", "web-canary", labels).workloads, []);
        }
        let labels = json!({"statefulset.kubernetes.io/pod-name": "db-0"});
        assert_eq!(parse_owned_pod("apps.kruise.io/v1beta1", "StatefulSet", "db", labels).workloads, []);
        let cron_job = ObjectKey::new(kind::CRON_JOB, "report");
        for (job, expected) in [("report-2030", false), ("report-20300101", false), ("report-31557600", true)] {
            assert_eq!(
                parse_owned_pod("batch/v1", "Job", job, json!({})).workloads.contains(&cron_job),
                expected,
                "{job}"
            );
        }
    }

    #[test]
    fn a_listed_owner_takes_precedence_over_a_generated_name() {
        let pod = parse_owned_pod("apps/v1", "ReplicaSet", "web-5d4f", json!({"pod-template-hash": "5d4f"}));
        let [web, renamed] = ["web", "renamed"].map(|name| ObjectKey::new(kind::DEPLOYMENT, name));
        assert!(pod.list_ancestors(&HashMap::new()).contains(&web));
        let owners = HashMap::from([(ObjectKey::new(kind::REPLICA_SET, "web-5d4f"), renamed.clone())]);
        let ancestors = pod.list_ancestors(&owners);
        assert!(ancestors.contains(&renamed) && !ancestors.contains(&web));
    }

    #[test]
    fn a_rollouts_pod_is_not_that_of_a_deployment_of_its_name() {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-5d4f"});
        let metadata = json!({"resourceVersion": "2", "ownerReferences": [owner], "labels": {ROLLOUT_HASH: "5d4f"}});
        let pod = Pod::parse(&json!({"metadata": metadata}).to_string(), "hub").unwrap();
        assert_eq!((pod.workloads, pod.custom_owner), (vec![], Some(ObjectKey::new("Rollout.argoproj.io", "web"))));
    }

    #[test]
    fn yunikorns_placeholders_are_neither_replicas_nor_bare_pods() {
        for name in ["internal.yunikorn.apache.org/placeholder", "yunikorn.apache.org/placeholder"] {
            let pod = pod(json!([{"apiVersion": "batch/v1", "kind": "Job", "name": "spark"}]), json!({name: "true"}));
            assert_eq!((pod.workloads, pod.class), (vec![], PodClass::Reservation));
        }
    }
}

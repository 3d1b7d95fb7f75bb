use super::{Condition, DNS_LABEL, DNS_NAME, SYSTEM_NAMESPACE, Time, is_default, marks};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// How to reach the member, and what may run there.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "lifeboat.dev", version = "v1alpha1", kind = "MemberCluster", category = "lifeboat")]
#[kube(status = "MemberStatus", doc = "A cluster that Lifeboat places workloads on.")]
#[kube(printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"))]
#[kube(printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.readyNodes"))]
#[kube(printcolumn(name = "Taint", type_ = "string", json_path = ".spec.taints[0].key"))]
#[kube(printcolumn(name = "Maintenance", type_ = "boolean", json_path = ".spec.maintenance"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(name = "Region", type_ = "string", json_path = ".spec.region", priority = 1))]
#[kube(printcolumn(
    name = "Message",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].message",
    priority = 1
))]
#[serde(rename_all = "camelCase")]
pub struct MemberClusterSpec {
    /// The hub Secret that holds the member's kubeconfig. A change to it takes effect without a restart.
    pub secret_ref: SecretRef,
    /// The cloud provider.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<String>,
    /// The region.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// The zone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// NoSchedule keeps new copies away, and NoExecute also moves the copies that are there.
    /// The key lifeboat.dev/out-of-service fences the member: it asserts that nothing runs there.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 32))]
    pub taints: Vec<Taint>,
    /// While true, neither a failure nor a taint starts a move off this member.
    #[serde(default, skip_serializing_if = "is_default")]
    pub maintenance: bool,
    /// Kinds that bindings may place here beside the ordinary application kinds, as Kind.group.
    /// Only a ClusterResourceBinding can place a cluster-scoped one.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 64), inner(pattern(KIND_PATTERN), length(max = 317)))]
    pub allowed_kinds: Vec<String>,
    /// If any are listed, only their bindings are placed here, and policies neither drain nor end the nodes.
    /// Copies in any other namespace are left running, and count as unknown. After an edit, run lifeboat join again.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MAX_NAMESPACES), inner(pattern(DNS_LABEL), length(max = 63)))]
    #[schemars(extend("x-kubernetes-list-type" = "set"))]
    pub allowed_namespaces: Vec<String>,
}

/// The most that one hub connects to.
pub const MAX_MEMBERS: usize = 1000;
/// Each costs a connection for every allowed kind.
pub const MAX_NAMESPACES: usize = 64;

const KIND_PATTERN: &str = r"^[A-Z][A-Za-z0-9]*(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";

impl MemberClusterSpec {
    pub fn fenced(&self) -> bool {
        self.taints.iter().any(|taint| taint.key == marks::FENCE)
    }

    pub fn is_confined(&self) -> bool {
        !self.allowed_namespaces.is_empty()
    }

    /// The empty namespace stands for cluster-scoped objects.
    pub fn admits(&self, namespace: &str) -> bool {
        !self.is_confined() || self.allowed_namespaces.iter().any(|allowed| allowed == namespace)
    }

    /// The provider, region or zone.
    pub fn field(&self, name: &str) -> Option<&str> {
        let value = match name {
            "provider" => &self.provider,
            "region" => &self.region,
            "zone" => &self.zone,
            _ => &None,
        };
        value.as_deref().filter(|value| !value.is_empty())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// The Secret's name.
    #[schemars(pattern(DNS_NAME), length(max = 253))]
    pub name: String,
    /// The Secret's namespace.
    #[serde(default = "SecretRef::default_namespace")]
    #[schemars(pattern(DNS_LABEL), length(max = 63))]
    pub namespace: String,
    /// The entry of the Secret that holds the kubeconfig.
    #[serde(default = "SecretRef::default_key")]
    pub key: String,
}

impl SecretRef {
    pub fn named(name: String) -> Self {
        Self { name, namespace: Self::default_namespace(), key: Self::default_key() }
    }

    fn default_namespace() -> String {
        SYSTEM_NAMESPACE.into()
    }

    fn default_key() -> String {
        "kubeconfig".into()
    }
}

/// A mark that repels bindings which do not tolerate it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    /// What tolerations match.
    #[schemars(length(min = 1, max = 317))]
    pub key: String,
    /// An optional value to match.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 63))]
    pub value: String,
    /// NoSchedule or NoExecute.
    pub effect: TaintEffect,
    /// When tolerationSeconds starts to count. By default, when Lifeboat first saw the taint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum TaintEffect {
    NoSchedule,
    NoExecute,
}

/// The member's health, as Lifeboat's own probe sees it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MemberStatus {
    /// The generation that this status describes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed_generation: i64,
    /// Ready: the API server answers, it takes the credential, and the nodes are not all down.
    /// SameCluster is present, and False, while the address leads to another cluster than it first did.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// The UID of the member's kube-system namespace when it was first seen.
    #[serde(rename = "clusterUID", skip_serializing_if = "Option::is_none")]
    pub cluster_uid: Option<String>,
    /// Worker nodes that are ready. Absent while that is unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_nodes: Option<i32>,
    /// What the usable nodes have free, less what is on its way there. It is rewritten when it is off by a tenth.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub room: Option<Room>,
    /// Where each allowed custom kind with a scale subresource keeps its count.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scalable_kinds: BTreeMap<String, Scale>,
    /// The taints, each with the time from which it counts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub taints: Vec<Taint>,
    /// Allowed kinds that cannot be used here, each with the cause.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unavailable_kinds: Vec<String>,
    /// How many bindings that the hub does not have still have a copy here. Such copies are left alone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stray_count: i32,
    /// The first of those bindings, as namespace/name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub strays: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Room {
    /// CPU, in thousandths of a core.
    pub millicores: i64,
    /// Memory, in MiB.
    pub mebibytes: i64,
    /// Pods.
    pub pods: i64,
}

/// A scale subresource, as its CRD declares it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Scale {
    /// The field that asks for replicas.
    pub spec_replicas_path: String,
    /// The field that counts them.
    pub status_replicas_path: String,
}

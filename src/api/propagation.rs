use super::{API_VERSION, Condition, DNS_LABEL, Directives, KIND, LabelSelector, NAME, is_default};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which hub objects get a binding, and what that binding says.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "lifeboat.dev", version = "v1alpha1", kind = "PropagationPolicy", namespaced)]
#[kube(plural = "propagationpolicies", shortname = "pp", category = "lifeboat", status = "PropagationStatus")]
#[kube(
    doc = "Makes a binding for each object on the hub that it selects. Deleting it leaves those bindings as they are."
)]
#[kube(printcolumn(name = "Priority", type_ = "integer", json_path = ".spec.priority"))]
#[kube(printcolumn(name = "Bindings", type_ = "integer", json_path = ".status.bindings"))]
#[kube(printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(
    name = "Message",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].message",
    priority = 1
))]
#[serde(rename_all = "camelCase")]
pub struct PropagationPolicySpec {
    /// The objects. A selected Service, route, NetworkPolicy, HorizontalPodAutoscaler or PodDisruptionBudget joins its
    /// workload's binding.
    #[schemars(length(min = 1, max = 256))]
    pub resource_selectors: Vec<ResourceSelector>,
    /// Of the policies that select a new object, one in its namespace comes first, then the highest priority,
    /// then the most exact selector, then the first by name.
    #[serde(default)]
    pub priority: i32,
    /// Always takes objects from policies of a lower priority, and a namespace's policy from any cluster policy.
    /// With Never, the default, an object stays with the policy that has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preemption: Option<Preemption>,
    #[serde(flatten)]
    pub directives: Directives,
}

/// Objects of one kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceSelector {
    /// Their API version. Only its group counts.
    #[schemars(pattern(API_VERSION), length(max = 317))]
    pub api_version: String,
    /// Their kind.
    #[schemars(pattern(KIND), length(max = 63))]
    pub kind: String,
    /// For a cluster policy, only this namespace. Any other policy selects only in its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(DNS_LABEL), length(max = 63))]
    pub namespace: Option<String>,
    /// Only the object of this name. With it, labelSelector is ignored.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(NAME), length(max = 253))]
    pub name: Option<String>,
    /// Only objects with these labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<LabelSelector>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Preemption {
    Always,
    Never,
}

/// What the policy has done.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PropagationStatus {
    /// The generation that this status describes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed_generation: i64,
    /// Ready: every object that falls to this policy has a binding that follows it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// How many bindings it governs.
    #[serde(default)]
    pub bindings: i32,
}

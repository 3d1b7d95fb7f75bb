use super::{DNS_NAME, Failover, KIND, Override, Placement, is_default};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

// The part of a binding's spec that a propagation policy hands down to its bindings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Directives {
    /// Whether the ConfigMaps, Secrets and ServiceAccount that the pods use are copied from the hub.
    #[serde(default = "enabled")]
    pub propagate_deps: bool,
    #[serde(default)]
    pub placement: Placement,
    #[serde(default)]
    pub failover: Failover,
    /// Changes to the objects on some members, applied in order.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 64))]
    pub overrides: Vec<Override>,
    /// How to tell whether an object of a custom kind is healthy, where its conditions do not say.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 16))]
    pub health_rules: Vec<HealthRule>,
    /// Abort, the default, leaves an object of the same name on a member alone. Overwrite adopts it,
    /// unless another hub or an existing binding placed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conflict_resolution: Option<ConflictResolution>,
    /// If true, deleting the binding leaves its copies running.
    #[serde(default, skip_serializing_if = "is_default")]
    pub preserve_resources_on_deletion: bool,
    /// When a member fails, bindings with a higher priority move first and get the room.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule_priority: Option<SchedulePriority>,
    /// What is paused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspension: Option<Suspension>,
}

fn enabled() -> bool {
    true
}

impl Default for Directives {
    fn default() -> Self {
        Self {
            propagate_deps: enabled(),
            placement: Placement::default(),
            failover: Failover::default(),
            overrides: Vec::new(),
            health_rules: Vec::new(),
            conflict_resolution: None,
            preserve_resources_on_deletion: false,
            schedule_priority: None,
            suspension: None,
        }
    }
}

/// The health of one custom kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HealthRule {
    /// The kind, without its group.
    #[schemars(pattern(KIND), length(max = 63))]
    pub kind: String,
    /// A CEL expression that is true while the object, self, is healthy. An error, such as a missing field, is not.
    #[schemars(length(min = 1, max = 2048))]
    pub healthy: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ConflictResolution {
    Abort,
    Overwrite,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!(has(self.priority) && has(self.priorityClassName))",
    "message": "set priority or priorityClassName, not both",
}]))]
pub struct SchedulePriority {
    /// The priority. The default is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<i32>,
    /// Instead, a PriorityClass on the hub.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(DNS_NAME), length(max = 253))]
    pub priority_class_name: Option<String>,
    /// KubePriorityClass is the only source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority_class_source: Option<PriorityClassSource>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum PriorityClassSource {
    KubePriorityClass,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!(has(self.dispatching) && self.dispatching && has(self.dispatchingOnClusters))",
    "message": "set dispatching or dispatchingOnClusters, not both",
}]))]
pub struct Suspension {
    /// If true, nothing is created or edited on any member.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dispatching: bool,
    /// The same, for some members.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dispatching_on_clusters: Option<SuspendedClusters>,
    /// If true, no replica is given to or taken from a member, not even after a failure.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scheduling: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SuspendedClusters {
    /// The members.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1000))]
    pub cluster_names: Vec<String>,
}

impl Suspension {
    pub fn covers(&self, member: &str) -> bool {
        self.dispatching || self.dispatching_on_clusters.iter().flat_map(|it| &it.cluster_names).any(|it| it == member)
    }
}

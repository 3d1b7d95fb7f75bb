use super::{LABEL_KEY, is_default};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// When the application moves, and what becomes of the old copy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.application) || !has(self.application.purgeMode) \
        || (self.application.purgeMode == 'Immediately') == (self.purgeMode == 'Immediately')",
    "message": "application.purgeMode may only swap Graciously and Never: set Immediately in failover.purgeMode",
}]))]
pub struct Failover {
    /// Graciously removes the old copy once the new one is ready. Immediately removes it before the new one starts.
    /// Never keeps it until its task releases it.
    pub purge_mode: PurgeMode,
    /// After this long a task is overdue, and a source that returns no longer cancels it. It removes nothing.
    #[schemars(range(min = 0))]
    pub grace_period_seconds: i32,
    /// Under Graciously, how long the old and new members both serve before one copy goes.
    #[schemars(range(min = 0))]
    pub purge_delay_seconds: i32,
    /// Under Immediately, how long a replacement may be unready before the next candidate or the source is tried.
    #[schemars(range(min = 1))]
    pub replacement_timeout_seconds: i32,
    /// What happens when a member fails.
    pub cluster: ClusterFailover,
    /// What happens when a node is about to die.
    pub node: NodeFailover,
    /// Pinned keeps a binding with persistent volumes on its member. Recreate lets it move and makes new, empty claims.
    pub volumes: Volumes,
    /// If set, a copy that stays unhealthy moves to another member.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub application: Option<ApplicationFailover>,
    /// If set, the binding returns to its preferred members once they are healthy again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failback: Option<Failback>,
    /// Status fields of the old copy that the new one is created with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state_preservation: Option<StatePreservation>,
}

impl Default for Failover {
    fn default() -> Self {
        Self {
            purge_mode: PurgeMode::Graciously,
            grace_period_seconds: 600,
            purge_delay_seconds: 60,
            replacement_timeout_seconds: 300,
            cluster: ClusterFailover::default(),
            node: NodeFailover::default(),
            volumes: Volumes::Pinned,
            application: None,
            failback: None,
            state_preservation: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterFailover {
    /// Whether to move at all.
    pub enabled: bool,
    /// How long to wait after the member is declared failed.
    #[schemars(range(min = 0))]
    pub toleration_seconds: i32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeFailover {
    /// How long replacements may find no room in their member before they go to another. A deadline shortens it.
    #[schemars(range(min = 0))]
    pub escalate_after_seconds: i32,
}

impl Default for NodeFailover {
    fn default() -> Self {
        Self { escalate_after_seconds: 300 }
    }
}

impl Default for ClusterFailover {
    fn default() -> Self {
        Self { enabled: true, toleration_seconds: 0 }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ApplicationFailover {
    /// When an unhealthy copy counts as failed.
    pub decision_conditions: DecisionConditions,
    /// How long a copy that is new, edited or scaled gets to become healthy, if that is longer than the toleration.
    #[schemars(range(min = 0))]
    pub startup_seconds: i32,
    /// How long the member that it failed on gets none of its replicas.
    #[schemars(range(min = 0))]
    pub cooldown_seconds: i32,
    /// Graciously or Never, in place of the binding's purge mode.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purge_mode: Option<PurgeMode>,
    /// In place of the binding's grace period.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub grace_period_seconds: Option<i32>,
}

impl Default for ApplicationFailover {
    fn default() -> Self {
        Self {
            decision_conditions: DecisionConditions::default(),
            startup_seconds: 600,
            cooldown_seconds: 600,
            purge_mode: None,
            grace_period_seconds: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DecisionConditions {
    /// How long a copy may be unhealthy.
    #[schemars(range(min = 0))]
    pub toleration_seconds: i32,
}

impl Default for DecisionConditions {
    fn default() -> Self {
        Self { toleration_seconds: 300 }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Failback {
    /// How long a preferred member must have been usable.
    #[schemars(range(min = 0))]
    pub after_seconds: i32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StatePreservation {
    /// The values to carry over.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 16))]
    pub rules: Vec<StateRule>,
}

/// One value to carry over.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StateRule {
    /// The annotation that the new copy's workloads get the value in, and the label too if a label can hold it.
    #[schemars(pattern(LABEL_KEY), length(max = 317))]
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "!self.startsWith('lifeboat.dev/')", "message": "the prefix lifeboat.dev/ is reserved"},
    ]))]
    pub alias_label_name: String,
    /// A template in kubectl's JSONPath, read from the workload's status, such as {.jobStatus.jobId}.
    #[schemars(length(min = 1, max = 1024))]
    pub json_path: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum PurgeMode {
    Graciously,
    Immediately,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Volumes {
    Pinned,
    Recreate,
}

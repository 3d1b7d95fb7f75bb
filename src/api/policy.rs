use super::{ClusterAffinity, Condition, DNS_NAME, LabelSelector, is_default};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which nodes Lifeboat ends before the cloud does, when, and how.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "lifeboat.dev", version = "v1alpha1", kind = "PreemptibleNodePolicy", category = "lifeboat")]
#[kube(status = "PolicyStatus", doc = "A timetable on which Lifeboat drains and ends preemptible nodes.")]
#[kube(printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"))]
#[kube(printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.nodes"))]
#[kube(printcolumn(name = "Terminate", type_ = "string", json_path = ".spec.terminate.type"))]
#[kube(printcolumn(name = "Dry-Run", type_ = "boolean", json_path = ".spec.dryRun"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(
    name = "Message",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].message",
    priority = 1
))]
#[serde(rename_all = "camelCase")]
pub struct PreemptibleNodePolicySpec {
    /// The members whose nodes this covers. By default, all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_affinity: Option<ClusterAffinity>,
    /// The nodes that this covers. By default, those with a cloud's preemptible or spot label.
    /// An empty selector covers every node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<LabelSelector>,
    /// How old a node is when its kill begins.
    #[serde(default)]
    pub age: AgeRange,
    /// The least time between the starts of two kills, such as 10m or 1h30m.
    #[serde(default = "default_min_gap")]
    #[schemars(pattern(DURATION), length(max = 32))]
    pub min_gap: String,
    /// How many planned kills may be under way at once.
    #[serde(default = "default_max_concurrent")]
    #[schemars(range(min = 1))]
    pub max_concurrent: i32,
    /// When a kill may begin. By default, at any time.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 32))]
    pub allowed_windows: Vec<Window>,
    /// When no kill may begin, whatever allowedWindows says.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 32))]
    pub denied_windows: Vec<Window>,
    /// The IANA time zone of the windows, such as Europe/Amsterdam.
    #[serde(default = "default_time_zone")]
    #[schemars(pattern(r"^[A-Za-z][-+_/A-Za-z0-9]*$"), length(max = 64))]
    pub time_zone: String,
    /// Keys of the taints that other tools put on a node that they drain. Planned kills wait while a node has one.
    #[serde(default = "default_drainer_taints")]
    #[schemars(length(max = 32), inner(length(min = 1, max = 317)))]
    pub drainer_taints: Vec<String>,
    /// When a node has a hard deadline, delete a pod that its disruption budget blocks, in time for its grace period.
    #[serde(default)]
    pub delete_blocked_pods: bool,
    /// Plan kills and report them, but carry none out.
    #[serde(default)]
    pub dry_run: bool,
    /// How the machine is ended once its node is drained.
    pub terminate: Terminate,
}

/// What both CEL's `duration` and humantime read, in numbers too small to overflow either.
const DURATION: &str = "^([0-9]{1,5}h([0-9]{1,5}m)?([0-9]{1,6}s)?|[0-9]{1,5}m([0-9]{1,6}s)?|[0-9]{1,6}s)$";

fn default_min_gap() -> String {
    "10m".into()
}

fn default_max_concurrent() -> i32 {
    1
}

fn default_time_zone() -> String {
    "UTC".into()
}

fn default_drainer_taints() -> Vec<String> {
    vec!["karpenter.sh/disrupted".into(), "ToBeDeletedByClusterAutoscaler".into()]
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "duration(self.min) <= duration(self.max)",
    "message": "min must not be more than max",
    "fieldPath": ".min",
}, {
    "rule": "duration(self.max) > duration('0s')",
    "message": "max must be more than zero",
    "fieldPath": ".max",
}]))]
pub struct AgeRange {
    /// The least age, such as 12h or 1h30m. A node goes younger only if it could not otherwise go in time.
    #[schemars(pattern(DURATION), length(max = 32))]
    pub min: String,
    /// The greatest age. The cloud's own limit, if there is one, can bring it forward.
    #[schemars(pattern(DURATION), length(max = 32))]
    pub max: String,
}

impl Default for AgeRange {
    fn default() -> Self {
        Self { min: "12h".into(), max: "24h".into() }
    }
}

/// Hours of the week, on the clock of timeZone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.start != self.end",
    "message": "the window is empty; a whole day is 00:00 to 24:00",
    "fieldPath": ".end",
}]))]
pub struct Window {
    /// The days on which the window starts, from Mon to Sun. By default, all.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(min = 1, max = 7))]
    pub days: Vec<Day>,
    /// When it opens, such as 09:00.
    #[schemars(pattern("^([01][0-9]|2[0-3]):[0-5][0-9]$"), length(max = 5))]
    pub start: String,
    /// When it closes, up to 24:00. A time before start is on the next day.
    #[schemars(pattern("^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$"), length(max = 5))]
    pub end: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.type == 'Webhook') == has(self.url)",
    "message": "the type Webhook needs a url, and no other type takes one",
    "fieldPath": ".url",
}, {
    "rule": "self.type == 'Webhook' || !has(self.tokenSecretRef)",
    "message": "only the type Webhook takes a token",
    "fieldPath": ".tokenSecretRef",
}, {
    "rule": "!has(self.tokenSecretRef) || !has(self.url) || self.url.startsWith('https://') \
        || self.url.matches('^http://(localhost|127([.][0-9]+){3}|\\\\[::1])(:[0-9]+)?([/?]|$)')",
    "message": "a token is sent only over https, or to a loopback address",
    "fieldPath": ".url",
}, {
    "rule": "self.type == 'ClusterAPI' || !has(self.managementCluster)",
    "message": "only the type ClusterAPI takes a management cluster",
    "fieldPath": ".managementCluster",
}]))]
pub struct Terminate {
    /// GCE deletes the instance. DeleteNode deletes the Node, which ends the machine under Karpenter.
    /// ClusterAPI deletes the Machine. Webhook calls url. None leaves the machine running.
    #[serde(rename = "type")]
    pub type_: TerminateType,
    /// Where Webhook posts, over http or https. It is copied to each kill, so keep credentials out of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^https?://[^\s/?#@]+([/?]\S*)?$"), length(max = 2048))]
    pub url: Option<String>,
    /// The bearer token that Webhook sends, only over https or to a loopback address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_secret_ref: Option<TokenSecretRef>,
    /// For ClusterAPI, the member that holds the Machines. By default, the hub holds them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(DNS_NAME), length(max = 253))]
    pub management_cluster: Option<String>,
}

impl Terminate {
    /// Whether a webhook's request stays on the controller's own host.
    pub fn is_local(&self) -> bool {
        let url = self.url.as_deref().and_then(|url| reqwest::Url::parse(url).ok());
        let host = url.as_ref().and_then(|url| url.host_str()).unwrap_or_default();
        host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
    }

    /// Fails if the token would cross a network in the clear.
    pub fn check(&self) -> Result<(), String> {
        let encrypted = self.url.as_ref().is_some_and(|url| url.starts_with("https://"));
        match self.token_secret_ref {
            Some(_) if !encrypted && !self.is_local() => {
                Err("terminate.url: a token is sent only over https, or to a loopback address".into())
            }
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum TerminateType {
    #[serde(rename = "GCE")]
    Gce,
    DeleteNode,
    #[serde(rename = "ClusterAPI")]
    ClusterApi,
    Webhook,
    None,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TokenSecretRef {
    /// The name of a Secret in lifeboat-system on the hub.
    #[schemars(pattern(DNS_NAME), length(max = 253))]
    pub name: String,
    /// The entry of the Secret that holds the token.
    #[serde(default = "TokenSecretRef::default_key")]
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

impl TokenSecretRef {
    fn default_key() -> String {
        "token".into()
    }
}

/// Whether the policy is in force, and over how many nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicyStatus {
    /// The generation that this status describes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed_generation: i64,
    /// How many nodes the policy covers.
    #[serde(default)]
    pub nodes: i32,
    /// Ready: the policy is valid and in force.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
}

/// What identifies the machine behind a node, kept because the Node may go first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Machine {
    /// The Node's spec.providerID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<String>,
    /// The cloud's ID for the instance, which tells it from a later one of the same name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_id: Option<String>,
    /// The name of its Cluster API Machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_api_machine: Option<String>,
    /// The namespace of that Machine, in the management cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_api_namespace: Option<String>,
}

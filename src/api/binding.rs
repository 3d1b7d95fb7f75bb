use super::{API_VERSION, Directives, KIND, NAME, Record, Time, is_default};
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// The most objects in `manifests`, and in `resources`.
pub const MAX_OBJECTS: usize = 256;
pub const MAX_REPLICAS: i32 = 100_000;

/// The application, where it may run and how it fails over.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "lifeboat.dev", version = "v1alpha1", kind = "ResourceBinding", namespaced)]
#[kube(shortname = "rb", category = "lifeboat", status = "Record")]
#[kube(doc = "An application that Lifeboat places on members and moves when one fails.")]
#[kube(scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.replicas"))]
#[kube(printcolumn(name = "Clusters", type_ = "string", json_path = ".status.summary"))]
#[kube(printcolumn(name = "Purge", type_ = "string", json_path = ".spec.failover.purgeMode"))]
#[kube(printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"))]
#[kube(printcolumn(
    name = "Protected",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Protected\")].status"
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(
    name = "Message",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].message",
    priority = 1
))]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(has(self.manifests) && size(self.manifests) > 0) || (has(self.resources) && size(self.resources) > 0)",
    "message": "a binding needs at least one entry in manifests or resources",
    "fieldPath": ".manifests",
}]))]
pub struct ResourceBindingSpec {
    /// The objects, inline. They move as one unit, and are placed in the binding's namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "manifests")]
    pub manifests: Vec<serde_json::Value>,
    /// Objects in the binding's namespace on the hub, used as templates. They move with the manifests.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MAX_OBJECTS))]
    pub resources: Vec<ResourceRef>,
    /// Overrides the replica count. The binding must hold exactly one workload, a Deployment or StatefulSet.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = MAX_REPLICAS))]
    pub replicas: Option<i32>,
    /// Set this to a new time to place the binding again as if for the first time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reschedule_triggered_at: Option<Time>,
    #[serde(flatten)]
    pub directives: Directives,
}

fn manifests(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "maxItems": MAX_OBJECTS,
        "items": {
            "type": "object",
            "description": "A namespaced Kubernetes object.",
            "x-kubernetes-preserve-unknown-fields": true,
            "required": ["apiVersion", "kind", "metadata"],
            "properties": {
                "apiVersion": {"type": "string", "description": "Its API version.", "maxLength": 317, "pattern": API_VERSION},
                "kind": {
                    "type": "string",
                    "description": "Its kind.",
                    "maxLength": 63,
                    "pattern": KIND,
                    "x-kubernetes-validations": [
                        {"rule": "self != 'Secret'", "message": "a Secret is never inline: create it in the binding's namespace on the hub"},
                        {"rule": "!(self in ['List', 'SecretList'])", "message": "give the items of a list as separate manifests"},
                    ],
                },
                "metadata": {
                    "type": "object",
                    "description": "Its name, labels and annotations.",
                    "x-kubernetes-preserve-unknown-fields": true,
                    "required": ["name"],
                    "properties": {"name": {"type": "string", "description": "Its name.", "maxLength": 253, "pattern": NAME}},
                },
            },
        },
    })
}

/// An object on the hub.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceRef {
    /// Its API version.
    #[schemars(pattern(API_VERSION), length(max = 317))]
    pub api_version: String,
    /// Its kind.
    #[schemars(pattern(KIND), length(max = 63))]
    pub kind: String,
    /// Its name.
    #[schemars(pattern(NAME), length(max = 253))]
    pub name: String,
}

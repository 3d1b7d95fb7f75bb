use super::{ClusterAffinity, KIND, NAME, is_default};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Changes for some members: the image registry, then labels and annotations, then the patch.
/// Secrets, and objects that are in the binding only as dependencies, are never changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Override {
    /// The members. By default, all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_affinity: Option<ClusterAffinity>,
    /// Only objects of this kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(KIND), length(max = 63))]
    pub kind: Option<String>,
    /// Only objects of this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(NAME), length(max = 253))]
    pub name: Option<String>,
    /// The registry for every container's image, such as registry.example.com or registry.example.com:5000/mirror.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(
        pattern(r"^[A-Za-z0-9]([-A-Za-z0-9.]*[A-Za-z0-9])?(:[0-9]+)?(/[a-z0-9][-a-z0-9_.]*)*$"),
        length(max = 253)
    )]
    pub image_registry: Option<String>,
    /// Labels to set on the objects themselves, not on their pods.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    /// Annotations to set in the same way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, String>,
    /// A JSON patch. It cannot change what an object is, its name, its namespace or its replica count.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 64))]
    pub patch: Vec<PatchStep>,
}

/// One operation of a JSON patch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PatchStep {
    /// add, remove or replace.
    pub op: PatchOp,
    /// A JSON pointer, such as /spec/template/spec/containers/0/image.
    #[schemars(pattern("^/"), length(max = 1024))]
    pub path: String,
    /// The value for add and replace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "anything")]
    pub value: Option<serde_json::Value>,
}

fn anything(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PatchOp {
    Add,
    Remove,
    Replace,
}

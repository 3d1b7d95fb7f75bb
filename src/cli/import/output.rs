//! A converted object, and its YAML.

use super::{
    input::{Identity, Object},
    metadata::Marks,
    selector::Selector,
};
use crate::api::{
    Directives, Failover, PropagationPolicy, PropagationPolicySpec, ResourceBinding, ResourceBindingSpec,
};
use anyhow::Result;
use kube::{CustomResourceExt, Resource, api::ObjectMeta};
use serde::Serialize;
use serde_json::{Value, to_value};

pub struct Imported<'a> {
    pub source: &'a Object,
    pub identity: Identity,
    pub marks: Marks,
    /// The objects that it places.
    pub selectors: Vec<Selector>,
    pub spec: Spec,
}

pub enum Spec {
    Policy(PropagationPolicySpec),
    Binding(ResourceBindingSpec),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Manifest<'a> {
    api_version: &'a str,
    kind: &'a str,
    metadata: ObjectMeta,
    spec: Value,
}

impl Imported<'_> {
    pub fn directives(&self) -> &Directives {
        match &self.spec {
            Spec::Policy(spec) => &spec.directives,
            Spec::Binding(spec) => &spec.directives,
        }
    }

    pub fn directives_mut(&mut self) -> &mut Directives {
        match &mut self.spec {
            Spec::Policy(spec) => &mut spec.directives,
            Spec::Binding(spec) => &mut spec.directives,
        }
    }

    /// One YAML document, or none if the object breaks a limit of its CRD.
    pub fn render(&self, schemas: &Schemas) -> Result<Option<String>> {
        let (mut spec, schema) = match &self.spec {
            Spec::Policy(spec) => (to_value(spec)?, &schemas.policy),
            Spec::Binding(spec) => (to_value(spec)?, &schemas.binding),
        };
        if let Some(breach) = breach(&spec, schema) {
            self.source.notes.skipped(format!("the hub would refuse the result: spec{breach}"));
            return Ok(None);
        }
        // Defaults that Karmada has no word for would bury what was converted.
        let defaults = to_value(Failover::default())?;
        if let Some(failover) = spec.get_mut("failover").and_then(Value::as_object_mut) {
            failover.retain(|key, value| key == "purgeMode" || defaults[key] != *value);
        }
        let metadata = ObjectMeta {
            name: Some(self.identity.name.clone()),
            namespace: Some(self.identity.namespace.clone()).filter(|it| !it.is_empty()),
            labels: Some(self.marks.labels.clone()).filter(|it| !it.is_empty()),
            annotations: Some(self.marks.annotations.clone()).filter(|it| !it.is_empty()),
            ..Default::default()
        };
        let manifest =
            Manifest { api_version: &ResourceBinding::api_version(&()), kind: &self.identity.kind, metadata, spec };
        Ok(Some(format!("---\n{}", serde_saphyr::to_string(&manifest)?)))
    }
}

/// The schemas of the two specs.
pub struct Schemas {
    policy: Value,
    binding: Value,
}

impl Schemas {
    pub fn new() -> Result<Self> {
        let spec = |crd: Value| crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"].clone();
        Ok(Self { policy: spec(to_value(PropagationPolicy::crd())?), binding: spec(to_value(ResourceBinding::crd())?) })
    }
}

/// The first count, length or number that is out of bounds. Karmada has few such limits.
fn breach(value: &Value, schema: &Value) -> Option<String> {
    let outside = |size: f64, least: &str, most: &str, unit: &str| {
        let under = schema[least].as_f64().filter(|&limit| size < limit).map(|limit| format!("at least {limit}"));
        let over = schema[most].as_f64().filter(|&limit| size > limit).map(|limit| format!("at most {limit}"));
        under.or(over).map(|bound| format!(" must be {bound}{unit}, not {size}"))
    };
    match value {
        Value::Number(number) => outside(number.as_f64()?, "minimum", "maximum", ""),
        Value::String(text) => outside(text.chars().count() as f64, "minLength", "maxLength", " characters long"),
        Value::Array(items) => outside(items.len() as f64, "minItems", "maxItems", " entries long").or_else(|| {
            items.iter().enumerate().find_map(|(at, item)| Some(format!("[{at}]{}", breach(item, &schema["items"])?)))
        }),
        Value::Object(fields) => {
            fields.iter().find_map(|(key, field)| Some(format!(".{key}{}", breach(field, &schema["properties"][key])?)))
        }
        _ => None,
    }
}

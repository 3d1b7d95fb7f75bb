//! Sorts the documents into Karmada's objects and the rest, of which only names and marks are kept.

use super::{fields::Fields, notes::Notes};
use crate::cli::documents::Document;
use anyhow::Result;
use serde_json::Value;
use std::collections::{BTreeMap, HashMap};

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Policy,
    Binding,
    Override,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity {
    pub kind: String,
    /// Empty if the object has none, or leaves it to kubectl.
    pub namespace: String,
    pub name: String,
}

impl Identity {
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self { kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }

    /// Whether this is the cluster-scoped twin of one of Karmada's kinds.
    pub fn is_twin(&self) -> bool {
        self.kind.starts_with("Cluster")
    }
}

impl std::fmt::Display for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match (self.kind.as_str(), self.namespace.as_str(), self.name.as_str()) {
            ("", ..) => write!(f, "a document with no kind"),
            (kind, _, "") => write!(f, "{kind}"),
            (kind, "", name) => write!(f, "{kind} {name}"),
            (kind, namespace, name) => write!(f, "{kind} {namespace}/{name}"),
        }
    }
}

pub struct Object {
    pub identity: Identity,
    pub notes: Notes,
    /// None if the object is skipped.
    pub role: Option<Role>,
    value: Value,
}

impl Object {
    /// Its `metadata` and `spec`.
    pub fn open(&self) -> Result<(Fields<'_>, Fields<'_>)> {
        let mut root = Fields::root(&self.notes, &self.value);
        root.ignore(&["apiVersion", "kind", "status"]);
        Ok((root.child_or_empty("metadata")?, root.child("spec")?.ok_or_else(|| root.missing("spec"))?))
    }

    /// An annotation or label. Karmada has moved its marks from one to the other over time.
    pub fn mark(&self, key: &str) -> Option<&str> {
        ["annotations", "labels"].iter().find_map(|section| self.value["metadata"][section][key].as_str())
    }
}

/// An object that a selector may pick.
pub struct Template {
    pub api_version: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: Vec<String>,
}

pub type Templates = BTreeMap<Identity, Template>;

#[derive(Default)]
pub struct Input {
    pub objects: Vec<Object>,
    pub templates: Templates,
}

impl Input {
    pub fn sort(documents: Vec<Document>) -> Result<Self> {
        let (mut input, mut seen) = (Self::default(), HashMap::new());
        for Document { origin, mut value } in documents {
            let text = |pointer| value.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
            let mut identity = Identity::new(text("/kind"), text("/metadata/namespace"), text("/metadata/name"));
            let role = role(text("/apiVersion"), &identity.kind);
            if role.is_some() && identity.is_twin() {
                identity.namespace.clear();
            }
            let notes = Notes::new(&origin, &identity.to_string());
            if role.is_none() {
                notes.skipped("not a policy or binding of a known Karmada API version");
                input.templates.insert(identity.clone(), template(&value));
                value = Value::Null;
            } else if identity.name.is_empty() {
                return Err(notes.error("metadata.name", "a name is required, as a string"));
            } else if let Some(earlier) = seen.insert(identity.clone(), input.objects.len()) {
                input.objects[earlier].role = None;
                input.objects[earlier].notes.skipped(format!("it appears again at {origin}"));
            }
            input.objects.push(Object { identity, notes, role, value });
        }
        Ok(input)
    }

    /// Converts the objects of one role. The converter gives the reason for each that it skips.
    pub fn convert<'a, T>(&'a self, role: Role, convert: impl Fn(&'a Object) -> Result<Outcome<T>>) -> Result<Vec<T>> {
        let mut converted = Vec::new();
        for object in self.objects.iter().filter(|object| object.role == Some(role)) {
            match convert(object)? {
                Outcome::Converted(result) => converted.push(result),
                Outcome::Skipped(why) => object.notes.skipped(why),
            }
        }
        Ok(converted)
    }
}

pub enum Outcome<T> {
    Converted(T),
    Skipped(String),
}

fn role(api_version: &str, kind: &str) -> Option<Role> {
    match (api_version, kind.strip_prefix("Cluster").unwrap_or(kind)) {
        ("policy.karmada.io/v1alpha1", "PropagationPolicy") => Some(Role::Policy),
        ("policy.karmada.io/v1alpha1", "OverridePolicy") => Some(Role::Override),
        ("work.karmada.io/v1alpha1" | "work.karmada.io/v1alpha2", "ResourceBinding") => Some(Role::Binding),
        _ => None,
    }
}

fn template(value: &Value) -> Template {
    let entries = |section: &str| value["metadata"][section].as_object().into_iter().flatten();
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    Template {
        api_version: text(&value["apiVersion"]),
        labels: entries("labels").map(|(key, value)| (key.clone(), text(value))).collect(),
        annotations: entries("annotations").map(|(key, _)| key.clone()).collect(),
    }
}

//! Which objects a policy, a binding or an override policy is about.

use super::{fields::Fields, input::Identity};
use crate::api::{LabelOperator, LabelSelector, LabelTest, ResourceSelector};
use anyhow::Result;

/// Where selected objects live.
#[derive(Clone, PartialEq)]
pub enum Namespace {
    Any,
    /// They are cluster-scoped.
    None,
    /// In the one that kubectl would have picked.
    Unstated,
    Named(String),
}

impl Namespace {
    /// The namespace of an object of a namespaced kind.
    pub fn of(stated: &str) -> Self {
        if stated.is_empty() { Self::Unstated } else { Self::Named(stated.into()) }
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Named(name) => Some(name),
            _ => None,
        }
    }
}

#[derive(Clone)]
pub struct Selector {
    /// Where it stands in its object.
    pub path: String,
    pub api_version: String,
    pub kind: String,
    pub namespace: Namespace,
    pub name: Option<String>,
    pub labels: Option<LabelSelector>,
}

impl Selector {
    /// None if the selector can match nothing. `home` is the namespace of the policy.
    pub fn convert(fields: &mut Fields, home: &Namespace) -> Result<Option<Self>> {
        let namespace = fields.take("namespace")?.map_or_else(|| home.clone(), Namespace::Named);
        let (api_version, kind) = (fields.require("apiVersion")?, fields.require("kind")?);
        let (name, labels) = (fields.take::<String>("name")?, fields.map("labelSelector", labels)?);
        // Both systems ignore the labels when there is a name.
        let labels = labels.filter(|_| name.is_none());
        let selector = Self { path: fields.path().into(), api_version, kind, namespace, name, labels };
        if home.name().is_some() && selector.namespace != *home {
            fields.abandon("it names another namespace than its object's own, so it selects nothing");
        } else if !selector.is_well_formed() {
            fields.abandon("Lifeboat accepts no such apiVersion, kind or name; there are no wildcards");
        } else {
            return Ok(Some(selector));
        }
        Ok(None)
    }

    fn is_well_formed(&self) -> bool {
        let version = self.api_version.rsplit('/').next().unwrap_or_default();
        version.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
            && is_word(&self.api_version, "-./")
            && self.kind.starts_with(|c: char| c.is_ascii_uppercase())
            && is_word(&self.kind, "")
            && self.name.as_ref().is_none_or(|name| is_word(name, "-_.:"))
    }

    /// As in `Deployment.apps`.
    pub fn qualified_kind(&self) -> String {
        self.api_version
            .split_once('/')
            .map_or_else(|| self.kind.clone(), |(group, _)| format!("{}.{group}", self.kind))
    }

    pub fn for_policy(&self, policy: &Identity) -> ResourceSelector {
        ResourceSelector {
            api_version: self.api_version.clone(),
            kind: self.kind.clone(),
            namespace: self.namespace.name().filter(|_| policy.is_twin()).map(String::from),
            name: self.name.clone(),
            label_selector: self.labels.clone(),
        }
    }
}

/// A policy's `resourceSelectors`, one result for each, and the namespace that they are confined to.
pub fn list<T>(
    spec: &mut Fields,
    owner: &Identity,
    convert: impl Fn(&mut Fields, &Namespace) -> Result<T>,
) -> Result<(Vec<T>, Namespace)> {
    let mut entries = spec.children("resourceSelectors")?;
    let mut home = if owner.is_twin() { Namespace::Any } else { Namespace::of(&owner.namespace) };
    // A selector matches only in its policy's own namespace, so it tells which one the author applied the policy to.
    if home == Namespace::Unstated
        && let Some(named) = entries.iter().find_map(|entry| entry.peek("namespace"))
    {
        spec.notes.changed("metadata.namespace", format!("it is taken to be {named}, as in the selectors"));
        home = Namespace::of(named);
    }
    let converted = entries.drain(..).map(|mut entry| convert(&mut entry, &home)).collect::<Result<_>>()?;
    Ok((converted, home))
}

/// Letters and digits, with any of `inner` between them.
pub fn is_word(text: &str, inner: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(plain) && text.ends_with(plain) && text.chars().all(|c| plain(c) || inner.contains(c))
}

pub fn labels(fields: &mut Fields) -> Result<LabelSelector> {
    Ok(LabelSelector { match_labels: fields.or_default("matchLabels")?, match_expressions: tests(fields)? })
}

pub fn tests(fields: &mut Fields) -> Result<Vec<LabelTest>> {
    fields.each("matchExpressions", |fields| {
        let (key, operator) = (fields.require("key")?, fields.require("operator")?);
        let test = LabelTest { key, operator, values: fields.or_default("values")? };
        let rule = "In and NotIn need values; Exists and DoesNotExist take none";
        fields.ensure(matches!(operator, LabelOperator::In | LabelOperator::NotIn) != test.values.is_empty(), rule)?;
        Ok(test)
    })
}

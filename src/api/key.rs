use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{fmt, sync::Arc};

/// An object in a namespace, as `Kind.group/name`, such as `Deployment.apps/web` or `Service/web`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct ObjectKey(Arc<str>);

impl ObjectKey {
    pub fn new(kind: &str, name: &str) -> Self {
        Self(format!("{kind}/{name}").into())
    }

    /// The inverse of `to_string`.
    pub fn parse(text: &str) -> Option<Self> {
        text.contains('/').then(|| Self(text.into()))
    }

    pub fn of(api_version: &str, kind: &str, name: &str) -> Self {
        match api_version.split_once('/') {
            Some((group, _)) => Self::new(&format!("{kind}.{group}"), name),
            None => Self::new(kind, name),
        }
    }

    /// The kind with its group, such as `Deployment.apps`.
    pub fn kind(&self) -> &str {
        // Plans ask this for every member, and for so short a text a plain scan is several times quicker than a search.
        &self.0[..self.0.bytes().position(|byte| byte == b'/').unwrap_or(self.0.len())]
    }

    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or("", |(_, name)| name)
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The namespace and name of a hub object. The namespace is empty for a cluster-scoped one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl Id {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn sibling(&self, name: &str) -> Self {
        Self { namespace: self.namespace.clone(), name: name.into() }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.namespace.is_empty() { f.write_str(&self.name) } else { write!(f, "{}/{}", self.namespace, self.name) }
    }
}

/// The exact state of an object that a write is conditional on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Version {
    pub uid: Arc<str>,
    /// Kubernetes orders the `resourceVersion`s of one kind as integers.
    pub revision: u64,
}

impl From<&Version> for kube::api::Preconditions {
    fn from(version: &Version) -> Self {
        Self { uid: Some(version.uid.to_string()), resource_version: Some(version.revision.to_string()) }
    }
}

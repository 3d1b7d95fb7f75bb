//! An object on the hub that a binding may refer to and a policy may select.

mod route;

use super::{HubObject, Manifest, dependencies, kind};
use crate::api::{Id, LabelSelector, ObjectKey, Time, Version, is_reserved};
use serde::Deserialize;
use serde_json::Value;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

#[derive(Debug)]
pub struct Template {
    pub namespace: Arc<str>,
    pub key: ObjectKey,
    pub version: Version,
    pub created: Time,
    pub labels: BTreeMap<String, String>,
    /// No policy selects it: it is a part of the hub itself, or a controller's own.
    pub is_exempt: bool,
    /// It is a pull secret that the hub generated for a ServiceAccount.
    pub is_generated: bool,
    /// Absent for a kind that is read only on demand.
    pub content: Option<HubObject>,
    pub tie: Option<Tie>,
}

/// What connects a workload with the objects that serve it.
#[derive(Debug, PartialEq)]
pub enum Tie {
    /// A workload, with the labels of its pods.
    Runs(BTreeMap<String, String>),
    /// A Service, a disruption budget or a NetworkPolicy.
    Selects(LabelSelector),
    Scales(ObjectKey),
    /// An Ingress or a Gateway API route. Both sets hold only objects in the route's namespace.
    Routes {
        /// The Services that it forwards to.
        backends: BTreeSet<ObjectKey>,
        /// The Services and Gateways without which it does not become ready.
        required: BTreeSet<ObjectKey>,
    },
}

/// Whether every cluster makes its own.
pub fn is_ubiquitous(key: &ObjectKey, namespace: &str) -> bool {
    (key.kind(), namespace, key.name()) == (kind::SERVICE, "default", "kubernetes")
        || dependencies::is_built_in(key.kind(), key.name())
}

/// Whether a workload made it, as that workload's copies will too.
pub fn is_spawned(object: &Value) -> bool {
    super::owners(&object["metadata"]["ownerReferences"])
        .any(|owner| kind::role(owner.kind()) == kind::Role::Workload || owner.kind() == kind::REPLICA_SET)
}

impl Template {
    /// Whether only the metadata of the kind is watched, so that the hub's other Secrets are never read.
    pub fn is_read_on_demand(kind: &str) -> bool {
        kind::role(kind) == kind::Role::Shared
    }

    pub fn place(&self) -> (Arc<str>, ObjectKey) {
        (self.namespace.clone(), self.key.clone())
    }

    /// Whether it may also serve pods that no policy places: a Gateway, or a NetworkPolicy that requires no label.
    pub fn is_namespace_wide(&self) -> bool {
        match (self.key.kind(), &self.tie) {
            (kind::NETWORK_POLICY, Some(Tie::Selects(selector))) => selector.matches(&BTreeMap::new()),
            (kind, _) => kind == kind::GATEWAY,
        }
    }

    pub fn parse(json: &str, kind: &str, api_version: &str) -> Option<Self> {
        let mut object: Value = serde_json::from_str(json).ok()?;
        // The items of a list lack these two.
        object
            .as_object_mut()?
            .extend([("apiVersion".into(), api_version.into()), ("kind".into(), kind::split(kind).0.into())]);
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        let labels = |value| BTreeMap::deserialize(value).unwrap_or_default();
        let Id { namespace, name } = Id::new(metadata["namespace"].as_str().unwrap_or(""), metadata["name"].as_str()?);
        let key = ObjectKey::new(kind, &name);
        let built_in = match kind {
            kind::NAMESPACE => is_reserved(&name) || &*name == "default",
            _ => is_ubiquitous(&key, &namespace) || kind::split(kind).1 == "lifeboat.dev",
        };
        let tie = match kind {
            kind::SERVICE => Some(labels(&spec["selector"]))
                .filter(|it| !it.is_empty())
                .map(|match_labels| Tie::Selects(LabelSelector { match_labels, match_expressions: Vec::new() })),
            kind::BUDGET => LabelSelector::deserialize(&spec["selector"]).ok().map(Tie::Selects),
            // An omitted selector is empty, and selects every pod.
            kind::NETWORK_POLICY if spec["podSelector"].is_null() => Some(Tie::Selects(LabelSelector::default())),
            kind::NETWORK_POLICY => LabelSelector::deserialize(&spec["podSelector"]).ok().map(Tie::Selects),
            kind::INGRESS => Some(route::parse_ingress(spec)),
            _ if kind::is_gateway_route(kind) => Some(route::parse_gateway_route(spec, &namespace)),
            kind::AUTOSCALER => dependencies::scale_target(kind, spec).map(Tie::Scales),
            _ => dependencies::pod_template(kind, spec)
                .filter(|template| template.is_object())
                .map(|template| Tie::Runs(labels(&template["metadata"]["labels"]))),
        };
        let is_generated = Manifest::is_generated_secret(kind, &object);
        Some(Self {
            is_generated,
            version: Version {
                uid: metadata["uid"].as_str()?.into(),
                revision: metadata["resourceVersion"].as_str()?.parse().ok()?,
            },
            created: super::node::time(&metadata["creationTimestamp"])?,
            labels: labels(&metadata["labels"]),
            is_exempt: built_in || is_generated || is_spawned(&object) || is_reserved(&namespace),
            content: (!Self::is_read_on_demand(kind)).then(|| HubObject::of(object, &namespace)),
            namespace,
            key,
            tie,
        })
    }
}

impl HubObject {
    pub fn of(object: Value, namespace: &str) -> Self {
        if object["apiVersion"] == "v1" && Manifest::is_generated_secret(object["kind"].as_str().unwrap_or(""), &object)
        {
            return Self::Generated;
        }
        Manifest::new(object, namespace).map(Arc::new).map_or_else(Self::Unusable, Self::Found)
    }

    /// Whether a bundle would come out the same with either.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Found(one), Self::Found(other)) => (&one.digest, one.replicas) == (&other.digest, other.replicas),
            (Self::Unusable(one), Self::Unusable(other)) => one == other,
            pair => matches!(
                pair,
                (Self::Absent, Self::Absent) | (Self::Loading, Self::Loading) | (Self::Generated, Self::Generated)
            ),
        }
    }
}

//! What Lifeboat stores: the custom resources on the hub and the marks on member objects.
//! Doc comments on these types become the text of `kubectl explain`.
// Clippy takes printer columns of the same type for repeats.
#![allow(clippy::duplicated_attributes)]

mod binding;
mod bounds;
mod condition;
mod directives;
mod failover;
mod key;
mod kill;
pub mod marks;
mod member;
mod overrides;
mod placement;
mod policy;
mod propagation;
mod record;
mod task;

pub use binding::*;
pub use condition::*;
pub use directives::*;
pub use failover::*;
pub use key::*;
pub use kill::*;
pub use member::*;
pub use overrides::*;
pub use placement::*;
pub use policy::*;
pub use propagation::*;
pub use record::*;
pub use task::*;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResourceExt, core::ApiResource};

pub type Time = chrono::DateTime<chrono::Utc>;

/// Lifeboat's own namespace, on the hub and on members.
pub const SYSTEM_NAMESPACE: &str = "lifeboat-system";

const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
const DNS_NAME: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";

const API_VERSION: &str = r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?v[0-9][a-z0-9]*$";
const KIND: &str = "^[A-Z][A-Za-z0-9]*$";
// Names go into URLs, so these are all that any kind may use.
const NAME: &str = "^[A-Za-z0-9]([-A-Za-z0-9_.:]*[A-Za-z0-9])?$";
const LABEL_KEY: &str = r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";

/// Those of [`crds`], whose schemas take megabytes to build.
pub const PLURALS: [&str; 8] = [
    "clusterpropagationpolicies",
    "clusterresourcebindings",
    "evictiontasks",
    "memberclusters",
    "nodekills",
    "preemptiblenodepolicies",
    "propagationpolicies",
    "resourcebindings",
];

pub fn crds() -> [CustomResourceDefinition; 8] {
    [
        for_whole_cluster(PropagationPolicy::crd(), "cpp", "in every namespace, and cluster-scoped ones"),
        for_whole_cluster(ResourceBinding::crd(), "crb", "that are cluster-scoped"),
        EvictionTask::crd(),
        MemberCluster::crd(),
        NodeKill::crd(),
        PreemptibleNodePolicy::crd(),
        PropagationPolicy::crd(),
        ResourceBinding::crd(),
    ]
    .map(bounds::add_bounds)
}

/// The administrators' twin of a namespaced kind. One type serves both.
fn for_whole_cluster(mut crd: CustomResourceDefinition, short: &str, objects: &str) -> CustomResourceDefinition {
    let names = &mut crd.spec.names;
    let description = format!("A {} for objects {objects}.", names.kind);
    (names.kind, names.plural) = (format!("Cluster{}", names.kind), format!("cluster{}", names.plural));
    (names.singular, names.short_names) = (Some(names.kind.to_lowercase()), Some(vec![short.into()]));
    for schema in crd.spec.versions.iter_mut().filter_map(|it| it.schema.as_mut()?.open_api_v3_schema.as_mut()) {
        (schema.title, schema.description) = (Some(names.kind.clone()), Some(description.clone()));
    }
    crd.metadata.name = Some(format!("{}.{}", names.plural, crd.spec.group));
    crd.spec.scope = "Cluster".into();
    crd
}

/// Which of a binding's or a propagation policy's two kinds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Namespaced,
    Cluster,
}

impl Scope {
    pub const BOTH: [Self; 2] = [Self::Cluster, Self::Namespaced];

    pub fn of(namespace: &str) -> Self {
        if namespace.is_empty() { Self::Cluster } else { Self::Namespaced }
    }

    /// `K`, or its twin for the whole cluster.
    pub fn resource<K: kube::Resource<DynamicType = ()>>(self) -> ApiResource {
        let resource = ApiResource::erase::<K>(&());
        match self {
            Self::Namespaced => resource,
            Self::Cluster => ApiResource {
                kind: format!("Cluster{}", resource.kind),
                plural: format!("cluster{}", resource.plural),
                ..resource
            },
        }
    }
}

/// Whether bindings may place nothing in the namespace.
pub fn is_reserved(namespace: &str) -> bool {
    namespace.starts_with("kube-") || namespace == SYSTEM_NAMESPACE
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Shows an enum under the name that it has in the API.
macro_rules! display_as_named {
    ($($name:ty),*) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                std::fmt::Debug::fmt(self, f)
            }
        }
    )*};
}
display_as_named!(PurgeMode, Phase, Reason, TaintEffect);

#[test]
fn the_plurals_are_those_of_the_crds() {
    assert_eq!(crds().map(|crd| crd.spec.names.plural), PLURALS);
}

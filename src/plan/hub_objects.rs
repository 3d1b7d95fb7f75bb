//! Snapshots of the hub's bindings, tasks and MemberClusters.

use crate::{
    api::{
        Condition, EvictionTaskSpec, Id, MemberClusterSpec, MemberStatus, ObjectKey, Record, TaskStatus, Time, Verdict,
        Version, marks,
    },
    workload::{
        Application, Origin,
        kind::{self, Role},
    },
};
use std::{collections::BTreeMap, sync::Arc};

/// Marks the snapshot of an object whose stored spec or status cannot be decoded. Such a snapshot is incomplete: it
/// shows that the object exists and what depends on it, and justifies no delete.
#[derive(Clone, Debug, PartialEq)]
pub struct DecodeError {
    /// The field's path, the expected type and the stored value.
    pub cause: String,
    /// Whether the object has a stored status, of which only the conditions may then be replaced.
    pub has_status: bool,
}

impl DecodeError {
    /// The reason of the conditions that report it.
    pub const REASON: &str = "Invalid";

    pub fn format_message(&self) -> String {
        format!(
            "{}; the object cannot be decoded, so no delete that depends on it runs until that is fixed",
            self.cause
        )
    }

    /// A false condition for each of `types`, to replace the `stored` conditions.
    pub fn build_conditions(&self, types: &[&str], stored: &[Condition], generation: i64, now: Time) -> Vec<Condition> {
        let verdict = Verdict::no(Self::REASON, self.format_message());
        types.iter().map(|type_| verdict.clone().dated(type_, stored, generation, now)).collect()
    }
}

#[derive(Clone, Debug)]
pub struct Binding {
    pub id: Id,
    pub version: Version,
    pub generation: i64,
    pub deleting: bool,
    pub finalizers: Vec<String>,
    pub metadata: Metadata,
    pub application: Arc<Application>,
    /// Present if a policy made it.
    pub origin: Option<Origin>,
    pub record: Record,
    pub decode_error: Option<Arc<DecodeError>>,
}

/// The state of the two objects whose deletion deletes a binding with them: its CRD and its namespace.
#[derive(Clone, Copy, Debug, Default)]
pub struct DeletionScope {
    pub is_crd_deleting: bool,
    pub is_namespace_deleting: bool,
    /// The namespace has the annotation `lifeboat.dev/cascade-delete: "true"`.
    pub is_cascade_requested: bool,
}

impl DeletionScope {
    /// Removing Lifeboat, or a hub namespace that runs no pod and so looks empty, must leave the workloads running.
    pub fn retains_copies(self) -> bool {
        self.is_crd_deleting || (self.is_namespace_deleting && !self.is_cascade_requested)
    }
}

/// Who has set a hub object's labels, annotations, finalizers and owners.
#[derive(Clone, Copy, Debug)]
pub enum Metadata {
    OnlyOurs,
    Shared,
}

impl Binding {
    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == marks::FINALIZER)
    }

    pub fn is_made_for(&self, key: &ObjectKey) -> bool {
        self.origin.as_ref().is_some_and(|origin| origin.template == *key)
    }

    /// A Service may serve several of a policy's workloads, or pass from one to the next, so it is shared.
    pub fn role_of(&self, key: &ObjectKey) -> Role {
        if self.origin.is_some() && kind::is_companion(key.kind()) { Role::Shared } else { kind::role(key.kind()) }
    }
}

#[derive(Clone, Debug)]
pub struct Task {
    pub id: Id,
    pub version: Version,
    pub generation: i64,
    pub created: Time,
    pub metadata: Metadata,
    pub spec: EvictionTaskSpec,
    pub status: Option<TaskStatus>,
    pub decode_error: Option<Arc<DecodeError>>,
}

impl Task {
    pub fn is_finished(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.phase.is_finished())
    }
}

/// A MemberCluster as the hub stores it.
#[derive(Clone, Debug)]
pub struct Registration {
    pub name: String,
    pub version: Version,
    pub generation: i64,
    pub created: Time,
    pub labels: BTreeMap<String, String>,
    pub spec: MemberClusterSpec,
    pub status: MemberStatus,
    pub decode_error: Option<Arc<DecodeError>>,
}

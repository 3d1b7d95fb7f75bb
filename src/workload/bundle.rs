//! A binding's objects as one unit: its manifests, its templates on the hub and their dependencies.

use super::Manifest;
use crate::api::ObjectKey;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strategy {
    /// A whole copy on one member.
    Single,
    /// A whole copy on every member of the group.
    Duplicated,
    Divided,
}

#[derive(Debug)]
pub struct Bundle {
    /// In the order in which they are applied.
    pub manifests: Vec<Arc<Manifest>>,
    /// The manifests that are here only because pods use them.
    pub dependencies: BTreeSet<ObjectKey>,
    /// Dependencies that the hub lacks, which the member must have.
    pub expected: BTreeSet<ObjectKey>,
    /// The count of the only workload, if there is just one and it has a count.
    pub replicas: Option<i32>,
    pub strategy: Strategy,
    /// It has persistent volumes and may not move.
    pub pinned: bool,
    /// Changes with any edit that asks for a new placement.
    pub placement_digest: String,
    /// Changes with any edit to what runs pods, or to the overrides.
    pub edition: String,
    /// Absent if its PriorityClass is.
    pub priority: Option<i32>,
    /// What overrides make of it, for each member that has any.
    pub(super) variants: BTreeMap<String, Result<Arc<Bundle>, String>>,
}

impl Bundle {
    /// With the member's overrides. The result knows nothing of other members.
    pub fn on(&self, member: &str) -> &Self {
        self.variants.get(member).and_then(|variant| variant.as_deref().ok()).unwrap_or(self)
    }

    /// Why the member's overrides cannot be applied.
    pub fn flaw_on(&self, member: &str) -> Option<&String> {
        self.variants.get(member)?.as_ref().err()
    }

    /// Every object that a copy holds or uses.
    pub fn keys(&self) -> impl Iterator<Item = &ObjectKey> {
        self.manifests.iter().map(|manifest| &manifest.key).chain(&self.expected)
    }

    pub fn holds(&self, key: &ObjectKey) -> bool {
        self.keys().any(|held| held == key)
    }

    /// The replicas of one whole copy.
    pub fn total(&self) -> i32 {
        self.replicas.unwrap_or_else(|| self.manifests.iter().filter_map(|manifest| manifest.replicas).sum())
    }

    pub fn autoscales(&self, workload: &ObjectKey) -> bool {
        self.manifests.iter().any(|manifest| manifest.scales.as_ref() == Some(workload))
    }
}

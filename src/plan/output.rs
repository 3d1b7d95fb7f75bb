//! What a plan asks for.

use super::Task;
use crate::{
    api::{EvictionTask, ObjectKey, Record, TaskStatus, Time, Version},
    workload::{Manifest, Pod, demand::Demand, preflight::Requirements},
};
use std::{collections::BTreeMap, sync::Arc};

#[derive(Debug, Default)]
pub struct Plan {
    /// The step on the hub that everything else waits for.
    pub decision: Option<HubWrite>,
    /// Hub writes that only inform, in order. They may wait behind decisions.
    pub reports: Vec<HubWrite>,
    /// By member. The stored record already allows them.
    pub errands: BTreeMap<String, Errand>,
    /// When to plan again if nothing changes first.
    pub wake: Option<Time>,
    /// The record is known not to be behind the members.
    pub verified: bool,
    /// The room that the binding's assignment takes.
    pub needs: Vec<Need>,
}

/// The replicas of one workload on one member.
#[derive(Clone, Debug)]
pub struct Need {
    pub member: String,
    pub workload: ObjectKey,
    pub demand: Arc<Demand>,
    pub replicas: i32,
    pub priority: i32,
}

impl Plan {
    pub(super) fn deciding(decision: HubWrite) -> Self {
        Self { decision: Some(decision), ..Self::default() }
    }
}

#[derive(Debug)]
pub enum HubWrite {
    AddFinalizer,
    RemoveFinalizer,
    /// Find out whether the binding's CRD or namespace is being deleted.
    CheckUninstall,
    Record(Box<Record>),
    CreateTask(Box<EvictionTask>),
    TaskStatus(Arc<Task>, Box<TaskStatus>),
    DeleteTask(Arc<Task>),
}

#[derive(Debug)]
pub enum Errand {
    /// In order, stopping at the first that fails.
    Write(Vec<Write>),
    /// The same as a dry run.
    Rehearse(Vec<Write>),
    Preflight(Box<Preflight>),
    /// Read these objects directly, because a watch can fall silent.
    Recheck(Vec<ObjectKey>),
    /// List the pods.
    Census,
    /// All are tried, whichever fail.
    Disrupt(Vec<Disruption>),
}

/// The checks of whether a member could run a copy. They stop at the first that fails.
#[derive(Debug)]
pub struct Preflight {
    /// Sent as a dry run.
    pub writes: Vec<Write>,
    pub requirements: Requirements,
}

#[derive(Debug)]
pub struct Disruption {
    pub pod: Arc<Pod>,
    pub treatment: Treatment,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Treatment {
    Evict,
    /// Make it the next that a scale-down removes.
    Cheapen,
    /// The same, if a dry run shows that its budget would allow an eviction.
    CheapenIfEvictable,
    /// Make its Job wait for it to terminate before replacing it. If this fails, the pod gets no other treatment.
    DelayJobReplacement,
    /// With its own grace period, and without asking its budget.
    Delete,
}

#[derive(Debug)]
pub enum Write {
    /// With no `over`, the object must not exist yet.
    Apply {
        manifest: Arc<Manifest>,
        replicas: Option<i32>,
        move_counter: i64,
        over: Option<Version>,
    },
    /// Stop a StatefulSet from taking its claims with it.
    RetainClaims(ObjectKey, Version),
    /// Set only the count.
    Scale(ObjectKey, Version, i32),
    Delete(ObjectKey, Version),
    /// Delete it in the background, so that what it owns outlasts its finalizers.
    Dismiss(ObjectKey, Version),
    /// Annotate a claim with its binding. With `add_owner`, make its Namespace an owner, which prevents a cascade.
    ProtectClaim {
        key: ObjectKey,
        version: Version,
        add_owner: bool,
    },
    /// Remove all of a claim's owners.
    OrphanClaim(ObjectKey, Version),
    SuspendCronJob(ObjectKey, Version),
    /// Set `spec.suspend` back to `suspend`, after recording the run at `last_schedule_time` as done.
    ResumeCronJob {
        key: ObjectKey,
        version: Version,
        suspend: bool,
        last_schedule_time: Option<Time>,
    },
}

impl Errand {
    /// The objects that it reads or writes.
    pub fn keys(&self) -> Vec<&ObjectKey> {
        match self {
            Self::Write(writes) | Self::Rehearse(writes) => writes.iter().map(Write::key).collect(),
            Self::Preflight(preflight) => preflight.writes.iter().map(Write::key).collect(),
            Self::Recheck(keys) => keys.iter().collect(),
            Self::Census | Self::Disrupt(_) => Vec::new(),
        }
    }
}

impl Write {
    pub fn key(&self) -> &ObjectKey {
        match self {
            Self::Apply { manifest, .. } => &manifest.key,
            Self::RetainClaims(key, _)
            | Self::Scale(key, ..)
            | Self::Delete(key, _)
            | Self::Dismiss(key, _)
            | Self::ProtectClaim { key, .. }
            | Self::OrphanClaim(key, _)
            | Self::SuspendCronJob(key, _)
            | Self::ResumeCronJob { key, .. } => key,
        }
    }
}

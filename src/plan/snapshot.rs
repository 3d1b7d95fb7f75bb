//! What a plan is made from.

use super::{Binding, Claims, DecodeError, Doom, Inventory, Pods, Task, Whereabouts, health::Health, room::Room};
use crate::{
    api::{MemberClusterSpec, ObjectKey, Scale, Time},
    workload::{Bundle, Node, Observed, Pod, Problem},
};
use chrono::TimeDelta;
use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

pub struct Input<'a> {
    pub now: Time,
    pub binding: &'a Binding,
    pub bundle: Result<&'a Bundle, &'a Problem>,
    /// The tasks that name this binding.
    pub tasks: &'a [Arc<Task>],
    /// Whether any task in the namespace has this name.
    pub task_exists: &'a dyn Fn(&str) -> bool,
    /// The same for bindings.
    pub binding_exists: &'a dyn Fn(&str) -> bool,
    pub fleet: &'a Fleet,
    pub memory: &'a Memory,
}

pub struct Fleet {
    pub members: BTreeMap<String, Member>,
    /// Those beyond the most that a hub connects to.
    pub surplus: BTreeSet<String>,
    pub claims: Claims,
    pub whereabouts: Whereabouts,
    /// By kind, from all members.
    pub scales: BTreeMap<String, Arc<Scale>>,
    pub failure_threshold: TimeDelta,
    pub started: Time,
    /// When the controller started or a MemberCluster was last deleted. A member that a record names and the hub
    /// lacks may be about to be applied again, so it gets the failure threshold from here.
    pub last_departure: Time,
}

pub struct Member {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    /// Every taint has its `time_added`.
    pub spec: MemberClusterSpec,
    pub health: Health,
    /// It is not connected, because the hub has too many members.
    pub surplus: bool,
    /// Set if its MemberCluster cannot be decoded.
    pub decode_error: Option<Arc<DecodeError>>,
    /// The UID of its `kube-system` namespace, once that has been read.
    pub cluster_uid: Option<String>,
    /// When it failed, or when it last came back. A blip does not count.
    pub since: Time,
    /// Its API server is answering, whatever the state of its nodes.
    pub reachable: bool,
    /// While an earlier leader's writes may still land: the take-over, or the member's return after it.
    pub inherited_at: Option<Time>,
    /// Since when it has had no ready worker node.
    pub nodeless_since: Option<Time>,
    /// Its allowed kinds.
    pub kinds: BTreeMap<String, KindState>,
    /// If it is confined, the state of each kind in each namespace.
    pub watches: BTreeMap<String, BTreeMap<String, KindState>>,
    /// They are all synced.
    pub in_sync: bool,
    /// Those of them that are custom kinds with a scale subresource.
    pub scales: BTreeMap<String, Scale>,
    /// Its objects have been listed at least once since the controller started.
    pub listed: bool,
    /// What was last seen there. It counts as current only for kinds that are synced.
    pub inventory: Inventory,
    /// For each object there that is not ours, by namespace: the binding that has lately read it, and when.
    pub lookouts: HashMap<(Arc<str>, ObjectKey), (Arc<str>, Time)>,
    pub nodes: BTreeMap<String, Arc<Node>>,
    pub pods: Pods,
    pub pod_sight: KindState,
    pub room: Room,
    /// By node. Absent while the nodes or pods are not synced.
    pub dooms: Option<BTreeMap<String, Doom>>,
}

impl Fleet {
    pub fn new(failure_threshold: TimeDelta, now: Time) -> Self {
        Self {
            members: BTreeMap::new(),
            surplus: BTreeSet::new(),
            claims: Claims::default(),
            whereabouts: Whereabouts::default(),
            scales: BTreeMap::new(),
            failure_threshold,
            started: now,
            last_departure: now,
        }
    }
}

impl Member {
    /// One that nothing has been heard from.
    pub fn new(name: &str, now: Time) -> Self {
        Self {
            name: name.into(),
            labels: BTreeMap::new(),
            spec: MemberClusterSpec::default(),
            health: Health::Connecting,
            surplus: false,
            decode_error: None,
            cluster_uid: None,
            since: now,
            reachable: false,
            inherited_at: None,
            nodeless_since: None,
            kinds: BTreeMap::new(),
            watches: BTreeMap::new(),
            in_sync: false,
            scales: BTreeMap::new(),
            listed: false,
            inventory: Inventory::default(),
            lookouts: HashMap::new(),
            nodes: BTreeMap::new(),
            pods: Pods::default(),
            pod_sight: KindState::Syncing,
            room: Room::default(),
            dooms: None,
        }
    }

    pub fn is_being_listed(&self) -> bool {
        !self.in_sync && self.kinds.values().any(|state| *state == KindState::Syncing)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum KindState {
    Syncing,
    Synced,
    Unavailable(String),
}

/// What the controller has learnt about one binding. All of it may be lost at any time.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    /// An earlier plan found that the record is not behind the members.
    pub verified: bool,
    /// The members whose count has been compared with the record since then.
    pub compared: BTreeSet<String>,
    /// The state of its CRD and namespace, if that was read after the last change to its hub objects.
    pub uninstalling: Option<super::DeletionScope>,
    /// Boxed, because a map with one entry has room for eleven.
    pub notes: BTreeMap<String, Box<Notes>>,
}

/// The outcomes of one binding's errands on one member.
#[derive(Clone, Debug, Default)]
pub struct Notes {
    /// A write is on its way.
    pub writing: bool,
    /// When a write last went unanswered. It may still land.
    pub unanswered_at: Option<Time>,
    pub trouble: Option<Trouble>,
    /// Objects that exist there and are not ours.
    pub foreign: BTreeMap<ObjectKey, Box<Observed>>,
    /// When the binding's objects were last read directly.
    pub checked_at: Option<Time>,
    /// When a dry run of its writes last passed.
    pub rehearsed_at: Option<Time>,
    pub preflight: Option<PreflightResult>,
    /// A list of the pods, begun after the binding's objects there last changed.
    pub census: Option<Census>,
}

#[derive(Clone, Debug)]
pub enum PreflightResult {
    Passed {
        at: Time,
    },
    Failed {
        at: Time,
        /// How many have failed in a row.
        attempts: u32,
        message: String,
        /// The member answered no, as opposed to not answering.
        refused: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Trouble {
    pub message: String,
    /// The member said no, so trying again soon will not help.
    pub refused: bool,
}

#[derive(Clone, Debug)]
pub struct Census {
    pub at: Time,
    /// How many were taken before it since the objects last changed.
    pub round: i32,
    pub pods: HashMap<ObjectKey, Vec<Pod>>,
}

//! What passes between the engine and the outside world.

use crate::{
    api::{Id, MemberClusterSpec, MemberStatus, ObjectKey, PolicyStatus, PropagationStatus, Scale, Scope},
    cluster::{Failure, Feed},
    hub::Written,
    member::{NamespaceListing, Outcome},
    plan::{
        Announcement, Binding, Errand, HubWrite, Registration, Task,
        health::Link,
        kills::{Kill, Policy, Step, Subject},
        propagation::{Deed, Place, Propagation},
    },
    workload::{HubObject, Node, Observed, Pod, Template},
};
use chrono::TimeDelta;
use std::{collections::HashSet, sync::Arc};

#[derive(Debug)]
pub enum Job {
    Hub {
        id: Id,
        binding: Option<Arc<Binding>>,
        write: HubWrite,
    },
    MemberStatus(Arc<Registration>, Box<MemberStatus>),
    /// Start a session with the member, in place of any that runs.
    Connect(String, Box<MemberClusterSpec>),
    Disconnect(String),
    Errand {
        member: String,
        id: Id,
        errand: Errand,
    },
    Census {
        member: String,
        namespace: Arc<str>,
        workloads: HashSet<ObjectKey>,
    },
    /// Report changes to the hub's objects of this kind.
    Follow(String),
    Fetch(Arc<str>, ObjectKey),
    Kill {
        member: String,
        subject: Subject,
        step: Step,
    },
    PolicyStatus(Arc<Policy>, Box<PolicyStatus>),
    Announce(Announcement),
    Deed(Place, Deed),
    PropagationStatus(Arc<Propagation>, Box<PropagationStatus>),
}

#[derive(Debug)]
pub enum Event {
    Bindings(Scope, Feed<Binding>),
    Propagations(Scope, Feed<Propagation>),
    Deed(Place, Result<Option<Box<Binding>>, Failure>),
    PropagationStatus(Id, Result<Box<Propagation>, Failure>),
    Tasks(Feed<Task>),
    Members(Feed<Registration>),
    Hub(Id, Result<Written, Failure>),
    MemberStatus(String, Result<Box<Registration>, Failure>),
    /// The member's watches have stopped.
    Disconnected(String),
    Link(String, Link),
    /// The member's name, and the UID of its `kube-system` namespace.
    ClusterUid(String, String),
    /// A member that had answered is declared unreachable, after this much silence.
    Silence(TimeDelta),
    Announced(Result<(), Failure>),
    Nodes(String, Feed<Node>),
    Pods(String, Feed<Pod>),
    Kills(Feed<Kill>),
    Policies(Feed<Policy>),
    Kill {
        member: String,
        subject: Subject,
        result: Result<Done, Failure>,
    },
    PolicyStatus(String, Result<Box<Policy>, Failure>),
    /// Where a kind keeps its count on a member.
    Scale(String, Arc<str>, Option<Scale>),
    Objects(String, Arc<str>, Feed<Observed>),
    /// The same from a confined member, by kind and namespace.
    ObjectsIn(String, Arc<str>, Arc<str>, Feed<Observed>),
    Errand {
        member: String,
        id: Id,
        outcome: Outcome,
    },
    Census {
        member: String,
        namespace: Arc<str>,
        listing: Result<NamespaceListing, Failure>,
    },
    Followed(String, Feed<Template>),
    Fetched(Arc<str>, ObjectKey, Result<(HubObject, Option<u64>), Failure>),
}

/// What a kill's step achieved.
#[derive(Debug)]
pub enum Done {
    Stored(Box<Kill>),
    Deleted(Arc<Kill>),
    Sent,
    Empty(bool),
    MachineEnded,
}

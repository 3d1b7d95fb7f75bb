//! What the checker is told. Each is a plain fact, from a pod ledger, a watch, an audit log or whoever makes the faults.

use lifeboat::api::{Id, ObjectKey, Record, ResourceBindingSpec, TaskStatus};
use std::{sync::Arc, time::Duration};

/// True time since the run began, whatever the controller's clock says.
pub type Moment = Duration;

#[derive(Debug)]
pub enum Observation {
    Binding(Binding),
    BindingGone(Id),
    Task(Task),
    TaskGone(Id),
    /// A MemberCluster, or its deletion.
    Member(String, Option<Member>),
    /// The hub has lost its state. What it holds instead follows, with the same moment.
    HubRestored,
    /// A pod's containers have started, or something about it has changed.
    Pod(Pod),
    /// By UID. A pod on a dead node has stopped, although its API server still lists it.
    PodStopped(String),
    /// An object that this hub did not make.
    Foreign {
        member: String,
        namespace: String,
        key: ObjectKey,
        present: bool,
    },
    /// A request of Lifeboat's has taken effect on a member.
    Write(Write),
    /// An object has left a member, directly or by cascade, and no user deleted it.
    Erased {
        member: String,
        key: ObjectKey,
    },
    /// Faults of one sort may overlap, so each beginning needs its own end.
    Fault {
        site: Site,
        fault: Fault,
        begins: bool,
    },
}

/// Replicas are judged for a binding whose one workload is an inline Deployment or StatefulSet with no autoscaler.
#[derive(Clone, Debug)]
pub struct Binding {
    pub id: Id,
    pub generation: i64,
    pub deleting: bool,
    pub spec: Arc<ResourceBindingSpec>,
    pub record: Arc<Record>,
}

#[derive(Clone, Debug)]
pub struct Task {
    pub id: Id,
    pub binding: String,
    pub from: String,
    pub generation: i64,
    pub status: Option<TaskStatus>,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub fenced: bool,
    pub maintenance: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub uid: String,
    pub member: String,
    pub node: String,
    /// Absent for a pod that is not this hub's.
    pub binding: Option<Id>,
    pub ready: bool,
    /// Once it is terminating, the grace period that it was given.
    pub grace_seconds: Option<i64>,
}

#[derive(Debug)]
pub struct Write {
    pub member: String,
    pub namespace: String,
    /// When it left the controller. Where that is not known, the moment of its effect is the stricter guess.
    pub sent: Moment,
    pub action: Action,
}

#[derive(Debug)]
pub enum Action {
    /// A create or an update, with the replica count that it leaves.
    Apply(ObjectKey, Option<i32>),
    Delete(ObjectKey),
    /// A change to a claim's annotations or owners.
    Annotate(ObjectKey),
    /// By UID, as is the next.
    Evict(String),
    DeletePod(String),
    Cordon(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Site {
    /// The hub, or the controller itself.
    Hub,
    Member(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// The controller cannot reach it, or is not running.
    Away,
    /// It refuses the credential.
    Denied,
    /// It refuses to store objects.
    Refusing,
    /// It stores workloads, and refuses their pods and a dry run of one.
    RefusingPods,
    /// It answers, but pods may not become ready there.
    Unfit,
    /// A watch is behind, or a request or its reply is held up.
    Lagging,
    /// A node has died, and the API server still shows its pods as ready.
    Unnoticed,
    NodesDown,
    /// This node's death has been announced, or has come.
    Doomed(String),
    /// The controller's clock was set back, and has not yet reached the time that it showed before.
    ClockBehind,
    /// Follows from [`Member::fenced`], so nobody need report it.
    Fenced,
}

use super::{Condition, ObjectKey, PurgeMode, Time, is_default};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// The record: every copy and move is written here before it is acted on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
// It has one writer and is written whole, so the API server need not track its fields one by one.
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Record {
    /// The generation that this status describes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed_generation: i64,
    /// Scheduled: every replica has a member. Ready: they are all up to date and available.
    /// Protected: the binding would recover by itself if any one of its members died now.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// The replicas assigned to all members together.
    #[serde(default)]
    pub replicas: i32,
    /// The copies in one line, for kubectl get.
    #[serde(default, skip_serializing_if = "is_default")]
    pub summary: String,
    /// The copies, one for each member that has or may have one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub clusters: Vec<Copy>,
    /// The moves under way. A finished one stays until its task shows the outcome.
    #[serde(default, skip_serializing_if = "is_default")]
    pub moves: Vec<Move>,
    /// Grows with each move or change of members. Copies carry it, so a lost record can be rebuilt from them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub move_counter: i64,
    /// The group of clusterAffinities that was last chosen.
    #[serde(default, skip_serializing_if = "is_default")]
    pub affinity_name: String,
    /// A hash of the placement that the copies follow. It differs from the spec's after an edit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub placement_digest: String,
    /// Members that a hand-made task emptied. They are used again only by a move or a placement edit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub vacated: BTreeSet<String>,
    /// The members that the placement names and that cannot take replicas, each with the reason. At most 100 are shown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rejected: BTreeMap<String, String>,
    /// The members that the placement does not name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unmatched: String,
    /// The last spec.rescheduleTriggeredAt that was followed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rescheduled_at: Option<Time>,
    /// The members on which the application has failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub setbacks: Vec<Setback>,
    /// The members on which a replacement under Immediately did not become ready.
    /// No running copy is removed for one of them until the workload or the placement is edited, or a move is requested again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed_targets: BTreeMap<String, FailedTarget>,
    /// For failback, the replicas that failures took from each member.
    #[serde(default, skip_serializing_if = "is_default")]
    pub displaced: BTreeMap<String, i32>,
    /// For failback, the members that are to get replicas back, and since when each has been usable.
    #[serde(default, skip_serializing_if = "is_default")]
    pub returning: BTreeMap<String, Time>,
    /// When the record was rebuilt from the members. Nothing is pruned for five minutes after that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rebuilt_at: Option<Time>,
    /// For a binding that a policy made: its own UID, once it has seen its template. A restored binding has another,
    /// so it is not deleted for a template that is restored after it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub template_seen_by: String,
}

/// A failure of the application on one member.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Setback {
    /// The member.
    pub member: String,
    /// When the move began. The cooldown counts from here.
    pub at: Time,
    /// A hash of the manifests that failed.
    pub edition: String,
    /// They have since been healthy elsewhere for the length of the cooldown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overcome: bool,
}

/// A replacement that did not become ready.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FailedTarget {
    /// A hash of the manifests that were tried.
    pub edition: String,
    /// The replicas that the member was to run.
    pub replicas: i32,
    /// The cause.
    pub message: String,
}

/// The binding's objects on one member.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Copy {
    /// The member.
    pub name: String,
    /// Active, Evicting or Retained.
    pub state: CopyState,
    /// The replicas assigned to it.
    pub replicas: i32,
    /// The replicas that it is told to run now, which differ from those assigned during a move.
    /// Absent until something may be sent to the member.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub granted_replicas: Option<i32>,
    /// The replicas seen to be available. Zero while the member cannot be seen.
    #[serde(default)]
    pub ready_replicas: i32,
    /// What the copy waits for, or what is unusual about it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
    /// The move counter that its objects carry.
    pub move_counter: i64,
    /// Every object that may be there, dependencies included.
    #[serde(default, skip_serializing_if = "is_default")]
    pub objects: BTreeSet<ObjectKey>,
    /// The last seen count of each workload that an autoscaler has scaled.
    #[serde(default, skip_serializing_if = "is_default")]
    pub autoscaled: BTreeMap<ObjectKey, Autoscaled>,
    /// How far each workload's count is changed for a local failover. Zero means that it is being put back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub extra: BTreeMap<ObjectKey, i32>,
    /// The Jobs that have started or finished. A finished Job is not created again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub jobs: BTreeMap<ObjectKey, JobRun>,
    /// Its pods have run here, so a member with no nodes has lost them and is not a standby that is still growing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_run: bool,
    /// Its health over time, for application failover and state preservation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vitals: Option<Vitals>,
    /// The values that a successor would be created with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preserved: Option<State>,
    /// The values that it was created with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inherited: Option<State>,
    /// What each object of a custom kind has said about itself. Its replacement is not ready before it says as much.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reports: BTreeMap<ObjectKey, Report>,
    /// The workloads through which each object of a custom kind runs pods.
    #[serde(default, skip_serializing_if = "is_default")]
    pub offspring: BTreeMap<ObjectKey, BTreeSet<ObjectKey>>,
    /// The UID of each PersistentVolumeClaim that the copy owns or mounts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub claims: BTreeMap<ObjectKey, String>,
    /// Under Immediately, since when this replacement has been allowed to start and is not ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub starting_since: Option<Time>,
    /// Replicas are returning here from a failed replacement. Taints and the placement do not evict them until they are ready.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restoring: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Vitals {
    /// A hash of the manifests that this is about.
    pub edition: String,
    /// When the copy was first seen with them.
    pub since: Time,
    /// The count at which they were last healthy. Absent while the copy is starting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub healthy_at_replicas: Option<i32>,
    /// Since when it has been unhealthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unhealthy_since: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct State {
    /// The member on which they were read.
    pub from: String,
    /// The values, by aliasLabelName.
    #[serde(default, skip_serializing_if = "is_default")]
    pub values: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Report {
    Status,
    ReadyCondition,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum CopyState {
    #[default]
    Active,
    Evicting,
    Retained,
}

/// A replica count that the member owns.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Autoscaled {
    /// The count.
    pub replicas: i32,
    /// The binding's own count at the time. With the autoscaler gone, the count stays until this is edited.
    pub declared: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum JobRun {
    Started,
    Finished,
}

/// Replicas leaving one member, or one of its nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Move {
    /// The source member.
    pub from: String,
    /// For a local failover, the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// For a local failover, the UID of each pod that must go, with its workload.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pods: BTreeMap<String, ObjectKey>,
    /// For a local failover, the count that each of those workloads had when it began.
    #[serde(default, skip_serializing_if = "is_default")]
    pub counts: BTreeMap<ObjectKey, i32>,
    /// For a local failover, since when the member's scheduler has had no room for a replacement.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_room_since: Option<Time>,
    /// Why the move began.
    pub reason: Reason,
    /// The purge mode in force.
    pub purge_mode: PurgeMode,
    /// The task that shows this move. Retiring a stand-in has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// That task's UID, once it has been seen. It tells a deleted task from one that is not made yet.
    #[serde(rename = "taskUID", skip_serializing_if = "Option::is_none")]
    pub task_uid: Option<String>,
    /// What the task asks for, kept here so that deleting the task releases nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub terms: Terms,
    /// The members that took replicas, and how many each took.
    #[serde(default, skip_serializing_if = "is_default")]
    pub to: BTreeMap<String, i32>,
    /// How many replicas leave.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replicas: i32,
    #[serde(flatten)]
    pub steps: Steps,
    /// Since when the old and new copies have both been seen. The purge delay counts from here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overlap_since: Option<Time>,
    /// The source was fenced during the move.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fenced: bool,
    /// Most members vanished together with the source, so it may be the hub that was cut off.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hub_suspected: bool,
    /// The source's recovery no longer cancels the move.
    #[serde(default, skip_serializing_if = "is_default")]
    pub committed: bool,
    /// The source was found to have volume claims after the move began, so it stays while volumes is Pinned.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pinned: bool,
    /// The source's preserved state, kept here because the source may be gone before its replacement starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preserved: Option<State>,
    /// How the move ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
}

/// The part of a task's spec that changes how its move goes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Terms {
    /// How many replicas to move. By default, the whole copy. Only a Divided Deployment moves in part.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub replicas: Option<i32>,
    /// Overrides the binding's purge mode, unless that is Immediately.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purge_mode: Option<PurgeMode>,
    /// Overrides the binding's grace period.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub grace_period_seconds: Option<i32>,
    /// True holds the old copy, as a gate for traffic. False releases it, also under Never.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suppress_deletion: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Steps {
    /// When the move was triggered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Time>,
    /// When its targets were chosen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduled_at: Option<Time>,
    /// When the replacement was first ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_at: Option<Time>,
    /// When the old copy's removal was decided.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removal_at: Option<Time>,
    /// When the old pods were seen to be gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gone_at: Option<Time>,
    /// When the move was completed or cancelled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Outcome {
    /// False if the move was cancelled.
    pub completed: bool,
    /// What happened.
    pub message: String,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::EnumIter,
    strum::IntoStaticStr,
    strum::EnumString,
)]
pub enum Reason {
    ApplicationFailure,
    ClusterFailure,
    ClusterTaint,
    Failback,
    Manual,
    NodePreemption,
    PlacementChange,
    StaleCopy,
    StandInRetired,
}

impl Record {
    /// For one that is kept. Copies and moves are large, and a list that has grown has room for four.
    pub fn compact(mut self) -> Self {
        self.clusters.shrink_to_fit();
        self.moves.shrink_to_fit();
        self
    }

    pub fn copy(&self, member: &str) -> Option<&Copy> {
        self.clusters.iter().find(|copy| copy.name == member)
    }

    pub fn copy_mut(&mut self, member: &str) -> Option<&mut Copy> {
        self.clusters.iter_mut().find(|copy| copy.name == member)
    }

    pub fn active(&self) -> impl Iterator<Item = &Copy> {
        self.clusters.iter().filter(|copy| copy.is_active())
    }

    /// The moves between members that are under way.
    pub fn open_moves(&self) -> impl Iterator<Item = &Move> {
        self.moves.iter().filter(|it| it.is_leaving_member())
    }

    /// Whether some replacement is still awaited.
    pub fn is_replacing(&self) -> bool {
        self.moves.iter().any(|it| it.outcome.is_none() && it.steps.ready_at.is_none())
    }

    pub fn is_failing_over_locally(&self) -> bool {
        self.moves.iter().any(|it| it.node.is_some() && it.outcome.is_none())
            || self.clusters.iter().any(|it| !it.extra.is_empty())
    }

    /// The position of the move that the member's present copy takes part in. There is at most one.
    pub fn move_from(&self, member: &str) -> Option<usize> {
        self.moves.iter().position(|it| it.from == member && it.is_leaving_member())
    }
}

impl Copy {
    pub fn is_active(&self) -> bool {
        self.state == CopyState::Active
    }

    /// Everything whose pods may be this copy's.
    pub fn lineage(&self) -> impl Iterator<Item = &ObjectKey> {
        self.objects.iter().chain(self.offspring.values().flatten())
    }
}

impl Move {
    pub fn is_leaving_member(&self) -> bool {
        self.outcome.is_none() && self.node.is_none()
    }

    /// Whether it was asked for once, unlike a move whose cause can be seen to stand.
    pub fn is_requested(&self) -> bool {
        matches!(self.reason, Reason::Manual | Reason::NodePreemption)
    }

    /// Whether its replicas have been given to other members. Until then the move is blocked.
    pub fn is_scheduled(&self) -> bool {
        self.steps.scheduled_at.is_some()
    }

    /// What holds back an unhealthy application must hold back no other move off its member.
    pub fn gives_way(&self) -> bool {
        self.reason == Reason::ApplicationFailure && !self.is_scheduled()
    }

    pub fn holds_old_copy(&self) -> bool {
        self.terms.suppress_deletion.unwrap_or(self.purge_mode == PurgeMode::Never)
    }
}

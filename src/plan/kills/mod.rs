//! The kills of one member's nodes.
//!
//! `calendar` makes a NodeKill for each sign and each policy's nodes. `turns` says when a policy's kill may begin.
//! `progress` takes each kill through its phases, and `drain` empties the node. Bindings see only the resulting
//! [`Doom`]s, and move their own pods. As with bindings, each step is in the kill's status before it is taken.

mod calendar;
mod drain;
mod inputs;
mod progress;
mod turns;

pub use inputs::{blocker, sight};

use super::{DecodeError, Disruption, Doom, Member, Treatment, Trouble, health::Health, listed, timetable::Rules};
use crate::{
    api::{
        Id, KillClass, KillPhase, KillStatus, NodeKill, NodeKillSpec, PolicyStatus, PreemptibleNodePolicySpec, Time,
        Verdict, Version,
    },
    workload::{Node, Pod, PodClass},
};
use chrono::TimeDelta;
use std::{
    cell::Cell,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

#[derive(Clone, Debug)]
pub struct Kill {
    pub name: String,
    pub version: Version,
    pub generation: i64,
    pub spec: NodeKillSpec,
    pub status: KillStatus,
    pub decode_error: Option<Arc<DecodeError>>,
}

impl Kill {
    fn is_open(&self) -> bool {
        !self.status.phase.is_finished()
    }

    fn instance(&self) -> Option<&String> {
        self.spec.instance.as_ref().or(self.status.instance.as_ref())
    }

    /// Whether this very machine is meant. A kill that was made by hand means whichever has the name when it is seen.
    fn is_for(&self, node: &Node) -> bool {
        self.spec.node == node.name && self.instance().is_none_or(|instance| *instance == node.instance)
    }
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub name: String,
    pub version: Version,
    pub generation: i64,
    pub spec: PreemptibleNodePolicySpec,
    pub rules: Result<Rules, String>,
    pub status: PolicyStatus,
    pub decode_error: Option<Arc<DecodeError>>,
}

/// What one member adds to a policy's status.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Coverage {
    pub nodes: i32,
    pub unplaced: Vec<String>,
}

impl Policy {
    fn selects(&self, member: &Member, node: &Node) -> bool {
        let selector = self.spec.node_selector.as_ref();
        self.spec
            .cluster_affinity
            .as_ref()
            .is_none_or(|affinity| affinity.matches(&member.name, &member.labels, &member.spec))
            && selector.map_or(node.is_preemptible(), |selector| selector.matches(&node.labels))
            && !node.control_plane
    }

    pub fn next_status<'c>(&self, coverage: impl Iterator<Item = &'c Coverage> + Clone, now: Time) -> PolicyStatus {
        if let Some(error) = &self.decode_error {
            let conditions = error.build_conditions(&["Ready"], &self.status.conditions, self.generation, now);
            return PolicyStatus { conditions, ..self.status.clone() };
        }
        let unplaced = listed(coverage.clone().flat_map(|it| &it.unplaced), ", ");
        let nodes = coverage.map(|it| it.nodes).sum();
        let ready = match &self.rules {
            Err(why) => Verdict::no("Invalid", why),
            Ok(_) if !unplaced.is_empty() => Verdict::no(
                "DoesNotFit",
                format!(
                    "the windows and the gap leave no time in range for {unplaced}: widen the windows or the age range, or shorten minGap"
                ),
            ),
            Ok(_) => Verdict::yes("Planned", format!("it selects {nodes} nodes, and each has a time")),
        };
        let conditions = vec![ready.dated("Ready", &self.status.conditions, self.generation, now)];
        PolicyStatus { observed_generation: self.generation, nodes, conditions }
    }
}

/// What a step is about. Only one step on each is under way at a time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    Cordon(String),
    /// A NodeKill on the hub.
    Record(String),
    /// A kill's work on the member or the cloud.
    Work(String),
    Placeholders,
}

#[derive(Debug)]
pub enum Step {
    Create(Box<NodeKill>),
    Status(Arc<Kill>, Box<KillStatus>),
    Delete(Arc<Kill>),
    Cordon(Arc<Node>, bool),
    /// Make a placeholder for each of these pods.
    MakeRoom(Arc<Kill>, Vec<Arc<Pod>>),
    Disrupt(Vec<Disruption>),
    /// List the node's pods, because a watch can fall silent.
    Recount(String),
    EndMachine(Arc<Kill>),
    DeleteNode(Arc<Node>),
}

impl Step {
    /// Bookkeeping that no pod waits for.
    pub fn is_routine(&self) -> bool {
        match self {
            Self::Create(kill) => kill.spec.class != KillClass::Deadline,
            Self::Status(_, status) => status.started_at.is_none(),
            step => matches!(step, Self::Delete(_)),
        }
    }
}

/// The outcome of the last step on a subject.
#[derive(Clone, Debug, Default)]
pub struct Memo {
    pub busy: bool,
    pub trouble: Option<Trouble>,
    /// When a list last showed no pod that would have to leave.
    pub empty_at: Option<Time>,
    pub machine_ended: bool,
}

pub struct KillInput<'a> {
    pub now: Time,
    pub name: &'a str,
    /// Present only while its nodes and pods are synced.
    pub member: Option<&'a Member>,
    /// Why it is not, unless that will soon be settled.
    pub blindness: Option<String>,
    pub kills: &'a BTreeMap<String, Arc<Kill>>,
    /// By name. The first that selects a node governs it.
    pub policies: &'a [Arc<Policy>],
    pub memos: &'a HashMap<Subject, Memo>,
    pub binding_exists: &'a dyn Fn(&Id) -> bool,
    /// What holds up a binding's task off a node.
    pub blocker: &'a dyn Fn(&Id, &str) -> Option<String>,
    /// How long before a scheduled kill its failover begins.
    pub lead: TimeDelta,
}

#[derive(Debug, Default)]
pub struct KillPlan {
    pub steps: BTreeMap<Subject, Step>,
    pub dooms: BTreeMap<String, Doom>,
    /// By policy.
    pub coverage: BTreeMap<String, Coverage>,
    pub wake: Option<Time>,
}

struct KillPlanner<'a> {
    input: &'a KillInput<'a>,
    member: &'a Member,
    now: Time,
    by_node: HashMap<&'a str, Vec<&'a Arc<Kill>>>,
    plan: KillPlan,
    wake: Cell<Option<Time>>,
}

pub fn plan_kills(input: &KillInput) -> KillPlan {
    let Some(member) = input.member.filter(|member| member.health == Health::Ready) else {
        return progress::without_member(input);
    };
    let mut by_node: HashMap<_, Vec<_>> = HashMap::new();
    input.kills.values().for_each(|kill| by_node.entry(kill.spec.node.as_str()).or_default().push(kill));
    let mut planner =
        KillPlanner { input, member, now: input.now, by_node, plan: KillPlan::default(), wake: Cell::new(None) };
    planner.advance_kills();
    planner.keep_calendar();
    planner.tidy();
    planner.plan.steps.extend(progress::report_undecodable_kills(input));
    KillPlan { wake: planner.wake.get(), ..planner.plan }
}

impl<'a> KillPlanner<'a> {
    fn has_passed(&self, time: Time) -> bool {
        super::has_passed(&self.wake, time, self.now)
    }

    fn kills_named(&self, node: &str) -> impl Iterator<Item = &'a Arc<Kill>> + use<'_, 'a> {
        self.by_node.get(node).into_iter().flatten().copied()
    }

    fn open_kills_of<'s>(&'s self, node: &'s Node) -> impl Iterator<Item = &'a Arc<Kill>> + use<'s, 'a> {
        self.kills_named(&node.name).filter(|kill| kill.is_open() && kill.is_for(node))
    }

    fn policy_of(&self, node: &Node) -> Option<&'a Policy> {
        self.input.policies.iter().find(|policy| policy.selects(self.member, node)).map(Arc::as_ref)
    }

    /// An undecodable policy that governs the node or, since its selectors are unknown, may do so.
    fn find_undecodable_policy(&self, node: &Node) -> Option<&'a Policy> {
        let first = self.input.policies.iter().find(|it| it.decode_error.is_some() || it.selects(self.member, node));
        first.filter(|policy| policy.decode_error.is_some()).map(Arc::as_ref)
    }

    fn memo(&self, subject: &Subject) -> Memo {
        self.input.memos.get(subject).cloned().unwrap_or_default()
    }

    /// A new VM under an old Node is as old as its predecessor's death.
    fn birth(&self, node: &Node) -> Time {
        let predecessors = self.kills_named(&node.name).filter(|kill| !kill.is_for(node));
        predecessors
            .map(|kill| kill.status.gone_at.or(kill.status.finished_at).unwrap_or(self.now))
            .fold(node.created, Time::max)
    }

    fn limit(&self, node: &Node) -> Option<Time> {
        node.lifetime().map(|lifetime| self.birth(node) + lifetime)
    }

    /// Keeps cordons and placeholders in line with the stored kills, so none outlives its kill, even a deleted one.
    fn tidy(&mut self) {
        for node in self.member.nodes.values().filter(|node| !node.vanished) {
            // The undecodable field may be the kill's `status.startedAt`, which is what keeps the cordon.
            if node.cordoned && self.open_kills_of(node).any(|kill| kill.decode_error.is_some()) {
                continue;
            }
            let wanted = self.open_kills_of(node).any(|kill| kill.status.started_at.is_some());
            if (wanted && !node.cordoned) || (!wanted && node.marked) {
                self.plan.steps.insert(Subject::Cordon(node.name.clone()), Step::Cordon(node.clone(), wanted));
            }
        }
        let in_use = |pod: &Pod| match &pod.class {
            PodClass::Placeholder(kill) => self
                .input
                .kills
                .get(kill)
                .is_some_and(|it| it.status.phase == KillPhase::MakingRoom || it.decode_error.is_some()),
            _ => true,
        };
        let spent = self.member.pods.placeholders().filter(|pod| !in_use(pod) && !pod.terminating);
        let spent: Vec<_> = spent.map(|pod| Disruption { pod: pod.clone(), treatment: Treatment::Delete }).collect();
        self.plan.steps.extend((!spent.is_empty()).then_some((Subject::Placeholders, Step::Disrupt(spent))));
    }
}

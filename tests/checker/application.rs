//! Everything that was observed of one binding.

use super::{Action, Binding, Moment, Pod, Task, Write};
use lifeboat::{
    api::{Id, ObjectKey, PurgeMode, Record, SchedulingType},
    workload::{Manifest, kind},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// What a spec asks for.
#[derive(Default)]
pub struct Wish {
    pub workload: Option<ObjectKey>,
    pub uses: BTreeSet<ObjectKey>,
    pub total: i32,
    pub exclusive: bool,
    /// Each member runs the whole count.
    pub duplicated: bool,
    pub surges: bool,
    pub grace_seconds: i64,
    pub min_available: i32,
}

impl Wish {
    fn of(binding: &Binding) -> Self {
        let (spec, directives) = (&binding.spec, &binding.spec.directives);
        let of_kind = |kind: &str| spec.manifests.iter().find(|it| it["kind"] == kind);
        let Some(workload) = of_kind("Deployment").or(of_kind("StatefulSet")) else { return Self::default() };
        let Ok(manifest) = Manifest::new(workload.clone(), &binding.id.namespace) else { return Self::default() };
        let exclusive = directives.failover.purge_mode == PurgeMode::Immediately;
        let scheduling = directives.placement.replica_scheduling.as_ref().map(|it| it.replica_scheduling_type);
        let budget = of_kind("PodDisruptionBudget").and_then(|it| it["spec"]["minAvailable"].as_i64());
        Self {
            total: spec.replicas.or(manifest.replicas).unwrap_or(0),
            exclusive,
            duplicated: scheduling.map_or(!exclusive, |it| it == SchedulingType::Duplicated),
            surges: manifest.key.kind() == kind::DEPLOYMENT && manifest.surges,
            grace_seconds: workload["spec"]["template"]["spec"]["terminationGracePeriodSeconds"].as_i64().unwrap_or(30),
            min_available: budget.unwrap_or(0) as i32,
            workload: Some(manifest.key),
            uses: manifest.uses,
        }
    }
}

/// The binding as the hub stored it from `at` on.
pub struct State {
    pub at: Moment,
    pub binding: Binding,
    pub wish: Arc<Wish>,
}

/// The workload on one member.
#[derive(Default)]
pub struct Placed {
    /// Absent once it is deleted.
    pub wanted: Option<i32>,
    pub created: Moment,
    pub written: Moment,
    /// When that write left the controller.
    pub sent: Moment,
    /// Its create landed when no controller could still expect it.
    pub straggler: bool,
    /// It is from before its member's fence.
    pub fenced: bool,
}

/// A spell in which one pod served.
pub struct Stint {
    pub uid: String,
    pub member: String,
    pub node: String,
    pub from: Moment,
    pub until: Option<Moment>,
    /// It ended by a fault, not by a deletion.
    pub lost: bool,
}

pub struct Application {
    pub id: Id,
    pub exists: bool,
    states: Vec<State>,
    pub edited: Moment,
    /// With when each was last stored.
    pub tasks: BTreeMap<Id, (Moment, Task)>,
    pub task_deleted: Moment,
    pub placed: BTreeMap<String, Placed>,
    pub pods: BTreeMap<String, Pod>,
    pub pods_changed: Moment,
    pub stints: Vec<Stint>,
    pub restored: Option<Moment>,
    /// The last member from which the workload was deleted while it served, and when.
    pub last_source: Option<(String, Moment)>,
    /// The spells in which the members ran just what the spec asked for.
    rests: Vec<(Moment, Option<Moment>)>,
}

impl Application {
    pub fn new(id: &Id) -> Self {
        Self {
            id: id.clone(),
            exists: false,
            states: Vec::new(),
            edited: Moment::ZERO,
            tasks: BTreeMap::new(),
            task_deleted: Moment::ZERO,
            placed: BTreeMap::new(),
            pods: BTreeMap::new(),
            pods_changed: Moment::ZERO,
            stints: Vec::new(),
            restored: None,
            last_source: None,
            rests: Vec::new(),
        }
    }

    pub fn current(&self) -> Option<&State> {
        self.states.last()
    }

    pub fn workload(&self) -> Option<&ObjectKey> {
        self.states.iter().rev().find_map(|state| state.wish.workload.as_ref())
    }

    /// The states that were in force at some time in this span.
    pub fn between(&self, from: Moment, to: Moment) -> &[State] {
        let first = self.states.partition_point(|state| state.at < from).saturating_sub(1);
        &self.states[first..self.states.partition_point(|state| state.at <= to).max(first)]
    }

    /// Since when every record has passed the test.
    pub fn unchanged_since(&self, test: impl Fn(&Record) -> bool) -> Option<Moment> {
        self.states.iter().rev().take_while(|state| test(&state.binding.record)).last().map(|state| state.at)
    }

    /// The states from the last rest before `from` until `to`. The members may still show the effects of any of them.
    pub fn unsettled(&self, from: Moment, to: Moment) -> &[State] {
        let spell = self.rests.iter().rfind(|(began, _)| *began <= from);
        self.between(spell.map_or(Moment::ZERO, |(_, end)| end.unwrap_or(from).min(from)), to)
    }

    pub fn wanted(&self, member: &str) -> Option<i32> {
        self.placed.get(member)?.wanted
    }

    pub fn running(&self, member: &str) -> i32 {
        self.pods.values().filter(|pod| pod.member == member).count() as i32
    }

    pub fn serving(&self, member: &str) -> i32 {
        self.pods.values().filter(|pod| pod.member == member && serves(pod)).count() as i32
    }

    /// How many pods on the member have a stint that passes the test.
    pub fn count_stints(&self, member: &str, test: impl Fn(&Stint) -> bool) -> i32 {
        let stints = self.stints.iter().filter(|stint| stint.member == member && test(stint));
        stints.map(|stint| &stint.uid).collect::<BTreeSet<_>>().len() as i32
    }

    pub fn is_being_restored(&self, now: Moment) -> bool {
        self.restored == Some(now)
    }

    pub fn restored(&mut self, now: Moment) {
        self.restored = Some(now);
    }

    pub fn stored(&mut self, binding: Binding, now: Moment) {
        let same = self.current().filter(|it| Arc::ptr_eq(&it.binding.spec, &binding.spec));
        let wish = same.map_or_else(|| Arc::new(Wish::of(&binding)), |it| it.wish.clone());
        if !self.exists || self.current().is_none_or(|it| it.binding.generation != binding.generation) {
            self.edited = now;
        }
        self.exists = true;
        self.states.push(State { at: now, binding, wish });
        self.note_rest(now);
    }

    pub fn task_gone(&mut self, id: &Id, now: Moment) {
        if self.tasks.remove(id).is_some() {
            self.task_deleted = now;
        }
    }

    pub fn fenced(&mut self, member: &str) {
        self.placed.get_mut(member).into_iter().for_each(|placed| placed.fenced = true);
    }

    pub fn written(&mut self, write: &Write, straggler: bool, fenced: bool, now: Moment) {
        if matches!(write.action, Action::Delete(_))
            && self.wanted(&write.member).is_some_and(|count| count > 0 && self.serving(&write.member) >= count)
        {
            self.last_source = Some((write.member.clone(), now));
        }
        let placed = self.placed.entry(write.member.clone()).or_default();
        match write.action {
            Action::Apply(_, wanted) if placed.wanted.is_none() => {
                *placed = Placed { wanted, created: now, written: now, sent: write.sent, straggler, fenced }
            }
            Action::Apply(_, wanted) => (placed.wanted, placed.written, placed.sent) = (wanted, now, write.sent),
            Action::Delete(_) => (placed.wanted, placed.written) = (None, now),
            _ => {}
        }
        self.note_rest(now);
    }

    pub fn pod_changed(&mut self, pod: &Pod, now: Moment) {
        let served = self.pods.insert(pod.uid.clone(), pod.clone()).is_some_and(|it| serves(&it));
        if serves(pod) && !served {
            let (uid, member, node) = (pod.uid.clone(), pod.member.clone(), pod.node.clone());
            self.stints.push(Stint { uid, member, node, from: now, until: None, lost: false });
        } else if !serves(pod) {
            self.end_stint(&pod.uid, pod.grace_seconds.is_none(), now);
        }
        self.pods_changed = now;
        self.note_rest(now);
    }

    pub fn pod_stopped(&mut self, uid: &str, now: Moment) {
        self.pods.remove(uid);
        self.end_stint(uid, true, now);
        self.pods_changed = now;
        self.note_rest(now);
    }

    fn end_stint(&mut self, uid: &str, lost: bool, now: Moment) {
        if let Some(stint) = self.stints.iter_mut().rfind(|stint| stint.until.is_none() && stint.uid == uid) {
            (stint.until, stint.lost) = (Some(now), lost);
        }
    }

    fn note_rest(&mut self, now: Moment) {
        let resting = self.is_at_rest();
        match self.rests.last_mut() {
            Some((_, end @ None)) => *end = (!resting).then_some(now),
            _ => self.rests.extend(resting.then_some((now, None))),
        }
    }

    fn is_at_rest(&self) -> bool {
        let Some(State { binding, wish, .. }) = self.current() else { return false };
        let record = &binding.record;
        let fits = |count: i32| count <= wish.total || wish.duplicated;
        let placed = self.placed.values().filter_map(|placed| placed.wanted).sum();
        record.observed_generation == binding.generation
            && fits(record.replicas)
            && (!wish.exclusive || (fits(placed) && fits(self.pods.len() as i32)))
            && record.clusters.iter().all(|copy| copy.extra.is_empty())
            && record.active().all(|copy| {
                copy.replicas <= wish.total
                    && self.wanted(&copy.name) == Some(copy.replicas)
                    && self.running(&copy.name) <= copy.replicas
            })
    }
}

pub fn serves(pod: &Pod) -> bool {
    pod.ready && pod.grace_seconds.is_none()
}

/// The replicas that users took away in these states.
pub fn shed(states: &[State]) -> i32 {
    let count = |state: &State| if state.binding.deleting { 0 } else { state.wish.total };
    states.windows(2).map(|pair| (count(&pair[0]) - count(&pair[1])).max(0)).sum()
}

//! The controller's state, and whose turn it is.

use super::{
    Event, Job, Role,
    bindings::Slot,
    errands::Traffic,
    kills::Docket,
    lane::{Lane, Rush, WIDTH},
    members::Watched,
    metrics::Timings,
    mirror::{Mirror, Scoped},
    propagation::Propagator,
    queue::Queue,
    templates::Templates,
};
use crate::{
    api::{Id, Time},
    plan::{
        Binding, Fleet, Herald, KindState, Member, Registration, Task,
        health::Health,
        kills::{Kill, Policy},
    },
};
use chrono::TimeDelta;
use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
};

/// Plans per step, so that the first writes of a mass move leave before the last binding is looked at.
const BATCH: usize = 64;
const TRICKLE: TimeDelta = TimeDelta::milliseconds(100);
const TICK: TimeDelta = TimeDelta::seconds(1);
/// Every binding is planned again this often, in case a signal was missed. That costs no request.
const RESYNC: TimeDelta = TimeDelta::seconds(60);

pub struct Engine {
    pub(super) now: Time,
    pub(super) role: Role,
    pub(super) fleet: Fleet,
    pub(super) bindings: Scoped<Binding>,
    pub(super) propagator: Propagator,
    pub(super) tasks: Mirror<Task>,
    pub(super) registrations: Mirror<Registration>,
    pub(super) kills: Mirror<Kill>,
    pub(super) policies: Mirror<Policy>,
    pub(super) policies_in_writing: BTreeSet<String>,
    pub(super) dockets: BTreeMap<String, Docket>,
    /// How long before a scheduled kill its failover begins.
    pub(super) lead: TimeDelta,
    pub(super) templates: Templates,
    pub(super) slots: HashMap<Id, Box<Slot>>,
    pub(super) watched: BTreeMap<String, Watched>,
    /// By member. It outlives the member until its errands have returned.
    pub(super) traffic: BTreeMap<String, Traffic>,
    pub(super) stale: Queue,
    /// Their move has just been recorded. Acting on it must not wait for a first look at thousands of others.
    pub(super) recorded: Queue,
    /// Every binding is to be planned again, those with a copy on one of these members first.
    upheaval: Option<BTreeSet<String>>,
    pub(super) decisions: Lane,
    pub(super) reports: Lane,
    pub(super) rush: Rush,
    pub(super) last_report: Time,
    pub(super) herald: Herald,
    pub(super) timings: Timings,
    /// A member that joins or returns later must not make the controller unready.
    pub(super) has_been_warm: bool,
    /// Every binding has had a plan since this controller began to lead, and so holds its room.
    pub(super) holds_all_room: bool,
    pub(super) alarms: BTreeSet<(Time, Id)>,
    pub(super) jobs: Vec<Job>,
    next_tick: Time,
    next_resync: Time,
}

impl Engine {
    pub fn new(failure_threshold: TimeDelta, lead: TimeDelta, now: Time) -> Self {
        Self {
            now,
            role: Role::Leader,
            fleet: Fleet::new(failure_threshold, now),
            bindings: Scoped::default(),
            propagator: Propagator::default(),
            tasks: Mirror::default(),
            registrations: Mirror::default(),
            kills: Mirror::default(),
            policies: Mirror::default(),
            policies_in_writing: BTreeSet::new(),
            dockets: BTreeMap::new(),
            lead,
            templates: Templates::default(),
            slots: HashMap::new(),
            watched: BTreeMap::new(),
            traffic: BTreeMap::new(),
            stale: Queue::default(),
            recorded: Queue::default(),
            upheaval: None,
            decisions: Lane::default(),
            reports: Lane::default(),
            rush: Rush::default(),
            last_report: now,
            herald: Herald::default(),
            timings: Timings::default(),
            has_been_warm: false,
            holds_all_room: false,
            alarms: BTreeSet::new(),
            jobs: Vec::new(),
            next_tick: now,
            next_resync: now + RESYNC,
        }
    }

    /// Nothing is planned without this: a missed edit could be the one that holds a copy.
    pub fn is_synced(&self) -> bool {
        self.bindings.synced() && self.tasks.synced && self.registrations.synced
    }

    /// Whether it has read all that can be read, and so could take over at once.
    pub fn is_warm(&self) -> bool {
        let is_read = |it: &Member| {
            it.health != Health::Connecting && (!it.reachable || (it.listed && it.pod_sight != KindState::Syncing))
        };
        let has_policies = self.kills.synced && self.policies.synced && self.propagator.policies.synced();
        self.is_synced() && has_policies && self.fleet.members.values().all(is_read) && self.templates.are_read()
    }

    pub fn handle(&mut self, event: Event, now: Time) {
        self.now = now;
        match event {
            Event::Bindings(scope, feed) => self.bindings_fed(scope, feed),
            Event::Propagations(scope, feed) => {
                self.propagator.policies.feed(scope, feed).into_iter().for_each(|it| self.propagation_changed(it))
            }
            Event::Deed(place, result) => self.deed_returned(place, result),
            Event::PropagationStatus(id, result) => self.propagation_status_written(&id, result),
            Event::Scale(name, kind, scale) => self.scale_found(&name, &kind, scale),
            Event::Tasks(feed) => self.tasks.feed(feed).into_iter().for_each(|change| self.task_changed(change)),
            Event::Members(feed) => self.members_fed(feed),
            Event::Hub(id, result) => self.hub_replied(&id, result),
            Event::MemberStatus(name, result) => self.member_status_written(&name, result),
            Event::Disconnected(name) => self.disconnected(&name),
            Event::Link(name, link) => self.reconsider(&name, |watched, _| watched.link = link),
            Event::ClusterUid(name, uid) => self.reconsider(&name, |_, member| member.cluster_uid = Some(uid)),
            Event::Silence(length) if self.role == Role::Leader => self.timings.detected(length),
            Event::Silence(_) | Event::Announced(Ok(())) => {}
            Event::Announced(Err(failure)) => tracing::warn!("cannot write an Event: {failure}"),
            Event::Nodes(name, feed) => self.nodes_fed(&name, feed),
            Event::Pods(name, feed) => self.pods_fed(&name, feed),
            Event::Kills(feed) => self.kills.feed(feed).into_iter().for_each(|change| self.kill_changed(change)),
            Event::Policies(feed) => {
                self.policies.feed(feed).into_iter().for_each(|change| self.policy_changed(change))
            }
            Event::Kill { member, subject, result } => self.step_returned(&member, &subject, result),
            Event::PolicyStatus(name, result) => self.policy_status_written(&name, result),
            Event::Objects(name, kind, feed) => self.objects_fed(&name, &kind, feed),
            Event::ObjectsIn(name, kind, namespace, feed) => self.namespace_fed(&name, &kind, &namespace, feed),
            Event::Errand { member, id, outcome } => self.errand_returned(&member, &id, outcome),
            Event::Census { member, namespace, listing } => self.census_returned(&member, &namespace, listing),
            Event::Followed(kind, feed) => self.templates_fed(&kind, feed),
            Event::Fetched(namespace, key, result) => {
                for id in self.templates.fetched((namespace, key), result, now, &mut self.jobs) {
                    self.rebundle(&id);
                }
            }
        }
    }

    /// Plans what is due. Returns the jobs to start, and when to step again if no event comes first.
    pub fn step(&mut self, now: Time) -> (Vec<Job>, Time) {
        self.now = now;
        self.fleet.members.values_mut().for_each(|member| member.room.refresh(&member.nodes));
        let ticks = now >= self.next_tick || now < self.next_tick - TICK;
        if ticks {
            self.next_tick = now + TICK;
            self.templates.retry(now - TICK, &mut self.jobs);
            self.tick_members();
        }
        let mut next = self.judge_members().map_or(self.next_tick, |due| due.min(self.next_tick));
        self.has_been_warm = self.has_been_warm || self.is_warm();
        if self.role != Role::Leader {
            self.stand_by();
        } else if self.is_synced() {
            if now >= self.next_resync {
                self.next_resync = now + RESYNC;
                self.wake_all(None);
                self.dockets.values_mut().for_each(|docket| docket.stale = true);
            }
            self.report_members();
            // Trouble with these two kinds must not stop failover between members.
            if self.kills.synced && self.policies.synced {
                next = self.review_kills().map_or(next, |due| due.min(next));
            }
            self.line_up();
            let more_templates = self.review_templates(BATCH);
            if ticks {
                self.report_propagations();
                self.jobs.extend(self.herald.sums(now).into_iter().map(Job::Announce));
            }
            let visited = (0..BATCH).map_while(|_| self.next_in_line().map(|id| self.visit(&id))).count();
            self.holds_all_room = self.holds_all_room || (visited < BATCH && self.templates.are_read());
            self.start_censuses();
            let alarms = [
                self.alarms.first().map(|(due, _)| *due),
                self.propagator.alarms.first().map(|(due, _)| *due),
                self.reports.is_backed_up().then_some(now + TRICKLE),
            ];
            next = if visited == BATCH || more_templates {
                now
            } else {
                alarms.into_iter().flatten().fold(next, Time::min)
            };
        }
        (std::mem::take(&mut self.jobs), next)
    }

    fn next_in_line(&mut self) -> Option<Id> {
        self.reports.width = self.report_width();
        (self.traffic.values_mut().find_map(|traffic| traffic.next(&self.decisions)))
            .or_else(|| self.recorded.pop().inspect(|id| self.stale.remove(id)))
            .or_else(|| self.decisions.next())
            .or_else(|| self.stale.pop())
            .or_else(|| self.reports.next())
    }

    /// While decisions crowd in, reports only trickle, because the hub's API server is what limits a mass move.
    fn report_width(&self) -> usize {
        match self.decisions.is_backed_up() || self.rush.is_on(self.now) {
            false => WIDTH / 2,
            true => usize::from((self.now - self.last_report).abs() >= TRICKLE),
        }
    }

    /// Plans every binding again, those with a copy on `first` before the others.
    pub(super) fn wake_all(&mut self, first: Option<&str>) {
        self.upheaval.get_or_insert_default().extend(first.map(String::from));
    }

    /// Queues the bindings whose time has come. The order decides which of them get the room.
    fn line_up(&mut self) {
        let mut due = Vec::new();
        while let Some((_, id)) = self.alarms.first().filter(|(due, _)| *due <= self.now).cloned() {
            self.alarms.pop_first();
            due.push(id);
        }
        let upheaval = self.upheaval.take();
        if upheaval.is_some() {
            // Those that wait already must not come before a more important one.
            due.extend(self.traffic.values_mut().flat_map(Traffic::drain));
            due.extend([&mut self.decisions, &mut self.reports].into_iter().flat_map(Lane::drain));
            due.extend([&mut self.recorded, &mut self.stale].into_iter().flat_map(Queue::drain));
            due.extend(self.bindings.values().map(|binding| binding.id.clone()));
        }
        let is_hit = |id: &Id| {
            let mut copies = self.bindings.get(id).into_iter().flat_map(|binding| &binding.record.clusters);
            let has_failed = |name| self.fleet.members.get(name).is_some_and(|member| member.health.is_failed());
            copies.any(|copy| {
                upheaval.as_ref().is_some_and(|it| it.contains(&copy.name))
                    || (copy.is_active() && has_failed(&copy.name))
            })
        };
        due.sort_by_cached_key(|id| (!is_hit(id), Reverse(self.slots.get(id).map(|slot| slot.priority())), id.clone()));
        due.iter().for_each(|id| self.stale.push(id));
    }
}

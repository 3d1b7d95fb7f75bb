//! True time, and the loop that jumps from one thing that is due to the next.

use crate::{
    checker::{Checker, Fault, Moment, Observation, Site},
    hub::{Hub, Kind},
    member::Member,
    network::{Call, Reply, Request},
    specs, trace,
    watches::Line,
};
use chrono::TimeDelta;
use fastrand::Rng;
use lifeboat::{
    api::Time,
    control::{Engine, Event},
};
use serde_json::{Value, json};
use std::{collections::BTreeMap, time::Duration};

pub const NAMESPACE: &str = "shop";
pub const HUB_ID: &str = "ours";
pub const HUB: &str = "hub";
pub const MEMBERS: [&str; 4] = ["a", "b", "c", "d"];
pub const THRESHOLD: u64 = 15;
/// The year 2030.
const EPOCH: i64 = 1_893_456_000;

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// As Kubernetes would store it.
pub fn timestamp(moment: Moment) -> Time {
    Time::from_timestamp(EPOCH + moment.as_secs() as i64, 0).unwrap()
}

pub enum Due {
    Arrival(Box<Request>),
    Reply(Box<Reply>),
    /// Of this call.
    Deadline(u64),
    /// Of this site's watch.
    Delivery(&'static str, usize),
    Other(Box<dyn FnOnce(&mut World)>),
}

pub struct World {
    pub now: Moment,
    pub hub: Hub,
    pub members: BTreeMap<&'static str, Member>,
    /// To the hub and to each member.
    pub lines: BTreeMap<&'static str, Line>,
    pub calls: BTreeMap<u64, Call>,
    /// Requests that change something, sent so far.
    pub writes: usize,
    pub most_writes: usize,
    /// The controller crashes just after sending this many.
    pub crash_after: Option<usize>,
    /// With this, everything takes a random time, and requests and replies are sometimes lost or late.
    pub chaos: Option<Rng>,
    /// What the hub takes to answer, beyond the network's delay.
    pub hub_latency: Duration,
    /// How far the controller's clock is ahead, in milliseconds.
    pub skew: i64,
    /// The latest time that it showed before a jump.
    pub latest_clock: Time,
    /// The fewest pods that ever served, since a test last set it.
    pub fewest: i32,
    /// The faults so far, by sort.
    pub tally: BTreeMap<&'static str, u64>,
    pub trace: Option<Vec<String>>,
    engine: Option<Engine>,
    engine_due: Moment,
    checker: Checker,
    checked: Moment,
    agenda: BTreeMap<(Moment, u64), Due>,
    serial: u64,
}

impl World {
    /// A hub, its members and a controller, with no binding.
    pub fn empty() -> Self {
        let mut world = Self {
            now: Moment::ZERO,
            hub: Hub::default(),
            members: MEMBERS.map(|name| (name, Member::new(name))).into(),
            lines: MEMBERS.into_iter().chain([HUB]).map(|name| (name, Line::default())).collect(),
            calls: BTreeMap::new(),
            writes: 0,
            most_writes: usize::MAX,
            crash_after: None,
            chaos: None,
            hub_latency: Duration::ZERO,
            skew: 0,
            latest_clock: Time::default(),
            fewest: 0,
            tally: BTreeMap::new(),
            trace: None,
            engine: None,
            engine_due: Moment::ZERO,
            checker: Checker::new(seconds(THRESHOLD)),
            checked: Moment::ZERO,
            agenda: BTreeMap::new(),
            serial: 0,
        };
        world.hub.now = timestamp(world.now);
        for (name, zone) in MEMBERS.into_iter().zip(["north", "north", "south", "south"]) {
            world.hub.edit(Kind::Member, name, |it| {
                it["spec"] = json!({"secretRef": {"name": name}, "zone": zone, "allowedKinds": [specs::CACHE_KIND]})
            });
        }
        world.fault(HUB, Fault::Away, true);
        world.start();
        world
    }

    /// With the binding `web` ready for a while: a Deployment, its Service and its ConfigMap.
    pub fn settled(replicas: i32, mode: &str, placement: Value) -> Self {
        let mut world = Self::empty();
        let manifests = vec![specs::deployment("web", "web"), specs::service("web"), specs::config_map("web")];
        world.edit(|spec| *spec = specs::binding(manifests, replicas, mode, placement));
        world.run(30);
        assert!(world.is_ready(), "{:#?}", world.record());
        world
    }

    pub fn clock(&self) -> Time {
        Time::from_timestamp_millis(EPOCH * 1000 + self.now.as_millis() as i64 + self.skew).unwrap()
    }

    fn start(&mut self) {
        self.engine = Some(Engine::new(TimeDelta::seconds(THRESHOLD as i64), TimeDelta::minutes(10), self.clock()));
        self.engine_due = self.now;
        self.fault(HUB, Fault::Away, false);
        self.connect(HUB);
    }

    /// What it has sent still arrives.
    pub fn crash(&mut self, downtime: Duration) {
        if self.engine.take().is_some() {
            self.calls.clear();
            self.lines.values_mut().for_each(Line::hang_up);
            self.fault(HUB, Fault::Away, true);
            self.after(downtime, Self::start);
        }
    }

    pub fn tell(&mut self, event: Event) {
        let clock = self.clock();
        if let Some(engine) = &mut self.engine {
            engine.handle(event, clock);
            self.engine_due = self.now;
        }
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn plan(&mut self, delay: Duration, due: Due) {
        let serial = self.next_serial();
        self.agenda.insert((self.now + delay, serial), due);
    }

    pub fn after(&mut self, delay: Duration, action: impl FnOnce(&mut Self) + 'static) {
        self.plan(delay, Due::Other(Box::new(action)));
    }

    pub fn count(&mut self, sort: &'static str) {
        *self.tally.entry(sort).or_default() += 1;
    }

    pub fn note(&mut self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:9.3} {}", self.now.as_secs_f64(), line()));
        }
    }

    pub fn fault(&mut self, site: &str, fault: Fault, begins: bool) {
        let site = if site == HUB { Site::Hub } else { Site::Member(site.into()) };
        self.observe(Observation::Fault { site, fault, begins });
    }

    pub fn fault_for(&mut self, site: &'static str, fault: Fault, length: Duration) {
        self.fault(site, fault.clone(), true);
        self.after(length, move |world| world.fault(site, fault, false));
    }

    fn observe(&mut self, fact: Observation) {
        self.note(|| trace::fact(&fact));
        self.checker.observe(self.now, fact).unwrap_or_else(|breach| panic!("at {:?}, {breach}", self.now));
    }

    pub fn run(&mut self, length: u64) {
        self.run_while(self.now + seconds(length), |_| true);
    }

    pub fn until(&mut self, limit: u64, what: &str, reached: impl Fn(&Self) -> bool) {
        let end = self.now + seconds(limit);
        while !reached(self) {
            assert!(self.now < end, "not within {limit} s: {what}");
            self.run_while(self.now + Duration::from_millis(500), |_| true);
        }
    }

    pub fn run_while(&mut self, end: Moment, goes_on: impl Fn(&Self) -> bool) {
        let mut steps_at_once = 0;
        while goes_on(self) {
            self.publish();
            let planned = self.agenda.first_key_value().map(|((at, _), _)| *at);
            let member = self.members.values().filter_map(|it| Some((it.due?, it.name))).min();
            let step = self.engine.as_ref().map(|_| self.engine_due);
            let Some(next) =
                [planned, member.map(|(at, _)| at), step].into_iter().flatten().min().filter(|at| *at <= end)
            else {
                return self.advance(end);
            };
            steps_at_once = if next > self.now { 0 } else { steps_at_once + 1 };
            assert!(steps_at_once < 10_000 && self.writes < self.most_writes, "the engine never comes to rest");
            self.advance(next);
            match member {
                Some((at, name)) if at == next => self.members.get_mut(name).unwrap().reconcile(next),
                _ if planned == Some(next) => match self.agenda.pop_first().unwrap().1 {
                    Due::Arrival(request) => self.arrive(*request),
                    Due::Reply(reply) => self.answer(*reply),
                    Due::Deadline(call) => self.give_up(call),
                    Due::Delivery(site, watch) => self.deliver(site, watch),
                    Due::Other(action) => action(self),
                },
                _ => self.step(),
            }
        }
    }

    fn advance(&mut self, to: Moment) {
        self.now = to;
        if to.as_secs() > self.checked.as_secs() {
            (self.checked, self.hub.now) = (to, timestamp(to));
            self.checker.tick(to).unwrap_or_else(|breach| panic!("at {to:?}, {breach}"));
        }
    }

    fn step(&mut self) {
        let clock = self.clock();
        let (jobs, next) = self.engine.as_mut().unwrap().step(clock);
        self.engine_due = self.now + (next - clock).to_std().unwrap_or_default();
        self.start_jobs(jobs);
    }

    /// Passes on what has changed, to the checker and into the watches.
    pub fn publish(&mut self) {
        if !self.hub.facts.is_empty() || !self.hub.events.is_empty() {
            std::mem::take(&mut self.hub.facts).into_iter().for_each(|fact| self.observe(fact));
            let events = std::mem::take(&mut self.hub.events);
            self.enqueue(HUB, events);
        }
        while let Some(member) = self.members.values_mut().find(|it| !it.facts.is_empty() || !it.events.is_empty()) {
            let (name, facts, events) =
                (member.name, std::mem::take(&mut member.facts), std::mem::take(&mut member.events));
            facts.into_iter().for_each(|fact| self.observe(fact));
            self.enqueue(name, events);
            self.fewest = self.fewest.min(self.members.values().map(Member::serving).sum());
        }
    }
}

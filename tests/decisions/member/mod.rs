//! A model member: `api` answers requests, `pods` plays its controllers and kubelets, and `nodes` its machines.

mod api;
mod nodes;
mod pods;

pub use nodes::Sign;

use crate::{
    checker::{Fault, Moment, Observation, Site},
    specs::{self, CACHE_KIND},
    world::{HUB_ID, NAMESPACE},
};
use lifeboat::{
    api::ObjectKey,
    cluster::Feed,
    control::Event,
    workload::{self, Observed, Progress, kind},
};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

/// Its watches, which can fall behind one by one.
pub const WORKLOADS: usize = 0;
const OTHER_OBJECTS: usize = 1;
const PODS: usize = 2;
const NODES: usize = 3;

const AMPLE_SLOTS: usize = 100;
const POD_REFUSAL: &str = "pods are forbidden";

pub struct Object {
    pub observed: Observed,
    /// It is a claim or has this hub's label, so the watches show it.
    labelled: bool,
    min_available: Option<usize>,
    /// What a workload's pods are made from.
    template: Option<workload::Pod>,
}

#[derive(Default)]
pub struct Member {
    pub name: &'static str,
    /// Nothing runs, although its pods are still stored.
    pub dead: bool,
    /// Pods run here and never get ready.
    pub sick: bool,
    /// The same, for these workloads only.
    pub broken: BTreeSet<String>,
    /// It refuses every apply, as a quota would.
    pub refusing: bool,
    /// It accepts workloads and refuses their pods, as it would for a PriorityClass that it lacks.
    pub refuses_pods: bool,
    pub start_seconds: u64,
    pub stop_seconds: u64,
    /// How many pods fit on a node that joins from now on.
    pub slots: usize,
    pub objects: BTreeMap<ObjectKey, Object>,
    pub pods: Vec<pods::Pod>,
    pub nodes: Vec<nodes::Node>,
    pub deletes: usize,
    /// When its controllers next have something to do.
    pub due: Option<Moment>,
    pub events: Vec<(usize, Event)>,
    pub facts: Vec<Observation>,
    pub got_config_map_late: bool,
    faults: BTreeSet<Fault>,
    revision: u64,
}

fn watch_of(key: &ObjectKey) -> usize {
    if kind::is_scalable(key.kind()) { WORKLOADS } else { OTHER_OBJECTS }
}

impl Member {
    pub fn new(name: &'static str) -> Self {
        let mut member =
            Self { name, start_seconds: 2, stop_seconds: 1, slots: AMPLE_SLOTS, revision: 1, ..Self::default() };
        (0..3).for_each(|zone| member.add_node(zone, Moment::ZERO));
        member
    }

    pub fn wake(&mut self, at: Moment) {
        self.due = Some(self.due.map_or(at, |due| due.min(at)));
    }

    /// One pass of everything that runs in the cluster.
    pub fn reconcile(&mut self, now: Moment) {
        self.due = None;
        if !self.dead {
            self.age_nodes(now);
            self.run_operator();
            self.run_controllers(now);
        }
        self.report_faults(now);
        self.report_pods(now);
    }

    fn report_faults(&mut self, now: Moment) {
        let mut faults: BTreeSet<_> = self.node_faults(now).collect();
        faults.extend(self.refusing.then_some(Fault::Refusing));
        faults.extend(self.refuses_pods.then_some(Fault::RefusingPods));
        let is_short_of_room = self.nodes.iter().any(|node| node.shown.is_some() && node.slots < AMPLE_SLOTS);
        let is_unfit = self.refuses_pods || self.sick || !self.broken.is_empty() || is_short_of_room;
        faults.extend(is_unfit.then_some(Fault::Unfit));
        for fault in faults.symmetric_difference(&self.faults) {
            let (site, begins) = (Site::Member(self.name.into()), faults.contains(fault));
            self.facts.push(Observation::Fault { site, fault: fault.clone(), begins });
        }
        self.faults = faults;
    }

    /// What each watch says when it starts.
    pub fn lists(&self) -> Vec<(usize, Event)> {
        let name = || self.name.to_owned();
        let extra_kinds = [CACHE_KIND.to_owned()];
        let objects = kind::allowed(&extra_kinds).into_iter().map(|kind| {
            let shown = self.objects.values().filter(|it| it.labelled && it.observed.key.kind() == kind);
            let feed = Feed::Listed(shown.map(|it| it.observed.clone()).collect());
            (watch_of(&ObjectKey::new(kind, "")), Event::Objects(name(), kind.into(), feed))
        });
        let nodes = Feed::Listed(self.nodes.iter().filter_map(|node| node.shown.clone()).collect());
        let pods = Feed::Listed(self.pods.iter().map(|pod| pod.shown.clone()).collect());
        [(NODES, Event::Nodes(name(), nodes)), (PODS, Event::Pods(name(), pods))].into_iter().chain(objects).collect()
    }

    fn next_revision(&mut self) -> u64 {
        self.revision += 1;
        self.revision
    }

    /// Stores new content under the key. A workload keeps its status, which is now for an older generation.
    fn store(&mut self, key: &ObjectKey, mut json: Value) {
        let old = self.objects.get(key).map(|it| &it.observed);
        let metadata = &mut json["metadata"];
        metadata["namespace"] = NAMESPACE.into();
        metadata["uid"] = old.map_or(format!("uid-{}", self.revision), |it| it.version.uid.to_string()).into();
        metadata["resourceVersion"] = "2".into();
        metadata["managedFields"] = json!([{"manager": "lifeboat", "operation": "Apply", "fieldsV1": {"f:metadata": {}, "f:spec": {}, "f:data": {}}}]);
        let labelled = key.kind() == kind::CLAIM || metadata["labels"][lifeboat::api::marks::HUB] == HUB_ID;
        let mut observed = Observed::parse(&json.to_string(), key.kind(), HUB_ID, self.name).unwrap();
        if let (Progress::Pods { available, ready, .. }, Some(old)) = (&mut observed.progress, old) {
            (*available, *ready) = (old.progress.available(), old.progress.available());
        }
        // An apply leaves the fields of other managers alone.
        if let Some(old) = old {
            observed.owners = old.owners.clone();
            observed.cron = old.cron.clone();
        }
        let min_available = json["spec"]["minAvailable"].as_u64().map(|it| it as usize);
        let template = (kind::is_scalable(key.kind()) || key.kind() == kind::REPLICA_SET)
            .then(|| pods::template(key, &json["spec"]["template"]["spec"]));
        self.objects.insert(key.clone(), Object { observed, labelled, min_available, template });
        self.update(key, |_| {});
    }

    fn update(&mut self, key: &ObjectKey, change: impl FnOnce(&mut Observed)) {
        let revision = self.next_revision();
        let object = self.objects.get_mut(key).unwrap();
        change(&mut object.observed);
        object.observed.version.revision = revision;
        let feed = object.labelled.then(|| Feed::Changed(object.observed.clone()));
        self.events.extend(feed.map(|feed| (watch_of(key), Event::Objects(self.name.into(), key.kind().into(), feed))));
    }

    fn erase(&mut self, key: &ObjectKey) {
        let Object { mut observed, labelled, .. } = self.objects.remove(key).unwrap();
        observed.version.revision = self.next_revision();
        let feed = labelled.then_some(Feed::Deleted(observed));
        self.events.extend(feed.map(|feed| (watch_of(key), Event::Objects(self.name.into(), key.kind().into(), feed))));
    }

    fn report_foreign(&mut self, key: &ObjectKey, present: bool) {
        let (member, namespace) = (self.name.into(), NAMESPACE.into());
        self.facts.push(Observation::Foreign { member, namespace, key: key.clone(), present });
    }

    /// Someone else makes an object.
    pub fn add_foreign(&mut self, json: Value) {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let key = ObjectKey::of(&text(&json["apiVersion"]), &text(&json["kind"]), &text(&json["metadata"]["name"]));
        if !self.objects.contains_key(&key) {
            self.store(&key, json);
            self.report_foreign(&key, true);
        }
    }

    pub fn remove_foreign(&mut self, key: &ObjectKey) {
        if self.objects.get(key).is_some_and(|it| it.observed.marks.is_none()) {
            self.erase(key);
            self.report_foreign(key, false);
        }
    }

    /// The operator of [`CACHE_KIND`] gives each object a claim, and keeps itself an owner of that claim.
    fn run_operator(&mut self) {
        let caches: Vec<_> = self.objects.keys().filter(|key| key.kind() == CACHE_KIND).cloned().collect();
        for cache in caches {
            let name = format!("cache-{}", cache.name());
            let claim = ObjectKey::new(kind::CLAIM, &name);
            if !self.objects.contains_key(&claim) {
                self.store(&claim, specs::claim(&name));
            }
            if !self.objects[&claim].observed.owners.contains(&cache) {
                self.update(&claim, |claim| claim.owners = claim.owners.iter().cloned().chain([cache]).collect());
            }
        }
    }

    /// Someone deletes an object, whoever made it.
    pub fn delete_by_hand(&mut self, key: &ObjectKey) {
        self.erase(key);
    }

    pub fn is_scheduling(&self, cron_job: &ObjectKey) -> bool {
        self.objects.get(cron_job).and_then(|object| object.observed.cron.as_ref()).is_some_and(|cron| !cron.suspended)
    }

    /// Someone edits our StatefulSets so that they would take their claims with them.
    pub fn endanger_claims(&mut self) {
        let sets =
            self.placed().filter(|key| key.kind() == kind::STATEFUL_SET && !self.objects[*key].observed.terminating);
        sets.cloned().collect::<Vec<_>>().iter().for_each(|key| self.update(key, |it| it.deletes_claims = true));
    }

    /// The objects that this hub has placed here.
    pub fn placed(&self) -> impl Iterator<Item = &ObjectKey> {
        self.objects.iter().filter(|(_, it)| it.observed.marks.is_some()).map(|(key, _)| key)
    }
}

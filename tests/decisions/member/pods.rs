//! The workload controllers, the scheduler and the kubelets. Pods take time to start and to stop.

use super::{Member, PODS};
use crate::{
    checker::{self, Moment, Observation},
    specs,
    world::{HUB_ID, NAMESPACE, seconds, timestamp},
};
use lifeboat::{
    api::{Id, ObjectKey, Version},
    cluster::Feed,
    control::Event,
    workload::{self, Progress, kind},
};
use serde_json::{Value, json};
use std::cmp::Reverse;

const GRACE_SECONDS: i64 = 30;
/// How long the pods of a deleted Node are still listed.
const COLLECTION: Moment = seconds(5);

pub struct Pod {
    pub id: u64,
    pub workload: ObjectKey,
    /// As its API server has it.
    pub shown: workload::Pod,
    pub(super) cheap: bool,
    binding: Option<Id>,
    node: Option<String>,
    started: Moment,
    ready_since: Option<Moment>,
    stops_at: Option<Moment>,
    /// As the checker was last told, while it runs.
    truth: Option<checker::Pod>,
}

impl Pod {
    pub fn serves(&self) -> bool {
        self.truth.as_ref().is_some_and(|it| it.ready && it.grace_seconds.is_none())
    }

    pub fn is_of(&self, binding: &str) -> bool {
        self.binding.as_ref().is_some_and(|id| *id.name == *binding)
    }
}

pub fn template(workload: &ObjectKey, spec: &Value) -> workload::Pod {
    let (owner, name, labels) = match workload.kind() {
        kind::DEPLOYMENT => ("ReplicaSet", format!("{}-5d4f", workload.name()), json!({"pod-template-hash": "5d4f"})),
        other => (kind::split(other).0, workload.name().to_owned(), json!({})),
    };
    let owners = json!([{"apiVersion": "apps/v1", "kind": owner, "name": name, "controller": true}]);
    let metadata = json!({"namespace": NAMESPACE, "resourceVersion": "2", "labels": labels, "ownerReferences": owners});
    let pod = workload::Pod::parse(&json!({"metadata": metadata, "spec": spec}).to_string(), HUB_ID).unwrap();
    workload::Pod { grace_seconds: GRACE_SECONDS as i32, ..pod }
}

impl Member {
    pub fn serving(&self) -> i32 {
        self.pods.iter().filter(|pod| pod.binding.is_some() && pod.serves()).count() as i32
    }

    /// Someone else runs a pod through a ReplicaSet that no Deployment owns.
    pub fn add_standalone_replica_set(&mut self, name: &str, now: Moment) {
        let key = ObjectKey::new(kind::REPLICA_SET, name);
        self.add_foreign(specs::replica_set(name));
        self.make_pod(&key, &None, None, now);
    }

    pub fn revive(&mut self, now: Moment) {
        self.dead = false;
        self.pods.iter_mut().for_each(|pod| (pod.started, pod.ready_since) = (now, None));
        self.reconcile(now);
    }

    pub(super) fn terminate(&mut self, index: usize, now: Moment) {
        let pod = &mut self.pods[index];
        pod.stops_at.get_or_insert(now + seconds(if pod.node.is_some() { self.stop_seconds } else { 0 }));
    }

    pub(super) fn run_controllers(&mut self, now: Moment) {
        self.run_kubelets(now);
        let workloads: Vec<_> = self.objects.keys().filter(|key| kind::is_scalable(key.kind())).cloned().collect();
        for key in &workloads {
            match self.objects[key].observed.terminating {
                // It goes before its pods do, as a real Deployment sometimes does.
                true => self.collect(key),
                false => self.keep_count(key, now),
            }
        }
        for index in 0..self.pods.len() {
            if !self.objects.contains_key(&self.pods[index].workload) {
                self.terminate(index, now);
            }
            self.schedule(index, now);
        }
        self.run_kubelets(now);
        for key in &workloads {
            self.write_status(key);
        }
    }

    fn keep_count(&mut self, key: &ObjectKey, now: Moment) {
        let object = &self.objects[key].observed;
        let (wanted, binding) =
            (object.progress.wanted().unwrap() as usize, object.owner().map(|it| Id::new(NAMESPACE, it)));
        let own = |pod: &Pod| pod.workload == *key && pod.binding == binding;
        let mut live: Vec<_> =
            (0..self.pods.len()).filter(|it| own(&self.pods[*it]) && self.pods[*it].stops_at.is_none()).collect();
        if key.kind() == kind::DEPLOYMENT {
            // A ReplicaSet keeps the pods that have a node, then the ready ones, then the dear ones, then the oldest.
            live.sort_by_key(|it| {
                Reverse((self.pods[*it].node.is_some(), self.pods[*it].ready_since.is_some(), !self.pods[*it].cheap))
            });
            live.iter().skip(wanted).for_each(|index| self.terminate(*index, now));
            if !self.refuses_pods {
                (live.len()..wanted).for_each(|_| self.make_pod(key, &binding, None, now));
            }
            return;
        }
        let names: Vec<_> = (0..wanted).map(|ordinal| format!("{}-{ordinal}", key.name())).collect();
        live.retain(|index| !names.iter().any(|name| **name == *self.pods[*index].shown.id.name));
        live.into_iter().for_each(|index| self.terminate(index, now));
        for name in names {
            if !self.refuses_pods && !self.pods.iter().any(|pod| *pod.shown.id.name == name) {
                let claim = format!("data-{name}");
                if !self.objects.contains_key(&ObjectKey::new(kind::CLAIM, &claim)) {
                    self.store(&ObjectKey::new(kind::CLAIM, &claim), specs::claim(&claim));
                }
                self.make_pod(key, &binding, Some(name), now);
            }
        }
    }

    fn make_pod(&mut self, workload: &ObjectKey, binding: &Option<Id>, name: Option<String>, now: Moment) {
        let id = self.next_revision();
        let uid = format!("{}-{}{id}", workload.name(), self.name);
        let shown = workload::Pod {
            id: Id::new(NAMESPACE, name.as_ref().unwrap_or(&uid)),
            version: Version { uid: uid.into(), revision: 0 },
            created: timestamp(now),
            ..self.objects[workload].template.clone().unwrap()
        };
        let (workload, binding) = (workload.clone(), binding.clone());
        let (node, ready_since, stops_at, truth) = (None, None, None, None);
        self.pods.push(Pod {
            id,
            workload,
            shown,
            cheap: false,
            binding,
            node,
            started: now,
            ready_since,
            stops_at,
            truth,
        });
    }

    /// To the emptiest node that takes it.
    fn schedule(&mut self, index: usize, now: Moment) {
        if self.pods[index].node.is_some() || self.pods[index].stops_at.is_some() {
            return;
        }
        let load = |node: &str| self.pods.iter().filter(|pod| pod.node.as_deref() == Some(node)).count();
        let open = self.nodes.iter().filter(|node| node.takes_pods() && load(&node.name) < node.slots);
        let node = open.min_by_key(|node| load(&node.name)).map(|node| node.name.clone());
        (self.pods[index].node, self.pods[index].started) = (node, now);
    }

    fn run_kubelets(&mut self, now: Moment) {
        let mut index = 0;
        while let Some(pod) = self.pods.get_mut(index) {
            let node = self.nodes.iter().find(|node| Some(&node.name) == pod.node.as_ref());
            let ready_at = pod.started + seconds(self.start_seconds);
            let ends_at = match node {
                Some(node) if node.is_dead(now) => {
                    pod.ready_since.take_if(|_| node.is_known_dead(now));
                    node.death.as_ref().map(|death| death.deleted + COLLECTION)
                }
                Some(_) => {
                    let healthy = !self.sick && !self.broken.contains(pod.workload.name());
                    pod.ready_since = healthy.then(|| pod.ready_since.or((ready_at <= now).then_some(now))).flatten();
                    pod.stops_at
                }
                None => pod.stops_at,
            };
            if ends_at.is_some_and(|at| at <= now) {
                self.remove_pod(index);
                continue;
            }
            [ends_at, Some(ready_at)].into_iter().flatten().filter(|at| *at > now).for_each(|at| self.wake(at));
            index += 1;
        }
    }

    fn remove_pod(&mut self, index: usize) {
        let Pod { mut shown, truth, .. } = self.pods.remove(index);
        shown.version.revision = self.next_revision();
        self.events.push((PODS, Event::Pods(self.name.into(), Feed::Deleted(shown))));
        self.facts.extend(truth.map(|pod| Observation::PodStopped(pod.uid)));
    }

    fn write_status(&mut self, key: &ObjectKey) {
        let Some(object) = self.objects.get(key).map(|it| &it.observed) else { return };
        let own = |pod: &&Pod| pod.workload == *key && pod.binding.is_some() == object.marks.is_some();
        let count =
            self.pods.iter().filter(own).filter(|pod| pod.ready_since.is_some() && pod.stops_at.is_none()).count();
        let mut progress = object.progress.clone();
        if let Progress::Pods { available, ready, current, updated, .. } = &mut progress {
            (*available, *ready, *current, *updated) = (count as i32, count as i32, true, true);
        }
        let lacks_pods = Some(self.pods.iter().filter(own).count() as i32) < progress.wanted();
        let failure =
            (self.refuses_pods && lacks_pods && key.kind() == kind::DEPLOYMENT).then(|| super::POD_REFUSAL.to_owned());
        if progress != object.progress || failure != object.failure {
            self.update(key, |object| {
                object.progress = progress;
                object.failure = failure;
            });
        }
    }

    /// Tells the watch what the API server knows, and the checker what is true.
    pub(super) fn report_pods(&mut self, now: Moment) {
        for pod in &mut self.pods {
            let (shown, node) = (&mut pod.shown, pod.node.as_deref().unwrap_or_default());
            let known = (pod.ready_since.map(timestamp), pod.stops_at.is_some(), pod.cheap);
            if shown.version.revision == 0
                || shown.node != node
                || (shown.ready_since, shown.terminating, shown.cheap) != known
            {
                self.revision += 1;
                (shown.ready_since, shown.terminating, shown.cheap) = known;
                (shown.node, shown.unschedulable, shown.version.revision) =
                    (node.into(), node.is_empty(), self.revision);
                self.events.push((PODS, Event::Pods(self.name.into(), Feed::Changed(shown.clone()))));
            }
            let runs = !self.dead && self.nodes.iter().any(|it| it.name == node && !it.is_dead(now));
            let (ready, grace_seconds) = (pod.ready_since.is_some(), pod.stops_at.map(|_| GRACE_SECONDS));
            if !runs {
                self.facts.extend(pod.truth.take().map(|pod| Observation::PodStopped(pod.uid)));
            } else if pod.truth.as_ref().is_none_or(|it| (it.ready, it.grace_seconds) != (ready, grace_seconds)) {
                let (uid, member, binding) = (shown.version.uid.to_string(), self.name.into(), pod.binding.clone());
                let truth = checker::Pod { uid, member, node: node.into(), binding, ready, grace_seconds };
                self.facts.push(Observation::Pod(pod.truth.insert(truth).clone()));
            }
        }
    }
}

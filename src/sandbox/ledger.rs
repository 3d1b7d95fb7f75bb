//! The ground truth: which pods run, and in what order that changed across all members.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

const HISTORY: usize = 100_000;

/// A pod whose containers run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunningPod {
    pub member: String,
    pub node: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    pub ready: bool,
    pub terminating: bool,
    /// Its `deletionGracePeriodSeconds` when it was first seen terminating.
    pub grace_seconds: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Started,
    Ready,
    Unready,
    Terminating,
    /// Also ends readiness: no `Unready` comes with it.
    Stopped,
}

#[derive(Clone, Debug)]
pub struct PodEvent {
    pub at: Instant,
    pub change: Change,
    /// The pod just after the change.
    pub pod: RunningPod,
}

#[derive(Clone, Default)]
pub struct Ledger(Arc<Mutex<Book>>);

#[derive(Default)]
struct Book {
    running: HashMap<String, RunningPod>,
    history: VecDeque<PodEvent>,
}

impl Ledger {
    /// Notes that a pod runs, and whatever is new about it.
    pub fn running(&self, mut pod: RunningPod) {
        let mut book = self.book();
        pod.grace_seconds = book.running.get(&pod.uid).and_then(|before| before.grace_seconds).or(pod.grace_seconds);
        let before = book.running.insert(pod.uid.clone(), pod.clone());
        if before.is_none() {
            book.note(Change::Started, RunningPod { ready: false, ..pod.clone() });
        }
        let (was_ready, was_terminating) = before.map_or((false, false), |pod| (pod.ready, pod.terminating));
        if pod.terminating && !was_terminating {
            book.note(Change::Terminating, RunningPod { ready: was_ready, ..pod.clone() });
        }
        if pod.ready != was_ready {
            book.note(if pod.ready { Change::Ready } else { Change::Unready }, pod);
        }
    }

    pub fn stopped(&self, uid: &str) {
        let mut book = self.book();
        if let Some(pod) = book.running.remove(uid) {
            book.note(Change::Stopped, RunningPod { ready: false, ..pod });
        }
    }

    pub fn node_stopped(&self, member: &str, node: &str) {
        let mut book = self.book();
        let pods: Vec<_> = book.running.extract_if(|_, pod| pod.member == member && pod.node == node).collect();
        for (_, pod) in pods {
            book.note(Change::Stopped, RunningPod { ready: false, ..pod });
        }
    }

    pub fn pods(&self) -> Vec<RunningPod> {
        let mut pods: Vec<_> = self.book().running.values().cloned().collect();
        pods.sort_by(|a, b| (&a.member, &a.namespace, &a.name).cmp(&(&b.member, &b.namespace, &b.name)));
        pods
    }

    pub fn history(&self) -> Vec<PodEvent> {
        self.book().history.iter().cloned().collect()
    }

    fn book(&self) -> MutexGuard<'_, Book> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Book {
    fn note(&mut self, change: Change, pod: RunningPod) {
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(PodEvent { at: Instant::now(), change, pod });
    }
}

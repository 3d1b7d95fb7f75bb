//! Judges a run against the eight promises. It sees only [`Observation`]s, so a model and real clusters can share it.
//!
//! `application` and `faults` remember what was observed, and each promise has a file that reads them. What no
//! controller could know or prevent is excused there, in a comment that starts with "Excuse".

mod application;
mod budgets;
mod faults;
mod last_copy;
mod observation;
mod overlap;
mod ownership;
mod progress;
mod reasons;
mod record;
mod tests;
mod unknown;

pub use observation::*;

use application::Application;
use faults::Faults;
use lifeboat::api::{Id, ObjectKey};
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

/// The 3 seconds for which a direct read counts as fresh, and the time that a healthy request or watch takes.
const BLIND_SPOT: Duration = Duration::from_secs(5);
/// How long an unanswered create is waited for, once its member answers.
pub const LATE_WRITES: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    LastCopy = 1,
    NoOverlap,
    UnknownIsUnknown,
    OnlyOurs,
    OwnTerms,
    HubKnowsFirst,
    NoneSlowsAnother,
    SaysWhy,
}

#[derive(Debug)]
pub struct Breach {
    pub promise: Promise,
    pub what: String,
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "promise {} ({:?}) is broken: {}", self.promise as u8, self.promise, self.what)
    }
}

type Verdict = Result<(), Breach>;

impl Promise {
    fn requires(self, kept: bool, what: impl FnOnce() -> String) -> Verdict {
        if kept { Ok(()) } else { Err(Breach { promise: self, what: what() }) }
    }
}

#[derive(Default)]
pub struct Checker {
    failure_threshold: Duration,
    now: Moment,
    applications: BTreeMap<Id, Application>,
    members: BTreeMap<String, Member>,
    pods: BTreeMap<String, Pod>,
    /// By member and namespace.
    foreign: BTreeSet<(String, String, ObjectKey)>,
    faults: Faults,
}

impl Checker {
    pub fn new(failure_threshold: Duration) -> Self {
        Self { failure_threshold, ..Self::default() }
    }

    /// Observations come in the order in which things happened, a write before its effects.
    pub fn observe(&mut self, now: Moment, observation: Observation) -> Verdict {
        self.now = now;
        match observation {
            Observation::Binding(binding) => self.binding_stored(binding),
            Observation::BindingGone(id) => self.binding_gone(&id),
            Observation::Task(task) => {
                reasons::task_stored(&task)?;
                self.application(&task.id.sibling(&task.binding)).tasks.insert(task.id.clone(), (now, task));
                Ok(())
            }
            Observation::TaskGone(id) => {
                self.applications.values_mut().for_each(|it| it.task_gone(&id, now));
                Ok(())
            }
            Observation::Member(name, member) => {
                self.member_stored(name, member);
                Ok(())
            }
            Observation::HubRestored => {
                self.applications.values_mut().for_each(|it| it.restored(now));
                Ok(())
            }
            Observation::Pod(pod) => self.pod_changed(pod),
            Observation::PodStopped(uid) => {
                if let Some(id) = self.pods.remove(&uid).and_then(|pod| pod.binding) {
                    self.application(&id).pod_stopped(&uid, now);
                }
                Ok(())
            }
            Observation::Foreign { member, namespace, key, present } => {
                self.faults.stir(&member, now);
                let place = (member, namespace, key);
                _ = if present { self.foreign.insert(place) } else { self.foreign.remove(&place) };
                Ok(())
            }
            Observation::Write(write) => self.written(&write),
            Observation::Erased { member, key } => ownership::erased(&member, &key),
            Observation::Fault { site, fault, begins } => {
                self.faults.set(site, fault, begins, now);
                Ok(())
            }
        }
    }

    /// Judges what should have happened by now. Call it about once a second.
    pub fn tick(&mut self, now: Moment) -> Verdict {
        self.now = now;
        self.applications.values().try_for_each(|application| {
            self.check_progress(application)?;
            self.check_return_to_source(application)?;
            self.check_reasons(application)
        })
    }

    fn application(&mut self, id: &Id) -> &mut Application {
        self.applications.entry(id.clone()).or_insert_with(|| Application::new(id))
    }

    fn binding_stored(&mut self, binding: Binding) -> Verdict {
        let now = self.now;
        reasons::record_stored(&binding)?;
        if let Some(application) = self.applications.get(&binding.id).filter(|it| !it.is_being_restored(now)) {
            self.check_claims(application, &binding.record)?;
            self.check_forgetting(application, &binding.record)?;
        }
        self.application(&binding.id).stored(binding, now);
        Ok(())
    }

    fn binding_gone(&mut self, id: &Id) -> Verdict {
        let Some(last) = self.applications.get(id).and_then(Application::current) else { return Ok(()) };
        self.binding_stored(Binding { deleting: true, record: Default::default(), ..last.binding.clone() })?;
        self.application(id).exists = false;
        Ok(())
    }

    fn member_stored(&mut self, name: String, member: Option<Member>) {
        let Some(member) = member else {
            self.members.remove(&name);
            return;
        };
        let was_fenced = self.is_fenced(&name);
        if member.fenced != was_fenced {
            self.faults.set(Site::Member(name.clone()), Fault::Fenced, member.fenced, self.now);
        }
        if member.fenced {
            self.applications.values_mut().for_each(|it| it.fenced(&name));
        }
        self.members.insert(name, member);
    }

    fn is_fenced(&self, member: &str) -> bool {
        self.faults.is_on(member, &Fault::Fenced)
    }

    fn pod_changed(&mut self, pod: Pod) -> Verdict {
        let now = self.now;
        let started = self.pods.insert(pod.uid.clone(), pod.clone()).is_none();
        let Some(id) = &pod.binding else { return Ok(()) };
        self.application(id).pod_changed(&pod, now);
        budgets::check_grace(&self.applications[id], &pod)?;
        if started { self.check_overlap(&self.applications[id], &pod) } else { Ok(()) }
    }

    fn written(&mut self, write: &Write) -> Verdict {
        self.check_ownership(write)?;
        self.check_dependants(write)?;
        let concerned = match &write.action {
            Action::Apply(key, _) | Action::Delete(key) => {
                let mut neighbours = self.applications.values().filter(|it| *it.id.namespace == write.namespace);
                neighbours.find(|it| it.workload() == Some(key)).map(|it| it.id.clone())
            }
            Action::Evict(uid) | Action::DeletePod(uid) => self.pods.get(uid).and_then(|pod| pod.binding.clone()),
            Action::Annotate(_) | Action::Cordon(_) => None,
        };
        self.check_recorded(write)?;
        let Some(id) = concerned else { return Ok(()) };
        let application = &self.applications[&id];
        self.check_budget(application, write)?;
        self.check_last_copy(application, write)?;
        self.check_removal_recorded(application, write)?;
        let (now, late, fenced) = (self.now, self.is_straggler(write), self.faults.touches_fence(write, self.now));
        self.application(&id).written(write, late, fenced, now);
        Ok(())
    }

    /// The earliest state of the hub that the controller may have taken for the present one at `moment`.
    fn hub_horizon(&self, moment: Moment) -> Moment {
        self.faults.reach_back(faults::HUB, &[Fault::Away, Fault::Lagging], moment)
    }
}

//! The member's API server.

use super::{Member, POD_REFUSAL};
use crate::{
    checker::{self, Action, Moment, Observation},
    specs::CACHE_KIND,
    world::{HUB_ID, NAMESPACE},
};
use lifeboat::{
    api::{Id, ObjectKey, Version},
    cluster::Failure,
    member::{NamespaceListing, Outcome, Sighting},
    plan::{Disruption, Preflight, Treatment, Write},
    workload::{Progress, Site, Stamp, kind},
};
use std::collections::{HashMap, HashSet};

impl Member {
    pub(super) fn note_write(&mut self, sent: Moment, action: Action) {
        let (member, namespace) = (self.name.into(), NAMESPACE.into());
        self.facts.push(Observation::Write(checker::Write { member, namespace, sent, action }));
    }

    pub fn read(&self, key: &ObjectKey) -> Sighting {
        let found = self.objects.get(key).map(|it| Box::new(it.observed.clone()));
        found.map_or_else(|| Sighting::Absent(key.clone()), Sighting::Present)
    }

    pub fn write(&mut self, binding: &Id, write: &Write, dry_run: bool, sent: Moment) -> Result<(), Failure> {
        let key = write.key();
        let stored = self.objects.get(key).map(|it| it.observed.version.clone());
        let expect = |version: Option<&Version>| {
            (stored.as_ref() == version).then_some(()).ok_or(Failure::Conflict("it has changed".into()))
        };
        match write {
            Write::Apply { .. } if self.refusing => return Err(Failure::Denied("exceeded quota".into())),
            Write::Apply { over, .. } if dry_run => expect(over.as_ref())?,
            Write::Apply { manifest, replicas, move_counter, over } => {
                expect(over.as_ref())?;
                self.note_write(sent, Action::Apply(key.clone(), *replicas));
                let site = Site { hub: HUB_ID, member: self.name, namespace: NAMESPACE };
                let stamp = Stamp { site, binding: &binding.name, move_counter: *move_counter };
                self.store(key, manifest.render(&stamp, *replicas, over.as_ref()));
            }
            _ if stored.is_none() => {}
            Write::RetainClaims(_, version) | Write::Scale(_, version, _) => {
                expect(Some(version))?;
                self.update(key, |object| {
                    let Progress::Pods { wanted, current, .. } = &mut object.progress else { unreachable!() };
                    *current = false;
                    match write {
                        Write::Scale(_, _, count) => *wanted = *count,
                        _ => object.deletes_claims = false,
                    }
                });
                self.note_write(sent, Action::Apply(key.clone(), self.objects[key].observed.progress.wanted()));
            }
            Write::ProtectClaim { version, add_owner, .. } => {
                expect(Some(version))?;
                self.note_write(sent, Action::Annotate(key.clone()));
                let namespace = add_owner.then(|| ObjectKey::new(kind::NAMESPACE, NAMESPACE));
                self.update(key, |claim| {
                    claim.claim_of = Some(binding.name.clone());
                    claim.owners = claim.owners.iter().cloned().chain(namespace).collect();
                });
            }
            Write::OrphanClaim(_, version) => {
                expect(Some(version))?;
                self.note_write(sent, Action::Annotate(key.clone()));
                self.update(key, |claim| claim.owners = Box::default());
            }
            Write::SuspendCronJob(_, version) | Write::ResumeCronJob { version, .. } => {
                expect(Some(version))?;
                self.note_write(sent, Action::Apply(key.clone(), None));
                let suspended = matches!(write, Write::SuspendCronJob(..));
                self.update(key, |cron_job| {
                    let cron = cron_job.cron.as_mut().unwrap();
                    cron.suspended = suspended;
                    cron.handed_over = suspended;
                });
            }
            Write::Delete(_, version) | Write::Dismiss(_, version) => {
                expect(Some(version))?;
                self.deletes += 1;
                self.note_write(sent, Action::Delete(key.clone()));
                match kind::is_scalable(key.kind()) {
                    true => self.update(key, |object| object.terminating = true),
                    false => self.collect(key),
                }
            }
        }
        Ok(())
    }

    /// Erases a deleted object, and what it owns.
    pub(super) fn collect(&mut self, key: &ObjectKey) {
        let owned = |other: &&ObjectKey| {
            let is_only_owner = *self.objects[*other].observed.owners == [key.clone()];
            is_only_owner || (self.objects[key].observed.deletes_claims && other.name().starts_with("data-"))
        };
        for key in self.objects.keys().filter(owned).chain([key]).cloned().collect::<Vec<_>>() {
            self.erase(&key);
            self.facts.push(Observation::Erased { member: self.name.into(), key });
        }
    }

    /// Pods are attributed by the controller's own code, from their owner references and labels.
    pub fn census(&self, workloads: &HashSet<ObjectKey>) -> NamespaceListing {
        let mut listing = NamespaceListing::default();
        for pod in self.pods.iter().map(|pod| &pod.shown) {
            for owner in pod.list_ancestors(&HashMap::new()) {
                listing.pods.entry(owner.clone()).or_default().push(pod.clone());
            }
        }
        if workloads.iter().any(|key| key.kind() == CACHE_KIND) {
            listing.claims = self
                .objects
                .values()
                .map(|object| &object.observed)
                .filter(|object| object.is_claim())
                .cloned()
                .collect();
        }
        listing
    }

    pub fn run_preflight(&mut self, binding: &Id, preflight: &Preflight, sent: Moment) -> Outcome {
        for write in &preflight.writes {
            if let Err(failure) = self.write(binding, write, true, sent) {
                let sightings = matches!(failure, Failure::Conflict(_)).then(|| self.read(write.key()));
                return Outcome {
                    sightings: sightings.into_iter().collect(),
                    failure: Some((write.key().clone(), failure)),
                };
            }
        }
        let refused_pod = preflight.requirements.pods.first().filter(|_| self.refuses_pods);
        let failure = refused_pod.map(|pod| (pod.source.clone(), Failure::Denied(POD_REFUSAL.into())));
        Outcome { sightings: Vec::new(), failure }
    }

    /// Tries every pod, and returns the first failure.
    pub fn disrupt(&mut self, all: &[Disruption], sent: Moment, now: Moment) -> Result<(), (ObjectKey, Failure)> {
        let treat =
            |it: &Disruption| self.treat(it, sent, now).map_err(|why| (ObjectKey::new("Pod", &it.pod.id.name), why));
        let results: Vec<_> = all.iter().map(treat).collect();
        results.into_iter().collect()
    }

    fn treat(&mut self, Disruption { pod, treatment }: &Disruption, sent: Moment, now: Moment) -> Result<(), Failure> {
        let Some(index) = self.pods.iter().position(|it| it.shown.version.uid == pod.version.uid) else {
            return Ok(());
        };
        if matches!(treatment, Treatment::Evict | Treatment::CheapenIfEvictable) && !self.is_evictable(index) {
            return Err(Failure::Throttled(format!(
                "the disruption budget {} allows no eviction",
                pod.workloads[0].name()
            )));
        }
        let uid = pod.version.uid.to_string();
        match treatment {
            Treatment::Cheapen | Treatment::CheapenIfEvictable => self.pods[index].cheap = true,
            Treatment::DelayJobReplacement => unreachable!("the model has no Jobs"),
            Treatment::Evict | Treatment::Delete => {
                self.note_write(
                    sent,
                    if *treatment == Treatment::Evict { Action::Evict(uid) } else { Action::DeletePod(uid) },
                );
                self.terminate(index, now);
            }
        }
        self.report_pods(now);
        Ok(())
    }

    fn is_evictable(&self, index: usize) -> bool {
        let pod = &self.pods[index].shown;
        let workload = &self.pods[index].workload;
        let budget = self.objects.get(&ObjectKey::new("PodDisruptionBudget.policy", workload.name()));
        let others =
            self.pods.iter().filter(|it| it.workload == *workload && it.shown.is_ready() && it.shown.id != pod.id);
        pod.terminating || pod.node.is_empty() || others.count() >= budget.and_then(|it| it.min_available).unwrap_or(0)
    }
}

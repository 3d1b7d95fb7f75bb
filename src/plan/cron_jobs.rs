//! Hands a CronJob's schedule from an old copy to its replacement, so that no scheduled time runs on both members
//! and no run is cut short.
//!
//! The old CronJob is suspended before the new one is created. A new one that waited suspended would, once resumed,
//! repeat the last scheduled time.

use super::{Errand, Planner, Write, sight::is_lost};
use crate::{
    api::{Copy, Move, ObjectKey, Phase, PurgeMode},
    workload::{Bundle, Manifest, Observed, cron::CronState, kind},
};

impl<'a> Planner<'a> {
    /// The CronJob `key` on a member that can be read.
    fn get_cron_state(&self, member: &str, key: &ObjectKey) -> Option<&'a CronState> {
        self.can_read(member, [key]).ok()?;
        self.own(member, key).filter(|live| !live.terminating)?.cron.as_deref()
    }

    fn list_cron_jobs(&self, member: &str) -> Vec<(&'a Observed, &'a CronState)> {
        self.workloads(member)
            .filter(|live| live.cron.is_some())
            .filter_map(|live| Some((live, self.get_cron_state(member, &live.key)?)))
            .collect()
    }

    fn is_scheduling(&self, member: &str, key: &ObjectKey) -> bool {
        self.get_cron_state(member, key).is_some_and(|cron| !cron.suspended)
    }

    /// Why `copy` may not start scheduling the CronJob `key` yet. A source that has failed holds nothing back.
    pub(super) fn find_cron_job_wait(&self, copy: &Copy, key: &ObjectKey) -> Option<String> {
        if key.kind() != kind::CRON_JOB || self.is_scheduling(&copy.name, key) {
            return None;
        }
        let is_source = |old: &&Copy| !old.is_active() && old.objects.contains(key) && !self.is_fenced(&old.name);
        self.record.clusters.iter().filter(is_source).find_map(|old| {
            let source = &old.name;
            if is_lost(&self.can_trust(source, [key])) {
                return None;
            }
            let cron = self.own(source, key)?.cron.as_deref()?;
            let conflicting_job = cron.active_job.as_ref().filter(|_| !cron.allows_concurrent_runs);
            match conflicting_job {
                Some(job) => Some(format!("{key} starts on {} once the Job {job} has finished on {source}", copy.name)),
                None if cron.suspended => None,
                None => Some(format!("{key} starts on {} once it is suspended on {source}", copy.name)),
            }
        })
    }

    /// The write that undoes a suspension of ours, without repeating a run that another member made meanwhile.
    pub(super) fn make_resume_write(&self, live: &Observed, manifest: &Manifest) -> Option<Write> {
        let cron = live.cron.as_ref().filter(|cron| cron.handed_over)?;
        let copies = self.record.clusters.iter().filter_map(|copy| self.own(&copy.name, &live.key)?.cron.as_ref());
        let latest_run = copies.filter_map(|other| other.last_schedule_time).max();
        Some(Write::ResumeCronJob {
            key: live.key.clone(),
            version: live.version.clone(),
            suspend: manifest.is_suspended(),
            last_schedule_time: latest_run.filter(|time| Some(*time) > cron.last_schedule_time),
        })
    }

    /// Requests the suspension of the CronJobs on `member` that pass `is_due`. Returns whether there were any.
    fn suspend_cron_jobs(&mut self, member: &str, is_due: impl Fn(&Self, &ObjectKey) -> bool) -> bool {
        let due =
            self.list_cron_jobs(member).into_iter().filter(|(live, cron)| !cron.suspended && is_due(self, &live.key));
        let writes: Vec<_> =
            due.map(|(live, _)| Write::SuspendCronJob(live.key.clone(), live.version.clone())).collect();
        if writes.is_empty() {
            return false;
        }
        self.errands.insert(member.into(), Errand::Write(writes));
        true
    }

    /// Suspends the CronJobs of old copies once a target can take over, and resumes them if it turns out not to.
    pub(super) fn hand_over_cron_jobs(&mut self, bundle: &Bundle) {
        for index in self.open_positions() {
            let from = &self.record.moves[index].from;
            if self.list_cron_jobs(from).is_empty() {
                continue;
            }
            let Some(source) = self.record.copy(from).filter(|copy| !copy.is_active()).cloned() else { continue };
            let open = self.record.moves[index].clone();
            let is_taken_over = |planner: &Self, key: &ObjectKey| {
                planner.record.active().any(|copy| planner.is_scheduling(&copy.name, key))
            };
            if self.suspend_cron_jobs(&source.name, is_taken_over) {
                continue;
            }
            let is_scheduling = self.list_cron_jobs(&source.name).iter().any(|(_, cron)| !cron.suspended);
            if is_scheduling
                && open.purge_mode != PurgeMode::Immediately
                && self.are_targets_ready_for_cron_jobs(bundle, &source)
            {
                self.suspend_cron_jobs(&source.name, |_, _| true);
            } else if self.is_handover_stalled(&open) {
                self.resume_cron_jobs(bundle.on(&source.name), &source.name);
            }
        }
    }

    /// A CronJob is ready as soon as it exists, so only preflight shows whether the target would admit its pods.
    fn are_targets_ready_for_cron_jobs(&mut self, bundle: &Bundle, source: &Copy) -> bool {
        let targets = self.targets();
        let is_otherwise_ready = |target: &Copy| {
            self.can_trust(&target.name, bundle.on(&target.name).keys()).is_ok()
                && self.assess(bundle, target).is_ready_but_for_deferred_writes()
        };
        if targets.is_empty() || !targets.iter().all(is_otherwise_ready) {
            return false;
        }
        let unproven_count =
            targets.iter().filter(|target| self.require_preflight(bundle, source, target).is_err()).count();
        unproven_count == 0
    }

    fn is_handover_stalled(&self, open: &Move) -> bool {
        let is_unusable = |target: &Copy| {
            let name = &target.name;
            is_lost(&self.can_trust(name, []))
                || self.notes(name).trouble.as_ref().is_some_and(|error| error.refused)
                || self.find_preflight_refusal(name).is_some()
        };
        let is_blocked = self.waits.get(&open.from).is_some_and(|(phase, _)| *phase == Phase::Blocked);
        open.steps.ready_at.is_none() && !open.fenced && (is_blocked || self.targets().iter().any(is_unusable))
    }

    fn resume_cron_jobs(&mut self, bundle: &Bundle, member: &str) {
        let is_scheduled = |key: &ObjectKey| {
            // A member that is about to be heard from, or written to, may turn out to schedule it.
            self.record.clusters.iter().any(|copy| {
                self.is_scheduling(&copy.name, key)
                    || self.can_read(&copy.name, [key]).is_err_and(|error| error.pending)
                    || (copy.name != member
                        && (self.notes(&copy.name).writing || self.errands.contains_key(&copy.name)))
            })
        };
        let unscheduled = bundle
            .manifests
            .iter()
            .filter(|manifest| manifest.key.kind() == kind::CRON_JOB && !is_scheduled(&manifest.key));
        let writes: Vec<_> = unscheduled
            .filter_map(|manifest| self.make_resume_write(self.own(member, &manifest.key)?, manifest))
            .collect();
        if !writes.is_empty() {
            self.errands.insert(member.into(), Errand::Write(writes));
        }
    }

    /// Fails while a CronJob that was suspended on `member` still has a run.
    pub(super) fn check_cron_runs(&mut self, member: &str) -> Result<(), String> {
        for (live, cron) in self.list_cron_jobs(member).into_iter().filter(|(_, cron)| cron.suspended) {
            let key = &live.key;
            if let Some(job) = &cron.active_job {
                return Err(format!(
                    "waiting for the Job {job} of {key} to finish on {member}; delete the Job to end it early"
                ));
            }
            // Its status lacks a Job that was created by hand, or just as it was suspended.
            if self.census(member, |listing| !listing.pods.contains_key(key)).is_err() {
                return Err(format!("waiting for the pods of {key} to finish on {member}"));
            }
        }
        Ok(())
    }

    /// Fails until every CronJob on `member` is suspended, so that no run can start while it is being deleted.
    pub(super) fn require_suspended_cron_jobs(&mut self, member: &str) -> Result<(), String> {
        if self.suspend_cron_jobs(member, |_, _| true) {
            return Err(self
                .trouble(member)
                .unwrap_or_else(|| format!("the CronJobs on {member} are being suspended")));
        }
        Ok(())
    }
}

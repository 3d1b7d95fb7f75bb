//! Notes in the record what only a member knows, so that it outlives the member.

use super::{KindState, Planner, sight::is_lost};
use crate::{
    api::{Autoscaled, Copy, JobRun},
    workload::{Bundle, Manifest, Progress, Strategy, kind},
};

impl Planner<'_> {
    pub(super) fn observe(&mut self) {
        let Some(bundle) = self.bundle() else { return };
        self.review_setbacks(bundle);
        self.forget_replacement_failures(bundle);
        if self.input.binding.origin.is_some() {
            self.record.template_seen_by = self.input.binding.version.uid.to_string();
        }
        for index in 0..self.record.clusters.len() {
            let mut copy = self.record.clusters[index].clone();
            let (whole, bundle) = (bundle, bundle.on(&copy.name));
            let trust = self.can_trust(&copy.name, bundle.keys());
            if is_lost(&trust) {
                // What is not seen is not unhealthy.
                copy.vitals.iter_mut().for_each(|vitals| vitals.unhealthy_since = None);
            }
            if self.can_read(&copy.name, bundle.keys()).is_err() {
                self.record.clusters[index] = copy;
                continue;
            }
            copy.reports.retain(|key, _| bundle.holds(key));
            copy.autoscaled.retain(|key, _| bundle.holds(key));
            copy.extra.retain(|key, _| bundle.holds(key));
            copy.jobs.retain(|key, _| bundle.holds(key));
            for manifest in &bundle.manifests {
                self.follow_autoscaler(bundle, &mut copy, manifest);
                self.follow_job(&mut copy, manifest);
                let report = self.own(&copy.name, &manifest.key).and_then(|live| live.report);
                let most = report.max(copy.reports.get(&manifest.key).copied());
                copy.reports.extend(most.map(|report| (manifest.key.clone(), report)));
            }
            self.observe_claims(whole, &mut copy);
            if trust.is_ok() {
                self.take_vitals(whole, &mut copy);
            }
            self.read_state(&mut copy);
            let progress: Vec<_> = self.workloads(&copy.name).map(|workload| &workload.progress).collect();
            let scaled_to_zero = !progress.is_empty() && progress.iter().all(|it| it.wanted() == Some(0));
            let running = progress.iter().any(|it| it.wanted().is_some() && it.available() > 0);
            copy.has_run = running || (copy.has_run && !scaled_to_zero);
            self.record.clusters[index] = copy;
        }
    }

    fn follow_autoscaler(&self, bundle: &Bundle, copy: &mut Copy, manifest: &Manifest) {
        let key = &manifest.key;
        let Some(own_count) = manifest.replicas else { return };
        let divided = bundle.strategy == Strategy::Divided;
        let declared = if divided { copy.granted_replicas.unwrap_or(0) } else { bundle.replicas.unwrap_or(own_count) };
        let live = self
            .own(&copy.name, key)
            .or_else(|| self.adoptee(bundle, &copy.name, key))
            .filter(|live| !live.terminating);
        let limit = self.holdings(&copy.name).autoscaler_limit(key);
        let sees_autoscalers = self
            .member(&copy.name)
            .is_some_and(|member| member.kinds.get(kind::AUTOSCALER) == Some(&KindState::Synced));
        let autoscaled =
            limit.is_some() || bundle.autoscales(key) || (!sees_autoscalers && live.is_some_and(|it| it.was_scaled()));
        let recorded = copy.autoscaled.get(key).copied();

        // A replacement must reach the source's count, whatever its own idle autoscaler makes of it.
        let floor = self.is_standing_in(&copy.name).then(|| {
            let sources = self.record.open_moves().filter(|it| it.to.contains_key(&copy.name) && !divided);
            let counts = sources.filter_map(|it| self.record.copy(&it.from)?.autoscaled.get(key)).chain(&recorded);
            let highest = counts.map(|count| count.replicas).chain((divided && autoscaled).then_some(declared)).max();
            highest.map(|count| count.min(limit.unwrap_or(count)))
        });
        // An HPA leaves a workload at zero alone, so a zero that we set is still ours to change.
        let switched_off = live.is_some_and(|it| it.progress.wanted() == Some(0) && !it.was_scaled());
        let autoscaled = autoscaled && (!switched_off || copy.extra.contains_key(key));
        let seen = live.and_then(|live| live.progress.wanted()).filter(|_| autoscaled);
        // While the count is changed for a local failover, only growth beyond that is the autoscaler's doing.
        let seen = match copy.extra.get(key) {
            None => seen,
            Some(extra @ 1..) => seen.map(|seen| seen - extra).max(recorded.map(|count| count.replicas)),
            Some(_) => None,
        };
        let kept = recorded.filter(|count| autoscaled || count.declared == declared).map(|count| count.replicas);
        match seen.or(kept).max(floor.flatten()) {
            Some(replicas) => copy.autoscaled.insert(key.clone(), Autoscaled { replicas, declared }),
            None => copy.autoscaled.remove(key),
        };
    }

    fn follow_job(&self, copy: &mut Copy, manifest: &Manifest) {
        let key = &manifest.key;
        let run = match (self.own(&copy.name, key).map(|job| &job.progress), copy.jobs.get(key)) {
            (Some(Progress::Job { succeeded: Some(_), .. }), _) => JobRun::Finished,
            (Some(Progress::Job { .. }), None) => JobRun::Started,
            // It may have finished and been cleaned up between two looks.
            (None, Some(JobRun::Started)) if manifest.expires && copy.is_active() => JobRun::Finished,
            _ => return,
        };
        copy.jobs.insert(key.clone(), run);
    }
}

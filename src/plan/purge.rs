//! When an old copy may go: the three purge modes.

use super::{
    Errand, Planner, Wait, listed,
    preflight::PreflightError,
    removal::{Removal, removing},
    seconds,
    sight::is_lost,
};
use crate::{
    api::{Copy, CopyState, Move, Phase, PurgeMode, Reason, marks},
    workload::{Bundle, Observed, Problem, Progress, Strategy, kind},
};

impl<'a> Planner<'a> {
    pub(super) fn advance_moves(&mut self) {
        let positions = self.open_positions();
        let replacement = if positions.is_empty() { return } else { self.replacement() };
        for index in positions {
            let from = self.record.moves[index].from.clone();
            if !self.record.moves[index].is_scheduled() {
                if let Err(why) = self.valid_bundle() {
                    self.waits.insert(from, (Phase::Blocked, why));
                }
            } else if let Some(wait) = self.advance(index, &replacement) {
                self.waits.insert(from, wait);
            }
        }
    }

    pub(super) fn valid_bundle(&self) -> Result<&'a Bundle, String> {
        self.input.bundle.map_err(|problem| match problem {
            Problem::Invalid(why) => format!("nothing is changed while the binding is invalid: {why}"),
            Problem::Loading => "the binding's objects are being read".into(),
        })
    }

    /// The active copies that are meant to stay.
    pub(super) fn targets(&self) -> Vec<Copy> {
        self.record.active().filter(|copy| !self.is_blocked(&copy.name)).cloned().collect()
    }

    /// Whether the targets can do without the old copies. One answer serves all of the binding's moves,
    /// so two moves can never each count on a copy that the other removes.
    pub(super) fn replacement(&self) -> Result<(), String> {
        let bundle = self.valid_bundle()?;
        let targets = self.targets();
        let assigned: i32 = targets.iter().map(|copy| copy.replicas).sum();
        if targets.is_empty() || (bundle.strategy == Strategy::Divided && assigned < bundle.total()) {
            return Err(self.unscheduled.clone().unwrap_or("some replicas have no member to go to".into()));
        }
        targets.iter().try_for_each(|copy| self.readiness(bundle, copy))
    }

    /// Returns what the move waits for, unless it has finished.
    fn advance(&mut self, index: usize, replacement: &Result<(), String>) -> Option<Wait> {
        let fenced = self.is_fenced(&self.record.moves[index].from);
        let open = &mut self.record.moves[index];
        open.fenced |= fenced;
        open.steps.ready_at = open.steps.ready_at.or(replacement.is_ok().then_some(self.now));
        let (from, ready) = (open.from.clone(), open.steps.ready_at.is_some());
        let retained = ready && open.holds_old_copy() && open.steps.removal_at.is_none();
        if let Some(copy) = self.record.copy_mut(&from).filter(|copy| !copy.is_active()) {
            copy.state = if retained { CopyState::Retained } else { CopyState::Evicting };
        }

        if self.is_unjoined(&from) && replacement.is_ok() && self.obstacles().all(|open| open.from != from) {
            self.record.clusters.retain(|copy| copy.name != from);
            self.finish(index, true, format!("{from} was unjoined, so its copy may still be there"));
            return None;
        }
        let purged = self.purge(index, replacement);
        match (purged, replacement) {
            (Ok(()), _) if ready => {
                self.finish(index, true, format!("the replacement is ready and the old replicas on {from} are gone"));
                None
            }
            (_, Err(why)) if !ready && self.targets().is_empty() => Some((Phase::Blocked, why.clone())),
            (Ok(()), _)
                if self.record.moves[index].to.keys().any(|target| self.record.failed_targets.contains_key(target)) =>
            {
                Some((Phase::Blocked, self.describe_replacement_failures()))
            }
            (Ok(()) | Err((Phase::Replacing, _)), Err(cause)) if self.has_failed_job() => Some((
                Phase::Blocked,
                format!("{cause}; a Job that has failed is not run again: rename it, or take it out of the binding"),
            )),
            (Ok(()), _) => Some((Phase::Replacing, replacement.clone().err()?)),
            (Err(wait), _) => Some(wait),
        }
    }

    fn has_failed_job(&self) -> bool {
        let mut workloads = self.record.active().flat_map(|copy| self.workloads(&copy.name));
        workloads.any(|live| matches!(live.progress, Progress::Job { succeeded: Some(false), .. }))
    }

    /// Takes the next step towards the old replicas being gone.
    fn purge(&mut self, index: usize, replacement: &Result<(), String>) -> Result<(), Wait> {
        let open = self.record.moves[index].clone();
        let from = &open.from;
        let Some(source) = self.record.copy(from).cloned() else { return Ok(()) };
        if open.steps.removal_at.is_none() {
            self.clearance(index, &source, replacement)?;
            self.record.moves[index].steps.removal_at = Some(self.now);
            if let Some(copy) = self.record.copy_mut(from).filter(|copy| copy.is_active()) {
                copy.granted_replicas = Some(copy.replicas);
            }
            return Err((Phase::Purging, removing(from)));
        }

        let mut step = match source.is_active() {
            true if open.steps.gone_at.is_some() => Removal::Done,
            true => self.scale_down(&source, open.purge_mode),
            false => self.pod_removal(&source, &source.objects),
        };
        if matches!(step, Removal::Done) {
            self.record.moves[index].steps.gone_at.get_or_insert(self.now);
            if !source.is_active() {
                step = self.remainder_removal(&source, &source.objects);
            }
        }
        let why = match step {
            Removal::Send(deletes) => {
                // The world may have changed since the removal was recorded.
                self.clearance(index, &source, replacement)?;
                self.errands.insert(from.clone(), Errand::Write(deletes));
                self.trouble(from).unwrap_or_else(|| removing(from))
            }
            Removal::Wait(why) => why,
            Removal::Done => {
                self.record.clusters.retain(|copy| copy.name != *from || copy.is_active());
                return Ok(());
            }
        };
        let lost = is_lost(&self.can_trust(from, []));
        Err(if lost { self.source_away(&self.record.moves[index], why, replacement) } else { (Phase::Purging, why) })
    }

    /// The copy's own tending sends the lower count. This waits for it to take effect.
    fn scale_down(&mut self, source: &Copy, mode: PurgeMode) -> Removal {
        if let Err(blind) = self.can_read(&source.name, &source.objects) {
            return Removal::Wait(blind.why);
        }
        let workloads: Vec<_> = self.workloads(&source.name).filter(|it| self.is_counted(&it.key)).collect();
        // An autoscaler on the member has the last word on the count.
        let limit = source.autoscaled.values().map(|count| count.replicas).chain(source.granted_replicas).max();
        let limit = limit.map(|limit| limit + source.extra.values().sum::<i32>().max(0));
        let unsent = workloads.iter().any(|it| it.progress.wanted() > limit);
        // The world may have changed since the removal was recorded.
        if unsent
            && mode != PurgeMode::Immediately
            && let Err(why) = self.still_replaced(&source.name)
        {
            self.frozen.insert(source.name.clone());
            return Removal::Wait(why);
        }
        if unsent || workloads.iter().any(|it| !it.progress.is_current()) {
            return Removal::Wait(format!("{} is being scaled down", source.name));
        }
        let keys: Vec<_> = source.objects.iter().filter(|key| self.is_counted(key)).collect();
        self.pod_count(&source.name, &keys, limit.and_then(|limit| limit.try_into().ok()).unwrap_or(0))
    }

    /// Unlike `replacement`, this ignores unsent writes, or two sources would each wait for the other's lower count.
    fn still_replaced(&mut self, source: &str) -> Result<(), String> {
        let (total, targets) = (self.valid_bundle()?.total(), self.targets());
        let mut serving = 0;
        for target in &targets {
            self.can_trust(&target.name, &target.objects).map_err(|blind| blind.why)?;
            let live = self.workloads(&target.name).filter(|it| !it.terminating);
            serving += live.map(|it| self.progress(it).0.available()).sum::<i32>().min(target.replicas);
        }
        if serving < total {
            return Err(format!("{source} keeps its replicas while only {serving} of {total} would be available"));
        }
        let unchecked = targets.iter().filter(|target| target.name != source && !self.recheck(target)).count();
        if unchecked > 0 { Err(format!("{source} is being scaled down")) } else { Ok(()) }
    }

    /// Whether the old replicas may be removed at this moment.
    fn clearance(&mut self, index: usize, source: &Copy, replacement: &Result<(), String>) -> Result<(), Wait> {
        let open = self.record.moves[index].clone();
        let from = &open.from;
        let overlap_since = self.record.moves[index].overlap_since.take();
        let ready = open.steps.ready_at.is_some();
        if open.holds_old_copy() {
            let held = format!("the copy on {from} stays until this task's spec.suppressDeletion is set to false");
            return Err(match replacement {
                _ if ready => (Phase::Retained, held),
                Err(why) if open.purge_mode != PurgeMode::Immediately => (Phase::Replacing, why.clone()),
                _ => (Phase::Blocked, held),
            });
        }
        let sight = if self.is_fenced(from) {
            self.can_read(from, &source.objects)
        } else {
            self.can_trust(from, &source.objects)
        };
        sight.map_err(|blind| self.source_away(&open, blind.why, replacement))?;

        if open.purge_mode == PurgeMode::Immediately {
            if open.reason == Reason::StandInRetired && source.is_active() {
                return Ok(());
            }
            if open.fenced && self.record.active().any(|copy| copy.granted_replicas.is_some()) {
                // Its replacement has been let start, so every moment that it stays is an overlap.
                return Ok(());
            }
            self.check_source_is_removable(&open, source)?;
            self.check_rollouts(from)?;
            self.somewhere_to_go(&open, source)?;
            return self.require_suspended_cron_jobs(from).map_err(|cause| (Phase::Purging, cause));
        }

        if let Some(why) = self.kept_for_failback(from).filter(|_| open.steps.removal_at.is_none()) {
            return Err((Phase::Purging, why));
        }
        // No timeout overrides this, and no unreadiness of the source: it may be the only copy that can recover.
        if let Err(why) = replacement {
            return Err((if ready { Phase::Purging } else { Phase::Replacing }, why.clone()));
        }
        let delay = seconds(self.failover.purge_delay_seconds);
        if open.steps.removal_at.is_none() && !open.fenced {
            let since = *self.record.moves[index].overlap_since.insert(overlap_since.unwrap_or(self.now));
            let unused =
                matches!(open.reason, Reason::StandInRetired | Reason::ApplicationFailure) && self.is_idle(source);
            if open.reason == Reason::ClusterFailure && open.purge_mode == PurgeMode::Graciously && !open.committed {
                return Err((Phase::Purging, format!("{from} is back: checking whether its pods ever stopped")));
            }
            if !unused && !self.has_passed(since + delay) {
                let until = (since + delay).format("%FT%TZ");
                return Err((
                    Phase::Purging,
                    format!("old and new both serve until {until}, so that traffic can follow"),
                ));
            }
        }
        self.check_source_is_removable(&open, source)?;
        self.require_suspended_cron_jobs(from).map_err(|cause| (Phase::Purging, cause))?;
        // A workload that cannot run an extra replica is about to be a pod short.
        let evicting = self.record.moves.iter().find(|it| {
            it.node.is_some()
                && it.outcome.is_none()
                && it.from != *from
                && it.steps.removal_at.is_some()
                && it.steps.gone_at.is_none()
        });
        if let Some(local) = evicting {
            return Err((
                Phase::Purging,
                format!("the copy on {from} stays while pods on {} are being evicted", local.from),
            ));
        }
        // A watch can fall silent while probes are answered, so the last word is a direct read.
        let unchecked = self.targets().iter().filter(|target| !self.recheck(target)).count();
        if unchecked > 0 {
            return Err((Phase::Purging, removing(from)));
        }
        Ok(())
    }

    /// Fails while the source has something that its removal would lose, whatever the state of the replacement.
    fn check_source_is_removable(&mut self, open: &Move, source: &Copy) -> Result<(), Wait> {
        let from = &open.from;
        let is_overlapping = open.purge_mode == PurgeMode::Immediately
            && self.record.active().any(|copy| copy.granted_replicas.is_some() && open.to.contains_key(&copy.name));
        if open.pinned && self.keeps_volumes() && !source.claims.is_empty() && !is_overlapping {
            let claims = listed(source.claims.keys().map(ToString::to_string), ", ");
            return Err((
                Phase::Blocked,
                format!(
                    "the copy on {from} stays, because it has data in {claims} that its replacement lacks: set spec.failover.volumes to Recreate to remove it and keep those claims"
                ),
            ));
        }
        if source.is_active() {
            return Ok(());
        }
        self.check_kept_workloads(from, &source.objects).map_err(|cause| (Phase::Blocked, cause))?;
        // A run on a fenced member would never end, or else should not be there.
        if self.is_fenced(from) {
            return Ok(());
        }
        self.check_cron_runs(from).map_err(|cause| (Phase::Purging, cause))
    }

    /// Only the current template would be sent, to the target and on a return, and it has not replaced the pods that serve.
    fn check_rollouts(&self, member: &str) -> Result<(), Wait> {
        let Some(live) = self.workloads(member).find(|live| self.is_serving_old_template(live)) else { return Ok(()) };
        let cause = format!(
            "the copy on {member} stays until the rollout of {} has finished, because its new template may not work: if it is stuck, fix the template or roll it back in the binding",
            live.key
        );
        Err((Phase::Blocked, cause))
    }

    pub(super) fn is_serving_old_template(&self, live: &Observed) -> bool {
        matches!(
            self.progress(live).0,
            Progress::Pods { available: 1.., mixed: true, .. } | Progress::Pods { available: 1.., current: false, .. }
        )
    }

    /// Under Immediately the old copy goes first, so its targets must be known to accept the new one.
    fn somewhere_to_go(&mut self, open: &Move, source: &Copy) -> Result<(), Wait> {
        let blocked = |why: String| (Phase::Blocked, format!("the copy on {} stays for now: {why}", open.from));
        let mut targets = self.targets();
        let bundle = self.valid_bundle().map_err(blocked)?;
        if targets.iter().any(|target| open.to.contains_key(&target.name)) {
            targets
                .retain(|target| open.to.contains_key(&target.name) || target.granted_replicas < Some(target.replicas));
        }
        if targets.is_empty() {
            return Err(blocked("no other member can take it".into()));
        }
        // With no new copy to start, those that are there already are the replacement.
        let nothing_starts =
            bundle.strategy == Strategy::Duplicated && targets.iter().all(|it| it.granted_replicas.is_some());
        if nothing_starts && !open.fenced {
            let unready: Option<Vec<_>> = targets.iter().map(|target| self.readiness(bundle, target).err()).collect();
            unready.map_or(Ok(()), |why| Err(blocked(listed(why, "; "))))?;
        }
        let others = self.would_wait_for(bundle, open);
        if !others.is_empty() {
            let others = listed(others, ", ");
            return Err(blocked(format!("no replacement may start until the old pods on {others} are gone or fenced")));
        }
        let results: Vec<_> = targets.iter().map(|target| self.check_target(bundle, open, source, target)).collect();
        let mut result = Ok(());
        for error in results.into_iter().filter_map(Result::err) {
            match error {
                PreflightError::Failed(cause) => return Err(blocked(cause)),
                PreflightError::Pending => result = Err((Phase::Purging, removing(&open.from))),
            }
        }
        result
    }

    /// Whether `target` is known at this moment to be able to take over from `source`.
    fn check_target(
        &mut self,
        bundle: &Bundle,
        open: &Move,
        source: &Copy,
        target: &Copy,
    ) -> Result<(), PreflightError> {
        let name = &target.name;
        self.can_trust(name, bundle.on(name).keys()).map_err(|error| PreflightError::Failed(error.why))?;
        let suspension = self.suspension_on(name).filter(|_| open.to.contains_key(name));
        if let Some(cause) = self.assess(bundle, target).obstacle.or(suspension) {
            return Err(PreflightError::Failed(cause));
        }
        if self.record.failed_targets.contains_key(name) {
            return Err(PreflightError::Failed(self.describe_replacement_failures()));
        }
        if target.granted_replicas < Some(target.replicas) {
            return self.require_preflight(bundle, source, target);
        }
        let is_fresh = self.recheck(target);
        match self.trouble(name) {
            Some(cause) => Err(PreflightError::Failed(cause)),
            None if is_fresh => Ok(()),
            None => Err(PreflightError::Pending),
        }
    }

    fn source_away(&self, open: &Move, why: String, replacement: &Result<(), String>) -> Wait {
        let from = &open.from;
        match replacement {
            // It is healthy, so a fence would be a lie.
            _ if open.purge_mode == PurgeMode::Immediately && self.can_trust(from, []).is_ok() => (Phase::Blocked, why),
            _ if open.steps.ready_at.is_none() && self.obstacles().any(|obstacle| obstacle.from == *from) => {
                let place = if self.member(from).is_some() { "its" } else { "a new" };
                let fence = format!("put the taint {} on {place} MemberCluster once nothing runs there", marks::FENCE);
                (Phase::AwaitingFence, format!("{why}, and its pods may still run: wait for it, or {fence}"))
            }
            Err(why) if open.steps.ready_at.is_none() => (Phase::Replacing, why.clone()),
            _ => (Phase::Purging, format!("{why}; the old copy goes when it is back")),
        }
    }

    pub(super) fn is_overdue(&self, open: &Move) -> bool {
        let deadline = open.steps.started_at.map(|started| started + seconds(self.grace_period(open)));
        open.steps.ready_at.is_none() && deadline.is_some_and(|deadline| self.has_passed(deadline))
    }

    fn is_idle(&self, copy: &Copy) -> bool {
        let should_run = copy.objects.iter().any(|key| kind::role(key.kind()).runs_pods());
        should_run && self.workloads(&copy.name).all(|workload| workload.progress.is_idle())
    }
}

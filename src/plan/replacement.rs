//! A replacement under Immediately that does not become ready: its replicas go to the next candidate, or back to
//! their source. Each member is tried once for each edition of the manifests.

use super::{
    KindState, Member, Planner,
    candidates::Standing,
    listed,
    offer::{Purpose, Request},
    seconds,
    sight::is_lost,
};
use crate::{
    api::{Copy, FailedTarget, Move, PurgeMode, Reason},
    workload::{Bundle, Observed, Progress, Strategy, kind},
};
use chrono::TimeDelta;

/// How long a replacement gets before an error in starting its pods counts. Many clear within seconds, as when a
/// Secret arrives after the pod.
const START_ERROR_DELAY: TimeDelta = TimeDelta::seconds(20);

fn is_awaiting_exclusive_replacement(open: &Move) -> bool {
    open.purge_mode == PurgeMode::Immediately && open.steps.ready_at.is_none()
}

/// A move that gave no member new replicas, as off a stale copy, relies on those that run already once its own are gone.
fn depends_on_copy(open: &Move, member: &str) -> bool {
    let relies_on_all = open.to.is_empty() && open.steps.gone_at.is_some() && open.reason != Reason::StandInRetired;
    is_awaiting_exclusive_replacement(open) && (relies_on_all || open.to.contains_key(member))
}

impl Planner<'_> {
    /// Whether the member gave up replicas for a replacement that has not been ready, and so may take them back
    /// whatever made them leave.
    pub(super) fn is_fallback(&self, member: &str) -> bool {
        let gave_up_replicas = |open: &Move| {
            open.from == member
                && is_awaiting_exclusive_replacement(open)
                && open.steps.gone_at.is_some()
                && open.reason != Reason::StandInRetired
        };
        self.record.open_moves().any(gave_up_replicas) || self.record.copy(member).is_some_and(|copy| copy.restoring)
    }

    pub(super) fn is_exclusive_target(&self, member: &str) -> bool {
        self.record.open_moves().any(|open| depends_on_copy(open, member))
    }

    pub(super) fn find_replacement_failure(&self, member: &str) -> Option<String> {
        self.record
            .failed_targets
            .get(member)
            .map(|failure| format!("the replacement on {member} failed: {}", failure.message))
    }

    /// Every failed attempt with its cause, and how to repeat them.
    pub(super) fn describe_replacement_failures(&self) -> String {
        let failures = self.record.failed_targets.keys().filter_map(|member| self.find_replacement_failure(member));
        format!("{}; once that is fixed, `lifeboat rebalance` tries again", listed(failures, "; "))
    }

    fn count_available(&self, member: &str) -> i32 {
        self.workloads(member).map(|live| self.progress(live).0.available()).fold(0, i32::saturating_add)
    }

    /// Forgets failures of other manifests, and of members that have since run all of the replicas.
    pub(super) fn forget_replacement_failures(&mut self, bundle: &Bundle) {
        let mut failures = std::mem::take(&mut self.record.failed_targets);
        failures.retain(|member, failure| {
            let has_recovered = self.record.copy(member).is_some_and(|copy| {
                self.can_trust(member, &copy.objects).is_ok()
                    && self.workloads(member).next().is_some()
                    && self.is_intact(copy)
                    && self.count_available(member) >= failure.replicas.min(bundle.total())
            });
            failure.edition == bundle.edition && !has_recovered
        });
        self.record.failed_targets = failures;
    }

    /// Times each replacement that may start, and records those that have failed.
    pub(super) fn supervise_replacements(&mut self, bundle: &Bundle) {
        for index in 0..self.record.clusters.len() {
            let copy = &self.record.clusters[index];
            let (name, is_active) = (copy.name.clone(), copy.is_active());
            let is_target = self.is_exclusive_target(&name);
            if !is_active || !(is_target || copy.restoring) {
                // A source that fails while it takes its replicas back stays the fallback until another copy is ready.
                let is_unreplaced =
                    self.record.open_moves().any(|open| open.from == name && open.steps.ready_at.is_none());
                let copy = &mut self.record.clusters[index];
                copy.starting_since = None;
                copy.restoring &= is_unreplaced;
                continue;
            }
            let may_start = copy.granted_replicas >= Some(copy.replicas)
                && self.suspension_on(&name).is_none()
                && !is_lost(&self.can_trust(&name, bundle.on(&name).keys()));
            let readiness = self.readiness(bundle, copy);
            let starting_since = (may_start && readiness.is_err()).then(|| copy.starting_since.unwrap_or(self.now));
            let is_restored = readiness.is_ok() && !self.is_standing_in(&name);
            self.record.clusters[index].starting_since = starting_since;

            let copy = &self.record.clusters[index];
            let failure = readiness.err().and_then(|cause| self.find_start_failure(bundle, copy, cause));
            let replicas = copy.replicas;
            if is_restored || failure.is_some() {
                self.record.clusters[index].restoring = false;
            }
            if let Some(message) = failure {
                self.record.failed_targets.entry(name).or_insert(FailedTarget {
                    edition: bundle.edition.clone(),
                    replicas,
                    message,
                });
            }
        }
    }

    /// The cause, once the copy that is not ready for `unready_cause` counts as failed.
    fn find_start_failure(&self, bundle: &Bundle, copy: &Copy, unready_cause: String) -> Option<String> {
        let (name, since) = (&copy.name, copy.starting_since?);
        let member = self.can_trust(name, bundle.on(name).keys()).ok()?;
        let assessment = self.assess(bundle, copy);
        let is_refused =
            !assessment.writes.is_empty() && self.notes(name).trouble.as_ref().is_some_and(|error| error.refused);
        let mut objects = self.holdings(name).owned_by(&self.input.binding.id.name);
        let is_unaccepted = objects.any(|live| matches!(self.progress(live).0, Progress::Pending { .. }));
        // A Job that has failed, or a rollout that is stuck, would do no better elsewhere.
        if !(assessment.failing || is_refused || is_unaccepted || assessment.obstacle.is_some()) {
            return None;
        }
        let start_error = self.workloads(name).find_map(|live| self.find_start_error(member, live));
        let is_hopeless =
            is_refused || start_error.is_some() || self.workloads(name).any(|live| live.failure.is_some());
        let startup_seconds = self.failover.application.as_ref().map_or(0, |application| application.startup_seconds);
        let timeout = seconds(self.failover.replacement_timeout_seconds.max(startup_seconds));
        let deadline = since + if is_hopeless { START_ERROR_DELAY.min(timeout) } else { timeout };
        self.has_passed(deadline).then(|| listed([Some(unready_cause), start_error].into_iter().flatten(), ": "))
    }

    fn find_start_error(&self, member: &Member, live: &Observed) -> Option<String> {
        let list_pods = || member.pods.of(&live.namespace, &live.key).filter(|pod| !pod.terminating);
        // A StatefulSet has no condition for a refused pod, but its status is written after the attempt.
        let is_refused = live.key.kind() == kind::STATEFUL_SET
            && member.pod_sight == KindState::Synced
            && live.progress.is_current()
            && live.progress.wanted() > Some(0)
            && list_pods().next().is_none();
        if is_refused {
            return Some("it could not create a pod".into());
        }
        list_pods().find_map(|pod| Some(format!("pod {} is in {}", pod.id.name, pod.start_error?)))
    }

    /// Gives the replicas that `target` refused, or failed to start, to another member if there is one.
    pub(super) fn redirect_replicas(&mut self, bundle: &Bundle, target: &Copy) {
        let name = &target.name;
        let has_failed = self.record.failed_targets.contains_key(name);
        let has_workload = self.workloads(name).next().is_some();
        let (is_divided, available) = (bundle.strategy == Strategy::Divided, self.count_available(name));
        if has_workload
            && (self.can_trust(name, &target.objects).is_err() || !(has_failed || is_divided) || self.is_pinned(bundle))
        {
            return;
        }
        let remaining = if !has_workload || !is_divided {
            0
        } else if has_failed {
            available.min(target.replicas)
        } else {
            target.granted_replicas.unwrap_or(0).min(target.replicas)
        };
        if is_divided && has_workload && remaining == target.replicas {
            return;
        }
        // Pods that serve are given up only for the member that is known to have run them all.
        let is_fallback_only = !is_divided && available > 0;
        let get_standing = |member: &Member| {
            let may_return = self.is_fallback(&member.name) && self.refusal_on(bundle, &member.name).is_none();
            match self.standing(bundle, member) {
                Standing::Usable if is_fallback_only && !may_return => Standing::Rejected(String::new()),
                Standing::LastResort(cause) if !may_return => Standing::Rejected(cause),
                Standing::Pending(cause) => Standing::Rejected(cause),
                standing => standing,
            }
        };
        let mut shares = self.shares();
        match remaining {
            0 => shares.remove(name),
            _ => shares.insert(name.clone(), remaining),
        };
        let request = Request::new(Purpose::Rescue, shares, target.replicas - remaining);
        let Ok(offer) = self.first_offer(bundle, get_standing, &request) else { return };

        let (before, open_before) = (self.shares(), self.open_positions());
        let cause = self.refusal_on(bundle, name).unwrap_or_default();
        self.accept(bundle, offer, Reason::StandInRetired);
        for index in open_before {
            self.retarget_move(index, name, &before);
            let open = &mut self.record.moves[index];
            if let Some(outcome) = open.outcome.as_mut().filter(|_| open.from != *name) {
                outcome.message = format!("the replicas went back to {}, because {cause}", open.from);
            }
        }
    }

    /// Points a move at the members that took over a part of the share of `old_target`, which had `before`.
    fn retarget_move(&mut self, index: usize, old_target: &str, before: &super::Shares) {
        let after = self.shares();
        let get_gain = |name: &str| after.get(name).unwrap_or(&0) - before.get(name).unwrap_or(&0);
        let open = &mut self.record.moves[index];
        if open.outcome.is_some() || open.steps.ready_at.is_some() || !open.to.contains_key(old_target) {
            return;
        }
        for name in after.keys().filter(|name| **name != open.from && get_gain(name) != 0) {
            *open.to.entry(name.clone()).or_default() += get_gain(name);
        }
        open.to.retain(|_, replicas| *replicas > 0);
        if open.to.is_empty() && open.steps.gone_at.is_some() {
            self.finish(index, false, String::new());
        }
    }
}

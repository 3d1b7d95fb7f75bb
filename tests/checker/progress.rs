//! Promise 7: work that needs only healthy members is done promptly, whatever the others do.

use super::{
    Checker, Fault, Moment, Promise, Verdict,
    application::{Application, State, Wish},
    faults::HUB,
};
use lifeboat::api::{Condition, Record, Truth};
use std::time::Duration;

/// Well under the time for which a request to a silent member hangs.
const PROMPT: Duration = Duration::from_secs(8);
/// Two of the longest pauses between attempts. At a start, it also covers the wait for members that do not answer.
const RECOVERY: Duration = Duration::from_secs(33);

impl Checker {
    pub(super) fn check_progress(&self, application: &Application) -> Verdict {
        let Some(state) = application.current().filter(|_| application.exists) else { return Ok(()) };
        let Some(hub_well) = self.faults.well_since(HUB).filter(|_| state.wish.workload.is_some()) else {
            return Ok(());
        };
        let (id, binding, record) = (&application.id, &state.binding, &*state.binding.record);
        let is_due = |cause: Moment, well: Moment| self.now > cause.max(well.max(hub_well) + RECOVERY) + PROMPT;

        if record.observed_generation != binding.generation && !binding.deleting {
            let well =
                record.clusters.iter().try_fold(hub_well, |at, it| Some(at.max(self.faults.well_since(&it.name)?)));
            Promise::NoneSlowsAnother.requires(!well.is_some_and(|well| is_due(application.edited, well)), || {
                format!("{id} has only healthy members, and its edit at {:?} is still not answered", application.edited)
            })?;
        }
        if !is_scheduled(record) {
            return Ok(());
        }
        for copy in record.active().filter(|copy| copy.granted_replicas.is_some()) {
            let member = &copy.name;
            let Some(told) = told(record, member) else { continue };
            if let Some(well) = self.faults.well_since(member).filter(|_| application.wanted(member) != Some(told))
                && !self.is_taken(application, member)
                && !(state.wish.exclusive
                    && application.wanted(member) < Some(told)
                    && self.may_overlap(application, record, member))
            {
                let since = application.unchanged_since(|it| {
                    is_scheduled(it)
                        && self::told(it, member) == Some(told)
                        && !waits_for_a_move(it, member, application.wanted(member), &state.wish)
                });
                let written = application.placed.get(member).map_or(Moment::ZERO, |placed| placed.written);
                let cause = since.unwrap_or(self.now).max(written).max(application.edited);
                Promise::NoneSlowsAnother.requires(!is_due(cause, well), || {
                    format!("{member} is healthy, and has not been given the {told} replicas of {id} since {cause:?}")
                })?;
            }
            if let Some(failed) = self.failed_at(state, member).filter(|_| record.move_from(member).is_none()) {
                let untouched = |it: &Record| {
                    is_scheduled(it) && self::told(it, member).is_some() && it.move_from(member).is_none()
                };
                let cause =
                    application.unchanged_since(untouched).unwrap_or(self.now).max(failed).max(application.edited);
                Promise::NoneSlowsAnother.requires(!is_due(cause, hub_well), || {
                    format!("{member} failed at {failed:?}, and {id} has not begun to leave it")
                })?;
            }
        }
        Ok(())
    }

    /// Whether pods were lately stopping on the member, or what runs on another holder could not be read.
    fn may_overlap(&self, application: &Application, record: &Record, member: &str) -> bool {
        let lately = self.now.saturating_sub(PROMPT);
        application.pods_changed > lately
            || application.pods.values().any(|pod| pod.member == member && pod.grace_seconds.is_some())
            || record
                .clusters
                .iter()
                .any(|copy| self.faults.at_some_time(&copy.name, &Fault::Lagging, lately, self.now))
    }

    /// When the binding must leave a member that is away.
    fn failed_at(&self, state: &State, member: &str) -> Option<Moment> {
        let failover = &state.binding.spec.directives.failover.cluster;
        let moves = failover.enabled && self.members.get(member).is_some_and(|it| !it.maintenance);
        // The binding does depend on its other members being read.
        let holders = || state.binding.record.clusters.iter().map(|copy| &*copy.name).chain([HUB]);
        let lagging = holders().any(|site| self.faults.is_on(site, &Fault::Lagging));
        let away = self.faults.since(member, &Fault::Away).filter(|_| moves && !lagging)?;
        let away = holders().map(|site| self.faults.last_change(site)).fold(away, Moment::max);
        Some(away + self.failure_threshold + Duration::from_secs(failover.toleration_seconds as u64))
    }

    /// Whether someone else has, or lately had, one of the binding's names on the member.
    pub(super) fn is_taken(&self, application: &Application, member: &str) -> bool {
        let place = |key| (member.to_owned(), application.id.namespace.to_string(), key);
        application.workload().is_some_and(|key| self.foreign.contains(&place(key.clone())))
    }
}

/// A move's lower count waits for its replacement or its budget. Under Immediately a higher one waits for old pods.
fn waits_for_a_move(record: &Record, member: &str, wanted: Option<i32>, wish: &Wish) -> bool {
    let leaving = record.open_moves().filter(|it| it.steps.removal_at.is_some() && told(record, &it.from).is_some());
    let granted = record.clusters.iter().filter_map(|copy| copy.granted_replicas);
    let overbooked = !wish.duplicated && granted.chain(leaving.map(|it| it.replicas)).sum::<i32>() > wish.total;
    let mut open = record.moves.iter().filter(|it| it.outcome.is_none());
    match told(record, member) < wanted {
        true => open.any(|it| it.from == member),
        false => {
            let concerns = |from: &str| wanted.is_none() || from == member || overbooked;
            wish.exclusive && open.any(|it| it.steps.gone_at.is_none() && concerns(&it.from))
        }
    }
}

fn is_scheduled(record: &Record) -> bool {
    Condition::find(&record.conditions, "Scheduled").is_some_and(|it| it.status == Truth::True)
}

/// The count that the record wants an active copy to have.
fn told(record: &Record, member: &str) -> Option<i32> {
    let copy = record.copy(member).filter(|copy| copy.is_active())?;
    Some((copy.granted_replicas? + copy.extra.values().sum::<i32>()).max(0))
}

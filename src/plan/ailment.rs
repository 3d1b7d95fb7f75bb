//! Application failover: when an unhealthy copy must leave, and where it may not go.
//!
//! Every timer is in the record, so a restart resets none.

use super::{Planner, listed, seconds};
use crate::{
    api::{Condition, Copy, Setback, Truth, Vitals},
    workload::{
        Bundle, Observed, Strategy,
        kind::{self, Role},
    },
};

/// How many members the same manifests may fail on in a row before they are left where they are.
const TRIES: usize = 3;

impl Planner<'_> {
    /// For a copy on a member that can be trusted.
    pub(super) fn take_vitals(&self, bundle: &Bundle, copy: &mut Copy) {
        if self.failover.application.is_none() && self.failover.state_preservation.is_none() {
            copy.vitals = None;
        } else if copy.is_active() && copy.granted_replicas.is_some() {
            let found = self.assess(bundle, copy);
            let fresh = || Vitals { edition: bundle.edition.clone(), since: self.now, ..Vitals::default() };
            let mut vitals = copy.vitals.take().filter(|vitals| vitals.edition == bundle.edition).unwrap_or_else(fresh);
            // Replicas that may not start yet, or that cannot be sent, have not failed.
            let fails = found.failing && found.obstacle.is_none() && copy.granted_replicas >= Some(copy.replicas);
            // Nor has one that a local failover under Immediately has taken away.
            let fails = fails && copy.extra.values().all(|extra| *extra >= 0);
            vitals.unhealthy_since = fails.then(|| vitals.unhealthy_since.unwrap_or(self.now));
            // An object of a custom kind looks healthy until its operator has seen it.
            let is_mute = |it: &Observed| kind::role(it.key.kind()) == Role::Custom && it.report.is_none();
            let startup = seconds(self.failover.application.as_ref().map_or(0, |terms| terms.startup_seconds));
            if found.is_ready() && (!self.workloads(&copy.name).any(is_mute) || self.has_passed(vitals.since + startup))
            {
                vitals.healthy_at_replicas = Some(copy.replicas);
            }
            copy.vitals = Some(vitals);
        }
    }

    /// Whether the copy has been unhealthy for longer than it may be.
    pub(super) fn has_failed(&self, copy: &Copy) -> bool {
        let (Some(terms), Some(vitals)) = (&self.failover.application, &copy.vitals) else { return false };
        let starting = vitals.healthy_at_replicas < Some(copy.replicas);
        let allowance =
            terms.decision_conditions.toleration_seconds.max(if starting { terms.startup_seconds } else { 0 });
        let current =
            self.bundle().is_some_and(|bundle| self.can_trust(&copy.name, bundle.on(&copy.name).keys()).is_ok());
        copy.is_active()
            && current
            && vitals.unhealthy_since.is_some_and(|since| self.has_passed(since + seconds(allowance)))
    }

    /// How many replicas are stuck, if the others can stay.
    pub(super) fn stuck_replicas(&self, bundle: &Bundle, copy: &Copy) -> Option<i32> {
        let available: i32 = self
            .workloads(&copy.name)
            .filter(|it| self.is_counted(&it.key))
            .map(|workload| self.progress(workload).0.available())
            .sum();
        (bundle.strategy == Strategy::Divided && (1..copy.replicas).contains(&available))
            .then_some(copy.replicas - available)
    }

    pub(super) fn note_setback(&mut self, bundle: &Bundle, member: &str) {
        self.record.setbacks.retain(|setback| setback.member != member);
        self.record.setbacks.push(Setback {
            member: member.into(),
            at: self.now,
            edition: bundle.edition.clone(),
            overcome: false,
        });
        let vitals = self.record.copy_mut(member).and_then(|copy| copy.vitals.as_mut());
        vitals.into_iter().for_each(|vitals| vitals.unhealthy_since = None);
    }

    pub(super) fn review_setbacks(&mut self, bundle: &Bundle) {
        let Some(terms) = &self.failover.application else { return self.record.setbacks.clear() };
        let cooldown = seconds(terms.cooldown_seconds);
        let ready = Condition::find(&self.record.conditions, "Ready").filter(|it| it.status == Truth::True);
        let ready_since = ready.map(|ready| ready.last_transition_time);
        let mut setbacks = std::mem::take(&mut self.record.setbacks);
        setbacks.retain_mut(|setback| {
            // A crash loop is ready for moments, which must not count as a recovery.
            setback.overcome |= ready_since.is_some_and(|since| self.has_passed(since.max(setback.at) + cooldown));
            let matters = setback.edition == bundle.edition && (!setback.overcome || self.failover.failback.is_some());
            matters || !self.has_passed(setback.at + cooldown)
        });
        self.record.setbacks = setbacks;
    }

    pub(super) fn cooldown_on(&self, member: &str) -> Option<String> {
        let setback = self.record.setbacks.iter().find(|setback| setback.member == member)?;
        let until = setback.at + seconds(self.failover.application.as_ref()?.cooldown_seconds);
        (!self.has_passed(until))
            .then(|| format!("the application failed on {member}, which is avoided until {}", until.format("%FT%TZ")))
    }

    /// The members on which these manifests have failed since they were last healthy.
    pub(super) fn streak<'s>(&'s self, bundle: &'s Bundle) -> impl Iterator<Item = &'s str> {
        let unbroken = self.record.setbacks.iter().filter(|it| it.edition == bundle.edition && !it.overcome);
        unbroken.map(|setback| setback.member.as_str())
    }

    pub(super) fn may_try_elsewhere(&self, bundle: &Bundle) -> Result<(), String> {
        match self.streak(bundle).count() < TRIES {
            true => Ok(()),
            false => Err(format!(
                "it failed on {} too, so it is not moved again until its workload is edited",
                listed(self.streak(bundle), ", ")
            )),
        }
    }
}

//! Finds out whether a target could run its share, before something that works is given up for it.

use super::{Errand, Planner, Preflight, PreflightResult, Write, tally};
use crate::{
    api::{Copy, ObjectKey},
    workload::{
        Bundle,
        preflight::{Existing, Requirements},
    },
};
use chrono::TimeDelta;

/// How long a refusal ranks the member last if no further preflight is run there.
const REFUSAL_LIFETIME: TimeDelta = TimeDelta::minutes(5);

pub(super) enum PreflightError {
    /// The request is on its way.
    Pending,
    Failed(String),
}

fn get_retry_delay(attempts: u32) -> TimeDelta {
    TimeDelta::milliseconds(250 << attempts.min(6))
}

impl Planner<'_> {
    /// The cause, if the member refused its last preflight.
    pub(super) fn find_preflight_refusal(&self, member: &str) -> Option<String> {
        match self.notes(member).preflight.as_ref()? {
            PreflightResult::Failed { at, message, refused: true, .. } if !self.has_passed(*at + REFUSAL_LIFETIME) => {
                Some(message.clone())
            }
            _ => None,
        }
    }

    /// Succeeds if `target` has just passed preflight. While it fails, the members that were passed over before it are
    /// asked again too, because any of them may be the one that gets repaired.
    pub(super) fn require_preflight(
        &mut self,
        bundle: &Bundle,
        source: &Copy,
        target: &Copy,
    ) -> Result<(), PreflightError> {
        let result = self.poll_preflight(bundle, source, target);
        if matches!(result, Err(PreflightError::Failed(_))) {
            let additional_replicas = target.replicas - target.granted_replicas.unwrap_or(0);
            for name in self.input.memory.notes.keys().filter(|name| **name != target.name && **name != source.name) {
                if self.find_preflight_refusal(name).is_none() || self.can_trust(name, bundle.on(name).keys()).is_err()
                {
                    continue;
                }
                let mut candidate = match self.record.copy(name).filter(|copy| copy.is_active()) {
                    Some(copy) => copy.clone(),
                    None => Copy { name: name.clone(), replicas: 0, ..target.clone() },
                };
                candidate.replicas += additional_replicas;
                _ = self.poll_preflight(bundle, source, &candidate);
            }
        }
        result
    }

    /// Returns the result of the last preflight of `target`, and requests another if one is due.
    fn poll_preflight(&mut self, bundle: &Bundle, source: &Copy, target: &Copy) -> Result<(), PreflightError> {
        let (is_due, error) = match &self.notes(&target.name).preflight {
            Some(PreflightResult::Passed { at }) if self.is_fresh(Some(*at)) => return Ok(()),
            Some(PreflightResult::Failed { at, attempts, message, .. }) => (
                *at > self.now || self.has_passed(*at + get_retry_delay(*attempts)),
                PreflightError::Failed(message.clone()),
            ),
            _ => (true, PreflightError::Pending),
        };
        // Only a direct read shows which of the dependencies that the hub lacks the source has.
        if is_due && (bundle.on(&target.name).expected.is_empty() || self.recheck(source)) {
            let preflight = self.build_preflight(bundle, source, target);
            // There is nothing to fail on, as after a scale-down that makes up for the move.
            if preflight.writes.is_empty() {
                return Ok(());
            }
            self.preflights.insert(target.name.clone(), Errand::Preflight(Box::new(preflight)));
        }
        Err(error)
    }

    fn build_preflight(&self, bundle: &Bundle, source: &Copy, target: &Copy) -> Preflight {
        let member = &target.name;
        let assessment = self.assess(bundle, &Copy { granted_replicas: Some(target.replicas), ..target.clone() });
        let mut writes = assessment.writes;
        writes.extend(assessment.deferred_writes);
        writes.retain(|write| matches!(write, Write::Apply { .. }));

        let (holdings, mut requirements) = (self.holdings(member), Requirements::default());
        let count_claims = |prefix: &ObjectKey| i64::from(tally(holdings.list_claims(prefix)));
        for write in &writes {
            let Write::Apply { manifest, replicas, .. } = write else { continue };
            let existing_replicas = holdings.get(&manifest.key).map(|live| live.progress.wanted().unwrap_or(0));
            requirements.add_manifest(
                manifest,
                *replicas,
                &Existing { replicas: existing_replicas, count_claims: &count_claims },
            );
        }

        let find_on_source = |key: &ObjectKey| {
            self.holdings(&source.name).get(key).or_else(|| self.notes(&source.name).foreign.get(key).map(Box::as_ref))
        };
        let manifests = &bundle.on(member).manifests;
        let is_in_binding = |key: &ObjectKey| manifests.iter().any(|manifest| manifest.key == *key);
        let Requirements { references, pull_secrets, generated_secrets, .. } = &mut requirements;
        references.extend(pull_secrets.iter().filter(|key| find_on_source(key).is_some()).cloned());
        references.retain(|key| {
            let is_generated = generated_secrets.contains(key)
                || find_on_source(key).is_some_and(|live| live.owners.iter().any(is_in_binding));
            // The member's own object of that name is used in place of the hub's.
            (!is_in_binding(key) || self.is_foreign(member, key)) && !is_generated
        });
        Preflight { writes, requirements }
    }
}

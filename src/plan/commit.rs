//! Writes a new assignment into the record, as copies and moves.

use super::{Planner, Shares};
use crate::{
    api::{Copy, CopyState, JobRun, Reason},
    workload::{Bundle, Strategy},
};

impl Planner<'_> {
    /// Makes `shares` the assignment. Each member that loses replicas gets a scheduled move.
    pub(super) fn commit(&mut self, bundle: &Bundle, shares: Shares, reason: Reason) {
        let before = self.shares();
        if shares == before {
            return;
        }
        let gain = |(name, share): (&String, &i32)| match before.get(name) {
            Some(had) => (share > had).then(|| (name.clone(), share - had)),
            None => Some((name.clone(), *share)),
        };
        let gains: Shares = shares.iter().filter_map(gain).collect();
        let heirloom = self.heirloom(bundle, &shares);
        self.record.displaced.retain(|name, _| !gains.contains_key(name));

        let restored: Vec<_> = gains.keys().filter(|name| self.is_fallback(name)).collect();
        let mut unclaimed = gains.clone();
        for (name, had) in before.iter().filter(|(name, had)| shares.get(*name) < Some(had)) {
            let keeps = shares.get(name).copied();
            let Some(index) = self.release(bundle, name, keeps, reason) else { continue };
            let open = &mut self.record.moves[index];
            (open.replicas, open.steps.scheduled_at) = (had - keeps.unwrap_or(0), Some(self.now));
            open.to =
                if bundle.strategy == Strategy::Divided { claim(&mut unclaimed, open.replicas) } else { gains.clone() };
        }
        // A move whose target is leaving in its turn now waits for whoever took over from that target.
        for open in self.record.moves.iter_mut().filter(|it| it.is_leaving_member() && it.steps.ready_at.is_none()) {
            let targets = open.to.len();
            open.to.retain(|target, _| shares.contains_key(target));
            if open.to.len() < targets {
                for (name, gain) in gains.iter().filter(|(name, _)| **name != open.from) {
                    *open.to.entry(name.clone()).or_default() += gain;
                }
            }
        }

        for name in gains.keys().filter(|name| !before.contains_key(*name)) {
            if let Some(index) = self.record.move_from(name) {
                self.reclaim(index);
            }
            self.record.vacated.remove(name);
            if self.record.copy(name).is_none() {
                self.record.clusters.push(Copy { name: name.clone(), ..Copy::default() });
            }
            if let Some(copy) = self.record.copy_mut(name) {
                (copy.state, copy.vitals) = (CopyState::Active, None);
                copy.autoscaled.extend(heirloom.autoscaled.clone());
                copy.jobs.extend(heirloom.jobs.clone());
            }
        }
        let regrouped = !shares.keys().eq(before.keys());
        if regrouped && self.record.clusters.iter().any(|copy| copy.move_counter >= self.record.move_counter) {
            self.record.move_counter += 1;
        }
        let counter = self.record.move_counter;
        for copy in self.record.clusters.iter_mut().filter(|copy| copy.is_active()) {
            copy.restoring |= restored.contains(&&copy.name);
            copy.replicas = shares.get(&copy.name).copied().unwrap_or(0);
            copy.move_counter = if regrouped { counter } else { copy.move_counter };
        }
    }

    /// Takes replicas from a copy, leaving it `keeps` or nothing. Returns the move that removes them, if one is needed.
    fn release(&mut self, bundle: &Bundle, name: &str, keeps: Option<i32>, reason: Reason) -> Option<usize> {
        let copy = self.record.copy_mut(name)?;
        match (keeps, copy.granted_replicas) {
            (None, None) => {
                self.abandon(name);
                return None;
            }
            (None, Some(_)) => copy.state = CopyState::Evicting,
            (Some(keeps), Some(granted)) if granted > keeps && bundle.strategy == Strategy::Divided => {}
            (Some(_), _) => return None,
        }
        let waiting = self.record.move_from(name).filter(|index| !self.record.moves[*index].is_scheduled());
        Some(waiting.unwrap_or_else(|| self.open_move(name, reason)))
    }

    /// Lets go of a copy that was not allowed to start. It may still hold what an earlier copy there left.
    pub(super) fn abandon(&mut self, name: &str) {
        self.record.clusters.retain(|copy| copy.name != name || !copy.objects.is_empty());
        if let Some(copy) = self.record.copy_mut(name) {
            copy.state = CopyState::Evicting;
            let now = Some(self.now);
            let steps = &mut self.open_scheduled(name, Reason::StandInRetired, 0).steps;
            (steps.removal_at, steps.gone_at) = (now, now);
        }
    }

    /// Ends the move off a member that is assigned replicas again.
    fn reclaim(&mut self, index: usize) {
        let open = &self.record.moves[index];
        let (from, gone) = (open.from.clone(), open.steps.gone_at.is_some());
        if let Some(copy) = self.record.copy_mut(&from).filter(|_| gone) {
            // Its pods are gone, so it starts again like a new copy.
            copy.granted_replicas = None;
        }
        self.finish(index, false, format!("the placement needs {from} again, so its copy stays"));
    }

    /// What a new copy must know from the ones before it: their counts, and the Jobs that need not run again.
    fn heirloom(&self, bundle: &Bundle, shares: &Shares) -> Copy {
        let mut heirloom = Copy::default();
        for copy in self.record.clusters.iter().filter(|it| !shares.contains_key(&it.name)) {
            let newer = copy.is_active() || heirloom.autoscaled.is_empty();
            if newer && bundle.strategy != Strategy::Divided {
                heirloom.autoscaled.extend(copy.autoscaled.clone());
            }
            heirloom.jobs.extend(copy.jobs.clone().into_iter().filter(|(_, run)| *run == JobRun::Finished));
        }
        heirloom
    }
}

/// Takes `count` replicas out of `gains`.
fn claim(gains: &mut Shares, mut count: i32) -> Shares {
    let mut claimed = Shares::new();
    for (name, gain) in gains {
        let taken = count.min(*gain);
        (*gain, count) = (*gain - taken, count - taken);
        claimed.extend((taken > 0).then(|| (name.clone(), taken)));
    }
    claimed
}

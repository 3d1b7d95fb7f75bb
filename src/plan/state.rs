//! State preservation: values from an old copy's status, which its successor is created with.
//!
//! They are read all along and kept in the record, because a dead member cannot be asked.

use super::Planner;
use crate::api::{Copy, Move, Reason, State};

impl Planner<'_> {
    /// For a copy on a member that can be read.
    pub(super) fn read_state(&self, copy: &mut Copy) {
        if self.failover.state_preservation.is_none() {
            return copy.preserved = None;
        }
        // The status of a successor that never got healthy is worth less than what it was given.
        let has_served = copy.vitals.as_ref().is_some_and(|vitals| vitals.healthy_at_replicas.is_some());
        if copy.preserved.as_ref().is_some_and(|state| state.from != copy.name) && !has_served {
            return;
        }
        let objects: Vec<_> = self.workloads(&copy.name).map(|workload| workload.facts()).collect();
        let earlier = copy.preserved.take().map(|state| state.values).unwrap_or_default();
        let values = self.input.binding.application.state_rules.iter().filter_map(|(name, path)| {
            let read = objects.iter().find_map(|object| path.render(&object["status"]));
            Some((name.clone(), read.or_else(|| earlier.get(name).cloned())?))
        });
        copy.preserved = Some(State { from: copy.name.clone(), values: values.collect() });
    }

    /// Gives each copy that has yet to start the latest state of the copy that it replaces.
    pub(super) fn hand_down_state(&mut self) {
        for index in self.open_positions() {
            if let Some(source) = self.record.copy(&self.record.moves[index].from) {
                self.record.moves[index].preserved = source.preserved.clone();
            }
        }
        let stored = &self.input.binding.record;
        let moves = &self.record.moves;
        for copy in self.record.clusters.iter_mut().filter(|copy| copy.is_active()) {
            let is_new = copy.granted_replicas.is_none() || !stored.copy(&copy.name).is_some_and(Copy::is_active);
            let leads_here = |it: &&Move| {
                is_new
                    && it.is_leaving_member()
                    && it.reason != Reason::StandInRetired
                    && it.to.contains_key(&copy.name)
            };
            // The latest that a source has of its own, or else what the latest was given.
            let states = moves.iter().filter(leads_here).filter_map(|it| Some((it.preserved.as_ref()?, &it.from)));
            if let Some((state, _)) = states.max_by_key(|(state, source)| state.from == **source) {
                (copy.inherited, copy.preserved) = (Some(state.clone()), Some(state.clone()));
            }
        }
    }
}

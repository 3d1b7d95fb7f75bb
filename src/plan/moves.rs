//! Opening and closing entries in the record's list of moves.

use super::Planner;
use crate::api::{ApplicationFailover, Move, Outcome, PurgeMode, Reason, Steps, Terms};
use std::collections::BTreeMap;

impl Planner<'_> {
    /// Opens a move, not yet scheduled, in place of any that is open from that member. Returns its position.
    pub(super) fn open_move(&mut self, from: &str, reason: Reason) -> usize {
        if let Some(index) = self.record.move_from(from) {
            let earlier = &self.record.moves[index];
            // Replicas that were told to stop count as running until they are seen to be gone.
            let stopping = earlier.steps.removal_at.is_some() && earlier.steps.gone_at.is_none();
            let unconfirmed = if stopping { earlier.replicas } else { 0 };
            if let Some(granted) = self.record.copy_mut(from).and_then(|copy| copy.granted_replicas.as_mut()) {
                *granted += unconfirmed;
            }
            self.finish(index, false, format!("a later move off {from} took its place"));
        }
        self.push_move(from, None, reason)
    }

    pub(super) fn push_move(&mut self, from: &str, node: Option<&str>, reason: Reason) -> usize {
        let task = (!matches!(reason, Reason::StandInRetired | Reason::Manual)).then(|| self.new_task_name(from));
        // A stand-in that never got ready is no place to go back to.
        let committed = self.is_standing_in(from);
        self.record.moves.push(Move {
            from: from.into(),
            node: node.map(String::from),
            pods: BTreeMap::new(),
            counts: BTreeMap::new(),
            no_room_since: None,
            reason,
            purge_mode: self.purge_mode(reason, &Terms::default()),
            task,
            task_uid: None,
            terms: Terms::default(),
            to: BTreeMap::new(),
            replicas: 0,
            steps: Steps { started_at: Some(self.now), ..Steps::default() },
            overlap_since: None,
            fenced: false,
            hub_suspected: false,
            committed,
            pinned: false,
            preserved: None,
            outcome: None,
        });
        self.record.moves.len() - 1
    }

    /// Opens a move whose replicas already have their place.
    pub(super) fn open_scheduled(&mut self, from: &str, reason: Reason, replicas: i32) -> &mut Move {
        let index = self.open_move(from, reason);
        let opened = &mut self.record.moves[index];
        (opened.replicas, opened.steps.scheduled_at) = (replicas, Some(self.now));
        opened
    }

    pub(super) fn new_task_name(&mut self, from: &str) -> String {
        loop {
            self.record.move_counter += 1;
            let suffix = format!("-{}", self.record.move_counter);
            let stem: String =
                format!("{}-{from}", self.input.binding.id.name).chars().take(253 - suffix.len()).collect();
            let name = format!("{}{suffix}", stem.trim_end_matches('.'));
            if !(self.input.task_exists)(&name) {
                return name;
            }
        }
    }

    pub(super) fn finish(&mut self, index: usize, completed: bool, message: String) {
        let finished = &mut self.record.moves[index];
        finished.outcome = Some(Outcome { completed, message });
        finished.steps.finished_at = Some(self.now);
    }

    pub(super) fn purge_mode(&self, reason: Reason, terms: &Terms) -> PurgeMode {
        match (self.failover.purge_mode, terms.purge_mode) {
            (PurgeMode::Immediately, _) => PurgeMode::Immediately,
            // It has no task that could release it.
            _ if reason == Reason::StandInRetired => PurgeMode::Graciously,
            (_, Some(mode)) => mode,
            (mode, None) => self.own_terms(reason).and_then(|it| it.purge_mode).unwrap_or(mode),
        }
    }

    /// The settings that take the place of the binding's, for a move with this reason.
    pub(super) fn own_terms(&self, reason: Reason) -> Option<&ApplicationFailover> {
        self.failover.application.as_ref().filter(|_| reason == Reason::ApplicationFailure)
    }

    /// Whether the member is the target of a move whose replacement has not been ready yet.
    pub(super) fn is_standing_in(&self, member: &str) -> bool {
        self.record.open_moves().any(|it| it.steps.ready_at.is_none() && it.to.contains_key(member))
    }

    /// Whether the member's whole copy is to leave and has nowhere to go yet.
    pub(super) fn is_blocked(&self, member: &str) -> bool {
        self.record.open_moves().any(|it| it.from == member && !it.is_scheduled() && it.terms.replicas.is_none())
    }

    pub(super) fn open_positions(&self) -> Vec<usize> {
        (0..self.record.moves.len()).filter(|index| self.record.moves[*index].is_leaving_member()).collect()
    }
}

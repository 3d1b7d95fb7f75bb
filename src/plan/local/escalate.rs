//! Sends replicas that find no room in their member to another.

use crate::{
    api::Reason,
    plan::{Doom, Planner, candidates::Standing, seconds},
    workload::{Bundle, Strategy},
};
use chrono::TimeDelta;

/// What another member needs to start a replica before the node dies.
const HEAD_START: TimeDelta = TimeDelta::seconds(90);

impl Planner<'_> {
    /// Returns what will be done about the replicas that are `homeless`, if there are any.
    pub(super) fn escalate(
        &mut self,
        bundle: &Bundle,
        index: usize,
        homeless: i32,
        doom: Option<&Doom>,
    ) -> Option<String> {
        let open = &mut self.record.moves[index];
        open.no_room_since = (homeless > 0).then(|| open.no_room_since.unwrap_or(self.now));
        let (from, since) = (open.from.clone(), open.no_room_since?);
        if let Some(other) =
            self.record.move_from(&from).map(|index| &self.record.moves[index]).filter(|it| !it.gives_way())
        {
            return other.task.as_ref().map(|task| format!("see task {task}"));
        }
        if self.is_pinned(bundle) || self.member(&from)?.spec.maintenance {
            return Some(format!(
                "they cannot leave {from}, because of {}",
                if self.is_pinned(bundle) { "their volumes" } else { "maintenance" }
            ));
        }
        let elsewhere = self.any_candidate(|member| match member.name == from {
            true => Standing::Rejected(format!("{from} is full")),
            false => self.standing_for_room(bundle, member),
        });
        if let Err(why) = elsewhere {
            return Some(format!("no other member can take them: {why}"));
        }
        let patience = since + seconds(self.failover.node.escalate_after_seconds);
        let due = doom.and_then(|doom| doom.deadline).map_or(patience, |deadline| patience.min(deadline - HEAD_START));
        if !self.has_passed(due) {
            return Some(format!("they go to another member at {}", due.format("%FT%TZ")));
        }
        let part = bundle.strategy == Strategy::Divided && homeless < self.record.copy(&from)?.replicas;
        let index = self.open_move(&from, Reason::NodePreemption);
        self.record.moves[index].terms.replicas = part.then_some(homeless);
        None
    }
}

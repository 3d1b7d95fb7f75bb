//! What the engine does when it stops or starts leading.

use super::{Engine, queue::Queue};
use crate::api::Time;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Leader,
    /// Keeps its caches warm, and starts no job that changes anything.
    Standby,
    /// The same, but it cannot read the Lease and so could not take over.
    Adrift,
}

impl Engine {
    pub fn set_role(&mut self, role: Role) {
        if std::mem::replace(&mut self.role, role) == role || role != Role::Leader {
            return;
        }
        // A standby keeps no list of what is due.
        self.wake_all(None);
        self.holds_all_room = false;
        self.propagator.unsettled.insert("".into());
        self.slots.keys().for_each(|id| self.stale.push(id));
        self.dockets.values_mut().for_each(|docket| docket.stale = true);
    }

    /// Someone else has led, whose last writes to any member may still be on their way.
    pub fn succeed(&mut self, now: Time) {
        self.fleet.members.values_mut().for_each(|member| member.inherited_at = Some(now));
        let memories = self.slots.iter().flat_map(|(id, slot)| slot.desks.keys().map(|it| (it.clone(), id.clone())));
        for (member, id) in memories.collect::<Vec<_>>() {
            self.outdate_census(&member, &id);
        }
    }

    /// A standby's whole turn. Without it, everything that was ever deleted would keep its place in memory.
    pub(super) fn stand_by(&mut self) {
        self.propagator.stale = Queue::default();
        for id in self.stale.drain() {
            self.vacate(&id);
        }
    }
}

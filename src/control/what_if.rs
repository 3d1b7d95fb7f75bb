//! Plans for something that has not happened, on an engine that only watches. No job is ever started.

use super::{Engine, Event, bindings::hold_room};
use crate::{
    api::{Condition, Id, Record, Taint, Time, Truth, marks},
    plan::{
        self, Binding, HubWrite, Input, Memory, Need, Plan, departure,
        forecast::{Outlook, Premise, Prospect},
        health::{Health, Link},
    },
};
use chrono::TimeDelta;
use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

/// The timers of one binding that are followed exactly. Some recur, so after these the steps double.
const EXACT_TURNS: u32 = 16;
/// Enough for the doubling to pass a toleration of a year.
const MAX_TURNS: u32 = 40;

/// As in the controller: by time, then by priority, then by name.
type Place = (Time, Reverse<i32>, Id);

impl Engine {
    /// The members that the controller can use and this engine cannot, each with the cause. A forecast would be wrong.
    pub fn unseen_members(&self, premise: &Premise) -> Vec<(&str, &str)> {
        let is_needed = |name: &str| !(matches!(premise, Premise::Failure { .. }) && premise.empties(name));
        let is_up = |name| self.verdict_on(name).is_none_or(|it| it.status == Truth::True);
        let members = self.fleet.members.values().filter(|it| is_needed(&it.name) && is_up(&it.name));
        members
            .filter_map(|member| match &member.health {
                Health::Ready | Health::NodesDown | Health::Surplus => None,
                Health::Unreachable(why) | Health::Refused(why) => Some((member.name.as_str(), why.as_str())),
                health => Some((member.name.as_str(), health.phrase())),
            })
            .collect()
    }

    pub fn bindings(&self) -> impl Iterator<Item = &Binding> {
        self.bindings.values().map(Arc::as_ref)
    }

    fn verdict_on(&self, member: &str) -> Option<&Condition> {
        Condition::find(&self.registrations.items.get(member)?.status.conditions, "Ready")
    }

    pub fn what_if(mut self, premise: &Premise) -> Vec<Prospect> {
        let start = self.now;
        self.suppose(premise);
        let original = |engine: &Self, id: &Id| engine.bindings.get(id).map(|it| premise.edited(it, start));
        let mut line = BTreeMap::<Place, _>::new();
        for (id, slot) in &self.slots {
            let Some(binding) = original(&self, id) else { continue };
            let is_ready = Condition::holds(&binding.record.conditions, "Ready");
            // A ready binding that is not concerned has its pods on nodes, where they are counted.
            let time = match premise.concerns(&binding) {
                true => start,
                false if !is_ready => start - TimeDelta::milliseconds(1),
                false => continue,
            };
            line.insert((time, Reverse(slot.priority()), id.clone()), (binding, 0));
        }

        let mut prospects = Vec::new();
        while let Some(((time, priority, id), (mut draft, turns))) = line.pop_first() {
            let Some((record, needs, wake)) = self.next_record(premise, &draft, time.max(start)) else { continue };
            if let Some(slot) = self.slots.get_mut(&id) {
                hold_room(&mut self.fleet, &id, &mut slot.needs, needs.clone());
            }
            let is_pending = premise.is_pending(&record);
            if let Some(wake) = wake.filter(|_| is_pending && turns < MAX_TURNS) {
                let next =
                    if turns < EXACT_TURNS { wake } else { wake.max(time + (time - start).min(TimeDelta::days(365))) };
                draft.record = record;
                line.insert((next, priority, id), (draft, turns + 1));
            } else if let Some(binding) = original(&self, &id).filter(|_| time >= start) {
                prospects.extend(premise.judge(&Outlook {
                    binding: &binding,
                    bundle: self.slots.get(&id).and_then(|slot| slot.bundle.as_ref()?.as_ref().ok()),
                    record: &record,
                    needs: &needs,
                    fleet: &self.fleet,
                    delay_seconds: if is_pending { 0 } else { (time - start).num_seconds() },
                }));
            }
        }
        prospects
    }

    fn suppose(&mut self, premise: &Premise) {
        let now = self.now;
        for name in self.fleet.members.keys().cloned().collect::<Vec<_>>() {
            let (fails, key) = match premise {
                _ if !premise.empties(&name) => (false, None),
                Premise::Failure { fenced, .. } => (true, fenced.then_some(marks::FENCE)),
                _ => (false, Some(marks::DRAIN)),
            };
            // What the controller cannot reach is no target, even if it answers here.
            let link = match self.verdict_on(&name).map(|it| (it.reason.as_str(), it.message.clone())) {
                _ if fails => Some(Link::Down("it is supposed to fail".into())),
                Some(("Unreachable", why)) => Some(Link::Down(why)),
                Some(("CredentialRefused", why)) => Some(Link::Refused(why)),
                _ => None,
            };
            link.into_iter().for_each(|link| self.handle(Event::Link(name.clone(), link), now));
            if let Some(member) = self.fleet.members.get_mut(&name) {
                member.spec.taints.extend(key.map(|key| Taint { time_added: Some(now), ..departure::taint(key) }));
                member.room.refresh(&member.nodes);
            }
        }
    }

    /// With the room that it takes, and when the binding would be planned again.
    fn next_record(
        &self,
        premise: &Premise,
        binding: &Binding,
        now: Time,
    ) -> Option<(Record, Vec<Need>, Option<Time>)> {
        let (id, slot) = (&binding.id, self.slots.get(&binding.id)?);
        let asked = premise.task_for(binding, &self.fleet, now).map(Arc::new);
        let tasks: Vec<_> = slot.tasks.iter().filter(|task| !task.is_finished()).cloned().chain(asked).collect();
        // The running controller has compared the record with the members long since.
        let compared = binding.record.clusters.iter().map(|copy| copy.name.clone()).collect();
        let Plan { decision, reports, needs, wake, .. } = plan::plan(&Input {
            now,
            binding,
            bundle: slot.bundle.as_ref()?.as_ref(),
            tasks: &tasks,
            task_exists: &|name| self.tasks.items.contains_key(&id.sibling(name)),
            binding_exists: &|name| self.bindings.get(&id.sibling(name)).is_some(),
            fleet: &self.fleet,
            memory: &Memory { verified: true, compared, ..Memory::default() },
        });
        let written = decision.into_iter().chain(reports).find_map(|write| match write {
            HubWrite::Record(record) => Some(*record),
            _ => None,
        });
        Some((written.unwrap_or_else(|| binding.record.clone()), needs, wake))
    }
}

//! Reads the plan that a binding would get after something that has not happened. It holds no placement rule.

use super::{
    Binding, Fleet, Member, Need, Shares, Task,
    departure::{self, Effect, message, whole_move},
    health::Health,
    listed,
};
use crate::{
    api::{Condition, Copy, Id, Move, ObjectKey, Record, Time, Truth, Version},
    workload::{Bundle, Strategy},
};
use serde::Serialize;
use std::{collections::BTreeSet, sync::Arc};

pub enum Premise {
    Failure { members: BTreeSet<String>, fenced: bool },
    Drain(String),
    Rebalance(BTreeSet<Id>),
}

/// The worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Fate {
    /// It does not move.
    Stranded,
    /// It is sent where some of its pods do not fit.
    NoRoom,
    /// Its replacement waits for a fence.
    NeedsFence,
    /// It moves, and its old copy stays on the drained member.
    Lingers,
    Moves,
    /// It is not replaced in full, and another member runs a whole copy.
    Survives,
}

impl Fate {
    pub fn needs_attention(self) -> bool {
        self < Self::Moves
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Prospect {
    #[serde(skip)]
    pub id: Id,
    pub fate: Fate,
    /// Replicas by member.
    pub before: Shares,
    pub after: Shares,
    /// How long its tolerations hold the move back.
    pub delay_seconds: i64,
    pub why: String,
}

/// A binding's next record, with the fleet in which its room is held.
pub struct Outlook<'a> {
    pub binding: &'a Binding,
    pub bundle: Option<&'a Bundle>,
    pub record: &'a Record,
    pub needs: &'a [Need],
    pub fleet: &'a Fleet,
    pub delay_seconds: i64,
}

impl Outlook<'_> {
    fn proviso(&self) -> String {
        match listed(self.bundle.iter().flat_map(|it| &it.expected).map(ObjectKey::to_string), ", ") {
            none if none.is_empty() => none,
            keys => format!("only if the target has {keys}, which the hub lacks"),
        }
    }

    fn is_duplicated(&self) -> bool {
        self.bundle.is_some_and(|bundle| bundle.strategy == Strategy::Duplicated)
    }
}

impl Premise {
    pub fn empties(&self, member: &str) -> bool {
        match self {
            Self::Failure { members, .. } => members.contains(member),
            Self::Drain(drained) => drained == member,
            Self::Rebalance(_) => false,
        }
    }

    pub fn concerns(&self, binding: &Binding) -> bool {
        !binding.deleting
            && match self {
                Self::Rebalance(chosen) => chosen.contains(&binding.id),
                _ => binding.record.clusters.iter().any(|copy| self.takes(&binding.record, copy)),
            }
    }

    /// The binding with the edit that asks for it, if it takes one.
    pub fn edited(&self, binding: &Binding, now: Time) -> Binding {
        let mut binding = binding.clone();
        if matches!(self, Self::Rebalance(_)) && self.concerns(&binding) {
            Arc::make_mut(&mut binding.application).reschedule_triggered_at = Some(now);
        }
        binding
    }

    /// A failure takes nothing from a binding whose copy there has been replaced already.
    fn takes(&self, record: &Record, copy: &Copy) -> bool {
        let replaced = whole_move(record, &copy.name).is_some_and(|open| open.steps.ready_at.is_some());
        self.empties(&copy.name) && (!replaced || matches!(self, Self::Drain(_)))
    }

    /// Whether a copy that must leave has no move yet, so that a timer may still open one.
    pub fn is_pending(&self, record: &Record) -> bool {
        record.active().any(|copy| self.empties(&copy.name) && whole_move(record, &copy.name).is_none())
    }

    /// The task that the operator's command would make.
    pub fn task_for(&self, binding: &Binding, fleet: &Fleet, now: Time) -> Option<Task> {
        let Self::Drain(name) = self else { return None };
        let effect = departure::effect_of_drain(binding, &fleet.members.get(name)?.spec);
        (effect == Effect::Nothing && self.is_pending(&binding.record)).then(|| Task {
            // No real task can have this name.
            id: binding.id.sibling("(drain)"),
            version: Version::default(),
            generation: 1,
            created: now,
            metadata: binding.metadata,
            spec: departure::request(binding, name),
            status: None,
            decode_error: None,
        })
    }

    /// Nothing if the binding is left as it is, and that is what was wanted.
    pub fn judge(&self, outlook: &Outlook) -> Option<Prospect> {
        let Outlook { binding, record, .. } = outlook;
        let stored = &binding.record;
        let share = |copy: &Copy| (copy.name.clone(), copy.replicas);
        let before: Shares =
            stored.clusters.iter().filter(|it| it.is_active() || self.takes(stored, it)).map(share).collect();
        let after: Shares = record.active().map(share).collect();
        let is_replaced = record.open_moves().any(|open| self.empties(&open.from) && !open.to.is_empty())
            || after.iter().any(|(name, share)| before.get(name) < Some(share));
        let survivor = self.survivor(outlook).map(|name| (Fate::Survives, format!("{name} runs a whole copy")));
        let (fate, why) = match (self, self.obstacle(outlook, &before)) {
            (Self::Failure { .. }, Some(obstacle)) => survivor.unwrap_or(obstacle),
            (_, Some(obstacle)) => obstacle,
            (Self::Rebalance(_), None) if before == after => return None,
            (Self::Rebalance(_), None) => (Fate::Moves, String::new()),
            (_, None) if is_replaced || !outlook.is_duplicated() => (Fate::Moves, outlook.proviso()),
            (_, None) => survivor.unwrap_or_else(|| (Fate::Stranded, message(record, "Ready").into())),
        };
        Some(Prospect { id: binding.id.clone(), fate, before, after, delay_seconds: outlook.delay_seconds, why })
    }

    /// A member that serves all of the binding already, and goes on doing so.
    fn survivor<'a>(&self, outlook: &Outlook<'a>) -> Option<&'a str> {
        let Outlook { binding, record, fleet, .. } = outlook;
        let serves = |copy: &&Copy| {
            let is_old = binding.record.copy(&copy.name).is_some_and(Copy::is_active);
            is_old && is_sound(fleet.members.get(&copy.name)) && copy.ready_replicas >= copy.replicas
        };
        let others = record.active().filter(|copy| outlook.is_duplicated() && !self.empties(&copy.name));
        others.filter(serves).map(|copy| copy.name.as_str()).next()
    }

    fn obstacle(&self, outlook: &Outlook, before: &Shares) -> Option<(Fate, String)> {
        let Outlook { binding, record, fleet, needs, .. } = outlook;
        let refused =
            matches!(self, Self::Rebalance(_)) && record.rescheduled_at != binding.application.reschedule_triggered_at;
        if refused || record.active().next().is_none() || record.active().any(|copy| self.empties(&copy.name)) {
            return Some((Fate::Stranded, self.why_it_stays(outlook)));
        }
        let gains = |name: &String| record.copy(name).map(|copy| copy.replicas) > before.get(name).copied();
        // A last resort is chosen although it is known not to take the copy.
        if let Some(why) = record.active().filter(|it| gains(&it.name)).find_map(|it| record.rejected.get(&it.name)) {
            return Some((Fate::Stranded, why.clone()));
        }
        let shortage = needs.iter().filter(|need| gains(&need.member)).find_map(|need| {
            let taken = fleet.members.get(&need.member)?.room_taken(&binding.id.namespace, &need.workload);
            let Need { member, replicas, workload, .. } = need;
            (taken < *replicas).then(|| format!("{member} has room for {taken} of the {replicas} pods of {workload}"))
        });
        if let Some(why) = shortage {
            return Some((Fate::NoRoom, format!("{why}; the rest wait until it grows")));
        }
        let is_held_back = record.active().any(|copy| copy.granted_replicas < Some(copy.replicas));
        for open in record.open_moves() {
            let (from, source) = (&open.from, fleet.members.get(&open.from));
            if is_held_back && !is_sound(source) && !source.is_some_and(|member| member.spec.fenced()) {
                return Some((Fate::NeedsFence, format!("its replacement starts once {from} is fenced")));
            }
            match self {
                Self::Drain(drained) if drained == from && open.holds_old_copy() => {
                    return Some((Fate::Lingers, "its old copy is retained until its task releases it".into()));
                }
                Self::Drain(drained) if drained == from && !is_sound(source) => {
                    return Some((Fate::Lingers, format!("its old copy goes when {from} is back")));
                }
                _ => {}
            }
        }
        // A replacement that was started before, and is not ready, is no way out yet.
        let stored = &binding.record;
        let is_started = |to: &String| stored.copy(to).is_some_and(|it| it.granted_replicas >= Some(it.replicas));
        let is_unproven = |open: &Move| {
            self.empties(&open.from)
                && open.steps.ready_at.is_none()
                && !open.to.is_empty()
                && open.to.keys().all(is_started)
        };
        (matches!(self, Self::Failure { .. }) && stored.open_moves().any(is_unproven))
            .then(|| (Fate::Stranded, format!("its replacement is not ready: {}", message(stored, "Ready"))))
    }

    fn why_it_stays(&self, Outlook { binding, record, fleet, .. }: &Outlook) -> String {
        let is_exempt = |member: &Member| departure::effect_of_drain(binding, &member.spec) == Effect::Exempt;
        let is_blocked = Condition::find(&record.conditions, "Scheduled").is_some_and(|it| it.status != Truth::True);
        match self {
            Self::Drain(name) if fleet.members.get(name).is_some_and(is_exempt) => departure::EXEMPT,
            _ if is_blocked => message(record, "Scheduled"),
            _ => message(record, "Protected"),
        }
        .into()
    }
}

fn is_sound(member: Option<&Member>) -> bool {
    member.is_some_and(|member| member.health == Health::Ready)
}

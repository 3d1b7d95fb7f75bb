//! Starts errands on members, and turns their outcomes into notes for the next plan.

use super::{
    Engine, Job,
    lane::{Lane, Line},
    queue::Pace,
};
use crate::{
    api::{Id, ObjectKey, Time},
    cluster::Failure,
    member::{NamespaceListing, Outcome, Sighting},
    plan::{Binding, Census, Errand, PreflightResult, Treatment, Trouble},
};
use chrono::TimeDelta;
use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

/// Pod lists under way per member.
const CENSUS_WIDTH: usize = 4;
/// How long a member that refused a binding is remembered for it once the record has let go of it.
const GRUDGE: TimeDelta = TimeDelta::minutes(5);

/// The requests to one member.
#[derive(Default)]
pub(super) struct Traffic {
    pub lane: Lane,
    /// Their read or dry run would be out of date before the hub could take the decision that rests on it.
    put_off: Line,
    /// By namespace.
    awaiting_census: BTreeMap<Arc<str>, BTreeSet<Id>>,
    censuses: HashMap<Arc<str>, (Time, Vec<Id>)>,
}

impl Traffic {
    pub fn next(&mut self, decisions: &Lane) -> Option<Id> {
        [true, false].into_iter().find_map(|moving| {
            let may_resume = self.lane.has_room() && !decisions.is_jammed(moving);
            self.lane.next_of(moving).or_else(|| may_resume.then(|| self.put_off.of(moving).pop())?)
        })
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Id> + use<> {
        self.lane.drain().chain(self.put_off.drain())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Chore {
    Write,
    Preflight,
    Rehearse,
    Recheck,
    /// With whether it asks a budget by a dry run.
    Disrupt(bool),
}

/// One binding's dealings with one member.
#[derive(Default)]
pub(super) struct Desk {
    /// The errand under way, and the revisions that its plan saw.
    running: Option<(Chore, HashMap<ObjectKey, u64>)>,
    /// A census is under way and nothing has changed since it began.
    counting: bool,
    last_used: Time,
    pub pace: Pace,
}

impl Desk {
    pub fn is_idle(&self) -> bool {
        self.running.is_none()
    }
}

impl Engine {
    /// Returns when to try again, if an errand has to pause.
    pub(super) fn start_errands(
        &mut self,
        id: &Id,
        binding: Option<&Binding>,
        errands: BTreeMap<String, Errand>,
    ) -> Option<Time> {
        let now = self.now;
        let slot = self.slots.get_mut(id)?;
        let recorded = |member: &str| binding.is_some_and(|binding| binding.record.copy(member).is_some());
        slot.desks.retain(|member, desk| recorded(member) || !desk.is_idle() || now - desk.last_used < GRUDGE);
        slot.memory.notes.retain(|member, _| slot.desks.contains_key(member));
        // A member that was passed over for refusing must not look willing again just because it is no longer asked.
        let is_over = |member: &str| {
            let active = binding.and_then(|binding| binding.record.copy(member)).is_some_and(|copy| copy.is_active());
            let forgiven = slot.desks.get(member).is_some_and(|desk| now - desk.last_used >= GRUDGE);
            !errands.contains_key(member) && (active || forgiven)
        };
        for (_, notes) in slot.memory.notes.iter_mut().filter(|(member, _)| is_over(member)) {
            notes.trouble = None;
        }

        let moving = binding.is_some_and(|binding| binding.record.is_replacing());
        let mut due: Option<Time> = None;
        for (member, errand) in errands {
            let desk = slot.desks.entry(member.clone()).or_default();
            let traffic = self.traffic.entry(member.clone()).or_default();
            if !desk.is_idle() {
                continue;
            }
            if desk.pace.not_before > now {
                due = due.into_iter().chain([desk.pace.not_before]).min();
                continue;
            }
            let chore = match &errand {
                Errand::Write(_) => Chore::Write,
                Errand::Rehearse(_) => Chore::Rehearse,
                Errand::Preflight(_) => Chore::Preflight,
                Errand::Recheck(_) => Chore::Recheck,
                Errand::Disrupt(all) => {
                    Chore::Disrupt(all.iter().any(|it| it.treatment == Treatment::CheapenIfEvictable))
                }
                Errand::Census => {
                    if !desk.counting {
                        traffic.awaiting_census.entry(id.namespace.clone()).or_default().insert(id.clone());
                    }
                    continue;
                }
            };
            if matches!(chore, Chore::Recheck | Chore::Rehearse | Chore::Preflight) && self.decisions.is_jammed(moving)
            {
                traffic.put_off.of(moving).push(id);
                continue;
            }
            let Some(known) = self.fleet.members.get(&member).filter(|_| traffic.lane.enter(id, moving)) else {
                continue;
            };
            let holdings = known.inventory.namespace(&id.namespace);
            let revisions =
                errand.keys().into_iter().filter_map(|key| Some((key.clone(), holdings.get(key)?.version.revision)));
            desk.running = Some((chore, revisions.collect()));
            if chore == Chore::Write {
                self.rush.note(now);
                let notes = slot.memory.notes.entry(member.clone()).or_default();
                (notes.writing, notes.census, desk.counting) = (true, None, false);
            }
            self.jobs.push(Job::Errand { member, id: id.clone(), errand });
        }
        due
    }

    pub(super) fn errand_returned(&mut self, member: &str, id: &Id, Outcome { sightings, failure }: Outcome) {
        let now = self.now;
        self.traffic.get_mut(member).into_iter().for_each(|traffic| traffic.lane.leave());
        self.stale.push(id);
        let Some(slot) = self.slots.get_mut(id) else { return };
        let Some(desk) = slot.desks.get_mut(member) else { return };
        let Some((chore, revisions)) = desk.running.take() else { return };
        match (self.traffic.get_mut(member), &failure, chore) {
            // A disruption budget refuses with the same code as a busy server.
            (None, ..) | (_, _, Chore::Disrupt(_)) => {}
            (Some(traffic), None, _) => traffic.lane.widen(),
            (Some(traffic), Some((_, Failure::Throttled(_))), _) => traffic.lane.narrow(),
            (_, Some(_), _) => {}
        }
        let notes = slot.memory.notes.entry(member.into()).or_default();
        (notes.writing, desk.last_used) = (false, now);
        match (failure, chore) {
            (None, Chore::Recheck) => {
                notes.checked_at = Some(now);
                notes.trouble.take_if(|trouble| !trouble.refused);
            }
            (None, Chore::Disrupt(asked)) => {
                (notes.trouble, notes.rehearsed_at) = (None, asked.then_some(now));
                // Time for the watch to show it.
                desk.pace.not_before = now + TimeDelta::milliseconds(200);
            }
            // No pause: a move needs all of its targets' dry runs to be fresh at once.
            (None, Chore::Rehearse) => (notes.trouble, notes.rehearsed_at) = (None, Some(now)),
            (None, Chore::Preflight) => notes.preflight = Some(PreflightResult::Passed { at: now }),
            (None, Chore::Write) => {
                (notes.trouble, notes.rehearsed_at) = (None, None);
                notes.preflight.take_if(|result| matches!(result, PreflightResult::Passed { .. }));
                desk.pace.repeated(now);
            }
            // The sightings hold what is really there.
            (Some((_, Failure::Conflict(_))), _) => desk.pace.repeated(now),
            // The plan times the next attempt, so that writes to a running copy on this member are not held back.
            (Some((key, failure)), Chore::Preflight) => {
                let message = format!("preflight failed for {key} on {member}: {failure}");
                let attempts = match &notes.preflight {
                    Some(PreflightResult::Failed { attempts, .. }) => attempts.saturating_add(1),
                    _ => {
                        tracing::warn!(binding = %id, "{message}");
                        1
                    }
                };
                notes.preflight =
                    Some(PreflightResult::Failed { at: now, attempts, message, refused: failure.is_refusal() });
            }
            (Some((key, failure)), _) => {
                if chore == Chore::Write && matches!(failure, Failure::Unanswered(_)) {
                    notes.unanswered_at = Some(now);
                }
                let trouble =
                    Trouble { message: format!("{key} on {member}: {failure}"), refused: failure.is_refusal() };
                if notes.trouble.as_ref() != Some(&trouble) {
                    tracing::warn!(binding = %id, "{}", trouble.message);
                }
                notes.trouble = Some(trouble);
                desk.pace.failed(now);
                if matches!((chore, failure), (Chore::Disrupt(_), Failure::Throttled(_))) {
                    // A budget frees up within moments of a replacement being ready, and a deadline may be near.
                    desk.pace.not_before = desk.pace.not_before.min(now + TimeDelta::seconds(1));
                }
            }
        }
        for sighting in sightings {
            self.note_foreign(member, id, &sighting);
            self.sighted(member, &id.namespace, sighting, &revisions);
        }
    }

    /// No watch shows an object that is not ours.
    fn note_foreign(&mut self, member: &str, id: &Id, sighting: &Sighting) {
        let Some(notes) = self.slots.get_mut(id).and_then(|slot| slot.memory.notes.get_mut(member)) else { return };
        let lookouts = self.fleet.members.get_mut(member).map(|it| &mut it.lookouts);
        let place = (id.namespace.clone(), sighting.key().clone());
        match sighting {
            Sighting::Present(object) if object.marks.is_none() => {
                notes.foreign.insert(object.key.clone(), object.clone());
                lookouts.into_iter().for_each(|it| _ = it.insert(place.clone(), (id.name.clone(), self.now)));
            }
            _ => {
                notes.foreign.remove(sighting.key());
                if lookouts.and_then(|it| it.remove(&place)).is_some() {
                    let users = self.fleet.claims.claimants(member, &id.namespace, sighting.key());
                    users.for_each(|name| self.stale.push(&id.sibling(name)));
                }
            }
        }
    }

    /// Drops the binding's census of the member, because its objects there have changed.
    pub(super) fn outdate_census(&mut self, member: &str, id: &Id) {
        let Some(slot) = self.slots.get_mut(id) else { return };
        slot.desks.get_mut(member).into_iter().for_each(|desk| desk.counting = false);
        slot.memory.notes.get_mut(member).into_iter().for_each(|notes| notes.census = None);
    }

    pub(super) fn start_censuses(&mut self) {
        for (member, traffic) in &mut self.traffic {
            let ready = traffic.awaiting_census.keys().filter(|namespace| !traffic.censuses.contains_key(*namespace));
            for namespace in
                ready.take(CENSUS_WIDTH.saturating_sub(traffic.censuses.len())).cloned().collect::<Vec<_>>()
            {
                let ids: Vec<_> = traffic.awaiting_census.remove(&namespace).into_iter().flatten().collect();
                let copies = ids.iter().filter_map(|id| self.bindings.get(id)?.record.copy(member));
                let workloads = copies.flat_map(|copy| copy.lineage().cloned()).collect();
                for id in &ids {
                    self.slots
                        .get_mut(id)
                        .and_then(|slot| slot.desks.get_mut(member))
                        .into_iter()
                        .for_each(|it| it.counting = true);
                }
                traffic.censuses.insert(namespace.clone(), (self.now, ids));
                self.jobs.push(Job::Census { member: member.clone(), namespace, workloads });
            }
        }
        self.traffic.retain(|member, traffic| {
            self.fleet.members.contains_key(member) || !traffic.lane.is_idle() || !traffic.censuses.is_empty()
        });
    }

    pub(super) fn census_returned(
        &mut self,
        member: &str,
        namespace: &Arc<str>,
        mut listing: Result<NamespaceListing, Failure>,
    ) {
        let Some((at, ids)) = self.traffic.get_mut(member).and_then(|traffic| traffic.censuses.remove(namespace))
        else {
            return;
        };
        for claim in listing.iter_mut().flat_map(|listing| std::mem::take(&mut listing.claims)) {
            self.sighted(member, namespace, Sighting::Present(Box::new(claim)), &HashMap::new());
        }
        for id in ids {
            self.stale.push(&id);
            let Some(slot) = self.slots.get_mut(&id) else { continue };
            let Some(desk) = slot.desks.get_mut(member).filter(|desk| desk.counting) else { continue };
            desk.counting = false;
            let notes = slot.memory.notes.entry(member.into()).or_default();
            match &listing {
                Ok(NamespaceListing { pods, .. }) => {
                    let copy = self.bindings.get(&id).and_then(|binding| binding.record.copy(member));
                    let own = copy
                        .iter()
                        .flat_map(|copy| copy.lineage())
                        .filter_map(|key| Some((key.clone(), pods.get(key)?.clone())));
                    let round = notes.census.as_ref().map_or(0, |census| census.round.saturating_add(1));
                    notes.census = Some(Census { at, round, pods: own.collect() });
                }
                Err(failure) => {
                    notes.trouble = Some(Trouble {
                        message: format!("cannot list the pods on {member}: {failure}"),
                        refused: false,
                    });
                    desk.pace.failed(self.now);
                }
            }
        }
    }
}

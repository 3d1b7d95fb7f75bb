//! One binding's turn: gather its snapshots, plan, and start what the plan asks for.

use super::{Engine, Job, errands::Desk, mirror::Change, propagation::origin_of, queue::Pace};
use crate::{
    api::{Id, ObjectKey, Scope, Time},
    cluster::{Failure, Feed},
    hub::Written,
    plan::{self, Binding, Claim, Fleet, HubWrite, Input, Memory, Need, Plan, Task, propagation::Place},
    workload::{Bundle, Problem, Surroundings},
};
use chrono::TimeDelta;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// A report waits this long, so that states which pass at once cost no write.
const REPORT_DELAY: TimeDelta = TimeDelta::milliseconds(100);

/// What the engine keeps for one binding name, which tasks may refer to before or after the binding exists.
#[derive(Default)]
pub(super) struct Slot {
    pub bundle: Option<Result<Bundle, Problem>>,
    templates: Box<[Place]>,
    /// The members and workloads for which it holds room.
    pub needs: Vec<(String, ObjectKey)>,
    claims: Vec<Claim>,
    /// Its UID when a policy last wrote it.
    pub written: Option<Arc<str>>,
    pub tasks: Vec<Arc<Task>>,
    pub memory: Memory,
    pub desks: BTreeMap<String, Box<Desk>>,
    writing: Option<Urgency>,
    /// A hub object of the binding has changed since the last hub request was sent.
    is_deletion_scope_stale: bool,
    pace: Pace,
    report_pace: Pace,
    report_wanted_since: Option<Time>,
    alarm: Option<Time>,
}

impl Slot {
    pub fn priority(&self) -> i32 {
        self.bundle.as_ref().and_then(|bundle| bundle.as_ref().ok()?.priority).unwrap_or(0)
    }

    /// For a change that the deletion of the namespace may have caused. Only a read that starts later is sure to show it.
    fn invalidate_deletion_scope(&mut self) {
        (self.memory.uninstalling, self.is_deletion_scope_stale) = (None, true);
    }

    fn is_idle(&self) -> bool {
        self.tasks.is_empty() && self.writing.is_none() && self.desks.values().all(|desk| desk.is_idle())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Urgency {
    Decision,
    Report,
}

impl Engine {
    pub(super) fn bindings_fed(&mut self, scope: Scope, feed: Feed<Binding>) {
        self.bindings.feed(scope, feed).into_iter().for_each(|change| self.binding_changed(change));
    }

    pub(super) fn binding_changed(&mut self, change: Change<Binding>) {
        self.announce_binding(&change);
        let Some(id) = change.both().next().map(|binding| binding.id.clone()) else { return };
        let (old, new) = (change.old.as_deref().map(edition), change.new.as_deref().map(edition));
        let slot = self.slots.entry(id.clone()).or_default();
        slot.pace = Pace::default();
        if old.as_ref().map(|(uid, _)| uid) != new.as_ref().map(|(uid, _)| uid) {
            slot.memory.verified = false;
            self.watched.values_mut().for_each(|watched| watched.strays_changed = true);
        }
        if change.old.as_ref().map(|it| it.deleting) != change.new.as_ref().map(|it| it.deleting) {
            slot.invalidate_deletion_scope();
        }
        // A restored hub brings an older record, and perhaps another spec under the same generation.
        let is_older = |(old, new): (&Arc<Binding>, &Arc<Binding>)| {
            new.record.move_counter < old.record.move_counter
                || new.version.revision < old.version.revision
                || (edition(old) == edition(new) && !Arc::ptr_eq(&old.application, &new.application))
        };
        let restored = change.old.as_ref().zip(change.new.as_ref()).is_some_and(is_older);
        if restored {
            slot.memory.verified = false;
        }
        if !slot.memory.verified {
            slot.memory.compared.clear();
        }
        let [was, is] = [&change.old, &change.new].map(|it| it.as_ref().map(|binding| &binding.origin));
        // A status edit can add or remove a decode error without changing the generation.
        let [old_error, new_error] =
            [&change.old, &change.new].map(|it| it.as_ref().and_then(|it| it.decode_error.as_ref()));
        if old != new || was != is || restored || old_error != new_error {
            self.rebundle(&id);
            return self.origin_changed(&change);
        }
        self.reclaim(&id);
        // Its deletion may have been waiting for this record.
        let orphaned =
            change.new.as_ref().and_then(origin_of).filter(|place| self.templates.catalog.get(place).is_none());
        orphaned.iter().for_each(|place| self.wake_template(place));
    }

    /// For a change to the fleet that bundles depend on.
    pub(super) fn rebundle_where(&mut self, concerned: impl Fn(&Binding) -> bool) {
        let ids: BTreeSet<_> = self.bindings.values().filter(|it| concerned(it)).map(|it| it.id.clone()).collect();
        ids.iter().for_each(|id| self.rebundle(id));
    }

    pub(super) fn rebundle(&mut self, id: &Id) {
        let Some(slot) = self.slots.get_mut(id).map(Box::as_mut) else { return };
        slot.invalidate_deletion_scope();
        let mut used = BTreeSet::new();
        slot.bundle = self.bindings.get(id).map(|binding| {
            binding.application.bundle(Surroundings {
                namespace: &id.namespace,
                by_policy: binding.origin.is_some(),
                scales: &self.fleet.scales,
                members: &mut self.fleet.members.values().map(|it| (it.name.as_str(), &it.labels, &it.spec)),
                hub: &mut |namespace, key| {
                    let place = (if namespace.is_empty() { "".into() } else { id.namespace.clone() }, key.clone());
                    used.insert(place.clone());
                    self.templates.get(id, &place, &mut self.jobs)
                },
            })
        });
        slot.templates.iter().filter(|place| !used.contains(place)).for_each(|place| self.templates.release(id, place));
        slot.templates = used.into_iter().collect();
        // The edit may be the cure.
        slot.desks.values_mut().for_each(|desk| desk.pace = Pace::default());
        slot.memory
            .notes
            .values_mut()
            .for_each(|notes| (notes.trouble, notes.rehearsed_at, notes.preflight) = (None, None, None));
        self.reclaim(id);
    }

    fn reclaim(&mut self, id: &Id) {
        let Some(slot) = self.slots.get_mut(id) else { return };
        let bundle = slot.bundle.as_ref().and_then(|bundle| bundle.as_ref().ok());
        let claims = self.bindings.get(id).map_or(Vec::new(), |binding| Claim::all_of(binding, bundle));
        self.stale.push(id);
        for name in self.fleet.claims.replace(&slot.claims, &claims) {
            self.stale.push(&id.sibling(&name));
        }
        slot.claims = claims;
    }

    pub(super) fn task_changed(&mut self, change: Change<Task>) {
        self.announce_task(&change);
        let is_deleted = change.new.is_none();
        for (task, present) in change.old.into_iter().map(|it| (it, false)).chain(change.new.map(|it| (it, true))) {
            let id = task.id.sibling(&task.spec.binding);
            if task.spec.node.is_some() {
                self.wake_kills(&task.spec.from_cluster);
            }
            let slot = self.slots.entry(id.clone()).or_default();
            if is_deleted {
                slot.invalidate_deletion_scope();
            }
            match (slot.tasks.binary_search_by_key(&&task.id, |known| &known.id), present) {
                (Ok(index), false) => drop(slot.tasks.remove(index)),
                (Err(index), true) => slot.tasks.insert(index, task),
                _ => {}
            }
            self.stale.push(&id);
        }
    }

    pub(super) fn visit(&mut self, id: &Id) {
        // The reply brings the binding back here, with the record that is really stored.
        let Some(slot) = self.slots.get(id).filter(|slot| slot.writing != Some(Urgency::Decision)) else { return };
        let binding = self.bindings.get(id).cloned();
        let plan = match (&binding, &slot.bundle) {
            (Some(binding), Some(bundle)) => plan::plan(&Input {
                now: self.now,
                binding,
                bundle: bundle.as_ref(),
                tasks: &slot.tasks,
                task_exists: &|name| self.tasks.items.contains_key(&id.sibling(name)),
                binding_exists: &|name| self.bindings.get(&id.sibling(name)).is_some(),
                fleet: &self.fleet,
                memory: &slot.memory,
            }),
            _ => plan::plan_without_binding(&slot.tasks, self.now),
        };
        let Plan { decision, reports, errands, wake, verified, needs } = plan;
        let decides = decision.is_some();
        let errands_due = if decision.is_none() { self.start_errands(id, binding.as_deref(), errands) } else { None };
        let hub_due = self.start_hub_write(id, binding.clone(), decision, reports);

        let Some(slot) = self.slots.get_mut(id) else { return };
        slot.memory.verified |= verified;
        let copies = binding.iter().filter(|_| verified && !decides).flat_map(|binding| &binding.record.clusters);
        for name in
            copies.map(|copy| &copy.name).filter(|name| !slot.memory.compared.contains(*name)).collect::<Vec<_>>()
        {
            let read = self.fleet.members.get(name).is_some_and(|member| member.reachable && member.listed);
            slot.memory.compared.extend(read.then(|| name.clone()));
        }
        // A decision that has to wait its turn is made again then.
        if !decides || slot.writing == Some(Urgency::Decision) {
            hold_room(&mut self.fleet, id, &mut slot.needs, needs);
        }
        if let Some(alarm) = slot.alarm.take() {
            self.alarms.remove(&(alarm, id.clone()));
        }
        if binding.is_none() && slot.is_idle() {
            self.slots.remove(id);
        } else if let Some(alarm) = [wake, errands_due, hub_due].into_iter().flatten().min() {
            slot.alarm = Some(alarm);
            self.alarms.insert((alarm, id.clone()));
        }
    }

    /// Forgets a name that nothing refers to any more, without a plan.
    pub(super) fn vacate(&mut self, id: &Id) {
        if self.bindings.get(id).is_none()
            && self.slots.get(id).is_some_and(|slot| slot.is_idle())
            && let Some(mut slot) = self.slots.remove(id)
        {
            hold_room(&mut self.fleet, id, &mut slot.needs, Vec::new());
        }
    }

    /// Returns when to try again, if the write has to pause.
    fn start_hub_write(
        &mut self,
        id: &Id,
        binding: Option<Arc<Binding>>,
        decision: Option<HubWrite>,
        mut reports: Vec<HubWrite>,
    ) -> Option<Time> {
        let slot = self.slots.get_mut(id).filter(|slot| slot.writing.is_none())?;
        let (write, urgency, due, lane) = match decision {
            Some(decision) => (decision, Urgency::Decision, slot.pace.not_before, &mut self.decisions),
            None if reports.is_empty() => {
                slot.report_wanted_since = None;
                return None;
            }
            None => {
                // After a failure another report gets a turn, so one that is always refused holds up no other.
                let report = reports.swap_remove(slot.report_pace.strain() % reports.len());
                let due =
                    (*slot.report_wanted_since.get_or_insert(self.now) + REPORT_DELAY).max(slot.report_pace.not_before);
                (report, Urgency::Report, due, &mut self.reports)
            }
        };
        if due > self.now {
            return Some(due);
        }
        if lane.enter(id, matches!(&write, HubWrite::Record(it) if urgency == Urgency::Decision && it.is_replacing())) {
            (slot.writing, slot.is_deletion_scope_stale) = (Some(urgency), false);
            match urgency {
                Urgency::Decision => self.rush.note(self.now),
                Urgency::Report => self.last_report = self.now,
            }
            if let HubWrite::TaskStatus(task, status) = &write
                && task.status.as_ref().is_none_or(|old| (old.phase, old.overdue) != (status.phase, status.overdue))
            {
                tracing::info!(task = %task.id, phase = %status.phase, "{}", status.message);
            }
            self.jobs.push(Job::Hub { id: id.clone(), binding, write });
        }
        None
    }

    pub(super) fn hub_replied(&mut self, id: &Id, result: Result<Written, Failure>) {
        let Some(slot) = self.slots.get_mut(id) else { return };
        let Some(urgency) = slot.writing.take() else { return };
        self.stale.push(id);
        let pace = match urgency {
            Urgency::Decision => {
                self.decisions.leave();
                slot.report_wanted_since = None;
                slot.desks.values_mut().filter(|_| result.is_ok()).for_each(|desk| desk.pace = Pace::default());
                &mut slot.pace
            }
            Urgency::Report => {
                self.reports.leave();
                &mut slot.report_pace
            }
        };
        let written = match result {
            Ok(written) => written,
            Err(failure) => {
                // After these two, the watch is about to bring the newer state.
                if !matches!(failure, Failure::Conflict(_) | Failure::NotFound(_)) {
                    tracing::warn!(binding = %id, "a write to the hub failed: {failure}");
                }
                let overtaken = matches!(failure, Failure::Conflict(_)) && urgency == Urgency::Decision;
                return if overtaken { pace.repeated(self.now) } else { pace.failed(self.now) };
            }
        };
        *pace = Pace::default();
        if urgency == Urgency::Decision && matches!(&written, Written::Binding(it) if it.record.is_replacing()) {
            self.recorded.push(id);
        }
        match written {
            Written::Binding(binding) => {
                self.bindings.reply(*binding).into_iter().for_each(|it| self.binding_changed(it))
            }
            Written::Task(task) => self.tasks.reply(*task).into_iter().for_each(|change| self.task_changed(change)),
            Written::TaskDeleted(task, version) => {
                self.tasks.forget(&task, version.revision).into_iter().for_each(|change| self.task_changed(change));
            }
            Written::Uninstalling(scope) => slot.memory.uninstalling = (!slot.is_deletion_scope_stale).then_some(scope),
            // Only the watch can say that the binding is gone.
            Written::Released => pace.failed(self.now),
        }
    }
}

pub(super) fn hold_room(fleet: &mut Fleet, id: &Id, held: &mut Vec<(String, ObjectKey)>, needs: Vec<Need>) {
    for (name, workload) in held.drain(..) {
        let still = needs.iter().any(|need| need.member == name && need.workload == workload);
        fleet
            .members
            .get_mut(&name)
            .filter(|_| !still)
            .into_iter()
            .for_each(|it| it.room.release(&(id.namespace.clone(), workload.clone())));
    }
    for need in needs {
        fleet.members.get_mut(&need.member).into_iter().for_each(|member| member.hold_room(&id.namespace, &need));
        held.push((need.member, need.workload));
    }
}

/// Changes whenever the spec does.
fn edition(binding: &Binding) -> (Arc<str>, i64) {
    (binding.version.uid.clone(), binding.generation)
}

//! Reconciles the record with the marks on members: a lost or restored record, and writes that landed late.

use super::{KindState, Member, Planner, health::Health, listed, sight::is_lost, volumes::is_custom};
use crate::{
    api::{Copy, CopyState, JobRun, Move, ObjectKey, Reason},
    workload::{Bundle, Strategy, kind},
};
use chrono::TimeDelta;

impl Planner<'_> {
    /// Fails, with the reason, while a member that has not been read may know more than the record.
    pub(super) fn recover(&mut self) -> Result<(), String> {
        let found = self.found_copies();
        let newest = found.iter().map(|copy| copy.move_counter).max().unwrap_or(0);
        let behind = newest > self.record.move_counter || self.record.clusters.is_empty();
        let witnessed = self.record.active().any(|recorded| {
            let is_due = |key: &&ObjectKey| recorded.jobs.get(key) != Some(&JobRun::Finished);
            let should_run = recorded.objects.iter().filter(is_due).any(|key| kind::role(key.kind()).runs_pods());
            // The rest of a copy outlasts its workload, and so says nothing about where that runs now.
            recorded.granted_replicas.is_some()
 // A fenced member may still have a copy that was replaced after the record was written.
 && !self.is_fenced(&recorded.name)
 && (!should_run || self.workloads(&recorded.name).any(|it| !it.terminating))
                && found.iter().any(|copy| copy.name == recorded.name && copy.move_counter == recorded.move_counter)
        });
        if behind || !(self.input.memory.verified || witnessed) {
            self.wait_for_unread_members(behind)?;
            self.wait_for_stopping_pods()?;
        }
        if self.is_exclusive() && !self.input.memory.verified {
            self.wait_for_holders()?;
        }
        if behind && !found.is_empty() {
            self.rebuild(&found, newest);
        }
        for copy in found {
            let runs = self.workloads(&copy.name).next().is_some();
            let outgrown = self.has_outgrown_record(&copy);
            if runs
                && self.record.copy(&copy.name).is_some_and(|recorded| !recorded.is_active())
                && let Some(index) = self.record.move_from(&copy.name)
            {
                // A late create, or a restored record, has made it untrue that the copy is gone.
                self.record.moves[index].steps.gone_at = None;
            }
            match self.record.copy_mut(&copy.name) {
                Some(recorded) => {
                    recorded.objects.extend(copy.objects);
                    if outgrown || (runs && recorded.granted_replicas.is_none()) {
                        recorded.granted_replicas = Some((copy.replicas - surge(recorded)).max(0));
                    }
                }
                None => {
                    // A lost record may have been holding it on purpose.
                    let hold = behind && !self.is_exclusive();
                    self.open_scheduled(&copy.name, Reason::StaleCopy, copy.replicas).terms.suppress_deletion =
                        hold.then_some(true);
                    self.record.clusters.push(Copy { state: CopyState::Evicting, ..copy });
                }
            }
        }
        Ok(())
    }

    /// Whether the member runs more than the record grants, and not because a lower count is on its way.
    /// The difference must then leave through a move.
    fn has_outgrown_record(&self, found: &Copy) -> bool {
        let Some(recorded) = self.record.copy(&found.name) else { return false };
        let is_under_way = |it: &Move| it.steps.removal_at.is_some() && it.steps.gone_at.is_none();
        let shrinking = self.record.open_moves().any(|it| it.from == found.name && is_under_way(it));
        let unexplained = !recorded.is_active() || !(shrinking || self.input.memory.compared.contains(&found.name));
        unexplained
            // At zero, extra replicas are on their way out.
            && recorded.extra.values().all(|extra| *extra != 0)
            && recorded.autoscaled.is_empty()
            && recorded.granted_replicas.is_some_and(|granted| found.replicas > granted + surge(recorded))
    }

    fn found_copies(&self) -> Vec<Copy> {
        let found = self.haunts.iter().filter_map(|name| {
            let objects: Vec<_> = self
                .holdings(name)
                .owned_by(&self.input.binding.id.name)
                .filter(|object| !self.was_left_behind(name, object))
                .collect();
            let move_counter = objects.iter().filter_map(|it| Some(it.marks.as_ref()?.move_counter)).max()?;
            let replicas = objects.iter().filter_map(|it| it.progress.wanted()).fold(0, i32::saturating_add);
            // A recorded copy lists its own dependencies, and may have let go of some.
            let recorded = self.record.copy(name).is_some();
            let used = objects.iter().filter(|_| !recorded).flat_map(|it| &it.uses);
            // Its workload may be gone, with pods that are still stopping.
            let workloads = self
                .bundle()
                .filter(|_| !recorded)
                .into_iter()
                .flat_map(|it| it.keys())
                .filter(|key| kind::role(key.kind()).runs_pods() && !is_lost(&self.can_read(name, [*key])));
            Some(Copy {
                name: name.to_string(),
                inherited: objects.iter().find_map(|it| it.marks.as_ref()?.inherited.as_deref().cloned()),
                replicas,
                granted_replicas: Some(replicas),
                move_counter,
                objects: objects.iter().map(|it| &it.key).chain(used).chain(workloads).cloned().collect(),
                ..Copy::default()
            })
        });
        found.collect()
    }

    fn wait_for_unread_members(&self, behind: bool) -> Result<(), String> {
        // Beside a copy that we do not know of, these would run twice or start on empty volumes.
        let may_have_claims =
            |bundle: &Bundle| bundle.pinned || (behind && self.keeps_volumes() && bundle.keys().any(is_custom));
        let strict =
            !self.input.binding.deleting && (self.is_exclusive() || self.bundle().is_some_and(may_have_claims));
        let is_new = self.record.clusters.is_empty() && self.haunts.is_empty();
        // The lost record may have had a copy on a member that an edit has since left out of the placement. For a binding
        // of which nothing is known anywhere, a list from before that member's outage is enough.
        let may_have_copy = |member: &Member| {
            self.group_of(member).is_some()
                || (strict && self.is_exclusive() && !member.surplus && !(is_new && member.listed))
        };
        let unread = |member: &&Member| {
            let is_fresh = || member.reachable && !member.is_being_listed();
            let current = member.listed && (!behind || is_fresh());
            let soon = member.health.is_pending() || member.health == Health::Ready;
            (if strict { !current } else { !member.listed && soon })
    && may_have_copy(member)
                && !member.spec.fenced()
                && member.spec.admits(&self.input.binding.id.namespace)
                // A started copy's own move waits for its member.
                && self.record.copy(&member.name).is_none_or(|copy| copy.granted_replicas.is_none())
        };
        let names: Vec<_> = self.input.fleet.members.values().filter(unread).map(|member| &member.name).collect();
        if names.is_empty() {
            return Ok(());
        }
        let way_out = if strict { "; fence a member that is not coming back" } else { "" };
        Err(format!("waiting to see whether a copy already runs on {}{way_out}", listed(names, ", ")))
    }

    /// A restored record may grant a member less than it runs, which would look like room for more.
    fn wait_for_holders(&self) -> Result<(), String> {
        let holders = self.record.clusters.iter().filter_map(|copy| self.member(&copy.name));
        let soon = holders.filter(|it| !it.listed && (it.health.is_pending() || it.health == Health::Ready));
        match listed(soon.map(|member| &member.name), ", ") {
            none if none.is_empty() => Ok(()),
            names => Err(format!("waiting to see what runs on {names}")),
        }
    }

    /// The lost record may have been waiting for these, and their workload may be gone before they are.
    fn wait_for_stopping_pods(&self) -> Result<(), String> {
        let Some(bundle) = self.bundle().filter(|_| self.is_exclusive() && !self.input.binding.deleting) else {
            return Ok(());
        };
        let has_some = |member: &&Member| {
            let mut pods = bundle.keys().flat_map(|key| member.pods.of(&self.input.binding.id.namespace, key));
            member.reachable
                && !member.spec.fenced()
                && self.record.move_from(&member.name).is_none()
                && (member.pod_sight == KindState::Syncing || pods.any(|pod| pod.terminating))
        };
        let names: Vec<_> = self.input.fleet.members.values().filter(has_some).map(|member| &member.name).collect();
        if names.is_empty() {
            return Ok(());
        }
        // A pod with no workload wakes no binding when it goes.
        self.has_passed(self.now + TimeDelta::seconds(1));
        Err(format!("waiting to see that no old pod is still stopping on {}", listed(names, ", ")))
    }

    /// The copies with the newest counter are the ones that the lost record had active.
    fn rebuild(&mut self, found: &[Copy], newest: i64) {
        let single = self.bundle().is_some_and(|bundle| bundle.strategy == Strategy::Single);
        let current: Vec<_> =
            found.iter().filter(|copy| copy.move_counter == newest).take(if single { 1 } else { usize::MAX }).collect();
        self.record.move_counter = self.record.move_counter.max(newest);
        self.record.rebuilt_at = Some(self.now);
        self.record.rescheduled_at = self.input.binding.application.reschedule_triggered_at;
        let recorded = self.record.clusters.clone();
        for old in recorded.clone() {
            let is_current = current.iter().any(|copy| copy.name == old.name);
            if !is_current && !old.is_active() {
                continue;
            }
            if let Some(index) = self.record.move_from(&old.name) {
                self.finish(index, false, "the record was behind the members and has been rebuilt".into());
            }
            self.record.clusters.retain(|copy| copy.name != old.name);
            let is_empty = self.can_read(&old.name, &old.objects).is_ok() && found.iter().all(|it| it.name != old.name);
            if !is_current && !is_empty {
                self.open_scheduled(&old.name, Reason::StaleCopy, old.replicas);
                // The lost record may have given it every replica.
                let unread = self.is_exclusive() && self.can_read(&old.name, &old.objects).is_err();
                let granted_replicas = old.granted_replicas.max(self.bundle().filter(|_| unread).map(|it| it.total()));
                self.record.clusters.push(Copy { state: CopyState::Evicting, granted_replicas, ..old });
            }
        }
        for mut copy in current.iter().copied().cloned() {
            if let Some(old) = recorded.iter().find(|old| old.name == copy.name) {
                copy.claims = old.claims.clone();
            }
            // Some of the member's kinds may not have been listed yet.
            copy.objects
                .extend(recorded.iter().filter(|old| old.name == copy.name).flat_map(|old| old.objects.clone()));
            self.record.clusters.push(copy);
        }
        if let Some(name) = current.iter().find_map(|copy| self.group_of(self.member(&copy.name)?)) {
            self.record.affinity_name = name.into();
        }
        if let Some(bundle) = self.bundle() {
            // Copies are taken back where they are, not moved to where a first placement would put them.
            self.record.placement_digest = bundle.placement_digest.clone();
            if bundle.strategy == Strategy::Divided {
                self.shed_excess(bundle);
            }
        }
    }
}

fn surge(copy: &Copy) -> i32 {
    copy.extra.values().map(|extra| *extra.max(&0)).sum()
}

//! Says where the binding stands and why, and sorts the plan's hub writes into the urgent and the rest.

use super::{
    HubWrite, KindState, Member, Need, Plan, Planner, candidates::Standing, listed, sight::is_lost,
    volumes::VOLUMES_LOST,
};
use crate::{
    api::{Copy, CopyState, Phase, Record, Verdict},
    workload::{Bundle, Strategy, kind},
};
use chrono::TimeDelta;
use std::collections::BTreeMap;

/// In a large fleet, more could leave no room in the record for a move.
const MAX_REJECTIONS: usize = 100;
const START: TimeDelta = TimeDelta::seconds(30);

impl Planner<'_> {
    pub(super) fn conclude(mut self, verified: bool) -> Plan {
        let binding = self.input.binding;
        let stored = &binding.record;
        self.record.clusters.sort_by(|a, b| a.name.cmp(&b.name));
        self.describe();
        // Forgetting a finished move is not worth a write of its own.
        let changed = self.record != *stored;
        let decided = changed && !same_decisions(&self.record, stored);
        // At a start the members are read within moments, which is not worth telling every task.
        let is_being_read = |it: &Member| {
            it.health.is_pending() || (it.reachable && (!it.listed || it.pod_sight == KindState::Syncing))
        };
        let fleet = self.input.fleet;
        let starting =
            !verified && fleet.members.values().any(is_being_read) && !self.has_passed(fleet.started + START);
        let (mut reports, mut updates) = if decided { Default::default() } else { self.task_writes(verified) };
        updates.retain(|write| !starting || is_about_a_new_task(write));
        let shown: Vec<_> = self.record.moves.iter().map(|it| self.is_history(it)).collect();
        let mut shown = shown.into_iter();
        self.record.moves.retain(|_| shown.next() != Some(true));

        let (wake, needs) = (self.wake.get(), self.needs());
        // While a member blips or the controller starts, the last word stands.
        let unsure = |copy: &Copy| self.can_trust(&copy.name, &copy.objects).is_err_and(|blind| blind.pending);
        let quiet = stored.observed_generation == binding.generation && self.record.clusters.iter().any(unsure);
        let record = HubWrite::Record(Box::new(self.record));
        if decided {
            return Plan { verified, wake, needs, ..Plan::deciding(record) };
        }
        reports.extend(changed.then_some(record));
        reports.extend(updates);
        reports.retain(|write| !quiet || is_about_a_new_task(write));
        for (member, preflight) in self.preflights {
            self.errands.entry(member).or_insert(preflight);
        }
        Plan { decision: None, reports, errands: self.errands, wake, verified, needs }
    }

    fn needs(&self) -> Vec<Need> {
        let mut needs = Vec::new();
        for (bundle, copy) in
            self.bundle().into_iter().flat_map(|it| self.record.active().map(|copy| (it.on(&copy.name), copy)))
        {
            for (manifest, demand) in bundle.manifests.iter().filter_map(|it| Some((it, it.demand.clone()?))) {
                let wanted =
                    if bundle.replicas.is_some() { Some(copy.replicas) } else { self.count(bundle, copy, manifest) };
                // The pods of a custom kind are not traced all along, so its own count has to do.
                let is_custom = !kind::is_scalable(manifest.key.kind());
                let running =
                    self.own(&copy.name, &manifest.key).filter(|_| is_custom).map_or(0, |it| it.progress.available());
                let replicas = wanted.unwrap_or(0) - running;
                needs.push(Need {
                    member: copy.name.clone(),
                    workload: manifest.key.clone(),
                    demand,
                    replicas,
                    priority: bundle.priority.unwrap_or(0),
                });
            }
        }
        needs
    }

    fn list_rejections(&mut self, bundle: &Bundle) {
        let (mut rejected, mut unmatched) = (BTreeMap::new(), Vec::new());
        for member in self.input.fleet.members.values() {
            let why = match self.group_of(member).map(|_| self.standing(bundle, member)) {
                None => {
                    unmatched.push(&member.name);
                    continue;
                }
                Some(Standing::Usable) => continue,
                Some(Standing::Pending(_)) => self.record.rejected.get(&member.name).cloned(),
                Some(Standing::LastResort(why) | Standing::Rejected(why)) => Some(why),
            };
            rejected.extend(why.filter(|_| rejected.len() < MAX_REJECTIONS).map(|why| (member.name.clone(), why)));
        }
        (self.record.rejected, self.record.unmatched) = (rejected, listed(unmatched, ", "));
    }

    /// What is less than the binding asks for, although every replica has a member.
    fn reservations(&self, bundle: &Bundle) -> String {
        let thin = self.placement().spread_constraints.iter().filter_map(|it| {
            let (used, asked) = (self.groups_in_use(it), usize::try_from(it.min_groups).ok()?);
            (used < asked).then(|| {
                format!("; in {used} of the {asked} groups by {:?} that spreadConstraints ask for", it.topic())
            })
        });
        let unranked =
            bundle.priority.is_none().then(|| "; the hub lacks its PriorityClass, so its priority is 0".into());
        thin.chain(unranked).collect()
    }

    fn describe(&mut self) {
        let binding = self.input.binding;
        let mut unready = Vec::new();
        for index in 0..self.record.clusters.len() {
            let copy = &self.record.clusters[index];
            let shortfall = self.bundle().filter(|_| copy.is_active()).and_then(|it| self.readiness(it, copy).err());
            let visible = self.can_trust(&copy.name, &copy.objects).is_ok();
            let available = self
                .workloads(&copy.name)
                .filter(|it| visible && !it.terminating)
                .map(|it| self.progress(it).0.available());
            let available = available.fold(0, i32::saturating_add);
            let wait = self.waits.get(&copy.name).map(|(_, why)| why);
            let mut notes: Vec<_> = shortfall.iter().chain(wait).chain(self.remarks.get(&copy.name)).cloned().collect();
            notes.extend(self.bundle().filter(|_| copy.is_active()).into_iter().flat_map(|it| self.oddities(it, copy)));
            unready.extend(shortfall);
            let copy = &mut self.record.clusters[index];
            (copy.ready_replicas, copy.message) = (available, listed(notes, "; "));
        }

        self.bundle().into_iter().for_each(|bundle| self.list_rejections(bundle));
        let active = listed(self.record.active().map(|copy| &copy.name), ", ");
        let is_refused = |copy: &Copy| {
            copy.granted_replicas.is_none()
                && self.bundle().is_some_and(|bundle| self.refusal_on(bundle, &copy.name).is_some())
        };
        let has_no_target = |from: &str| self.is_blocked(from) || self.record.active().any(is_refused);
        let blocked = self.waits.iter().find(|(from, (phase, _))| *phase == Phase::Blocked && has_no_target(from));
        let unscheduled = self.unscheduled.as_ref().or(blocked.map(|(_, (_, why))| why));
        let verdicts = match self.valid_bundle() {
            _ if binding.deleting => {
                let why = listed(self.remarks.values().chain(&self.unscheduled), "; ");
                [(); 3].map(|()| Verdict::no("Deleting", format!("the binding goes once its copies are gone: {why}")))
            }
            Err(why) => [(); 3].map(|()| Verdict::no("Invalid", &why)),
            Ok(_) if active.is_empty() => {
                [(); 3].map(|()| Verdict::no("Unschedulable", unscheduled.map_or("", |why| why)))
            }
            Ok(bundle)
                if let Some(cause) = self.record.active().find_map(|copy| self.find_lost_claim(bundle, copy)) =>
            {
                [Verdict::no("Blocked", &cause), Verdict::no(VOLUMES_LOST, &cause), Verdict::no(VOLUMES_LOST, &cause)]
            }
            Ok(bundle) => [
                unscheduled.map_or_else(
                    || Verdict::yes("Scheduled", format!("on {active}{}", self.reservations(bundle))),
                    |why| Verdict::no("Blocked", why),
                ),
                match unready.is_empty() {
                    true => Verdict::yes("Available", format!("ready on {active}")),
                    false => Verdict::no("Unavailable", listed(unready, "; ")),
                },
                self.protection(bundle),
            ],
        };
        let record = &mut self.record;
        record.conditions = (["Scheduled", "Ready", "Protected"].into_iter().zip(verdicts))
            .map(|(type_, verdict)| verdict.dated(type_, &binding.record.conditions, binding.generation, self.now))
            .collect();
        record.observed_generation = binding.generation;
        record.replicas = record.active().map(|copy| copy.replicas).fold(0, i32::saturating_add);
        record.summary = listed(record.clusters.iter().map(summary), ",");
    }

    /// Things that do not stop the copy, and that its owner would want to know.
    fn oddities(&self, bundle: &Bundle, copy: &Copy) -> Vec<String> {
        let member = &copy.name;
        let (bundle, mut oddities) = (bundle.on(member), Vec::new());
        for manifest in &bundle.manifests {
            let key = &manifest.key;
            let rivals = self.input.fleet.claims.rivals(member, self.input.binding, key);
            let rival = rivals.into_iter().find(|(digest, _)| digest.is_some_and(|digest| digest != manifest.digest));
            if let Some((_, rival)) = rival.filter(|_| self.conflict(bundle, member, manifest).is_none()) {
                oddities.push(format!("binding {rival} wants {key} with other content"));
            }
            if bundle.dependencies.contains(key) && self.is_foreign(member, key) {
                oddities.push(format!("{member} has its own {key}, which is used in place of the hub's"));
            }
        }
        oddities
    }

    /// Whether the binding would recover by itself if any one of its members died now.
    fn protection(&self, bundle: &Bundle) -> Verdict {
        let alive = |copy: &&Copy| !is_lost(&self.can_trust(&copy.name, []));
        let holders: Vec<_> = self.record.active().filter(alive).collect();
        if bundle.strategy == Strategy::Duplicated && holders.iter().filter(|copy| copy.has_run).count() > 1 {
            return Verdict::yes("Duplicated", "more than one member runs a whole copy");
        }
        if !self.failover.cluster.enabled {
            return Verdict::no("FailoverOff", "spec.failover.cluster.enabled is false");
        }
        if self.directives.suspension.as_ref().is_some_and(|suspension| suspension.scheduling) {
            return Verdict::no("Suspended", "scheduling is suspended, so nothing moves");
        }
        if self.is_pinned(bundle) {
            return Verdict::no("Pinned", "its persistent volumes keep it where it is: see spec.failover.volumes");
        }
        for holder in self.record.active().map(|copy| &copy.name) {
            if self.member(holder).is_some_and(|member| member.spec.maintenance) {
                return Verdict::no("Maintenance", format!("{holder} is in maintenance, so nothing moves off it"));
            }
            let elsewhere = self.any_candidate(|member| match self.standing(bundle, member) {
                _ if member.name == *holder => Standing::Rejected(format!("{holder} holds it")),
                Standing::LastResort(why)
                    if self.suspension_on(&member.name).or(self.refusal_on(bundle, &member.name)).is_some() =>
                {
                    Standing::Rejected(why)
                }
                _ if !self.could_succeed(holder, member) => {
                    Standing::Rejected(format!("spreadConstraints leave out {}", member.name))
                }
                standing => standing,
            });
            if let Err(why) = elsewhere {
                return Verdict::no("NoTarget", format!("no other member could take over from {holder}: {why}"));
            }
        }
        match self.is_exclusive() {
            true => Verdict::no("NeedsFence", "under Immediately, it moves off a dead member only once that is fenced"),
            false => Verdict::yes("TargetAvailable", "another member can take over"),
        }
    }
}

fn summary(copy: &Copy) -> String {
    match copy.state {
        CopyState::Active if copy.replicas == 0 => copy.name.clone(),
        CopyState::Active => format!("{}:{}/{}", copy.name, copy.ready_replicas, copy.replicas),
        state => format!("{}:{state:?}", copy.name),
    }
}

/// Someone who has just made a task should get an answer, whatever the members are doing.
fn is_about_a_new_task(write: &HubWrite) -> bool {
    matches!(write, HubWrite::CreateTask(_)) || matches!(write, HubWrite::TaskStatus(task, _) if task.status.is_none())
}

/// Whether two records allow the same things on members. The rest of a record only describes.
fn same_decisions(a: &Record, b: &Record) -> bool {
    fn copies(record: &Record) -> impl Iterator<Item = impl PartialEq> {
        (record.clusters.iter()).map(|it| {
            (
                &it.name,
                it.is_active(),
                it.replicas,
                it.granted_replicas,
                it.move_counter,
                &it.objects,
                &it.autoscaled,
                &it.jobs,
                &it.extra,
                (&it.inherited, &it.offspring, &it.claims),
            )
        })
    }
    fn moves(record: &Record) -> impl Iterator<Item = impl PartialEq> {
        (record.moves.iter().filter(|it| it.outcome.is_none())).map(|it| {
            (
                &it.from,
                &it.task,
                it.purge_mode,
                &it.terms,
                it.fenced,
                it.pinned,
                it.is_scheduled(),
                it.steps.removal_at,
                it.steps.gone_at.filter(|_| it.node.is_none()),
                &it.pods,
            )
        })
    }
    (a.move_counter, &a.placement_digest, a.rescheduled_at) == (b.move_counter, &b.placement_digest, b.rescheduled_at)
        && a.failed_targets == b.failed_targets
        && copies(a).eq(copies(b))
        && moves(a).eq(moves(b))
}

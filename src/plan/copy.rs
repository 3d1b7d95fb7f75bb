//! Keeps each copy as the binding wants it: creates, edits, repairs and prunes.

use super::{Errand, Member, Planner, Write, listed, removal::Removal};
use crate::{
    api::{Copy, JobRun, Move, ObjectKey, PurgeMode},
    workload::{
        Bundle, Manifest, Observed, Progress,
        kind::{self, Role},
    },
};
use chrono::TimeDelta;
use std::{collections::BTreeSet, sync::Arc};

/// No watch shows when an object that is not ours goes away.
const FOREIGN_RECHECK: TimeDelta = TimeDelta::seconds(10);
/// A hub that is being restored gets its objects back in any order.
const RESTORE: TimeDelta = TimeDelta::minutes(5);
const RIGHT_OF_WAY: TimeDelta = TimeDelta::seconds(30);
const OBSTACLE_RECHECK: TimeDelta = TimeDelta::seconds(2);

/// How a copy differs from what the binding wants.
#[derive(Default)]
pub(super) struct Assessment {
    pub writes: Vec<Write>,
    /// The writes to CronJobs whose schedule an old copy still has.
    pub deferred_writes: Vec<Write>,
    /// What the first of those waits for.
    deferral: Option<String>,
    /// What stops the writes that would come after those.
    pub obstacle: Option<String>,
    /// The first workload that is not ready.
    unready: Option<String>,
    /// A workload is unhealthy in a way that another member might mend.
    pub failing: bool,
}

impl Assessment {
    pub fn is_ready(&self) -> bool {
        self.is_ready_but_for_deferred_writes() && self.deferred_writes.is_empty()
    }

    pub fn is_ready_but_for_deferred_writes(&self) -> bool {
        self.writes.is_empty() && self.obstacle.is_none() && self.unready.is_none()
    }
}

impl Planner<'_> {
    /// The replicas that the workload should have on the member now, extra ones aside.
    pub(super) fn count(&self, bundle: &Bundle, copy: &Copy, manifest: &Manifest) -> Option<i32> {
        manifest.replicas.map(|own_count| match copy.autoscaled.get(&manifest.key) {
            Some(count) => count.replicas,
            None if bundle.replicas.is_some() => copy.granted_replicas.unwrap_or(copy.replicas),
            None => own_count,
        })
    }

    /// Whether the binding sets the workload's count.
    pub(super) fn is_counted(&self, key: &ObjectKey) -> bool {
        let mut manifests = self.bundle().into_iter().flat_map(|bundle| &bundle.manifests);
        kind::is_scalable(key.kind()) || manifests.any(|manifest| manifest.key == *key && manifest.replicas.is_some())
    }

    /// An autoscaler with bounds that keep it from undoing a local failover, if one is under way.
    fn held_open(&self, bundle: &Bundle, copy: &Copy, autoscaler: &Manifest) -> Option<Arc<Manifest>> {
        let target = autoscaler.scales.as_ref()?;
        let extra = *copy.extra.get(target).filter(|extra| **extra != 0)?;
        let count = self.count(bundle, copy, bundle.manifests.iter().find(|manifest| manifest.key == *target)?)?;
        autoscaler.holding(count + extra, extra < 0).map(Arc::new)
    }

    /// The manifest as this copy needs it just now, if that is not as it was written.
    fn adapted(
        &self,
        bundle: &Bundle,
        copy: &Copy,
        manifest: &Manifest,
        live: Option<&Observed>,
    ) -> Option<Arc<Manifest>> {
        let starts =
            manifest.paused && self.is_standing_in(&copy.name) && live.is_none_or(|it| it.progress.available() == 0);
        let resumed = starts.then(|| manifest.resumed());
        let state = copy.inherited.as_ref().filter(|_| kind::role(manifest.key.kind()).runs_pods());
        let carrying = state.map(|state| resumed.as_ref().unwrap_or(manifest).carrying(state));
        let steered = || live?.rollout_hash.as_ref().map(|hash| manifest.steered(hash));
        // Otherwise drift correction could undo what an eviction under Immediately relies on.
        let delayed = self
            .is_evicting_job_exclusively(copy, &manifest.key)
            .then(|| carrying.as_ref().unwrap_or(manifest).with_delayed_pod_replacement());
        delayed
            .or(carrying)
            .or(resumed)
            .or_else(steered)
            .map(Arc::new)
            .or_else(|| self.held_open(bundle, copy, manifest))
    }

    fn is_evicting_job_exclusively(&self, copy: &Copy, key: &ObjectKey) -> bool {
        let is_evicting = |open: &Move| {
            open.from == copy.name
                && open.outcome.is_none()
                && open.purge_mode == PurgeMode::Immediately
                && open.counts.contains_key(key)
        };
        key.kind() == kind::JOB && self.record.moves.iter().any(is_evicting)
    }

    pub(super) fn assess(&self, bundle: &Bundle, copy: &Copy) -> Assessment {
        let member = &copy.name;
        let obstacle = bundle.flaw_on(member).cloned().or_else(|| self.find_lost_claim(bundle, copy));
        if obstacle.is_some() {
            return Assessment { obstacle, ..Assessment::default() };
        }
        let (bundle, mut found) = (bundle.on(member), Assessment::default());
        for manifest in &bundle.manifests {
            let key = &manifest.key;
            let adoptee = self.adoptee(bundle, member, key);
            let live = self.holdings(member).get(key).or(adoptee);
            let elsewhere = || live.is_none().then(|| self.find_claims_elsewhere(member, manifest)).flatten();
            found.obstacle = self.conflict(bundle, member, manifest).or_else(elsewhere).or_else(|| {
                live.filter(|live| live.terminating).map(|_| format!("{key} on {member} is still being deleted"))
            });
            if found.obstacle.is_some() {
                break;
            }
            if (adoptee.is_none() && self.is_foreign(member, key))
                || self.is_provided(bundle, member, key)
                || (live.is_none() && copy.jobs.get(key) == Some(&JobRun::Finished))
            {
                continue;
            }
            let count = self.count(bundle, copy, manifest);
            let replicas = count.map(|count| (count + copy.extra.get(key).copied().unwrap_or(0)).max(0));
            let adapted = self.adapted(bundle, copy, manifest, live);
            let manifest = adapted.as_ref().unwrap_or(manifest);
            // Neither extra replicas nor those that are leaving have to be ready.
            let shrinking = bundle.replicas.is_some() && !copy.autoscaled.contains_key(key);
            let needed = count.map(|count| if shrinking { count.min(copy.replicas) } else { count });
            let current = live.is_some_and(|live| {
                let stamp = live.marks.as_ref().map(|marks| marks.move_counter);
                adoptee.is_none()
                    && live.matches(manifest)
                    && (live.owner().is_none() || stamp == Some(copy.move_counter))
                    && replicas.is_none_or(|count| live.progress.wanted() == Some(count))
            });
            let write = live.and_then(|live| self.make_resume_write(live, manifest)).or_else(|| {
                let over = live.map(|live| live.version.clone());
                (!current).then(|| Write::Apply {
                    manifest: manifest.clone(),
                    replicas,
                    move_counter: copy.move_counter,
                    over,
                })
            });
            if let Some(write) = write {
                match self.find_cron_job_wait(copy, key) {
                    Some(cause) => {
                        found.deferral.get_or_insert(cause);
                        found.deferred_writes.push(write);
                    }
                    None => found.writes.push(write),
                }
            }
            let (progress, problem) = live.map(|live| self.progress(live)).unzip();
            let progress = progress.map(|progress| progress.needing(needed)).or(needed.map(Progress::unborn));
            found.failing |= progress.as_ref().is_some_and(Progress::is_failing);
            let shortfall = match progress {
                // On a member without nodes, a DaemonSet is complete and runs nothing.
                Some(progress)
                    if key.kind() == kind::DAEMON_SET && progress.wanted() == Some(0) && is_alone(bundle) =>
                {
                    Some("has no node to run on".into())
                }
                progress => progress.and_then(|progress| progress.shortfall()),
            };
            let silent = self.is_too_quiet(member, key, live);
            found.failing |= silent;
            let shortfall = shortfall.or_else(|| silent.then(|| "has not reported what the old copy did".into()));
            let problem = problem.flatten().map(|why| format!("its health rule gives no answer: {why}"));
            let cause = live
                .and_then(|live| live.failure.as_ref())
                .or(problem.as_ref())
                .map(|why| format!(": {why}"))
                .unwrap_or_default();
            found.unready = found.unready.or(shortfall.map(|why| format!("{key} on {member} {why}{cause}")));
        }
        if let Some(why) = self.suspension_on(member).filter(|_| !found.writes.is_empty()) {
            (found.obstacle, found.writes) = (Some(why), Vec::new());
        }
        found
    }

    /// An object of a custom kind looks healthy before its operator has seen it. Only the old copy shows that
    /// there is a status to wait for.
    fn is_too_quiet(&self, member: &str, key: &ObjectKey, live: Option<&Observed>) -> bool {
        let waiting = self.record.open_moves().filter(|it| it.steps.ready_at.is_none() && it.to.contains_key(member));
        let expected = waiting.filter_map(|it| self.record.copy(&it.from)?.reports.get(key).copied()).max();
        let has_rule = || self.input.binding.application.health_rules.contains_key(kind::split(key.kind()).0);
        expected > live.and_then(|live| live.report) && !has_rule()
    }

    /// Whether the assigned replicas are updated and available, seen since the member last reconnected.
    pub(super) fn readiness(&self, bundle: &Bundle, copy: &Copy) -> Result<(), String> {
        let member = &copy.name;
        let (whole, bundle) = (bundle, bundle.on(member));
        self.can_trust(member, bundle.keys()).map_err(|blind| blind.why)?;
        if copy.granted_replicas < Some(copy.replicas) {
            if let Some(cause) = self.refusal_on(whole, member) {
                return Err(cause);
            }
            let sources = listed(self.obstacles().map(|open| &open.from), ", ");
            return Err(format!("{member} starts its replicas once the old pods on {sources} are gone or fenced"));
        }
        let Assessment { writes, obstacle, unready, deferral, .. } = self.assess(whole, copy);
        let deferral = deferral.map(|cause| self.find_preflight_refusal(member).unwrap_or(cause));
        let trouble = self.trouble(member).filter(|_| !writes.is_empty());
        let unwritten = writes.first().map(|write| format!("{} on {member} is being applied", write.key()));
        let missing = || {
            let hint = format!(
                "; the hub lacks {}, which must exist there",
                listed(bundle.expected.iter().map(ObjectKey::to_string), ", ")
            );
            if bundle.expected.is_empty() { String::new() } else { hint }
        };
        obstacle.or(trouble).or(unready.map(|why| why + &missing())).or(unwritten).or(deferral).map_or(Ok(()), Err)
    }

    pub(super) fn tend_copies(&mut self, bundle: &Bundle) {
        for copy in self.record.clusters.clone() {
            let paused = self.suspension_on(&copy.name).is_some() || bundle.flaw_on(&copy.name).is_some();
            let bundle = bundle.on(&copy.name);
            if paused || copy.granted_replicas.is_none() || self.can_read(&copy.name, bundle.keys()).is_err() {
                continue;
            }
            let errand = if copy.is_active() { self.tend(bundle, &copy) } else { self.tend_old(bundle, &copy) };
            self.errands.extend(errand.map(|errand| (copy.name.clone(), errand)));
        }
        for copy in self.record.active().cloned().collect::<Vec<_>>() {
            let (notes, bundle) = (self.notes(&copy.name), bundle.on(&copy.name));
            let foreign = bundle.manifests.iter().any(|manifest| self.keeps_watch(bundle, &copy.name, &manifest.key));
            if foreign && notes.checked_at.is_none_or(|at| self.has_passed(at + FOREIGN_RECHECK)) {
                self.recheck(&Copy { objects: bundle.keys().chain(&copy.objects).cloned().collect(), ..copy });
            }
        }
    }

    fn tend(&mut self, bundle: &Bundle, copy: &Copy) -> Option<Errand> {
        let member = &copy.name;
        let Assessment { mut writes, obstacle, .. } = self.assess(bundle, copy);
        if self.frozen.contains(member) {
            let starts_pods = |write: &Write| match write {
                Write::Apply { replicas: Some(_), .. } => true,
                Write::Apply { over: None, .. } => self.is_exclusive() && kind::role(write.key().kind()).runs_pods(),
                _ => false,
            };
            writes.retain(|write| !starts_pods(write));
        }
        writes.retain(|write| self.may_send(copy, write));
        let may_make_claims = |key: &ObjectKey| key.kind() == kind::CLAIM || kind::role(key.kind()).runs_pods();
        if writes.iter().any(|write| matches!(write, Write::Apply { over: None, .. }) && may_make_claims(write.key()))
            && !self.may_create_again(copy)
        {
            return None;
        }
        if obstacle.is_some() {
            // Another binding's object sends this one no signal when it goes.
            self.has_passed(self.now + OBSTACLE_RECHECK);
        }
        if !writes.is_empty() && self.yields_on(bundle, member) {
            self.remarks
                .insert(member.clone(), "there is too little room, so more important bindings start first".into());
            return None;
        }
        let mut dropped: BTreeSet<_> = copy.objects.iter().filter(|key| !bundle.holds(key)).cloned().collect();
        let runs_pods = |key: &ObjectKey| kind::role(key.kind()).runs_pods();
        let creates = |write: &Write| matches!(write, Write::Apply { over: None, .. }) && runs_pods(write.key());
        let renamed = self.is_exclusive() && dropped.iter().any(runs_pods) && writes.iter().any(creates);
        if renamed {
            dropped.retain(runs_pods);
        } else if !writes.is_empty() {
            return Some(Errand::Write(writes));
        }
        if dropped.is_empty() || obstacle.is_some() {
            return None;
        }
        let names = listed(dropped.iter().map(ObjectKey::to_string), ", ");
        // If the edit that dropped them was a bad one, they are what still serves.
        if !renamed && self.readiness(bundle, copy).is_err() {
            self.remarks.insert(member.clone(), format!("{names} will be pruned once the rest is ready"));
            return None;
        }
        if let Some(until) =
            self.record.rebuilt_at.map(|at| at + RESTORE).filter(|until| !renamed && !self.has_passed(*until))
        {
            let until = until.format("%FT%TZ");
            self.remarks.insert(
                member.clone(),
                format!("{names} will be pruned at {until}, unless the hub has them again by then"),
            );
            return None;
        }
        match self.removal(copy, &dropped) {
            Removal::Send(_) if renamed && !self.was_just_rehearsed(member) => return Some(Errand::Rehearse(writes)),
            Removal::Send(deletes) => return Some(Errand::Write(deletes)),
            Removal::Wait(why) => drop(self.remarks.insert(member.clone(), format!("pruning {names}: {why}"))),
            Removal::Done => {
                let copy = self.record.copy_mut(member)?;
                copy.objects.retain(|key| !dropped.contains(key));
                copy.offspring.retain(|key, _| !dropped.contains(key));
            }
        }
        None
    }

    /// The member's scheduler knows nothing of a binding's priority, so replicas with no room wait for those that
    /// have some to reach their nodes.
    fn yields_on(&self, bundle: &Bundle, name: &str) -> bool {
        let namespace = &self.input.binding.id.namespace;
        let is_short = |member: &Member| {
            bundle.manifests.iter().any(|it| member.room.must_yield(&(namespace.clone(), it.key.clone())))
        };
        let since = || {
            self.record.open_moves().filter(|it| it.to.contains_key(name)).filter_map(|it| it.steps.scheduled_at).max()
        };
        let yields = self.member(name).is_some_and(is_short)
            && since().is_some_and(|since| !self.has_passed(since + RIGHT_OF_WAY));
        yields && !self.has_passed(self.now + TimeDelta::milliseconds(500))
    }

    /// An old copy is not edited, but while it may serve it needs its rotated Secrets, and its extra replicas go.
    /// Under Immediately its move waits for a rollout, so the edit that repairs a stuck one is sent too.
    fn tend_old(&mut self, bundle: &Bundle, copy: &Copy) -> Option<Errand> {
        let member = &copy.name;
        let index =
            self.record.move_from(member).filter(|index| self.record.moves[*index].steps.removal_at.is_none())?;
        let awaits_rollouts = self.record.moves[index].purge_mode == PurgeMode::Immediately;
        let was_held_open =
            |manifest: &Manifest| manifest.scales.as_ref().is_some_and(|target| copy.extra.contains_key(target));
        let kept_current =
            |manifest: &&Arc<Manifest>| bundle.dependencies.contains(&manifest.key) || was_held_open(manifest);
        let surged =
            bundle.manifests.iter().filter(|manifest| copy.extra.contains_key(&manifest.key)).filter_map(|manifest| {
                let (live, count) = self.own(member, &manifest.key).zip(self.count(bundle, copy, manifest))?;
                (live.progress.wanted() > Some(count))
                    .then(|| Write::Scale(manifest.key.clone(), live.version.clone(), count))
            });
        let recorded = bundle.manifests.iter().filter(|manifest| copy.objects.contains(&manifest.key));
        let stale = recorded.filter(kept_current).filter(|it| !self.is_provided(bundle, member, &it.key)).filter_map(
            |manifest| {
                let live = self
                    .holdings(member)
                    .get(&manifest.key)
                    .filter(|live| live.marks.is_some() && !live.terminating)?;
                (!live.matches(manifest) && self.conflict(bundle, member, manifest).is_none()).then(|| Write::Apply {
                    manifest: manifest.clone(),
                    replicas: None,
                    move_counter: copy.move_counter,
                    over: Some(live.version.clone()),
                })
            },
        );
        let repaired = bundle.manifests.iter().filter(|_| awaits_rollouts).filter_map(|manifest| {
            let live = self.own(member, &manifest.key).filter(|live| self.is_serving_old_template(live))?;
            let manifest = self.adapted(bundle, copy, manifest, Some(live)).unwrap_or_else(|| manifest.clone());
            let replicas = manifest.replicas.and(live.progress.wanted());
            (!live.matches(&manifest)).then(|| Write::Apply {
                manifest,
                replicas,
                move_counter: copy.move_counter,
                over: Some(live.version.clone()),
            })
        });
        let writes: Vec<_> = stale.chain(surged).chain(repaired).collect();
        if writes.is_empty() {
            // If the move is cancelled, a count that was lowered must still wait for its pod to be gone.
            self.record.copy_mut(member)?.extra.retain(|_, extra| *extra < 0);
            return None;
        }
        Some(Errand::Write(writes))
    }
}

fn is_alone(bundle: &Bundle) -> bool {
    let serves = |key: &&ObjectKey| {
        kind::role(key.kind()) == Role::Workload && ![kind::JOB, kind::CRON_JOB].contains(&key.kind())
    };
    bundle.keys().filter(serves).count() == 1
}

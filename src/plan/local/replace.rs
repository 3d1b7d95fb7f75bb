//! How one workload's doomed pods are replaced, under each purge mode.

use crate::{
    api::{ObjectKey, Phase, PurgeMode, Time},
    plan::{Disruption, Doom, Member, Planner, Treatment, Wait, removal::Removal, tally},
    workload::{Bundle, Manifest, Pod, Progress, kind},
};
use chrono::SubsecRound;
use std::{collections::BTreeMap, sync::Arc};

/// Where one move stands with one workload.
pub(super) struct Stage {
    pub replaced: bool,
    pub gone: bool,
    /// Replicas that the scheduler has no room for.
    pub homeless: i32,
    pub wait: Option<Wait>,
}

/// A pod that a move names, and that still exists.
struct Doomed<'a> {
    pod: &'a Arc<Pod>,
    /// The move's position.
    index: usize,
    doom: Option<&'a Doom>,
    held: bool,
}

impl Doomed<'_> {
    fn is_lost(&self) -> bool {
        self.doom.is_some_and(|doom| doom.lost)
    }

    fn serves(&self) -> bool {
        self.pod.is_ready() && !self.is_lost()
    }

    fn may_go(&self) -> bool {
        !self.held && self.doom.is_none_or(|doom| doom.paused.is_none())
    }

    fn is_urgent(&self) -> bool {
        self.doom.is_some_and(|doom| doom.urgent)
    }
}

/// One workload on one member.
pub(super) struct Scene<'a> {
    pub member: &'a Member,
    pub key: &'a ObjectKey,
    /// The replicas that it should have, extra ones aside.
    pub count: i32,
    /// The pods that stay, scheduled or not.
    pub safe: Vec<&'a Arc<Pod>>,
    doomed: Vec<Doomed<'a>>,
}

impl<'a> Scene<'a> {
    fn staying(&self) -> impl Iterator<Item = &Doomed<'a>> {
        self.doomed.iter().filter(|it| !it.pod.terminating)
    }

    fn safe_and_ready(&self) -> i32 {
        tally(self.safe.iter().filter(|pod| pod.is_ready()))
    }
}

impl<'a> Planner<'a> {
    pub(super) fn replace(
        &mut self,
        bundle: &Bundle,
        member: &'a Member,
        dooms: &'a BTreeMap<String, Doom>,
        manifest: &'a Manifest,
        involved: &[usize],
        disruptions: &mut Vec<Disruption>,
    ) -> Vec<(usize, Stage)> {
        let (name, key) = (&member.name, &manifest.key);
        let count = self.record.copy(name).and_then(|copy| self.count(bundle, copy, manifest)).unwrap_or(0);
        let mut scene = Scene { member, key, count, safe: Vec::new(), doomed: Vec::new() };
        for pod in self.pods_of(member, key) {
            match involved.iter().find(|index| self.record.moves[**index].pods.contains_key(&*pod.version.uid)) {
                Some(&index) => {
                    scene.doomed.push(Doomed {
                        pod,
                        index,
                        doom: dooms.get(&pod.node),
                        held: self.record.moves[index].holds_old_copy(),
                    });
                }
                // One that ignores the cordon may have landed on the doomed node again.
                None if pod.terminating || dooms.contains_key(&pod.node) => {}
                None => scene.safe.push(pod),
            }
        }
        let moves = || involved.iter().map(|index| &self.record.moves[*index]);
        let exclusive = self.is_exclusive() || moves().any(|it| it.purge_mode == PurgeMode::Immediately);
        // A sibling that was broken all along must not hold the node for ever.
        let impatient = scene.doomed.iter().any(Doomed::is_urgent) || moves().any(|it| self.is_overdue(it));
        let began =
            moves().filter_map(|it| it.steps.started_at).min().filter(|_| impatient).map(|at| at.trunc_subsecs(0));
        // The member's clock dates its pods, so only the oldest count: with our clock ahead, a replacement looks old too.
        let named = tally(moves().flat_map(|it| it.pods.values()).filter(|workload| *workload == key));
        scene.safe.sort_by_key(|pod| (pod.created, !pod.is_ready()));
        let siblings = scene.safe.iter().take(usize::try_from(count - named).unwrap_or(0));
        let enough = count - tally(siblings.filter(|pod| !pod.is_ready() && Some(pod.created) < began));

        let extra = self.record.copy(name).and_then(|copy| copy.extra.get(key)).copied();
        let mixed = self.own(name, key).is_some_and(|live| matches!(live.progress, Progress::Pods { mixed: true, .. }));
        let pauses: Option<Vec<_>> = scene.staying().map(|it| it.doom?.paused.clone()).collect();
        let pause = pauses.and_then(|mut pauses| pauses.pop());
        let (leaving, why) = match extra {
            Some(fewer @ ..=-1) => {
                let unsent = self.ask_again(&scene, fewer, exclusive, disruptions);
                (Vec::new(), unsent.or_else(|| self.await_fewer(&scene, fewer)))
            }
            _ if scene.staying().next().is_none() => {
                (Vec::new(), extra.and_then(|it| self.trim(bundle, &scene, it, involved, disruptions)))
            }
            // The mode was changed midway.
            Some(1..) if exclusive => {
                self.set_extra(&scene, Some(0));
                (Vec::new(), None)
            }
            _ if pause.is_some() => (Vec::new(), pause.map(|why| (Phase::Blocked, why))),
            _ if exclusive && mixed && key.kind() == kind::DEPLOYMENT => (
                Vec::new(),
                Some((
                    Phase::Blocked,
                    format!("{key} is in the middle of a rollout, so a lower count may take the wrong pod"),
                )),
            ),
            _ if exclusive && key.kind() == kind::DEPLOYMENT && self.is_autoscaled_by_member(bundle, &scene) => {
                let cause = format!(
                    "an HPA that was made on {name} would undo the lower count of {key}, so that old and new pods overlap: put the HPA in the binding, or delete it"
                );
                (Vec::new(), Some((Phase::Blocked, cause)))
            }
            _ if exclusive && key.kind() == kind::DEPLOYMENT => (Vec::new(), self.scale_away(&scene, disruptions)),
            // Nothing is to take their place, so the lower count removes them.
            _ if manifest.surges && count == 0 => {
                self.set_extra(&scene, extra.map(|_| 0));
                (Vec::new(), None)
            }
            // In a stuck rollout an extra replica would get the template that does not work.
            _ if manifest.surges && !exclusive && !(mixed && impatient) => self.surge(&scene, enough.max(1)),
            _ => self.one_by_one(&scene, exclusive),
        };
        for Doomed { pod, index, doom, .. } in leaving {
            self.record.moves[*index].steps.removal_at.get_or_insert(self.now);
            if exclusive && pod.workloads.iter().any(|workload| workload.kind() == kind::JOB) {
                disruptions.push(Disruption { pod: Arc::clone(pod), treatment: Treatment::DelayJobReplacement });
            }
            let eviction = || Disruption { pod: Arc::clone(pod), treatment: Treatment::Evict };
            disruptions.push(doom.map_or_else(eviction, |doom| doom.way_out(pod, |time: Time| self.has_passed(time))));
        }

        let ready = scene.safe_and_ready();
        let unplaced = count - tally(scene.safe.iter().filter(|pod| !pod.unschedulable));
        let homeless = tally(scene.safe.iter().filter(|pod| pod.unschedulable)).min(unplaced).max(0);
        let failure = self.own(name, key).and_then(|live| live.failure.clone());
        let stage = |index: usize| {
            let own = || scene.doomed.iter().filter(move |it| it.index == index);
            // A pod on a dead node is lost, not gone, which matters only where it must not overlap.
            let stopping = own().find(|it| it.pod.terminating && (exclusive || !it.is_lost()));
            let staying = own().find(|it| !it.pod.terminating);
            let replacing = (
                Phase::Replacing,
                match homeless {
                    0 => format!("{key} has {ready} of {count} replicas ready on other nodes"),
                    _ => format!("the scheduler on {name} finds no room for {homeless} replicas of {key}"),
                },
            );
            let replacing =
                failure.clone().map_or(replacing, |why| (Phase::Blocked, format!("{key} cannot make a pod: {why}")));
            let others_need_extras = scene.staying().next().is_some() && extra > Some(0);
            let wait = match (staying, stopping) {
                (Some(it), _) if it.held && ready >= enough => Some((
                    Phase::Retained,
                    format!("pod {} stays until this task's spec.suppressDeletion is set to false", it.pod.id.name),
                )),
                (Some(_), _) => why.clone().or(Some(replacing)),
                (None, Some(it)) => Some((Phase::Purging, format!("waiting for pod {} to stop", it.pod.id.name))),
                (None, None) if ready < enough && extra.is_none_or(|extra| extra >= 0) && !others_need_extras => {
                    Some(replacing)
                }
                (None, None) => why.clone().filter(|_| scene.staying().next().is_none()),
            };
            let gone = staying.is_none() && stopping.is_none();
            Stage { replaced: ready >= enough || (gone && others_need_extras), gone, homeless, wait }
        };
        involved.iter().map(|index| (*index, stage(*index))).collect()
    }

    /// An HPA leaves a workload at zero alone, so a single replica can still be replaced.
    fn is_autoscaled_by_member(&self, bundle: &Bundle, scene: &Scene) -> bool {
        scene.count > 1
            && self.holdings(&scene.member.name).autoscaler_limit(scene.key).is_some()
            && !bundle.autoscales(scene.key)
    }

    pub(super) fn set_extra(&mut self, scene: &Scene, extra: Option<i32>) {
        if let Some(copy) = self.record.copy_mut(&scene.member.name) {
            copy.extra.remove(scene.key);
            copy.extra.extend(extra.map(|extra| (scene.key.clone(), extra)));
        }
    }

    fn evicting(&self, scene: &Scene, pods: &[&Doomed]) -> Option<Wait> {
        let first = pods.first()?;
        let trouble = self.trouble(&scene.member.name).map(|why| (Phase::Blocked, why));
        trouble.or(Some((Phase::Purging, format!("pod {} is being evicted", first.pod.id.name))))
    }

    /// Extra replicas first. A plain scale-down would then remove the new pods, so the old ones are evicted.
    fn surge<'s>(&mut self, scene: &'s Scene<'a>, enough: i32) -> (Vec<&'s Doomed<'a>>, Option<Wait>) {
        let extra = self.record.copy(&scene.member.name).and_then(|copy| copy.extra.get(scene.key)).copied();
        self.set_extra(scene, extra.max(Some(tally(scene.staying()))));
        let serving = scene.safe_and_ready() + tally(scene.staying().filter(|it| it.serves()));
        // Its status respects minReadySeconds, which the pods' own does not.
        let available = self.own(&scene.member.name, scene.key).map_or(0, |live| live.progress.available());
        let spare = usize::try_from(serving.min(available) - enough).unwrap_or(0);
        let (serving, mut leaving): (Vec<_>, Vec<_>) =
            scene.staying().filter(|it| it.may_go()).partition(|it| it.serves());
        leaving.extend(serving.into_iter().take(spare));
        let wait = self.evicting(scene, &leaving);
        (leaving, wait)
    }

    /// For a workload that cannot run an extra replica: evicted within its budget, and one at a time if time allows.
    fn one_by_one<'s>(&self, scene: &'s Scene<'a>, exclusive: bool) -> (Vec<&'s Doomed<'a>>, Option<Wait>) {
        let may_go = |it: &&Doomed| it.may_go() && (exclusive || it.doom.is_some());
        let hurried = |it: &&Doomed| it.is_urgent() || !it.serves() || !kind::is_scalable(scene.key.kind());
        let (mut leaving, calm): (Vec<_>, Vec<_>) = scene.staying().filter(may_go).partition(hurried);
        if leaving.is_empty() && calm.is_empty() {
            let why = format!(
                "{} cannot run an extra replica: set this task's spec.purgeMode to Immediately to evict its pod",
                scene.key
            );
            return (leaving, Some((Phase::Blocked, why)));
        }
        let whole = scene.safe_and_ready() + tally(scene.staying().filter(|it| it.serves())) >= scene.count;
        let overdue = |it: &&Doomed| {
            self.is_overdue(&self.record.moves[it.index]) && scene.doomed.iter().all(|it| !it.pod.terminating)
        };
        let first_round = |it: &&Doomed| {
            self.record.moves[it.index].steps.removal_at.is_none() || self.trouble(&scene.member.name).is_some()
        };
        leaving.extend(calm.into_iter().take(1).filter(|it| whole || (overdue(it) && first_round(it))));
        let wait = self.evicting(scene, &leaving);
        (leaving, wait)
    }

    /// A ReplicaSet replaces an evicted pod while it is still stopping. So under Immediately the budget is asked
    /// with a dry run, the pod is made the cheapest, and the count is lowered until it is gone.
    fn scale_away(&mut self, scene: &Scene<'a>, disruptions: &mut Vec<Disruption>) -> Option<Wait> {
        let Some(next) = scene.staying().find(|it| it.may_go()) else {
            return Some((
                Phase::Blocked,
                "its pods stay until this task's spec.suppressDeletion is set to false".into(),
            ));
        };
        // A scale-down takes unready pods first, whatever their cost.
        let others =
            scene.staying().map(|it| it.pod).filter(|pod| pod.id != next.pod.id).chain(scene.safe.iter().copied());
        let unready = tally(others.filter(|pod| !pod.is_ready()));
        let complete = tally(scene.staying()) + tally(&scene.safe) == scene.count;
        if !complete || (unready > 0 && next.serves() && !next.is_urgent()) {
            return None;
        }
        let unasked = self.skips_budget(next);
        if next.pod.cheap && (unasked || self.was_just_rehearsed(&scene.member.name)) {
            self.record.moves[next.index].steps.removal_at.get_or_insert(self.now);
            self.set_extra(scene, Some(-(1 + unready).min(scene.count)));
        } else {
            let treatment = if unasked { Treatment::Cheapen } else { Treatment::CheapenIfEvictable };
            disruptions.push(Disruption { pod: next.pod.clone(), treatment });
        }
        self.evicting(scene, &[next])
    }

    fn skips_budget(&self, doomed: &Doomed) -> bool {
        let way_out = |doom: &Doom| doom.way_out(doomed.pod, |time| self.has_passed(time)).treatment;
        doomed.is_lost() || doomed.doom.map(way_out) == Some(Treatment::Delete)
    }

    /// A lower count that could not be sent at once waits for a new answer from the budget.
    fn ask_again(
        &mut self,
        scene: &Scene,
        fewer: i32,
        exclusive: bool,
        disruptions: &mut Vec<Disruption>,
    ) -> Option<Wait> {
        let (name, limit) = (&scene.member.name, (scene.count + fewer).max(0));
        self.own(name, scene.key).filter(|live| live.progress.wanted() > Some(limit))?;
        // Meanwhile the mode may have changed, or a pod that it would take may have got ready.
        let is_outdated = !exclusive || scene.safe_and_ready() > limit;
        let next = scene.staying().max_by_key(|it| it.pod.cheap).filter(|_| !is_outdated);
        if next.is_some_and(|next| self.skips_budget(next) || self.was_just_rehearsed(name)) {
            return None;
        }
        self.frozen.insert(name.clone());
        let at_rest = self.pods_of(scene.member, scene.key).all(|pod| !pod.terminating);
        if next.is_none() && at_rest && !self.expects_a_write(scene.member) {
            // The lower count would take a safe pod.
            self.set_extra(scene, Some(0));
        }
        disruptions.extend(next.map(|it| Disruption { pod: it.pod.clone(), treatment: Treatment::CheapenIfEvictable }));
        self.evicting(scene, next.as_slice())
    }

    fn await_fewer(&mut self, scene: &Scene, fewer: i32) -> Option<Wait> {
        let (name, limit) = (&scene.member.name, (scene.count + fewer).max(0));
        let lowered = self
            .own(name, scene.key)
            .is_none_or(|live| live.progress.wanted() <= Some(limit) && live.progress.is_current());
        // The watch says when to look, and a fresh list has the last word.
        let stopping = scene.doomed.iter().any(|it| it.pod.terminating);
        let looks_gone = lowered && !stopping && tally(self.pods_of(scene.member, scene.key)) <= limit;
        if looks_gone && matches!(self.pod_count(name, &[scene.key], limit.try_into().unwrap_or(0)), Removal::Done) {
            self.set_extra(scene, Some(0));
        }
        Some((Phase::Purging, format!("{} starts its replacement once the old pod is gone", scene.key)))
    }
}

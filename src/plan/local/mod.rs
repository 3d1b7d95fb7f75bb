//! Local failover: a binding's pods leave a doomed node for others in the same member.
//!
//! A move names the pods that must go. The moves of one copy are worked on together, workload by workload, in
//! `replace`. `trim` takes extra replicas back, and `escalate` turns to another member when there is no room.

mod escalate;
mod replace;
mod trim;

use super::{Doom, Errand, Member, Planner, Task, Wait, Write, removal::Removal};
use crate::{
    api::{Copy, Move, ObjectKey, Phase, Reason},
    workload::{Bundle, Pod},
};
use std::{collections::BTreeMap, sync::Arc};

impl<'a> Planner<'a> {
    pub(super) fn fail_over_locally(&mut self, bundle: &'a Bundle) {
        for index in self.local_positions() {
            let from = self.record.moves[index].from.clone();
            if !self.record.copy(&from).is_some_and(Copy::is_active) {
                let task = self.record.move_from(&from).and_then(|index| self.record.moves[index].task.as_ref());
                let see = task.map(|name| format!(": see task {name}")).unwrap_or_default();
                self.finish(index, false, format!("the whole copy is leaving {from} instead{see}"));
            }
        }
        for copy in self.record.active().filter(|copy| copy.granted_replicas.is_some()).cloned().collect::<Vec<_>>() {
            let bundle = bundle.on(&copy.name);
            match self.can_see_pods(bundle, &copy.name) {
                Ok((member, dooms)) => {
                    self.open_local_moves(bundle, member, dooms);
                    self.advance_local_moves(bundle, member, dooms);
                }
                Err(why) => {
                    if copy.extra.values().any(|extra| *extra < 0) {
                        self.frozen.insert(copy.name.clone());
                    }
                    for index in self.local_positions_on(&copy.name) {
                        self.local_waits.insert(index, (Phase::Blocked, why.clone()));
                    }
                }
            }
        }
    }

    /// An edit that makes the binding invalid must not leave a workload at the lower count of a move under Immediately.
    pub(super) fn restore_lowered_counts(&mut self) {
        for open in self.local_positions().into_iter().map(|index| self.record.moves[index].clone()).collect::<Vec<_>>()
        {
            let Some(copy) = self.record.copy(&open.from) else { continue };
            // The user may have lowered the count since the move began.
            let most = copy.granted_replicas.filter(|_| copy.autoscaled.is_empty()).unwrap_or(i32::MAX);
            let extras = copy.extra.clone();
            for (key, count) in &open.counts {
                let (extra, count) = (extras.get(key).copied(), count.min(&most));
                let live = self.can_trust(&open.from, [key]).ok().and_then(|_| self.own(&open.from, key));
                let Some((live, wanted)) = live.and_then(|it| Some((it, it.progress.wanted().filter(|n| n < count)?)))
                else {
                    continue;
                };
                if extra == Some(0) {
                    self.errands.insert(
                        open.from.clone(),
                        Errand::Write(vec![Write::Scale(key.clone(), live.version.clone(), *count)]),
                    );
                } else if extra.is_some_and(|extra| extra < 0)
                    && live.progress.is_current()
                    && matches!(self.pod_count(&open.from, &[key], wanted.try_into().unwrap_or(0)), Removal::Done)
                {
                    self.record.copy_mut(&open.from).into_iter().for_each(|copy| _ = copy.extra.insert(key.clone(), 0));
                }
            }
        }
    }

    pub(super) fn can_see_pods(
        &self,
        bundle: &Bundle,
        name: &str,
    ) -> Result<(&'a Member, &'a BTreeMap<String, Doom>), String> {
        let member = self.can_trust(name, bundle.keys()).map_err(|blind| blind.why)?;
        self.suspension_on(name).map_or(Ok(()), Err)?;
        Ok((member, member.dooms.as_ref().ok_or(format!("the pods on {name} have not been read"))?))
    }

    pub(super) fn local_positions(&self) -> Vec<usize> {
        let is_open = |it: &Move| it.node.is_some() && it.outcome.is_none();
        (0..self.record.moves.len()).filter(|index| is_open(&self.record.moves[*index])).collect()
    }

    fn local_positions_on(&self, member: &str) -> Vec<usize> {
        self.local_positions().into_iter().filter(|index| self.record.moves[*index].from == member).collect()
    }

    fn pods_of(&self, member: &'a Member, workload: &ObjectKey) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        member.pods.of(&self.input.binding.id.namespace, workload)
    }

    /// The binding's pods on the node that no move has taken up yet.
    pub(super) fn unclaimed_pods(
        &self,
        bundle: &Bundle,
        member: &'a Member,
        node: &str,
    ) -> Vec<(ObjectKey, &'a Arc<Pod>)> {
        let claimed = |pod: &Pod| {
            self.record.moves.iter().any(|it| it.outcome.is_none() && it.pods.contains_key(&*pod.version.uid))
        };
        let workloads = self.workloads(&member.name).map(|workload| &workload.key).filter(|key| bundle.holds(key));
        let pods = workloads.flat_map(|key| self.pods_of(member, key).map(move |pod| (key.clone(), pod)));
        pods.filter(|(_, pod)| pod.node == node && !pod.terminating && !claimed(pod)).collect()
    }

    fn open_local_moves(&mut self, bundle: &Bundle, member: &'a Member, dooms: &BTreeMap<String, Doom>) {
        for (node, doom) in dooms {
            let mut pods = self.unclaimed_pods(bundle, member, node);
            pods.retain(|(_, pod)| doom.concerns(pod));
            if !pods.is_empty() {
                let open = self
                    .local_positions_on(&member.name)
                    .into_iter()
                    .find(|it| self.record.moves[*it].node.as_ref() == Some(node));
                let index = open.unwrap_or_else(|| self.push_move(&member.name, Some(node), Reason::NodePreemption));
                self.claim(bundle, index, member, pods);
            }
        }
    }

    /// For a task that names a node, once nothing refuses it.
    pub(super) fn open_local_request(&mut self, task: &Task, node: &str) {
        let (Some(bundle), Some(member)) = (self.bundle(), self.member(&task.spec.from_cluster)) else { return };
        let pods = self.unclaimed_pods(bundle, member, node);
        let index = self.push_move(&member.name, Some(node), Reason::Manual);
        self.record.moves[index].task = Some(task.id.name.to_string());
        self.claim(bundle, index, member, pods);
        self.follow_task(index, task);
    }

    fn claim(&mut self, bundle: &Bundle, index: usize, member: &'a Member, pods: Vec<(ObjectKey, &Arc<Pod>)>) {
        for (workload, pod) in pods {
            let manifest = bundle.manifests.iter().find(|manifest| manifest.key == workload);
            let count =
                self.record.copy(&member.name).zip(manifest).and_then(|(copy, it)| self.count(bundle, copy, it));
            let open = &mut self.record.moves[index];
            open.counts.entry(workload.clone()).or_insert(count.unwrap_or(0));
            open.pods.insert(pod.version.uid.to_string(), workload);
            open.replicas += 1;
            open.steps.scheduled_at.get_or_insert(self.now);
        }
    }

    fn advance_local_moves(&mut self, bundle: &'a Bundle, member: &'a Member, dooms: &'a BTreeMap<String, Doom>) {
        let name = &member.name;
        for index in self.local_positions_on(name) {
            let open = &self.record.moves[index];
            let running = open.pods.values().flat_map(|workload| self.pods_of(member, workload));
            let stays = running.into_iter().any(|pod| open.pods.contains_key(&*pod.version.uid) && !pod.terminating);
            let node = open.node.as_ref().and_then(|node| member.nodes.get(node));
            let (withdrawn, why) = match open.reason {
                Reason::Manual => (self.task_of(open).is_none(), "its task was deleted"),
                _ => (
                    node.is_some_and(|node| !dooms.contains_key(&node.name) && node.notice.is_none()),
                    "the node is no longer doomed",
                ),
            };
            if withdrawn && stays {
                self.finish(index, false, format!("{why}, so its pods stay"));
            }
        }

        let positions = self.local_positions_on(name);
        let mut states: BTreeMap<usize, Vec<replace::Stage>> = BTreeMap::new();
        let mut disruptions = Vec::new();
        for manifest in &bundle.manifests {
            let involved: Vec<_> = positions
                .iter()
                .copied()
                .filter(|it| self.record.moves[*it].counts.contains_key(&manifest.key))
                .collect();
            if !involved.is_empty() || self.record.copy(name).is_some_and(|copy| copy.extra.contains_key(&manifest.key))
            {
                for (index, stage) in self.replace(bundle, member, dooms, manifest, &involved, &mut disruptions) {
                    states.entry(index).or_default().push(stage);
                }
            }
        }
        if !disruptions.is_empty() {
            // A census goes first: another workload's replacement may be waiting for it.
            self.errands.entry(name.clone()).or_insert(Errand::Disrupt(disruptions));
        }
        for index in positions {
            let stages = states.remove(&index).unwrap_or_default();
            let open = &mut self.record.moves[index];
            if stages.iter().all(|stage| stage.replaced) {
                open.steps.ready_at.get_or_insert(self.now);
            }
            if stages.iter().all(|stage| stage.gone) {
                open.steps.gone_at.get_or_insert(self.now);
            }
            let node = open.node.clone().unwrap_or_default();
            let homeless = stages.iter().map(|stage| stage.homeless).max().unwrap_or(0);
            let wait: Option<Wait> =
                stages.into_iter().filter_map(|stage| stage.wait).min_by_key(|(phase, _)| *phase as u8);
            match (wait, self.escalate(bundle, index, homeless, dooms.get(&node))) {
                (None, _) => self.finish(index, true, format!("the pods that were on {node} have been replaced")),
                (Some((phase, why)), None) => drop(self.local_waits.insert(index, (phase, why))),
                (Some((phase, why)), Some(next)) => {
                    drop(self.local_waits.insert(index, (phase, format!("{why}; {next}"))))
                }
            }
        }
    }
}

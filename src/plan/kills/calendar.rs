//! Makes a NodeKill for each announced death and each of a policy's nodes, and forgets old ones.

use super::{Kill, KillPlanner, Step, Subject};
use crate::{
    api::{KillClass, NodeKill, NodeKillSpec, PlannedBy, Time},
    plan::timetable::{Candidate, Taken},
    workload::{Node, When, digest},
};
use chrono::{SubsecRound, TimeDelta};
use std::{collections::BTreeMap, sync::Arc};

/// How long, and how many of, one member's finished kills are kept.
pub(super) const HISTORY_AGE: TimeDelta = TimeDelta::days(7);
const HISTORY_COUNT: usize = 200;
/// How long a new VM's Node may still carry its predecessor's taint.
const STALE_NOTICE: TimeDelta = TimeDelta::minutes(10);

impl<'a> KillPlanner<'a> {
    pub(super) fn keep_calendar(&mut self) {
        let mut unplanned: BTreeMap<&str, Vec<&Node>> = BTreeMap::new();
        for node in self.member.nodes.values() {
            let announced = self.announcements(node);
            if let Some(policy) = self.policy_of(node).filter(|_| !node.vanished) {
                self.plan.coverage.entry(policy.name.clone()).or_default().nodes += 1;
                if announced.is_empty() && !node.deleting && self.open_kills_of(node).next().is_none() {
                    unplanned.entry(&policy.name).or_default().push(node);
                }
            }
            for (class, source, at) in announced {
                self.create(node, NodeKillSpec { class, source, at, ..NodeKillSpec::default() });
            }
        }
        // A time that is on its way to the hub is not among the taken ones yet.
        let in_flight = self.input.memos.iter().any(|(subject, memo)| {
            memo.busy && matches!(subject, Subject::Record(name) if !self.input.kills.contains_key(name))
        });
        for policy in self.input.policies {
            let (Some(nodes), Ok(rules)) = (unplanned.remove(policy.name.as_str()), &policy.rules) else { continue };
            let candidate = |node: &&Node| Candidate {
                name: node.name.clone(),
                zone: node.zone().into(),
                born: self.birth(node),
                limit: self.limit(node),
            };
            let timetable =
                rules.schedule(&nodes.iter().map(candidate).collect::<Vec<_>>(), &self.taken(&policy.name), self.now);
            let unplaced = timetable.unplaced.iter().map(|node| format!("{}/{node}", self.member.name));
            self.plan.coverage.entry(policy.name.clone()).or_default().unplaced = unplaced.collect();
            for (name, at) in timetable.times.into_iter().filter(|_| !in_flight) {
                let by = PlannedBy { name: policy.name.clone(), generation: policy.generation };
                let source = format!("policy/{}", policy.name);
                let spec =
                    NodeKillSpec { class: KillClass::Planned, source, at, policy: Some(by), ..NodeKillSpec::default() };
                self.member.nodes.get(&name).into_iter().for_each(|node| self.create(node, spec.clone()));
            }
        }
        self.forget();
    }

    /// The node's signs that have no kill yet. A new VM does not inherit those of the one before it.
    fn announcements(&self, node: &Node) -> Vec<(KillClass, String, Time)> {
        // An undecodable kill moves no pod, so it must not suppress the kill for a notice.
        let has_kill = |class| {
            self.open_kills_of(node)
                .any(|kill| kill.spec.class == class && kill.spec.instance.is_some() && kill.decode_error.is_none())
        };
        let predecessors = || self.kills_named(&node.name).filter(|kill| !kill.is_for(node));
        let mut signs = Vec::new();
        if let Some((source, at)) = &node.appointment
            && !has_kill(KillClass::Scheduled)
            && !predecessors().any(|kill| kill.spec.at == *at)
        {
            signs.push((KillClass::Scheduled, source.clone(), *at));
        }
        if let Some(notice) = node.notice.as_ref().filter(|_| !has_kill(KillClass::Deadline)) {
            let inherited = || {
                let same_node =
                    |kill: &Kill| kill.instance().is_some_and(|instance| instance.starts_with(&*node.version.uid));
                predecessors().any(|kill| same_node(kill) && kill.spec.source == notice.source)
                    && !self.has_passed(self.birth(node) + STALE_NOTICE)
            };
            let ours = self.open_kills_of(node).any(|kill| kill.status.ending.is_some());
            let at = match notice.when {
                When::At(at) => at,
                When::In(length) => self.now.trunc_subsecs(0) + length,
                When::Now => self.now.trunc_subsecs(0),
            };
            signs.extend(
                (!ours && (node.is_dying() || !inherited())).then(|| (KillClass::Deadline, notice.source.clone(), at)),
            );
        }
        signs
    }

    /// The times that the policy's nodes already have, whoever set them.
    fn taken(&self, policy: &str) -> Vec<Taken> {
        let entry = |kill: &Arc<Kill>| match &kill.status.turn {
            Some(turn) => (turn.policy == policy).then(|| Taken { at: turn.at, zone: kill.status.zone.clone() }),
            None => {
                let node = self
                    .member
                    .nodes
                    .get(&kill.spec.node)
                    .filter(|_| kill.is_open() && kill.spec.class != KillClass::Deadline)?;
                (self.policy_of(node)?.name == policy).then(|| Taken { at: kill.spec.at, zone: node.zone().into() })
            }
        };
        self.input.kills.values().filter_map(entry).collect()
    }

    /// The name follows from the machine, so that a create which is sent twice makes one kill.
    fn create(&mut self, node: &Node, spec: NodeKillSpec) {
        let stem: String = format!("{}-{}", self.member.name, node.name).chars().take(240).collect();
        let named = |round: u32| {
            let hash = digest(&format!("{} {} {:?} {round}", self.member.name, node.instance, spec.class));
            format!("{}-{}", stem.trim_end_matches('.'), &hash[..5])
        };
        let Some(name) = (0..).map(named).find(|name| !self.input.kills.contains_key(name)) else { return };
        let spec = NodeKillSpec {
            cluster: self.member.name.clone(),
            node: node.name.clone(),
            instance: Some(node.instance.clone()),
            ..spec
        };
        self.plan.steps.insert(Subject::Record(name.clone()), Step::Create(Box::new(NodeKill::new(&name, spec))));
    }

    fn forget(&mut self) {
        // While a successor has the Node, the old kill is what dates its birth and voids the signs that it inherited.
        let is_needed = |kill: &Kill| {
            let successor = self.member.nodes.get(&kill.spec.node).filter(|node| !kill.is_for(node));
            successor.is_some_and(|node| {
                kill.status.gone_at == Some(self.birth(node))
                    || node.appointment.as_ref().is_some_and(|(_, at)| *at == kill.spec.at)
            })
        };
        let mut finished: Vec<_> = self
            .input
            .kills
            .values()
            .filter(|kill| !kill.is_open() && kill.decode_error.is_none() && !is_needed(kill))
            .collect();
        finished.sort_by_key(|kill| std::cmp::Reverse(kill.status.finished_at));
        for (newer, kill) in finished.into_iter().enumerate() {
            if newer >= HISTORY_COUNT || kill.status.finished_at.is_none_or(|at| self.has_passed(at + HISTORY_AGE)) {
                self.plan.steps.insert(Subject::Record(kill.name.clone()), Step::Delete(kill.clone()));
            }
        }
    }
}

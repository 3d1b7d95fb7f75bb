//! When a kill that is Lifeboat's own to carry out may begin. Real notices never wait for this.

use super::{Kill, KillPlanner, Policy, Subject};
use crate::{
    api::{KillClass, KillPhase, Turn},
    plan::{listed, tally},
    workload::{Node, PodClass},
};
use chrono::TimeDelta;
use std::collections::HashMap;

impl<'a> KillPlanner<'a> {
    /// The policy that drains the node and ends its machine. On a confined member, most pods are out of reach.
    pub(super) fn executor(&self, node: &Node) -> Option<&'a Policy> {
        let policy = self.policy_of(node).filter(|_| self.find_undecodable_policy(node).is_none());
        policy.filter(|policy| !policy.spec.dry_run && !self.member.spec.is_confined())
    }

    /// For each kill whose time has come: its turn, or what it waits for. At most one begins in a pass.
    pub(super) fn turns(&self) -> HashMap<&'a str, Result<Turn, String>> {
        let mut due: Vec<(&Kill, &Node, &Policy)> = Vec::new();
        for kill in self.input.kills.values().filter(|kill| kill.is_open() && kill.status.turn.is_none()) {
            let node = self.member.nodes.get(&kill.spec.node).filter(|node| kill.is_for(node) && !node.vanished);
            if let Some((node, policy)) = node.and_then(|node| Some((node, self.executor(node)?)))
                && kill.decode_error.is_none()
                && kill.spec.class != KillClass::Deadline
                && self.withdrawal(kill, node).is_none()
                && self.has_passed(kill.spec.at)
            {
                due.push((kill, node, policy));
            }
        }
        let last =
            self.input.kills.values().filter_map(|kill| Some((kill.status.turn.as_ref()?.at, &kill.status.zone))).max();
        due.sort_by_key(|(kill, node, _)| (last.is_some_and(|(_, zone)| zone == node.zone()), kill.spec.at));

        let mut pauses = HashMap::new();
        let mut chosen: Option<&str> = None;
        let mut turns = HashMap::new();
        for (kill, node, policy) in due {
            let pause = pauses.entry(&policy.name).or_insert_with(|| self.pause(policy)).clone();
            let turn = match (pause.or_else(|| self.objection(node)), chosen) {
                (Some(why), _) => Err(why),
                (None, Some(other)) => Err(format!("{other} goes first")),
                (None, None) => {
                    chosen = Some(&node.name);
                    let pool_size = self.pool_size(policy) + i32::from(!node.takes_pods());
                    Ok(Turn { policy: policy.name.clone(), at: self.now, pool_size, room_found: false })
                }
            };
            turns.insert(kill.name.as_str(), turn);
        }
        // A turn that is on its way to the hub is not in the snapshot yet.
        if turns.keys().any(|name| self.memo(&Subject::Record((*name).into())).busy) {
            turns.retain(|_, turn| turn.is_err());
        }
        turns
    }

    pub(super) fn pool_size(&self, policy: &Policy) -> i32 {
        let pool = self.member.nodes.values().filter(|node| node.takes_pods() && policy.selects(self.member, node));
        tally(pool)
    }

    /// Why the policy may not disturb any pod now. Windows are checked when acting, not only when planning.
    pub(super) fn closed_hours(&self, policy: &Policy) -> Option<String> {
        let rules = match &policy.rules {
            Ok(rules) => rules,
            Err(why) => return Some(format!("policy {} is invalid: {why}", policy.name)),
        };
        let opens = rules.next_open(self.now);
        // A kill that was planned for a window's last second is looked at a moment later.
        let was_open = rules.is_open(self.now - TimeDelta::seconds(2));
        let is_open = rules.is_open(self.now) || was_open || opens.is_some_and(|at| self.has_passed(at));
        (!is_open).then(|| {
            format!(
                "outside the allowed hours{}",
                opens.map(|at| at.format(" until %FT%TZ").to_string()).unwrap_or_default()
            )
        })
    }

    /// Why none of the policy's kills may begin.
    fn pause(&self, policy: &Policy) -> Option<String> {
        if self.member.spec.maintenance {
            return Some(format!("{} is in maintenance", self.member.name));
        }
        // It may be in progress, and so count towards `maxConcurrent` and `minGap`.
        if let Some(kill) = self.input.kills.values().find(|kill| kill.decode_error.is_some()) {
            return Some(format!("NodeKill {} cannot be decoded: fix or delete it", kill.name));
        }
        if let Some(why) = self.closed_hours(policy) {
            return Some(why);
        }
        for node in self.member.nodes.values().filter(|node| !node.vanished) {
            let taint =
                node.taints.iter().map(|taint| &taint.key).find(|taint| policy.spec.drainer_taints.contains(taint));
            if let Some(sign) = taint.map(String::as_str).or((node.cordoned && !node.marked).then_some("a cordon")) {
                return Some(format!("another tool is draining {} ({sign})", node.name));
            }
            if self.open_kills_of(node).any(|kill| kill.spec.class == KillClass::Deadline) {
                return Some(format!("the cloud is taking {}", node.name));
            }
        }
        let own = || {
            self.input
                .kills
                .values()
                .filter_map(|kill| Some((kill, kill.status.turn.as_ref().filter(|it| it.policy == policy.name)?)))
        };
        if let Some((kill, _)) = own().find(|(kill, _)| kill.status.phase == KillPhase::AwaitingReplacement) {
            return Some(format!("{} has not been replaced yet", kill.spec.node));
        }
        let under_way: Vec<_> = own().filter(|(kill, _)| kill.is_open()).map(|(kill, _)| &kill.spec.node).collect();
        if under_way.len() >= policy.spec.max_concurrent.try_into().unwrap_or(1) {
            return Some(format!("{} goes first", listed(under_way, ", ")));
        }
        let gap_ends = own().map(|(_, turn)| turn.at).max()? + policy.rules.as_ref().ok()?.min_gap;
        (!self.has_passed(gap_ends)).then(|| gap_ends.format("the minimum gap lasts until %FT%TZ").to_string())
    }

    /// Why this node in particular may not be retired.
    pub(super) fn objection(&self, node: &Node) -> Option<String> {
        self.member.pods.on(&node.name).filter(|pod| !pod.terminating).find_map(|pod| match pod.class {
            PodClass::Reservation => None,
            _ if pod.opts_out => Some(format!("pod {} opts out of disruption", pod.id)),
            PodClass::Bare => Some(format!("pod {} has no controller that would make it again", pod.id)),
            _ => None,
        })
    }
}

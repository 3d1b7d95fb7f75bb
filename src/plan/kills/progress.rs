//! Takes each kill through its phases.

use super::{Kill, KillInput, KillPlan, KillPlanner, Step, Subject, calendar::HISTORY_AGE};
use crate::{
    api::{Ending, KillClass, KillPhase, KillStatus, TerminateType, Time, Turn, Verdict},
    plan::{Doom, sight::FRESH},
    workload::{ESTAFETTE, Node},
};
use chrono::TimeDelta;
use std::sync::Arc;

const VOLUME_PATIENCE: TimeDelta = TimeDelta::minutes(2);
const CONFINED: &str = "the member is confined to some namespaces, so Lifeboat moves only their bindings' pods, and neither drains nor ends a node";

/// A kill's phase, what it waits for, and the work to do in it.
pub(super) type State = (KillPhase, String, Option<Step>);

impl<'a> KillPlanner<'a> {
    pub(super) fn advance_kills(&mut self) {
        let mut turns = self.turns();
        for kill in self.input.kills.values().filter(|kill| kill.is_open() && kill.decode_error.is_none()) {
            let node = self.member.nodes.get(&kill.spec.node).filter(|node| kill.is_for(node));
            let mut status = kill.status.clone();
            if kill.spec.class == KillClass::Planned
                && status.ending.is_none()
                && let Some(policy) = node.and_then(|node| self.find_undecodable_policy(node))
            {
                let message = format!("paused while PreemptibleNodePolicy {} cannot be decoded", policy.name);
                self.plan.steps.extend(report(kill, KillStatus { message, ..status }, self.now));
                continue;
            }
            let (phase, message, work) = match node.filter(|node| !(node.vanished && status.ending.is_some())) {
                _ if status.ending.as_ref().is_some_and(|ending| !ending.confirmed) => {
                    self.end_machine(kill, &mut status)
                }
                None => self.after_death(kill, &mut status),
                Some(node) => {
                    (status.zone, status.instance) = (node.zone().into(), Some(node.instance.clone()));
                    match self.withdrawal(kill, node) {
                        // A time that nothing was done about is not history.
                        Some(_) if status.started_at.is_none() => {
                            self.plan.steps.insert(Subject::Record(kill.name.clone()), Step::Delete(kill.clone()));
                            continue;
                        }
                        Some(why) => (KillPhase::Cancelled, why, None),
                        None => {
                            self.publish_doom(kill, node);
                            self.advance(kill, node, turns.remove(kill.name.as_str()), &mut status)
                        }
                    }
                }
            };
            let decisions = |it: &KillStatus| (it.started_at, it.turn.clone(), it.ending.clone());
            let recorded = decisions(&status) == decisions(&kill.status);
            // Placeholders are kept only in their own phase.
            let may_work = recorded && (phase != KillPhase::MakingRoom || kill.status.phase == phase);
            self.plan.steps.extend(work.filter(|_| may_work).map(|work| (Subject::Work(kill.name.clone()), work)));
            self.plan.steps.extend(report(kill, KillStatus { phase, message, ..status }, self.now));
        }
    }

    /// Why the kill is off. Once the machine is being ended, nothing calls it off.
    pub(super) fn withdrawal(&self, kill: &Kill, node: &Node) -> Option<String> {
        let (spec, started) = (&kill.spec, kill.status.started_at.is_some());
        let why = match (spec.class, &spec.policy) {
            _ if kill.status.ending.is_some() || spec.instance.is_none() => return None,
            (KillClass::Deadline, _) if node.notice.is_none() => "the notice was withdrawn",
            (KillClass::Scheduled, _) if node.appointment.as_ref().is_none_or(|(_, at)| *at != spec.at) => {
                "its time was changed or removed"
            }
            (_, Some(by)) => match self.policy_of(node).filter(|policy| policy.name == by.name) {
                None => "its policy no longer selects the node",
                Some(policy) if started && policy.spec.dry_run => "its policy is now a dry run",
                Some(_) if started && self.member.spec.is_confined() => CONFINED,
                Some(policy) if !started && policy.generation != by.generation => "its policy was edited",
                _ if !started && self.open_kills_of(node).count() > 1 => "the node has another kill",
                _ => return None,
            },
            _ => return None,
        };
        Some(why.into())
    }

    fn publish_doom(&mut self, kill: &Kill, node: &Node) {
        let Some(doom) = self.doom(kill, node) else { return };
        let merged = match self.plan.dooms.remove(&node.name) {
            Some(other) if (other.urgent, other.deadline.is_some()) > (doom.urgent, doom.deadline.is_some()) => other,
            _ => doom,
        };
        self.plan.dooms.insert(node.name.clone(), merged);
    }

    /// From the stored status. Replacements wait for the cordon, or they could land on the same node.
    pub(super) fn doom(&self, kill: &Kill, node: &Node) -> Option<Doom> {
        let urgent = kill.spec.class == KillClass::Deadline;
        // It began because its turn came, not because somebody else is about to end the node.
        let planned = kill.status.turn.as_ref().is_some_and(|turn| Some(turn.at) == kill.status.started_at);
        let uncordonable = urgent && self.memo(&Subject::Cordon(node.name.clone())).trouble.is_some();
        let has_room = !planned || kill.status.turn.as_ref().is_some_and(|turn| turn.room_found);
        let doom = Doom {
            since: kill.status.started_at?,
            deadline: if planned { self.limit(node) } else { Some(kill.spec.at) },
            paused: self.executor(node).filter(|_| planned).and_then(|policy| self.drain_pause(policy, node)),
            urgent,
            lost: node.is_dying(),
            may_delete: urgent && self.executor(node).is_some_and(|policy| policy.spec.delete_blocked_pods),
        };
        (has_room && (node.cordoned || node.vanished || uncordonable)).then_some(doom)
    }

    fn advance(
        &self,
        kill: &Arc<Kill>,
        node: &Arc<Node>,
        turn: Option<Result<Turn, String>>,
        status: &mut KillStatus,
    ) -> State {
        let idle = |phase, why: &str| (phase, why.into(), None);
        if let Some(ending) = &status.ending {
            let deletes =
                matches!(ending.terminate.type_, TerminateType::Gce | TerminateType::DeleteNode) && !node.deleting;
            let why = self.trouble(kill).unwrap_or("waiting for the Node to go".into());
            return (KillPhase::Terminating, why, deletes.then(|| Step::DeleteNode(node.clone())));
        }
        let (class, at, policy) = (kill.spec.class, kill.spec.at, self.executor(node));
        let waits_for = turn.as_ref().and_then(|turn| turn.clone().err());
        status.turn = status.turn.take().or(turn.and_then(Result::ok));
        // A policy that ends machines has replaced estafette, and a time that has passed is nobody else's to keep.
        let adopted =
            kill.spec.source == ESTAFETTE && policy.is_some_and(|it| it.spec.terminate.type_ != TerminateType::None);
        let ours_alone = class == KillClass::Planned || adopted || (policy.is_some() && at <= self.now);
        let begins = class == KillClass::Deadline
            || if ours_alone { status.turn.is_some() } else { self.has_passed(at - self.input.lead) };
        if status.started_at.is_none() && !begins {
            return match waits_for {
                Some(why) => idle(KillPhase::Waiting, &why),
                None if class == KillClass::Planned && self.member.spec.is_confined() => {
                    idle(KillPhase::DryRun, CONFINED)
                }
                None if class == KillClass::Planned && policy.is_none() => {
                    idle(KillPhase::DryRun, "the policy is a dry run, so nothing is done")
                }
                None if at <= self.now => (status.phase, status.message.clone(), None),
                None => idle(KillPhase::Scheduled, ""),
            };
        }
        status.started_at.get_or_insert(self.now);
        let needs_room = status.turn.as_ref().is_some_and(|turn| !turn.room_found);
        let early = if needs_room { KillPhase::MakingRoom } else { KillPhase::FailingOver };
        if !node.cordoned && self.doom(kill, node).is_none() {
            let trouble = self.memo(&Subject::Cordon(node.name.clone())).trouble;
            return trouble
                .map_or(idle(early, "cordoning the node"), |trouble| (KillPhase::Blocked, trouble.message, None));
        }
        if let (Some(turn), Some(policy), true) = (&mut status.turn, policy, needs_room) {
            match self.make_room(kill, node, policy) {
                Some(state) => return state,
                None => turn.room_found = true,
            }
        }
        let drainer = policy.filter(|_| class == KillClass::Deadline || status.turn.is_some());
        if let Some(state) = self.drain(kill, node, drainer) {
            status.drained_at = None;
            return state;
        }

        let drained_at = *status.drained_at.get_or_insert(self.now);
        let terminate = match drainer.map(|policy| &policy.spec.terminate) {
            _ if self.member.spec.is_confined() => {
                return idle(KillPhase::Drained, &format!("waiting for the node to die; {CONFINED}"));
            }
            _ if class == KillClass::Deadline => return idle(KillPhase::Drained, "waiting for the node to die"),
            None if waits_for.is_some() => return (KillPhase::Waiting, waits_for.unwrap_or_default(), None),
            Some(terminate) if terminate.type_ != TerminateType::None => terminate,
            _ => return idle(KillPhase::Drained, "waiting for something else to end the node"),
        };
        if node.attached_volumes > 0 && !self.has_passed(drained_at + VOLUME_PATIENCE) {
            return idle(KillPhase::Drained, "waiting for its volumes to detach");
        }
        if self.memo(&Subject::Work(kill.name.clone())).empty_at.is_none_or(|at| self.now - at > FRESH) {
            let why = self.trouble(kill).unwrap_or("making sure that the node is empty".into());
            return (KillPhase::Drained, why, Some(Step::Recount(node.name.clone())));
        }
        let confirmed = terminate.type_ == TerminateType::DeleteNode;
        status.ending = Some(Ending { terminate: terminate.clone(), machine: node.machine.clone(), confirmed });
        idle(KillPhase::Terminating, "ending the machine")
    }

    pub(super) fn trouble(&self, kill: &Kill) -> Option<String> {
        self.memo(&Subject::Work(kill.name.clone())).trouble.map(|trouble| trouble.message)
    }

    /// The VM goes before its Node, or a failed call would leave nothing to retry from.
    fn end_machine(&self, kill: &Arc<Kill>, status: &mut KillStatus) -> State {
        let ended = self.memo(&Subject::Work(kill.name.clone())).machine_ended;
        status.ending.iter_mut().for_each(|ending| ending.confirmed = ended);
        (
            KillPhase::Terminating,
            self.trouble(kill).unwrap_or("ending the machine".into()),
            Some(Step::EndMachine(kill.clone())),
        )
    }

    fn after_death(&self, kill: &Kill, status: &mut KillStatus) -> State {
        let node = &kill.spec.node;
        if kill.instance().is_none() {
            return (KillPhase::Cancelled, format!("{} has no node {node}", self.member.name), None);
        }
        status.gone_at.get_or_insert(self.now);
        let short = |turn: &Turn| {
            self.input.policies.iter().any(|it| it.name == turn.policy && self.pool_size(it) < turn.pool_size)
        };
        match &status.turn {
            Some(turn) if short(turn) => {
                let why = format!(
                    "planned kills pause until {} nodes are in service again; delete this kill to go on without",
                    turn.pool_size
                );
                (KillPhase::AwaitingReplacement, why, None)
            }
            _ if status.drained_at.is_some() => (KillPhase::Completed, "the node is gone".into(), None),
            _ => (KillPhase::Completed, "the node went before it was drained".into(), None),
        }
    }
}

fn report(kill: &Arc<Kill>, mut status: KillStatus, now: Time) -> Option<(Subject, Step)> {
    let ready = match status.phase {
        KillPhase::Cancelled => Verdict::no("Cancelled", &status.message),
        _ if status.drained_at.or(status.gone_at).is_some() => {
            Verdict::yes("Drained", "nothing more has to leave the node")
        }
        _ => Verdict::no("Waiting", &status.message),
    };
    status.conditions = vec![ready.dated("Ready", &kill.status.conditions, kill.generation, now)];
    status.observed_generation = kill.generation;
    status.finished_at = status.phase.is_finished().then_some(now);
    (status != kill.status).then(|| (Subject::Record(kill.name.clone()), Step::Status(kill.clone(), Box::new(status))))
}

/// The status writes that report the `decode_error` of each kill that has one. Such a kill takes no other step.
pub(super) fn report_undecodable_kills(input: &KillInput) -> Vec<(Subject, Step)> {
    let report_kill = |kill: &Arc<Kill>| {
        let error = kill.decode_error.as_ref()?;
        let conditions = error.build_conditions(&["Ready"], &kill.status.conditions, kill.generation, input.now);
        let status = KillStatus { conditions, ..kill.status.clone() };
        (status != kill.status)
            .then(|| (Subject::Record(kill.name.clone()), Step::Status(kill.clone(), Box::new(status))))
    };
    input.kills.values().filter_map(report_kill).collect()
}

/// Nothing is known of the nodes, so the kills stay as they are, and those that are due say why.
pub(super) fn without_member(input: &KillInput) -> KillPlan {
    let mut plan = KillPlan::default();
    plan.steps.extend(report_undecodable_kills(input));
    let Some(why) = &input.blindness else { return plan };
    for kill in input.kills.values().filter(|kill| kill.decode_error.is_none()) {
        if input.now > kill.status.finished_at.unwrap_or(kill.spec.at) + HISTORY_AGE
            && kill.status.ending.as_ref().is_none_or(|it| it.confirmed)
        {
            plan.steps.insert(Subject::Record(kill.name.clone()), Step::Delete(kill.clone()));
        } else if kill.is_open() && (kill.spec.at <= input.now + input.lead || kill.status.conditions.is_empty()) {
            plan.steps.extend(report(
                kill,
                KillStatus { message: format!("{} {why}", input.name), ..kill.status.clone() },
                input.now,
            ));
        }
    }
    plan
}

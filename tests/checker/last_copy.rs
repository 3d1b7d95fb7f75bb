//! Promise 1: the last working copy is never removed, by a delete, a lower count or an eviction.

use super::{
    Action, BLIND_SPOT, Checker, Fault, Moment, Promise, Verdict, Write,
    application::{Application, State, serves, shed},
    faults::HUB,
};
use lifeboat::api::{Move, PurgeMode};
use std::time::Duration;

impl Checker {
    pub(super) fn check_last_copy(&self, application: &Application, write: &Write) -> Verdict {
        let states = application.between(self.hub_horizon(write.sent), write.sent);
        if application.between(self.hub_horizon(write.sent), self.now).iter().any(|state| state.binding.deleting) {
            return Ok(());
        }
        match &write.action {
            Action::Delete(_) => self.check_removal(application, write, states, None),
            Action::Apply(_, Some(count)) => self.check_removal(application, write, states, Some(*count)),
            Action::Evict(uid) | Action::DeletePod(uid) => self.check_eviction(application, write, states, uid),
            _ => Ok(()),
        }
    }

    /// The pods on the member that serve, or that a controller which looked just before `sent` saw serving.
    ///
    /// Excuse: a pod that a fault took after that look, or whose death its own API server had not noticed.
    pub(super) fn believed(&self, application: &Application, member: &str, sent: Moment) -> i32 {
        let looked = self.faults.reach_back(member, &[Fault::Unnoticed], sent);
        let deleted = |uid: &String| application.pods.get(uid).is_some_and(|pod| pod.grace_seconds.is_some());
        let counts = |until: Moment, lost: bool| lost && until >= looked;
        application.count_stints(member, |it| it.until.is_none_or(|until| counts(until, it.lost) && !deleted(&it.uid)))
    }

    fn check_removal(&self, application: &Application, write: &Write, states: &[State], left: Option<i32>) -> Verdict {
        let (id, from) = (&application.id, &write.member);
        let (had, keeps) = (application.wanted(from).unwrap_or(0), left.unwrap_or(0));
        // Whether the source's pods are ready makes no difference: they may be again in a moment.
        if had <= keeps {
            return Ok(());
        }
        // Replicas that a user took away, and extra ones, need no replacement.
        let unsettled = application.unsettled(self.hub_horizon(write.sent), write.sent);
        let copies = unsettled.iter().filter_map(|state| state.binding.record.copy(from));
        let extra = copies.flat_map(|copy| copy.extra.values().copied()).max().unwrap_or(0).max(0);
        if left.is_some() && had - keeps <= shed(unsettled) + extra {
            return Ok(());
        }
        if moves_from(states, from).any(|it| it.purge_mode == PurgeMode::Immediately)
            || states.iter().any(|state| state.wish.exclusive)
        {
            return if left.is_none() { self.check_somewhere_to_go(application, write, states) } else { Ok(()) };
        }

        let needed = application
            .between(self.hub_horizon(write.sent), self.now)
            .iter()
            .map(|state| state.wish.total)
            .min()
            .unwrap_or(0);
        let (mut serving, mut seen) = (keeps, keeps);
        for (member, placed) in application.placed.iter().filter(|(member, _)| *member != from) {
            // Excuse: a pod that had to leave a doomed node when the write could no longer be called back.
            let mut known = moves_from(&states[states.len().saturating_sub(1)..], member);
            let foreseen =
                known.any(|it| it.node.is_some() && it.steps.removal_at.is_some() && it.steps.gone_at.is_none());
            let fled = application.count_stints(member, |it| {
                !foreseen && !it.lost && it.until > Some(write.sent) && self.was_doomed(member, &it.node)
            });
            let count = (self.believed(application, member, write.sent) + fled).min(placed.wanted.unwrap_or(0));
            serving += count;
            // While the write was held up, replicas may have moved to a member that has come back.
            let unseen = self.was_unseen(member, write.sent) && self.was_unseen(member, self.now);
            seen += if unseen { 0 } else { count };
        }
        let what = |count, how| format!("{id} went from {had} to {keeps} on {from}, with {count} of {needed} {how}");
        Promise::LastCopy.requires(serving >= needed, || what(serving, "serving"))?;
        Promise::UnknownIsUnknown.requires(seen >= needed, || what(seen, "on members that could be seen"))
    }

    fn check_somewhere_to_go(&self, application: &Application, write: &Write, states: &[State]) -> Verdict {
        // Whatever runs on a member that was fenced is an overlap, so it goes in any case.
        let fenced = application.placed.get(&write.member).is_some_and(|placed| placed.fenced);
        let mut targets = states.iter().flat_map(|state| state.binding.record.active());
        let refuses_pods = |member: &str| {
            self.faults.throughout(member, &[Fault::RefusingPods], write.sent.saturating_sub(BLIND_SPOT), write.sent)
        };
        let found = targets.any(|copy| {
            let can_run = copy.replicas <= application.wanted(&copy.name).unwrap_or(0) || !refuses_pods(&copy.name);
            copy.name != write.member && !self.was_unseen(&copy.name, write.sent) && can_run
        });
        Promise::LastCopy.requires(found || fenced, || {
            format!("{} was removed from {} with nowhere to go", application.id, write.member)
        })
    }

    /// Under Immediately, an application whose replacement never serves must return to the source that could run it.
    pub(super) fn check_return_to_source(&self, application: &Application) -> Verdict {
        let Some((state, (source, removed_at))) = application.current().zip(application.last_source.as_ref()) else {
            return Ok(());
        };
        let (wish, record) = (&state.wish, &state.binding.record);
        let has_served = application.stints.iter().any(|stint| stint.from > *removed_at || stint.until.is_none());
        if !application.exists || state.binding.deleting || !wish.exclusive || wish.total == 0 || has_served {
            return Ok(());
        }
        // The source is known only from the record of its move, which a restore or a new binding lacks.
        let is_record_intact = application.restored < Some(*removed_at)
            && application
                .between(*removed_at, self.now)
                .iter()
                .all(|state| !state.binding.deleting && state.wish.exclusive);
        let could_run = [Fault::Unfit, Fault::Fenced, Fault::NodesDown, Fault::Refusing]
            .iter()
            .all(|fault| !self.faults.at_some_time(source, fault, *removed_at, self.now));
        let sites = record.clusters.iter().map(|copy| copy.name.as_str()).chain([source.as_str(), HUB]);
        let Some(well_since) = sites.map(|site| self.faults.well_since(site)).collect::<Option<Vec<_>>>() else {
            return Ok(());
        };
        let failover = &state.binding.spec.directives.failover;
        let startup_seconds =
            failover.application.as_ref().map_or(0, |terms| terms.startup_seconds + terms.cooldown_seconds);
        let attempt = Duration::from_secs(failover.replacement_timeout_seconds.max(startup_seconds) as u64 + 60);
        let since = well_since.into_iter().chain([*removed_at, application.edited]).max().unwrap_or_default();
        let is_overdue = self.now > since + attempt * self.members.len() as u32;
        Promise::LastCopy.requires(!(is_overdue && is_record_intact && could_run), || {
            format!(
                "{} has had no pod that serves since it left {source} at {removed_at:?}, and has not gone back",
                application.id
            )
        })
    }

    fn check_eviction(&self, application: &Application, write: &Write, states: &[State], uid: &str) -> Verdict {
        let (id, member) = (&application.id, &write.member);
        let Some(pod) = application.pods.get(uid).filter(|pod| serves(pod)) else { return Ok(()) };
        // Excuse: a pod that got ready after the controller last looked.
        let looked = self.faults.reach_back(member, &[Fault::Lagging], write.sent);
        if application.count_stints(member, |it| it.uid == uid && it.until.is_none() && it.from < looked) == 0
            || moves_from(states, member).any(|it| it.node.is_some() && it.purge_mode == PurgeMode::Immediately)
        {
            return Ok(());
        }
        // Excuse: an eviction that was held up on its way until the count had changed.
        if self.is_straggler(write) && application.placed.get(member).is_some_and(|placed| placed.written > write.sent)
        {
            return Ok(());
        }
        if states.iter().any(|state| !state.wish.surges) {
            return Promise::LastCopy.requires(self.was_doomed(member, &pod.node), || {
                format!("{id} cannot run an extra replica, and lost one on {}, which is not doomed", pod.node)
            });
        }
        // A sibling that was broken before the move, or broke during it, is not the move's to replace.
        let local = |state: &&State| moves_from(std::slice::from_ref(state), member).any(|it| it.node.is_some());
        let history = application.between(Moment::ZERO, write.sent).iter().rev();
        let began = history.skip_while(|it| !local(it)).take_while(local).last().map_or(write.sent, |it| it.at);
        let sound = application.count_stints(member, |it| it.from <= began && it.until.is_none_or(|at| at > began))
            - application.count_stints(member, |it| it.from <= began && it.lost && it.until > Some(began));
        let assigned = states.iter().filter_map(|state| Some(state.binding.record.copy(member)?.replicas)).min();
        let (needed, left) =
            (sound.max(1).min(assigned.unwrap_or(0)), self.believed(application, member, write.sent) - 1);
        Promise::LastCopy.requires(left >= needed, || {
            format!("pod {uid} of {id} was evicted from {}, which leaves {left} of {needed} on {member}", pod.node)
        })
    }

    /// A copy does not work without what its pods use.
    pub(super) fn check_dependants(&self, write: &Write) -> Verdict {
        let Action::Delete(key) = &write.action else { return Ok(()) };
        // Excuse: no precondition can name a user that arrives while the delete is on its way.
        let looked = write.sent.saturating_sub(BLIND_SPOT);
        let user = self.applications.values().filter(|it| *it.id.namespace == write.namespace).find(|it| {
            it.current().is_some_and(|state| state.wish.uses.contains(key))
                && it
                    .placed
                    .get(&write.member)
                    .is_some_and(|it| it.wanted.is_some() && it.created < looked && !it.straggler)
        });
        Promise::LastCopy.requires(user.is_none(), || {
            format!("{key} was deleted on {}, where {} uses it", write.member, user.unwrap().id)
        })
    }
}

pub(super) fn moves_from<'a>(states: &'a [State], member: &'a str) -> impl Iterator<Item = &'a Move> {
    states
        .iter()
        .flat_map(|state| &state.binding.record.moves)
        .filter(move |it| it.from == member && it.outcome.is_none())
}

//! Promise 6: the hub knows of a copy before it is made, of a removal before it is sent, and of both until it is gone.

use super::{
    Action, Checker, Promise, Verdict, Write,
    application::{Application, State},
    last_copy::moves_from,
};
use lifeboat::api::Record;

impl Checker {
    pub(super) fn check_recorded(&self, write: &Write) -> Verdict {
        let (Action::Apply(key, _) | Action::Delete(key)) = &write.action else { return Ok(()) };
        let horizon = self.hub_horizon(write.sent);
        let neighbours = self.applications.values().filter(|it| *it.id.namespace == write.namespace);
        let mut states = neighbours.flat_map(|it| it.between(horizon, write.sent));
        let recorded =
            states.any(|it| it.binding.record.copy(&write.member).is_some_and(|it| it.objects.contains(key)));
        Promise::HubKnowsFirst
            .requires(recorded, || format!("{:?} was sent to {}, and no record lists it", write.action, write.member))
    }

    pub(super) fn check_removal_recorded(&self, application: &Application, write: &Write) -> Verdict {
        let (member, states) = (&write.member, application.between(self.hub_horizon(write.sent), write.sent));
        let mut removals = moves_from(states, member).filter(|it| it.steps.removal_at.is_some());
        let recorded = match &write.action {
            Action::Delete(_) => states.iter().any(|it| it.binding.deleting) || removals.any(|it| it.node.is_none()),
            Action::Evict(uid) | Action::DeletePod(uid) => removals.any(|it| it.pods.contains_key(uid)),
            Action::Apply(key, Some(count)) => {
                let allows = |state: &State| {
                    let Some(copy) = state.binding.record.copy(member) else { return false };
                    let (granted, extra) = (copy.granted_replicas, copy.extra.get(key).copied().unwrap_or(0));
                    // An old copy's extra replicas go before the record lets go of them.
                    granted.is_some_and(|it| *count == (it + extra).max(0) || (*count == it && !copy.is_active()))
                };
                application.wanted(member) == Some(*count) || states.iter().any(allows)
            }
            _ => true,
        };
        Promise::HubKnowsFirst.requires(recorded, || {
            format!("{:?} was sent to {member} before the record of {} allowed it", write.action, application.id)
        })
    }

    pub(super) fn check_forgetting(&self, application: &Application, record: &Record) -> Verdict {
        let old = application.current().into_iter().flat_map(|state| &state.binding.record.clusters);
        for copy in old.filter(|copy| record.copy(&copy.name).is_none()) {
            let member = &copy.name;
            let Some(placed) = application.placed.get(member) else { continue };
            let remains = placed.wanted > Some(0) || application.running(member) > 0;
            // Excuse: a create that landed after the pods were counted. It is found by its marks and recorded again.
            // So is a copy that the hub lost in a restore.
            let lost = copy.granted_replicas.is_none() && application.restored >= Some(placed.created);
            let excused = placed.straggler || lost || !self.members.contains_key(member);
            Promise::HubKnowsFirst.requires(!remains || excused, || {
                format!("the record of {} let go of the copy on {member}, which is not gone", application.id)
            })?;
        }
        Ok(())
    }
}

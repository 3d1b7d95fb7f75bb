//! Promise 4: only what is ours is touched, and no data is deleted.

use super::{Action, Checker, Fault, Moment, Promise, Verdict, Write};
use lifeboat::{api::ObjectKey, workload::kind};

impl Checker {
    pub(super) fn check_ownership(&self, write: &Write) -> Verdict {
        let (member, action) = (&write.member, &write.action);
        let allowed = match action {
            Action::Apply(key, _) | Action::Delete(key) | Action::Annotate(key) => {
                !self.foreign.contains(&(member.clone(), write.namespace.clone(), key.clone()))
            }
            Action::Evict(uid) | Action::DeletePod(uid) => {
                self.pods.get(uid).is_none_or(|pod| pod.binding.is_some() || self.was_doomed(member, &pod.node))
            }
            Action::Cordon(node) => self.was_doomed(member, node),
        };
        Promise::OnlyOurs.requires(allowed, || format!("{action:?} on {member} touched what is not ours"))
    }

    /// A notice that was withdrawn counts, because what it set off may still be on its way.
    pub(super) fn was_doomed(&self, member: &str, node: &str) -> bool {
        self.faults.at_some_time(member, &Fault::Doomed(node.into()), Moment::ZERO, self.now)
    }
}

pub(super) fn erased(member: &str, key: &ObjectKey) -> Verdict {
    Promise::OnlyOurs
        .requires(![kind::CLAIM, "Namespace"].contains(&key.kind()), || format!("{key} on {member} was deleted"))
}

//! Promise 2: under Immediately, pods never outnumber the assigned replicas.

use super::{
    BLIND_SPOT, Checker, Fault, LATE_WRITES, Pod, Promise, Verdict, Write,
    application::{Application, shed},
};

impl Checker {
    pub(super) fn check_overlap(&self, application: &Application, started: &Pod) -> Verdict {
        let sent = application.placed.get(&started.member).map_or(self.now, |placed| placed.sent);
        let states = application.unsettled(self.hub_horizon(sent), self.now);
        let Some(current) = states.last().filter(|_| states.iter().all(|state| state.wish.exclusive)) else {
            return Ok(());
        };
        // Excuse: a fenced member's kubelets may start old pods again, and nothing can stop a create that was delayed.
        let counts = |pod: &&Pod| {
            let excused = application.placed.get(&pod.member).is_some_and(|placed| placed.fenced || placed.straggler);
            let forgotten = self.is_misremembered(application, &pod.member);
            !excused && !self.is_fenced(&pod.member) && !forgotten
        };
        let running = application.pods.values().filter(counts).count() as i32;
        // The pods from before a user's scale-down are not a replacement's overlap.
        let total = if current.wish.duplicated { current.binding.record.replicas } else { current.wish.total };
        let limit = total + shed(states);
        Promise::NoOverlap.requires(running <= limit || !counts(&started), || {
            format!("{running} pods of {} run, for {limit}, since one started on {}", application.id, started.member)
        })
    }

    /// Excuse: a backup that grants an unreachable member too little looks like a restart, which must not wait for it.
    fn is_misremembered(&self, application: &Application, member: &str) -> bool {
        let Some((at, placed)) = application.restored.zip(application.placed.get(member)) else { return false };
        let states = application.between(at, at);
        let Some(backup) = states.last() else { return false };
        let granted = backup.binding.record.copy(member).and_then(|copy| copy.granted_replicas);
        let grants_less = granted.is_some_and(|granted| Some(granted) < placed.wanted);
        let unseen = |fault| self.faults.at_some_time(member, fault, at, at + BLIND_SPOT);
        placed.written <= at && grants_less && [Fault::Away, Fault::Denied].iter().any(unseen)
    }

    /// Whether the write was still on its way well after its member was answering.
    pub(super) fn is_straggler(&self, write: &Write) -> bool {
        let waited_from = self.now.saturating_sub(LATE_WRITES);
        write.sent < waited_from && self.faults.at_some_time(&write.member, &Fault::Lagging, self.now, self.now)
    }
}

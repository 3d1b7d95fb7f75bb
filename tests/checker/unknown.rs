//! Promise 3: what cannot be seen is neither ready nor gone. `last_copy` holds the part about deletes.

use super::{BLIND_SPOT, Checker, Fault, Moment, Promise, Verdict, application::Application};
use lifeboat::api::{Condition, Record, Truth};

const BLINDING: [Fault; 2] = [Fault::Away, Fault::Denied];

impl Checker {
    /// Whether the member could not be read in the blind spot before `moment`.
    pub(super) fn was_unseen(&self, member: &str, moment: Moment) -> bool {
        self.faults.throughout(member, &BLINDING, moment.saturating_sub(BLIND_SPOT), moment)
    }

    /// Whether a record that is stored now was made when the member's failure should have been known.
    fn was_known_lost(&self, member: &str) -> bool {
        let from = self.hub_horizon(self.now).saturating_sub(self.failure_threshold);
        self.faults.throughout(member, &BLINDING, from, self.now)
    }

    /// Judges what a new record asserts.
    pub(super) fn check_claims(&self, application: &Application, record: &Record) -> Verdict {
        let Some(old) = application.current().map(|it| &*it.binding.record).filter(|old| *old != record) else {
            return Ok(());
        };
        let id = &application.id;
        for copy in &record.clusters {
            let member = &copy.name;
            let claimed = if is_ready(record) && copy.is_active() { copy.replicas } else { copy.ready_replicas };
            if claimed == 0 {
                continue;
            }
            Promise::UnknownIsUnknown.requires(!self.was_known_lost(member), || {
                format!("{id} counts {claimed} replicas as ready on {member}, which cannot be seen")
            })?;
            // Excuse: a watch that is behind looks like one with no news. Status may believe it, and a delete may not.
            let stale = [Fault::Away, Fault::Lagging, Fault::Unnoticed];
            let looked = self.faults.reach_back(member, &stale, self.hub_horizon(self.now));
            let served = application.count_stints(member, |it| it.until.is_none_or(|until| until >= looked));
            Promise::UnknownIsUnknown.requires(served >= claimed, || {
                format!("{id} counts {claimed} replicas as ready on {member}, where {served} have served")
            })?;
        }
        for open in record.open_moves().filter(|it| it.steps.gone_at.is_some() && it.replicas > 0) {
            let news = old.open_moves().any(|it| it.from == open.from && it.steps.gone_at.is_none());
            let placed = application.wanted(&open.from).is_some() || application.running(&open.from) > 0;
            Promise::UnknownIsUnknown.requires(!(news && placed && self.was_known_lost(&open.from)), || {
                format!("{id} counts its pods on {} as gone, which cannot be seen", open.from)
            })?;
        }
        Ok(())
    }
}

pub(super) fn is_ready(record: &Record) -> bool {
    Condition::find(&record.conditions, "Ready").is_some_and(|ready| ready.status == Truth::True)
}

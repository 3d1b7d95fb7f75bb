//! Returns replicas to the members that the placement prefers, once those have been usable for long enough.

use super::{
    Member, Planner,
    candidates::Standing,
    offer::{Offer, Purpose, Request},
    seconds,
};
use crate::{
    api::Reason,
    workload::{Bundle, Strategy},
};

impl<'a> Planner<'a> {
    pub(super) fn fail_back(&mut self, bundle: &Bundle) {
        let Some(failback) =
            self.failover.failback.as_ref().filter(|_| !self.is_pinned(bundle) && self.unscheduled.is_none())
        else {
            return self.record.returning.clear();
        };
        let mut allowed = self.input.fleet.members.values().filter(|member| self.group_of(member).is_some());
        // A blip or a restart neither stops the clocks nor starts a move.
        if allowed.any(|member| matches!(self.standing(bundle, member), Standing::Pending(_))) {
            return;
        }
        let Some((offer, gainers)) = self.way_back(bundle) else { return self.record.returning.clear() };
        self.record.returning = gainers
            .into_iter()
            .map(|name| (name.clone(), *self.record.returning.get(&name).unwrap_or(&self.now)))
            .collect();
        let due = self.record.returning.values().max().map(|since| *since + seconds(failback.after_seconds));
        let settled = self.record.open_moves().all(|open| open.steps.ready_at.is_some());
        if due.is_some_and(|due| self.has_passed(due)) && settled {
            self.record.returning.clear();
            self.accept(bundle, offer, Reason::Failback);
        }
    }

    /// The preferred placement and the members that it gives more, if all of them may have it.
    fn way_back(&self, bundle: &Bundle) -> Option<(Offer, Vec<String>)> {
        let (present, displaced) = (self.shares(), &self.record.displaced);
        let mut request = Request { total: bundle.total(), ..Request::new(Purpose::Place, present.clone(), 0) };
        for (name, replicas) in displaced {
            if !self.member(name).is_some_and(|member| self.welcomes(bundle, member)) {
                continue;
            }
            let share = request.kept.entry(name.clone()).or_default();
            *share = share.saturating_add(*replicas).min(bundle.total());
            request.favoured.push(name.clone());
        }
        let welcome = |member: &Member| self.welcomes(bundle, member);
        request.capped = present.keys().filter(|name| !self.member(name).is_some_and(welcome)).cloned().collect();
        let standing = |member: &Member| match self.holds(&member.name) || welcome(member) {
            true => Standing::Usable,
            false => Standing::Rejected(String::new()),
        };
        let offer = self.first_offer(bundle, standing, &request).ok()?;
        let gains = offer.shares.iter().filter(|(name, share)| present.get(*name) < Some(share));
        let gainers = gains.map(|(name, share)| {
            let member = self.member(name)?;
            let needed = if bundle.strategy == Strategy::Divided { *share } else { 1 };
            // Under Immediately what serves goes first, and nothing calls for that risk.
            (!self.is_exclusive() || self.room_on(bundle, member) >= needed).then(|| name.clone())
        });
        let gainers: Vec<_> = gainers.collect::<Option<_>>()?;
        (!gainers.is_empty()).then_some((offer, gainers))
    }

    fn welcomes(&self, bundle: &Bundle, member: &Member) -> bool {
        let emptied = self.record.vacated.contains(&member.name) && !self.record.displaced.contains_key(&member.name);
        let failed = self.record.setbacks.iter().any(|it| it.member == member.name && it.edition == bundle.edition);
        // The replicas would find no room on their return, and leave again at once.
        let full = self.record.open_moves().any(|it| it.from == member.name && it.reason == Reason::NodePreemption);
        !emptied && !failed && !full && self.standing(bundle, member) == Standing::Usable
    }

    /// Notes what is to return to a member, which is not what it held in another's place.
    pub(super) fn note_displacement(&mut self, bundle: &Bundle, member: &str, count: i32) {
        let displaced = &self.record.displaced;
        let loans =
            self.record.open_moves().filter(|it| displaced.contains_key(&it.from)).filter_map(|it| it.to.get(member));
        let own = count - loans.sum::<i32>();
        if own > 0 && (bundle.strategy != Strategy::Single || displaced.is_empty()) {
            *self.record.displaced.entry(member.into()).or_default() += own;
        }
    }

    /// Why an old copy that could go is kept.
    pub(super) fn kept_for_failback(&self, member: &str) -> Option<String> {
        let due = *self.record.returning.get(member)? + seconds(self.failover.failback.as_ref()?.after_seconds);
        Some(format!("the copy on {member} is kept for the failback at {}", due.format("%FT%TZ")))
    }
}

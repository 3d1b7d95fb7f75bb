//! Decides how many replicas each member is assigned. Nothing starts or stops here: see `grant` and `purge`.

use super::{
    Member, Planner, Shares,
    candidates::{Group, Standing},
    offer::{Offer, Purpose, Request},
    tally,
    volumes::describe_claim_holders,
};
use crate::{
    api::{Copy, Move, Phase, Reason, SpreadConstraint},
    workload::{Bundle, Strategy},
};

const PINNED: &str = "the binding has persistent volumes, whose data cannot move: \
    set spec.failover.volumes to Recreate to move it with new, empty ones";

impl<'a> Planner<'a> {
    pub(super) fn assign(&mut self, bundle: &Bundle) {
        if self.directives.suspension.as_ref().is_some_and(|suspension| suspension.scheduling) {
            let why = "scheduling is suspended: see spec.suspension";
            let blocked = self.record.open_moves().filter(|open| !open.is_scheduled());
            self.waits.extend(blocked.map(|open| (open.from.clone(), (Phase::Blocked, why.into()))));
            self.unscheduled = Some(why.into());
            if bundle.strategy != Strategy::Divided {
                self.rescale_copies(bundle);
            }
            return self.retire_surplus();
        }
        self.drop_unusable_targets(bundle);
        let asked_at = self.input.binding.application.reschedule_triggered_at;
        let afresh = asked_at.is_some() && asked_at != self.record.rescheduled_at;
        let is_requested = afresh || self.record.placement_digest != bundle.placement_digest;
        if is_requested || self.record.active().next().is_none() {
            // An edit or a rebalance that can be followed tries every member again.
            let failed_targets = is_requested.then(|| std::mem::take(&mut self.record.failed_targets));
            self.unscheduled = self.place(bundle, if afresh { Purpose::Afresh } else { Purpose::Place }).err();
            if let Some(failed_targets) = failed_targets.filter(|_| self.unscheduled.is_some()) {
                self.record.failed_targets = failed_targets;
            }
        }
        match bundle.strategy {
            // Old shares must not be cut to fit a placement that cannot be followed.
            Strategy::Divided if self.unscheduled.is_some() => {}
            Strategy::Divided => self.rescale_shares(bundle),
            Strategy::Single | Strategy::Duplicated => self.rescale_copies(bundle),
        }
        for index in self.open_positions() {
            let open = self.record.moves[index].clone();
            if open.outcome.is_none()
                && !open.is_scheduled()
                && let Err(why) = self.relocate(bundle, index)
            {
                self.waits.insert(open.from, (Phase::Blocked, why));
            }
        }
        let is_full =
            |it: &SpreadConstraint| it.is_by_member() && (1..=tally(self.record.active())).contains(&it.max_groups);
        if bundle.strategy == Strategy::Duplicated
            && self.unscheduled.is_none()
            && !self.placement().spread_constraints.iter().any(is_full)
        {
            let request = Request::new(Purpose::Scale, self.shares(), 0);
            if let Ok((offer, _)) = self.offer(bundle, &self.growth_candidates(bundle), &request) {
                self.commit(bundle, offer.shares, Reason::PlacementChange);
            }
        }
        self.fail_back(bundle);
        self.retire_surplus();
    }

    pub(super) fn shares(&self) -> Shares {
        self.record.active().map(|copy| (copy.name.clone(), copy.replicas)).collect()
    }

    pub(super) fn holds(&self, member: &str) -> bool {
        self.record.copy(member).is_some_and(Copy::is_active)
    }

    pub(super) fn accept(&mut self, bundle: &Bundle, offer: Offer, reason: Reason) {
        self.record.affinity_name = offer.group;
        self.commit(bundle, offer.shares, reason);
    }

    /// A first placement, or one that an edit or a rebalance asks for.
    fn place(&mut self, bundle: &Bundle, purpose: Purpose) -> Result<(), String> {
        let spread = &self.placement().spread_constraints;
        let claim_holders = self.list_claim_holders(bundle);
        let standing = |member: &Member| match self.standing(bundle, member) {
            _ if !claim_holders.is_empty() && !claim_holders.contains(&member.name.as_str()) => {
                Standing::Rejected(format!("{} has none of them", member.name))
            }
            ungrouped if spread.iter().any(|it| member.group_under(it).is_none()) => ungrouped,
            _ if self.holds(&member.name) && !self.is_blocked(&member.name) => Standing::Usable,
            // The user should hear of a conflict, not find the application on its backup.
            Standing::LastResort(_) if self.record.moves.is_empty() => Standing::Usable,
            standing => standing,
        };
        let kept = if purpose == Purpose::Afresh { Shares::new() } else { self.shares() };
        let request = Request { total: bundle.total(), ..Request::new(purpose, kept, 0) };
        let offer = self.first_of(standing, |mut group| {
            // A blip must not skew the shares for good. If it is more than that, the share is given away again.
            if self.goes_by_room(bundle) && !group.pending.is_empty() {
                group.usable.clear();
            } else if bundle.strategy == Strategy::Divided {
                group.usable.append(&mut group.pending);
            }
            self.offer(bundle, &group, &request)
        });
        let offer = match offer {
            Ok(offer) if claim_holders.iter().all(|holder| offer.shares.contains_key(*holder)) => offer,
            Err(cause) if claim_holders.is_empty() => return Err(cause),
            Err(cause) => return Err(describe_claim_holders(&claim_holders, &cause)),
            Ok(_) => {
                let cause = "it is unknown which are current: name only that member in spec.placement, or delete the other claims";
                return Err(describe_claim_holders(&claim_holders, cause));
            }
        };
        let loses =
            |copy: &Copy| copy.granted_replicas.is_some() && offer.shares.get(&copy.name) < Some(&copy.replicas);
        if self.is_pinned(bundle) && self.record.active().any(loses) {
            return Err(PINNED.into());
        }
        self.record.placement_digest = bundle.placement_digest.clone();
        self.record.rescheduled_at = self.input.binding.application.reschedule_triggered_at;
        self.record.vacated.clear();
        self.record.displaced.clear();
        self.accept(bundle, offer, Reason::PlacementChange);
        Ok(())
    }

    /// Finds a place for what a move takes off its source. Other members keep what they have.
    fn relocate(&mut self, bundle: &Bundle, index: usize) -> Result<(), String> {
        let open = self.record.moves[index].clone();
        let from = &open.from;
        let source = self.record.copy(from).ok_or("its copy is gone")?;
        if !open.is_requested() && self.trigger(source).is_none() {
            return Err(format!("waiting to hear from {from}"));
        }
        if self.is_pinned(bundle) {
            return Err(PINNED.into());
        }
        let (held, ails) = (source.replicas, open.reason == Reason::ApplicationFailure);
        let (mut count, mut offer) = (open.terms.replicas.unwrap_or(held).min(held), Err(String::new()));
        if ails {
            self.may_try_elsewhere(bundle)?;
            // The stuck replicas alone, unless the constraints keep them with the others.
            let stuck = self.stuck_replicas(bundle, source);
            offer = stuck.map_or(offer, |stuck| self.refuge(bundle, &open, held, stuck));
            count = stuck.filter(|_| offer.is_ok()).unwrap_or(held);
        }
        let offer = offer.or_else(|_| self.refuge(bundle, &open, held, count))?;
        if open.is_requested() && !offer.shares.contains_key(from) {
            self.record.vacated.insert(from.clone());
        }
        if ails {
            self.record.moves[index].terms.replicas = (count < held).then_some(count);
            self.note_setback(bundle, from);
        }
        let involuntary = !matches!(open.reason, Reason::Manual | Reason::PlacementChange);
        if involuntary && self.failover.failback.is_some() {
            self.note_displacement(bundle, from, count);
        }
        self.accept(bundle, offer, open.reason);
        Ok(())
    }

    /// The shares once `count` of the source's `held` replicas have gone elsewhere.
    fn refuge(&self, bundle: &Bundle, open: &Move, held: i32, count: i32) -> Result<Offer, String> {
        let from = &open.from;
        let mut shares = self.shares();
        match held - count {
            0 => shares.remove(from),
            rest => shares.insert(from.clone(), rest),
        };
        let standing = |member: &Member| match open.reason {
            Reason::NodePreemption => self.standing_for_room(bundle, member),
            Reason::ApplicationFailure if self.streak(bundle).any(|failed| failed == member.name) => {
                Standing::Rejected(format!("the application failed on {} too", member.name))
            }
            _ => self.standing(bundle, member),
        };
        let lost = matches!(open.reason, Reason::ApplicationFailure | Reason::NodePreemption)
            || self.is_fenced(from)
            || self.record.copy(from).is_some_and(|source| self.failed_at(source).is_some());
        let request = Request::new(if lost { Purpose::Rescue } else { Purpose::Move }, shares, count);
        let survivor = |name: &String| !self.is_blocked(name) && self.can_trust(name, []).is_ok();
        let may_thin = lost || self.placement().spread_constraints.iter().all(|it| it.min_groups <= 1);
        match self.first_offer(bundle, standing, &request) {
            Err(_) if bundle.strategy == Strategy::Duplicated && may_thin && request.kept.keys().any(survivor) => {
                Ok(Offer { group: self.record.affinity_name.clone(), shares: request.kept })
            }
            offer => offer.map_err(|why| format!("no other member can take it, so the copy on {from} stays: {why}")),
        }
    }

    /// Undoes a scheduled move that was cancelled. Its stand-ins retire once the source is ready.
    pub(super) fn take_back(&mut self, bundle: &Bundle, cancelled: &Move) {
        let mut shares = self.shares();
        let mut returned = 0;
        for (target, taken) in &cancelled.to {
            let Some(share) = shares.get_mut(target) else { continue };
            let back = if bundle.strategy == Strategy::Divided { *taken.min(share) } else { *share };
            (*share, returned) = (*share - back, returned + back);
            if *share == 0 {
                shares.remove(target);
            }
        }
        match bundle.strategy {
            Strategy::Divided => *shares.entry(cancelled.from.clone()).or_default() += returned,
            strategy => {
                shares.retain(|_, _| strategy == Strategy::Duplicated);
                shares.insert(cancelled.from.clone(), cancelled.replicas);
            }
        }
        if let Some(group) = self.member(&cancelled.from).and_then(|member| self.group_of(member)) {
            self.record.affinity_name = group.into();
        }
        self.commit(bundle, shares, Reason::StandInRetired);
    }

    /// Gives up on targets that failed before anything was sent, or that refuse the copy while another would take it.
    fn drop_unusable_targets(&mut self, bundle: &Bundle) {
        for name in self.shares().into_keys() {
            // An earlier round may have changed it.
            let Some(copy) = self.record.copy(&name).filter(|copy| copy.is_active()).cloned() else { continue };
            let unstarted = copy.granted_replicas.is_none();
            let standing = self.member(&copy.name).map(|member| self.standing(bundle, member));
            if unstarted && matches!(standing, None | Some(Standing::Rejected(_))) {
                self.abandon(&copy.name);
            } else if (self.is_standing_in(&copy.name) || self.is_exclusive_target(&copy.name))
                && self.refusal_on(bundle, &copy.name).is_some()
            {
                self.redirect_replicas(bundle, &copy);
            }
        }
    }

    /// The members of the present group that may get more without a move.
    fn growth_candidates(&self, bundle: &Bundle) -> Group<'a> {
        let members =
            self.members_of(&self.record.affinity_name).filter(|member| match self.standing(bundle, member) {
                _ if self.record.vacated.contains(&member.name) => false,
                Standing::Usable => self.holds(&member.name) || self.streak(bundle).all(|failed| failed != member.name),
                Standing::Pending(_) => self.holds(&member.name),
                Standing::LastResort(_) | Standing::Rejected(_) => false,
            });
        self.group_with(&self.record.affinity_name, members)
    }

    fn rescale_copies(&mut self, bundle: &Bundle) {
        // These are the shares of an earlier placement. Making each whole would run the workload more than once.
        if bundle.strategy == Strategy::Single && self.record.active().count() > 1 {
            return;
        }
        for copy in self.record.clusters.iter_mut().filter(|copy| copy.is_active()) {
            let counts = bundle.manifests.iter().filter_map(|manifest| {
                let declared = bundle.replicas.or(manifest.replicas).filter(|_| manifest.replicas.is_some())?;
                Some(copy.autoscaled.get(&manifest.key).map_or(declared, |count| count.replicas))
            });
            copy.replicas = counts.fold(0, i32::saturating_add);
            copy.granted_replicas = copy.granted_replicas.map(|granted| granted.min(copy.replicas));
        }
    }

    fn rescale_shares(&mut self, bundle: &Bundle) {
        let before = self.shares();
        let missing = bundle.total() - before.values().sum::<i32>();
        if missing > 0 {
            let request = Request::new(Purpose::Scale, before.clone(), missing);
            let among = |group: Group<'a>| self.offer(bundle, &group, &request).map(|(offer, _)| offer);
            let holders =
                || self.group_with(&self.record.affinity_name, before.keys().filter_map(|name| self.member(name)));
            let offer = among(self.growth_candidates(bundle))
                .or_else(|_| self.first_offer(bundle, |member| self.standing(bundle, member), &request))
                .or_else(|_| among(holders()));
            offer.into_iter().for_each(|offer| self.commit(bundle, offer.shares, Reason::PlacementChange));
        } else if missing < 0 {
            self.shed_excess(bundle);
            if self.is_exclusive() {
                // They must be seen to go before they can start elsewhere, and a move is what keeps track of that.
                return;
            }
            // The user asked for fewer, so these need no replacement.
            for copy in &mut self.record.clusters {
                let shed = before.get(&copy.name).map_or(0, |share| share - copy.replicas);
                copy.granted_replicas =
                    copy.granted_replicas.map(|granted| (granted - shed).max(copy.replicas.min(granted)));
            }
        }
    }

    /// Lowers the shares until they add up to the total.
    pub(super) fn shed_excess(&mut self, bundle: &Bundle) {
        let shares = self.shares();
        let excess = shares.values().sum::<i32>() - bundle.total();
        let shares = self.fewer(bundle, shares, excess);
        for copy in &mut self.record.clusters {
            copy.replicas = shares.get(&copy.name).copied().unwrap_or(copy.replicas);
        }
    }

    /// Replicas above a copy's share go only through a move, which waits for the others.
    fn retire_surplus(&mut self) {
        for copy in self.record.active().cloned().collect::<Vec<_>>() {
            let surplus = copy.granted_replicas.map_or(0, |granted| granted - copy.replicas);
            let open = self.record.move_from(&copy.name).map(|index| (index, &mut self.record.moves[index]));
            match open {
                None if surplus > 0 => drop(self.open_scheduled(&copy.name, Reason::StandInRetired, surplus)),
                Some((index, open)) if open.is_scheduled() && open.steps.removal_at.is_none() => match surplus {
                    1.. => open.replicas = surplus,
                    _ => self.finish(index, false, format!("the replicas are needed on {} again", copy.name)),
                },
                // Under Immediately, the replacement that this move waits for may itself wait for the new surplus.
                Some((_, open)) if open.steps.gone_at.is_some() && surplus > 0 => {
                    (open.replicas, open.steps.removal_at, open.steps.gone_at) = (surplus, None, None);
                }
                _ => {}
            }
        }
    }
}

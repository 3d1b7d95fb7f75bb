//! What one group of members can offer: the shares that would result, under the binding's weights and constraints.

use super::{
    Member, Planner, Shares,
    candidates::Group,
    listed,
    table::{Method, Seat, Table},
    tally,
};
use crate::{
    api::{DivisionPreference, SpreadConstraint, StaticWeight},
    workload::{Bundle, Strategy, kind},
};
use rustc_hash::FxBuildHasher;
use std::{collections::BTreeSet, hash::BuildHasher};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// A placement that leaves replicas where they are if it can.
    Place,
    /// A placement as if nothing ran yet.
    Afresh,
    /// The count has changed, or a Duplicated binding may spread.
    Scale,
    /// Replicas leave a member on which they serve, so the spread must not get worse.
    Move,
    /// Replicas are lost, and too few groups are better than too few replicas.
    Rescue,
}

pub(super) struct Request {
    pub purpose: Purpose,
    /// The shares to build on.
    pub kept: Shares,
    /// For Divided, what the shares must add up to.
    pub total: i32,
    /// The members that replicas are being returned to.
    pub favoured: Vec<String>,
    /// The members that may keep what they have, and get no more.
    pub capped: Vec<String>,
}

impl Request {
    pub fn new(purpose: Purpose, kept: Shares, more: i32) -> Self {
        Self {
            purpose,
            total: kept.values().fold(more, |sum, share| sum.saturating_add(*share)),
            kept,
            favoured: Vec::new(),
            capped: Vec::new(),
        }
    }

    fn is_placement(&self) -> bool {
        matches!(self.purpose, Purpose::Place | Purpose::Afresh)
    }
}

pub(super) struct Offer {
    pub group: String,
    pub shares: Shares,
}

impl<'a> Planner<'a> {
    fn static_weights(&self) -> &'a [StaticWeight] {
        let preference = self.placement().replica_scheduling.as_ref().and_then(|it| it.weight_preference.as_ref());
        preference.map_or(&[], |it| &it.static_weight_list)
    }

    /// How replicas are shared out under Divided.
    fn division(&self) -> Method {
        match &self.placement().replica_scheduling {
            Some(it) if it.replica_division_preference == Some(DivisionPreference::Aggregated) => Method::Aggregated,
            Some(it) if it.weight_preference.as_ref().is_some_and(|it| it.dynamic_weight.is_some()) => Method::ByRoom,
            _ if self.static_weights().is_empty() => Method::Even,
            _ => Method::Weighted,
        }
    }

    /// Whether the placement itself asks for room to be looked at.
    pub(super) fn goes_by_room(&self, bundle: &Bundle) -> bool {
        let overflows = self.placement().cluster_affinities.iter().any(|group| !group.overflow_affinities.is_empty());
        bundle.strategy != Strategy::Duplicated
            && (overflows || matches!(self.division(), Method::Aggregated | Method::ByRoom))
    }

    /// The offer, and whether a later group need not be asked.
    pub(super) fn offer(&self, bundle: &Bundle, group: &Group<'a>, request: &Request) -> Result<(Offer, bool), String> {
        if group.usable.is_empty() {
            return Err(waiting_for(group));
        }
        let mut table = self.table(bundle, group, request);
        let total = match bundle.strategy {
            Strategy::Single => 1,
            Strategy::Duplicated => i32::MAX,
            Strategy::Divided => request.total,
        };
        let spread = match request.purpose {
            Purpose::Place | Purpose::Afresh => loop {
                // What is kept gives way, least first, until the constraints can hold.
                let spread = !table.has_too_many_groups() && table.seed(total);
                if spread || !table.unseat() {
                    break spread;
                }
            },
            Purpose::Move => table.seed(total - table.total()),
            Purpose::Scale | Purpose::Rescue => true,
        };
        let missing = total - table.total();
        table.take(-missing);
        let given = table.give(missing.max(0));
        let constraints = &self.placement().spread_constraints;
        let unmet =
            table.unmet().filter(|_| !spread || request.is_placement()).and_then(|index| constraints.get(index));
        if let Some(constraint) = unmet {
            let (topic, min) = (constraint.topic(), constraint.min_groups);
            let usable = listed(group.usable.iter().map(|it| &it.member.name), ", ");
            return Err(format!("spreadConstraints ask for {min} groups by {topic:?}, which {usable} cannot give"));
        }
        let mut usable = table.seats.iter().filter(|seat| seat.weight > 0);
        if if bundle.strategy == Strategy::Duplicated { usable.all(|seat| seat.share == 0) } else { given < missing } {
            return Err("spreadConstraints or a cooldown leave no member for more replicas".into());
        }

        let present = |name: &str| self.record.copy(name).filter(|copy| copy.is_active()).map(|copy| copy.replicas);
        let mut shares = if request.is_placement() { Shares::new() } else { request.kept.clone() };
        for seat in table
            .seats
            .iter()
            .filter(|seat| seat.share > 0 || (!request.is_placement() && request.kept.contains_key(seat.name)))
        {
            let whole = || present(seat.name).unwrap_or(bundle.total());
            shares.insert(seat.name.into(), if bundle.strategy == Strategy::Divided { seat.share } else { whole() });
        }
        if shares.is_empty() {
            // A workload that is scaled to zero still lives somewhere.
            let best = table.seats.iter().max_by_key(|seat| (seat.weight, seat.rank));
            shares.extend(best.map(|seat| (seat.name.into(), 0)));
        }
        Ok((Offer { group: group.name.into(), shares }, table.fits() || !self.goes_by_room(bundle)))
    }

    /// The shares once `excess` replicas are taken off.
    pub(super) fn fewer(&self, bundle: &Bundle, mut shares: Shares, excess: i32) -> Shares {
        let holders = shares.keys().filter_map(|name| self.member(name));
        let group = self.group_with(&self.record.affinity_name, holders);
        let mut table = self.table(bundle, &group, &Request::new(Purpose::Scale, shares.clone(), -excess));
        table.take(excess);
        shares.extend(table.seats.iter().map(|seat| (seat.name.into(), seat.share)));
        shares
    }

    fn table(&self, bundle: &Bundle, group: &Group<'a>, request: &Request) -> Table<'a> {
        let divided = bundle.strategy == Strategy::Divided;
        let units = |replicas: i32| if divided { replicas } else { 1 };
        let by_room = self.goes_by_room(bundle);
        // In a fleet that autoscales no member has much to spare, so room must not bend weights for good.
        let minds_room = by_room
            || match bundle.strategy {
                Strategy::Duplicated => !self.placement().spread_constraints.is_empty(),
                _ if matches!(request.purpose, Purpose::Move | Purpose::Rescue) => true,
                strategy => strategy == Strategy::Single && self.static_weights().is_empty(),
            };
        let weights = if bundle.strategy != Strategy::Duplicated && self.division() == Method::Weighted {
            self.static_weights()
        } else {
            &[]
        };
        // Weights fix the shares, while room has changed by the time of any edit.
        let keeps = !request.is_placement() || by_room || bundle.strategy == Strategy::Duplicated;
        let needed = if divided { request.total - request.kept.values().sum::<i32>() } else { 1 };

        let mut members = Vec::with_capacity(group.usable.len());
        let mut seats = Vec::with_capacity(group.usable.len());
        for candidate in &group.usable {
            let (member, name) = (candidate.member, candidate.member.name.as_str());
            let copy = self.record.copy(name);
            let share = request.kept.get(name).filter(|_| keeps).map_or(0, |share| units(*share));
            let copy = copy.filter(|_| request.purpose != Purpose::Afresh);
            // A whole copy is not moved for being short of room.
            let room = if minds_room {
                self.room_on(bundle, member).max(i32::from(!divided && copy.is_some()))
            } else {
                i32::MAX
            };
            let favoured = request.favoured.iter().any(|it| it == name);
            let seniority = match copy {
                _ if favoured => i32::MAX,
                Some(copy) => 1 + if copy.is_active() { 1 + copy.replicas } else { 0 },
                None => 0,
            };
            let matching = weights.iter().filter(|it| it.target_cluster.matches(name, &member.labels, &member.spec));
            seats.push(Seat {
                name,
                share,
                running: copy.filter(|copy| copy.is_active()).map_or(0, |copy| units(copy.replicas)),
                weight: matching.map(|rule| rule.weight).max().unwrap_or(0),
                capped: request.capped.iter().any(|it| it == name) || self.cooldown_on(name).is_some(),
                capacity: room,
                tier: candidate.tier,
                favoured,
                rank: (
                    seniority,
                    room - share >= needed,
                    member.nodeless_since.is_none(),
                    lot(&self.input.binding.id.name, name),
                ),
            });
            members.push(Some(member));
        }
        // As in Karmada, the highest matching weight counts, and if no member has one they all weigh the same.
        if seats.iter().all(|seat| seat.weight == 0) {
            seats.iter_mut().for_each(|seat| seat.weight = 1);
        }
        // Members that may get no more still count for their zones, unless their copy is about to leave.
        for (name, share) in request.kept.iter().filter(|_| !request.is_placement()) {
            let leaves = request.purpose != Purpose::Scale && self.is_blocked(name);
            if let Some(name) = self.stored_name(name).filter(|name| seats.iter().all(|seat| seat.name != *name)) {
                members.push(self.member(name).filter(|_| !leaves));
                seats.push(Seat { name, share: units(*share), ..Seat::default() });
            }
        }

        let mut table = Table::new(seats, if divided { self.division() } else { Method::Whole });
        for constraint in &self.placement().spread_constraints {
            let count = |number: i32| usize::try_from(number).unwrap_or(0);
            let min = match request.purpose {
                Purpose::Move => count(constraint.min_groups).min(self.groups_in_use(constraint)),
                _ => count(constraint.min_groups),
            };
            let min = if divided { min.min(count(request.total)) } else { min };
            let max = Some(count(constraint.max_groups)).filter(|max| *max > 0).unwrap_or(usize::MAX);
            let groups = members.iter().map(|member| member.and_then(|member| member.group_under(constraint)));
            table.constrain((min, max), !constraint.is_by_member(), groups);
        }
        table
    }

    /// The name, borrowed for as long as the input.
    fn stored_name(&self, name: &str) -> Option<&'a str> {
        let recorded = || self.input.binding.record.copy(name).map(|copy| copy.name.as_str());
        self.member(name).map(|member| member.name.as_str()).or_else(recorded)
    }

    /// How many replicas, or else whole copies, fit on the member, those that it has included.
    pub(super) fn room_on(&self, bundle: &Bundle, member: &Member) -> i32 {
        let copy = self.record.copy(&member.name);
        let fits = bundle.on(&member.name).manifests.iter().filter_map(|manifest| {
            let each = if bundle.strategy == Strategy::Divided { 1 } else { bundle.replicas.or(manifest.replicas)? };
            let own = copy.map_or(0, |copy| match kind::is_scalable(manifest.key.kind()) {
                true => member.room_taken(&self.input.binding.id.namespace, &manifest.key),
                false => copy.replicas,
            });
            member.room.fits(manifest.demand.as_ref()?).saturating_add(own).checked_div(each)
        });
        fits.min().unwrap_or(i32::MAX)
    }

    /// Whether the member could take over from the holder within every `maxGroups`.
    pub(super) fn could_succeed(&self, holder: &str, member: &Member) -> bool {
        self.placement().spread_constraints.iter().filter(|it| it.max_groups > 0).all(|constraint| {
            let others =
                self.record.active().filter(|copy| copy.name != holder).filter_map(|copy| self.member(&copy.name));
            let groups: BTreeSet<_> = others.chain([member]).filter_map(|it| it.group_under(constraint)).collect();
            tally(groups) <= constraint.max_groups
        })
    }

    pub(super) fn groups_in_use(&self, constraint: &SpreadConstraint) -> usize {
        let holders = self.record.active().filter_map(|copy| self.member(&copy.name)?.group_under(constraint));
        holders.collect::<BTreeSet<_>>().len()
    }
}

pub(super) fn waiting_for(group: &Group) -> String {
    format!("waiting to hear from {}", listed(group.pending.iter().map(|it| &it.member.name), ", "))
}

impl Member {
    pub(super) fn group_under(&self, constraint: &SpreadConstraint) -> Option<&str> {
        match &constraint.spread_by_label {
            Some(label) => self.labels.get(label).map(String::as_str),
            None if constraint.is_by_member() => Some(&self.name),
            None => self.spec.field(constraint.topic()),
        }
    }
}

/// An order that differs between bindings and is the same on every run, so that ties spread over the fleet.
fn lot(binding: &str, member: &str) -> u64 {
    FxBuildHasher.hash_one((FxBuildHasher.hash_one((member, binding)), member))
}

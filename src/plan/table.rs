//! Shares replicas out over members one at a time, so that a change moves no other replica.
//!
//! The table knows nothing of health or affinities: `offer` seats the members. Weights follow Webster's method.

use rustc_hash::FxHashMap;
use std::{cmp::Reverse, collections::BinaryHeap};

/// How many sets of members are tried for spread constraints that pull against each other.
const SEARCH: u32 = 2000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Method {
    /// By the seats' weights alone.
    Weighted,
    /// Zones, regions and the like are kept even, and weights count within them.
    Even,
    /// The same, with what is added weighed by room.
    ByRoom,
    /// On as few members as have room.
    Aggregated,
    /// Each share is a whole copy, so a member takes one at most.
    Whole,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Seat<'a> {
    pub name: &'a str,
    pub share: i32,
    /// What it runs now. Of two members with an equal claim, the one that need not start a replica wins.
    pub running: i32,
    /// It may have no more than that.
    pub capped: bool,
    /// Zero for a member that may get no more. Its share still counts for its zone.
    pub weight: i32,
    /// The share that it has room for.
    pub capacity: i32,
    /// Zero for the group itself, then its overflow affinities.
    pub tier: usize,
    /// Replicas are being returned to it.
    pub favoured: bool,
    /// After that, the higher wins.
    pub rank: (i32, bool, bool, u64),
}

/// One spread constraint.
struct Bound {
    min: usize,
    max: usize,
    /// Its groups are more than single members, and are kept even.
    levels: bool,
    /// By seat.
    groups: Vec<Option<usize>>,
    /// By group.
    loads: Vec<i32>,
    in_use: usize,
}

impl Bound {
    fn load(&self, seat: usize) -> Option<i32> {
        self.groups[seat].map(|group| self.loads[group])
    }

    fn shift(&mut self, seat: usize, by: i32) {
        let Some(group) = self.groups[seat] else { return };
        self.in_use -= usize::from(self.loads[group] > 0);
        self.loads[group] += by;
        self.in_use += usize::from(self.loads[group] > 0);
    }
}

pub(super) struct Table<'a> {
    pub seats: Vec<Seat<'a>>,
    /// The shares with which the seats came.
    before: Vec<i32>,
    bounds: Vec<Bound>,
    method: Method,
}

impl<'a> Table<'a> {
    pub fn new(seats: Vec<Seat<'a>>, method: Method) -> Self {
        Self { before: seats.iter().map(|seat| seat.share).collect(), seats, bounds: Vec::new(), method }
    }

    /// Adds a spread constraint, with each seat's group under it.
    pub fn constrain(
        &mut self,
        (min, max): (usize, usize),
        levels: bool,
        groups: impl Iterator<Item = Option<&'a str>>,
    ) {
        let mut known = FxHashMap::default();
        let groups: Vec<_> = groups
            .enumerate()
            .map(|(seat, name)| name.map(|name| if levels { *known.entry(name).or_insert(seat) } else { seat }))
            .collect();
        let mut bound = Bound { min, max, levels, loads: vec![0; groups.len()], groups, in_use: 0 };
        self.seats.iter().enumerate().for_each(|(index, seat)| bound.shift(index, seat.share));
        self.bounds.push(bound);
    }

    pub fn total(&self) -> i32 {
        self.seats.iter().map(|seat| seat.share).sum()
    }

    /// Whether every member has room for what it was given.
    pub fn fits(&self) -> bool {
        self.seats.iter().zip(&self.before).all(|(seat, before)| seat.share <= seat.capacity.max(*before))
    }

    fn shift(&mut self, seat: usize, by: i32) {
        self.seats[seat].share += by;
        self.bounds.iter_mut().for_each(|bound| bound.shift(seat, by));
    }

    fn is_open(&self, index: usize) -> bool {
        let seat = &self.seats[index];
        seat.weight > 0
            && (!seat.capped || seat.share < seat.running)
            && (seat.share == 0 || self.method != Method::Whole)
            && self
                .bounds
                .iter()
                .all(|bound| bound.load(index).is_some_and(|load| load > 0 || bound.in_use < bound.max))
    }

    /// How many constraints that want more groups would get one.
    fn helps(&self, seat: usize) -> usize {
        self.bounds.iter().filter(|bound| bound.in_use < bound.min && bound.load(seat) == Some(0)).count()
    }

    /// The replicas in the seat's zone, region and so on, whoever holds them.
    fn crowding(&self, seat: usize) -> i64 {
        let levelled = self.bounds.iter().filter(|bound| bound.levels && self.method != Method::Weighted);
        levelled.filter_map(|bound| bound.load(seat)).map(i64::from).sum()
    }

    /// The seat's claim to one more. Greater is stronger.
    fn claim(&self, index: usize) -> impl Ord + use<> {
        let seat = &self.seats[index];
        let has_room = seat.share < seat.capacity;
        // With no room anywhere, the last overflow group is the likeliest to grow.
        let tier = if has_room { usize::MAX - seat.tier } else { seat.tier };
        let room = (seat.capacity - self.before[index]).max(1);
        let (gathers, due) = match self.method {
            Method::ByRoom => (false, quotient(room, seat.share - self.before[index])),
            Method::Aggregated => (seat.share > 0, quotient(room, 0)),
            _ => (false, quotient(seat.weight, seat.share)),
        };
        (
            self.helps(index),
            has_room,
            tier,
            gathers,
            Reverse(self.crowding(index)),
            due,
            seat.favoured || seat.share < seat.running,
            seat.rank,
        )
    }

    /// Adds up to `count`, and returns how many found a seat.
    pub fn give(&mut self, count: i32) -> i32 {
        let bid = |table: &Self, seat: usize| table.is_open(seat).then(|| (table.claim(seat), seat));
        let mut bids = BinaryHeap::new();
        for given in 0..count {
            // Without constraints, one more replica changes no other seat's claim.
            if given == 0 || !self.bounds.is_empty() {
                bids.clear();
                bids.extend((0..self.seats.len()).filter_map(|seat| bid(self, seat)));
            }
            let Some((_, best)) = bids.pop() else { return given };
            self.shift(best, 1);
            bids.extend(bid(self, best));
        }
        count
    }

    /// Removes `count`, undoing [`Self::give`].
    pub fn take(&mut self, count: i32) {
        let surplus = |table: &Self, index: usize| {
            let seat = &table.seats[index];
            let needed = table.bounds.iter().any(|bound| bound.in_use <= bound.min && bound.load(index) == Some(1));
            let due = match table.method {
                Method::ByRoom => quotient(table.before[index], seat.share - 1),
                Method::Aggregated => quotient(seat.share, 0),
                _ => quotient(seat.weight, seat.share - 1),
            };
            (!needed, !seat.favoured, seat.weight == 0, seat.tier, table.crowding(index), Reverse((due, seat.rank)))
        };
        for _ in 0..count {
            let holders = (0..self.seats.len()).filter(|seat| self.seats[*seat].share > 0);
            let Some(worst) = holders.max_by_key(|seat| surplus(self, *seat)) else { return };
            self.shift(worst, -1);
        }
    }

    /// Empties the seat that has the least claim to what it holds. False if all are empty.
    pub fn unseat(&mut self) -> bool {
        let holders = (0..self.seats.len()).filter(|seat| self.seats[*seat].share > 0);
        let worst = holders
            .min_by_key(|seat| (self.seats[*seat].favoured, Reverse(self.crowding(*seat)), self.seats[*seat].rank));
        let Some(seat) = worst else { return false };
        self.before[seat] = 0;
        self.shift(seat, -self.seats[seat].share);
        true
    }

    pub fn has_too_many_groups(&self) -> bool {
        self.bounds.iter().any(|bound| bound.in_use > bound.max)
    }

    /// The first constraint that has too few groups.
    pub fn unmet(&self) -> Option<usize> {
        self.bounds.iter().position(|bound| bound.in_use < bound.min)
    }

    /// Gives one each to at most `limit` empty seats, so that every constraint has its groups. Or else does nothing.
    pub fn seed(&mut self, limit: i32) -> bool {
        self.search(limit, &mut { SEARCH })
    }

    fn search(&mut self, limit: i32, budget: &mut u32) -> bool {
        if self.unmet().is_none() {
            return true;
        }
        let mut options: Vec<_> =
            (0..self.seats.len()).filter(|seat| self.is_open(*seat) && self.helps(*seat) > 0).collect();
        let is_hopeless = |bound: &Bound| {
            let mut fresh: Vec<_> =
                options.iter().filter(|seat| bound.load(**seat) == Some(0)).map(|seat| bound.groups[*seat]).collect();
            fresh.sort_unstable();
            fresh.dedup();
            bound.in_use + fresh.len().min(limit.try_into().unwrap_or(0)) < bound.min
        };
        if self.bounds.iter().any(is_hopeless) {
            return false;
        }
        // A seat that has been tried is closed meanwhile, so no set is tried in two orders.
        let mut tried = Vec::new();
        let mut found = false;
        while let Some(best) =
            (0..options.len()).max_by_key(|it| self.claim(options[*it])).filter(|_| *budget > 0 && !found)
        {
            let seat = options.swap_remove(best);
            *budget -= 1;
            self.shift(seat, 1);
            found = self.search(limit - 1, budget);
            if !found {
                self.shift(seat, -1);
                tried.push((seat, std::mem::take(&mut self.seats[seat].weight)));
            }
        }
        tried.into_iter().for_each(|(seat, weight)| self.seats[seat].weight = weight);
        found
    }
}

/// A claim to one more replica than `share`. Non-negative floats order like their bits.
fn quotient(weight: i32, share: i32) -> u64 {
    (f64::from(weight) / (2.0 * f64::from(share.max(0)) + 1.0)).to_bits()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{prelude::*, test_runner::RngSeed};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn shares_add_up_follow_the_weights_and_can_be_undone(
            weights in prop::collection::vec(1..20i32, 1..=5), total in 0..200i32, more in 0..50i32,
        ) {
            let seat = |(lot, weight): (u64, &i32)| Seat { weight: *weight, rank: (0, false, false, lot), ..Seat::default() };
            let mut table = Table::new((0..).zip(&weights).map(seat).collect(), Method::Weighted);
            let shares = |table: &Table| table.seats.iter().map(|seat| seat.share).collect::<Vec<_>>();
            prop_assert_eq!((table.give(total), table.total()), (total, total));
            let (first, sum) = (shares(&table), weights.iter().sum::<i32>());
            for (share, weight) in first.iter().zip(&weights) {
                prop_assert!((f64::from(*share) - f64::from(total * weight) / f64::from(sum)).abs() < 2.0);
            }
            table.give(more);
            prop_assert!(shares(&table).iter().zip(&first).all(|(now, before)| now >= before));
            table.take(more);
            prop_assert_eq!(shares(&table), first);
        }
    }
}

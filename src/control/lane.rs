//! How many requests of one sort are under way, and whose turn is next.

use super::queue::Queue;
use crate::api::{Id, Time};
use chrono::TimeDelta;

/// More requests than this only lengthen a nearby API server's own queue.
pub(super) const WIDTH: usize = 16;
/// Enough to keep a distant one busy. Each takes a connection.
const MAX_WIDTH: usize = 64;

/// With this many ahead, a request may wait for seconds.
const JAM: usize = 64;

/// Bindings that wait. Those that are moving go first, as they must not wait behind a bulk apply.
#[derive(Default)]
pub(super) struct Line {
    moving: Queue,
    others: Queue,
}

impl Line {
    pub fn of(&mut self, moving: bool) -> &mut Queue {
        if moving { &mut self.moving } else { &mut self.others }
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Id> + use<> {
        self.moving.drain().chain(self.others.drain())
    }

    fn ahead_of(&self, moving: bool) -> usize {
        self.moving.len() + if moving { 0 } else { self.others.len() }
    }
}

pub(super) struct Lane {
    pub width: usize,
    running: usize,
    waiting: Line,
    /// Answers since the width last changed.
    answered: usize,
}

impl Default for Lane {
    fn default() -> Self {
        Self { width: WIDTH, running: 0, waiting: Line::default(), answered: 0 }
    }
}

impl Lane {
    /// Takes a place, or else joins the queue for one.
    pub fn enter(&mut self, id: &Id, moving: bool) -> bool {
        let free = self.has_room();
        if free {
            self.running += 1
        } else {
            self.waiting.of(moving).push(id)
        }
        free
    }

    pub fn has_room(&self) -> bool {
        self.running < self.width
    }

    pub fn leave(&mut self) {
        self.running = self.running.saturating_sub(1);
    }

    /// For a server that keeps up. It grows past the usual width only while others wait.
    pub fn widen(&mut self) {
        self.answered += 1;
        if self.answered >= WIDTH / 2 && (self.is_backed_up() || self.width < WIDTH) {
            (self.width, self.answered) = ((self.width + 1).min(MAX_WIDTH), 0);
        }
    }

    /// For one that says that it is busy.
    pub fn narrow(&mut self) {
        (self.width, self.answered) = (self.width.div_ceil(2), 0);
    }

    pub fn next(&mut self) -> Option<Id> {
        self.next_of(true).or_else(|| self.next_of(false))
    }

    pub fn next_of(&mut self, moving: bool) -> Option<Id> {
        if self.has_room() { self.waiting.of(moving).pop() } else { None }
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Id> + use<> {
        self.waiting.drain()
    }

    pub fn is_backed_up(&self) -> bool {
        self.waiting.ahead_of(false) > 0
    }

    pub fn is_jammed(&self, moving: bool) -> bool {
        self.waiting.ahead_of(moving) >= JAM
    }

    pub fn is_idle(&self) -> bool {
        self.running == 0 && !self.is_backed_up()
    }
}

/// Tells a mass of urgent requests from the odd one.
#[derive(Default)]
pub(super) struct Rush {
    /// Each request moves this on, so it runs ahead of the clock while they come faster than one per `COST`.
    horizon: Time,
    began: Time,
}

impl Rush {
    const COST: TimeDelta = TimeDelta::milliseconds(25);
    const LEAD: TimeDelta = TimeDelta::milliseconds(250);
    /// Beyond this it is the normal load, which must not hold back status for ever.
    const LONGEST: TimeDelta = TimeDelta::seconds(30);

    pub fn note(&mut self, now: Time) {
        if self.horizon < now {
            (self.horizon, self.began) = (now, now);
        }
        self.horizon = (self.horizon + Self::COST).min(now + Self::LEAD * 2);
    }

    pub fn is_on(&self, now: Time) -> bool {
        (Self::LEAD..=Self::LEAD * 2).contains(&(self.horizon - now)) && now - self.began < Self::LONGEST
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_move_overtakes_a_bulk_apply() {
        let (mut lane, mover) = (Lane::default(), Id::new("shop", "mover"));
        assert_eq!((0..100).filter(|index| lane.enter(&mover.sibling(&index.to_string()), false)).count(), WIDTH);
        assert!(!lane.enter(&mover, true) && lane.next().is_none());
        assert!(lane.is_jammed(false) && !lane.is_jammed(true));
        lane.leave();
        assert_eq!(lane.next(), Some(mover));
    }

    #[test]
    fn a_lane_narrows_when_throttled_but_never_closes_and_widens_again() {
        let mut lane = Lane::default();
        (0..20).for_each(|_| lane.narrow());
        assert_eq!(lane.width, 1);
        (0..1000).for_each(|_| lane.widen());
        assert_eq!(lane.width, WIDTH);
        (0..100).for_each(|index| _ = lane.enter(&Id::new("shop", &index.to_string()), false));
        (0..1000).for_each(|_| lane.widen());
        assert_eq!(lane.width, MAX_WIDTH);
    }

    #[test]
    fn a_rush_takes_many_requests_and_ends_even_if_they_do_not() {
        let (mut rush, at) = (Rush::default(), |millis| Time::default() + TimeDelta::milliseconds(millis));
        let mut is_on_after = |times: &mut dyn Iterator<Item = i64>| {
            let last = times.inspect(|millis| rush.note(at(*millis))).last().unwrap();
            rush.is_on(at(last))
        };
        assert!(!is_on_after(&mut (100..5000).step_by(100)));
        assert!(is_on_after(&mut (5000..6000).step_by(5)));
        assert!(!is_on_after(&mut (6000..40_000).step_by(5)));
    }
}

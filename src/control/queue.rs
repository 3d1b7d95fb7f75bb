//! Turns and pauses.

use crate::api::{Id, Time};
use chrono::TimeDelta;
use std::{
    collections::{HashSet, VecDeque},
    hash::Hash,
};

/// Bindings in order of arrival, each at most once.
pub(super) struct Queue<K = Id> {
    order: VecDeque<K>,
    queued: HashSet<K>,
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        Self { order: VecDeque::new(), queued: HashSet::new() }
    }
}

impl<K: Clone + Eq + Hash> Queue<K> {
    pub fn push(&mut self, id: &K) {
        if self.queued.insert(id.clone()) {
            self.order.push_back(id.clone());
        }
    }

    pub fn pop(&mut self) -> Option<K> {
        std::iter::from_fn(|| self.order.pop_front()).find(|id| self.queued.remove(id))
    }

    pub fn remove(&mut self, id: &K) {
        self.queued.remove(id);
    }

    pub fn drain(&mut self) -> impl Iterator<Item = K> + use<K> {
        let mut all = std::mem::take(self);
        std::iter::from_fn(move || all.pop())
    }

    pub fn len(&self) -> usize {
        self.queued.len()
    }

    pub fn is_empty(&self) -> bool {
        self.queued.is_empty()
    }
}

/// Slows down requests that keep failing, or that keep being needed, as in a fight over a field.
#[derive(Default)]
pub(super) struct Pace {
    strain: u32,
    last: Time,
    pub not_before: Time,
}

impl Pace {
    /// Quick repeats that are normal: the steps of a removal, a few conflicts with a busy controller.
    const FREE: u32 = 8;

    pub fn repeated(&mut self, now: Time) {
        if now - self.last > TimeDelta::seconds(60) {
            self.strain = 0;
        }
        (self.strain, self.last) = (self.strain.saturating_add(1), now);
        if let Some(excess) = self.strain.checked_sub(Self::FREE) {
            self.not_before = now + TimeDelta::milliseconds(125 << excess.min(7));
        }
    }

    pub fn failed(&mut self, now: Time) {
        (self.strain, self.last) = (self.strain.max(Self::FREE - 1), now);
        self.repeated(now);
    }

    pub fn strain(&self) -> usize {
        self.strain as usize
    }
}

#[test]
fn what_is_removed_gets_no_turn_and_what_returns_gets_one() {
    let mut queue = Queue::default();
    [1, 2, 3, 1].iter().for_each(|id| queue.push(id));
    [2, 3].iter().for_each(|id| queue.remove(id));
    queue.push(&3);
    assert_eq!([queue.pop(), queue.pop()], [Some(1), Some(3)]);
    assert!(queue.is_empty() && queue.pop().is_none());
}

//! Sets of seconds with look-ups in logarithmic time.

use std::{collections::BTreeMap, ops::Range};

/// The seconds inside windows, numbered from 0 so that a hash can choose evenly among them.
pub struct Open {
    spans: Vec<(i64, i64)>,
    /// How many come before each span, and then how many there are.
    before: Vec<i64>,
}

impl Open {
    pub fn new(spans: Vec<(i64, i64)>) -> Self {
        let mut before = vec![0];
        for (index, (first, last)) in spans.iter().enumerate() {
            before.push(before[index] + last - first + 1);
        }
        Self { spans, before }
    }

    /// The numbers of those from `from` to `to`.
    pub fn ranks(&self, from: i64, to: i64) -> Range<i64> {
        let rank = |t: i64| {
            let index = self.index(t);
            self.before[index] + self.spans.get(index).map_or(0, |span| (t - span.0).max(0))
        };
        rank(from)..rank(to.saturating_add(1))
    }

    pub fn nth(&self, rank: i64) -> i64 {
        let index = self.before.partition_point(|&count| count <= rank) - 1;
        self.spans[index].0 + rank - self.before[index]
    }

    /// Moves an open second back, within its span, to `margin` before the end.
    pub fn clear_of_closing(&self, t: i64, margin: i64) -> i64 {
        self.spans.get(self.index(t)).map_or(t, |&(first, last)| t.min(last + 1 - margin).max(first))
    }

    fn index(&self, t: i64) -> usize {
        self.spans.partition_point(|span| span.1 < t)
    }
}

/// The open seconds that are at least `gap` from every kill.
#[derive(Clone)]
pub struct Free {
    pub gap: i64,
    /// The last second of each span, by its first.
    spans: BTreeMap<i64, i64>,
}

impl Free {
    pub fn new(open: &[(i64, i64)], gap: i64) -> Self {
        Self { gap, spans: open.iter().copied().collect() }
    }

    pub fn first_from(&self, t: i64) -> Option<i64> {
        self.last_until(t).filter(|&found| found == t).or_else(|| Some(*self.spans.range(t..).next()?.0))
    }

    pub fn last_until(&self, t: i64) -> Option<i64> {
        self.spans.range(..=t).next_back().map(|(_, &last)| last.min(t))
    }

    /// Clears the gap around a kill that begins somewhere from `earliest` to `latest`.
    pub fn take(&mut self, earliest: i64, latest: i64) {
        let (from, to) = (earliest - self.gap + 1, latest + self.gap - 1);
        while let Some((&first, &last)) = self.spans.range(..=to).next_back().filter(|(_, last)| **last >= from) {
            self.spans.remove(&first);
            self.spans.extend([(first, from - 1), (to + 1, last)].into_iter().filter(|(first, last)| first <= last));
        }
    }
}

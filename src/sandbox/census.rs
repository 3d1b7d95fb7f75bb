//! How many pods of some sort ran at each moment.

use super::{Change, PodEvent, RunningPod};
use std::{collections::HashSet, ops::Range, time::Instant};

/// The count after each event.
pub struct Counts(Vec<(Instant, usize)>);

pub fn census(history: &[PodEvent], counts: impl Fn(&RunningPod) -> bool) -> Counts {
    let mut counted = HashSet::new();
    let after = |PodEvent { at, change, pod }: &PodEvent| {
        if *change != Change::Stopped && counts(pod) {
            counted.insert(pod.uid.clone());
        } else {
            counted.remove(&pod.uid);
        }
        (*at, counted.len())
    };
    Counts(history.iter().map(after).collect())
}

impl Counts {
    /// The spans of time in which the count was below `wanted`, after it had first reached it.
    pub fn spells_below(&self, wanted: usize) -> Vec<Range<Instant>> {
        let counts: Vec<_> = self.0.iter().skip_while(|(_, count)| *count < wanted).collect();
        let ends = counts.iter().skip(1).map(|(at, _)| *at).chain([Instant::now()]);
        counts.iter().zip(ends).filter(|((_, count), _)| *count < wanted).map(|((start, _), end)| *start..end).collect()
    }

    /// The count at `start`, and every count after it.
    pub fn since(&self, start: Instant) -> impl Iterator<Item = usize> {
        let (before, after) = self.0.split_at(self.0.partition_point(|(at, _)| *at <= start));
        std::iter::once(before.last().map_or(0, |(_, count)| *count)).chain(after.iter().map(|(_, count)| *count))
    }
}

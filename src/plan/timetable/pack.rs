//! The way for a crowded timetable: earliest deadline first, then loosened as far as the slack allows.

use super::{Aim, Job, Times, spans::Free};
use std::{cmp::Reverse, collections::BinaryHeap};

/// A time and the index of its job.
type Slot = (i64, usize);

/// How many steps may go into backing up. Only ranges that lie inside others need any, and the bound keeps thousands
/// of those from taking quadratic time.
pub fn patience(jobs: usize) -> usize {
    50_000 + 16 * jobs
}

pub fn pack(jobs: &[Job], free: &Free, patience: usize) -> Times {
    let mut slots = earliest(jobs, free, patience);
    loosen(&mut slots, jobs, free);
    alternate_zones(&mut slots, jobs);
    let mut times = vec![None; jobs.len()];
    slots.into_iter().for_each(|(t, job)| times[job] = Some(t));
    times
}

/// Earliest deadline first can start a kill that could wait just before an urgent one comes of age, and so make that
/// one late. Then the slot is held back until the urgent one can use it, as in Simons' scheduling of equal-length jobs.
fn earliest(jobs: &[Job], free: &Free, mut patience: usize) -> Vec<Slot> {
    let mut waiting: BinaryHeap<_> = jobs.iter().enumerate().map(|(index, job)| Reverse((job.first, index))).collect();
    // Jobs are in order of deadline, so the lowest index is the most urgent.
    let mut ready = BinaryHeap::new();
    let mut held_until = vec![i64::MIN; jobs.len() + 1];
    let mut slots: Vec<Slot> = Vec::new();
    loop {
        let mut from = slots.last().map_or(i64::MIN, |slot| slot.0 + free.gap).max(held_until[slots.len()]);
        if ready.is_empty() {
            let Some(&Reverse((first, _))) = waiting.peek() else { return slots };
            from = from.max(first);
        }
        let Some(t) = free.first_from(from) else { return slots };
        while let Some(&Reverse((_, index))) = waiting.peek().filter(|next| next.0.0 <= t) {
            waiting.pop();
            ready.push(Reverse(index));
        }
        let Some(Reverse(index)) = ready.pop() else { return slots };
        let job = &jobs[index];
        if job.allows(t) {
            slots.push((t, index));
        } else if t < job.first {
            // It became ready at a time that has since been backed out of.
            waiting.push(Reverse((job.first, index)));
            patience = patience.saturating_sub(1);
        } else {
            let found = slots.iter().rev().take(patience).position(|slot| jobs[slot.1].last > job.last);
            patience = patience.saturating_sub(found.map_or(slots.len(), |back| back + 1));
            let Some(blocker) = found.map(|back| slots.len() - 1 - back) else { continue };
            held_until[blocker] = slots[blocker + 1..].iter().map(|slot| jobs[slot.1].first).fold(job.first, i64::min);
            let undone = slots.drain(blocker..).map(|slot| slot.1).chain([index]);
            waiting.extend(undone.map(|index| Reverse((jobs[index].first, index))));
        }
    }
}

/// Moves kills later, in the same order, towards the times that the batch as a whole wished for.
fn loosen(slots: &mut [Slot], jobs: &[Job], free: &Free) {
    let mut wishes: Vec<_> = slots.iter().map(|slot| jobs[slot.1].wishes[0]).collect();
    wishes.sort_unstable();
    let mut until = i64::MAX;
    for ((t, index), wish) in slots.iter_mut().zip(wishes).rev() {
        let job = &jobs[*index];
        let wish = if job.aim == Aim::Anywhere { wish } else { job.wishes[0] };
        *t = free.last_until(wish.min(job.last).min(until)).map_or(*t, |later| later.max(*t));
        until = *t - free.gap;
    }
}

/// Where a zone follows itself, swaps in a kill from a little later if both can use the other's time.
fn alternate_zones(slots: &mut [Slot], jobs: &[Job]) {
    const REACH: usize = 64;
    for here in 1..slots.len() {
        let (t, job) = (slots[here].0, &jobs[slots[here].1]);
        if job.aim != Aim::Anywhere || job.node.zone != jobs[slots[here - 1].1].node.zone {
            continue;
        }
        let partner = (here + 1..slots.len()).take(REACH).find(|&there| {
            let other = &jobs[slots[there].1];
            other.aim == Aim::Anywhere
                && other.node.zone != job.node.zone
                && other.allows(t)
                && job.allows(slots[there].0)
        });
        if let Some(there) = partner {
            (slots[here].1, slots[there].1) = (slots[there].1, slots[here].1);
        }
    }
}

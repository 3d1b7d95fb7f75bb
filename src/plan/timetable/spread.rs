//! The usual way: each kill goes to the free time nearest to one of its wishes.

use super::{Job, Taken, Times, spans::Free};
use std::collections::BTreeSet;

/// A job's time depends only on the kills before it, whether they come as jobs or as `taken`.
pub fn spread(jobs: &[Job], mut free: Free, taken: &[Taken]) -> Times {
    let mut kills: BTreeSet<_> = taken.iter().map(|kill| (kill.at.timestamp(), kill.zone.as_str())).collect();
    let place = |job| {
        let &Job { node, ref wishes, .. } = job;
        let nearest = wishes.iter().filter_map(|&wish| {
            let around = [free.last_until(wish), free.first_from(wish)].into_iter().flatten();
            around.filter(|&t| job.allows(t)).min_by_key(|t| t.abs_diff(wish))
        });
        let time = nearest.min_by_key(|&t| repeats(&kills, t, &node.zone))?;
        free.take(time, time);
        kills.insert((time, &node.zone));
        Some(time)
    };
    jobs.iter().map(place).collect()
}

/// How many more times a zone would follow itself with a kill at `t`.
fn repeats(kills: &BTreeSet<(i64, &str)>, t: i64, zone: &str) -> i32 {
    let before = kills.range(..(t, "")).next_back().map(|kill| kill.1);
    let after = kills.range((t, "")..).next().map(|kill| kill.1);
    i32::from(before == Some(zone)) + i32::from(after == Some(zone)) - i32::from(before.is_some() && before == after)
}

//! When each planned kill begins.
//!
//! `week` turns a policy's windows into open `spans` of time, and each node gets the part of them that its age and
//! limit allow. `spread` scatters the kills there. If that leaves one out, `pack` fits them tightly instead.
//! Inside this module a time is a whole Unix second, and a range includes both ends.

mod pack;
mod spans;
mod spread;
#[cfg(test)]
mod tests;
mod week;

use crate::api::{PreemptibleNodePolicySpec, Time};
use chrono::TimeDelta;
use sha2::{Digest, Sha256};
use spans::{Free, Open};
use week::Week;

/// A kill begins at least this long before the cloud's limit, so that it is finished by then.
pub const LIMIT_MARGIN: TimeDelta = TimeDelta::minutes(30);

const DAY: i64 = 24 * 3600;
/// How far beyond the greatest age a backlog may reach.
const HORIZON: i64 = 366 * DAY;
/// A kill that is set for a window's last second would find it shut by the time that the controller looks.
const CLOSING: i64 = 300;

#[derive(Clone, Debug)]
pub struct Rules {
    pub min_gap: TimeDelta,
    min_age: TimeDelta,
    max_age: TimeDelta,
    week: Week,
}

/// A node that needs a time.
#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub name: String,
    pub zone: String,
    pub born: Time,
    /// When the cloud ends it.
    pub limit: Option<Time>,
}

/// A kill that already has a time.
#[derive(Clone, Debug, PartialEq)]
pub struct Taken {
    pub at: Time,
    pub zone: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Timetable {
    /// Store them in this order: then, unless they had to be packed, a restart part-way gives the rest the same times.
    pub times: Vec<(String, Time)>,
    pub unplaced: Vec<String>,
}

/// A node with the open seconds, from `first` to `last`, at which its kill may begin.
struct Job<'a> {
    node: &'a Candidate,
    first: i64,
    last: i64,
    aim: Aim,
    /// A few times that would suit it.
    wishes: Vec<i64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Aim {
    /// Within its age range.
    Anywhere,
    /// It will be too old.
    Soonest,
    /// It will be too young.
    Latest,
}

/// A time for each job, if it fits.
type Times = Vec<Option<i64>>;

impl Rules {
    pub fn new(spec: &PreemptibleNodePolicySpec) -> Result<Rules, String> {
        let (min_age, max_age) = (duration("age.min", &spec.age.min)?, duration("age.max", &spec.age.max)?);
        if min_age > max_age {
            return Err(format!("age.min: {} is more than age.max, {}", spec.age.min, spec.age.max));
        }
        if max_age.is_zero() {
            return Err("age.max: it must be more than zero".into());
        }
        Ok(Self { min_gap: duration("minGap", &spec.min_gap)?, min_age, max_age, week: Week::new(spec)? })
    }

    pub fn is_open(&self, t: Time) -> bool {
        self.week.is_open(t.timestamp())
    }

    /// `t` itself if a window is open then.
    pub fn next_open(&self, t: Time) -> Option<Time> {
        // More than a week, because a change of the clocks can skip a week's only window.
        let spans = self.week.spans(t.timestamp(), t.timestamp() + 21 * DAY);
        Some(Time::from_timestamp(spans.first()?.0, 0)?.max(t))
    }

    pub fn schedule(&self, nodes: &[Candidate], taken: &[Taken], now: Time) -> Timetable {
        if nodes.is_empty() {
            return Timetable::default();
        }
        let now = round_up(now);
        let spans = self.week.spans(now, now + self.max_age.num_seconds() + HORIZON);
        // Even with no gap, two kills do not share a second.
        let mut free = Free::new(&spans, self.min_gap.num_seconds().max(1));
        taken.iter().for_each(|kill| free.take(kill.at.timestamp(), round_up(kill.at)));
        let open = Open::new(spans);

        let (mut jobs, mut unplaced) = (Vec::new(), Vec::new());
        for node in nodes {
            match self.job(node, &open).filter(|job| free.first_from(job.first).is_some_and(|t| t <= job.last)) {
                Some(job) => jobs.push(job),
                None => unplaced.push(node.name.clone()),
            }
        }
        jobs.sort_by_key(|job| (job.last, job.node.born, &job.node.name));

        let count = |times: &Times| times.iter().flatten().count();
        let mut best = spread::spread(&jobs, free.clone(), taken);
        // Backing up finds room for all if there is any. If there is none, it can cost more places than it wins.
        for patience in [pack::patience(jobs.len()), 0] {
            if count(&best) < jobs.len() {
                best = std::cmp::max_by_key(pack::pack(&jobs, &free, patience), best, count);
            }
        }

        let mut times = Vec::new();
        for (job, time) in jobs.iter().zip(best) {
            match time.and_then(|t| Time::from_timestamp(t, 0)) {
                Some(time) => times.push((job.node.name.clone(), time)),
                None => unplaced.push(job.node.name.clone()),
            }
        }
        unplaced.sort();
        Timetable { times, unplaced }
    }

    fn job<'a>(&self, node: &'a Candidate, open: &Open) -> Option<Job<'a>> {
        let limit = node.limit.map_or(i64::MAX, |limit| limit.timestamp() - LIMIT_MARGIN.num_seconds());
        let ripe = round_up(node.born) + self.min_age.num_seconds();
        let old = node.born.timestamp() + self.max_age.num_seconds();
        // Too old comes before too young, because the replacement of a node that goes young may well go young too.
        let choices = [
            (Aim::Anywhere, ripe, old.min(limit)),
            (Aim::Soonest, ripe, limit),
            (Aim::Latest, round_up(node.born), limit),
        ];
        let (aim, ranks) =
            choices.into_iter().map(|(aim, from, to)| (aim, open.ranks(from, to))).find(|(_, it)| !it.is_empty())?;
        let (first, last) = (open.nth(ranks.start), open.nth(ranks.end - 1));
        let wishes = match aim {
            Aim::Anywhere => {
                let hash = Sha256::digest(format!("{} {}", node.name, node.born.timestamp()));
                let draws = hash.as_chunks().0.iter().map(|bytes| i64::from(u32::from_be_bytes(*bytes)));
                draws.map(|draw| open.nth(ranks.start + draw % (ranks.end - ranks.start))).collect()
            }
            Aim::Soonest => vec![first],
            Aim::Latest => vec![last],
        };
        let wishes = wishes.into_iter().map(|wish| open.clear_of_closing(wish, CLOSING).max(first)).collect();
        Some(Job { node, first, last, aim, wishes })
    }
}

impl Job<'_> {
    fn allows(&self, t: i64) -> bool {
        (self.first..=self.last).contains(&t)
    }
}

fn duration(field: &str, text: &str) -> Result<TimeDelta, String> {
    // Above all that the schema lets through, and small enough to keep the calendar short.
    const LONGEST: TimeDelta = TimeDelta::days(12 * 366);
    let parsed = humantime::parse_duration(text).ok().and_then(|parsed| TimeDelta::from_std(parsed).ok());
    parsed.filter(|parsed| *parsed <= LONGEST && parsed.subsec_nanos() == 0).ok_or_else(|| {
        format!("{field}: {text:?} is not a duration such as 1h30m, in whole seconds and up to 12 years")
    })
}

fn round_up(t: Time) -> i64 {
    t.timestamp() + i64::from(t.timestamp_subsec_nanos() > 0)
}

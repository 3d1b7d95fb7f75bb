//! A policy's windows. They follow the wall clock: an hour that it skips is never open, and one that it repeats is
//! open twice.

use super::DAY;
use crate::api::{PreemptibleNodePolicySpec, Time, Window};
use chrono::{NaiveTime, Offset, Timelike};
use chrono_tz::Tz;

const WEEK: i64 = 7 * DAY;
const DAY_MINUTES: usize = 24 * 60;
/// The Unix epoch was on a Thursday.
const EPOCH: i64 = 3 * DAY;

#[derive(Clone, Debug)]
pub struct Week {
    zone: Tz,
    /// In order, as seconds from Monday 00:00.
    open: Vec<(i64, i64)>,
}

impl Week {
    pub fn new(spec: &PreemptibleNodePolicySpec) -> Result<Self, String> {
        let name = &spec.time_zone;
        let zone = name.parse().map_err(|_| format!("timeZone: {name:?} is not an IANA zone such as Europe/Paris"))?;
        let mut minutes = vec![spec.allowed_windows.is_empty(); 7 * DAY_MINUTES];
        for (field, windows, open) in
            [("allowedWindows", &spec.allowed_windows, true), ("deniedWindows", &spec.denied_windows, false)]
        {
            for (index, window) in windows.iter().enumerate() {
                mark(&mut minutes, window, open).map_err(|problem| format!("{field}[{index}].{problem}"))?;
            }
        }
        let (mut open, mut start) = (Vec::new(), 0);
        for run in minutes.chunk_by(|a, b| a == b) {
            let next = start + 60 * run.len() as i64;
            open.extend(run[0].then_some((start, next - 1)));
            start = next;
        }
        if open.is_empty() {
            return Err("deniedWindows: they cover all the allowed time, so no window is ever open".into());
        }
        Ok(Self { zone, open })
    }

    pub fn is_open(&self, t: i64) -> bool {
        let second = (t + self.offset(t) + EPOCH).rem_euclid(WEEK);
        self.open.iter().any(|&(first, last)| (first..=last).contains(&second))
    }

    /// The open time from `from` to `to`, in order.
    pub fn spans(&self, mut from: i64, to: i64) -> Vec<(i64, i64)> {
        let mut spans: Vec<(i64, i64)> = Vec::new();
        while from <= to {
            let monday = from - (from + self.offset(from) + EPOCH).rem_euclid(WEEK);
            // A day at a time, because no zone changes its clocks twice in one.
            let until = self.steady_until(from, to.min(from + DAY).min(monday + WEEK - 1));
            let clipped = self.open.iter().map(|(first, last)| (from.max(monday + first), until.min(monday + last)));
            for (first, last) in clipped.filter(|(first, last)| first <= last) {
                match spans.last_mut() {
                    Some(previous) if previous.1 + 1 == first => previous.1 = last,
                    _ => spans.push((first, last)),
                }
            }
            from = until + 1;
        }
        spans
    }

    /// The last second up to `to` before the clocks change. chrono-tz does not list its transitions.
    fn steady_until(&self, mut from: i64, mut to: i64) -> i64 {
        let offset = self.offset(from);
        while self.offset(to) != offset {
            let middle = from.midpoint(to);
            if self.offset(middle) == offset {
                (from, to) = if self.offset(middle + 1) == offset { (middle + 1, to) } else { (middle, middle) };
            } else {
                to = middle - 1;
            }
        }
        to
    }

    fn offset(&self, t: i64) -> i64 {
        Time::from_timestamp(t, 0).map_or(0, |t| t.with_timezone(&self.zone).offset().fix().local_minus_utc().into())
    }
}

fn mark(minutes: &mut [bool], window: &Window, open: bool) -> Result<(), String> {
    let start = minute("start", &window.start)?;
    let end = if window.end == "24:00" { DAY_MINUTES } else { minute("end", &window.end)? };
    if start == end {
        return Err("end: the window is empty; a whole day is 00:00 to 24:00".into());
    }
    let end = if end < start { end + DAY_MINUTES } else { end };
    for day in (0..7).filter(|&day| window.days.is_empty() || window.days.iter().any(|&it| it as usize == day)) {
        (start..end).for_each(|minute| minutes[(day * DAY_MINUTES + minute) % (7 * DAY_MINUTES)] = open);
    }
    Ok(())
}

fn minute(field: &str, text: &str) -> Result<usize, String> {
    let time = NaiveTime::parse_from_str(text, "%H:%M").ok().filter(|_| text.len() == 5);
    time.map(|time| time.num_seconds_from_midnight() as usize / 60)
        .ok_or_else(|| format!("{field}: {text:?} is not a time such as 09:00"))
}

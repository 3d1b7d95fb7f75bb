use super::*;
use crate::api::Window;
use chrono::{Datelike, Timelike};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

const MONDAY: &str = "2026-06-01T00:00:00Z";
/// Zones, each with a time shortly before its clocks change, if they do. Lord Howe's move by half an hour.
const PLACES: [(&str, &str); 7] = [
    ("UTC", MONDAY),
    ("Asia/Kathmandu", MONDAY),
    ("Europe/Amsterdam", "2026-03-28T06:00:00Z"),
    ("Europe/Amsterdam", "2026-10-24T06:00:00Z"),
    ("America/New_York", "2026-10-31T12:00:00Z"),
    ("America/Santiago", "2026-09-05T10:00:00Z"),
    ("Australia/Lord_Howe", "2026-04-03T20:00:00Z"),
];

fn at(text: &str) -> Time {
    text.parse().unwrap()
}

fn minutes(count: i64) -> TimeDelta {
    TimeDelta::minutes(count)
}

fn spec(mut fields: Value) -> PreemptibleNodePolicySpec {
    fields["terminate"] = json!({"type": "None"});
    serde_json::from_value(fields).unwrap()
}

fn rules(fields: Value) -> Rules {
    Rules::new(&spec(fields)).unwrap()
}

/// Nodes in three zones that the cloud ends at 24 hours.
fn nodes(count: usize, born: Time) -> Vec<Candidate> {
    let limit = Some(born + minutes(24 * 60));
    (0..count).map(|n| Candidate { name: format!("n{n}"), zone: format!("z{}", n % 3), born, limit }).collect()
}

fn in_order(table: &Timetable) -> Vec<Time> {
    table.times.iter().map(|(_, t)| *t).collect::<BTreeSet<_>>().into_iter().collect()
}

/// Compares the wall clock with the policy's text, sharing nothing with `Week`.
fn oracle(spec: &PreemptibleNodePolicySpec, t: Time) -> bool {
    let local = t.with_timezone(&spec.time_zone.parse::<chrono_tz::Tz>().unwrap());
    let clock = format!("{:02}:{:02}", local.hour(), local.minute());
    let covers = |window: &Window| {
        let on = |day: chrono::Weekday| {
            window.days.is_empty() || window.days.iter().any(|it| format!("{it:?}") == day.to_string())
        };
        let (begun, unfinished) = (clock >= window.start, clock < window.end);
        match window.start < window.end {
            true => begun && unfinished && on(local.weekday()),
            false => (begun && on(local.weekday())) || (unfinished && on(local.weekday().pred())),
        }
    };
    (spec.allowed_windows.is_empty() || spec.allowed_windows.iter().any(covers))
        && !spec.denied_windows.iter().any(covers)
}

/// Schedules, and checks all that holds for every timetable.
fn checked(spec: &PreemptibleNodePolicySpec, nodes: &[Candidate], taken: &[Taken], now: Time) -> Timetable {
    let rules = Rules::new(spec).unwrap();
    let table = rules.schedule(nodes, taken, now);
    let mut left: BTreeMap<_, _> = nodes.iter().map(|node| (&node.name, node)).collect();
    for (name, t) in &table.times {
        let node = left.remove(name).unwrap();
        let limit = node.limit.map_or(Time::MAX_UTC, |limit| limit - LIMIT_MARGIN);
        assert!(*t >= now && *t <= limit && t.nanosecond() == 0 && oracle(spec, *t), "{node:?} at {t}");
        let (ripe, old) = (node.born + rules.min_age, node.born + rules.max_age);
        if !(ripe..=old).contains(t) {
            let until = if *t < ripe { limit } else { old };
            let open = rules.next_open(Time::from_timestamp(round_up(ripe.max(now)), 0).unwrap()).unwrap();
            assert!(open > until, "{node:?} at {t} could go at {open}");
        }
        assert!(taken.iter().all(|kill| (kill.at - *t).abs() >= rules.min_gap));
    }
    assert!(left.into_keys().eq(&table.unplaced));
    let times = in_order(&table);
    assert!(times.len() == table.times.len() && times.windows(2).all(|pair| pair[1] - pair[0] >= rules.min_gap));
    table
}

/// The candidates and the taken times after a restart that found only `stored`.
fn after_restart(nodes: &[Candidate], stored: &[(String, Time)]) -> (Vec<Candidate>, Vec<Taken>) {
    let stored: BTreeMap<_, _> = stored.iter().cloned().collect();
    let (done, rest): (Vec<_>, Vec<_>) = nodes.iter().cloned().partition(|node| stored.contains_key(&node.name));
    (rest, done.into_iter().map(|node| Taken { at: stored[&node.name], zone: node.zone }).collect())
}

#[test]
fn a_first_start_with_three_21_hour_old_nodes_spaces_them_before_the_limit() {
    let now = at(MONDAY);
    let table = checked(&spec(json!({})), &nodes(3, now - minutes(21 * 60)), &[], now);
    assert_eq!(table.times.len(), 3);
    assert!(in_order(&table).iter().all(|t| *t > now && *t <= now + minutes(150)));
}

#[test]
fn overdue_nodes_without_a_limit_take_the_earliest_free_slots() {
    let now = at(MONDAY);
    let mut nodes = nodes(3, now - minutes(50 * 60));
    nodes.iter_mut().for_each(|node| node.limit = None);
    let table = checked(&spec(json!({})), &nodes, &[Taken { at: now + minutes(15), zone: "z0".into() }], now);
    assert_eq!(in_order(&table), [now, now + minutes(25), now + minutes(35)]);
}

#[test]
fn a_node_inside_the_margin_is_unplaced() {
    let now = at(MONDAY);
    assert_eq!(checked(&spec(json!({})), &nodes(1, now - minutes(24 * 60 - 29)), &[], now).unplaced, ["n0"]);
}

#[test]
fn with_no_window_in_its_range_a_node_goes_early_only_to_beat_a_limit() {
    let spec = spec(json!({"allowedWindows": [{"start": "09:00", "end": "11:00"}]}));
    let now = at(MONDAY);
    let mut nodes = nodes(1, now);
    assert_eq!(in_order(&checked(&spec, &nodes, &[], now)), [at("2026-06-01T10:55:00Z")]);
    nodes[0].limit = None;
    assert_eq!(in_order(&checked(&spec, &nodes, &[], now)), [at("2026-06-02T09:00:00Z")]);
}

#[test]
fn a_full_range_is_packed_and_the_rest_are_unplaced() {
    // From 12h to 23h30m, every ten minutes.
    for (count, unplaced) in [(70, 0), (75, 5)] {
        assert_eq!(checked(&spec(json!({})), &nodes(count, at(MONDAY)), &[], at(MONDAY)).unplaced.len(), unplaced);
    }
}

#[test]
fn kills_cover_the_range_and_zones_take_turns() {
    let now = at(MONDAY);
    for (count, gap) in [(30, "10m"), (66, "10m"), (600, "10s")] {
        let nodes = nodes(count, now);
        let mut times = checked(&spec(json!({"minGap": gap})), &nodes, &[], now).times;
        times.sort_by_key(|(_, t)| *t);
        for third in 0..3 {
            let share = times.iter().filter(|(_, t)| ((*t - now).num_minutes() - 720) / 230 == third).count();
            assert!(share > count / 5, "{share} of {count} in third {third}");
        }
        let zone = |name: &String| &nodes.iter().find(|node| node.name == *name).unwrap().zone;
        // Chance alone would give a third.
        let repeats = times.windows(2).filter(|pair| zone(&pair[0].0) == zone(&pair[1].0)).count();
        assert!(repeats <= count / 10, "{repeats} repeats in {count}");
    }
}

#[test]
fn a_restart_part_way_gives_the_rest_the_same_times() {
    let (rules, now) = (rules(json!({})), at(MONDAY));
    let nodes = nodes(30, now);
    let times = rules.schedule(&nodes, &[], now).times;
    for stored in 0..30 {
        let (rest, taken) = after_restart(&nodes, &times[..stored]);
        assert_eq!(rules.schedule(&rest, &taken, now + minutes(1)).times, times[stored..]);
    }
}

#[test]
fn a_skipped_hour_never_opens_and_a_repeated_one_opens_twice() {
    let window = json!({"days": ["Sun"], "start": "02:15", "end": "02:45"});
    let rules = rules(json!({"timeZone": "Europe/Amsterdam", "allowedWindows": [window]}));
    for (from, open) in [
        ("2026-03-22T02:00:00Z", "2026-04-05T00:15:00Z"),
        ("2026-10-24T00:00:00Z", "2026-10-25T00:15:00Z"),
        ("2026-10-25T00:45:00Z", "2026-10-25T01:15:00Z"),
        ("2026-10-25T01:44:59.5Z", "2026-10-25T01:44:59.5Z"),
    ] {
        assert_eq!(rules.next_open(at(from)), Some(at(open)));
    }
}

macro_rules! refused {
    ($($name:ident: $fields:tt => $field:literal,)*) => {$(
        #[test]
        fn $name() {
            let error = Rules::new(&spec(json!($fields))).unwrap_err();
            assert!(error.starts_with(concat!($field, ": ")), "{error}");
        }
    )*};
}

refused! {
    an_unknown_zone_is_refused: {"timeZone": "Europe/Atlantis"} => "timeZone",
    min_above_max_is_refused: {"age": {"min": "25h"}} => "age.min",
    a_max_of_zero_is_refused: {"age": {"min": "0s", "max": "0s"}} => "age.max",
    a_huge_max_is_refused: {"age": {"max": "9999999h"}} => "age.max",
    a_malformed_gap_is_refused: {"minGap": "soon"} => "minGap",
    a_malformed_start_is_refused: {"allowedWindows": [{"start": "24:00", "end": "01:00"}]} => "allowedWindows[0].start",
    a_malformed_end_is_refused: {"deniedWindows": [{"start": "09:00", "end": "9:30"}]} => "deniedWindows[0].end",
    an_empty_window_is_refused: {"allowedWindows": [{"start": "09:00", "end": "09:00"}]} => "allowedWindows[0].end",
    windows_that_never_open_are_refused: {
        "allowedWindows": [{"start": "23:00", "end": "01:00"}], "deniedWindows": [{"start": "22:00", "end": "02:00"}]
    } => "deniedWindows",
}

/// A policy with windows on the quarter hour, and a time at which to use it.
fn policies() -> impl Strategy<Value = (PreemptibleNodePolicySpec, Time)> {
    let windows = |most| {
        let clock = |quarter: u32| format!("{:02}:{:02}", quarter / 4, quarter % 4 * 15);
        let days = prop::sample::subsequence(vec!["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"], 0..=7);
        let window = move |(days, start, end)| json!({"days": days, "start": clock(start), "end": clock(end)});
        prop::collection::vec((days, 0..96u32, 0..=96u32).prop_map(window), 0..=most)
    };
    let policy = |((zone, now), allowed, denied)| {
        let spec = spec(json!({"timeZone": zone, "allowedWindows": allowed, "deniedWindows": denied}));
        Rules::new(&spec).is_ok().then(|| (spec, at(now)))
    };
    (prop::sample::select(&PLACES), windows(3), windows(2)).prop_filter_map("invalid", policy)
}

fn check_a_fleet(mut spec: PreemptibleNodePolicySpec, now: Time, count: usize, seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    // From roomy to overfull.
    spec.min_gap = format!("{}s", rng.usize(0..=100_000 / count));
    let now = now + TimeDelta::milliseconds(rng.i64(0..3_600_000));
    let mut nodes = nodes(count, now);
    for node in &mut nodes {
        node.born -= TimeDelta::milliseconds(rng.i64(0..26 * 3_600_000));
        node.limit =
            [None, Some(24 * 60), Some(rng.i64(0..40 * 60))][rng.usize(0..3)].map(|it| node.born + minutes(it));
    }
    let mut taken: Vec<_> =
        (0..rng.usize(0..5)).map(|_| Taken { at: now + minutes(rng.i64(-10..900)), zone: "z0".into() }).collect();
    let mut table = checked(&spec, &nodes, &taken, now);
    rng.shuffle(&mut nodes);
    rng.shuffle(&mut taken);
    assert_eq!(Rules::new(&spec).unwrap().schedule(&nodes, &taken, now), table);

    rng.shuffle(&mut table.times);
    nodes.retain(|node| table.unplaced.binary_search(&node.name).is_err());
    let (rest, stored) = after_restart(&nodes, &table.times[..rng.usize(0..=table.times.len())]);
    assert_eq!(checked(&spec, &rest, &[taken, stored].concat(), now).unplaced, [""; 0]);
}

/// Tries every order, with each kill at its earliest. Ranges are in minutes.
fn fits(ranges: &[(i64, i64)], from: i64, usable: &impl Fn(i64) -> bool) -> bool {
    ranges.is_empty()
        || (0..ranges.len()).any(|index| {
            let mut rest = ranges.to_vec();
            let (first, last) = rest.remove(index);
            (first.max(from)..=last).find(|&t| usable(t)).is_some_and(|t| fits(&rest, t + 10, usable))
        })
}

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

proptest! {
    #![proptest_config(config(64))]

    #[test]
    fn windows_follow_the_wall_clock((spec, now) in policies()) {
        let rules = Rules::new(&spec).unwrap();
        let mut next = None;
        for t in (0..3 * 96).rev().map(|quarter| now + minutes(15 * quarter)) {
            let before = t - TimeDelta::seconds(1);
            prop_assert_eq!((rules.is_open(t), rules.is_open(before)), (oracle(&spec, t), oracle(&spec, before)));
            next = if oracle(&spec, t) { Some(t) } else { next };
            prop_assert!(next.is_none() || rules.next_open(t) == next, "from {}", t);
        }
    }

    #[test]
    fn timetables_are_valid_in_any_order_and_after_a_restart((spec, now) in policies(), count in 1..80usize, seed: u64) {
        check_a_fleet(spec, now, count, seed);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 0, ..config(4) })]

    #[test]
    fn so_are_those_of_5000_nodes((spec, now) in policies(), seed: u64) {
        check_a_fleet(spec, now, 5000, seed);
    }
}

proptest! {
    #![proptest_config(config(600))]

    #[test]
    fn all_are_placed_whenever_some_order_fits(
        ranges in prop::collection::vec((0..50i64, 0..45i64), 2..=6), busy in -10..90i64,
    ) {
        let spec = spec(json!({"deniedWindows": [{"start": "00:31", "end": "00:34"}]}));
        let now = at(MONDAY);
        let ranges: Vec<_> = ranges.into_iter().map(|(first, length)| (first, first + 3 + length)).collect();
        let mut nodes = nodes(ranges.len(), now);
        for (node, &(first, last)) in nodes.iter_mut().zip(&ranges) {
            (node.born, node.limit) = (now + minutes(first - 720), Some(now + minutes(last) + LIMIT_MARGIN));
        }
        let table = checked(&spec, &nodes, &[Taken { at: now + minutes(busy), zone: "z0".into() }], now);
        let usable = |t: i64| !(31..34).contains(&t) && (t - busy).abs() >= 10;
        prop_assert_eq!(table.unplaced.is_empty(), fits(&ranges, 0, &usable));
    }
}

//! Seeded properties of the real planner's placements, on random fleets.
#![allow(clippy::unwrap_used)]

mod fleet;

use fastrand::Rng;
use fleet::{Subject, with};
use lifeboat::{
    api::Record,
    plan::{Fleet, Member, health::Health},
};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

type Shares = BTreeMap<String, i32>;

const TOPICS: [&str; 4] = ["cluster", "zone", "region", "provider"];

struct Case {
    fleet: Fleet,
    replicas: i32,
    placement: Value,
    /// By topic: the fewest and the most groups.
    bounds: Vec<(&'static str, usize, usize)>,
    excluded: String,
    divided: bool,
    by_room: bool,
}

impl Case {
    fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let members = (0..rng.usize(2..=7)).map(|index| {
            let (zone, provider) = (rng.u8(..4), rng.u8(..2));
            let taints = if rng.u8(..7) == 0 { json!([{"key": "no", "effect": "NoSchedule"}]) } else { json!([]) };
            let spec = json!({"zone": format!("z{zone}"), "region": format!("r{}", zone / 2), "provider": format!("p{provider}"), "taints": taints});
            fleet::member(&format!("m{index}"), spec, (0..rng.usize(..4)).map(|_| (rng.i64(1..8), 0)).collect::<Vec<_>>())
        });
        let fleet = fleet::fleet(members.collect::<Vec<_>>());
        let bound = |topic| {
            let min = rng.usize(1..=2);
            (rng.u8(..4) == 0).then(|| (topic, min, min + rng.usize(..3)))
        };
        let bounds: Vec<_> = TOPICS.into_iter().filter_map(bound).collect();
        let weights: Vec<_> = fleet
            .members
            .keys()
            .map(|name| json!({"targetCluster": {"clusterNames": [name]}, "weight": rng.u8(1..5)}))
            .collect();
        let style = rng.u8(..5);
        let scheduling = match style {
            0 => json!({"replicaSchedulingType": "Duplicated"}),
            1 => json!({}),
            2 => json!({"weightPreference": {"staticWeightList": weights}}),
            3 => json!({"weightPreference": {"dynamicWeight": "AvailableReplicas"}}),
            _ => json!({"replicaDivisionPreference": "Aggregated"}),
        };
        let spread: Vec<_> = bounds
            .iter()
            .map(|(topic, min, max)| json!({"spreadByField": topic, "minGroups": min, "maxGroups": max}))
            .collect();
        let excluded = format!("m{}", rng.u8(..10));
        let placement = json!({"clusterAffinity": {"exclude": [excluded]}, "replicaScheduling": scheduling, "spreadConstraints": spread});
        Self { fleet, replicas: rng.i32(4..20), placement, bounds, excluded, divided: style > 0, by_room: style > 2 }
    }

    /// The record once the planner has no more to decide.
    fn settle(&self, record: &Record, changes: Value) -> Record {
        let spec = with(json!({"replicas": self.replicas, "placement": self.placement}), changes);
        let pod = json!({"containers": [{"resources": {"requests": {"cpu": "2"}}}]});
        let mut subject = Subject::new("web", &pod, spec, record, &self.fleet);
        subject.step(&self.fleet);
        assert!(!subject.step(&self.fleet).0, "planning again changed {:#?}", subject.binding.record);
        subject.binding.record
    }

    fn first(&self) -> Record {
        self.settle(&Record::default(), json!({}))
    }

    fn allowed(&self) -> Vec<&Member> {
        let usable = |it: &&Member| it.spec.taints.is_empty() && it.name != self.excluded && it.reachable;
        self.fleet.members.values().filter(usable).collect()
    }

    fn groups<'a>(&self, topic: &str, names: impl Iterator<Item = &'a String>) -> usize {
        let group = |name: &'a String| self.fleet.members[name].spec.field(topic).unwrap_or(name).to_owned();
        names.map(group).collect::<BTreeSet<_>>().len()
    }

    fn is_spread<'a>(&self, names: impl Iterator<Item = &'a String> + Clone) -> bool {
        self.bounds.iter().all(|(topic, min, max)| (min..=max).contains(&&self.groups(topic, names.clone())))
    }

    /// Node by node: a pod of two cores does not fit on two nodes of one.
    fn room(&self, name: &str) -> i32 {
        self.fleet.members[name].nodes.values().map(|node| (node.allocatable.cpu / 2000) as i32).sum()
    }
}

fn shares(record: &Record) -> Shares {
    record.active().filter(|copy| copy.replicas > 0).map(|copy| (copy.name.clone(), copy.replicas)).collect()
}

fn never_fewer(after: &Shares, before: &Shares) -> bool {
    before.iter().all(|(name, share)| after.get(name) >= Some(share))
}

/// Checks every seed, and that enough of them reached the point of the check.
fn for_all(check: impl Fn(Case) -> bool) {
    let telling = (0..600).filter(|seed| {
        println!("seed {seed}");
        check(Case::new(*seed))
    });
    assert!(telling.count() > 50);
}

#[test]
fn totals_and_constraints_hold_and_what_can_be_placed_is() {
    for_all(|case| {
        let (record, allowed) = (case.first(), case.allowed());
        let placed = shares(&record);
        let subset = |mask: usize| {
            allowed.iter().enumerate().filter(move |(index, _)| mask >> index & 1 == 1).map(|(_, it)| &it.name)
        };
        let feasible = (1..1 << allowed.len()).any(|mask| case.is_spread(subset(mask)));
        assert_eq!(!placed.is_empty(), feasible, "{record:#?}");
        assert_eq!(record, case.first(), "the same input gave another result");
        for member in case.fleet.members.values().filter(|it| !it.spec.taints.is_empty() && it.name != case.excluded) {
            assert!(record.rejected[&member.name].contains("taint"));
        }
        if feasible {
            assert!(placed.keys().all(|name| allowed.iter().any(|member| member.name == *name)));
            assert!(case.is_spread(placed.keys()), "{placed:?}");
            let whole = placed.values().all(|share| *share == case.replicas);
            assert!(if case.divided { placed.values().sum::<i32>() == case.replicas } else { whole }, "{placed:?}");
        }
        feasible
    });
}

#[test]
fn no_member_is_overfilled_while_the_fleet_has_room() {
    for_all(|mut case| {
        (case.bounds, case.placement["spreadConstraints"], case.replicas) = (Vec::new(), json!([]), case.replicas / 3);
        let fits = case.by_room && case.allowed().iter().map(|it| case.room(&it.name)).sum::<i32>() >= case.replicas;
        assert!(!fits || shares(&case.first()).iter().all(|(name, share)| *share <= case.room(name)));
        fits
    });
}

#[test]
fn scaling_only_adds_or_only_removes_and_keeps_the_spread() {
    for_all(|case| {
        let first = case.first();
        let placed = shares(&first);
        for by in [3, -2].into_iter().filter(|_| case.divided && !placed.is_empty()) {
            let scaled = shares(&case.settle(&first, json!({"replicas": case.replicas + by})));
            assert!(
                if by > 0 { never_fewer(&scaled, &placed) } else { never_fewer(&placed, &scaled) },
                "{placed:?} {scaled:?}"
            );
            assert_eq!(scaled.values().sum::<i32>(), case.replicas + by);
            assert!(case.replicas + by < 4 || case.is_spread(scaled.keys()), "{placed:?} {scaled:?}");
        }
        case.divided && !placed.is_empty()
    });
}

#[test]
fn a_failure_moves_only_its_members_replicas_and_within_the_most_groups() {
    for_all(|mut case| {
        let first = case.first();
        let mut survivors = shares(&first);
        let Some((lost, _)) = survivors.pop_first() else { return false };
        let member = case.fleet.members.get_mut(&lost).unwrap();
        (member.health, member.reachable) = (Health::Unreachable(String::new()), false);
        let after = shares(&case.settle(&first, json!({})));
        let within = |names: Vec<&String>| {
            case.bounds.iter().all(|(topic, _, max)| case.groups(topic, names.iter().copied()) <= *max)
        };
        let has_refuge = case.allowed().iter().any(|it| within(survivors.keys().chain([&it.name]).collect()));
        assert!(never_fewer(&after, &survivors) && within(after.keys().collect()), "{survivors:?} {after:?}");
        assert_eq!(after.contains_key(&lost), !has_refuge);
        assert!(!case.divided || after.values().sum::<i32>() == case.replicas);
        has_refuge
    });
}

#[test]
fn an_edit_that_asks_for_nothing_new_or_for_the_impossible_moves_nothing() {
    for_all(|case| {
        let first = case.first();
        let edits = [
            json!({"clusterAffinity": {"exclude": [case.excluded, "nowhere"]}}),
            json!({"spreadConstraints": [{"spreadByField": "provider", "minGroups": 3}]}),
        ];
        for edit in edits {
            let edited = case.settle(&first, json!({"placement": with(case.placement.clone(), edit)}));
            assert_eq!((shares(&edited), edited.moves.len()), (shares(&first), 0), "{}", case.placement);
        }
        let failing_back = case.settle(&first, json!({"failover": {"failback": {"afterSeconds": 0}}}));
        assert_eq!(shares(&failing_back), shares(&first));
        !first.clusters.is_empty()
    });
}

#[test]
fn a_rebalance_gives_what_a_first_placement_would() {
    for_all(|mut case| {
        let elsewhere = json!({"clusterAffinity": {"clusterNames": ["m0"]}, "replicaScheduling": case.placement["replicaScheduling"]});
        let (first, skewed) = (case.first(), case.settle(&Record::default(), json!({"placement": elsewhere})));
        // What it holds on m0 is not free there any more.
        let pod = json!({"containers": [{"resources": {"requests": {"cpu": "2"}}}]});
        let holder =
            Subject::new("web", &pod, json!({"replicas": case.replicas, "placement": elsewhere}), &skewed, &case.fleet);
        for need in holder.plan(&case.fleet).needs {
            case.fleet.members.get_mut(&need.member).unwrap().hold_room(&"shop".into(), &need);
        }
        let rebalanced = case.settle(&skewed, json!({"rescheduleTriggeredAt": "2030-01-01T00:00:00Z"}));
        assert!(
            first.clusters.is_empty() || shares(&rebalanced) == shares(&first),
            "{:?} {:?}",
            shares(&rebalanced),
            shares(&first)
        );
        !first.clusters.is_empty() && shares(&skewed) != shares(&first)
    });
}

#[test]
fn a_record_names_at_most_a_hundred_members_that_were_passed_over() {
    let tainted = json!({"taints": [{"key": "busy", "effect": "NoSchedule"}]});
    let others = (0..150).map(|index| fleet::member(&format!("m{index}"), tainted.clone(), [(4, 0)]));
    let fleet = fleet::fleet(others.chain([fleet::member("open", json!({}), [(4, 0)])]));
    let mut subject = Subject::new("web", &json!({"containers": [{}]}), json!({}), &Record::default(), &fleet);
    subject.step(&fleet);
    let record = &subject.binding.record;
    assert_eq!((shares(record), record.rejected.len()), (Shares::from([("open".into(), 1)]), 100));
}

#[test]
fn room_that_is_given_back_on_the_first_node_is_held_again() {
    let mut fleet = fleet::fleet([fleet::member("m0", json!({}), [(2, 0); 3])]);
    let pod = json!({"containers": [{"resources": {"requests": {"cpu": "2"}}}]});
    let needs = ["a", "b", "c", "d"]
        .map(|name| Subject::new(name, &pod, json!({}), &Record::default(), &fleet).plan(&fleet).needs.remove(0));
    let (member, namespace) = (fleet.members.get_mut("m0").unwrap(), "shop".into());
    needs[..3].iter().for_each(|need| member.hold_room(&namespace, need));
    member.room.release(&("shop".into(), needs[0].workload.clone()));
    assert_eq!(member.room.fits(&needs[3].demand), 1);
    member.hold_room(&namespace, &needs[3]);
    assert_eq!(member.room.fits(&needs[3].demand), 0);
}

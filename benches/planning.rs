//! Plans a first placement for every binding, then a member's failure: `cargo bench --bench planning`.
#![allow(clippy::unwrap_used)]

#[path = "../tests/placement/fleet.rs"]
mod fleet;

use fastrand::Rng;
use fleet::Subject;
use lifeboat::{
    api::Record,
    plan::{Fleet, health::Health},
};
use serde_json::{Value, json};
use std::time::Instant;

const NODES: usize = 500;

/// One of 200 shapes, a fifth of which keep to a node pool.
fn pod(rng: &mut Rng) -> Value {
    let requests =
        json!({"cpu": format!("{}m", 100 * rng.u32(1..=10)), "memory": format!("{}Mi", 256 << rng.u32(..4))});
    let selector = if rng.u8(..5) == 0 { json!({"pool": rng.u8(..4).to_string()}) } else { json!({}) };
    json!({"containers": [{"resources": {"requests": requests}}], "nodeSelector": selector})
}

/// Each of these considers every member.
fn spec(rng: &mut Rng) -> Value {
    let zones = json!([{"spreadByField": "zone", "minGroups": 2}, {"spreadByField": "cluster", "maxGroups": 3}]);
    let dynamic = json!({"weightPreference": {"dynamicWeight": "AvailableReplicas"}});
    let (placement, mode) = match rng.u8(..5) {
        0 => (json!({"replicaScheduling": dynamic}), "Graciously"),
        1 => (json!({"replicaScheduling": dynamic, "spreadConstraints": zones}), "Graciously"),
        2 => (json!({"replicaScheduling": {"replicaDivisionPreference": "Aggregated"}}), "Graciously"),
        3 => (json!({"spreadConstraints": zones}), "Never"),
        _ => (json!({}), "Immediately"),
    };
    json!({"replicas": rng.u8(2..=10), "placement": placement, "failover": {"purgeMode": mode}})
}

/// Seconds for one whole plan of each binding, with the room that it takes held against the next.
fn round(fleet: &mut Fleet, subjects: &mut [Subject]) -> f64 {
    let start = Instant::now();
    for subject in subjects {
        for need in subject.step(fleet).1.needs {
            fleet.members.get_mut(&need.member).unwrap().hold_room(&subject.binding.id.namespace, &need);
        }
    }
    start.elapsed().as_secs_f64()
}

fn main() {
    println!("bindings  members  place (s)  a member fails (s)  ns per binding and member");
    for (bindings, members) in [(1000, 10), (10_000, 10), (1000, 100), (10_000, 100), (20_000, 200)] {
        let rng = &mut Rng::with_seed(1);
        let member = |index: usize| {
            let nodes: Vec<_> = (0..NODES).map(|node| (4 << rng.u8(..3), node % 4)).collect();
            fleet::member(&format!("member-{index}"), json!({"zone": format!("zone-{}", index % 6)}), nodes)
        };
        let mut fleet = fleet::fleet((0..members).map(member).collect::<Vec<_>>());
        let subject = |index| Subject::new(&format!("app-{index}"), &pod(rng), spec(rng), &Record::default(), &fleet);
        let mut subjects: Vec<_> = (0..bindings).map(subject).collect();
        let place = round(&mut fleet, &mut subjects);
        assert!(subjects.iter().all(|it| it.binding.record.replicas >= 2));

        let failed = fleet.members.get_mut("member-0").unwrap();
        (failed.health, failed.reachable) = (Health::Unreachable(String::new()), false);
        let fail = round(&mut fleet, &mut subjects);
        assert!(subjects.iter().all(|it| it.binding.record.active().all(|copy| copy.name != "member-0")));
        println!(
            "{bindings:8}  {members:7}  {place:9.3}  {fail:18.3}  {:25.0}",
            place * 1e9 / (bindings * members) as f64
        );
    }
}

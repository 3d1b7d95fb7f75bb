//! Placement by room, spread and priority.

use crate::{
    fixture::{Fleet, block_on},
    manifests::*,
    spot::needing_a_cpu,
};
use lifeboat::sandbox::{Fault, NodeSpec};
use serde_json::{Value, json};

/// Its pods take a core each, on the nodes of [`Fleet::add_room`].
pub fn pooled(name: &str, replicas: i32) -> Value {
    with(needing_a_cpu(deployment(name, replicas)), "spec.template.spec.nodeSelector", json!({"pool": "small"}))
}

fn placed(workload: Value, placement: Value) -> Value {
    with(simple("Graciously", workload), "spec.placement", placement)
}

fn by_room() -> Value {
    json!({"weightPreference": {"dynamicWeight": "AvailableReplicas"}})
}

fn east_then_the_rest() -> Value {
    let groups =
        json!([{"affinityName": "home", "clusterNames": ["east"]}, {"affinityName": "rest", "exclude": ["east"]}]);
    json!({"clusterAffinities": groups, "replicaScheduling": {}})
}

impl Fleet {
    /// Returns once Lifeboat has seen the node.
    pub fn add_room(&self, member: &str, node: &str, cpus: u32) {
        let seen = || self.get("hub", &format!("memberclusters/{member}"))["status"]["readyNodes"].as_i64();
        let (before, labels) = (seen(), [("pool".into(), "small".into())].into());
        block_on(self.sandbox.add_node(member, NodeSpec { cpus, labels, spot: false, ..NodeSpec::spot(node, "a") }))
            .unwrap();
        self.until(|| self.get(member, &format!("nodes/{node}")), |it| it["spec"]["taints"].is_null());
        self.until(seen, |now| *now > before);
    }

    fn set_zones(&self, zones: [(&str, &str); 3]) {
        for (member, zone) in zones {
            self.patch("hub", &format!("membercluster/{member}"), json!({"spec": {"zone": zone, "region": "eu"}}));
            self.await_member(member, "Healthy");
        }
    }
}

#[test]
fn evicted_workloads_fill_each_member_to_its_room() {
    let fleet = Fleet::new();
    for (member, node, cpus) in [("east", "e", 15), ("west", "w1", 6), ("west", "w2", 4), ("north", "n", 5)] {
        fleet.add_room(member, node, cpus);
    }
    let names: Vec<_> = (0..15).map(|index| format!("app-{index}")).collect();
    fleet.deploy(&names.iter().map(|name| placed(pooled(name, 1), east_then_the_rest())).collect::<Vec<_>>());
    fleet.taint("east", "drain");
    names.iter().for_each(|name| drop(fleet.await_phase(name, "Completed")));
    let on = |layout| names.iter().filter(|name| fleet.layout(name) == layout).count();
    assert_eq!([on("west:1"), on("north:1")], [10, 5]);
    assert!(fleet.get("hub", "memberclusters/west")["status"]["room"]["millicores"].as_i64() > Some(0));
}

#[test]
fn when_a_member_fails_the_important_bindings_get_the_room() {
    let fleet = Fleet::new();
    fleet.add_room("east", "e", 6);
    fleet.add_room("west", "w", 2);
    fleet.add_room("north", "n", 1);
    let class = object("scheduling.k8s.io/v1", "PriorityClass", "vital", json!({"value": 1000}));
    let groups = json!([{"affinityName": "home", "clusterNames": ["east"]}, {"affinityName": "near", "clusterNames": ["west"]},
        {"affinityName": "far", "clusterNames": ["north"]}]);
    let placement = json!({"clusterAffinities": groups, "replicaScheduling": by_room()});
    let ranked = |name, priority| with(placed(pooled(name, 1), placement.clone()), "spec.schedulePriority", priority);
    fleet.deploy(&[
        class,
        ranked("a-batch", json!({"priority": -1})),
        ranked("b-plain", json!({})),
        ranked("y-high", json!({"priority": 10})),
        ranked("z-vital", json!({"priorityClassName": "vital"})),
    ]);
    fleet.inflict("east", Fault::Kill);
    for (app, layout) in [("z-vital", "west:1"), ("y-high", "west:1"), ("b-plain", "north:1")] {
        fleet.await_layout(app, layout);
    }
    // With no room anywhere it is placed all the same, which is what makes an autoscaler add a node.
    assert_eq!(fleet.await_phase("a-batch", "Replacing")["status"]["to"], "west");
}

#[test]
fn dynamic_weights_aggregation_and_overflow_follow_the_room() {
    let fleet = Fleet::new();
    for (member, node, cpus) in [("east", "e", 4), ("west", "w", 8), ("north", "n", 12)] {
        fleet.add_room(member, node, cpus);
    }
    fleet.deploy(&[placed(pooled("weighed", 6), json!({"replicaScheduling": by_room()}))]);
    assert_eq!(fleet.layout("weighed"), "east:1 west:2 north:3");
    fleet.deploy(&[placed(
        pooled("packed", 10),
        json!({"replicaScheduling": {"replicaDivisionPreference": "Aggregated"}}),
    )]);
    assert_eq!(fleet.layout("packed"), "west:1 north:9");

    let group = json!({"affinityName": "own", "clusterNames": ["east"], "overflowAffinities": [{"affinityName": "cloud", "clusterNames": ["west"]}]});
    let burst = placed(pooled("burst", 2), json!({"clusterAffinities": [group], "replicaScheduling": by_room()}));
    fleet.deploy(std::slice::from_ref(&burst));
    for (replicas, layout) in [(2, "east:2"), (6, "east:3 west:3"), (4, "east:3 west:1")] {
        fleet.kubectl("hub", &["scale", "rb/burst", &format!("--replicas={replicas}")]);
        fleet.await_layout("burst", layout);
    }
    let refusal = fleet.try_apply("hub", &[with(burst, "spec.placement.replicaScheduling", Value::Null)]).unwrap_err();
    assert!(refusal.contains("overflowAffinities need"), "{refusal}");
}

#[test]
fn full_members_still_count_for_their_zone() {
    let fleet = Fleet::new();
    fleet.set_zones([("east", "one"), ("west", "one"), ("north", "two")]);
    fleet.add_room("east", "e", 8);
    fleet.add_room("north", "n", 2);
    let spread =
        json!({"replicaScheduling": by_room(), "spreadConstraints": [{"spreadByField": "zone", "minGroups": 2}]});
    fleet.deploy(&[placed(pooled("web", 10), spread)]);
    assert_eq!(fleet.layout("web"), "east:8 north:2");

    // Ruled out, east would leave its zone looking empty if only candidates were counted.
    fleet.patch("hub", "membercluster/east", json!({"spec": {"taints": [{"key": "full", "effect": "NoSchedule"}]}}));
    fleet.add_room("west", "w", 50);
    fleet.add_room("north", "n2", 5);
    fleet.kubectl("hub", &["scale", "rb/web", "--replicas=14"]);
    fleet.await_layout("web", "east:8 north:6");
    let status =
        fleet.until(|| fleet.get("hub", "resourcebindings/web")["status"].clone(), |it| it["rejected"].is_object());
    assert_eq!(status["rejected"], json!({"east": "east has the taint \"full\" (NoSchedule)"}));
}

#[test]
fn spread_and_field_selectors_choose_members_and_an_impossible_edit_moves_nothing() {
    let fleet = Fleet::new();
    fleet.set_zones([("east", "one"), ("west", "one"), ("north", "two")]);
    let zones = |min| json!({"spreadConstraints": [{"spreadByField": "zone", "minGroups": min}, {"maxGroups": 2}]});
    let outside = json!({"matchExpressions": [{"key": "zone", "operator": "NotIn", "values": ["one"]}]});
    fleet.deploy(&[
        placed(deployment("web", 1), zones(2)),
        placed(deployment("far", 1), json!({"clusterAffinity": {"fieldSelector": outside}})),
    ]);
    let (layout, pods) = (fleet.layout("web"), fleet.pods("web"));
    assert!(["east:1 north:1", "west:1 north:1"].contains(&&*layout) && fleet.layout("far") == "north:1");
    assert_eq!(fleet.get("hub", "resourcebindings/far")["status"]["unmatched"], "east, west");

    for (placement, why) in [
        (zones(3), "3 groups by \"zone\""),
        (json!({"spreadConstraints": [{"spreadByField": "provider"}]}), "has no \"provider\""),
    ] {
        fleet.apply(&[placed(deployment("web", 1), placement)]);
        assert!(fleet.await_condition("web", "Scheduled", "Blocked").contains(why));
    }
    assert_eq!((fleet.pods("web"), fleet.tasks("web").len()), (pods, 0));
    let backwards = placed(deployment("web", 1), json!({"spreadConstraints": [{"minGroups": 3, "maxGroups": 2}]}));
    assert!(fleet.try_apply("hub", &[backwards]).unwrap_err().contains("maxGroups is less than minGroups"));

    // A drain may not cost the spread, but a failure may.
    fleet.deploy(&[placed(deployment("web", 1), zones(2))]);
    fleet.taint("north", "drain");
    assert!(fleet.await_phase("web", "Blocked")["status"]["message"].as_str().unwrap().contains("spreadConstraints"));
    fleet.inflict("north", Fault::Kill);
    fleet.await_layout("web", "east:1 west:1");
    assert!(fleet.await_condition("web", "Scheduled", "Scheduled").contains("1 of the 2 groups"));
}

#[test]
fn a_rebalance_gives_what_a_first_placement_would() {
    let fleet = Fleet::new();
    fleet.deploy(&[placed(deployment("web", 7), json!({"replicaScheduling": {}}))]);
    let first = fleet.layout("web");
    fleet.apply(&[task("empty", "web", "east")]);
    fleet.await_phase("web", "Completed");
    assert_ne!(fleet.layout("web"), first);
    fleet.patch("hub", "rb/web", json!({"spec": {"rescheduleTriggeredAt": "2030-01-01T00:00:00Z"}}));
    fleet.await_layout("web", &first);
}

//! Application failover, state preservation and failback.

use crate::{fixture::Fleet, manifests::*, room::pooled};
use lifeboat::sandbox::Fault;
use serde_json::{Value, json};
use std::time::Instant;

pub fn failing_over(binding: Value, toleration: i32, startup: i32) -> Value {
    let terms = json!({"decisionConditions": {"tolerationSeconds": toleration}, "startupSeconds": startup});
    with(binding, "spec.failover.application", terms)
}

fn make_unready(fleet: &Fleet, member: &str, app: &str) {
    fleet.kubectl(member, &["annotate", "pods", "-l", &format!("app={app}"), "sandbox.lifeboat.dev/unready-on=*"]);
}

#[test]
fn an_unhealthy_application_moves_in_every_mode_and_is_not_put_back() {
    let fleet = Fleet::new();
    let modes =
        [("soft", "Graciously", "west:2"), ("strict", "Immediately", "west:2"), ("kept", "Never", "east:2 west:2")];
    let bound = |(app, mode, _)| failing_over(simple(mode, scripted(deployment(app, 2), "stop-seconds", "1")), 1, 600);
    let swapped = with(bound(("swapped", "Never", "")), "spec.failover.application.purgeMode", json!("Graciously"));
    fleet.deploy(&[&modes.map(bound)[..], std::slice::from_ref(&swapped)].concat());
    let start = Instant::now();
    for (app, _, layout) in modes.into_iter().chain([("swapped", "", "west:2")]) {
        make_unready(&fleet, "east", app);
        let task = fleet.await_phase(app, if app == "kept" { "Retained" } else { "Completed" });
        assert_eq!((fleet.layout(app), &task["spec"]["reason"]), (layout.into(), &json!("ApplicationFailure")));
    }
    assert_eq!(fleet.running("strict").since(start).max(), Some(2));

    // East comes first in the placement, and is healthy.
    fleet.taint("west", "drain");
    for (app, ..) in modes {
        fleet.until(|| fleet.layout(app), |layout| layout.ends_with("north:2"));
        let rejected = fleet.get("hub", &format!("resourcebindings/{app}"))["status"]["rejected"]["east"].to_string();
        assert!(rejected.contains("avoided until"), "{rejected}");
    }
    let weakened = with(swapped, "spec.failover.purgeMode", json!("Immediately"));
    assert!(fleet.try_apply("hub", &[weakened]).unwrap_err().contains("may only swap"));
}

#[test]
fn only_the_replicas_that_stay_unschedulable_move() {
    let fleet = Fleet::new();
    fleet.add_room("east", "e", 8);
    fleet.add_room("west", "w", 8);
    let web = with(simple("Graciously", pooled("web", 10)), "spec.placement.replicaScheduling", json!({}));
    fleet.apply(std::slice::from_ref(&web));
    fleet.await_unready("web", "8 of 10");
    let pods = fleet.until(|| fleet.pods("web"), |pods| pods.iter().all(|pod| pod.ready));
    // The start-up allowance applies on west too, where a busy machine may need several seconds to start a pod.
    fleet.apply(&[failing_over(web, 1, 10)]);
    assert_eq!(fleet.await_phase("web", "Completed")["spec"]["replicas"], 2);
    assert_eq!((fleet.layout("web").as_str(), &fleet.pods("web")[..8]), ("east:8 west:2", &pods[..]));
}

#[test]
fn a_slow_start_is_left_alone_and_a_rollout_that_is_bad_everywhere_stops_moving() {
    let mut fleet = Fleet::new();
    fleet.deploy(&[failing_over(simple("Graciously", scripted(deployment("slow", 1), "start-seconds", "3")), 1, 600)]);
    assert_eq!((fleet.layout("slow").as_str(), fleet.tasks("slow").len()), ("east:1", 0));

    let bad = failing_over(simple("Graciously", scripted(deployment("bad", 1), "unready-on", "*")), 1, 1);
    fleet.apply(&[with(bad, "spec.failover.application.cooldownSeconds", json!(0))]);
    fleet.await_layout("bad", "east:1 west:1");
    fleet.restart();
    let is_final = |why: &String| why.contains("the copy on north stays") && why.contains("failed on east too");
    fleet.until(|| fleet.await_condition("bad", "Scheduled", "Blocked"), is_final);
}

#[test]
fn state_passes_from_a_dead_source_through_a_copy_that_never_got_healthy() {
    let mut fleet = Fleet::new();
    let rules = json!([
        {"aliasLabelName": "example.com/was-ready", "jsonPath": "{.readyReplicas}"},
        {"aliasLabelName": "example.com/why", "jsonPath": "{.conditions[?(@.type==\"Available\")].message}"},
    ]);
    let web = failing_over(simple("Graciously", scripted(deployment("web", 3), "unready-on", "west")), 1, 3);
    fleet.deploy(&[with(web, "spec.failover.statePreservation.rules", rules)]);
    assert!(fleet.get("east", "deployments/web")["metadata"]["annotations"]["lifeboat.dev/moved-from"].is_null());
    fleet.crash();
    fleet.inflict("east", Fault::Kill);
    fleet.restart();
    fleet.await_layout("web", "north:3");

    let metadata = &fleet.get("north", "deployments/web")["metadata"];
    let (labels, annotations) = (&metadata["labels"], &metadata["annotations"]);
    assert!(labels["example.com/was-ready"] == "3" && labels["example.com/why"].is_null(), "{labels}");
    assert_eq!(annotations["example.com/why"], "Deployment has minimum availability.");
    assert_eq!((&annotations["lifeboat.dev/moved-from"], fleet.tasks("web").len()), (&json!("east"), 2));
}

#[test]
fn failback_keeps_the_copy_that_returned() {
    let fleet = Fleet::new();
    let returning = |binding| with(binding, "spec.failover.failback.afterSeconds", json!(3));
    let split = json!({"clusterAffinity": {"exclude": ["north"]}, "replicaScheduling": {}});
    fleet.deploy(&[
        returning(simple("Graciously", deployment("web", 2))),
        returning(with(simple("Graciously", deployment("split", 4)), "spec.placement", split)),
        simple("Graciously", deployment("stays", 2)),
    ]);
    let uids = || ["deployments/web", "deployments/split"].map(|object| fleet.uid("east", object));
    let before = uids();
    fleet.inflict("east", Fault::Kill);
    for app in ["web", "split", "stays"] {
        fleet.await_phase(app, "Purging");
    }
    let start = Instant::now();
    fleet.heal("east");
    for (app, layout, count) in [("web", "east:2", 2), ("split", "east:2 west:2", 4)] {
        assert_eq!(fleet.await_phase(app, "Completed")["spec"]["reason"], "Failback");
        assert_eq!((fleet.layout(app).as_str(), fleet.serving(app).since(start).min()), (layout, Some(count)));
    }
    fleet.await_layout("stays", "west:2");
    assert_eq!(uids(), before);
}

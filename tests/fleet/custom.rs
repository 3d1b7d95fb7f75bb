//! Custom kinds. The tests play their operator.

use crate::{applications::failing_over, fixture::Fleet, manifests::*};
use serde_json::{Value, json};
use std::time::Instant;

/// Installs and allows the kind on east and west.
pub fn allow(fleet: &Fleet, kind: &str, subresources: Value) {
    let crd = with(crd("example.com", "v1", kind), "spec.versions.0.subresources", subresources);
    for member in ["east", "west"] {
        fleet.try_apply(member, std::slice::from_ref(&crd)).unwrap();
        fleet.kubectl(member, &["wait", "--for=condition=Established", "crd", "--all"]);
    }
    fleet.lifeboat(&["join", "east", "west", "--allow-kind", &format!("{kind}.example.com")]).unwrap();
}

fn read(fleet: &Fleet, member: &str, object: &str) -> Value {
    serde_json::from_str(&fleet.kubectl(member, &["get", object, "--ignore-not-found", "-o", "json"]))
        .unwrap_or_default()
}

fn report(fleet: &Fleet, member: &str, object: &str, status: Value) {
    fleet.until(|| read(fleet, member, object), Value::is_object);
    fleet.kubectl(
        member,
        &["patch", object, "--subresource=status", "--type=merge", "-p", &json!({"status": status}).to_string()],
    );
}

#[test]
fn a_kind_with_a_scale_subresource_is_divided_and_judged_by_its_conditions() {
    let fleet = Fleet::new();
    allow(
        &fleet,
        "Rollout",
        json!({"status": {}, "scale": {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"}}),
    );
    let rollout =
        object("example.com/v1", "Rollout", "web", json!({"spec": {"size": 6, "template": pod_template("web")}}));
    fleet.until(|| fleet.get("hub", "memberclusters/east"), |it| it["status"]["scalableKinds"].is_object());
    fleet.apply(&[with(simple("Graciously", rollout), "spec.placement", json!({"replicaScheduling": {}}))]);
    let size = |member| read(&fleet, member, "rollout.example.com/web")["spec"]["size"].clone();
    fleet.until(|| [size("east"), size("west")], |sizes| *sizes == [3, 3]);
    fleet.await_unready("web", "has 0 of 3 replicas");

    let status =
        |size, available: &str| json!({"size": size, "conditions": [{"type": "Available", "status": available}]});
    ["east", "west"]
        .into_iter()
        .for_each(|member| report(&fleet, member, "rollout.example.com/web", status(3, "True")));
    fleet.await_condition("web", "Ready", "Available");
    fleet.taint("east", "drain");
    fleet.await_unready("web", "has 3 of 6 replicas");
    report(&fleet, "west", "rollout.example.com/web", status(6, "False"));
    fleet.await_unready("web", "has 0 of 6 replicas");
    assert_eq!([size("east"), size("west")], [3, 6]);
    report(&fleet, "west", "rollout.example.com/web", status(6, "True"));
    fleet.await_phase("web", "Completed");
    assert!(read(&fleet, "east", "rollout.example.com/web").is_null());
}

#[test]
fn a_replacement_that_has_not_reported_yet_does_not_cost_the_old_copy() {
    let fleet = Fleet::new();
    allow(&fleet, "Cache", json!({"status": {}}));
    fleet.deploy(&[simple("Graciously", object("example.com/v1", "Cache", "one", json!({"spec": {"size": 1}})))]);
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    report(&fleet, "east", "cache/one", ready.clone());
    fleet.until(|| fleet.get("hub", "resourcebindings/one"), |it| it["status"]["clusters"][0]["reports"].is_object());
    fleet.taint("east", "drain");
    fleet.await_unready("one", "has not reported what the old copy did");
    assert!(read(&fleet, "east", "cache/one").is_object());
    report(&fleet, "west", "cache/one", ready);
    fleet.await_phase("one", "Completed");
}

#[test]
fn a_health_rule_fails_a_stream_over_with_its_state_and_no_overlap_of_its_pods() {
    let fleet = Fleet::new();
    allow(&fleet, "Stream", json!({"status": {}}));
    let stream = failing_over(
        simple("Immediately", object("example.com/v1", "Stream", "job", json!({"spec": {"jar": "a"}}))),
        1,
        600,
    );
    let stream = with(
        stream,
        "spec.failover.statePreservation.rules",
        json!([{"aliasLabelName": "job-id", "jsonPath": "{.job.id}"}]),
    );
    let judged = |rule: &str| with(stream.clone(), "spec.healthRules", json!([{"kind": "Stream", "healthy": rule}]));
    fleet.apply(&[with(judged("self.status.job.state =="), "spec.placement", ordered(&["east", "west"]))]);
    assert!(fleet.await_condition("job", "Ready", "Invalid").contains("spec.healthRules[0]"));
    fleet.apply(&[with(judged("self.status.job.state == 'RUNNING'"), "spec.placement", ordered(&["east", "west"]))]);
    fleet.await_unready("job", "its health rule gives no answer");

    // As Flink's operator does, it runs the pods through a Deployment, here of another name, that does not hold its owner.
    let owner = json!([{"apiVersion": "example.com/v1", "kind": "Stream", "name": "job", "uid": read(&fleet, "east", "stream/job")["metadata"]["uid"]}]);
    fleet.run_unbound(&[with(
        scripted(deployment("workers", 2), "stop-seconds", "3"),
        "metadata.ownerReferences",
        owner,
    )]);
    report(&fleet, "east", "stream/job", json!({"job": {"state": "RUNNING", "id": "first"}}));
    fleet.await_condition("job", "Ready", "Available");

    let start = Instant::now();
    report(&fleet, "east", "stream/job", json!({"job": {"state": "FAILED", "id": "last"}}));
    let successor = fleet.until(|| fleet.get("west", "streams/job"), Value::is_object);
    assert_eq!((fleet.layout("workers").as_str(), fleet.running("workers").since(start).max()), ("", Some(2)));
    assert_eq!(successor["metadata"]["labels"]["job-id"], "last");
}

#[test]
fn a_selector_that_argo_rollouts_has_narrowed_is_kept() {
    let fleet = Fleet::new();
    let web = |port| binding("web", "Graciously", &[with(service("web"), "spec.ports.0.port", json!(port))]);
    fleet.deploy(&[web(80)]);
    fleet.patch("east", "service/web", json!({"spec": {"selector": {"rollouts-pod-template-hash": "5d4f"}}}));
    fleet.deploy(&[web(81)]);
    let spec = &fleet.get("east", "services/web")["spec"];
    assert!(spec["ports"][0]["port"] == 81 && spec["selector"]["rollouts-pod-template-hash"] == "5d4f", "{spec}");
}

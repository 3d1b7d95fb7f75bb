//! The purge modes, with a source that is alive.

use crate::{
    fixture::{Fleet, text},
    manifests::*,
};
use serde_json::{Value, json};
use std::time::Instant;

#[test]
fn immediately_starts_no_pod_before_the_last_old_one_is_gone() {
    let mut fleet = Fleet::new();
    let slow = |kind, name| scripted(workload(kind, name, 2), "stop-seconds", "20");
    // Right after such a rollout, a Deployment's deletion does not wait for its old pods.
    let forgetful = with(slow("Deployment", "rolled"), "spec.revisionHistoryLimit", json!(0));
    let others = [simple("Immediately", slow("Deployment", "web")), simple("Immediately", slow("StatefulSet", "db"))];
    fleet.deploy(&[&others[..], &[simple("Immediately", forgetful.clone())]].concat());
    fleet.deploy(&[simple("Immediately", scripted(forgetful, "stop-seconds", "0"))]);
    assert_eq!(fleet.layout("rolled"), "east:4");

    let start = Instant::now();
    fleet.taint("east", "drain");
    fleet.await_phase("web", "Purging");
    fleet.until(|| fleet.pods("web"), |pods| pods.iter().all(|pod| pod.terminating));
    let pod = fleet.get("east", &format!("pods/{}", fleet.pods("web")[0].name));
    assert_eq!(pod["metadata"]["deletionGracePeriodSeconds"], 30, "a pod keeps its own grace period");
    fleet.restart();
    for app in ["web", "db", "rolled"] {
        fleet.await_phase(app, "Completed");
        let counts: Vec<_> = fleet.running(app).since(start).collect();
        let refill: Vec<_> = counts.iter().skip_while(|count| **count > 0).collect();
        assert!(!refill.is_empty() && refill.is_sorted(), "{app} overlapped: {counts:?}");
        assert_eq!(fleet.layout(app), "west:2");
    }
}

#[test]
fn the_only_copy_stays_when_no_other_member_fits() {
    let fleet = Fleet::new();
    let modes = ["Graciously", "Immediately", "Never"];
    let alone = |mode: &str| {
        let binding = with(simple(mode, deployment(&mode.to_lowercase(), 1)), "spec.placement", ordered(&["east"]));
        with(binding, "spec.failover.gracePeriodSeconds", json!(2))
    };
    fleet.deploy(&modes.map(alone));
    assert!(fleet.await_condition("never", "Protected", "NoTarget").contains("east"));
    fleet.taint("east", "drain");
    for app in modes.map(str::to_lowercase) {
        let task = fleet.await_overdue(&app);
        assert_eq!((&task["status"]["phase"], fleet.layout(&app).as_str()), (&json!("Blocked"), "east:1"));
        assert!(text(&task["status"]["message"]).contains("no other member can take it"));
    }
}

#[test]
fn graciously_waits_past_every_timeout_for_the_replacement() {
    let fleet = Fleet::new();
    let web = |unready| {
        with(
            simple("Graciously", scripted(deployment("web", 2), "unready-on", unready)),
            "spec.failover.gracePeriodSeconds",
            json!(2),
        )
    };
    fleet.deploy(&[web("west")]);
    let start = Instant::now();
    fleet.apply(&[task("move", "web", "east")]);
    assert!(text(&fleet.await_overdue("web")["status"]["message"]).contains("0 of 2 replicas"));
    assert_eq!(fleet.layout("web"), "east:2 west:2");

    fleet.apply(&[web("nowhere")]);
    fleet.kubectl("hub", &["wait", "--for=jsonpath={.status.phase}=Completed", "--timeout=90s", "et/move"]);
    fleet.await_layout("web", "west:2");
    assert_eq!(fleet.serving("web").since(start).min(), Some(2));
}

#[test]
fn never_keeps_the_old_copy_and_its_dependencies_until_its_task_releases_it() {
    let fleet = Fleet::new();
    let other =
        with(simple("Graciously", using(deployment("other", 1), "shared")), "spec.placement", ordered(&["east"]));
    fleet.deploy(&[config_map("shared", "1"), simple("Never", using(deployment("web", 1), "shared")), other]);
    fleet.apply(&[task("move", "web", "east")]);
    fleet.await_phase("web", "Retained");
    fleet.kubectl("hub", &["delete", "rb/other"]);
    assert_eq!(fleet.layout("web"), "east:1 west:1");
    assert_eq!(fleet.get("hub", "resourcebindings/web")["status"]["clusters"][0]["state"], "Retained");
    let uid = fleet.uid("east", "configmaps/shared");

    fleet.apply(&[config_map("shared", "2")]);
    for member in ["east", "west"] {
        fleet.until(|| fleet.get(member, "configmaps/shared"), |map| map["data"]["value"] == "2");
    }
    assert_eq!(fleet.uid("east", "configmaps/shared"), uid);

    fleet.patch("hub", "et/move", json!({"spec": {"suppressDeletion": false}}));
    fleet.await_phase("web", "Completed");
    assert!(fleet.layout("web") == "west:1" && fleet.get("east", "configmaps/shared").is_null());
}

#[test]
fn deleting_an_open_task_cancels_its_move() {
    let fleet = Fleet::new();
    fleet.deploy(&[simple("Graciously", scripted(deployment("web", 1), "unready-on", "west"))]);
    let pods = fleet.pods("web");
    fleet.apply(&[task("move", "web", "east")]);
    fleet.await_layout("web", "east:1 west:1");
    fleet.kubectl("hub", &["delete", "et/move"]);
    fleet.await_gone("west", "deployments/web");
    assert_eq!((fleet.pods("web"), fleet.tasks("web")), (pods, vec![]));
}

fn split(binding: &Value, weights: &[(&str, i32)]) -> Value {
    let list: Vec<_> = weights
        .iter()
        .map(|(name, weight)| json!({"targetCluster": {"clusterNames": [name]}, "weight": weight}))
        .collect();
    with(
        binding.clone(),
        "spec.placement",
        json!({"replicaScheduling": {"weightPreference": {"staticWeightList": list}}}),
    )
}

#[test]
fn a_split_is_edited_and_drained_without_a_dip_or_an_overlap() {
    let fleet = Fleet::new();
    let web = simple("Graciously", scripted(deployment("web", 10), "start-seconds", "2"));
    let ledger = simple("Immediately", scripted(deployment("ledger", 10), "stop-seconds", "2"));
    let both = |weights| [split(&web, weights), split(&ledger, weights)];
    fleet.deploy(&both(&[("east", 1)]));
    let start = Instant::now();
    fleet.deploy(&both(&[("east", 1), ("west", 1)]));
    ["web", "ledger"].iter().for_each(|app| fleet.await_layout(app, "east:5 west:5"));
    fleet.taint("east", "drain");
    ["web", "ledger"].iter().for_each(|app| fleet.await_layout(app, "west:10"));
    assert_eq!(fleet.serving("web").since(start).min(), Some(10));
    assert_eq!(fleet.running("ledger").since(start).max(), Some(10));
}

#[test]
fn volumes_pin_a_binding_and_survive_its_move_and_its_deletion() {
    let fleet = Fleet::new();
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let db = with(
        workload("StatefulSet", "db", 1),
        "spec.volumeClaimTemplates",
        json!([{"metadata": {"name": "data"}, "spec": claim}]),
    );
    let db = with(db, "spec.persistentVolumeClaimRetentionPolicy", json!({"whenDeleted": "Delete"}));
    let db = binding("db", "Graciously", &[db, object("v1", "PersistentVolumeClaim", "extra", json!({"spec": claim}))]);
    fleet.deploy(std::slice::from_ref(&db));
    fleet.await_condition("db", "Protected", "Pinned");
    let uid = fleet.uid("east", "persistentvolumeclaims/data-db-0");
    fleet.taint("east", "drain");
    assert!(text(&fleet.await_phase("db", "Blocked")["status"]["message"]).contains("Recreate"));
    assert!(fleet.get("west", "statefulsets/db").is_null());

    // Someone on the member makes the old copy own its claims while it waits, where no repair reaches it.
    let db = with(db, "spec.failover.volumes", json!("Recreate"));
    fleet.apply(&[with(db, "spec.failover.purgeMode", json!("Never"))]);
    let task = text(&fleet.await_phase("db", "Retained")["metadata"]["name"]);
    fleet.patch(
        "east",
        "statefulset/db",
        json!({"spec": {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}}),
    );
    fleet.until(
        || fleet.get("east", "persistentvolumeclaims/data-db-0"),
        |claim| claim["metadata"]["ownerReferences"].is_array(),
    );
    fleet.patch("hub", &format!("et/{task}"), json!({"spec": {"suppressDeletion": false}}));
    fleet.await_phase("db", "Completed");
    fleet.kubectl("hub", &["delete", "rb/db"]);
    assert_eq!((fleet.layout("db").as_str(), fleet.uid("east", "persistentvolumeclaims/data-db-0")), ("", uid));
    for (member, name) in [("east", "data-db-0"), ("east", "extra"), ("west", "data-db-0"), ("west", "extra")] {
        let metadata = &fleet.get(member, &format!("persistentvolumeclaims/{name}"))["metadata"];
        assert!(
            metadata["name"] == name
                && metadata["deletionTimestamp"].is_null()
                && metadata["ownerReferences"].is_null()
        );
    }
}

#[test]
fn immediately_keeps_the_old_copy_while_the_target_lacks_what_its_pods_use() {
    let fleet = Fleet::new();
    ["east", "west"].iter().for_each(|member| drop(fleet.kubectl(member, &["create", "namespace", &fleet.namespace])));
    fleet.try_apply("east", &[config_map("local", "1")]).unwrap();
    fleet.deploy(&[simple("Immediately", using(deployment("ledger", 1), "local"))]);
    fleet.taint("east", "drain");
    assert!(text(&fleet.await_phase("ledger", "Blocked")["status"]["message"]).contains("ConfigMap/local"));
    assert_eq!(fleet.layout("ledger"), "east:1");
    fleet.try_apply("west", &[config_map("local", "1")]).unwrap();
    fleet.await_layout("ledger", "west:1");
}

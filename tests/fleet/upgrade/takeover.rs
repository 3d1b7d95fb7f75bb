//! The build under test takes over a release's objects, with that release's rights on the members.

use super::{
    OPEN_MOVES, SETTLED_LAYOUTS,
    client::{AdminClient, format_key},
    get_items,
    snapshot::{Placeholders, replay_hub, replay_member},
    wait_for_fixture_layouts,
};
use crate::fixture::{Fleet, MEMBERS, text};
use lifeboat::sandbox::{Change, Fault};
use serde_json::{Value, json};
use std::{collections::BTreeSet, time::Instant};

#[test]
fn objects_of_release_0_1_0_are_taken_over_without_disruption_and_still_fail_over() {
    check_takeover("0.1.0");
}

fn check_takeover(version: &str) {
    let mut fleet = Fleet::new();
    fleet.crash();
    let placeholders = Placeholders::read_from(&fleet);
    for member in MEMBERS {
        replay_member(&fleet, version, member, &placeholders);
    }
    wait_for_fixture_layouts(&fleet);
    for (app, _) in SETTLED_LAYOUTS {
        fleet.until(|| fleet.pods(app), |pods| pods.iter().all(|pod| pod.ready));
    }
    replay_hub(&fleet, version, &placeholders);
    println!("replayed:\n{}", fleet.kubectl("hub", &["get", "resourcebindings,evictiontasks"]));

    let objects_before = list_settled_objects(&fleet);
    let tasks_before = list_task_uids(&fleet);
    let start = Instant::now();
    fleet.restart();
    finish_open_moves(&fleet);
    reconcile_all_bindings(&fleet);

    assert_only_moves_changed_pods(&fleet, start);
    let objects_after = list_settled_objects(&fleet);
    let changed_objects: Vec<_> = objects_before.symmetric_difference(&objects_after).collect();
    assert!(changed_objects.is_empty(), "member objects were deleted or created: {changed_objects:#?}");
    assert_eq!(list_task_uids(&fleet), tasks_before, "the takeover created or deleted a task");
    assert_eq!(fleet.get("hub", "nodekills/tomorrow")["status"]["phase"], "Scheduled");

    check_drain(&fleet);
    check_member_failure(&fleet);
}

/// Returns `member Kind/name UID` for each live member object that is not part of an open move.
fn list_settled_objects(fleet: &Fleet) -> BTreeSet<String> {
    let mut objects = BTreeSet::new();
    for member in MEMBERS {
        for object in AdminClient::new(fleet, member).list_application_objects() {
            let metadata = &object["metadata"];
            let is_moving = OPEN_MOVES.iter().any(|open| metadata["name"] == open.binding);
            if !is_moving && metadata["deletionTimestamp"].is_null() {
                objects.insert(format!("{member} {} {}", format_key(&object), text(&metadata["uid"])));
            }
        }
    }
    objects
}

/// Returns `name UID` for each task.
fn list_task_uids(fleet: &Fleet) -> BTreeSet<String> {
    let format_task = |task: &Value| format!("{} {}", text(&task["metadata"]["name"]), text(&task["metadata"]["uid"]));
    fleet.all("evictiontasks").iter().map(format_task).collect()
}

fn finish_open_moves(fleet: &Fleet) {
    for open in OPEN_MOVES.iter().filter(|open| !open.is_blocked_on_test) {
        fleet.await_phase(open.binding, "Completed");
    }
    for open in OPEN_MOVES.iter().filter(|open| open.is_blocked_on_test) {
        let task = &fleet.tasks(open.binding)[0];
        assert_eq!(task["status"]["phase"], open.phase, "the move of {} did not wait", open.binding);
        assert_eq!(fleet.layout(open.binding), open.layout, "the move of {} did not wait", open.binding);
        if open.phase == "Retained" {
            fleet.amend("evictiontasks", task, json!({"spec": {"suppressDeletion": false}}));
        } else {
            // On the pod, because an edit of the template would replace it.
            let pod = fleet.pods(open.binding).into_iter().find(|pod| pod.member == "west").unwrap();
            fleet.kubectl("west", &["annotate", "pod", &pod.name, "sandbox.lifeboat.dev/unready-on-"]);
        }
    }
    for open in OPEN_MOVES {
        fleet.await_phase(open.binding, "Completed");
        assert_eq!(fleet.layout(open.binding), "west:1", "{}", open.binding);
        assert_eq!(fleet.get("north", &format!("deployments/{}", open.binding)), Value::Null);
    }
}

/// Waits until the build under test has reported every binding as ready.
///
/// The replayed statuses say so already, so this increments each generation with an edit that affects no member.
fn reconcile_all_bindings(fleet: &Fleet) {
    const GRACE_PERIOD_SECONDS: i32 = 601;
    let patch = json!({"spec": {"failover": {"gracePeriodSeconds": GRACE_PERIOD_SECONDS}}});
    fleet.amend("propagationpolicies", &fleet.get("hub", "propagationpolicies/shop"), patch.clone());
    for binding in fleet.all("resourcebindings") {
        if binding["metadata"]["annotations"]["lifeboat.dev/policy"].is_null() {
            fleet.amend("resourcebindings", &binding, patch.clone());
        }
    }
    let is_reconciled = |binding: &Value| {
        let is_ready = |condition: &Value| {
            condition["type"] == "Ready"
                && condition["status"] == "True"
                && condition["observedGeneration"] == binding["metadata"]["generation"]
        };
        binding["spec"]["failover"]["gracePeriodSeconds"] == GRACE_PERIOD_SECONDS
            && binding["metadata"]["deletionTimestamp"].is_null()
            && get_items(&binding["status"]["conditions"]).iter().any(is_ready)
    };
    let list_pending_bindings = || -> Vec<_> {
        fleet.all("resourcebindings").iter().filter(|binding| !is_reconciled(binding)).map(format_key).collect()
    };
    fleet.until(list_pending_bindings, Vec::is_empty);
}

/// Since `start`, each open move has stopped its source and started its replacement at most once, in the right order.
fn assert_only_moves_changed_pods(fleet: &Fleet, start: Instant) {
    let mut actual: Vec<_> = (fleet.sandbox.history().into_iter())
        .filter(|event| event.at > start && event.pod.namespace == fleet.namespace)
        .filter(|event| matches!(event.change, Change::Started | Change::Stopped))
        .map(|event| (event.pod.labels.get("app").cloned().unwrap_or(event.pod.name), event.change, event.pod.member))
        .collect();
    // The sort is stable, so each app's events stay in the order in which they happened.
    actual.sort_by(|left, right| left.0.cmp(&right.0));
    let expected = [
        ("graciously-purging", Change::Stopped, "north"),
        ("graciously-replacing", Change::Stopped, "north"),
        ("immediately-removing", Change::Stopped, "north"),
        ("immediately-removing", Change::Started, "west"),
        ("immediately-scheduled", Change::Stopped, "north"),
        ("immediately-scheduled", Change::Started, "west"),
        ("never-retained", Change::Stopped, "north"),
    ];
    assert_eq!(actual, expected.map(|(app, change, member)| (app.to_owned(), change, member.to_owned())));
    let terminating_pod =
        fleet.sandbox.pods().into_iter().find(|pod| pod.namespace == fleet.namespace && pod.terminating);
    assert_eq!(terminating_pod, None);
}

/// Drains west, which has every binding under Immediately.
fn check_drain(fleet: &Fleet) {
    let start = Instant::now();
    fleet.lifeboat(&["drain", "west", "--no-wait"]).unwrap();
    for (app, pod_count) in [("ledger", 2), ("batch", 1), ("immediately-scheduled", 1)] {
        fleet.await_layout(app, &format!("north:{pod_count}"));
        let counts: Vec<_> = fleet.running(app).since(start).collect();
        let first_zero = counts.iter().position(|count| *count == 0).unwrap_or(counts.len());
        let (stopping, starting) = counts.split_at(first_zero);
        assert!(
            !starting.is_empty() && stopping.iter().rev().is_sorted() && starting.is_sorted(),
            "the old and new pods of {app} overlapped: pod counts {counts:?}"
        );
    }
    for app in ["ledger", "batch"] {
        fleet.await_phase(app, "Completed");
    }
}

/// Kills east, which has the other settled bindings.
fn check_member_failure(fleet: &Fleet) {
    fleet.inflict("east", Fault::Kill);
    // The count of `api` is the one that it was scaled to on east.
    for (app, layout) in [("api", "north:3"), ("divided", "north:5"), ("duplicated", "north:2"), ("shop", "north:2")] {
        fleet.await_layout(app, layout);
    }
    let expected_objects = [
        "ConfigMap/api",
        "Secret/api",
        "ServiceAccount/api",
        "HorizontalPodAutoscaler/api",
        "CronJob/report",
        "Service/shop",
        "Ingress/shop",
        "NetworkPolicy/shop",
    ];
    let north = AdminClient::new(fleet, "north");
    let list_missing_objects = || -> Vec<_> {
        let keys: Vec<_> = north.list_application_objects().iter().map(format_key).collect();
        expected_objects.into_iter().filter(|expected| !keys.iter().any(|key| key == expected)).collect()
    };
    fleet.until(list_missing_objects, Vec::is_empty);
    fleet.until(
        || fleet.get("north", "cronjobs/report")["spec"]["suspend"].clone(),
        |is_suspended| *is_suspended == false,
    );
    fleet.await_phase("database", "Blocked");
    assert_eq!(fleet.get("north", "statefulsets/database"), Value::Null, "a pinned binding moved");
}

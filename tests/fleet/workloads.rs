//! What each kind of workload needs.

use crate::{fixture::Fleet, manifests::*};
use serde_json::{Value, json};
use std::time::Instant;

fn autoscaler(target: &str) -> Value {
    let target_ref = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": target});
    object(
        "autoscaling/v2",
        "HorizontalPodAutoscaler",
        target,
        json!({"spec": {"scaleTargetRef": target_ref, "maxReplicas": 40}}),
    )
}

#[test]
fn an_autoscaled_count_is_never_reset_and_moves_with_the_workload() {
    let fleet = Fleet::new();
    let web = scripted(deployment("web", 2), "start-seconds", "1");
    fleet.deploy(&[
        binding("web", "Graciously", &[web.clone(), autoscaler("web")]),
        simple("Graciously", deployment("keda", 2)),
    ]);
    // The sandbox has no metrics, so this does what an HPA's controller does. KEDA makes its HPA on the member.
    fleet.try_apply("east", &[autoscaler("keda")]).unwrap();
    fleet.kubectl("east", &["scale", "deployment/web", "--replicas=30"]);
    fleet.kubectl("east", &["scale", "deployment/keda", "--replicas=5"]);
    for (app, count) in [("web", 30), ("keda", 5)] {
        fleet.until(
            || fleet.get("hub", &format!("resourcebindings/{app}")),
            |it| it["status"]["clusters"][0]["readyReplicas"] == count,
        );
    }

    let start = Instant::now();
    fleet.deploy(&[binding(
        "web",
        "Graciously",
        &[with(web, "metadata.labels", json!({"edited": "yes"})), autoscaler("web")],
    )]);
    fleet.taint("east", "drain");
    for (app, count) in [("web", 30), ("keda", 5)] {
        fleet.await_phase(app, "Completed");
        assert_eq!((fleet.layout(app), fleet.serving(app).since(start).min()), (format!("west:{count}"), Some(count)));
    }
}

fn job_spec(name: &str) -> Value {
    json!({"template": with(pod_template(name), "spec.restartPolicy", json!("Never"))})
}

#[test]
fn every_kind_of_workload_moves_as_one_unit_and_a_finished_job_is_not_run_again() {
    let mut fleet = Fleet::new();
    let job = |name| object("batch/v1", "Job", name, json!({"spec": job_spec(name)}));
    let migration = with(scripted(job("migration"), "run-seconds", "1"), "spec.ttlSecondsAfterFinished", json!(0));
    let cron = object(
        "batch/v1",
        "CronJob",
        "nightly",
        json!({"spec": {"schedule": "0 0 30 2 *", "jobTemplate": {"spec": job_spec("nightly")}}}),
    );
    let mut agent = workload("DaemonSet", "agent", 0);
    agent["spec"].as_object_mut().unwrap().remove("replicas");
    let start = Instant::now();
    fleet.deploy(&[binding(
        "chart",
        "Immediately",
        &[workload("StatefulSet", "db", 2), agent, job("worker"), migration, cron],
    )]);
    fleet.await_gone("east", "jobs/migration");
    fleet.kubectl("east", &["create", "job", "nightly-29000000", "--from=cronjob/nightly"]);
    fleet.await_layout("nightly", "east:1");
    assert_eq!(["db", "agent", "worker"].map(|app| fleet.layout(app)), ["east:2", "east:3", "east:1"]);

    fleet.restart();
    fleet.apply(&[task("move", "chart", "east")]);
    // The run was started by hand, so the CronJob's status does not list it.
    let get_message = || fleet.get("hub", "evictiontasks/move")["status"]["message"].to_string();
    fleet.until(get_message, |message| message.contains("the pods of CronJob.batch/nightly to finish"));
    assert_eq!(fleet.layout("db"), "east:2");
    fleet.kubectl("east", &["delete", "job", "nightly-29000000"]);
    fleet.await_phase("chart", "Completed");
    assert_eq!(["db", "agent", "worker", "nightly"].map(|app| fleet.layout(app)), ["west:2", "west:3", "west:1", ""]);
    assert!(fleet.get("west", "cronjobs/nightly").is_object() && fleet.get("west", "jobs/migration").is_null());
    let counts: Vec<_> = fleet.running("migration").since(start).collect();
    assert_eq!(counts.windows(2).filter(|pair| pair[1] > pair[0]).count(), 1, "the Job ran more than once");
}

#[test]
fn a_stuck_rollout_is_not_ready() {
    let fleet = Fleet::new();
    fleet.deploy(&[simple("Graciously", deployment("web", 2))]);
    fleet.apply(&[simple("Graciously", scripted(deployment("web", 2), "unready-on", "*"))]);
    fleet.await_unready("web", "still rolling out");
    assert_eq!(fleet.get("east", "deployments/web")["status"]["availableReplicas"], 2);
}

#[test]
fn under_immediately_a_renamed_workload_does_not_overlap_itself() {
    let fleet = Fleet::new();
    let named = |name| with(scripted(deployment("ledger", 1), "stop-seconds", "2"), "metadata.name", json!(name));
    fleet.deploy(&[binding("ledger", "Immediately", &[named("old")])]);
    let start = Instant::now();
    fleet.deploy(&[binding("ledger", "Immediately", &[named("new")])]);
    assert!(fleet.get("east", "deployments/old").is_null());
    assert_eq!(fleet.running("ledger").since(start).max(), Some(1));
}

#[test]
fn an_autoscaled_workload_can_be_scaled_up_from_zero() {
    let fleet = Fleet::new();
    fleet.deploy(&[binding("web", "Graciously", &[deployment("web", 0), autoscaler("web")])]);
    fleet.kubectl("hub", &["scale", "rb/web", "--replicas=3"]);
    fleet.await_layout("web", "east:3");
}

#[test]
fn a_paused_deployment_still_gets_its_replacement() {
    let fleet = Fleet::new();
    fleet.deploy(&[simple("Immediately", deployment("web", 1))]);
    fleet.deploy(&[simple("Immediately", with(deployment("web", 1), "spec.paused", json!(true)))]);
    fleet.taint("east", "drain");
    fleet.await_phase("web", "Completed");
    assert!(fleet.layout("web") == "west:1" && fleet.get("west", "deployments/web")["spec"]["paused"] == true);
}

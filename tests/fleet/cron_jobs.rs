//! A CronJob's schedule and its runs during a move.

use crate::{
    fixture::{Fleet, text},
    manifests::*,
};
use serde_json::{Value, json};

fn make_cron_job(name: &str, schedule: &str) -> Value {
    let template = with(pod_template(name), "spec.restartPolicy", json!("Never"));
    let spec =
        json!({"schedule": schedule, "concurrencyPolicy": "Forbid", "jobTemplate": {"spec": {"template": template}}});
    object("batch/v1", "CronJob", name, json!({"spec": spec}))
}

/// Makes the CronJob controller start the last scheduled run now, as one that it missed.
fn start_run(fleet: &Fleet, member: &str, name: &str) {
    let two_days_ago = chrono::Utc::now() - chrono::TimeDelta::days(2);
    let patch = json!({"status": {"lastScheduleTime": two_days_ago}}).to_string();
    fleet.kubectl(member, &["patch", "cronjob", name, "--subresource=status", "--type=merge", "-p", &patch]);
    fleet.await_layout(name, &format!("{member}:1"));
}

fn finish_run(fleet: &Fleet, name: &str) {
    let pod = &fleet.pods(name)[0];
    fleet.kubectl(&pod.member, &["annotate", "pod", &pod.name, "sandbox.lifeboat.dev/run-seconds=0"]);
}

/// Once a day, twelve hours from now.
fn make_distant_schedule() -> String {
    format!("0 {} * * *", (chrono::Local::now() + chrono::TimeDelta::hours(12)).format("%-H"))
}

fn is_suspended(cron_job: &Value) -> bool {
    cron_job["spec"]["suspend"] == true
}

#[test]
fn a_drain_lets_a_run_finish_and_then_hands_the_schedule_over() {
    let fleet = Fleet::new();
    let modes = ["Graciously", "Immediately", "Never"];
    let names = modes.map(str::to_lowercase);
    fleet.deploy(&modes.map(|mode| simple(mode, make_cron_job(&mode.to_lowercase(), &make_distant_schedule()))));
    for name in &names {
        start_run(&fleet, "east", name);
    }
    fleet.taint("east", "drain");
    for name in &names {
        let names_the_job = |task: &Value| {
            task["status"]["message"].as_str().is_some_and(|message| message.contains(&format!("Job {name}-")))
        };
        fleet.until(|| fleet.tasks(name), |tasks| tasks.iter().any(names_the_job));
        fleet.until(|| fleet.get("east", &format!("cronjobs/{name}")), is_suspended);
        assert!(fleet.get("west", &format!("cronjobs/{name}")).is_null());
        assert!(!fleet.pods(name)[0].terminating);
        finish_run(&fleet, name);
    }
    for (name, phase) in names.iter().zip(["Completed", "Completed", "Retained"]) {
        fleet.await_phase(name, phase);
        assert_eq!(fleet.get("west", &format!("cronjobs/{name}"))["spec"]["suspend"], false);
    }
    assert!(is_suspended(&fleet.get("east", "cronjobs/never")));
    assert!(fleet.all_on("west", "jobs").is_empty());
}

#[test]
fn a_cron_job_that_is_resumed_does_not_repeat_the_run_of_another_member() {
    let fleet = Fleet::new();
    fleet.deploy(&[simple("Never", make_cron_job("report", &make_distant_schedule()))]);
    fleet.apply(&[task("away", "report", "east")]);
    fleet.await_phase("report", "Retained");
    let cron_job = fleet.get("east", "cronjobs/report");
    assert!(is_suspended(&cron_job));
    let patch = json!({"status": {"lastScheduleTime": chrono::Utc::now() - chrono::TimeDelta::days(2)}}).to_string();
    fleet.kubectl("east", &["patch", "cronjob", "report", "--subresource=status", "--type=merge", "-p", &patch]);
    start_run(&fleet, "west", "report");
    finish_run(&fleet, "report");

    fleet.apply(&[task("back", "report", "west")]);
    let resumed = fleet.until(|| fleet.get("east", "cronjobs/report"), |cron_job| !is_suspended(cron_job));
    let away = fleet.get("west", "cronjobs/report");
    assert!(is_suspended(&away));
    assert_eq!(text(&resumed["status"]["lastScheduleTime"]), text(&away["status"]["lastScheduleTime"]));
    assert!(resumed["metadata"]["uid"] == cron_job["metadata"]["uid"] && fleet.all_on("east", "jobs").is_empty());
}

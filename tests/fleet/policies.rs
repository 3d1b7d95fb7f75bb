//! Kills that a policy plans or carries out.

use crate::{
    fixture::{Fleet, block_on, text},
    manifests::*,
    spot::*,
};
use axum::{Router, http::StatusCode, routing::post};
use chrono::{SubsecRound, TimeDelta, Utc};
use lifeboat::{
    api::Time,
    sandbox::{Change, NodeSpec, Notice},
};
use serde_json::{Value, json};
use std::{
    sync::{Arc, Mutex},
    time::Instant,
};

fn delete_node() -> Value {
    json!({"type": "DeleteNode"})
}

fn time(value: &Value) -> Time {
    text(value).parse().unwrap()
}

fn kill_at(fleet: &Fleet, node: &str, at: Time) {
    fleet.kubectl(
        "east",
        &["annotate", "node", node, &format!("estafette.io/gke-preemptible-killer-state={}", at.to_rfc3339())],
    );
}

#[test]
fn a_policy_retires_nodes_one_at_a_time_and_pauses_until_each_is_replaced() {
    let fleet = Fleet::new();
    let nodes = [("a1", "a"), ("a2", "a"), ("b1", "b")];
    nodes.iter().for_each(|(name, zone)| fleet.add_due(name, zone));
    let web = on_spot(scripted(deployment("web", 3), "start-seconds", "1"));
    fleet.deploy(&[simple("Graciously", web)]);
    let mut agent = on_spot(workload("DaemonSet", "agent", 0));
    agent["spec"].as_object_mut().unwrap().remove("replicas");
    fleet.run_unbound(&[on_spot(scripted(deployment("unbound", 3), "stop-seconds", "2")), agent]);
    let first_pods = fleet.nodes_of("unbound");

    // Overdue times, as estafette leaves them when it is switched off.
    let start = Instant::now();
    fleet.apply(&[with(eager_policy(delete_node()), "spec.age", json!({"min": "12h", "max": "24h"}))]);
    fleet.await_kill("b1", "Scheduled", "");
    let past = Utc::now().trunc_subsecs(0) - TimeDelta::hours(1);
    nodes.iter().zip(0..).for_each(|((name, _), order)| kill_at(&fleet, name, past + TimeDelta::minutes(order)));
    for (node, next) in [("a1", Some("b1")), ("b1", Some("a2")), ("a2", None)] {
        let kill = fleet.await_kill(node, "AwaitingReplacement", "");
        assert!(time(&kill["spec"]["at"]) < Utc::now() - TimeDelta::minutes(50), "it keeps the time that was set");
        if let Some(next) = next {
            fleet.await_kill(next, "Waiting", &format!("{node} has not been replaced"));
            assert!(!fleet.is_cordoned(next));
        }
        let graces = fleet.graces("unbound", node);
        assert!(
            graces.iter().all(|grace| *grace == Some(GRACE))
                && graces.len() >= first_pods.iter().filter(|it| *it == node).count()
        );
        assert!(fleet.graces("agent", node).is_empty(), "a DaemonSet's pod is left alone");
        fleet.add_due(&format!("{node}-new"), &node[..1]);
        fleet.await_kill(node, "Completed", "");
    }
    assert_eq!(fleet.serving("web").since(start).min(), Some(3));
    assert_eq!(fleet.kubectl("east", &["-n", "lifeboat-system", "get", "pods", "-o", "name"]), "");
}

#[test]
fn a_planned_kill_waits_for_hours_drainers_opt_outs_room_and_budgets_and_forces_nothing() {
    let fleet = Fleet::new();
    fleet.add_due("old", "a");
    let app = |opt_out: &str| {
        let app = on_spot(needing_a_cpu(scripted(deployment("app", 1), "stop-seconds", "3")));
        with(
            app,
            "spec.template.metadata.annotations",
            json!({"karpenter.sh/do-not-disrupt": opt_out, "sandbox.lifeboat.dev/stop-seconds": "3"}),
        )
    };
    fleet.run_unbound(&[app("true"), budget("app", "minAvailable", json!(1))]);
    let pods = fleet.pods("app");
    let eager = eager_policy(delete_node());

    fleet.apply(&[with(eager.clone(), "spec.dryRun", json!(true))]);
    fleet.await_kill("old", "DryRun", "");
    fleet.kubectl("east", &["taint", "node", "east-1", "karpenter.sh/disrupted:NoSchedule"]);
    fleet.apply(std::slice::from_ref(&eager));
    fleet.await_kill("old", "Waiting", "another tool is draining east-1");
    fleet.kubectl("east", &["taint", "node", "east-1", "karpenter.sh/disrupted-"]);
    fleet.await_kill("old", "Waiting", "opts out");
    assert!(!fleet.is_cordoned("old"));

    fleet.kubectl("east", &["annotate", "pod", &pods[0].name, "karpenter.sh/do-not-disrupt-"]);
    fleet.await_kill("old", "MakingRoom", "no other node has room");
    let pending = fleet.kubectl(
        "east",
        &["-n", "lifeboat-system", "get", "pods", "-o", "jsonpath={..requests.cpu} {..conditions[0].reason}"],
    );
    assert_eq!(pending, "1 Unschedulable", "this is what an autoscaler acts on");
    fleet.add(NodeSpec { cpus: 1, ..NodeSpec::spot("added", "b") });
    fleet.await_kill("old", "Draining", "app-budget");
    assert_eq!(fleet.pods("app"), pods);

    let now = Utc::now();
    let [start, end] = [-1, 1].map(|hours| (now + TimeDelta::hours(hours)).format("%H:%M").to_string());
    fleet.apply(&[with(eager.clone(), "spec.deniedWindows", json!([{"start": start, "end": end}]))]);
    fleet.await_kill("old", "Blocked", "outside the allowed hours");
    fleet.kubectl("east", &["delete", "pdb", "--all"]);
    fleet.apply(&[eager]);
    fleet.await_kill("old", "Draining", "to stop");
    fleet.await_gone("east", "nodes/old");
    assert_eq!((fleet.graces("app", "old"), fleet.nodes_of("app")), (vec![Some(GRACE)], vec!["added".into()]));
    let history = fleet.sandbox.history();
    let at = |change| history.iter().find(|it| it.pod.uid == pods[0].uid && it.change == change).unwrap().at;
    assert!(
        (at(Change::Stopped) - at(Change::Terminating)).as_secs() >= 2,
        "the VM was ended while its pod was stopping"
    );
}

#[test]
fn an_overdue_time_outside_the_hours_waits_but_a_real_notice_does_not() {
    let fleet = Fleet::new();
    ["overdue", "noticed"].iter().for_each(|name| fleet.add_spot(name, "a"));
    let [start, end] = [2, 3].map(|hours| (Utc::now() + TimeDelta::hours(hours)).format("%H:%M").to_string());
    fleet.apply(&[with(policy(delete_node()), "spec.allowedWindows", json!([{"start": start, "end": end}]))]);
    fleet.await_kill("overdue", "Scheduled", "");
    kill_at(&fleet, "overdue", Utc::now() - TimeDelta::hours(1));
    fleet.await_kill("overdue", "Waiting", "outside the allowed hours");
    fleet.kubectl("east", &["cordon", "east-1"]);
    fleet.notice("noticed", Notice::Aws);
    fleet.await_kill("noticed", "Drained", "");
    assert!(!fleet.is_cordoned("overdue") && fleet.is_cordoned("noticed"));
}

#[test]
fn a_blocked_pod_is_deleted_before_a_deadline_only_on_request() {
    let fleet = Fleet::new();
    fleet.add_spot("doomed", "a");
    fleet.run_unbound(&[
        on_spot(scripted(deployment("app", 1), "stop-seconds", "1")),
        budget("app", "minAvailable", json!(1)),
    ]);
    fleet.apply(&[policy(delete_node())]);
    let spec =
        json!({"cluster": "east", "node": "doomed", "class": "Deadline", "at": Utc::now() + TimeDelta::seconds(GRACE)});
    fleet.apply(&[object("lifeboat.dev/v1alpha1", "NodeKill", "by-hand", json!({"spec": spec}))]);
    fleet.await_kill("doomed", "Draining", "app-budget");
    assert!(fleet.graces("app", "doomed").is_empty());
    fleet.apply(&[with(policy(delete_node()), "spec.deleteBlockedPods", json!(true))]);
    fleet.kubectl("hub", &["wait", "--for=condition=Ready", "--timeout=90s", "nodekill/by-hand"]);
    assert_eq!(fleet.graces("app", "doomed"), [Some(GRACE)]);
}

#[test]
fn a_forbidden_eviction_stops_the_kill() {
    let fleet = Fleet::new();
    fleet.add_due("old", "a");
    fleet.run_unbound(&[on_spot(deployment("app", 1))]);
    fleet.add_spot("other", "b");
    fleet.revoke_member_rights("east", "pods/eviction");
    fleet.apply(&[eager_policy(delete_node())]);
    fleet.await_kill("old", "Blocked", "forbidden");
    assert_eq!(fleet.nodes_of("app"), ["old"]);

    fleet.kubectl("hub", &["delete", "preemptiblenodepolicy/spot"]);
    fleet.await_kill("old", "Cancelled", "no longer selects");
    fleet.until(|| fleet.is_cordoned("old"), |cordoned| !cordoned);
}

#[test]
fn a_stateful_pod_that_is_made_again_under_its_name_is_untouched() {
    let fleet = Fleet::new();
    fleet.add_due("old", "a");
    fleet.run_unbound(&[on_spot(workload("StatefulSet", "db", 1)), budget("db", "maxUnavailable", json!(0))]);
    fleet.add_spot("other", "b");
    fleet.apply(&[eager_policy(json!({"type": "None"}))]);
    fleet.await_kill("old", "Draining", "db-budget");
    fleet.kubectl("east", &["delete", "--wait=false", "pod/db-0", "pdb/db-budget"]);
    fleet.await_kill("old", "Drained", "something else");
    fleet.until(|| fleet.nodes_of("db"), |nodes| *nodes == ["other"]);
    assert!(fleet.graces("db", "other").is_empty() && fleet.get("east", "nodes/old").is_object());
}

#[test]
fn a_failed_call_to_end_the_machine_is_repeated_across_a_restart_and_never_reported_done() {
    let mut fleet = Fleet::new();
    let state = Arc::new(Mutex::new((StatusCode::SERVICE_UNAVAILABLE, Vec::<Value>::new())));
    let shared = state.clone();
    let hook = async move |body: String| {
        let mut state = shared.lock().unwrap();
        state.1.push(serde_json::from_str(&body).unwrap());
        state.0
    };
    let address = block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, Router::new().route("/", post(hook))).into_future());
        address
    });
    fleet.add_due("old", "a");
    fleet.apply(&[eager_policy(json!({"type": "Webhook", "url": format!("http://{address}/")}))]);
    fleet.await_kill("old", "Terminating", "503");
    fleet.crash();
    block_on(fleet.sandbox.remove_node("east", "old")).unwrap();
    state.lock().unwrap().1.clear();
    fleet.restart();
    let calls = fleet.until(|| state.lock().unwrap().1.clone(), |calls| calls.len() > 1);
    assert_eq!(
        (&calls[0]["providerID"], &fleet.kills()[0]["status"]["phase"]),
        (&json!("gce://sandbox/a/old"), &json!("Terminating"))
    );
    state.lock().unwrap().0 = StatusCode::OK;
    fleet.await_kill("old", "AwaitingReplacement", "");
}

#[test]
fn a_cluster_api_machine_is_deleted_in_its_management_cluster() {
    let fleet = Fleet::new();
    fleet.try_apply("hub", &[crd("cluster.x-k8s.io", "v1beta2", "Machine")]).unwrap();
    fleet.kubectl("hub", &["wait", "--for=condition=Established", "crd", "--all"]);
    fleet.permit("cluster.x-k8s.io", "machines", &["get", "delete"]);
    let machine = |name: &str| {
        object(
            "cluster.x-k8s.io/v1beta2",
            "Machine",
            name,
            json!({"spec": {"providerID": format!("gce://sandbox/a/{name}")}}),
        )
    };
    fleet.apply(&[machine("old"), machine("other")]);
    fleet.add_due("old", "a");
    let namespace = format!("cluster.x-k8s.io/cluster-namespace={}", fleet.namespace);
    fleet.kubectl("east", &["annotate", "node", "old", "cluster.x-k8s.io/machine=old", &namespace]);
    fleet.apply(&[eager_policy(json!({"type": "ClusterAPI"}))]);
    fleet.await_kill("old", "Terminating", "waiting for the Node to go");
    assert_eq!(fleet.kubectl("hub", &["get", "machines", "-o", "name"]), "machine.cluster.x-k8s.io/other\n");
}

#[test]
fn a_bad_policy_is_refused_or_says_why_and_a_good_timetable_survives_a_restart() {
    let mut fleet = Fleet::new();
    let edited = |path, value| with(policy(delete_node()), path, value);
    for (object, field) in [
        (edited("spec.terminate", json!({"type": "Webhook"})), "url"),
        (edited("spec.minGap", json!("soon")), "spec.minGap"),
        (edited("spec.allowedWindows", json!([{"start": "9", "end": "12:00"}])), "spec.allowedWindows[0].start"),
    ] {
        let error = fleet.try_apply("hub", &[object]).unwrap_err();
        assert!(error.contains(field), "{field} is not named in: {error}");
    }
    ["a", "b", "c"].iter().for_each(|zone| fleet.add_spot(&format!("spot-{zone}"), zone));
    let says = |fleet: &Fleet, reason| fleet.await_reason("preemptiblenodepolicies/spot", "Ready", reason);
    fleet.apply(&[edited("spec.timeZone", json!("Mars/Olympus"))]);
    assert!(says(&fleet, "Invalid").contains("timeZone"));
    fleet.apply(&[edited("spec.minGap", json!("20h"))]);
    fleet.until(|| says(&fleet, "DoesNotFit"), |message| message.contains("east/spot-"));

    fleet.try_kubectl("hub", &["apply", "-f", "-"], include_str!("../../config/policy.yaml")).unwrap();
    says(&fleet, "Planned");
    let generation = fleet.get("hub", "preemptiblenodepolicies/spot")["metadata"]["generation"].clone();
    let is_settled = |it: &Value| it["spec"]["policy"]["generation"] == generation && it["status"].is_object();
    let timetable = fleet.until(|| fleet.kills(), |kills| kills.len() == 3 && kills.iter().all(is_settled));
    fleet.restart();
    fleet.add_spot("spot-d", "a");
    let after = fleet.until(|| fleet.kills(), |kills| kills.len() == 4);
    assert!(timetable.iter().all(|kill| after.contains(kill)));
}

#[test]
fn a_policy_keeps_estafettes_time_and_does_not_start_ahead_of_it() {
    let fleet = Fleet::new();
    ["adopted", "announced"].iter().for_each(|name| fleet.add_spot(name, "a"));
    fleet.apply(&[policy(delete_node())]);
    fleet.await_kill("adopted", "Scheduled", "");
    let soon = Utc::now().trunc_subsecs(0) + TimeDelta::minutes(5);
    kill_at(&fleet, "adopted", soon);
    fleet.kubectl("east", &["annotate", "node", "announced", &format!("lifeboat.dev/kill-at={}", soon.to_rfc3339())]);
    fleet.await_kill("announced", "Drained", "");
    fleet.until(|| fleet.await_kill("adopted", "Scheduled", ""), |kill| time(&kill["spec"]["at"]) == soon);
    assert!(!fleet.is_cordoned("adopted") && fleet.is_cordoned("announced"));
}

#[test]
fn a_machine_is_not_ended_under_a_replacement_that_came_back_to_it() {
    let fleet = Fleet::new();
    fleet.add_due("old", "a");
    let web = with(on_spot(deployment("web", 1)), "spec.template.spec.tolerations", json!([{"operator": "Exists"}]));
    fleet.deploy(&[simple("Graciously", web)]);
    let start = Instant::now();
    fleet.apply(&[eager_policy(delete_node())]);
    fleet.await_kill("old", "Blocked", "tolerates the cordon");
    assert!(fleet.graces("web", "old").is_empty() && fleet.get("east", "nodes/old").is_object());
    assert_eq!(fleet.serving("web").since(start).min(), Some(1));
}

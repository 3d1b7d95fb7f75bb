//! Local failover off nodes whose death is announced.

use crate::{
    fixture::{Fleet, block_on, text},
    manifests::*,
    spot::*,
};
use lifeboat::sandbox::{NodeSpec, Notice};
use serde_json::{Value, json};
use std::time::Instant;

fn slow(name: &str, replicas: i32) -> Value {
    on_spot(scripted(scripted(deployment(name, replicas), "start-seconds", "1"), "stop-seconds", "2"))
}

#[test]
fn a_notice_moves_each_binding_under_its_own_purge_mode() {
    let mut fleet = Fleet::new();
    fleet.add_spot("doomed", "a");
    let db = on_spot(scripted(workload("StatefulSet", "db", 1), "stop-seconds", "2"));
    let web = binding("web", "Graciously", &[slow("web", 1), budget("web", "minAvailable", json!(1))]);
    fleet.deploy(&[
        web,
        simple("Immediately", slow("ledger", 2)),
        simple("Never", slow("reports", 1)),
        simple("Graciously", db),
    ]);
    fleet.run_unbound(&[on_spot(deployment("unbound", 1))]);
    fleet.add_spot("safe", "b");

    let start = Instant::now();
    fleet.notice("doomed", Notice::Aws);
    fleet.await_phase("web", "Replacing");
    fleet.restart();
    for (app, count) in [("web", 1), ("ledger", 2), ("db", 1)] {
        let task = fleet.await_phase(app, "Completed");
        assert!(
            task["spec"]["node"] == "doomed"
                && task["spec"]["reason"] == "NodePreemption"
                && task["status"]["to"] == "east"
        );
        fleet.until(|| fleet.nodes_of(app), |nodes| *nodes == vec!["safe"; count]);
        assert_eq!(fleet.graces(app, "doomed"), vec![Some(GRACE); count], "{app}");
        assert_eq!(fleet.tasks(app).len(), 1);
    }
    assert_eq!(fleet.serving("web").since(start).min(), Some(1));
    assert_eq!(
        [fleet.running("ledger").since(start).max(), fleet.running("db").since(start).max()],
        [Some(2), Some(1)]
    );
    fleet.await_phase("reports", "Retained");
    fleet.await_kill("doomed", "FailingOver", "suppressDeletion");
    assert!(fleet.nodes_of("reports") == ["doomed", "safe"] && fleet.nodes_of("unbound") == ["doomed"]);
    let table = fleet.kubectl("hub", &["get", "nodekills"]).split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        table.starts_with("NAME MEMBER NODE ZONE SOURCE WHEN PHASE MESSAGE")
            && table.contains("east doomed a aws-node"),
        "{table}"
    );

    block_on(fleet.sandbox.remove_node("east", "doomed")).unwrap();
    fleet.await_phase("reports", "Completed");
    fleet.await_kill("doomed", "Completed", "");
    assert_eq!(fleet.get("east", "deployments/reports")["spec"]["replicas"], 1);
}

#[test]
fn the_zones_stay_even_and_an_autoscalers_bounds_come_back() {
    let fleet = Fleet::new();
    ["a", "b", "c"].iter().for_each(|zone| fleet.add_spot(&format!("old-{zone}"), zone));
    let spread = json!([{"maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": "web"}}}]);
    let web = with(slow("web", 3), "spec.template.spec.topologySpreadConstraints", spread);
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let scaler = object(
        "autoscaling/v2",
        "HorizontalPodAutoscaler",
        "web",
        json!({"spec": {"scaleTargetRef": target, "minReplicas": 3, "maxReplicas": 3}}),
    );
    fleet.deploy(&[binding("web", "Graciously", &[web, scaler])]);
    // It is so small that the scheduler prefers another zone for the extra replica.
    fleet.add(NodeSpec { cpus: 1, ..NodeSpec::spot("new-a", "a") });
    fleet.add_spot("new-b", "b");

    let start = Instant::now();
    let bounds =
        || fleet.kubectl("east", &["get", "hpa/web", "-o", "jsonpath={.spec.minReplicas}-{.spec.maxReplicas}"]);
    fleet.notice("old-a", Notice::Azure);
    fleet.until(bounds, |bounds| bounds == "4-4");
    fleet.await_phase("web", "Completed");
    let nodes = fleet.until(|| fleet.nodes_of("web"), |nodes| nodes.len() == 3);
    assert!(["-a", "-b", "-c"].iter().all(|zone| nodes.iter().any(|node| node.ends_with(zone))), "{nodes:?}");
    assert_eq!((bounds().as_str(), fleet.serving("web").since(start).min()), ("3-3", Some(3)));
    assert_eq!(fleet.get("east", "deployments/web")["spec"]["replicas"], 3);
}

#[test]
fn a_withdrawn_notice_takes_our_cordon_and_extra_replicas_with_it() {
    let fleet = Fleet::new();
    fleet.add_spot("ours", "a");
    fleet.deploy(&[simple("Graciously", slow("web", 1))]);
    let pods = fleet.pods("web");
    fleet.add_spot("theirs", "b");
    fleet.kubectl("east", &["cordon", "theirs"]);
    ["ours", "theirs"].iter().for_each(|node| fleet.notice(node, Notice::Aws));
    fleet.until(
        || fleet.tasks("web"),
        |tasks| tasks.iter().any(|it| it["status"]["message"].as_str().is_some_and(|it| it.contains("no room"))),
    );
    fleet.await_kill("theirs", "Drained", "");
    assert!(fleet.is_cordoned("ours") && fleet.get("east", "deployments/web")["spec"]["replicas"] == 2);

    fleet.kubectl("east", &["taint", "nodes", "theirs", "ours", "aws-node-termination-handler/spot-itn-"]);
    ["ours", "theirs"].iter().for_each(|node| drop(fleet.await_kill(node, "Cancelled", "withdrawn")));
    fleet.await_phase("web", "Cancelled");
    fleet.until(
        || (fleet.is_cordoned("ours"), fleet.get("east", "deployments/web")["spec"]["replicas"].clone()),
        |it| *it == (false, json!(1)),
    );
    fleet.until(|| fleet.pods("web"), |now| *now == pods);
    assert!(fleet.is_cordoned("theirs"));
}

#[test]
fn of_ten_notices_the_one_that_a_budget_blocks_delays_no_other() {
    let fleet = Fleet::new();
    let names: Vec<_> = (0..10).map(|index| format!("spot-{index}")).collect();
    let own = |name: &String| [("pool".into(), name.clone())].into();
    names.iter().for_each(|name| fleet.add(NodeSpec { labels: own(name), ..NodeSpec::spot(name, "a") }));
    let bound = |name: &String| {
        let preference = json!([{"weight": 100, "preference": {"matchExpressions": [{"key": "pool", "operator": "In", "values": [name]}]}}]);
        let affinity = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preference}});
        let allowed = i32::from(name != "spot-0");
        binding(
            name,
            "Graciously",
            &[
                with(slow(name, 1), "spec.template.spec.affinity", affinity),
                budget(name, "maxUnavailable", json!(allowed)),
            ],
        )
    };
    fleet.deploy(&names.iter().map(bound).collect::<Vec<_>>());
    fleet.add_spot("safe", "b");
    let start = Instant::now();
    names.iter().for_each(|name| fleet.notice(name, Notice::Aws));
    for name in &names[1..] {
        fleet.await_kill(name, "Drained", "");
        assert_eq!(fleet.serving(name).since(start).min(), Some(1));
    }
    assert!(text(&fleet.await_phase("spot-0", "Blocked")["status"]["message"]).contains("spot-0-budget"));
    fleet.await_kill("spot-0", "FailingOver", "spot-0-budget");
    assert_eq!(fleet.nodes_of("spot-0"), ["safe", "spot-0"]);
}

#[test]
fn only_the_replicas_that_find_no_room_go_to_another_member() {
    let fleet = Fleet::new();
    ["one", "two", "doomed"].iter().for_each(|name| fleet.add(NodeSpec { cpus: 2, ..NodeSpec::spot(name, "a") }));
    block_on(fleet.sandbox.add_node("west", NodeSpec::spot("far", "a"))).unwrap();
    let web = with(simple("Graciously", needing_a_cpu(slow("web", 6))), "spec.placement.replicaScheduling", json!({}));
    fleet.deploy(&[with(web, "spec.failover.node", json!({"escalateAfterSeconds": 2}))]);
    fleet.add(NodeSpec { cpus: 1, ..NodeSpec::spot("small", "b") });
    let staying: Vec<_> = fleet.pods("web").into_iter().filter(|pod| pod.node != "doomed").collect();

    let start = Instant::now();
    fleet.notice("doomed", Notice::Estafette);
    fleet.until(
        || fleet.tasks("web"),
        |tasks| tasks.len() == 2 && tasks.iter().all(|it| it["status"]["phase"] == "Completed"),
    );
    fleet.until(|| fleet.nodes_of("web"), |nodes| *nodes == ["far", "one", "one", "small", "two", "two"]);
    assert!(staying.iter().all(|pod| fleet.pods("web").contains(pod)));
    assert_eq!(
        (fleet.serving("web").since(start).min(), &fleet.get("east", "deployments/web")["spec"]["replicas"]),
        (Some(6), &json!(5))
    );
}

#[test]
fn a_near_deadline_escalates_a_whole_binding_at_once() {
    let fleet = Fleet::new();
    fleet.add_spot("doomed", "a");
    block_on(fleet.sandbox.add_node("west", NodeSpec::spot("far", "a"))).unwrap();
    fleet.deploy(&[simple("Graciously", slow("web", 1))]);
    let start = Instant::now();
    fleet.notice("doomed", Notice::Azure);
    fleet.await_kill("doomed", "Drained", "");
    assert_eq!((fleet.layout("web").as_str(), fleet.serving("web").since(start).min()), ("west:1", Some(1)));
}

#[test]
fn the_pods_of_a_dying_or_vanished_node_count_as_lost() {
    let fleet = Fleet::new();
    for (node, app) in [("dying", "web"), ("vanishing", "api")] {
        fleet.add_spot(node, "a");
        fleet.deploy(&[simple("Graciously", slow(app, 1))]);
        fleet.add_spot("safe", "b");
        block_on(fleet.sandbox.kill_node("east", node)).unwrap();
        match node {
            "dying" => fleet.notice(node, Notice::Gke),
            _ => drop(fleet.kubectl("east", &["delete", "node", node])),
        }
        fleet.await_phase(app, "Completed");
        fleet.until(|| fleet.nodes_of(app), |nodes| *nodes == ["safe"]);
        fleet.kubectl("hub", &["delete", &format!("rb/{app}"), "--wait=false"]);
        fleet.await_layout(app, "");
        block_on(fleet.sandbox.remove_node("east", "safe")).unwrap();
    }
}

#[test]
fn a_new_vm_under_an_old_name_inherits_neither_cordon_nor_kill_time() {
    let fleet = Fleet::new();
    fleet.add_spot("spot", "a");
    fleet.notice("spot", Notice::Estafette);
    let kill = fleet.await_kill("spot", "Drained", "");
    assert!(fleet.is_cordoned("spot") && kill["spec"]["source"] == "estafette.io/gke-preemptible-killer-state");
    block_on(fleet.sandbox.kill_node("east", "spot")).unwrap();
    fleet.add_spot("spot", "a");
    fleet.await_kill("spot", "Completed", "");
    fleet.until(|| fleet.is_cordoned("spot"), |cordoned| !cordoned);

    // A policy gives the new VM a time of its own, which shows that the old one no longer counts.
    fleet.apply(&[policy(json!({"type": "DeleteNode"}))]);
    assert_eq!(fleet.await_kill("spot", "Scheduled", "")["spec"]["class"], "Planned");
    assert_eq!(fleet.kills().len(), 2);
}

#[test]
fn a_hand_made_task_moves_pods_off_a_node_without_cordoning_it() {
    let fleet = Fleet::new();
    fleet.add_spot("old", "a");
    fleet.deploy(&[
        simple("Graciously", slow("web", 1)),
        simple("Graciously", on_spot(workload("StatefulSet", "db", 1))),
    ]);
    fleet.add_spot("new", "b");
    let start = Instant::now();
    fleet.apply(&["web", "db"].map(|app| with(task(app, app, "east"), "spec.node", json!("old"))));
    fleet.await_phase("web", "Completed");
    fleet.until(|| fleet.nodes_of("web"), |nodes| *nodes == ["new"]);
    assert!(fleet.serving("web").since(start).min() == Some(1) && !fleet.is_cordoned("old"));
    assert!(text(&fleet.await_phase("db", "Blocked")["status"]["message"]).contains("cannot run an extra replica"));
}

#[test]
fn one_cluster_can_be_both_hub_and_only_member_with_signs_of_its_own() {
    let mut fleet = Fleet::new();
    fleet.kubectl("east", &["apply", "--server-side", "-f", concat!(env!("CARGO_MANIFEST_DIR"), "/crds")]);
    fleet.kubectl("east", &["wait", "--for=condition=Established", "crd", "--all"]);
    fleet.lifeboat(&["--context=east", "join", "--take-over", "east"]).unwrap();
    let flags = ["--context=east", "--leader-elect=false", "--deadline-taint", "example.com/reclaim=5m"];
    fleet.start_as(fleet.command().arg("run").args(flags));
    fleet.add_spot("doomed", "a");
    let web = with(simple("Graciously", using(slow("web", 1), "settings")), "spec.placement", json!({}));
    fleet
        .try_apply("east", &[object("v1", "Namespace", &fleet.namespace, json!({})), config_map("settings", "1"), web])
        .unwrap();
    fleet.kubectl("east", &["wait", "--for=condition=Ready", "--timeout=90s", "rb/web"]);
    fleet.add_spot("safe", "b");

    let start = Instant::now();
    fleet.kubectl("east", &["taint", "node", "doomed", "example.com/reclaim:NoSchedule"]);
    fleet.until(|| fleet.nodes_of("web"), |nodes| *nodes == ["safe"]);
    assert_eq!(fleet.serving("web").since(start).min(), Some(1));
    fleet.kubectl("east", &["delete", "rb/web"]);
    assert!(fleet.get("east", "configmaps/settings").is_object());
}

#[test]
fn a_quota_that_refuses_the_extra_replica_is_named() {
    let fleet = Fleet::new();
    fleet.add_spot("doomed", "a");
    fleet.deploy(&[simple("Graciously", slow("web", 1))]);
    fleet.add_spot("safe", "b");
    fleet
        .try_apply("east", &[object("v1", "ResourceQuota", "tight", json!({"spec": {"hard": {"pods": "1"}}}))])
        .unwrap();
    fleet.until(|| fleet.get("east", "resourcequotas/tight"), |quota| quota["status"]["used"]["pods"] == "1");
    fleet.notice("doomed", Notice::Aws);
    fleet.await_kill("doomed", "FailingOver", "exceeded quota: tight");
    assert_eq!(fleet.nodes_of("web"), ["doomed"]);

    // Immediately needs no extra replica.
    let task = text(&fleet.await_phase("web", "Blocked")["metadata"]["name"]);
    fleet.patch("hub", &format!("et/{task}"), json!({"spec": {"purgeMode": "Immediately"}}));
    fleet.until(|| fleet.nodes_of("web"), |nodes| *nodes == ["safe"]);
}

#[test]
fn a_bad_edit_in_the_middle_of_a_local_failover_does_not_leave_the_count_lowered() {
    let fleet = Fleet::new();
    fleet.add_spot("doomed", "a");
    let ledger = simple("Immediately", scripted(slow("ledger", 1), "stop-seconds", "8"));
    fleet.deploy(std::slice::from_ref(&ledger));
    fleet.add_spot("safe", "b");
    let start = Instant::now();
    fleet.notice("doomed", Notice::Aws);
    fleet.until(|| fleet.graces("ledger", "doomed"), |graces| !graces.is_empty());
    fleet.apply(&[with(ledger, "spec.manifests.0.metadata.namespace", json!("other"))]);
    fleet.await_condition("ledger", "Ready", "Invalid");
    fleet.until(|| fleet.nodes_of("ledger"), |nodes| *nodes == ["safe"]);
    assert_eq!(fleet.running("ledger").since(start).max(), Some(1));
}

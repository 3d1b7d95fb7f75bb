//! Keeping copies as their bindings want them.

use crate::{
    fixture::{Fleet, MEMBERS, text},
    manifests::*,
};
use serde_json::{Value, json};
use std::time::Instant;

fn image(object: &Value) -> &Value {
    &object["spec"]["template"]["spec"]["containers"][0]["image"]
}

#[test]
fn edits_are_carried_drift_is_repaired_and_dropped_objects_are_pruned() {
    let fleet = Fleet::new();
    fleet.kubectl(
        "hub",
        &["label", "namespace", &fleet.namespace, "pod-security.kubernetes.io/enforce=baseline", "team=a"],
    );
    // Defaults, keyed lists and empty values must not look like drift.
    let container = json!({
        "name": "app", "image": "example.invalid/app:1", "args": ["a", "a"], "resources": {"requests": {"cpu": 0.1}},
        "ports": [{"containerPort": 53}, {"containerPort": 53, "protocol": "UDP"}], "securityContext": {},
        "env": [{"name": "EMPTY", "value": ""}, {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
    });
    let web = with(
        deployment("web", 2),
        "spec.template.spec",
        json!({"containers": [container], "hostNetwork": false, "volumes": null}),
    );
    fleet.deploy(&[binding("web", "Graciously", &[web.clone(), service("web")])]);
    let labels = &fleet.get("east", &format!("namespaces/{}", fleet.namespace))["metadata"]["labels"];
    assert!(labels["pod-security.kubernetes.io/enforce"] == "baseline" && labels["team"].is_null());

    fleet.kubectl("east", &["annotate", "deployment/web", "theirs=kept"]);
    fleet.kubectl("east", &["set", "image", "deployment/web", "app=example.invalid/other"]);
    fleet.until(|| fleet.get("east", "deployments/web"), |it| image(it) == "example.invalid/app:1");
    fleet.kubectl("east", &["set", "env", "deployment/web", "NODE-"]);
    fleet.until(
        || fleet.get("east", "deployments/web"),
        |it| it["spec"]["template"]["spec"]["containers"][0]["env"][1].is_object(),
    );
    fleet.kubectl("east", &["scale", "deployment/web", "--replicas=0"]);
    fleet.until(|| fleet.get("east", "deployments/web"), |it| it["spec"]["replicas"] == 2);
    fleet.kubectl("east", &["delete", "service/web"]);
    fleet.until(|| fleet.get("east", "services/web"), Value::is_object);

    let web = with(web, "spec.template.spec.containers.0.image", json!("example.invalid/app:2"));
    fleet.deploy(&[binding("web", "Graciously", &[web])]);
    fleet.await_gone("east", "services/web");
    let live = fleet.get("east", "deployments/web");
    assert!(image(&live) == "example.invalid/app:2" && live["metadata"]["annotations"]["theirs"] == "kept");

    fleet.kubectl("hub", &["scale", "rb/web", "--replicas=4"]);
    fleet.await_layout("web", "east:4");
    fleet.kubectl("hub", &["delete", "rb/web"]);
    assert!(fleet.layout("web").is_empty() && fleet.get("east", "deployments/web").is_null());
}

#[test]
fn affinities_tolerations_and_weights_choose_the_members() {
    let fleet = Fleet::new();
    fleet.kubectl("hub", &["label", "memberclusters", "west", "north", "tier=backup"]);
    fleet.patch("hub", "membercluster/north", json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}));
    let placed = |name, mode, placement| with(simple(mode, deployment(name, 6)), "spec.placement", placement);
    let weights =
        json!([{"targetCluster": {"clusterNames": ["east"]}, "weight": 2}, {"targetCluster": {}, "weight": 1}]);
    let backups =
        json!({"labelSelector": {"matchExpressions": [{"key": "tier", "operator": "In", "values": ["backup"]}]}});
    fleet.deploy(&[
        placed("all", "Graciously", json!({})),
        placed("one", "Immediately", json!({})),
        placed(
            "backups",
            "Graciously",
            json!({"clusterAffinity": backups, "clusterTolerations": [{"key": "gpu", "operator": "Exists"}]}),
        ),
        placed(
            "split",
            "Graciously",
            json!({"replicaScheduling": {"weightPreference": {"staticWeightList": weights}}}),
        ),
        placed("second", "Graciously", ordered(&["north", "west", "east"])),
    ]);
    let layouts = ["all", "backups", "split", "second"].map(|app| fleet.layout(app));
    assert_eq!(layouts, ["east:6 west:6", "west:6 north:6", "east:4 west:2", "west:6"]);
    assert!(["east:6", "west:6"].contains(&&*fleet.layout("one")));

    // Duplicated spreads to a member that becomes usable. Nothing else moves.
    fleet.patch("hub", "membercluster/north", json!({"spec": {"taints": null}}));
    fleet.await_layout("all", "east:6 west:6 north:6");
    assert_eq!([fleet.layout("split"), fleet.layout("second")], ["east:4 west:2", "west:6"]);
}

#[test]
fn templates_on_the_hub_are_placed_with_their_dependencies_and_kept_current() {
    let fleet = Fleet::new();
    let secret = |name, value| object("v1", "Secret", name, json!({"stringData": {"value": value}}));
    let account = object("v1", "ServiceAccount", "runner", json!({"imagePullSecrets": [{"name": "pull"}]}));
    let web = with(using(deployment("web", 0), "local"), "spec.template.spec.serviceAccountName", json!("runner"));
    let web = with(web, "spec.template.spec.volumes", json!([{"name": "key", "secret": {"secretName": "key"}}]));
    fleet.kubectl("east", &["create", "namespace", &fleet.namespace]);
    fleet.try_apply("east", &[config_map("local", "the member's")]).unwrap();
    let resources = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, {"apiVersion": "v1", "kind": "Service", "name": "web"}]);
    let bound = with(with(binding("web", "Graciously", &[]), "spec.resources", resources), "spec.replicas", json!(2));
    fleet.deploy(&[
        secret("key", "hunter2"),
        secret("pull", "1"),
        secret("unrelated", "1"),
        account,
        web.clone(),
        service("web"),
        bound,
    ]);

    let revision = |object| text(&fleet.get("east", object)["metadata"]["resourceVersion"]).parse::<u64>().unwrap();
    let first_pod = format!("pods/{}", fleet.pods("web")[0].name);
    assert!(
        ["secrets/key", "secrets/pull", "serviceaccounts/runner"].iter().all(|it| revision(it) < revision(&first_pod))
    );
    assert!(fleet.layout("web") == "east:2" && fleet.get("east", "secrets/unrelated").is_null());

    fleet.apply(&[
        secret("key", "rotated"),
        with(web, "spec.template.spec.containers.0.image", json!("example.invalid/app:2")),
    ]);
    fleet.until(|| fleet.get("east", "secrets/key"), |it| it["data"] == fleet.get("hub", "secrets/key")["data"]);
    fleet.until(|| fleet.get("east", "deployments/web"), |it| image(it) == "example.invalid/app:2");

    fleet.kubectl("hub", &["delete", "deployment/web"]);
    assert!(fleet.await_condition("web", "Ready", "Invalid").contains("spec.resources[0]"));
    fleet.await_layout("web", "east:2");
    fleet.kubectl("hub", &["delete", "rb/web"]);
    assert!(
        ["secrets/key", "secrets/pull", "serviceaccounts/runner", "services/web"]
            .iter()
            .all(|it| fleet.get("east", it).is_null())
    );
    assert_eq!(fleet.get("east", "configmaps/local")["data"]["value"], "the member's");
    assert!(!std::fs::read_to_string(&fleet.log).unwrap().contains("aHVudGVyMg"));
}

#[test]
fn bindings_that_disagree_about_a_shared_object_are_both_told() {
    let fleet = Fleet::new();
    let holding = |name, value| binding(name, "Graciously", &[config_map("shared", value)]);
    fleet.deploy(&[holding("first", "1"), holding("same", "1")]);
    fleet.apply(&[holding("other", "2")]);
    fleet.await_unready("other", "with other content");
    let told =
        |it: &Value| it["status"]["clusters"][0]["message"].as_str().is_some_and(|it| it.contains("binding other"));
    fleet.until(|| fleet.get("hub", "resourcebindings/first"), told);

    fleet.kubectl("hub", &["delete", "rb/first"]);
    assert_eq!(fleet.get("east", "configmaps/shared")["data"]["value"], "1");
    fleet.kubectl("hub", &["delete", "rb/same"]);
    fleet.await_condition("other", "Ready", "Available");
    assert_eq!(fleet.get("east", "configmaps/shared")["data"]["value"], "2");
    fleet.kubectl("hub", &["delete", "rb/other"]);
    assert!(fleet.get("east", "configmaps/shared").is_null());
}

#[test]
fn what_this_hub_did_not_place_is_never_touched() {
    let mut fleet = Fleet::new();
    fleet.kubectl("east", &["create", "namespace", &fleet.namespace]);
    fleet.try_apply("east", &[deployment("theirs", 1), config_map("settings", "theirs")]).unwrap();
    fleet.deploy(&[config_map("settings", "ours"), simple("Graciously", using(deployment("web", 1), "settings"))]);
    // A clone carries every mark of its original.
    let marks = &fleet.get("east", "deployments/web")["metadata"];
    let clone = with(
        deployment("clone", 1),
        "metadata",
        json!({"name": "clone", "labels": marks["labels"], "annotations": marks["annotations"]}),
    );
    fleet.try_apply("east", &[clone]).unwrap();
    fleet.apply(&[
        simple("Graciously", deployment("theirs", 3)),
        binding("rival", "Graciously", &[deployment("web", 3)]),
    ]);
    fleet.await_unready("theirs", "was not placed by this hub");
    fleet.await_unready("rival", "belongs to binding web");
    fleet.kubectl("hub", &["delete", "rb/rival"]);
    assert_eq!(fleet.layout("web"), "east:1");
    fleet.kubectl("hub", &["delete", "rb/theirs", "rb/web"]);
    assert_eq!(["theirs", "clone", "web"].map(|app| fleet.layout(app)), ["east:1", "east:1", ""]);
    assert_eq!(fleet.get("east", "configmaps/settings")["data"]["value"], "theirs");

    fleet.deploy(&[simple("Graciously", deployment("web", 1))]);
    fleet.start("3s", &["--hub-id", &fleet.namespace.clone()]);
    fleet.await_unready("web", "was not placed by this hub");
    fleet.kubectl("hub", &["delete", "rb/web"]);
    assert_eq!(fleet.layout("web"), "east:1");
}

#[test]
fn a_bad_edit_never_removes_what_runs() {
    let fleet = Fleet::new();
    fleet.deploy(&[binding("web", "Graciously", &[deployment("web", 2), service("web")])]);
    let start = Instant::now();
    let edit = |manifest| fleet.apply(&[binding("web", "Graciously", &[manifest])]);
    edit(with(deployment("web", 2), "spec.template.spec.containers.0.imag", json!("typo")));
    fleet.await_unready("web", "imag");
    edit(with(deployment("web", 2), "spec.selector.matchLabels.app", json!("other")));
    fleet.await_unready("web", "spec.selector");
    edit(scripted(deployment("renamed", 2), "unready-on", "*"));
    fleet.await_layout("renamed", "east:2");
    fleet.await_unready("web", "0 of 2 replicas");
    assert!(fleet.serving("web").since(start).min() == Some(2) && fleet.get("east", "services/web").is_object());

    edit(deployment("renamed", 2));
    fleet.await_gone("east", "services/web");
    assert_eq!(fleet.layout("web"), "");
}

#[test]
fn a_kind_that_one_member_lacks_or_forbids_affects_only_its_bindings() {
    let fleet = Fleet::new();
    let crd = crd("example.com", "v1", "Widget");
    for member in ["west", "north"] {
        fleet.try_apply(member, std::slice::from_ref(&crd)).unwrap();
        fleet.kubectl(member, &["wait", "--for=condition=Established", "crd", "--all"]);
    }
    fleet.apply(&[binding(
        "widget",
        "Graciously",
        &[object("example.com/v1", "Widget", "one", json!({"spec": {"size": 1}}))],
    )]);
    assert!(fleet.await_condition("widget", "Scheduled", "Unschedulable").contains("--allow-kind"));

    // East lacks the kind, and west has not given Lifeboat the rights.
    for member in &MEMBERS[..2] {
        fleet.patch(
            "hub",
            &format!("membercluster/{member}"),
            json!({"spec": {"allowedKinds": ["Widget.example.com"]}}),
        );
        fleet.until(
            || fleet.get("hub", &format!("memberclusters/{member}")),
            |it| it["status"]["unavailableKinds"].is_array(),
        );
    }
    assert!(fleet.lifeboat(&["join", "north", "--allow-kind", "Gadget"]).unwrap_err().contains("not served"));
    fleet.lifeboat(&["join", "north", "--allow-kind", "Widget.example.com"]).unwrap();
    fleet.deploy(&[simple("Graciously", deployment("web", 1))]);
    fleet.await_condition("widget", "Ready", "Available");
    assert!(fleet.layout("web") == "east:1" && fleet.get("north", "widgets/one")["spec"]["size"] == 1);
    fleet.kubectl("hub", &["delete", "rb/widget"]);
    assert!(fleet.get("north", "widgets/one").is_null());
}

//! Propagation policies, and the cluster-scoped kinds.

use crate::{fixture::Fleet, manifests::*, spot::budget};
use serde_json::{Value, json};

fn selector(api_version: &str, kind: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind})
}

fn policy(name: &str, selectors: Value, members: &[&str]) -> Value {
    let spec =
        json!({"resourceSelectors": selectors, "placement": ordered(members), "failover": {"purgeDelaySeconds": 0}});
    object("lifeboat.dev/v1alpha1", "PropagationPolicy", name, json!({"spec": spec}))
}

fn for_applications(members: &[&str]) -> Value {
    let kinds = json!([
        selector("apps/v1", "Deployment"),
        selector("v1", "Service"),
        selector("policy/v1", "PodDisruptionBudget")
    ]);
    policy("apps", kinds, members)
}

fn bindings(fleet: &Fleet) -> String {
    fleet.kubectl("hub", &["get", "rb", "-o", "jsonpath={.items[*].metadata.name}"])
}

#[test]
fn a_policy_binds_each_workload_with_what_serves_it_and_its_deletion_leaves_them_running() {
    let fleet = Fleet::new();
    let web = using(deployment("web", 2), "settings");
    fleet.apply(&[
        for_applications(&["east", "west"]),
        service("web"),
        budget("web", "minAvailable", json!(1)),
        web,
        config_map("settings", "1"),
        service("lone"),
    ]);
    fleet.await_condition("lone-service", "Ready", "Available");
    fleet.until(|| fleet.get("hub", "resourcebindings/web-deployment"), |it| it["spec"]["resources"][2].is_object());
    fleet.await_condition("web-deployment", "Ready", "Available");
    fleet.until(|| fleet.get("hub", "propagationpolicies/apps"), |it| it["status"]["bindings"] == 2);
    fleet.kubectl("hub", &["wait", "--for=condition=Ready", "pp/apps"]);
    assert_eq!(bindings(&fleet), "lone-service web-deployment");

    fleet.apply(&[for_applications(&["west", "east"])]);
    fleet.await_phase("web-deployment", "Completed");
    for object in ["services/web", "configmaps/settings"] {
        assert!(fleet.get("west", object).is_object() && fleet.get("east", object).is_null());
    }

    fleet.kubectl("hub", &["delete", "pp/apps"]);
    fleet.kubectl("hub", &["scale", "deployment/web", "--replicas=3"]);
    fleet.await_layout("web", "west:3");
    fleet.kubectl("hub", &["delete", "service/web"]);
    fleet.await_gone("west", "services/web");
    fleet.kubectl("hub", &["delete", "deployment/web"]);
    fleet.await_gone("hub", "resourcebindings/web-deployment");
    assert_eq!((fleet.layout("web").as_str(), bindings(&fleet).as_str()), ("", "lone-service"));
}

#[test]
fn a_service_keeps_its_address_as_it_passes_between_workloads() {
    let fleet = Fleet::new();
    fleet.apply(&[for_applications(&["east"]), with(service("web"), "spec.selector.app", json!("blue"))]);
    fleet.await_condition("web-service", "Ready", "Available");
    let uid = fleet.uid("east", "services/web");
    let holds = |binding: &str| {
        fleet.get("hub", &format!("resourcebindings/{binding}"))["status"].to_string().contains("Service/web")
    };
    let holders = || ["web-service", "blue-deployment", "green-deployment"].map(holds);

    fleet.apply(&[deployment("blue", 1), deployment("green", 1)]);
    fleet.until(holders, |it| *it == [false, true, false]);
    fleet.patch("hub", "service/web", json!({"spec": {"selector": {"app": "green"}}}));
    fleet.until(holders, |it| *it == [false, false, true]);
    fleet.kubectl("hub", &["delete", "deployment/green"]);
    fleet.until(|| bindings(&fleet), |it| it == "blue-deployment web-service");
    assert_eq!(fleet.uid("east", "services/web"), uid);
}

#[test]
fn competing_policies_resolve_as_in_karmada() {
    let fleet = Fleet::new();
    let all = selector("apps/v1", "Deployment");
    let labelled = with(all.clone(), "labelSelector.matchLabels.tier", json!("gold"));
    let cluster = with(
        policy("cluster", json!([with(all.clone(), "namespace", json!(fleet.namespace))]), &["north"]),
        "kind",
        json!("ClusterPropagationPolicy"),
    );
    fleet.apply(&[with(cluster, "spec.priority", json!(100)), deployment("early", 1)]);
    fleet.await_layout("early", "north:1");
    fleet.apply(&[
        policy("a-kind", json!([all]), &["east"]),
        policy("b-kind", json!([all]), &["west"]),
        policy("c-label", json!([labelled]), &["west"]),
        policy("d-name", json!([with(all.clone(), "name", json!("named"))]), &["north"]),
    ]);
    fleet.kubectl("hub", &["wait", "--for=condition=Ready", "pp", "--all"]);
    let gold = |name| with(deployment(name, 1), "metadata.labels.tier", json!("gold"));
    fleet.apply(&[deployment("plain", 1), gold("gold"), gold("named")]);
    let expect = |layouts: [&str; 4]| {
        ["early", "plain", "gold", "named"].into_iter().zip(layouts).for_each(|(app, it)| fleet.await_layout(app, it))
    };
    expect(["north:1", "east:1", "west:1", "north:1"]);

    let urgent = with(policy("urgent", json!([all]), &["west"]), "spec.priority", json!(1));
    fleet.apply(std::slice::from_ref(&urgent));
    fleet.await_reason("propagationpolicies/urgent", "Ready", "NothingSelected");
    fleet.apply(&[with(urgent, "spec.preemption", json!("Always"))]);
    expect(["west:1"; 4]);
    fleet.kubectl("hub", &["delete", "pp/urgent"]);
    expect(["east:1", "east:1", "west:1", "north:1"]);

    fleet.apply(&[policy("nosy", json!([with(all, "namespace", json!("default"))]), &["east"])]);
    assert!(fleet.await_reason("propagationpolicies/nosy", "Ready", "Invalid").contains("only in its own namespace"));
}

#[test]
fn a_binding_that_is_restored_before_its_template_is_not_deleted() {
    let mut fleet = Fleet::new();
    fleet.apply(&[for_applications(&["east"]), deployment("web", 1)]);
    fleet.await_condition("web-deployment", "Ready", "Available");
    let (pods, saved) = (fleet.pods("web"), fleet.get("hub", "resourcebindings/web-deployment"));
    fleet.crash();
    fleet.patch("hub", "rb/web-deployment", json!({"metadata": {"finalizers": null}}));
    fleet.kubectl("hub", &["delete", "rb/web-deployment", "deployment/web"]);
    fleet.apply(&[with(
        saved.clone(),
        "metadata",
        json!({"name": "web-deployment", "annotations": saved["metadata"]["annotations"]}),
    )]);
    fleet.restart();
    fleet.await_condition("web-deployment", "Ready", "Invalid");
    // The engine has been through everything once it reports on a later policy.
    fleet.apply(&[policy("later", json!([selector("apps/v1", "Deployment")]), &["west"])]);
    fleet.await_reason("propagationpolicies/later", "Ready", "NothingSelected");
    fleet.apply(&[deployment("web", 1)]);
    fleet.await_condition("web-deployment", "Ready", "Available");
    assert_eq!(fleet.pods("web"), pods);
}

#[test]
fn cluster_scoped_objects_are_placed_and_moved_only_by_the_cluster_kinds() {
    let fleet = Fleet::new();
    let name = &fleet.namespace;
    fleet
        .lifeboat(&[
            "join",
            "east",
            "west",
            "--allow-kind",
            "PriorityClass.scheduling.k8s.io",
            "--allow-kind",
            "Namespace",
        ])
        .unwrap();
    let class = object("scheduling.k8s.io/v1", "PriorityClass", name, json!({"value": 7}));
    let exists = |member, object: &str| !fleet.kubectl(member, &["get", object, "--ignore-not-found"]).is_empty();
    fleet.apply(&[binding("sly", "Graciously", std::slice::from_ref(&class))]);
    fleet.await_unready("sly", "only a ClusterResourceBinding");
    fleet.kubectl("hub", &["delete", "rb/sly"]);

    let by_name = with(selector("scheduling.k8s.io/v1", "PriorityClass"), "name", json!(name));
    let namespace = object("v1", "Namespace", &format!("{name}-data"), json!({}));
    let for_cluster =
        |name, manifest| with(binding(name, "Graciously", &[manifest]), "kind", json!("ClusterResourceBinding"));
    fleet.apply(&[
        class,
        with(policy("classes", json!([by_name]), &["east", "west"]), "kind", json!("ClusterPropagationPolicy")),
        for_cluster("data", namespace),
        for_cluster("wrong", deployment("web", 1)),
    ]);
    let (made, placed) = (format!("{name}-priorityclass"), format!("priorityclass/{name}"));
    for (binding, reason) in [(&*made, "Available"), ("data", "Available"), ("wrong", "Invalid")] {
        fleet.await_reason(&format!("clusterresourcebindings/{binding}"), "Ready", reason);
    }
    fleet.taint("east", "drain");
    let phases =
        || fleet.kubectl("hub", &["get", "et", "-n", "lifeboat-system", "-o", "jsonpath={.items[*].status.phase}"]);
    fleet.until(phases, |it| it == "Completed Completed");
    assert!(exists("west", &placed) && !exists("east", &placed));
    assert_eq!(fleet.get("east", &format!("namespaces/{name}-data"))["status"]["phase"], "Active");
    fleet.kubectl("hub", &["delete", &placed]);
    fleet.until(|| exists("west", &placed), |exists| !exists);
}

#[test]
fn a_dependency_that_the_policy_also_selects_and_overrides_holds_up_no_workload() {
    let fleet = Fleet::new();
    let both = policy("both", json!([selector("apps/v1", "Deployment"), selector("v1", "ConfigMap")]), &["east"]);
    fleet.apply(&[with(both, "spec.overrides", json!([{"labels": {"site": "east"}}])), config_map("settings", "1")]);
    fleet.await_condition("settings-configmap", "Ready", "Available");
    fleet.apply(&[using(deployment("web", 1), "settings")]);
    fleet.await_condition("web-deployment", "Ready", "Available");
    assert_eq!(fleet.get("east", "configmaps/settings")["metadata"]["labels"]["site"], "east");
}

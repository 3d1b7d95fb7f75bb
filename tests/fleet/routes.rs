//! Routes and NetworkPolicies that a policy selects together with workloads.

use crate::{
    fixture::{Fleet, text},
    manifests::*,
    readiness::{GATEWAY_API_GROUP, build_route, get_object, install_kinds, write_route_status, write_status},
};
use serde_json::{Value, json};

const NETWORKING_V1: &str = "networking.k8s.io/v1";

/// Selects the kinds of `objects`, for east and then west.
fn build_policy(name: &str, objects: &[Value]) -> Value {
    let selectors: Vec<_> =
        objects.iter().map(|it| json!({"apiVersion": it["apiVersion"], "kind": it["kind"]})).collect();
    let spec = json!({"resourceSelectors": selectors, "placement": ordered(&["east", "west"]), "failover": {"purgeDelaySeconds": 0}});
    object("lifeboat.dev/v1alpha1", "PropagationPolicy", name, json!({"spec": spec}))
}

fn build_ingress(services: &[&str]) -> Value {
    let build_path = |name: &&str| json!({"path": format!("/{name}"), "pathType": "Prefix", "backend": {"service": {"name": name, "port": {"number": 80}}}});
    let paths: Vec<_> = services.iter().map(build_path).collect();
    object(NETWORKING_V1, "Ingress", "web", json!({"spec": {"rules": [{"http": {"paths": paths}}]}}))
}

fn build_network_policy(name: &str, labels: Value) -> Value {
    object(NETWORKING_V1, "NetworkPolicy", name, json!({"spec": {"podSelector": {"matchLabels": labels}}}))
}

/// The names and UIDs of the Ingresses and NetworkPolicies on `member`.
fn list_networking_objects(fleet: &Fleet, member: &str) -> Vec<String> {
    let output = "jsonpath={range .items[*]}{.kind}/{.metadata.name}={.metadata.uid} {end}";
    fleet
        .kubectl(member, &["get", "ingress,networkpolicy", "-o", output])
        .split_whitespace()
        .map(String::from)
        .collect()
}

#[track_caller]
fn wait_for_bindings(fleet: &Fleet, expected: &[&str]) {
    let list_names =
        || fleet.all("resourcebindings").iter().map(|it| text(&it["metadata"]["name"])).collect::<Vec<_>>();
    fleet.until(list_names, |names| names == expected);
}

#[track_caller]
fn wait_for_resource_count(fleet: &Fleet, binding: &str, expected: usize) {
    let get_count =
        || fleet.get("hub", &format!("resourcebindings/{binding}"))["spec"]["resources"].as_array().map(Vec::len);
    fleet.until(get_count, |count| *count == Some(expected));
}

/// Restores what version 0.1.0 stored for `web`: one binding for each networking object, which owns it on east.
/// The controller is stopped on return.
fn create_legacy_bindings(fleet: &mut Fleet, web: Value) {
    let unrelated = [build_ingress(&["none"]), build_network_policy("web", json!({"app": "none"}))];
    let objects = [&[web, service("web")], &unrelated[..]].concat();
    let policy = build_policy("apps", &objects);
    fleet.apply(&[objects, vec![policy]].concat());
    for binding in ["web-deployment", "web-ingress", "web-networkpolicy"] {
        fleet.await_condition(binding, "Ready", "Available");
    }
    fleet.crash();
    fleet.kubectl("east", &["annotate", "ingress/web", "networkpolicy/web", "lifeboat.dev/shared-"]);
    fleet.apply(&[build_ingress(&["web"]), build_network_policy("web", json!({"app": "web"}))]);
}

#[test]
fn an_ingress_and_network_policies_stay_wherever_one_of_their_workloads_serves() {
    let fleet = Fleet::new();
    let objects = [
        deployment("api", 1),
        scripted(deployment("web", 1), "unready-on", "west"),
        service("api"),
        service("web"),
        build_ingress(&["api", "web"]),
        build_network_policy("web", json!({"app": "web"})),
        build_network_policy("deny", json!({})),
    ];
    fleet.apply(&[&objects[..], &[build_policy("apps", &objects)]].concat());
    let before = fleet.until(|| list_networking_objects(&fleet, "east"), |objects| objects.len() == 3);
    for binding in ["api-deployment", "web-deployment", "deny-networkpolicy"] {
        fleet.await_condition(binding, "Ready", "Available");
    }

    fleet.taint("east", "drain");
    fleet.await_phase("api-deployment", "Completed");
    fleet.await_phase("deny-networkpolicy", "Completed");
    assert_eq!(list_networking_objects(&fleet, "east"), before);
    assert_eq!(list_networking_objects(&fleet, "west").len(), 3);
    wait_for_bindings(&fleet, &["api-deployment", "deny-networkpolicy", "web-deployment"]);

    fleet.apply(&[scripted(deployment("web", 1), "unready-on", "north")]);
    fleet.await_phase("web-deployment", "Completed");
    assert!(list_networking_objects(&fleet, "east").is_empty());
}

#[test]
fn a_gateway_route_moves_with_its_gateway_and_every_backend_service() {
    let fleet = Fleet::new();
    install_kinds(
        &fleet,
        &["hub", "east", "west"],
        GATEWAY_API_GROUP,
        &["HTTPRoute", "Gateway"],
        json!({"status": {}}),
    );
    for plural in ["httproutes", "gateways"] {
        fleet.permit(GATEWAY_API_GROUP, plural, &["get", "list", "watch"]);
    }
    let gateway =
        object(&format!("{GATEWAY_API_GROUP}/v1"), "Gateway", "edge", json!({"spec": {"gatewayClassName": "test"}}));
    let objects = [
        deployment("api", 1),
        deployment("web", 1),
        service("api"),
        service("web"),
        build_route(&["api", "web"]),
        gateway,
    ];
    fleet.apply(&[&objects[..], &[build_policy("apps", &objects)]].concat());
    let write_programmed = |member| {
        write_status(
            &fleet,
            member,
            "gateway/edge",
            |generation| json!({"conditions": [{"type": "Programmed", "status": "True", "observedGeneration": generation}]}),
        )
    };
    write_programmed("east");
    write_route_status(&fleet, "east", "True");
    for binding in ["api-deployment", "web-deployment"] {
        wait_for_resource_count(&fleet, binding, 5);
        fleet.await_condition(binding, "Ready", "Available");
    }

    fleet.apply(&[task("move", "api-deployment", "east")]);
    write_route_status(&fleet, "west", "True");
    fleet.await_unready("api-deployment", "has no Programmed condition");
    write_programmed("west");
    fleet.await_phase("api-deployment", "Completed");
    for member in ["east", "west"] {
        fleet.kubectl(member, &["get", "httproute/web", "gateway/edge", "service/api", "service/web"]);
    }
}

#[test]
fn legacy_bindings_hand_their_objects_over_in_place() {
    let mut fleet = Fleet::new();
    create_legacy_bindings(&mut fleet, deployment("web", 1));
    let before = (list_networking_objects(&fleet, "east"), fleet.pods("web"));
    // Suspension forces the race in which a binding is deleted before it has marked its object as shared.
    for (binding, is_preserved) in [("rb/web-ingress", false), ("rb/web-networkpolicy", true)] {
        let spec = json!({"suspension": {"dispatching": true}, "preserveResourcesOnDeletion": is_preserved});
        fleet.patch("hub", binding, json!({"spec": spec}));
    }
    fleet.restart();

    wait_for_bindings(&fleet, &["web-deployment"]);
    wait_for_resource_count(&fleet, "web-deployment", 4);
    fleet.await_condition("web-deployment", "Ready", "Available");
    assert_eq!((list_networking_objects(&fleet, "east"), fleet.pods("web")), before);
    fleet.kubectl("hub", &["delete", "ingress/web", "networkpolicy/web"]);
    fleet.until(|| list_networking_objects(&fleet, "east"), Vec::is_empty);
}

#[test]
fn a_legacy_binding_keeps_its_object_for_a_copy_that_was_already_evicting() {
    let mut fleet = Fleet::new();
    create_legacy_bindings(&mut fleet, scripted(deployment("web", 1), "unready-on", "west"));
    // A move starts before the networking objects are tied to the workload.
    fleet.apply(&[build_ingress(&["none"]), build_network_policy("web", json!({"app": "none"}))]);
    fleet.restart();
    fleet.apply(&[task("move", "web-deployment", "east")]);
    fleet.await_layout("web", "east:1 west:1");
    let before = list_networking_objects(&fleet, "east");

    fleet.apply(&[build_ingress(&["web"]), build_network_policy("web", json!({"app": "web"}))]);
    for binding in ["web-ingress", "web-networkpolicy"] {
        let get_status = || fleet.get("hub", &format!("resourcebindings/{binding}"))["status"].to_string();
        fleet.until(get_status, |status| status.contains("on east is kept for binding web-deployment"));
    }
    assert_eq!(list_networking_objects(&fleet, "east"), before);

    fleet.apply(&[scripted(deployment("web", 1), "unready-on", "north")]);
    wait_for_bindings(&fleet, &["web-deployment"]);
    assert!(list_networking_objects(&fleet, "east").is_empty());
    assert_eq!(list_networking_objects(&fleet, "west").len(), 2);
}

#[test]
fn the_overrides_of_another_policy_on_an_ingress_block_no_workload() {
    let fleet = Fleet::new();
    let objects = [deployment("web", 1), service("web"), build_ingress(&["web"])];
    let edge = with(build_policy("edge", &objects[2..]), "spec.priority", json!(1));
    let edge = with(edge, "spec.overrides", json!([{"labels": {"site": "east"}}]));
    fleet.apply(&[&[edge, build_policy("apps", &objects)], &objects[..]].concat());
    wait_for_resource_count(&fleet, "web-deployment", 3);
    fleet.await_condition("web-ingress", "Ready", "Available");
    fleet.apply(&[deployment("web", 2)]);
    fleet.await_layout("web", "east:2");
    fleet.await_condition("web-deployment", "Ready", "Available");
    assert_eq!(get_object(&fleet, "east", "ingress/web")["metadata"]["labels"]["site"], "east");
}

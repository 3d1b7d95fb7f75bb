//! Targets that accept a workload and cannot run its pods.

use crate::{
    fixture::{Fleet, text},
    manifests::*,
};
use serde_json::{Value, json};
use std::time::Instant;

/// A binding of one workload that can only move from east to west.
fn make_binding(mode: &str, name: &str, manifests: &[Value]) -> Value {
    with(binding(name, mode, manifests), "spec.placement", ordered(&["east", "west"]))
}

fn create_quota(fleet: &Fleet, member: &str, spec: Value) {
    fleet.try_apply(member, &[object("v1", "ResourceQuota", "team", json!({"spec": spec}))]).unwrap();
    fleet.until(|| fleet.get(member, "resourcequotas/team"), |quota| quota["status"]["used"].is_object());
}

fn wait_until_blocked(fleet: &Fleet, binding: &str, cause: &str) {
    let has_cause =
        |task: &Value| task["status"]["phase"] == "Blocked" && text(&task["status"]["message"]).contains(cause);
    fleet.until(|| fleet.tasks(binding), |tasks| tasks.iter().any(has_cause));
}

#[test]
fn an_overdue_move_keeps_a_source_that_is_unready() {
    let fleet = Fleet::new();
    fleet.kubectl("west", &["create", "namespace", &fleet.namespace]);
    create_quota(&fleet, "west", json!({"hard": {"pods": "0"}}));
    let web = make_binding("Graciously", "web", &[deployment("web", 1)]);
    // The second binding is the clock: it is overdue once the first would have been given up.
    let clock = make_binding("Graciously", "clock", &[deployment("clock", 1)]);
    fleet.deploy(&[
        with(web, "spec.failover.gracePeriodSeconds", json!(1)),
        with(clock, "spec.failover.gracePeriodSeconds", json!(12)),
    ]);
    let (pod, uid) = (format!("pod/{}", fleet.pods("web")[0].name), fleet.uid("east", "deployments/web"));
    fleet.kubectl("east", &["annotate", &pod, "sandbox.lifeboat.dev/unready-on=east"]);
    fleet.await_unready("web", "0 of 1");
    fleet.taint("east", "drain");
    fleet.await_overdue("web");
    fleet.await_overdue("clock");

    assert_eq!(fleet.uid("east", "deployments/web"), uid);
    fleet.kubectl("east", &["annotate", &pod, "sandbox.lifeboat.dev/unready-on-"]);
    fleet.until(|| fleet.pods("web"), |pods| pods.len() == 1 && pods[0].ready);
    assert_eq!(fleet.layout("web"), "east:1");
}

#[test]
fn immediately_keeps_the_source_while_the_target_fails_preflight() {
    let fleet = Fleet::new();
    let class = fleet.namespace.as_str();
    let classes = [
        object("scheduling.k8s.io/v1", "PriorityClass", class, json!({"value": 1000})),
        object("storage.k8s.io/v1", "StorageClass", class, json!({"provisioner": "sandbox.lifeboat.dev"})),
        object("networking.k8s.io/v1", "IngressClass", class, json!({"spec": {"controller": "example.com/ingress"}})),
    ];
    for member in ["east", "west"] {
        fleet.kubectl(member, &["create", "namespace", &fleet.namespace]);
    }
    fleet.try_apply("east", &classes).unwrap();
    fleet.kubectl("east", &["create", "serviceaccount", "local"]);
    fleet.kubectl("west", &["label", "namespace", &fleet.namespace, "pod-security.kubernetes.io/enforce=baseline"]);
    create_quota(&fleet, "west", json!({"hard": {"pods": "20"}}));

    let with_pod = |name, field: &str, value| with(deployment(name, 1), &format!("spec.template.spec.{field}"), value);
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, "storageClassName": class});
    let stateful_set = with(
        workload("StatefulSet", "storage", 1),
        "spec.volumeClaimTemplates",
        json!([{"metadata": {"name": "data"}, "spec": claim}]),
    );
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let ingress = object(
        "networking.k8s.io/v1",
        "Ingress",
        "web",
        json!({"spec": {"ingressClassName": class, "defaultBackend": backend}}),
    );
    fleet.kubectl("east", &["create", "secret", "generic", "login", "--from-literal=password=1"]);
    fleet.kubectl("west", &["create", "secret", "generic", "login", "--from-literal=user=1"]);
    let variables = json!([{"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "login", "key": "password"}}}]);
    let cases = [
        ("priority", vec![with_pod("priority", "priorityClassName", json!(class))], "no PriorityClass"),
        ("storage", vec![stateful_set], "StorageClass"),
        ("ingress", vec![deployment("ingress", 1), ingress], "IngressClass"),
        ("account", vec![with_pod("account", "serviceAccountName", json!("local"))], "ServiceAccount/local"),
        ("key", vec![with_pod("key", "containers.0.env", variables)], "has no key \"password\""),
        ("security", vec![with_pod("security", "hostPID", json!(true))], "violates PodSecurity"),
        ("quota", vec![deployment("quota", 21)], "of pods free, and the copy needs 21"),
    ];
    // Nothing is wrong with this one: its account and claim come with it, and its ConfigMap is optional.
    let optional = json!([{"configMapRef": {"name": "absent", "optional": true}}]);
    let fit =
        with(with_pod("fit", "serviceAccountName", json!("fit")), "spec.template.spec.containers.0.envFrom", optional);
    let mut bindings =
        vec![make_binding("Immediately", "fit", &[fit, object("v1", "ServiceAccount", "fit", json!({}))])];
    for (name, manifests, _) in &cases {
        bindings.push(with(make_binding("Immediately", name, manifests), "spec.failover.volumes", json!("Recreate")));
    }
    fleet.deploy(&bindings);
    let pods_before = cases.each_ref().map(|(name, ..)| fleet.pods(name));

    fleet.taint("east", "drain");
    fleet.await_layout("fit", "west:1");
    for ((name, _, cause), pods) in cases.iter().zip(pods_before) {
        wait_until_blocked(&fleet, name, cause);
        assert_eq!(fleet.pods(name), pods);
        assert!(fleet.await_condition(name, "Scheduled", "Blocked").contains(cause));
    }
    assert_eq!(fleet.all_on("west", "deployments").len(), 1);
    assert!(fleet.all_on("west", "persistentvolumeclaims").is_empty());

    fleet.try_apply("west", &classes).unwrap();
    for name in ["priority", "storage", "ingress"] {
        fleet.await_layout(name, "west:1");
    }
}

#[test]
fn a_replacement_that_fails_goes_to_the_next_candidate_or_back_to_its_source() {
    let fleet = Fleet::new();
    let make = |name, unready_on| {
        let binding = simple("Immediately", scripted(deployment(name, 1), "unready-on", unready_on));
        with(binding, "spec.failover.replacementTimeoutSeconds", json!(5))
    };
    fleet.deploy(&[make("next", "west"), make("back", "west,north")]);
    let start = Instant::now();
    fleet.taint("east", "drain");
    fleet.await_phase("next", "Completed");
    assert_eq!(fleet.layout("next"), "north:1");

    assert!(text(&fleet.await_phase("back", "Cancelled")["status"]["message"]).contains("went back to east"));
    wait_until_blocked(&fleet, "back", "the replacement on west failed");
    fleet.until(|| fleet.pods("back"), |pods| pods.len() == 1 && pods[0].ready && pods[0].member == "east");
    for name in ["next", "back"] {
        assert_eq!(fleet.running(name).since(start).max(), Some(1));
    }
}

#[test]
fn immediately_keeps_the_pods_that_serve_during_a_stuck_rollout_until_it_is_repaired() {
    let fleet = Fleet::new();
    let make = |unready_on| simple("Immediately", scripted(deployment("web", 2), "unready-on", unready_on));
    fleet.deploy(&[make("nowhere")]);
    let start = Instant::now();
    fleet.apply(&[make("*")]);
    fleet.await_layout("web", "east:3");
    fleet.taint("east", "drain");
    wait_until_blocked(&fleet, "web", "rollout of Deployment.apps/web");
    assert_eq!(fleet.serving("web").since(start).min(), Some(2));

    fleet.apply(&[make("nowhere")]);
    fleet.await_phase("web", "Completed");
    assert_eq!(fleet.layout("web"), "west:2");
}

#[test]
fn a_move_whose_source_is_being_removed_finishes_although_its_hub_namespace_is_deleted() {
    let fleet = Fleet::new();
    fleet.deploy(&[simple("Immediately", scripted(deployment("web", 1), "stop-seconds", "10"))]);
    fleet.apply(&[task("move", "web", "east")]);
    fleet.until(|| fleet.pods("web"), |pods| pods.iter().all(|pod| pod.terminating));
    fleet.kubectl("hub", &["delete", "namespace", &fleet.namespace, "--wait=false"]);
    fleet.await_gone("hub", "resourcebindings/web");
    assert_eq!(fleet.layout("web"), "west:1");
}

#[test]
fn an_ingress_brings_its_certificate_and_keeps_it_while_its_copy_serves() {
    let fleet = Fleet::new();
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let spec = json!({"tls": [{"secretName": "tls"}], "defaultBackend": backend});
    let ingress = object("networking.k8s.io/v1", "Ingress", "web", json!({"spec": spec}));
    let secret = object("v1", "Secret", "tls", json!({"stringData": {"tls.crt": "certificate"}}));
    fleet.deploy(&[
        secret,
        binding("web", "Graciously", &[scripted(deployment("web", 1), "unready-on", "west"), ingress]),
    ]);
    fleet.taint("east", "drain");
    fleet.await_layout("web", "east:1 west:1");
    assert!(["east", "west"].iter().all(|member| fleet.get(member, "secrets/tls").is_object()));
}

//! Readiness of Gateway API routes, Argo Rollouts and Jobs. The tests write the status in place of the controllers.

use crate::{fixture::Fleet, manifests::*};
use serde_json::{Value, json};

pub const GATEWAY_API_GROUP: &str = "gateway.networking.k8s.io";

/// Installs a minimal CRD for each of `kinds` on `clusters`, and allows the kinds on east and west.
pub fn install_kinds(fleet: &Fleet, clusters: &[&str], group: &str, kinds: &[&str], subresources: Value) {
    let build_crd = |kind: &&str| {
        let definition = with(crd(group, "v1", kind), "spec.versions.0.subresources", subresources.clone());
        // The API server requires this annotation in a group under k8s.io.
        with(definition, "metadata.annotations", json!({"api-approved.kubernetes.io": "unapproved, for tests"}))
    };
    let definitions: Vec<_> = kinds.iter().map(build_crd).collect();
    for cluster in clusters {
        fleet.try_apply(cluster, &definitions).unwrap();
        fleet.kubectl(cluster, &["wait", "--for=condition=Established", "crd", "--all"]);
    }
    let flags: Vec<_> = kinds.iter().map(|kind| format!("--allow-kind={kind}.{group}")).collect();
    let arguments: Vec<_> = ["join", "east", "west"].into_iter().chain(flags.iter().map(String::as_str)).collect();
    fleet.lifeboat(&arguments).unwrap();
}

/// Null if the object does not exist.
pub fn get_object(fleet: &Fleet, cluster: &str, name: &str) -> Value {
    serde_json::from_str(&fleet.kubectl(cluster, &["get", name, "--ignore-not-found", "-o", "json"]))
        .unwrap_or_default()
}

/// Waits for the object, then replaces its status with `build_status(metadata.generation)`.
pub fn write_status(fleet: &Fleet, member: &str, name: &str, build_status: impl Fn(&Value) -> Value) {
    let live = fleet.until(|| get_object(fleet, member, name), Value::is_object);
    let patch = json!([{"op": "add", "path": "/status", "value": build_status(&live["metadata"]["generation"])}]);
    fleet.kubectl(member, &["patch", name, "--subresource=status", "--type=json", "-p", &patch.to_string()]);
}

/// The HTTPRoute `web`, attached to the Gateway `edge`.
pub fn build_route(services: &[&str]) -> Value {
    let backends: Vec<_> = services.iter().map(|name| json!({"name": name, "port": 80})).collect();
    let spec = json!({"parentRefs": [{"name": "edge"}], "rules": [{"backendRefs": backends}]});
    object(&format!("{GATEWAY_API_GROUP}/v1"), "HTTPRoute", "web", json!({"spec": spec}))
}

pub fn write_route_status(fleet: &Fleet, member: &str, accepted: &str) {
    write_status(fleet, member, "httproute/web", |generation| {
        let conditions = [("Accepted", accepted), ("ResolvedRefs", "True")]
            .map(|(name, status)| json!({"type": name, "status": status, "observedGeneration": generation}));
        json!({"parents": [{"parentRef": {"name": "edge"}, "conditions": conditions}]})
    });
}

/// Waits until the binding is not ready because of `cause`, and fails as soon as `source` is deleted on east.
#[track_caller]
fn wait_until_unready(fleet: &Fleet, cause: &str, source: &str) {
    let get_conditions = || {
        assert!(fleet.get("east", source).is_object(), "{source} was deleted on east");
        fleet.get("hub", "resourcebindings/web")["status"]["conditions"].to_string()
    };
    fleet.until(get_conditions, |conditions| conditions.contains(cause));
}

#[test]
fn the_source_stays_until_the_route_is_accepted_on_the_target() {
    let fleet = Fleet::new();
    install_kinds(&fleet, &["east", "west"], GATEWAY_API_GROUP, &["HTTPRoute"], json!({"status": {}}));
    fleet.apply(&[binding("web", "Graciously", &[deployment("web", 1), service("web"), build_route(&["web"])])]);
    write_route_status(&fleet, "east", "True");
    fleet.await_condition("web", "Ready", "Available");

    fleet.taint("east", "drain");
    fleet.await_layout("web", "east:1 west:1");
    write_route_status(&fleet, "west", "False");
    wait_until_unready(&fleet, "on west has Accepted=False", "deployments/web");
    write_route_status(&fleet, "west", "True");
    fleet.await_phase("web", "Completed");
    assert!(get_object(&fleet, "east", "httproute/web").is_null());
}

#[test]
fn an_aborted_rollout_keeps_the_config_map_of_its_stable_pods() {
    const ROLLOUT: &str = "rollout.argoproj.io/web";
    let fleet = Fleet::new();
    let scale = json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.HPAReplicas"});
    install_kinds(&fleet, &["east", "west"], "argoproj.io", &["Rollout"], json!({"status": {}, "scale": scale}));
    fleet.until(|| fleet.get("hub", "memberclusters/east"), |it| it["status"]["scalableKinds"].is_object());
    let apply_revision = |name| {
        let rollout = using(with(workload("Rollout", "web", 2), "apiVersion", json!("argoproj.io/v1")), name);
        fleet.apply(&[binding("web", "Graciously", &[rollout, config_map(name, "1")])]);
        fleet.until(|| get_object(&fleet, "east", ROLLOUT)["spec"].to_string(), |spec| spec.contains(name));
    };
    let write_counts = |updated_count: Option<i32>| {
        write_status(&fleet, "east", ROLLOUT, |generation| {
            let mut status = json!({
                "observedGeneration": generation.to_string(), "conditions": [{"type": "Available", "status": "True"}],
                "replicas": 2, "HPAReplicas": 2, "readyReplicas": 2, "availableReplicas": 2,
            });
            updated_count.into_iter().for_each(|count| status["updatedReplicas"] = count.into());
            status
        })
    };
    apply_revision("settings-1");
    write_counts(Some(2));
    fleet.await_condition("web", "Ready", "Available");

    apply_revision("settings-2");
    write_counts(None);
    wait_until_unready(&fleet, "is still rolling out", "configmaps/settings-1");
    write_counts(Some(2));
    fleet.await_gone("east", "configmaps/settings-1");
}

#[test]
fn a_job_with_an_interim_outcome_is_not_run_again() {
    let fleet = Fleet::new();
    let template = with(pod_template("job"), "spec.restartPolicy", json!("Never"));
    // The Job controller ignores a Job with `managedBy`, so the final condition never follows.
    let spec = json!({"managedBy": "example.com/test", "template": template});
    let outcomes = [("succeeded", "SuccessCriteriaMet"), ("failed", "FailureTarget")];
    fleet
        .apply(&outcomes.map(|(name, _)| simple("Graciously", object("batch/v1", "Job", name, json!({"spec": spec})))));
    for (name, condition) in outcomes {
        let status =
            json!({"startTime": "2025-01-01T00:00:00Z", "conditions": [{"type": condition, "status": "True"}]});
        write_status(&fleet, "east", &format!("job/{name}"), |_| status.clone());
    }
    fleet.await_condition("succeeded", "Ready", "Available");
    fleet.await_unready("failed", "has failed");

    fleet.taint("east", "drain");
    for (name, _) in outcomes {
        fleet.await_phase(name, "Completed");
    }
    assert!(fleet.all_on("west", "jobs").is_empty());
}

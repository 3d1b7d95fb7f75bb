//! Under Immediately: whose pods a replacement waits for, and controllers that would start one too early.

use crate::{
    fixture::{Fleet, text},
    manifests::*,
};
use serde_json::{Value, json};
use std::time::Instant;

#[test]
fn a_move_waits_for_the_pods_that_its_deployment_owns_and_for_no_others() {
    let fleet = Fleet::new();
    fleet.deploy(&[simple("Immediately", deployment("web", 1))]);
    let owner = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": fleet.uid("east", "deployments/web"), "controller": true});
    let worker =
        with(object("v1", "Pod", "worker", pod_template("worker")), "metadata.ownerReferences", json!([owner]));
    let worker = with(worker, "metadata.annotations", json!({"sandbox.lifeboat.dev/stop-seconds": "4"}));
    fleet.try_apply("east", &[workload("ReplicaSet", "web-canary", 1), worker]).unwrap();
    fleet.await_layout("web-canary", "east:1");
    fleet.await_layout("worker", "east:1");

    fleet.taint("east", "drain");
    fleet.await_layout("web", "west:1");
    assert_eq!((fleet.layout("worker").as_str(), fleet.layout("web-canary").as_str()), ("", "east:1"));
}

fn request_node_move(fleet: &Fleet, binding: &str) {
    fleet.apply(&[with(task(binding, binding, "east"), "spec.node", json!(fleet.pods(binding)[0].node))]);
}

#[test]
fn a_job_gets_its_next_pod_only_once_the_evicted_one_has_stopped() {
    let fleet = Fleet::new();
    let make = |name| {
        let template = with(pod_template(name), "spec.restartPolicy", json!("Never"));
        // The Job controller delays a replacement by 10 seconds.
        scripted(object("batch/v1", "Job", name, json!({"spec": {"template": template}})), "stop-seconds", "13")
    };
    let explicit = with(make("explicit"), "spec.podReplacementPolicy", json!("TerminatingOrFailed"));
    fleet.deploy(&[simple("Immediately", make("unset")), simple("Immediately", explicit)]);
    let (start, names) = (Instant::now(), ["unset", "explicit"]);
    let old_pods = names.map(|name| fleet.pods(name)[0].name.clone());
    for name in names {
        request_node_move(&fleet, name);
    }
    for (name, old_pod) in names.into_iter().zip(old_pods) {
        fleet.until(|| fleet.pods(name), |pods| pods.iter().any(|pod| pod.name != old_pod));
        assert_eq!(fleet.running(name).since(start).max(), Some(1), "{name}");
    }
}

#[test]
fn a_local_move_waits_and_says_why_while_an_hpa_of_the_members_own_would_undo_it() {
    let fleet = Fleet::new();
    fleet.kubectl("east", &["create", "namespace", &fleet.namespace]);
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let spec = json!({"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 4});
    fleet
        .try_apply("east", &[object("autoscaling/v2", "HorizontalPodAutoscaler", "web", json!({"spec": spec}))])
        .unwrap();
    fleet.deploy(&[simple("Immediately", deployment("web", 2))]);
    let pods = fleet.pods("web");
    request_node_move(&fleet, "web");
    let task: Value = fleet.await_phase("web", "Blocked");
    assert!(text(&task["status"]["message"]).contains("an HPA that was made on east"));
    assert_eq!(fleet.pods("web"), pods);

    fleet.kubectl("east", &["delete", "hpa", "web"]);
    fleet.await_phase("web", "Completed");
}

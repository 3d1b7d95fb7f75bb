//! Data on members: claims that operators make, claims that are left or lost, and objects that Helm keeps.

use crate::{
    custom::allow,
    fixture::{Fleet, text},
    manifests::*,
};
use lifeboat::sandbox::Fault;
use serde_json::{Value, json};

fn make_claim_spec() -> Value {
    json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}})
}

fn make_stateful_set(name: &str) -> Value {
    let templates = json!([{"metadata": {"name": "data"}, "spec": make_claim_spec()}]);
    with(workload("StatefulSet", name, 1), "spec.volumeClaimTemplates", templates)
}

/// Plays the operator of the Widget `name`, which makes `child` and owns it.
fn create_owned(fleet: &Fleet, member: &str, name: &str, child: Value) {
    let uid = fleet.uid(member, &format!("widgets/{name}"));
    let owner = json!({"apiVersion": "example.com/v1", "kind": "Widget", "name": name, "uid": uid, "controller": true, "blockOwnerDeletion": true});
    fleet.try_apply(member, &[with(child, "metadata.ownerReferences", json!([owner]))]).unwrap();
}

#[test]
fn claims_that_an_operator_makes_pin_a_binding_and_outlive_it() {
    let fleet = Fleet::new();
    allow(&fleet, "Widget", json!({}));
    let make = |name| simple("Graciously", object("example.com/v1", "Widget", name, json!({"spec": {}})));
    fleet.deploy(&[make("owner"), make("indirect"), make("stateless")]);
    create_owned(
        &fleet,
        "east",
        "owner",
        object("v1", "PersistentVolumeClaim", "disk", json!({"spec": make_claim_spec()})),
    );
    let cascading =
        with(make_stateful_set("child"), "spec.persistentVolumeClaimRetentionPolicy", json!({"whenDeleted": "Delete"}));
    create_owned(&fleet, "east", "indirect", cascading);
    for name in ["owner", "indirect"] {
        fleet.await_condition(name, "Protected", "Pinned");
    }
    let claims = ["persistentvolumeclaims/disk", "persistentvolumeclaims/data-child-0"];
    fleet.until(|| fleet.get("east", claims[1]), |claim| claim["metadata"]["ownerReferences"].is_array());
    let uids = claims.map(|claim| fleet.uid("east", claim));

    fleet.inflict("east", Fault::Refuse);
    fleet.until(|| fleet.get("west", "widgets/stateless"), Value::is_object);
    for name in ["owner", "indirect"] {
        assert!(text(&fleet.await_phase(name, "Blocked")["status"]["message"]).contains("Recreate"));
        assert!(fleet.get("west", &format!("widgets/{name}")).is_null());
    }
    fleet.heal("east");

    fleet.kubectl("hub", &["delete", "rb", "owner", "indirect"]);
    fleet.await_gone("east", "statefulsets/child");
    for (claim, uid) in claims.iter().zip(uids) {
        let metadata = &fleet.get("east", claim)["metadata"];
        assert!(
            metadata["uid"] == uid && metadata["deletionTimestamp"].is_null() && metadata["ownerReferences"].is_null(),
            "{metadata}"
        );
    }
    fleet.deploy(&[with(make("owner"), "spec.placement", ordered(&["west", "east"]))]);
    assert!(fleet.get("east", "widgets/owner").is_object() && fleet.get("west", "widgets/owner").is_null());
    fleet.await_condition("owner", "Protected", "Pinned");
}

#[test]
fn a_binding_that_is_applied_again_returns_to_its_claims() {
    let fleet = Fleet::new();
    let db = simple("Graciously", make_stateful_set("db"));
    fleet.deploy(&[with(db.clone(), "spec.placement", ordered(&["west"]))]);
    let uid = fleet.uid("west", "persistentvolumeclaims/data-db-0");
    fleet.kubectl("hub", &["delete", "rb/db"]);

    fleet.apply(&[with(db.clone(), "spec.placement", ordered(&["east"]))]);
    assert!(fleet.await_condition("db", "Scheduled", "Unschedulable").contains("its volume claims are on west"));
    fleet.deploy(&[db]);
    assert_eq!((fleet.layout("db").as_str(), fleet.uid("west", "persistentvolumeclaims/data-db-0")), ("west:1", uid));
    assert!(fleet.all_on("east", "persistentvolumeclaims").is_empty());
}

#[test]
fn a_pinned_binding_whose_namespace_is_deleted_on_the_member_waits_for_consent() {
    let mut fleet = Fleet::new();
    let db = simple("Graciously", make_stateful_set("db"));
    fleet.deploy(&[db.clone(), simple("Graciously", deployment("web", 1))]);
    let web_uid = fleet.uid("east", "deployments/web");
    fleet.kubectl("east", &["delete", "namespace", &fleet.namespace, "--wait=false"]);
    assert!(fleet.await_condition("db", "Ready", "VolumesLost").contains("PersistentVolumeClaim/data-db-0 on east"));
    let list_events =
        || fleet.kubectl("hub", &["get", "events", "--field-selector=type=Warning,reason=VolumesLost", "-o", "name"]);
    fleet.until(list_events, |events| !events.is_empty());

    fleet.restart();
    fleet.until(|| fleet.get("east", "deployments/web"), |web| web.is_object() && web["metadata"]["uid"] != web_uid);
    fleet.await_condition("web", "Ready", "Available");
    assert!(fleet.get("east", "statefulsets/db").is_null());
    fleet.deploy(&[with(db, "spec.failover.volumes", json!("Recreate"))]);
    assert_eq!(fleet.layout("db"), "east:1");
}

#[test]
fn a_member_that_is_replaced_by_an_empty_cluster_is_reported_and_gets_no_empty_claim() {
    let fleet = Fleet::new();
    fleet.deploy(&[simple("Graciously", make_stateful_set("db"))]);
    // From now on the name east leads to another cluster, as it does after a rebuild.
    let north = fleet.kubectl(
        "hub",
        &[
            "-n",
            "lifeboat-system",
            "get",
            "secret",
            &text(&fleet.get("hub", "memberclusters/north")["spec"]["secretRef"]["name"]),
            "-o",
            "json",
        ],
    );
    let patch = json!({"data": serde_json::from_str::<Value>(&north).unwrap()["data"]}).to_string();
    let secret = text(&fleet.get("hub", "memberclusters/east")["spec"]["secretRef"]["name"]);
    fleet.kubectl("hub", &["-n", "lifeboat-system", "patch", "secret", &secret, "--type=merge", "-p", &patch]);

    fleet.await_condition("db", "Ready", "VolumesLost");
    let uid = fleet.uid("north", "namespaces/kube-system");
    assert!(fleet.await_reason("memberclusters/east", "SameCluster", "ClusterReplaced").contains(&uid));
    assert!(fleet.get("north", "statefulsets/db").is_null());
}

#[test]
fn objects_that_helm_would_keep_are_never_deleted() {
    let fleet = Fleet::new();
    let keep = |object| with(object, "metadata.annotations", json!({"helm.sh/resource-policy": "keep"}));
    let web = binding("web", "Graciously", &[deployment("web", 1), keep(service("web")), keep(config_map("web", "1"))]);
    fleet.deploy(&[web, simple("Immediately", keep(deployment("ledger", 1)))]);
    let objects = ["services/web", "configmaps/web", "deployments/ledger"];
    let uids = objects.map(|object| fleet.uid("east", object));

    fleet.taint("east", "drain");
    fleet.await_phase("web", "Completed");
    assert!(text(&fleet.await_phase("ledger", "Blocked")["status"]["message"]).contains("helm.sh/resource-policy"));
    assert_eq!((fleet.layout("web").as_str(), fleet.tasks("web").len()), ("west:1", 1));
    fleet.kubectl("hub", &["delete", "rb", "web", "ledger"]);
    assert_eq!((fleet.layout("web").as_str(), fleet.layout("ledger").as_str()), ("", "east:1"));
    assert_eq!(objects.map(|object| fleet.uid("east", object)), uids);
    assert!(fleet.get("west", "services/web").is_object());
}

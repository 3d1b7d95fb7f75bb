//! `kubectl delete namespace` on the hub.

use crate::{fixture::Fleet, manifests::*};
use serde_json::{Value, json};

fn build_policy(kind: &str, namespace: &str, member: &str) -> Value {
    let selectors = [("apps/v1", "Deployment"), ("v1", "Service")]
        .map(|(api_version, kind)| json!({"apiVersion": api_version, "kind": kind, "namespace": namespace}));
    let spec =
        json!({"resourceSelectors": selectors, "placement": ordered(&[member]), "failover": {"purgeDelaySeconds": 0}});
    object("lifeboat.dev/v1alpha1", kind, "apps", json!({"spec": spec}))
}

/// Deploys on east `web`, whose ServiceAccount has a pull secret, and `api` with its Service, which a policy binds.
fn deploy_applications(fleet: &Fleet) {
    let web = with(using(deployment("web", 1), "settings"), "spec.template.spec.serviceAccountName", json!("puller"));
    fleet.deploy(&[
        object("v1", "Secret", "registry", json!({"stringData": {"value": "1"}})),
        object("v1", "ServiceAccount", "puller", json!({"imagePullSecrets": [{"name": "registry"}]})),
        config_map("settings", "1"),
        simple("Graciously", web),
        service("api"),
        deployment("api", 1),
        build_policy("PropagationPolicy", &fleet.namespace, "east"),
    ]);
    fleet.until(|| fleet.get("east", "services/api"), Value::is_object);
    fleet.await_condition("api-deployment", "Ready", "Available");
}

fn get_copy_uids(fleet: &Fleet) -> [Value; 6] {
    [
        "deployments/web",
        "configmaps/settings",
        "serviceaccounts/puller",
        "secrets/registry",
        "deployments/api",
        "services/api",
    ]
    .map(|object| fleet.get("east", object)["metadata"]["uid"].take())
}

fn delete_namespace(fleet: &Fleet) {
    fleet.kubectl("hub", &["delete", "namespace", &fleet.namespace, "--wait=false"]);
}

/// Deploys and deletes a binding in another namespace, which takes more steps than any removal that is already planned.
fn run_sentinel_binding(fleet: &Fleet) {
    let sentinel = simple("Graciously", deployment(&fleet.namespace, 1)).to_string();
    let sentinel_name = format!("rb/{}", fleet.namespace);
    fleet.try_kubectl("hub", &["-n", "default", "apply", "-f", "-"], &sentinel).unwrap();
    fleet.kubectl("hub", &["-n", "default", "wait", "--for=condition=Ready", "--timeout=90s", &sentinel_name]);
    fleet.kubectl("hub", &["-n", "default", "delete", &sentinel_name]);
}

/// Makes the hub reject the deletion of bindings and Deployments in the test's namespace until it is dropped, so that
/// the namespace controller deletes every other object first.
struct DeletionBlock<'a>(&'a Fleet);

impl<'a> DeletionBlock<'a> {
    fn new(fleet: &'a Fleet) -> Self {
        let rule = json!({
            "apiGroups": ["lifeboat.dev", "apps"], "apiVersions": ["*"], "operations": ["DELETE"],
            "resources": ["resourcebindings", "deployments"],
        });
        let validation = json!({"expression": format!("request.namespace != '{}'", fleet.namespace)});
        let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]});
        let binding = json!({"policyName": fleet.namespace, "validationActions": ["Deny"]});
        fleet.apply(&[("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)].map(
            |(kind, spec)| object("admissionregistration.k8s.io/v1", kind, &fleet.namespace, json!({"spec": spec})),
        ));
        let block = Self(fleet);
        let try_deletion = || fleet.try_kubectl("hub", &["delete", "rb/web", "--dry-run=server"], "");
        fleet.until(try_deletion, Result::is_err).unwrap_err();
        block
    }
}

impl Drop for DeletionBlock<'_> {
    fn drop(&mut self) {
        let kinds = "validatingadmissionpolicybinding,validatingadmissionpolicy";
        self.0.try_kubectl("hub", &["delete", kinds, &self.0.namespace], "").ok();
    }
}

#[test]
fn copies_stay_as_strays() {
    let fleet = Fleet::new();
    deploy_applications(&fleet);
    let uids = get_copy_uids(&fleet);

    delete_namespace(&fleet);
    fleet.await_gone("hub", &format!("namespaces/{}", fleet.namespace));
    assert_eq!(get_copy_uids(&fleet), uids);
    let expected = ["web", "api-deployment"].map(|name| json!(format!("{}/{name}", fleet.namespace)));
    fleet.until(
        || fleet.get("hub", "memberclusters/east")["status"]["strays"].as_array().cloned().unwrap_or_default(),
        |strays| expected.iter().all(|name| strays.contains(name)),
    );
}

#[test]
fn the_cascade_annotation_removes_the_copies() {
    let fleet = Fleet::new();
    deploy_applications(&fleet);
    fleet.kubectl("hub", &["annotate", "namespace", &fleet.namespace, "lifeboat.dev/cascade-delete=true"]);

    let block = DeletionBlock::new(&fleet);
    delete_namespace(&fleet);
    fleet.await_gone("hub", "serviceaccounts/puller");
    run_sentinel_binding(&fleet);
    drop(block);
    fleet.await_gone("hub", &format!("namespaces/{}", fleet.namespace));
    assert_eq!(get_copy_uids(&fleet), [const { Value::Null }; 6]);
}

#[test]
fn objects_deleted_before_their_bindings_remove_nothing() {
    let fleet = Fleet::new();
    deploy_applications(&fleet);
    // This policy takes `api` once the namespace's policy is deleted.
    fleet.apply(&[build_policy("ClusterPropagationPolicy", &fleet.namespace, "north")]);
    // Deleting the task cancels this move, which removes the copy on west.
    fleet.deploy(&[with(
        simple("Graciously", deployment("moving", 1)),
        "spec.failover.purgeDelaySeconds",
        json!(3600),
    )]);
    fleet.apply(&[task("away", "moving", "east")]);
    fleet.await_phase("moving", "Purging");
    let uids = get_copy_uids(&fleet);

    let block = DeletionBlock::new(&fleet);
    delete_namespace(&fleet);
    for object in ["serviceaccounts/puller", "services/api", "evictiontasks/away", "propagationpolicies/apps"] {
        fleet.await_gone("hub", object);
    }
    run_sentinel_binding(&fleet);
    assert_eq!(get_copy_uids(&fleet), uids);
    assert_eq!(fleet.get("hub", "resourcebindings/moving")["status"]["clusters"][1]["state"], "Active");

    drop(block);
    fleet.await_gone("hub", &format!("namespaces/{}", fleet.namespace));
    assert_eq!(get_copy_uids(&fleet), uids);
    assert_eq!(["api", "moving"].map(|app| fleet.layout(app)), ["east:1", "east:1 west:1"]);
}

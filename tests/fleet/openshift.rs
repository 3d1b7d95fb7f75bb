//! A hub that generates a pull secret for each ServiceAccount, as OpenShift does.

use crate::{fixture::Fleet, manifests::*};
use serde_json::{Value, json};

fn build_secret(name: &str) -> Value {
    object("v1", "Secret", name, json!({"type": "kubernetes.io/dockercfg", "stringData": {".dockercfg": "{}"}}))
}

fn list_secret_names(fleet: &Fleet) -> Vec<Value> {
    fleet.all_on("east", "secrets").iter().map(|secret| secret["metadata"]["name"].clone()).collect()
}

#[test]
fn a_generated_pull_secret_is_not_copied_and_an_existing_copy_is_removed_without_a_restart() {
    const POD_SPEC: &str = "spec.template.spec";
    let mut fleet = Fleet::new();
    let [current, legacy, pending] = ["web-dockercfg-aaaaa", "web-dockercfg-bbbbb", "web-dockercfg-ccccc"];
    let entries = [current, legacy, pending, "registry"].map(|name| json!({"name": name}));
    let account = object("v1", "ServiceAccount", "web", json!({"imagePullSecrets": entries}));
    let web = with(deployment("web", 1), &format!("{POD_SPEC}.serviceAccountName"), json!("web"));
    let direct = with(deployment("direct", 1), &format!("{POD_SPEC}.imagePullSecrets"), json!([{"name": "direct"}]));
    let selectors = json!([{"apiVersion": "v1", "kind": "Secret", "name": current}]);
    let policy = json!({"spec": {"resourceSelectors": selectors, "placement": ordered(&["east"])}});
    let account_annotation = json!({"openshift.io/internal-registry-auth-token.service-account": "web"});

    // Without their annotations, the Secrets are copied as version 0.1.0 copied them.
    fleet.apply(&[current, legacy, "registry"].map(build_secret));
    fleet.deploy(&[
        with(build_secret("direct"), "metadata.annotations", account_annotation.clone()),
        account,
        object("lifeboat.dev/v1alpha1", "PropagationPolicy", "secrets", policy),
        binding("web", "Graciously", &[web, direct]),
    ]);
    fleet.await_condition(&format!("{current}-secret"), "Ready", "Available");
    assert_eq!(list_secret_names(&fleet), ["registry", current, legacy]);
    let pods = [fleet.pods("web"), fleet.pods("direct")];

    fleet.crash();
    for (name, annotations) in [
        (format!("secret/{current}"), account_annotation),
        (format!("secret/{legacy}"), json!({"openshift.io/token-secret.name": "web-token-ddddd"})),
        ("serviceaccount/web".into(), json!({"openshift.io/internal-registry-pull-secret-ref": pending})),
    ] {
        fleet.patch("hub", &name, json!({"metadata": {"annotations": annotations}}));
    }
    fleet.restart();
    fleet.until(|| list_secret_names(&fleet), |names| *names == ["registry"]);
    let is_stripped = |account: &Value| account["imagePullSecrets"] == json!([{"name": "registry"}]);
    let account = fleet.until(|| fleet.get("east", "serviceaccounts/web"), is_stripped);
    assert!(!account["metadata"]["annotations"].to_string().contains("openshift.io"), "{account}");
    fleet.await_condition("web", "Ready", "Available");
    assert_eq!([fleet.pods("web"), fleet.pods("direct")], pods);
}

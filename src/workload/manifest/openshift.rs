//! The pull secret that OpenShift generates for each ServiceAccount. It holds a token for its own cluster.

use serde_json::Value;

/// On the Secret: the first since OpenShift 4.16, the other two before it.
const SECRET_ANNOTATIONS: [&str; 3] = [
    "openshift.io/internal-registry-auth-token.service-account",
    "openshift.io/token-secret.name",
    "openshift.io/token-secret.value",
];
/// On the ServiceAccount, since OpenShift 4.16: the name of the Secret.
const SECRET_NAME_ANNOTATION: &str = "openshift.io/internal-registry-pull-secret-ref";

/// `object` may hold only metadata, as in the watch of Secrets.
pub(super) fn is_generated_secret(object: &Value) -> bool {
    let has_annotation = |name: &str| object["metadata"]["annotations"][name].is_string();
    SECRET_ANNOTATIONS.into_iter().any(has_annotation)
        || (object["type"] == "kubernetes.io/dockercfg" && has_annotation("kubernetes.io/service-account.name"))
}

/// Removes the annotation that names the generated Secret, and that Secret's `imagePullSecrets` entry.
pub(super) fn strip_service_account(account: &mut Value) {
    let Some(name) = super::remove(account, "/metadata/annotations", SECRET_NAME_ANNOTATION) else { return };
    if account["metadata"]["annotations"].as_object().is_some_and(|annotations| annotations.is_empty()) {
        super::remove(account, "/metadata", "annotations");
    }
    remove_pull_secrets(account, |entry| name == entry);
}

pub(super) fn remove_pull_secrets(account: &mut Value, is_generated: impl Fn(&str) -> bool) {
    let Some(entries) = account.get_mut("imagePullSecrets").and_then(Value::as_array_mut) else { return };
    entries.retain(|entry| !entry["name"].as_str().is_some_and(&is_generated));
    // The list is atomic: applying an empty one would erase the entry that the member generates.
    if entries.is_empty() {
        super::remove(account, "", "imagePullSecrets");
    }
}

//! What an object's spec points at.

use super::kind;
use crate::api::ObjectKey;
use serde_json::Value;
use std::collections::BTreeSet;

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The JSON pointer from the spec to the pod template. A Pod has none.
pub(super) fn template_pointer(kind: &str) -> Option<&'static str> {
    match kind {
        "Pod" => None,
        kind::CRON_JOB => Some("/jobTemplate/spec/template"),
        _ => Some("/template"),
    }
}

pub(super) fn pod_template<'a>(kind: &str, spec: &'a Value) -> Option<&'a Value> {
    template_pointer(kind).map(|pointer| spec.pointer(pointer).unwrap_or(&Value::Null))
}

pub(super) fn pod_spec<'a>(kind: &str, spec: &'a Value) -> &'a Value {
    pod_template(kind, spec).map_or(spec, |template| &template["spec"])
}

/// The ConfigMaps, Secrets and ServiceAccount that the object's pods use, or the certificates that it serves.
pub(super) fn used_by_pods(kind: &str, spec: &Value) -> BTreeSet<ObjectKey> {
    let pod = pod_spec(kind, spec);
    let mut keys = pull_secrets(&pod["imagePullSecrets"]);
    keys.extend(list_references(pod).map(|(key, _)| key));
    keys.extend(list_certificate_names(kind, spec).into_iter().filter_map(|name| dependency(kind::SECRET, name)));
    keys
}

/// The TLS Secrets in its own namespace that an Ingress or a Gateway names.
fn list_certificate_names<'a>(kind: &str, spec: &'a Value) -> Vec<&'a Value> {
    let is_local_secret = |reference: &&Value| {
        reference["kind"].as_str().is_none_or(|kind| kind == kind::SECRET) && reference["namespace"].is_null()
    };
    match kind {
        kind::INGRESS => items(&spec["tls"]).map(|tls| &tls["secretName"]).collect(),
        kind::GATEWAY => {
            let references = items(&spec["listeners"]).flat_map(|listener| items(&listener["tls"]["certificateRefs"]));
            references.filter(is_local_secret).map(|reference| &reference["name"]).collect()
        }
        _ => Vec::new(),
    }
}

/// Those without which a pod cannot start, each with the data keys that it must have. A missing pull secret is only a
/// warning to the kubelet.
pub(super) fn list_required_dependencies(pod: &Value) -> impl Iterator<Item = (ObjectKey, Vec<String>)> {
    list_references(pod).filter(|(_, source)| source["optional"] != true).map(|(key, source)| {
        let data_keys = items(&source["items"]).chain([source]).filter_map(|item| item["key"].as_str());
        (key, data_keys.map(String::from).collect())
    })
}

/// Each dependency of a pod spec but its pull secrets, with the part of the spec that names it.
fn list_references(pod: &Value) -> impl Iterator<Item = (ObjectKey, &Value)> {
    let mut named =
        vec![(kind::SERVICE_ACCOUNT, pod, "serviceAccountName"), (kind::SERVICE_ACCOUNT, pod, "serviceAccount")];
    for container in items(&pod["containers"]).chain(items(&pod["initContainers"])) {
        for source in items(&container["env"]).map(|variable| &variable["valueFrom"]) {
            named.push((kind::CONFIG_MAP, &source["configMapKeyRef"], "name"));
            named.push((kind::SECRET, &source["secretKeyRef"], "name"));
        }
        for source in items(&container["envFrom"]) {
            named.push((kind::CONFIG_MAP, &source["configMapRef"], "name"));
            named.push((kind::SECRET, &source["secretRef"], "name"));
        }
    }
    for volume in items(&pod["volumes"]) {
        for source in items(&volume["projected"]["sources"]).chain([volume]) {
            named.push((kind::CONFIG_MAP, &source["configMap"], "name"));
            named.push((kind::SECRET, &source["secret"], "name"));
        }
        // Volume plug-ins name their credentials in one of these three ways.
        for source in volume.as_object().into_iter().flat_map(|fields| fields.values()) {
            named.push((kind::SECRET, source, "secretName"));
            named.push((kind::SECRET, &source["secretRef"], "name"));
            named.push((kind::SECRET, &source["nodePublishSecretRef"], "name"));
        }
    }
    named.into_iter().filter_map(|(kind, source, field)| Some((dependency(kind, &source[field])?, source)))
}

pub(super) fn pull_secrets(list: &Value) -> BTreeSet<ObjectKey> {
    items(list).filter_map(|secret| dependency(kind::SECRET, &secret["name"])).collect()
}

fn dependency(kind: &str, name: &Value) -> Option<ObjectKey> {
    let name = name.as_str().filter(|name| super::manifest::is_name(name))?;
    (!is_built_in(kind, name)).then(|| ObjectKey::new(kind, name))
}

/// Every cluster makes its own of these two.
pub(super) fn is_built_in(kind: &str, name: &str) -> bool {
    matches!((kind, name), (kind::SERVICE_ACCOUNT, "default") | (kind::CONFIG_MAP, "kube-root-ca.crt"))
}

pub(super) fn has_volumes(kind: &str, spec: &Value) -> bool {
    kind == kind::CLAIM
        || items(&spec["volumeClaimTemplates"]).next().is_some()
        || items(&pod_spec(kind, spec)["volumes"]).any(|volume| volume["persistentVolumeClaim"].is_object())
}

/// The workload that an HPA or a KEDA ScaledObject scales. KEDA's default is a Deployment.
pub(super) fn scale_target(kind: &str, spec: &Value) -> Option<ObjectKey> {
    let target = &spec["scaleTargetRef"];
    let name = target["name"].as_str().filter(|_| kind::role(kind) == kind::Role::Autoscaler)?;
    let api_version = target["apiVersion"].as_str().unwrap_or("apps/v1");
    Some(ObjectKey::of(api_version, target["kind"].as_str().unwrap_or("Deployment"), name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn finds_every_way_that_a_pod_names_a_dependency() {
        let pod = json!({
            "serviceAccountName": "runner",
            "imagePullSecrets": [{"name": "pull"}],
            "initContainers": [{"envFrom": [{"configMapRef": {"name": "env"}}, {"secretRef": {"name": "env"}}]}],
            "containers": [{"env": [
                {"valueFrom": {"configMapKeyRef": {"name": "key"}}},
                {"valueFrom": {"secretKeyRef": {"name": "key"}}},
                {"valueFrom": {"secretKeyRef": {"name": "../../other/secrets/x"}}},
            ]}],
            "volumes": [
                {"name": "a", "configMap": {"name": "file"}},
                {"name": "b", "secret": {"secretName": "file"}},
                {"name": "c", "csi": {"nodePublishSecretRef": {"name": "csi"}}},
                {"name": "d", "projected": {"sources": [
                    {"configMap": {"name": "kube-root-ca.crt"}}, {"secret": {"name": "projected"}},
                ]}},
            ],
        });
        let found = used_by_pods(kind::CRON_JOB, &json!({"jobTemplate": {"spec": {"template": {"spec": pod}}}}));
        assert_eq!(
            found.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "),
            "ConfigMap/env ConfigMap/file ConfigMap/key Secret/csi Secret/env Secret/file Secret/key \
             Secret/projected Secret/pull ServiceAccount/runner"
        );
    }
}

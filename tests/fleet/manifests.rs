//! Objects for tests to apply.

use serde_json::{Value, json};

pub fn object(api_version: &str, kind: &str, name: &str, mut body: Value) -> Value {
    (body["apiVersion"], body["kind"], body["metadata"]["name"]) = (api_version.into(), kind.into(), name.into());
    body
}

pub fn pod_template(app: &str) -> Value {
    json!({"metadata": {"labels": {"app": app}}, "spec": {"containers": [{"name": "app", "image": "example.invalid/app:1"}]}})
}

pub fn workload(kind: &str, name: &str, replicas: i32) -> Value {
    let spec =
        json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": pod_template(name)});
    object("apps/v1", kind, name, json!({"spec": spec}))
}

pub fn deployment(name: &str, replicas: i32) -> Value {
    workload("Deployment", name, replicas)
}

/// Sets how the sandbox's kubelets run the workload's pods.
pub fn scripted(mut workload: Value, behaviour: &str, value: &str) -> Value {
    workload["spec"]["template"]["metadata"]["annotations"][format!("sandbox.lifeboat.dev/{behaviour}")] = value.into();
    workload
}

pub fn using(mut workload: Value, config_map: &str) -> Value {
    workload["spec"]["template"]["spec"]["containers"][0]["envFrom"] = json!([{"configMapRef": {"name": config_map}}]);
    workload
}

pub fn service(name: &str) -> Value {
    object("v1", "Service", name, json!({"spec": {"selector": {"app": name}, "ports": [{"port": 80}]}}))
}

pub fn config_map(name: &str, value: &str) -> Value {
    object("v1", "ConfigMap", name, json!({"data": {"value": value}}))
}

pub fn crd(group: &str, version: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions = json!([{"name": version, "served": true, "storage": true, "schema": schema}]);
    let spec =
        json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions});
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("{plural}.{group}"), json!({"spec": spec}))
}

/// Each member in a group of its own, in this order.
pub fn ordered(members: &[&str]) -> Value {
    json!({"clusterAffinities": members.iter().map(|it| json!({"affinityName": it, "clusterNames": [it]})).collect::<Vec<_>>()})
}

/// On east, then west, then north, with no purge delay.
pub fn binding(name: &str, mode: &str, manifests: &[Value]) -> Value {
    let failover = json!({"purgeMode": mode, "purgeDelaySeconds": 0});
    let spec = json!({"manifests": manifests, "placement": ordered(&["east", "west", "north"]), "failover": failover});
    object("lifeboat.dev/v1alpha1", "ResourceBinding", name, json!({"spec": spec}))
}

/// A binding named after its only workload.
pub fn simple(mode: &str, workload: Value) -> Value {
    binding(workload["metadata"]["name"].as_str().unwrap(), mode, std::slice::from_ref(&workload))
}

pub fn task(name: &str, binding: &str, from: &str) -> Value {
    object("lifeboat.dev/v1alpha1", "EvictionTask", name, json!({"spec": {"binding": binding, "fromCluster": from}}))
}

/// Sets the field at a dotted path, where a number is an index.
pub fn with(mut object: Value, path: &str, value: Value) -> Value {
    let field = path.split('.').fold(&mut object, |parent, step| match step.parse::<usize>() {
        Ok(index) => &mut parent[index],
        Err(_) => &mut parent[step],
    });
    *field = value;
    object
}

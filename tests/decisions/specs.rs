//! The bindings and placements that tests use.

use serde_json::{Value, json};

/// Each member in a group of its own, in this order.
pub fn ordered(members: &[&str]) -> Value {
    json!({"clusterAffinities": members.iter().map(|it| json!({"affinityName": it, "clusterNames": [it]})).collect::<Vec<_>>()})
}

pub fn divided(weights: &[(&str, i32)]) -> Value {
    let list: Vec<_> = weights
        .iter()
        .map(|(name, weight)| json!({"targetCluster": {"clusterNames": [name]}, "weight": weight}))
        .collect();
    json!({"replicaScheduling": {"weightPreference": {"staticWeightList": list}}})
}

pub fn binding(manifests: Vec<Value>, replicas: i32, mode: &str, placement: Value) -> Value {
    json!({"manifests": manifests, "replicas": replicas, "placement": placement, "failover": {"purgeMode": mode}})
}

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn template(config_map: &str) -> Value {
    let (settings, resources) = (json!([{"configMapRef": {"name": config_map}}]), json!({"requests": {"cpu": "1"}}));
    json!({"spec": {"containers": [{"name": "main", "envFrom": settings, "resources": resources}]}})
}

pub fn deployment(name: &str, config_map: &str) -> Value {
    object("apps/v1", "Deployment", name, json!({"template": template(config_map)}))
}

/// It asks for its claims to be deleted with it.
pub fn stateful_set(name: &str, config_map: &str) -> Value {
    let spec = json!({
        "template": template(config_map),
        "volumeClaimTemplates": [{"metadata": {"name": "data"}}],
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
    });
    object("apps/v1", "StatefulSet", name, spec)
}

pub fn replica_set(name: &str) -> Value {
    object("apps/v1", "ReplicaSet", name, json!({"template": template("theirs")}))
}

pub fn cron_job(name: &str) -> Value {
    object(
        "batch/v1",
        "CronJob",
        name,
        json!({"schedule": "* * * * *", "jobTemplate": {"spec": {"template": template("settings")}}}),
    )
}

/// A custom kind that every member allows. Its operator makes a claim and owns it.
pub const CACHE_KIND: &str = "Cache.example.com";

pub fn cache(name: &str) -> Value {
    object("example.com/v1", "Cache", name, json!({}))
}

pub fn claim(name: &str) -> Value {
    object("v1", "PersistentVolumeClaim", name, json!({"accessModes": ["ReadWriteOnce"]}))
}

pub fn service(name: &str) -> Value {
    object("v1", "Service", name, json!({"ports": [{"port": 80}]}))
}

/// For the workload of the same name.
pub fn budget(name: &str, min_available: i32) -> Value {
    object("policy/v1", "PodDisruptionBudget", name, json!({"minAvailable": min_available}))
}

pub fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"a": "b"}})
}

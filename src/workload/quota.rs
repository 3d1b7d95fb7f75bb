//! Whether a ResourceQuota has room for all that a copy adds. A dry run asks it about one object only.

use super::{
    demand::{Amounts, parse_amount},
    dependencies::items,
    kind,
    preflight::Sample,
};
use crate::api::ObjectKey;
use serde_json::{Value, json};

/// What a copy adds to a namespace. The samples are as the member admitted them, with defaults and injected containers.
pub struct Additions<'a> {
    pub pods: &'a [Sample],
    pub claims: &'a [Sample],
    pub objects: &'a [ObjectKey],
}

/// Describes the first limit of `quota` that `additions` would exceed.
pub fn find_exceeded_limit(quota: &Value, additions: &Additions) -> Option<String> {
    let scopes = list_scopes(&quota["spec"]);
    for (name, limit) in quota["spec"]["hard"].as_object()? {
        let matching_pods =
            additions.pods.iter().filter(|pod| scopes.iter().all(|scope| matches_scope(scope, &pod.object["spec"])));
        let mut needed = sum_usage(matching_pods, |pod| get_pod_usage(name, &pod["spec"]));
        // A scope restricts a quota to pods, or else to claims of a VolumeAttributesClass, which is not checked.
        if scopes.is_empty() {
            needed = needed
                .saturating_add(sum_usage(additions.claims.iter(), |claim| get_claim_usage(name, &claim["spec"])));
            needed = needed.saturating_add(additions.objects.iter().map(|key| get_object_usage(name, key)).sum());
        }
        let resource = name.rsplit('.').next().unwrap_or(name);
        let used = &quota["status"]["used"][name];
        let free = parse_amount(resource, limit).saturating_sub(parse_amount(resource, used)).max(0);
        if needed > free {
            let quota_name = quota["metadata"]["name"].as_str().unwrap_or_default();
            let unit = if resource == "cpu" { "m" } else { "" };
            return Some(format!(
                "ResourceQuota {quota_name} has {free}{unit} of {name} free, and the copy needs {needed}{unit}"
            ));
        }
    }
    None
}

fn sum_usage<'a>(samples: impl Iterator<Item = &'a Sample>, get_usage: impl Fn(&Value) -> i64) -> i64 {
    samples.map(|sample| get_usage(&sample.object).saturating_mul(sample.count)).fold(0, i64::saturating_add)
}

/// `scopes` and `scopeSelector` as one list of match expressions.
fn list_scopes(spec: &Value) -> Vec<Value> {
    let plain = items(&spec["scopes"]).map(|name| json!({"scopeName": name, "operator": "Exists"}));
    plain.chain(items(&spec["scopeSelector"]["matchExpressions"]).cloned()).collect()
}

fn matches_scope(scope: &Value, pod: &Value) -> bool {
    let is_best_effort = || {
        let requests = Amounts::requested_by(pod);
        requests.cpu == 0 && requests.memory == 0
    };
    match scope["scopeName"].as_str().unwrap_or_default() {
        "Terminating" => pod["activeDeadlineSeconds"].is_number(),
        "NotTerminating" => !pod["activeDeadlineSeconds"].is_number(),
        "BestEffort" => is_best_effort(),
        "NotBestEffort" => !is_best_effort(),
        "PriorityClass" => {
            let class = &pod["priorityClassName"];
            let is_listed = items(&scope["values"]).any(|value| value == class);
            match scope["operator"].as_str().unwrap_or_default() {
                "In" => is_listed,
                "NotIn" => !is_listed,
                "DoesNotExist" => !class.is_string(),
                _ => class.is_string(),
            }
        }
        // For any other scope, the dry run of one pod is the only check.
        _ => false,
    }
}

fn get_pod_usage(name: &str, pod: &Value) -> i64 {
    if let Some(resource) = name.strip_prefix("limits.") {
        return sum_limits(pod).get(resource);
    }
    let resource = if name == "count/pods" { "pods" } else { name.strip_prefix("requests.").unwrap_or(name) };
    Amounts::requested_by(pod).get(resource)
}

/// Limits add up by the same rules as requests, and [`Amounts`] reads a limit where there is no request.
fn sum_limits(pod: &Value) -> Amounts {
    let mut pod = pod.clone();
    let remove_requests = |holder: &mut Value| {
        if let Some(resources) = holder.get_mut("resources").and_then(Value::as_object_mut) {
            resources.remove("requests");
        }
    };
    remove_requests(&mut pod);
    for field in ["containers", "initContainers"] {
        for container in pod.get_mut(field).and_then(Value::as_array_mut).into_iter().flatten() {
            remove_requests(container);
        }
    }
    Amounts::requested_by(&pod)
}

fn get_claim_usage(name: &str, claim: &Value) -> i64 {
    let resource = match name.split_once(".storageclass.storage.k8s.io/") {
        Some((class, resource)) if claim["storageClassName"] == class => resource,
        Some(_) => return 0,
        None => name,
    };
    match resource {
        "persistentvolumeclaims" | "count/persistentvolumeclaims" => 1,
        "requests.storage" => parse_amount("storage", &claim["resources"]["requests"]["storage"]),
        _ => 0,
    }
}

fn get_object_usage(name: &str, key: &ObjectKey) -> i64 {
    let Some(ordinary) = kind::find(key.kind()).filter(|_| key.kind() != kind::CLAIM) else { return 0 };
    let counted = name.strip_prefix("count/").unwrap_or(name);
    let is_own_kind = kind::split(counted) == (ordinary.plural, kind::split(key.kind()).1);
    let is_child_kind =
        matches!((key.kind(), counted), (kind::DEPLOYMENT, "replicasets.apps") | (kind::CRON_JOB, "jobs.batch"));
    i64::from(is_own_kind || is_child_kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three pods of two containers, two claims of 5 GiB, a Deployment and two ConfigMaps.
    fn check_quota(spec: Value, used: Value) -> Option<String> {
        let source = ObjectKey::new(kind::DEPLOYMENT, "web");
        let container =
            json!({"resources": {"requests": {"cpu": "250m"}, "limits": {"cpu": "1", "example.com/gpu": "1"}}});
        let pod = json!({"spec": {"containers": [container, container], "priorityClassName": "high"}});
        let claim = json!({"spec": {"storageClassName": "fast", "resources": {"requests": {"storage": "5Gi"}}}});
        let additions = Additions {
            pods: &[Sample { source: source.clone(), object: pod, count: 3 }],
            claims: &[Sample { source: source.clone(), object: claim, count: 2 }],
            objects: &[source, ObjectKey::new(kind::CONFIG_MAP, "a"), ObjectKey::new(kind::CONFIG_MAP, "b")],
        };
        find_exceeded_limit(&json!({"metadata": {"name": "team"}, "spec": spec, "status": {"used": used}}), &additions)
    }

    #[test]
    fn each_limit_is_compared_with_the_sum_over_all_replicas() {
        for (name, sufficient, insufficient) in [
            ("pods", "3", "2"),
            ("count/pods", "3", "2"),
            ("cpu", "1500m", "1499m"),
            ("requests.cpu", "1.5", "1"),
            ("limits.cpu", "6", "5"),
            ("requests.example.com/gpu", "6", "5"),
            ("requests.storage", "10Gi", "10G"),
            ("fast.storageclass.storage.k8s.io/persistentvolumeclaims", "2", "1"),
            ("configmaps", "2", "1"),
            ("count/replicasets.apps", "1", "0"),
        ] {
            assert_eq!(check_quota(json!({"hard": {name: sufficient}}), json!({})), None);
            assert!(check_quota(json!({"hard": {name: insufficient}}), json!({})).is_some(), "{name}");
        }
    }

    #[test]
    fn present_usage_counts_and_an_unrelated_limit_does_not() {
        assert_eq!(
            check_quota(json!({"hard": {"requests.cpu": "2"}}), json!({"requests.cpu": "1"})).as_deref(),
            Some("ResourceQuota team has 1000m of requests.cpu free, and the copy needs 1500m")
        );
        let unrelated = json!({"hard": {"secrets": "1", "slow.storageclass.storage.k8s.io/requests.storage": "0"}});
        assert_eq!(check_quota(unrelated, json!({"secrets": "5"})), None);
    }

    #[test]
    fn a_scoped_quota_counts_only_matching_pods() {
        let for_class = |class| {
            let expression = json!({"scopeName": "PriorityClass", "operator": "In", "values": [class]});
            json!({"hard": {"pods": "0"}, "scopeSelector": {"matchExpressions": [expression]}})
        };
        let for_scope = |scope| json!({"hard": {"pods": "0"}, "scopes": [scope]});
        let specs = [
            for_class("high"),
            for_class("low"),
            for_scope("NotBestEffort"),
            for_scope("BestEffort"),
            for_scope("Terminating"),
        ];
        assert_eq!(specs.map(|spec| check_quota(spec, json!({})).is_some()), [true, false, true, false, false]);
    }
}

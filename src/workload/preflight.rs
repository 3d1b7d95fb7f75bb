//! What a member must admit or already have for a copy's pods to start there.

use super::{
    Manifest,
    claim::{list_mounted_claims, make_claim_prefix},
    dependencies::{items, list_required_dependencies, pod_template, pull_secrets},
    is_name,
    kind::{self, Role},
};
use crate::api::ObjectKey;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

pub const INGRESS_CLASS: &str = "IngressClass.networking.k8s.io";
pub const STORAGE_CLASS: &str = "StorageClass.storage.k8s.io";

/// One pod or claim that stands for `count` new ones.
#[derive(Clone, Debug)]
pub struct Sample {
    /// The manifest that it comes from.
    pub source: ObjectKey,
    pub object: Value,
    pub count: i64,
}

#[derive(Debug, Default)]
pub struct Requirements {
    pub pods: Vec<Sample>,
    pub claims: Vec<Sample>,
    /// The manifests that the member lacks, which count against object quotas.
    pub new_objects: Vec<ObjectKey>,
    /// The objects that must exist on the member.
    pub references: BTreeSet<ObjectKey>,
    /// The keys that some of those must have in their data.
    pub data_keys: BTreeMap<ObjectKey, BTreeSet<String>>,
    /// Pods start without these if their images are public.
    pub pull_secrets: BTreeSet<ObjectKey>,
    /// The Secrets that an operator makes from one of the manifests.
    pub generated_secrets: BTreeSet<ObjectKey>,
}

/// What the member has of one manifest already.
pub struct Existing<'a> {
    /// The count of the object there, zero if it has none. Absent if the object is.
    pub replicas: Option<i32>,
    /// How many claims have this prefix.
    pub count_claims: &'a dyn Fn(&ObjectKey) -> i64,
}

impl Requirements {
    /// Adds what applying `manifest` with `replicas` needs beyond `existing`.
    pub fn add_manifest(&mut self, manifest: &Manifest, replicas: Option<i32>, existing: &Existing) {
        let (key, object) = (&manifest.key, manifest.tree());
        let spec = &object["spec"];
        let is_new = existing.replicas.is_none();
        if is_new {
            self.new_objects.push(key.clone());
        }
        self.generated_secrets.extend(find_generated_secret(key, spec));
        self.pull_secrets.append(&mut pull_secrets(&object["imagePullSecrets"]));
        if key.kind() == kind::INGRESS {
            self.references.extend(make_reference(INGRESS_CLASS, &spec["ingressClassName"]));
        }
        if key.kind() == kind::CLAIM && is_new {
            self.claims.push(make_sample(key, "PersistentVolumeClaim", &object, 1));
        }

        // The template of an arbitrary custom kind need not be a complete pod.
        let has_pod_template = kind::role(key.kind()) == Role::Workload || manifest.demand.is_some();
        let Some(template) =
            pod_template(key.kind(), spec).filter(|template| has_pod_template && template["spec"].is_object())
        else {
            return;
        };
        let pod_count = match replicas {
            Some(replicas) => i64::from(replicas - existing.replicas.unwrap_or(0)),
            None if is_new => count_initial_pods(key.kind(), spec),
            None => 0,
        };
        if pod_count <= 0 {
            return;
        }
        let mut pod = make_sample(key, "Pod", template, pod_count);
        for (dependency, data_keys) in list_required_dependencies(&template["spec"]) {
            self.data_keys.entry(dependency.clone()).or_default().extend(data_keys);
            self.references.insert(dependency);
        }
        self.pull_secrets.append(&mut pull_secrets(&template["spec"]["imagePullSecrets"]));

        // As the StatefulSet controller does, a claim template replaces a volume of the same name.
        let mut volumes: Vec<Value> = items(&template["spec"]["volumes"]).cloned().collect();
        volumes.retain(|volume| {
            items(&spec["volumeClaimTemplates"]).all(|claim| claim["metadata"]["name"] != volume["name"])
        });
        self.references.extend(list_mounted_claims(&json!({"volumes": volumes})).filter(|claim| is_name(claim.name())));
        for claim in items(&spec["volumeClaimTemplates"]) {
            let prefix = make_claim_prefix(claim, key.name());
            let source = json!({"claimName": format!("{}0", prefix.name())});
            volumes.push(json!({"name": claim["metadata"]["name"], "persistentVolumeClaim": source}));
            let claim_count = i64::from(replicas.unwrap_or(0)) - (existing.count_claims)(&prefix);
            if claim_count > 0 {
                self.claims.push(make_sample(key, "PersistentVolumeClaim", claim, claim_count));
            }
        }
        for claim in
            volumes.iter().map(|volume| &volume["ephemeral"]["volumeClaimTemplate"]).filter(|claim| claim.is_object())
        {
            self.claims.push(make_sample(key, "PersistentVolumeClaim", claim, pod_count));
        }
        pod.object["spec"]["volumes"] = volumes.into();
        self.pods.push(pod);
    }
}

fn make_sample(source: &ObjectKey, kind: &str, template: &Value, count: i64) -> Sample {
    // A fixed name keeps the member's error message, and so the status, the same from one dry run to the next.
    let metadata = json!({
        "name": "lifeboat-preflight",
        "labels": template["metadata"]["labels"],
        "annotations": template["metadata"]["annotations"],
    });
    let object = json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": template["spec"]});
    Sample { source: source.clone(), object, count }
}

fn make_reference(kind: &str, name: &Value) -> Option<ObjectKey> {
    name.as_str().filter(|name| is_name(name)).map(|name| ObjectKey::new(kind, name))
}

/// For a workload with no replica count. A DaemonSet's depends on the nodes, so one pod stands for it.
fn count_initial_pods(kind: &str, spec: &Value) -> i64 {
    let job = if kind == kind::CRON_JOB { &spec["jobTemplate"]["spec"] } else { spec };
    if spec["suspend"] == true {
        return 0;
    }
    job["parallelism"].as_i64().unwrap_or(1).min(job["completions"].as_i64().unwrap_or(i64::MAX))
}

fn find_generated_secret(key: &ObjectKey, spec: &Value) -> Option<ObjectKey> {
    let same_name = || Some(ObjectKey::new(kind::SECRET, key.name()));
    match key.kind() {
        "Certificate.cert-manager.io" => make_reference(kind::SECRET, &spec["secretName"]),
        "ExternalSecret.external-secrets.io" => {
            make_reference(kind::SECRET, &spec["target"]["name"]).or_else(same_name)
        }
        "SealedSecret.bitnami.com" => same_name(),
        _ => None,
    }
}

/// The StorageClass that must exist for a claim, as the member admitted it, to be bound.
pub fn find_storage_class(claim: &Value) -> Result<Option<ObjectKey>, &'static str> {
    let spec = &claim["spec"];
    if spec["volumeName"].is_string() || spec["selector"].is_object() {
        return Ok(None);
    }
    let legacy_name = &claim["metadata"]["annotations"]["volume.beta.kubernetes.io/storage-class"];
    match [legacy_name, &spec["storageClassName"]].into_iter().find(|name| name.is_string()) {
        // The empty name asks for an existing volume that has no class.
        Some(name) => Ok(make_reference(STORAGE_CLASS, name)),
        None => Err("its claim has no storageClassName, and the member has no default StorageClass"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn collect_requirements(object: Value, existing_replicas: Option<i32>) -> Requirements {
        let (manifest, mut requirements) = (Manifest::new(object, "shop").unwrap(), Requirements::default());
        let existing = Existing { replicas: existing_replicas, count_claims: &|_| 1 };
        requirements.add_manifest(&manifest, manifest.replicas, &existing);
        requirements
    }

    #[test]
    fn a_stateful_set_needs_only_its_additional_pods_and_claims_and_its_required_references() {
        let sources =
            json!([{"secretRef": {"name": "required"}}, {"configMapRef": {"name": "extra", "optional": true}}]);
        let pod = json!({
            "containers": [{"name": "db", "envFrom": sources}],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "replaced"}}],
            "imagePullSecrets": [{"name": "pull"}],
        });
        let spec =
            json!({"replicas": 5, "template": {"spec": pod}, "volumeClaimTemplates": [{"metadata": {"name": "data"}}]});
        let object = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": spec});
        let requirements = collect_requirements(object, Some(2));
        assert_eq!((requirements.pods[0].count, requirements.claims[0].count), (3, 4));
        assert_eq!(requirements.references, [ObjectKey::new(kind::SECRET, "required")].into());
        assert_eq!(requirements.pull_secrets, [ObjectKey::new(kind::SECRET, "pull")].into());
        assert_eq!(
            requirements.pods[0].object["spec"]["volumes"],
            json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data-db-0"}}])
        );
    }

    #[test]
    fn a_certificate_supplies_its_secret() {
        let object = json!({
            "apiVersion": "cert-manager.io/v1", "kind": "Certificate", "metadata": {"name": "web"}, "spec": {"secretName": "tls"},
        });
        assert_eq!(collect_requirements(object, None).generated_secrets, [ObjectKey::new(kind::SECRET, "tls")].into());
    }

    #[test]
    fn a_claim_needs_a_class_unless_it_asks_for_an_existing_volume() {
        let find = |spec| find_storage_class(&json!({"spec": spec}));
        assert_eq!(find(json!({"storageClassName": "fast"})), Ok(Some(ObjectKey::new(STORAGE_CLASS, "fast"))));
        assert_eq!(find(json!({"storageClassName": ""})), Ok(None));
        assert_eq!(find(json!({"storageClassName": "manual", "volumeName": "disk"})), Ok(None));
        assert!(find(json!({})).is_err());
    }
}

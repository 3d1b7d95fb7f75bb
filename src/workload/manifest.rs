//! One object as it is sent to members.

mod openshift;

use super::{
    Site, demand::Demand, dependencies, drift, health::pointer, kind, overrides, pod::ROLLOUT_HASH, privilege,
};
use crate::api::{MAX_REPLICAS, ObjectKey, Override, Scale, State, Version, is_reserved, marks};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use std::{
    collections::BTreeSet,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

pub struct Manifest {
    pub key: ObjectKey,
    pub api_version: String,
    /// Of everything but the replica count, which differs between members.
    pub digest: String,
    /// The count of a Deployment, a StatefulSet or a custom kind with a scale subresource.
    pub replicas: Option<i32>,
    /// What each of its pods needs.
    pub demand: Option<Arc<Demand>>,
    pub uses: BTreeSet<ObjectKey>,
    pub scales: Option<ObjectKey>,
    pub has_volumes: bool,
    /// It can run an extra replica: a Deployment that rolls, and has no volume that may take only one writer.
    pub surges: bool,
    pub paused: bool,
    /// A Job that its cluster deletes once it has finished.
    pub expires: bool,
    /// Where a custom kind keeps its count.
    scale: Option<Arc<Scale>>,
    /// JSON text, which takes a tenth of the memory of a tree.
    body: Box<str>,
    /// The hash of the last field set that was found to cover the body, so that most checks parse nothing.
    covered_by: AtomicU64,
}

/// The marks that differ from one copy to the next.
pub struct Stamp<'a> {
    pub site: Site<'a>,
    pub binding: &'a str,
    pub move_counter: i64,
}

/// Annotations that a cluster's own tools keep up to date. Sending them would start a fight.
const CLUSTER_ANNOTATIONS: [&str; 8] = [
    "rollout.argoproj.io/revision",
    "kubectl.kubernetes.io/last-applied-configuration",
    "deployment.kubernetes.io/",
    "deprecated.daemonset.template.generation",
    "pv.kubernetes.io/",
    "volume.kubernetes.io/",
    "volume.beta.kubernetes.io/storage-provisioner",
    marks::PREFIX,
];
const REPLICAS: &str = ".spec.replicas";
const JOB_LABELS: [&str; 4] =
    ["controller-uid", "job-name", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name"];

impl Manifest {
    /// Checks an object for a binding in `namespace`, and strips what belongs to the cluster that it came from.
    /// Errors never quote the object's content, which may be secret.
    pub fn new(mut object: Value, namespace: &str) -> Result<Self, String> {
        let text = |value: &Value, field| value.as_str().map(String::from).ok_or(format!("{field} is missing"));
        let api_version = text(&object["apiVersion"], "apiVersion")?;
        let name = text(&object["metadata"]["name"], "metadata.name")?;
        let kind = text(&object["kind"], "kind")?;
        // Another spelling could pass for one kind here, and be another in the URL or on the member.
        if kind.is_empty()
            || !kind.chars().all(|c| c.is_ascii_alphanumeric())
            || !api_version.splitn(2, '/').all(is_name)
        {
            return Err("apiVersion or kind is not valid".into());
        }
        let key = ObjectKey::of(&api_version, &kind, &name);
        check(&key, &object, namespace).map_err(|problem| format!("{key}: {problem}"))?;
        strip(key.kind(), &mut object);

        let replicas = kind::is_scalable(key.kind()).then(|| take_count(&key, &mut object, REPLICAS)).transpose()?;
        Ok(Self::of_checked(key, api_version, &object, replicas))
    }

    fn of_checked(key: ObjectKey, api_version: String, object: &Value, replicas: Option<i32>) -> Self {
        let spec = &object["spec"];
        let mut uses = dependencies::used_by_pods(key.kind(), spec);
        uses.append(&mut dependencies::pull_secrets(&object["imagePullSecrets"]));
        let has_volumes = dependencies::has_volumes(key.kind(), spec);
        let body = object.to_string();
        let pod = dependencies::pod_spec(key.kind(), spec);
        Self {
            demand: (replicas.is_some() && pod["containers"].is_array()).then(|| Arc::new(Demand::of(pod))),
            scale: None,
            digest: digest(&body),
            scales: dependencies::scale_target(key.kind(), spec),
            surges: key.kind() == kind::DEPLOYMENT && spec["strategy"]["type"] != "Recreate" && !has_volumes,
            has_volumes,
            paused: key.kind() == kind::DEPLOYMENT && spec["paused"] == true,
            expires: spec["ttlSecondsAfterFinished"].is_number(),
            body: body.into(),
            covered_by: AtomicU64::new(0),
            key,
            api_version,
            replicas,
            uses,
        }
    }

    pub(super) fn with_body(&self, object: &Value) -> Self {
        Self {
            scale: self.scale.clone(),
            ..Self::of_checked(self.key.clone(), self.api_version.clone(), object, self.replicas)
        }
    }

    /// This object of a custom kind with its count taken out. Nothing if it sets none and need not.
    pub(super) fn scaled(&self, scale: &Arc<Scale>, needed: bool) -> Result<Option<Self>, String> {
        let mut object = self.tree();
        if !needed && object.pointer(&pointer(&scale.spec_replicas_path)).is_none_or(Value::is_null) {
            return Ok(None);
        }
        let replicas = Some(take_count(&self.key, &mut object, &scale.spec_replicas_path)?);
        Ok(Some(Self {
            scale: Some(scale.clone()),
            ..Self::of_checked(self.key.clone(), self.api_version.clone(), &object, replicas)
        }))
    }

    /// The result passes every check that the manifest did.
    pub(super) fn overridden(&self, change: &Override, namespace: &str) -> Result<Self, String> {
        let mut object = self.tree();
        overrides::apply(change, &mut object)?;
        check(&self.key, &object, namespace)?;
        if self.scale.as_ref().is_some_and(|scale| object.pointer(&pointer(&scale.spec_replicas_path)).is_some()) {
            return Err("it cannot set the replica count".into());
        }
        strip(self.key.kind(), &mut object);
        Ok(self.with_body(&object))
    }

    /// The same, marked as belonging to no one binding.
    pub(super) fn shared(&self) -> Self {
        let mut object = self.tree();
        object["metadata"]["annotations"][marks::SHARED] = "true".into();
        self.with_body(&object)
    }

    /// Whether `object` is a pull secret that its cluster generated for a ServiceAccount.
    pub fn is_generated_secret(kind: &str, object: &Value) -> bool {
        kind == kind::SECRET && openshift::is_generated_secret(object)
    }

    /// This ServiceAccount without the `imagePullSecrets` entries for `secrets`. `None` if there is no such entry,
    /// and for any other kind: a change to a pod template would restart the pods.
    pub fn remove_pull_secrets(&self, secrets: &BTreeSet<ObjectKey>) -> Option<Self> {
        if self.key.kind() != kind::SERVICE_ACCOUNT || self.uses.is_disjoint(secrets) {
            return None;
        }
        let mut object = self.tree();
        openshift::remove_pull_secrets(&mut object, |name| secrets.contains(&ObjectKey::new(kind::SECRET, name)));
        Some(self.with_body(&object))
    }

    /// This Deployment, not paused. One that is created paused never makes a pod.
    pub fn resumed(&self) -> Self {
        let mut object = self.tree();
        remove(&mut object, "/spec", "paused");
        self.with_body(&object)
    }

    /// This Service, pointed where Argo Rollouts has pointed it. A selector has one owner, so it is that or a fight.
    pub fn steered(&self, hash: &str) -> Self {
        let mut object = self.tree();
        set(&mut object, &format!(".spec.selector.{ROLLOUT_HASH}"), hash.into());
        self.with_body(&object)
    }

    /// The same, with an earlier copy's state.
    pub fn carrying(&self, state: &State) -> Self {
        let mut object = self.tree();
        let metadata = &mut object["metadata"];
        for (name, value) in &state.values {
            metadata["annotations"][name] = value.as_str().into();
            if is_label_value(value) {
                metadata["labels"][name] = value.as_str().into();
            } else if let Some(labels) = metadata.get_mut("labels").and_then(Value::as_object_mut) {
                // The manifest's own value would pass for the state.
                labels.remove(name);
            }
        }
        metadata["annotations"][marks::MOVED_FROM] = state.from.as_str().into();
        metadata["annotations"][marks::PRESERVED] = state.values.keys().cloned().collect::<Vec<_>>().join(",").into();
        self.with_body(&object)
    }

    /// Whether its replicas are alike, so that any member can run any number of them.
    pub(super) fn is_divisible(&self) -> bool {
        self.key.kind() == kind::DEPLOYMENT || (self.scale.is_some() && self.demand.is_some() && !self.has_volumes)
    }

    pub(super) fn size(&self) -> usize {
        self.body.len()
    }

    /// This autoscaler, kept from going below `count` and, if `exactly`, above it.
    pub fn holding(&self, count: i32, exactly: bool) -> Option<Self> {
        let mut object = self.tree();
        let spec = object["spec"].as_object_mut()?;
        // KEDA's default maximum is 100.
        let (min, max) = if self.key.kind() == kind::SCALED_OBJECT {
            ("minReplicaCount", "maxReplicaCount")
        } else {
            ("minReplicas", "maxReplicas")
        };
        let count = i64::from(count.max(1));
        let ceiling = if exactly { count } else { spec.get(max).and_then(Value::as_i64).unwrap_or(100).max(count) };
        spec.extend([(min.into(), count.into()), (max.into(), ceiling.into())]);
        Some(self.with_body(&object))
    }

    pub(super) fn tree(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    /// The object with this count, and without marks.
    pub fn object(&self, replicas: Option<i32>) -> Value {
        let mut object = self.tree();
        if let Some(replicas) = replicas {
            set(&mut object, self.scale.as_ref().map_or(REPLICAS, |scale| &scale.spec_replicas_path), replicas.into());
        }
        object
    }

    /// The body of a server-side apply that replaces exactly `over`, or else only creates.
    pub fn render(&self, stamp: &Stamp, replicas: Option<i32>, over: Option<&Version>) -> Value {
        let mut object = self.object(replicas);
        let metadata = &mut object["metadata"];
        metadata["labels"][marks::HUB] = stamp.site.hub.into();
        let annotations = &mut metadata["annotations"];
        annotations[marks::BINDING] = stamp.binding.into();
        annotations[marks::MOVE] = stamp.move_counter.to_string().into();
        annotations[marks::PLACED_AS] = stamp.site.place_of(&self.key).into();
        annotations[marks::DIGEST] = self.digest.as_str().into();
        // No stored object has revision 1, and an apply that creates ignores the revision. So this
        // conflicts with any object of that name, where a plain apply would take it over.
        metadata["resourceVersion"] = over.map_or(1, |version| version.revision).to_string().into();
        if let Some(version) = over {
            metadata["uid"] = version.uid.as_ref().into();
        }
        object
    }

    pub(super) fn is_covered_by(&self, fields: &drift::Fields) -> bool {
        let covered = self.covered_by.load(Ordering::Relaxed) == fields.hash || fields.cover(self.tree());
        if covered {
            self.covered_by.store(fields.hash, Ordering::Relaxed);
        }
        covered
    }
}

/// Leaves the body out, because it may be a Secret's.
impl fmt::Debug for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}@{}", self.key, self.digest)
    }
}

pub fn digest(text: &str) -> String {
    Sha256::digest(text).iter().take(12).map(|byte| format!("{byte:02x}")).collect()
}

/// Whether the text is safe as one segment of a URL.
pub fn is_name(name: &str) -> bool {
    name.len() <= 253
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
}

pub fn is_label_value(text: &str) -> bool {
    text.len() <= 63 && is_name(text) && !text.contains(':') && text.ends_with(|c: char| c.is_ascii_alphanumeric())
}

/// Sets the field at a path such as `.spec.replicas`, making its parents.
pub(super) fn set(object: &mut Value, path: &str, value: Value) {
    let field = path.split('.').skip(1).fold(object, |parent, name| {
        if !parent.is_object() {
            *parent = json!({});
        }
        &mut parent[name]
    });
    *field = value;
}

fn take_count(key: &ObjectKey, object: &mut Value, path: &str) -> Result<i32, String> {
    let (parent, field) = path.rsplit_once('.').unwrap_or_default();
    let count = remove(object, &pointer(parent), field).filter(|count| !count.is_null());
    let count = count.map_or(Some(1), |count| i32::try_from(count.as_i64()?).ok());
    let field = path.trim_start_matches('.');
    count
        .filter(|count| (0..=MAX_REPLICAS).contains(count))
        .ok_or_else(|| format!("{key}: {field} must be a number from 0 to {MAX_REPLICAS}"))
}

fn check(key: &ObjectKey, object: &Value, namespace: &str) -> Result<(), String> {
    let metadata = &object["metadata"];
    if !is_name(key.name()) {
        return Err("metadata.name is not a valid name".into());
    }
    // Its ReplicaSets would get a shortened name, from which its pods could not be traced.
    if key.kind() == kind::DEPLOYMENT && key.name().len() > 240 {
        return Err("metadata.name is longer than 240 characters".into());
    }
    if namespace.is_empty() && (kind::find(key.kind()).is_some() || metadata["namespace"].as_str() > Some("")) {
        return Err("a ClusterResourceBinding holds only cluster-scoped objects".into());
    }
    if key.kind() == kind::NAMESPACE && is_reserved(key.name()) {
        return Err("it is a system namespace".into());
    }
    if metadata["namespace"].as_str().is_some_and(|given| !given.is_empty() && given != namespace) {
        return Err(format!("metadata.namespace must be left out or be the binding's own, {namespace}"));
    }
    for field in ["labels", "annotations"] {
        let all_text = metadata[field].as_object().is_some_and(|map| map.values().all(Value::is_string));
        if !all_text && !metadata[field].is_null() {
            return Err(format!("metadata.{field} must map names to strings; quote numbers and booleans"));
        }
    }
    if kind::role(key.kind()) == kind::Role::Workload && !object["spec"].is_object() {
        return Err("spec is missing".into());
    }
    let tokens = ["kubernetes.io/service-account-token", "bootstrap.kubernetes.io/token"];
    if key.kind() == kind::SECRET && tokens.iter().any(|token| object["type"] == *token) {
        return Err("a token Secret is a credential of its own cluster and is never copied".into());
    }
    if Manifest::is_generated_secret(key.kind(), object) {
        return Err(
            "a pull secret that OpenShift generated is a credential of its own cluster and is never copied".into()
        );
    }
    privilege::overreach(key, object, namespace).map_or(Ok(()), |why| Err(why.into()))
}

fn remove(object: &mut Value, parent: &str, field: &str) -> Option<Value> {
    object.pointer_mut(parent)?.as_object_mut()?.remove(field)
}

fn strip(kind: &str, object: &mut Value) {
    let mut given = object["metadata"].take();
    let was_stored = given["uid"].is_string();
    let was_bound_there = given["annotations"]["pv.kubernetes.io/bound-by-controller"].is_string();
    let mut metadata = Map::from_iter([("name".into(), given["name"].take())]);
    for (field, dropped) in [("labels", &[marks::PREFIX][..]), ("annotations", &CLUSTER_ANNOTATIONS)] {
        if let Value::Object(mut map) = given[field].take() {
            map.retain(|name, _| !dropped.iter().any(|prefix| name.starts_with(prefix)));
            metadata.extend((!map.is_empty()).then(|| (field.into(), map.into())));
        }
    }
    object["metadata"] = metadata.into();

    let mut assigned = vec![("", "status")];
    match kind {
        kind::SERVICE_ACCOUNT => {
            assigned.push(("", "secrets"));
            openshift::strip_service_account(object);
        }
        kind::CLAIM if was_bound_there => assigned.push(("/spec", "volumeName")),
        kind::SERVICE if was_stored => {
            assigned.extend(["clusterIPs", "ipFamilies", "healthCheckNodePort"].map(|field| ("/spec", field)));
            // A port that its cluster chose may be taken on a member. `kubectl get` hides who chose it.
            if given["managedFields"].is_array() && !given["managedFields"].to_string().contains("f:nodePort") {
                let ports = object.pointer_mut("/spec/ports").and_then(Value::as_array_mut).into_iter().flatten();
                ports.for_each(|port| drop(remove(port, "", "nodePort")));
            }
            if object["spec"]["clusterIP"] != "None" {
                assigned.push(("/spec", "clusterIP"));
            }
        }
        kind::JOB if object["spec"]["manualSelector"] != true => {
            assigned.push(("/spec", "selector"));
            assigned.extend(JOB_LABELS.map(|label| ("/metadata/labels", label)));
            assigned.extend(JOB_LABELS.map(|label| ("/spec/template/metadata/labels", label)));
        }
        kind::STATEFUL_SET if dependencies::items(&object["spec"]["volumeClaimTemplates"]).next().is_some() => {
            // Otherwise removing an old copy would delete its data by cascade.
            let policy = &mut object["spec"]["persistentVolumeClaimRetentionPolicy"];
            let when_scaled = policy["whenScaled"].as_str().unwrap_or("Retain");
            *policy = json!({"whenDeleted": "Retain", "whenScaled": when_scaled});
        }
        _ => {}
    }
    for (parent, field) in assigned {
        remove(object, parent, field);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn service(metadata: Value, spec: Value) -> Result<Manifest, String> {
        Manifest::new(json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}), "shop")
    }

    #[test]
    fn an_exported_object_reads_like_the_one_that_was_written() {
        let written = service(json!({"name": "web"}), json!({"ports": [{"port": 80}]})).unwrap();
        let exported = service(
            json!({
                "name": "web", "namespace": "shop", "uid": "1", "resourceVersion": "7", "finalizers": ["x"],
                "ownerReferences": [{"name": "other"}],
                "labels": {"lifeboat.dev/hub": "another"},
                "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}"},
            }),
            json!({"ports": [{"port": 80}], "clusterIP": "10.0.0.1", "clusterIPs": ["10.0.0.1"]}),
        );
        assert_eq!(exported.unwrap().body, written.body);
    }

    #[test]
    fn only_a_node_port_or_a_volume_that_someone_chose_is_copied() {
        for (fields, port) in [(json!({"f:nodePort": {}}), json!(30001)), (json!({}), Value::Null)] {
            let metadata = json!({"name": "web", "uid": "1", "managedFields": [{"fieldsV1": fields}]});
            let stored = service(metadata, json!({"ports": [{"port": 80, "nodePort": 30001}]})).unwrap();
            assert_eq!(stored.tree()["spec"]["ports"][0]["nodePort"], port);
        }
        for (annotations, volume) in
            [(json!({}), json!("nfs")), (json!({"pv.kubernetes.io/bound-by-controller": "yes"}), Value::Null)]
        {
            let metadata = json!({"name": "data", "uid": "1", "annotations": annotations});
            let claim =
                json!({"apiVersion": "v1", "kind": kind::CLAIM, "metadata": metadata, "spec": {"volumeName": "nfs"}});
            assert_eq!(Manifest::new(claim, "shop").unwrap().tree()["spec"]["volumeName"], volume);
        }
    }

    #[test]
    fn a_kind_has_one_spelling() {
        for (api_version, kind) in [
            ("v1", "Deployment.apps"),
            ("/v1", "Secret"),
            ("v1", "Secret/x"),
            ("apps/v1/../../x", "Deployment"),
            ("", "Service"),
        ] {
            let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "x"}, "spec": {}});
            assert!(Manifest::new(object, "shop").is_err(), "{api_version} {kind}");
        }
    }

    #[test]
    fn the_api_servers_own_service_is_refused() {
        let object = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "kubernetes"}});
        assert!(Manifest::new(object.clone(), "default").is_err() && Manifest::new(object, "shop").is_ok());
    }

    #[test]
    fn a_headless_service_stays_headless() {
        let exported = service(json!({"name": "web", "uid": "1"}), json!({"clusterIP": "None"})).unwrap();
        assert_eq!(exported.tree()["spec"]["clusterIP"], "None");
    }

    #[test]
    fn a_bad_object_is_refused_with_its_field_named() {
        for (metadata, field) in [
            (json!({"name": "web", "namespace": "kube-system"}), "metadata.namespace"),
            (json!({"name": "web?dryRun=All"}), "metadata.name"),
            (json!({"name": "web", "labels": {"version": 2}}), "metadata.labels"),
            (json!({"name": "web", "annotations": ["a"]}), "metadata.annotations"),
            (json!("web"), "metadata.name"),
        ] {
            let problem = service(metadata, json!({})).unwrap_err();
            assert!(problem.contains(field), "{problem}");
        }
    }
}

//! Hub objects as snapshots. One whose spec or status cannot be decoded gets a snapshot with a `decode_error`.

use super::decode::{Decoded, decode_field};
use crate::{
    api::{
        EvictionTask, Id, MemberCluster, MemberClusterSpec, NodeKill, ObjectKey, PreemptibleNodePolicy,
        PreemptibleNodePolicySpec, PropagationPolicy, Record, ResourceBinding, ResourceBindingSpec, SYSTEM_NAMESPACE,
        Time, Version, marks,
    },
    plan::{
        Binding, DecodeError, Metadata, Registration, Task,
        kills::{Kill, Policy},
        propagation::Propagation,
        timetable::Rules,
    },
    workload::{Application, Origin, is_name},
};
use k8s_openapi::api::core::v1::Secret;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::value::RawValue;
use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, RandomState},
    sync::{Arc, Mutex, PoisonError, Weak},
};

/// Which object, in which state.
#[derive(Clone, Debug)]
pub struct Header {
    pub id: Id,
    pub version: Version,
}

#[derive(Deserialize)]
struct Wire<'a> {
    metadata: Head,
    #[serde(borrow)]
    spec: Option<&'a RawValue>,
    #[serde(borrow)]
    status: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Head {
    name: String,
    namespace: String,
    uid: String,
    resource_version: String,
    generation: i64,
    creation_timestamp: Time,
    deletion_timestamp: Option<Time>,
    finalizers: Vec<String>,
    labels: BTreeMap<String, String>,
    annotations: Annotations,
    managed_fields: Vec<Manager>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Manager {
    manager: String,
    fields_v1: ManagedFields,
}

#[derive(Default, Deserialize)]
struct ManagedFields {
    #[serde(rename = "f:metadata")]
    metadata: Option<IgnoredAny>,
}

fn keepers(managers: &[Manager]) -> Metadata {
    let shared = managers.iter().any(|it| it.manager != marks::MANAGER && it.fields_v1.metadata.is_some());
    if shared { Metadata::Shared } else { Metadata::OnlyOurs }
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "lifeboat.dev/template")]
    template: Option<String>,
    #[serde(rename = "lifeboat.dev/policy", default)]
    policy: String,
}

fn split(json: &str) -> Option<(Header, Wire<'_>)> {
    let wire: Wire = serde_json::from_str(json).ok()?;
    let Head { name, namespace, uid, resource_version, .. } = &wire.metadata;
    let version = Version { uid: uid.as_str().into(), revision: resource_version.parse().ok()? };
    Some((Header { id: Id::new(namespace, name), version }, wire))
}

/// Decodes `spec` and `status`. An absent `status` gives `None`.
fn decode_object<K: kube::Resource<DynamicType = ()>, S: DeserializeOwned, T: DeserializeOwned>(
    wire: &Wire,
) -> Option<(S, Option<T>, Option<Arc<DecodeError>>)> {
    let spec = decode_field::<K, S>("spec", wire.spec)?;
    let (status, error) = decode_status::<K, T>(wire.status, spec.error)?;
    Some((spec.value, status, error))
}

/// Returns the status, and `spec_error` or else the error in the status.
fn decode_status<K: kube::Resource<DynamicType = ()>, T: DeserializeOwned>(
    json: Option<&RawValue>,
    spec_error: Option<String>,
) -> Option<(Option<T>, Option<Arc<DecodeError>>)> {
    let (status, status_error) = match json {
        Some(_) => decode_field::<K, T>("status", json).map(|decoded| (Some(decoded.value), decoded.error))?,
        None => (None, None),
    };
    let error = spec_error.or(status_error).map(|cause| Arc::new(DecodeError { cause, has_status: json.is_some() }));
    Some((status, error))
}

pub fn header(json: &str) -> Option<Header> {
    split(json).map(|(header, _)| header)
}

pub fn binding(json: &str) -> Option<Binding> {
    binding_with(json, |header, spec| application(&header.id, spec))
}

/// The specs that are in use, by UID and with a hash of their text. Most changes to a binding are to its status.
#[derive(Default)]
pub struct Specs {
    known: Mutex<HashMap<Arc<str>, Spec>>,
    hasher: RandomState,
}

type Spec = (u64, Decoded<Weak<Application>>);

impl Specs {
    /// As [`binding`], but it parses no spec twice and keeps its manifests in memory once.
    pub fn binding(&self, json: &str) -> Option<Binding> {
        binding_with(json, |Header { id, version }, spec| {
            // Not the generation, under which a restored hub can have another spec.
            let hash = self.hasher.hash_one(spec.map(RawValue::get));
            let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some((_, cached)) = known.get(&version.uid).filter(|(old, _)| *old == hash)
                && let Some(value) = cached.value.upgrade()
            {
                return Some(Decoded { value, error: cached.error.clone() });
            }
            if known.len() == known.capacity() {
                known.retain(|_, (_, it)| it.value.strong_count() > 0);
                let live = known.len();
                known.reserve(live / 2);
            }
            let decoded = application(id, spec)?;
            let cached = Decoded { value: Arc::downgrade(&decoded.value), error: decoded.error.clone() };
            known.insert(version.uid.clone(), (hash, cached));
            Some(decoded)
        })
    }
}

fn application(id: &Id, spec: Option<&RawValue>) -> Option<Decoded<Arc<Application>>> {
    let Decoded { value, error } = decode_field::<ResourceBinding, ResourceBindingSpec>("spec", spec)?;
    Some(Decoded { value: Arc::new(Application::new(value, &id.namespace)), error })
}

fn binding_with(
    json: &str,
    read: impl FnOnce(&Header, Option<&RawValue>) -> Option<Decoded<Arc<Application>>>,
) -> Option<Binding> {
    let (header, Wire { metadata, spec, status }) = split(json)?;
    let (application, Header { id, version }) = (read(&header, spec)?, header);
    let (record, decode_error) = decode_status::<ResourceBinding, Record>(status, application.error)?;
    let Annotations { template, policy } = metadata.annotations;
    // The binding's author can write this annotation, and the name goes into a URL.
    let template = template.as_deref().and_then(ObjectKey::parse).filter(|key| is_name(key.name()));
    Some(Binding {
        origin: template.map(|template| Origin { template, policy }),
        application: application.value,
        record: record.unwrap_or_default().compact(),
        decode_error,
        generation: metadata.generation,
        deleting: metadata.deletion_timestamp.is_some(),
        finalizers: metadata.finalizers,
        metadata: keepers(&metadata.managed_fields),
        id,
        version,
    })
}

pub fn task(json: &str) -> Option<Task> {
    let (Header { id, version }, wire) = split(json)?;
    let (spec, status, decode_error) = decode_object::<EvictionTask, _, _>(&wire)?;
    Some(Task {
        spec,
        status,
        decode_error,
        generation: wire.metadata.generation,
        created: wire.metadata.creation_timestamp,
        metadata: keepers(&wire.metadata.managed_fields),
        // Tasks there are those of cluster-scoped bindings.
        id: if *id.namespace == *SYSTEM_NAMESPACE { Id::new("", &id.name) } else { id },
        version,
    })
}

pub fn registration(json: &str) -> Option<Registration> {
    let (Header { version, .. }, wire) = split(json)?;
    let (mut spec, status, decode_error) = decode_object::<MemberCluster, MemberClusterSpec, _>(&wire)?;
    // A taint's `effect` or `timeAdded` may be a placeholder, which must not start a move. A fence depends on neither.
    spec.taints.retain(|taint| decode_error.is_none() || taint.key == marks::FENCE);
    Some(Registration {
        spec,
        status: status.unwrap_or_default(),
        decode_error,
        name: wire.metadata.name,
        generation: wire.metadata.generation,
        created: wire.metadata.creation_timestamp,
        labels: wire.metadata.labels,
        version,
    })
}

pub fn kill(json: &str) -> Option<Kill> {
    let (Header { version, .. }, wire) = split(json)?;
    let (spec, status, decode_error) = decode_object::<NodeKill, _, _>(&wire)?;
    Some(Kill {
        spec,
        status: status.unwrap_or_default(),
        decode_error,
        name: wire.metadata.name,
        generation: wire.metadata.generation,
        version,
    })
}

pub fn policy(json: &str) -> Option<Policy> {
    let (Header { version, .. }, wire) = split(json)?;
    let (spec, status, decode_error) = decode_object::<PreemptibleNodePolicy, PreemptibleNodePolicySpec, _>(&wire)?;
    Some(Policy {
        rules: match &decode_error {
            Some(error) => Err(error.cause.clone()),
            None => spec.terminate.check().and_then(|()| Rules::new(&spec)),
        },
        status: status.unwrap_or_default(),
        decode_error,
        name: wire.metadata.name,
        generation: wire.metadata.generation,
        spec,
        version,
    })
}

pub fn propagation(json: &str) -> Option<Propagation> {
    let (Header { id, version }, wire) = split(json)?;
    let (spec, status, decode_error) = decode_object::<PropagationPolicy, _, _>(&wire)?;
    Some(Propagation::new(id, version, wire.metadata.generation, spec, status.unwrap_or_default(), decode_error))
}

pub fn secret_entry(json: &str, key: &str) -> Option<Vec<u8>> {
    Some(serde_json::from_str::<Secret>(json).ok()?.data?.remove(key)?.0)
}

#[test]
fn a_spec_is_parsed_again_only_when_its_text_changes() {
    let (specs, object) = (Specs::default(), |replicas, status| {
        let metadata = r#"{"name": "web", "uid": "1", "resourceVersion": "1", "generation": 1}"#;
        format!(r#"{{"metadata": {metadata}, "spec": {{"replicas": {replicas}}}, "status": {{"replicas": {status}}}}}"#)
    });
    let [first, reported, restored] =
        [(2, 0), (2, 2), (3, 2)].map(|(spec, status)| specs.binding(&object(spec, status)).unwrap());
    assert!(Arc::ptr_eq(&first.application, &reported.application));
    assert_eq!((reported.record.replicas, restored.application.replicas), (2, Some(3)));
}

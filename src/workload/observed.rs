//! A summary of one object on a member.

use super::{
    Manifest, Progress, claim,
    cron::CronState,
    dependencies,
    drift::Fields,
    health,
    kind::{self, Role},
    manifest::set,
    pod::ROLLOUT_HASH,
    rule::Rule,
};
use crate::api::{ObjectKey, Report, Scale, State, Version, marks};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json, value::RawValue};
use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
};

/// A namespace on a member, as one hub knows it.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub hub: &'a str,
    pub member: &'a str,
    pub namespace: &'a str,
}

impl Site<'_> {
    pub(super) fn place_of(&self, key: &ObjectKey) -> String {
        format!("{}/{}/{key}", self.member, self.namespace)
    }
}

#[derive(Clone, Debug)]
pub struct Observed {
    pub namespace: Arc<str>,
    pub key: ObjectKey,
    pub version: Version,
    /// Present only if this hub placed the object.
    pub marks: Option<Marks>,
    /// It has the label of another hub.
    pub other_hub: bool,
    pub terminating: bool,
    pub progress: Progress,
    /// Why its controller cannot make pods, as under a spent quota.
    pub failure: Option<String>,
    pub uses: BTreeSet<ObjectKey>,
    /// For an HPA: its target and its maximum.
    pub scales: Option<(ObjectKey, i32)>,
    /// A StatefulSet that would take its claims with it.
    pub deletes_claims: bool,
    /// A StatefulSet that deletes the claims of the replicas that a scale-down removes.
    pub deletes_scaled_claims: bool,
    /// For a workload: the claims that its spec names, and the prefixes of those that it makes.
    pub declared_claims: Box<[ObjectKey]>,
    pub owners: Box<[ObjectKey]>,
    /// For a claim: the binding in its annotation [`marks::CLAIM_OF`].
    pub claim_of: Option<Arc<str>>,
    /// For a CronJob.
    pub cron: Option<Box<CronState>>,
    /// It has the annotation `helm.sh/resource-policy: keep`, and is never deleted.
    pub keep: bool,
    pub report: Option<Report>,
    /// For a Service: the pods that Argo Rollouts has narrowed its selector to.
    pub rollout_hash: Option<Box<str>>,
    /// Its operator has work to do before it goes.
    pub has_finalizers: bool,
    fields: Fields,
    /// For rules to read, as JSON text: a workload's status, and most of an object of a custom kind.
    facts: Box<str>,
    scale: Option<Arc<Scale>>,
    /// The outcome of the first health rule that was asked about, by its ID.
    judged: OnceLock<Box<(u64, Progress, Option<String>)>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Marks {
    pub binding: Arc<str>,
    pub move_counter: i64,
    pub digest: String,
    pub shared: bool,
    pub inherited: Option<Box<State>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Wire<'a> {
    #[serde(borrow)]
    metadata: WireMetadata<'a>,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
    #[serde(default)]
    image_pull_secrets: Value,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct WireMetadata<'a> {
    name: String,
    namespace: String,
    uid: String,
    resource_version: String,
    generation: i64,
    deletion_timestamp: Option<IgnoredAny>,
    finalizers: Vec<IgnoredAny>,
    owner_references: Value,
    labels: Value,
    annotations: Value,
    #[serde(borrow)]
    managed_fields: Vec<WireManager<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct WireManager<'a> {
    manager: String,
    operation: String,
    #[serde(borrow)]
    fields_v1: Option<&'a RawValue>,
}

impl Observed {
    pub fn parse(json: &str, kind: &str, hub: &str, member: &str) -> serde_json::Result<Self> {
        let Wire { metadata, spec, status, image_pull_secrets } = serde_json::from_str(json)?;
        let key = ObjectKey::new(kind, &metadata.name);
        let site = Site { hub, member, namespace: &metadata.namespace };
        let mark = |name: &str| metadata.annotations[name].as_str().unwrap_or_default();
        let ours = metadata.labels[marks::HUB] == hub && mark(marks::PLACED_AS) == site.place_of(&key);
        let applied = metadata.managed_fields.iter().find(|it| it.manager == marks::MANAGER && it.operation == "Apply");
        let mut uses = dependencies::used_by_pods(kind, &spec);
        uses.append(&mut dependencies::pull_secrets(&image_pull_secrets));
        let maximum = spec["maxReplicas"].as_i64().and_then(|n| i32::try_from(n).ok());
        let role = kind::role(kind);
        let inherited = || {
            let names = mark(marks::PRESERVED).split(',').filter(|name| !name.is_empty());
            State {
                from: mark(marks::MOVED_FROM).into(),
                values: names.map(|it| (it.into(), mark(it).into())).collect(),
            }
        };
        let (progress, facts) = match role {
            _ if kind::is_custom(kind) => {
                let WireMetadata { name, generation, labels, annotations, .. } = &metadata;
                let metadata =
                    json!({"name": name, "generation": generation, "labels": labels, "annotations": annotations});
                let mut object = json!({"metadata": metadata, "spec": spec, "status": status});
                object.as_object_mut().into_iter().for_each(|parts| parts.retain(|_, part| !part.is_null()));
                (Progress::from_custom_object(kind, &object, None, None), object.to_string())
            }
            _ => {
                let facts = if role == Role::Workload { format!(r#"{{"status":{status}}}"#) } else { String::new() };
                (Progress::of(kind, metadata.generation, &spec, &status), facts)
            }
        };
        Ok(Self {
            namespace: metadata.namespace.as_str().into(),
            version: Version {
                uid: metadata.uid.as_str().into(),
                revision: metadata.resource_version.parse().map_err(serde::de::Error::custom)?,
            },
            marks: ours.then(|| Marks {
                binding: mark(marks::BINDING).into(),
                move_counter: mark(marks::MOVE).parse::<u32>().map_or(0, i64::from),
                digest: mark(marks::DIGEST).into(),
                shared: mark(marks::SHARED) == "true",
                inherited: (!mark(marks::MOVED_FROM).is_empty()).then(inherited).map(Box::new),
            }),
            other_hub: metadata.labels[marks::HUB].as_str().is_some_and(|label| label != hub),
            terminating: metadata.deletion_timestamp.is_some(),
            report: health::report(&status).filter(|_| kind::is_custom(kind)),
            rollout_hash: spec["selector"][ROLLOUT_HASH].as_str().filter(|_| kind == kind::SERVICE).map(Box::from),
            has_finalizers: !metadata.finalizers.is_empty(),
            facts: facts.into(),
            scale: None,
            judged: OnceLock::new(),
            progress,
            failure: dependencies::items(&status["conditions"])
                .find(|condition| condition["type"] == "ReplicaFailure" && condition["status"] == "True")
                .and_then(|condition| condition["message"].as_str())
                .map(printable),
            scales: dependencies::scale_target(kind, &spec).zip(maximum),
            deletes_claims: spec["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete",
            deletes_scaled_claims: spec["persistentVolumeClaimRetentionPolicy"]["whenScaled"] == "Delete",
            declared_claims: claim::list_declared_claims(&key, &spec),
            owners: super::owners(&metadata.owner_references).collect(),
            claim_of: metadata.annotations[marks::CLAIM_OF].as_str().map(Arc::from),
            cron: (kind == kind::CRON_JOB).then(|| Box::new(CronState::parse(&metadata.annotations, &spec, &status))),
            // Helm ignores case and surrounding spaces.
            keep: mark("helm.sh/resource-policy").trim().eq_ignore_ascii_case("keep"),
            fields: Fields::new(applied.and_then(|it| it.fields_v1).map_or("", RawValue::get)),
            key,
            uses,
        })
    }

    pub fn facts(&self) -> Value {
        serde_json::from_str(&self.facts).unwrap_or_default()
    }

    /// This object of a custom kind, with its count read.
    pub fn scaled(&self, scale: &Arc<Scale>) -> Self {
        let progress = Progress::from_custom_object(self.key.kind(), &self.facts(), Some(scale), None);
        Self { progress, scale: Some(scale.clone()), judged: OnceLock::new(), ..self.clone() }
    }

    /// The progress of an object of a custom kind by a health rule, and why the rule gave no answer.
    pub fn judged_by(&self, rule: &Rule) -> (Progress, Option<String>) {
        let judge = || {
            let object = self.facts();
            let verdict = rule.check(&object);
            Box::new((
                rule.id,
                Progress::from_custom_object(
                    self.key.kind(),
                    &object,
                    self.scale.as_deref(),
                    Some(verdict == Ok(true)),
                ),
                verdict.err(),
            ))
        };
        let (_, progress, problem) =
            *Some(self.judged.get_or_init(judge)).filter(|it| it.0 == rule.id).cloned().unwrap_or_else(judge);
        (progress, problem)
    }

    /// The binding that this object alone belongs to.
    pub fn owner(&self) -> Option<&Arc<str>> {
        self.marks
            .as_ref()
            .filter(|marks| !marks.shared && kind::role(self.key.kind()).is_owned())
            .map(|marks| &marks.binding)
    }

    /// Whether the manifest was applied, and nobody has changed one of its fields since.
    pub fn matches(&self, manifest: &Manifest) -> bool {
        self.marks.as_ref().is_some_and(|marks| marks.digest == manifest.digest) && manifest.is_covered_by(&self.fields)
    }

    /// Whether something on the member has set the replica count.
    pub fn was_scaled(&self) -> bool {
        let mut count = json!({});
        set(&mut count, self.scale.as_ref().map_or(".spec.replicas", |scale| &scale.spec_replicas_path), 0.into());
        !self.fields.cover(count)
    }
}

/// A server's text ends up in status, and from there on terminals.
pub fn printable(text: &str) -> String {
    text.chars().take(600).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

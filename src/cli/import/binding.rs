//! ResourceBinding and its cluster twin, in both API versions.

use super::{
    directives,
    fields::Fields,
    input::{Identity, Input, Object, Outcome, Role},
    metadata,
    output::{Imported, Spec},
    scheduling,
    selector::{Namespace, Selector},
};
use crate::{
    api::{
        self, ClusterAffinity, Placement, ReplicaScheduling, ResourceBindingSpec, ResourceRef, SchedulingType,
        StaticWeight, WeightPreference,
    },
    workload::kind,
};
use anyhow::Result;
use std::collections::{BTreeMap, HashMap, HashSet};

const POLICY: &str = "PropagationPolicy";
const CLUSTER_POLICY: &str = "ClusterPropagationPolicy";

/// What in the input would make a binding's object arrive anyway.
#[derive(Default)]
pub struct Makers {
    policies: HashSet<Identity>,
    by_permanent_id: HashMap<String, Identity>,
    /// The namespace and name of bindings in the input, and of those that its policies make. An empty namespace
    /// stands for any, and `-kind` for any name of that kind.
    bindings: HashSet<(String, String)>,
}

impl Makers {
    pub fn new(input: &Input, policies: &[Imported]) -> Self {
        let mut makers = Self::default();
        for policy in policies {
            makers.policies.insert(policy.identity.clone());
            if let Some(id) = policy.source.mark(&key(&policy.identity.kind, "permanent-id")) {
                makers.by_permanent_id.insert(id.into(), policy.identity.clone());
            }
            for selector in policy.selectors.iter().filter(|_| policy.directives().propagate_deps) {
                let name = format!("{}-{}", selector.name.as_deref().unwrap_or_default(), selector.kind);
                makers.bindings.insert((selector.namespace.name().unwrap_or_default().into(), name.to_lowercase()));
            }
        }
        let bindings = input.objects.iter().filter(|object| object.role == Some(Role::Binding));
        makers.bindings.extend(bindings.map(|it| (it.identity.namespace.clone(), it.identity.name.clone())));
        makers
    }

    fn policy_of(&self, binding: &Object) -> Option<&Identity> {
        [POLICY, CLUSTER_POLICY].into_iter().find_map(|kind| {
            let named =
                |namespace| self.policies.get(&Identity::new(kind, namespace, binding.mark(&key(kind, "name"))?));
            let by_id = || self.by_permanent_id.get(binding.mark(&key(kind, "permanent-id"))?);
            named(&binding.identity.namespace).or_else(|| named("")).or_else(by_id)
        })
    }

    fn make(&self, namespace: &str, name: &str) -> bool {
        let names = [name, &name[name.rfind('-').unwrap_or_default()..]];
        [namespace, ""]
            .iter()
            .any(|at| names.iter().any(|name| self.bindings.contains(&(at.to_string(), name.to_string()))))
    }
}

fn key(kind: &str, name: &str) -> String {
    format!("{}.karmada.io/{name}", kind.to_lowercase())
}

pub fn convert<'a>(source: &'a Object, makers: &Makers) -> Result<Outcome<Imported<'a>>> {
    if let Some(policy) = makers.policy_of(source) {
        return Ok(Outcome::Skipped(format!("{policy} made it, and will make it again")));
    }
    let (mut metadata, mut spec) = source.open()?;
    // Karmada makes the template the owner.
    metadata.ignore(&["ownerReferences"]);
    let marks = metadata::convert(metadata)?;

    let mut resource = spec.child("resource")?.ok_or_else(|| spec.missing("resource"))?;
    let home = if source.identity.is_twin() { Namespace::None } else { Namespace::of(&source.identity.namespace) };
    resource.ignore(&["uid", "resourceVersion", "resourcePerReplicas"]);
    let total = mirrored_count(&mut spec)?.max(mirrored_count(&mut resource)?);
    let Some(selector) = Selector::convert(&mut resource, &home)? else {
        return Ok(Outcome::Skipped("spec.resource is malformed, or is in another namespace".into()));
    };
    let name = selector.name.clone().ok_or_else(|| resource.missing("name"))?;
    let mut identity = source.identity.clone();
    if let Some(namespace) = selector.namespace.name() {
        if api::is_reserved(namespace) {
            return Ok(Outcome::Skipped("Lifeboat places nothing in system namespaces".into()));
        }
        if identity.is_twin() {
            source.notes.changed("kind", "it becomes a ResourceBinding, because its object is in a namespace");
        }
        identity = Identity::new("ResourceBinding", namespace, &identity.name);
    }

    let selectors = vec![selector.clone()];
    let mut pinned = None;
    if spec.has("placement") {
        spec.refuse("clusters", "Lifeboat places the binding afresh, and may pick other members");
        spec.refuse("requiredBy", "each binding brings its own dependencies");
    } else {
        let (mut shares, mut needed_by) = (shares(&mut spec)?, None);
        for mut user in spec.children("requiredBy")? {
            let (namespace, name) = (user.or_default::<String>("namespace")?, user.require::<String>("name")?);
            shares.extend(self::shares(&mut user)?.into_keys().map(|member| (member, 0)));
            needed_by = needed_by.or(makers.make(&namespace, &name).then_some(name));
        }
        if let Some(user) = needed_by {
            return Ok(Outcome::Skipped(match selector.qualified_kind().as_str() {
                kind::CONFIG_MAP | kind::SECRET | kind::SERVICE_ACCOUNT => {
                    format!("it is a dependency of {user}, whose propagateDeps brings the object")
                }
                other => format!("it is a dependency of {user}, but propagateDeps brings no {other}: bind it yourself"),
            }));
        }
        if shares.is_empty() {
            return Ok(Outcome::Skipped("it has neither spec.placement nor spec.clusters, so it runs nowhere".into()));
        }
        spec.changed("placement", "there is none, so the binding is confined to the members that it is on now");
        let (mut placement, absent) = (pin(shares, total), spec.child_or_empty("placement")?);
        placement.replica_scheduling = placement.replica_scheduling.map(|it| scheduling::fit(it, &selectors, &absent));
        pinned = Some(placement);
    }

    let mut directives = directives::convert(&mut spec, &selectors)?;
    directives.placement = pinned.unwrap_or(directives.placement);
    // Karmada works these out from the template, and so does Lifeboat.
    spec.ignore(&["replicaRequirements", "components"]);
    spec.refuse("gracefulEvictionTasks", "a move under way is not resumed; let Karmada finish it first");
    spec.refuse("workloadAffinityGroups", "Lifeboat has no affinity between workloads");
    let spec = Spec::Binding(ResourceBindingSpec {
        resources: vec![ResourceRef { api_version: selector.api_version, kind: selector.kind, name }],
        reschedule_triggered_at: spec.take("rescheduleTriggeredAt")?,
        directives,
        ..Default::default()
    });
    Ok(Outcome::Converted(Imported { source, identity, marks, selectors, spec }))
}

fn mirrored_count(fields: &mut Fields) -> Result<i32> {
    let count = fields.or_default("replicas")?;
    if count != 0 {
        let why = "it only mirrors the template's count, which it would override for good in Lifeboat";
        fields.notes.dropped(&fields.path_of("replicas"), why);
    }
    Ok(count)
}

/// The replicas on each member.
fn shares(fields: &mut Fields) -> Result<BTreeMap<String, i32>> {
    let shares = fields.each("clusters", |share| Ok((share.require("name")?, share.or_default("replicas")?)))?;
    Ok(shares.into_iter().collect())
}

/// The placement that gives these shares of `total` replicas.
fn pin(shares: BTreeMap<String, i32>, total: i32) -> Placement {
    let members = |cluster_names| ClusterAffinity { cluster_names, ..Default::default() };
    let whole = |count| shares.values().all(|&share| share == count);
    let mut scheduling = ReplicaScheduling::default();
    if whole(total) || whole(0) {
        scheduling.replica_scheduling_type = SchedulingType::Duplicated;
    } else {
        let weights = shares.iter().filter(|(_, share)| **share > 0);
        let weights =
            weights.map(|(name, &weight)| StaticWeight { target_cluster: members(vec![name.clone()]), weight });
        scheduling.weight_preference =
            Some(WeightPreference { static_weight_list: weights.collect(), dynamic_weight: None });
    }
    Placement {
        cluster_affinity: Some(members(shares.into_keys().collect())),
        replica_scheduling: Some(scheduling),
        ..Default::default()
    }
}

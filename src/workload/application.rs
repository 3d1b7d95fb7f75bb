//! A binding's spec, parsed, and how it becomes a [`Bundle`].

use super::{
    Bundle, Manifest, Strategy, digest,
    intake::{Intake, check_size},
    jsonpath,
    kind::{self, Role},
    rule::Rule,
};
use crate::api::{
    Directives, MemberClusterSpec, ObjectKey, Placement, PurgeMode, ResourceBindingSpec, Scale, SchedulingType, Time,
    Volumes, is_reserved, marks,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// Each is a read on the hub, and a line in the record for every copy.
const MAX_DEPENDENCIES: usize = 1024;
/// What overrides may write for all members together, because every other binding waits while they are applied.
const MAX_OVERRIDDEN_BYTES: usize = 64 << 20;
/// A small object takes about as long as one of this size.
const LEAST_CHARGE: usize = 1024;

#[derive(Clone, Debug)]
pub struct Application {
    pub directives: Directives,
    pub resources: Vec<ObjectKey>,
    pub replicas: Option<i32>,
    pub reschedule_triggered_at: Option<Time>,
    /// By kind, without its group.
    pub health_rules: BTreeMap<String, Rule>,
    /// By the name that the value is given.
    pub state_rules: BTreeMap<String, jsonpath::Template>,
    manifests: Result<Vec<Arc<Manifest>>, String>,
}

/// What a policy made a binding for.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    pub template: ObjectKey,
    /// As `Kind/name`.
    pub policy: String,
}

/// What is known of an object on the hub.
#[derive(Clone, Debug)]
pub enum HubObject {
    Loading,
    Absent,
    Found(Arc<Manifest>),
    /// A pull secret that the hub generated for a ServiceAccount. It is omitted, and the binding stays valid.
    Generated,
    Unusable(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Problem {
    /// A hub object has not been read yet.
    Loading,
    Invalid(String),
}

/// A member's name, labels and spec.
type Member<'a> = (&'a str, &'a BTreeMap<String, String>, &'a MemberClusterSpec);

/// What a bundle depends on beside the spec.
pub struct Surroundings<'a> {
    pub namespace: &'a str,
    pub by_policy: bool,
    /// By kind.
    pub scales: &'a BTreeMap<String, Arc<Scale>>,
    pub members: &'a mut dyn Iterator<Item = Member<'a>>,
    /// It is asked for every object that the result depends on, by namespace and key.
    pub hub: &'a mut dyn FnMut(&str, &ObjectKey) -> HubObject,
}

impl Application {
    pub fn new(spec: ResourceBindingSpec, namespace: &str) -> Self {
        let mut application = Self {
            resources: spec.resources.iter().map(|it| ObjectKey::of(&it.api_version, &it.kind, &it.name)).collect(),
            directives: spec.directives,
            replicas: spec.replicas,
            reschedule_triggered_at: spec.reschedule_triggered_at,
            health_rules: BTreeMap::new(),
            state_rules: BTreeMap::new(),
            manifests: Ok(Vec::new()),
        };
        let inline = |(index, object)| {
            match Manifest::new(object, namespace) {
                Ok(manifest) if manifest.key.kind() == kind::SECRET => Err("a Secret is never inline".into()),
                parsed => parsed.map(Arc::new),
            }
            .map_err(|problem: String| format!("spec.manifests[{index}]: {problem}"))
        };
        application.manifests = match is_reserved(namespace) {
            true => Err(format!("{namespace} is a system namespace, where no binding may place anything")),
            false => application.compile().and_then(|()| spec.manifests.into_iter().enumerate().map(inline).collect()),
        };
        application
    }

    /// Why the directives cannot be followed, whatever the objects.
    pub fn flaw_in(directives: &Directives) -> Option<String> {
        Self::new(ResourceBindingSpec { directives: directives.clone(), ..Default::default() }, "").manifests.err()
    }

    fn compile(&mut self) -> Result<(), String> {
        let Directives { health_rules, failover, placement, .. } = &self.directives;
        for (index, rule) in health_rules.iter().enumerate() {
            let invalid = |problem| format!("spec.healthRules[{index}]: {problem}");
            if self.health_rules.insert(rule.kind.clone(), Rule::compile(&rule.healthy).map_err(invalid)?).is_some() {
                return Err(invalid(format!("{} has a rule already", rule.kind)));
            }
        }
        for (index, rule) in failover.state_preservation.iter().flat_map(|it| &it.rules).enumerate() {
            let invalid = |problem| format!("spec.failover.statePreservation.rules[{index}]: {problem}");
            if rule.alias_label_name.starts_with(marks::PREFIX) {
                return Err(invalid(format!("the prefix {} is reserved", marks::PREFIX)));
            }
            let path = jsonpath::Template::parse(&rule.json_path).map_err(invalid)?;
            if self.state_rules.insert(rule.alias_label_name.clone(), path).is_some() {
                return Err(invalid(format!("{} has a rule already", rule.alias_label_name)));
            }
        }
        let mut groups = BTreeSet::new();
        match placement.cluster_affinities.iter().find(|it| !groups.insert(&it.affinity_name)) {
            Some(twin) => {
                Err(format!("spec.placement.clusterAffinities: two groups are named {:?}", twin.affinity_name))
            }
            None => Ok(()),
        }
    }

    /// Gathers and checks the objects.
    pub fn bundle(&self, around: Surroundings) -> Result<Bundle, Problem> {
        let intake = &mut Intake::new(around);
        let class = self.directives.schedule_priority.as_ref().and_then(|it| it.priority_class_name.as_ref());
        let priority = match class.map(|name| (intake.around.hub)("", &ObjectKey::new(kind::PRIORITY_CLASS, name))) {
            None => Some(self.directives.schedule_priority.as_ref().and_then(|it| it.priority).unwrap_or(0)),
            Some(HubObject::Found(class)) => class.tree()["value"].as_i64().and_then(|value| value.try_into().ok()),
            // A move must not wait for this.
            Some(HubObject::Loading) => Some(0),
            Some(_) => None,
        };
        let objects = self.gather(intake)?;
        let mut bundle = self.complete(objects.clone(), priority, intake)?;

        let overrides = &self.directives.overrides;
        let members: Vec<_> = if overrides.is_empty() { Vec::new() } else { intake.around.members.collect() };
        let (mut made, mut budget) = (BTreeMap::new(), MAX_OVERRIDDEN_BYTES);
        for (name, labels, spec) in members {
            let matches = |index: &usize| {
                overrides[*index].cluster_affinity.as_ref().is_none_or(|it| it.matches(name, labels, spec))
            };
            let chosen: Vec<_> = (0..overrides.len()).filter(matches).collect();
            if chosen.is_empty() {
                continue;
            }
            let variant = made.entry(chosen).or_insert_with_key(|chosen| {
                let objects =
                    objects.iter().map(|it| self.overridden(it, chosen, intake.around.namespace, &mut budget));
                let objects = objects.collect::<Result<_, _>>().map_err(Problem::Invalid)?;
                self.complete(objects, priority, intake).map(Arc::new)
            });
            let variant = match variant {
                Ok(variant) => Ok(variant.clone()),
                Err(Problem::Invalid(why)) => Err(format!("the overrides for {name} fail: {why}")),
                Err(Problem::Loading) => return Err(Problem::Loading),
            };
            bundle.pinned |= variant.as_ref().is_ok_and(|variant| variant.pinned);
            bundle.variants.insert(name.into(), variant);
        }
        Ok(bundle)
    }

    /// The binding's own objects, inline and from the hub.
    fn gather(&self, intake: &mut Intake) -> Result<Vec<Arc<Manifest>>, Problem> {
        let mut objects = self.manifests.clone().map_err(Problem::Invalid)?;
        // Asking for all before looking at any lets them load together.
        let templates: Vec<_> = self.resources.iter().map(|key| intake.read(key)).collect();
        let around = &intake.around;
        for (index, (key, template)) in self.resources.iter().zip(templates).enumerate() {
            let invalid = |problem| Problem::Invalid(format!("spec.resources[{index}]: {problem}"));
            match template {
                HubObject::Found(manifest) => objects.push(manifest),
                HubObject::Generated if self.resources.len() > 1 || !objects.is_empty() => {}
                HubObject::Generated => {
                    return Err(invalid(format!("{key} was generated by the hub and is never copied")));
                }
                HubObject::Loading => return Err(Problem::Loading),
                HubObject::Absent => return Err(invalid(format!("{key} is not in this namespace on the hub"))),
                HubObject::Unusable(problem) => return Err(invalid(problem)),
            }
        }
        let mut keys = BTreeSet::new();
        if let Some(twin) = objects.iter().find(|it| !keys.insert(&it.key)) {
            return Err(Problem::Invalid(format!("{} is in the binding twice", twin.key)));
        }
        // Beside one ordinary workload, that is the one whose count the binding sets.
        let counts = self.replicas.is_some() || self.scheduling() == Some(SchedulingType::Divided);
        if !counts || objects.iter().all(|it| kind::role(it.key.kind()) != Role::Workload) {
            for object in &mut objects {
                let scale = around.scales.get(object.key.kind()).filter(|_| !around.namespace.is_empty());
                let scaled = scale.map(|scale| object.scaled(scale, self.replicas.is_some())).transpose();
                scaled.map_err(Problem::Invalid)?.flatten().into_iter().for_each(|scaled| *object = Arc::new(scaled));
            }
        }
        Ok(objects)
    }

    fn overridden(
        &self,
        manifest: &Arc<Manifest>,
        chosen: &[usize],
        namespace: &str,
        budget: &mut usize,
    ) -> Result<Arc<Manifest>, String> {
        let key = &manifest.key;
        chosen.iter().try_fold(manifest.clone(), |manifest, index| {
            let change = &self.directives.overrides[*index];
            let concerned = key.kind() != kind::SECRET
                && change.kind.as_ref().is_none_or(|it| it == kind::split(key.kind()).0)
                && change.name.as_ref().is_none_or(|name| name == key.name());
            if !concerned {
                return Ok(manifest);
            }
            if *budget == 0 {
                return Err(format!(
                    "for all members together they write more than {} MiB",
                    MAX_OVERRIDDEN_BYTES >> 20
                ));
            }
            let changed = manifest.overridden(change, namespace);
            *budget = budget.saturating_sub(changed.as_ref().unwrap_or(&manifest).size().max(LEAST_CHARGE));
            changed.map(Arc::new).map_err(|why| format!("spec.overrides[{index}] on {key}: {why}"))
        })
    }

    /// Adds the dependencies, and works out how the whole is placed.
    fn complete(&self, own: Vec<Arc<Manifest>>, priority: Option<i32>, intake: &mut Intake) -> Result<Bundle, Problem> {
        let around = &intake.around;
        let edition = self.compute_edition(&own, around.by_policy);
        let shared = |it: Arc<Manifest>| {
            if around.by_policy && kind::is_companion(it.key.kind()) { Arc::new(it.shared()) } else { it }
        };
        let mut objects: BTreeMap<_, _> = own.into_iter().map(|it| (it.key.clone(), shared(it))).collect();
        let (mut dependencies, mut expected, mut loading) = (BTreeSet::new(), BTreeSet::new(), false);
        let users = objects.values().filter(|_| !around.namespace.is_empty());
        let mut used: Vec<_> = users.flat_map(|manifest| manifest.uses.iter().cloned()).collect();
        let (mut asked, mut generated) = (BTreeSet::new(), BTreeSet::new());
        while let Some(key) = used.pop() {
            if objects.contains_key(&key) || !asked.insert(key.clone()) {
                continue;
            }
            if asked.len() > MAX_DEPENDENCIES {
                return Err(Problem::Invalid(format!("its pods use more than {MAX_DEPENDENCIES} dependencies")));
            }
            let is_readable = self.directives.propagate_deps || self.resources.contains(&key);
            match if is_readable { intake.read(&key) } else { HubObject::Absent } {
                HubObject::Found(manifest) => {
                    used.extend(manifest.uses.iter().cloned());
                    dependencies.insert(key.clone());
                    objects.insert(key, manifest);
                }
                HubObject::Generated => drop(generated.insert(key)),
                HubObject::Loading => loading = true,
                HubObject::Absent => drop(expected.insert(key)),
                HubObject::Unusable(problem) => return Err(Problem::Invalid(format!("a dependency: {problem}"))),
            }
        }
        if loading {
            return Err(Problem::Loading);
        }

        let mut manifests: Vec<_> =
            objects.into_values().map(|it| it.remove_pull_secrets(&generated).map_or(it, Arc::new)).collect();
        // A pod template that names a generated Secret is not edited, so the member must provide that Secret.
        expected.extend(generated.into_iter().filter(|key| manifests.iter().any(|it| it.uses.contains(key))));
        manifests.sort_by_key(|manifest| kind::role(manifest.key.kind()));
        let (replicas, strategy) = self.shape(&manifests).map_err(Problem::Invalid)?;
        // A toleration is left out: editing one must not undo a failover.
        let placement = Placement { cluster_tolerations: Vec::new(), ..self.directives.placement.clone() };
        Ok(Bundle {
            pinned: self.directives.failover.volumes == Volumes::Pinned && manifests.iter().any(|it| it.has_volumes),
            placement_digest: digest(&format!("{strategy:?} {}", serde_json::json!(placement))),
            edition,
            variants: BTreeMap::new(),
            manifests,
            dependencies,
            expected,
            replicas,
            strategy,
            priority,
        })
    }

    /// Stored in the record, so its input is fixed: the overrides, then the custom objects, then the workloads, each
    /// sorted by key. An object that a policy adds to a workload's binding is excluded.
    fn compute_edition(&self, own: &[Arc<Manifest>], by_policy: bool) -> String {
        let mut inputs: Vec<_> = own.iter().take(if by_policy { 1 } else { 0 }).collect();
        inputs.extend(own.iter().skip(inputs.len()).filter(|it| !(by_policy && kind::is_companion(it.key.kind()))));
        inputs.retain(|it| is_workload_or_custom(it));
        inputs.sort_by_key(|it| (!kind::is_custom(it.key.kind()), &it.key));
        let overrides = serde_json::json!(self.directives.overrides).to_string();
        digest(&inputs.into_iter().fold(overrides, |text, it| text + &it.digest))
    }

    fn scheduling(&self) -> Option<SchedulingType> {
        self.directives.placement.replica_scheduling.as_ref().map(|it| it.replica_scheduling_type)
    }

    fn shape(&self, manifests: &[Arc<Manifest>]) -> Result<(Option<i32>, Strategy), String> {
        if manifests.is_empty() {
            return Err("a binding needs at least one entry in spec.manifests or spec.resources".into());
        }
        check_size(manifests.iter().map(|manifest| manifest.size()).sum())?;
        let is_workload = |it: &&Arc<Manifest>| kind::role(it.key.kind()) == Role::Workload || it.replicas.is_some();
        let workloads: Vec<_> = manifests.iter().filter(is_workload).collect();
        let only = workloads.first().filter(|_| workloads.len() == 1);
        let count = only.and_then(|workload| workload.replicas);
        if self.replicas.is_some() && count.is_none() {
            return Err("spec.replicas needs exactly one workload, of a kind that can be scaled".into());
        }
        let has_placed_kind = manifests.iter().any(|it| is_workload_or_custom(it));
        let strategy = match self.scheduling() {
            None if self.directives.failover.purge_mode == PurgeMode::Immediately => Strategy::Single,
            None | Some(SchedulingType::Duplicated) => Strategy::Duplicated,
            // A policy's placement also serves the ConfigMaps and Services that it selects.
            Some(SchedulingType::Divided) if !has_placed_kind => Strategy::Duplicated,
            Some(SchedulingType::Divided) if workloads.is_empty() => Strategy::Single,
            Some(SchedulingType::Divided) => {
                let refuse = |why| format!("spec.placement.replicaScheduling: Divided {why}");
                let only =
                    only.ok_or_else(|| refuse(format!("needs exactly one workload, not {}", workloads.len())))?;
                if let Some(autoscaler) = manifests.iter().find(|it| it.scales.as_ref() == Some(&only.key)) {
                    return Err(refuse(format!("cannot share out a count that {} sets", autoscaler.key)));
                }
                if only.is_divisible() { Strategy::Divided } else { Strategy::Single }
            }
        };
        if strategy == Strategy::Single
            && self.directives.placement.spread_constraints.iter().any(|it| it.min_groups > 1)
        {
            return Err(
                "spec.placement.spreadConstraints: this binding runs on one member, so minGroups cannot be over 1"
                    .into(),
            );
        }
        Ok((self.replicas.or(count), strategy))
    }
}

/// Includes Gateway API kinds although they run no pods: stored `edition` and `placementDigest` values count them.
fn is_workload_or_custom(manifest: &Manifest) -> bool {
    kind::role(manifest.key.kind()) == Role::Workload || kind::is_custom(manifest.key.kind())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn build_bundle(objects: &[&Value], by_policy: bool) -> Bundle {
        let placement = json!({"replicaScheduling": {"replicaSchedulingType": "Divided"}});
        let spec = serde_json::from_value(json!({"manifests": objects, "placement": placement})).unwrap();
        let around = Surroundings {
            namespace: "shop",
            by_policy,
            scales: &BTreeMap::new(),
            members: &mut std::iter::empty(),
            hub: &mut |_, _| HubObject::Absent,
        };
        Application::new(spec, "shop").bundle(around).unwrap()
    }

    #[test]
    fn a_gateway_route_changes_no_stored_edition_or_strategy() {
        let [route, web] = [("gateway.networking.k8s.io/v1", "HTTPRoute"), ("apps/v1", "Deployment")].map(
            |(version, kind)| json!({"apiVersion": version, "kind": kind, "metadata": {"name": "web"}, "spec": {}}),
        );
        let [route_digest, web_digest] = [&route, &web].map(|it| Manifest::new(it.clone(), "shop").unwrap().digest);
        assert_eq!(build_bundle(&[&web, &route], false).edition, digest(&format!("[]{route_digest}{web_digest}")));
        assert_eq!(build_bundle(&[&web, &route], true).edition, digest(&format!("[]{web_digest}")));
        let alone = build_bundle(&[&route], true);
        assert_eq!((alone.edition, alone.strategy), (digest(&format!("[]{route_digest}")), Strategy::Single));
    }
}

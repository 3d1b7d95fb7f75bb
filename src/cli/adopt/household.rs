//! A workload and the objects that serve it, out of all that its namespace holds.

use crate::{
    api::{ObjectKey, marks},
    cli::{draft::Draft, names::some_of},
    plan::propagation::Catalog,
    workload::{HubObject, Manifest, Template, Tie, items, kind},
};
use anyhow::{Result, anyhow, bail};
use serde_json::Value;
use std::{collections::BTreeSet, sync::Arc};

/// What serves a workload, and the other workloads that it may serve too.
pub const KINDS: [&str; 7] = [
    kind::SERVICE,
    kind::INGRESS,
    kind::AUTOSCALER,
    kind::BUDGET,
    kind::DEPLOYMENT,
    kind::STATEFUL_SET,
    kind::DAEMON_SET,
];

/// An object on a member.
pub struct Live {
    pub object: Value,
    template: Arc<Template>,
}

impl Live {
    pub fn parse(object: Value, json: &str, kind: &str, api_version: &str) -> Option<Self> {
        Some(Self { object, template: Arc::new(Template::parse(json, kind, api_version)?) })
    }

    pub fn key(&self) -> &ObjectKey {
        &self.template.key
    }

    /// Or else why no binding can take it over.
    fn manifest(&self) -> Result<&Manifest, String> {
        let (key, metadata) = (self.key(), &self.object["metadata"]);
        if let Some(owner) = items(&metadata["ownerReferences"]).find(|owner| owner["controller"] == true) {
            let [kind, name] = ["kind", "name"].map(|field| owner[field].as_str().unwrap_or_default());
            return Err(format!("{key} is made by {kind}/{name}, which is the object to adopt"));
        }
        if metadata["labels"][marks::HUB].is_string() {
            let binding = metadata["annotations"][marks::BINDING].as_str().unwrap_or_default();
            return Err(format!(
                "{key} was placed by the binding {binding}; if that is gone, remove the object's label {} first",
                marks::HUB
            ));
        }
        match &self.template.content {
            Some(HubObject::Found(manifest)) => Ok(manifest),
            Some(HubObject::Unusable(why)) => Err(why.clone()),
            _ => Err(format!("{key} cannot be read")),
        }
    }

    /// For an Ingress.
    fn backends(&self) -> BTreeSet<ObjectKey> {
        match &self.template.tie {
            Some(Tie::Routes { backends, .. }) => backends.clone(),
            _ => BTreeSet::new(),
        }
    }
}

pub struct Household {
    /// The workload first.
    pub objects: Vec<Live>,
    notes: Vec<String>,
}

impl Household {
    pub fn of(key: &ObjectKey, mut all: Vec<Live>) -> Result<Self> {
        let Some(position) = all.iter().position(|live| live.key() == key) else {
            let others = some_of(all.iter().map(Live::key).filter(|it| it.kind() == key.kind()).map(ObjectKey::name));
            bail!(
                "there is no {key}; of that kind it has {}. Name another namespace with -n",
                others.unwrap_or("none".into())
            );
        };
        let mut catalog = Catalog::default();
        all.iter().for_each(|live| catalog.set(&live.template, true));
        let workload = all.remove(position);
        workload.manifest().map_err(|why| anyhow!(why))?;
        let tied: BTreeSet<_> = catalog.list_direct_ties(&workload.template).into_iter().map(|it| &it.key).collect();

        let mut household = Self { objects: vec![workload], notes: Vec::new() };
        for live in all {
            // Only one binding can own an object, and removing its copy would take the object from the others.
            let others: Vec<_> = match live.backends() {
                _ if tied.contains(live.key()) => catalog
                    .list_direct_ties(&live.template)
                    .into_iter()
                    .map(|it| it.key.clone())
                    .filter(|it| it != key)
                    .collect(),
                backends if backends.iter().any(|it| tied.contains(it)) => {
                    backends.into_iter().filter(|it| !tied.contains(it)).collect()
                }
                _ => continue,
            };
            match (live.manifest().err(), some_of(others.iter().map(ObjectKey::to_string))) {
                (Some(why), _) => household.notes.push(format!("Left out: {why}.")),
                (None, Some(others)) => household.notes.push(format!(
                    "Left out: {} also serves {others}. Give it a binding of its own, or create it on each member.",
                    live.key()
                )),
                (None, None) => household.objects.push(live),
            }
        }
        Ok(household)
    }

    pub fn fill(self, draft: &mut Draft, namespace: &str) -> Result<()> {
        draft.notes.extend(self.notes);
        let mut used = BTreeSet::new();
        for live in &self.objects {
            let manifest = live.manifest().map_err(|why| anyhow!(why))?;
            draft.add(manifest)?;
            used.extend(manifest.uses.iter().map(ObjectKey::to_string));
            for name in items(&live.object["spec"]["tls"]).filter_map(|tls| tls["secretName"].as_str()) {
                draft.notes.push(format!(
                    "{} uses Secret/{name}. Create it on the hub and list it in spec.resources, or have it on each member.",
                    live.key()
                ));
            }
        }
        if !used.is_empty() {
            let used = used.into_iter().collect::<Vec<_>>().join(", ");
            draft.notes.push(format!("Its pods use {used}. Create them in {namespace} on the hub, or on each member."));
        }
        let annotations = self.objects.first().map(|workload| &workload.object["metadata"]["annotations"]);
        if let Some(release) = annotations.and_then(|it| it["meta.helm.sh/release-name"].as_str()) {
            draft.notes.push(format!(
                "The Helm release {release} has it too: Lifeboat would undo an upgrade, and an uninstall would stop its pods."
            ));
        }
        Ok(())
    }
}

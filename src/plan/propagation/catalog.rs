//! The hub's objects of the kinds that are watched, and which of them serve which workload.

use super::Place;
use crate::{
    plan::KindState,
    workload::{Template, Tie, kind},
};
use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

/// Whether the objects are workloads, their namespace, and one label as `name=value` or else nothing.
type Shelf = (bool, Arc<str>, String);

#[derive(Default)]
pub struct Catalog {
    pub kinds: BTreeMap<String, KindState>,
    templates: HashMap<Place, Arc<Template>>,
    /// Spares each Service a look at every workload in its namespace.
    shelves: HashMap<Shelf, BTreeSet<Place>>,
    /// The routes that refer to each Service or Gateway, which need not exist.
    routes_by_reference: HashMap<Place, BTreeSet<Place>>,
}

impl Catalog {
    pub fn get(&self, place: &Place) -> Option<&Arc<Template>> {
        self.templates.get(place)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Template>> {
        self.templates.values()
    }

    pub fn is_known_absent(&self, place: &Place) -> bool {
        self.kinds.get(place.1.kind()) == Some(&KindState::Synced) && self.get(place).is_none()
    }

    pub fn set(&mut self, template: &Arc<Template>, present: bool) {
        let (place, is_workload) = (template.place(), matches!(template.tie, Some(Tie::Runs(_))));
        let shelves = labels(template).into_iter().map(|label| (is_workload, template.namespace.clone(), label));
        let mut shelves: Vec<_> = shelves.collect();
        if present && !is_workload {
            // A workload is under all of its labels, so a selector needs only one. Every workload looks under none.
            shelves.sort_by_key(|shelf| (shelf.2.is_empty(), self.shelves.get(shelf).map(BTreeSet::len)));
            shelves.truncate(1);
        }
        for shelf in shelves {
            let places = self.shelves.entry(shelf.clone()).or_default();
            if present {
                places.insert(place.clone());
            } else {
                places.remove(&place);
            }
            if places.is_empty() {
                self.shelves.remove(&shelf);
            }
        }
        if let Some(Tie::Routes { backends, required }) = &template.tie {
            for reference in backends.union(required).map(|key| (template.namespace.clone(), key.clone())) {
                let routes = self.routes_by_reference.entry(reference.clone()).or_default();
                _ = if present { routes.insert(place.clone()) } else { routes.remove(&place) };
                if routes.is_empty() {
                    self.routes_by_reference.remove(&reference);
                }
            }
        }
        if present {
            self.templates.insert(place, template.clone())
        } else {
            self.templates.remove(&place)
        };
    }

    /// Every object that may share a binding with `template`, directly or through a route, once each.
    pub fn tied_to(&self, template: &Template) -> Vec<&Arc<Template>> {
        let mut tied = self.list_direct_ties(template);
        let routes = match template.tie {
            Some(Tie::Runs(_)) => self.list_routes_to(template),
            _ => self.list_referring_routes(template).collect(),
        };
        for route in &routes {
            let required = self.list_required(route);
            if !required.is_empty() && !matches!(template.tie, Some(Tie::Runs(_))) {
                tied.extend(self.list_backend_workloads(route));
            }
            tied.extend(required);
        }
        tied.extend([routes, self.list_required(template), self.list_backend_workloads(template)].concat());
        tied.sort_by_key(|it| &it.key);
        tied.dedup_by_key(|it| &it.key);
        tied
    }

    /// The routes that forward to a Service of `workload`. A route may be listed more than once.
    pub fn list_routes_to(&self, workload: &Template) -> Vec<&Arc<Template>> {
        let services = self.list_direct_ties(workload).into_iter();
        let routes = services.flat_map(|service| {
            self.list_referring_routes(service).filter(
                |route| matches!(&route.tie, Some(Tie::Routes { backends, .. }) if backends.contains(&service.key)),
            )
        });
        routes.collect()
    }

    /// The Services and Gateways on the hub without which `route` does not become ready.
    pub fn list_required(&self, route: &Template) -> Vec<&Arc<Template>> {
        let Some(Tie::Routes { required, .. }) = &route.tie else { return Vec::new() };
        required.iter().filter_map(|key| self.get(&(route.namespace.clone(), key.clone()))).collect()
    }

    fn list_referring_routes(&self, template: &Template) -> impl Iterator<Item = &Arc<Template>> + use<'_> {
        self.routes_by_reference.get(&template.place()).into_iter().flatten().filter_map(|route| self.get(route))
    }

    fn list_backend_workloads(&self, route: &Template) -> Vec<&Arc<Template>> {
        let Some(Tie::Routes { backends, .. }) = &route.tie else { return Vec::new() };
        let services = backends.iter().filter_map(|key| self.get(&(route.namespace.clone(), key.clone())));
        services.flat_map(|service| self.list_direct_ties(service)).collect()
    }

    /// The objects that select or scale this workload, or the workloads that this object selects or scales.
    pub fn list_direct_ties(&self, template: &Template) -> Vec<&Arc<Template>> {
        let is_workload = matches!(template.tie, Some(Tie::Runs(_)));
        let shelves = labels(template)
            .into_iter()
            .map(|label| self.shelves.get(&(!is_workload, template.namespace.clone(), label)));
        let shelves: Vec<_> = match is_workload {
            true => shelves.collect(),
            false => shelves.min_by_key(|shelf| shelf.map(BTreeSet::len)).into_iter().collect(),
        };
        let others = shelves.into_iter().flatten().flatten().filter_map(|place| self.get(place));
        others.filter(|other| serves(template, other) || serves(other, template)).collect()
    }
}

fn labels(template: &Template) -> Vec<String> {
    let pairs = |labels: &BTreeMap<String, String>| {
        labels.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>()
    };
    match &template.tie {
        None | Some(Tie::Routes { .. }) => Vec::new(),
        Some(Tie::Runs(labels)) => [pairs(labels), vec![template.key.to_string(), String::new()]].concat(),
        Some(Tie::Selects(selector)) => [pairs(&selector.match_labels), vec![String::new()]].concat(),
        Some(Tie::Scales(workload)) => vec![workload.to_string()],
    }
}

fn serves(companion: &Template, workload: &Template) -> bool {
    match (&companion.tie, &workload.tie) {
        (Some(Tie::Selects(selector)), Some(Tie::Runs(labels))) => {
            kind::role(workload.key.kind()).runs_pods() && selector.matches(labels)
        }
        (Some(Tie::Scales(target)), Some(Tie::Runs(_))) => *target == workload.key,
        _ => false,
    }
}

#[test]
fn services_that_share_a_label_are_kept_apart_and_still_found() {
    use serde_json::json;
    let template = |kind: &str, index: usize| {
        let labels = json!({"component": "server", "name": format!("app-{index}")});
        let metadata = json!({"name": format!("app-{index}"), "namespace": "shop", "uid": "1", "resourceVersion": "1", "creationTimestamp": "2030-01-01T00:00:00Z"});
        let spec = json!({"selector": labels, "template": {"metadata": {"labels": labels}}});
        Arc::new(Template::parse(&json!({"metadata": metadata, "spec": spec}).to_string(), kind, "v1").unwrap())
    };
    let (mut catalog, services) =
        (Catalog::default(), (0..50).map(|it| template(kind::SERVICE, it)).collect::<Vec<_>>());
    services.iter().for_each(|service| catalog.set(service, true));
    assert_eq!(catalog.shelves.values().map(BTreeSet::len).max(), Some(1));
    for (index, service) in services.iter().enumerate() {
        let found = catalog.tied_to(&template(kind::DEPLOYMENT, index));
        assert_eq!(found.iter().map(|it| &it.key).collect::<Vec<_>>(), [&service.key]);
    }
    services.iter().for_each(|service| catalog.set(service, false));
    assert!(catalog.shelves.is_empty());
}

//! Makes, edits and deletes the bindings of propagation policies, one hub object at a time.
//!
//! Only the deletion of an object removes it from members. One that no policy selects any more keeps its binding.

mod catalog;
mod policy;

pub use catalog::Catalog;
pub use policy::Propagation;

use super::{Binding, KindState};
use crate::{
    api::{Id, ObjectKey, ResourceBindingSpec, ResourceRef, Time},
    workload::{HubObject, Origin, Template, Tie, digest, kind},
};
use chrono::TimeDelta;
use std::sync::Arc;

/// A Service that is applied together with its workload may be seen first.
const GATHERING: TimeDelta = TimeDelta::seconds(3);
const HANDOVER_RECHECK: TimeDelta = TimeDelta::milliseconds(500);
/// The CRD's limit on `spec.resources`. A companion that exceeds it keeps its own binding.
const MAX_RESOURCES: usize = 256;

/// A namespace, and an object in it.
pub type Place = (Arc<str>, ObjectKey);

pub struct Scene<'a> {
    pub now: Time,
    pub catalog: &'a Catalog,
    /// Those that may select the object.
    pub policies: &'a dyn Fn(&Template) -> Vec<&'a Propagation>,
    /// The binding that a policy made for the object.
    pub made_for: &'a dyn Fn(&Place) -> Option<Arc<Binding>>,
    /// Whether this controller has made or edited the binding, and so has seen it with its template.
    pub was_written: &'a dyn Fn(&Binding) -> bool,
    pub binding_exists: &'a dyn Fn(&Id) -> bool,
    /// Whether a binding that no policy made lists the object.
    pub is_bound_by_hand: &'a dyn Fn(&Place) -> bool,
}

#[derive(Debug)]
pub enum Deed {
    Create(Id, Origin, Box<ResourceBindingSpec>),
    Update(Arc<Binding>, Origin, Box<ResourceBindingSpec>),
    /// With a key, only if a direct read shows that object to be gone: a watch can lag.
    Delete(Arc<Binding>, Option<ObjectKey>),
}

#[derive(Debug, Default)]
pub struct Review {
    pub deed: Option<Deed>,
    /// The policy that the object falls to.
    pub policy: Option<Id>,
    pub wake: Option<Time>,
}

impl Scene<'_> {
    pub fn review(&self, place: &Place) -> Review {
        let binding = (self.made_for)(place);
        if binding.as_ref().is_some_and(|binding| binding.deleting) {
            return Review::default();
        }
        let Some(template) = self.catalog.get(place) else {
            return binding
                .filter(|_| self.catalog.is_known_absent(place))
                .map_or_else(Review::default, |it| self.retire(it, place));
        };
        if template.is_generated {
            // Version 0.1.0 made bindings for these. Deleting one removes the hub's token from the members.
            return Review { deed: binding.map(|binding| Deed::Delete(binding, None)), ..Review::default() };
        }
        let policy = self.governor(template);
        let is_listed = |kind: &str| self.catalog.kinds.get(kind).is_some_and(|state| *state != KindState::Syncing);
        // Routes are tied to workloads through Services, whether or not the policy selects those.
        let is_syncing_services = self.catalog.kinds.get(kind::SERVICE) == Some(&KindState::Syncing);
        let is_read = |kind: &String| is_listed(kind) && !(kind::is_route(kind) && is_syncing_services);
        if policy.is_some_and(|policy| !policy.kinds.iter().all(is_read)) {
            return Review::default();
        }
        let review = match (binding, policy.filter(|policy| policy.is_valid())) {
            (Some(binding), Some(_)) if !self.stands_alone(template) => match self.has_moved_on(place, place) {
                true => Review { deed: Some(Deed::Delete(binding, None)), ..Review::default() },
                false => self.later(),
            },
            (Some(binding), policy) => self.edit(binding, template, policy),
            (None, Some(policy)) if self.stands_alone(template) => self.make(template, policy),
            (None, _) => Review::default(),
        };
        Review { policy: policy.map(|policy| policy.id.clone()), ..review }
    }

    fn later(&self) -> Review {
        Review { wake: Some(self.now + HANDOVER_RECHECK), ..Review::default() }
    }

    fn governor(&self, template: &Template) -> Option<&Propagation> {
        let (place, binding) = (template.place(), (self.made_for)(&template.place()));
        let holder = binding.as_ref().and_then(|binding| binding.origin.as_ref()).map(|origin| origin.policy.as_str());
        policy::governor(&(self.policies)(template), template, holder).filter(|_| !(self.is_bound_by_hand)(&place))
    }

    /// The workloads whose bindings the object joins, each with its policy.
    fn hosts(&self, companion: &Template) -> impl Iterator<Item = (&Arc<Template>, &Propagation)> {
        let workloads =
            if kind::is_companion(companion.key.kind()) { self.catalog.tied_to(companion) } else { Vec::new() };
        let workloads = workloads.into_iter().filter(|it| matches!(it.tie, Some(Tie::Runs(_))));
        let governed = workloads.filter_map(|workload| Some((workload, self.governor(workload)?)));
        governed.filter(|(workload, policy)| self.wanted(workload, policy).iter().any(|it| it.key == companion.key))
    }

    /// Whether the object needs a binding of its own.
    fn stands_alone(&self, template: &Template) -> bool {
        self.governor(template).is_some_and(|own| {
            template.is_namespace_wide() || self.hosts(template).all(|(_, policy)| policy.id != own.id)
        })
    }

    /// Whether the object has other bindings than the one that it leaves, and they all have it on record.
    /// Then members keep it, and a Service keeps its address.
    fn has_moved_on(&self, place: &Place, leaving: &Place) -> bool {
        let Some(template) = self.catalog.get(place) else { return false };
        let hosts = self.hosts(template).map(|(workload, _)| workload.place());
        let homes: Vec<_> =
            hosts.chain(self.stands_alone(template).then(|| place.clone())).filter(|home| home != leaving).collect();
        let has_it = |home: Arc<Binding>| {
            home.application.resources.contains(&place.1)
                && home.record.observed_generation == home.generation
                && home.record.active().all(|copy| copy.granted_replicas.is_none() || copy.objects.contains(&place.1))
        };
        !homes.is_empty() && homes.iter().all(|home| (self.made_for)(home).is_some_and(has_it))
    }

    /// For the binding of an object that has been deleted.
    fn retire(&self, binding: Arc<Binding>, place: &Place) -> Review {
        // A hub that is being restored may have the binding and not yet its template.
        if binding.record.template_seen_by != *binding.version.uid && !(self.was_written)(&binding) {
            return Review::default();
        }
        let is_in_transit = |key: &ObjectKey| {
            let other = (place.0.clone(), key.clone());
            self.catalog.get(&other).is_some_and(|it| self.governor(it).is_some()) && !self.has_moved_on(&other, place)
        };
        if binding.application.resources.iter().any(is_in_transit) {
            return self.later();
        }
        Review { deed: Some(Deed::Delete(binding, Some(place.1.clone()))), ..Review::default() }
    }

    /// The object first, then those that serve it.
    fn wanted<'s>(&'s self, template: &'s Template, policy: &'s Propagation) -> Vec<&'s Template> {
        if kind::is_companion(template.key.kind()) {
            return vec![template];
        }
        let is_selected =
            |it: &&Arc<Template>| policy.selector_for(it).is_some() && !(self.is_bound_by_hand)(&it.place());
        let mut companions: Vec<_> = self.catalog.list_direct_ties(template).into_iter().filter(is_selected).collect();
        for route in self.catalog.list_routes_to(template).into_iter().filter(is_selected) {
            // Without the Services of its other backends, a route reports `ResolvedRefs=False` wherever this workload
            // runs alone. An unusable one would make this binding invalid, and so disable its failover.
            let required = self.catalog.list_required(route).into_iter().filter(is_selected);
            companions.extend(required.filter(|it| matches!(it.content, Some(HubObject::Found(_)))).chain([route]));
        }
        companions.sort_by_key(|it| (kind::is_networking(it.key.kind()), &it.key));
        companions.dedup_by_key(|it| &it.key);
        [template].into_iter().chain(companions.into_iter().map(Arc::as_ref)).take(MAX_RESOURCES).collect()
    }

    fn make(&self, template: &Template, policy: &Propagation) -> Review {
        let due = template.created + GATHERING;
        if kind::is_companion(template.key.kind())
            && (self.now..self.now + GATHERING * 2).contains(&due)
            && due > self.now
        {
            return Review { wake: Some(due), ..Review::default() };
        }
        let id =
            names(&template.key).map(|name| Id::new(&template.namespace, &name)).find(|id| !(self.binding_exists)(id));
        let spec = ResourceBindingSpec {
            resources: self.wanted(template, policy).into_iter().map(reference).collect(),
            directives: policy.spec.directives.clone(),
            ..ResourceBindingSpec::default()
        };
        let origin = Origin { template: template.key.clone(), policy: policy.title.clone() };
        Review { deed: id.map(|id| Deed::Create(id, origin, Box::new(spec))), ..Review::default() }
    }

    /// With no policy, the binding only lets go of what has been deleted or has found another.
    fn edit(&self, binding: Arc<Binding>, template: &Template, policy: Option<&Propagation>) -> Review {
        let (application, place) = (&binding.application, template.place());
        let mut wanted = policy.map_or(vec![template], |policy| self.wanted(template, policy));
        let mut review = Review::default();
        for other in application.resources.iter().map(|key| (place.0.clone(), key.clone())) {
            match self.catalog.get(&other) {
                Some(present) if wanted.iter().any(|it| it.key == present.key) => {}
                Some(_) if self.has_moved_on(&other, &place) => {}
                Some(present) => {
                    review.wake = review.wake.or(self.governor(present).and(policy).and(self.later().wake));
                    wanted.push(present);
                }
                None if self.catalog.is_known_absent(&other) => {}
                None => return review,
            }
        }
        let Some(mut origin) = binding.origin.clone() else { return review };
        let directives = policy.map_or(&application.directives, |policy| &policy.spec.directives);
        let same_objects = wanted.len() == application.resources.len()
            && wanted.iter().all(|it| application.resources.contains(&it.key));
        if same_objects && *directives == application.directives && policy.is_none_or(|it| it.title == origin.policy) {
            return review;
        }
        origin.policy = policy.map_or(origin.policy, |policy| policy.title.clone());
        let spec = ResourceBindingSpec {
            manifests: Vec::new(),
            resources: wanted.into_iter().map(reference).collect(),
            replicas: application.replicas,
            reschedule_triggered_at: application.reschedule_triggered_at,
            directives: directives.clone(),
        };
        Review { deed: Some(Deed::Update(binding.clone(), origin, Box::new(spec))), ..review }
    }
}

fn reference(template: &Template) -> ResourceRef {
    let (kind, group) = kind::split(template.key.kind());
    let api_version = match &template.content {
        Some(HubObject::Found(manifest)) => manifest.api_version.clone(),
        _ => format!("{group}/v1").trim_start_matches('/').into(),
    };
    ResourceRef { api_version, kind: kind.into(), name: template.key.name().into() }
}

/// Whether a policy could have given `name` to the binding for `key`.
pub(super) fn is_binding_name(key: &ObjectKey, name: &str) -> bool {
    names(key).any(|it| it == name)
}

/// Karmada's name for the binding if that is a valid one, then one that no other object would get.
fn names(key: &ObjectKey) -> impl Iterator<Item = String> {
    let plain = format!("{}-{}", key.name(), kind::split(key.kind()).0.to_lowercase());
    let safe = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    let stem: String = plain.chars().map(safe).take(240).collect();
    let is_label =
        |part: &str| !part.is_empty() && part.trim_matches('-') == part && part.chars().map(safe).eq(part.chars());
    let valid = plain.len() <= 253 && plain.split('.').all(is_label);
    valid.then_some(plain).into_iter().chain([format!("{stem}-{}", &digest(&key.to_string())[..8])])
}

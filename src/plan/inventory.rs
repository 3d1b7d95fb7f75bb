//! One member's objects, indexed for the questions that plans ask.

use crate::{
    api::{Id, ObjectKey},
    workload::{
        Observed, Pod,
        claim::get_claim_prefix,
        kind::{self, Role},
    },
};
use rustc_hash::FxHashMap;
use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

#[derive(Clone, Default)]
pub struct Inventory(FxHashMap<Arc<str>, Holdings>);

/// The members on which an object, or any object of a binding, has been seen. It spares a plan a look at the rest.
#[derive(Default)]
pub struct Whereabouts(HashMap<(Arc<str>, ObjectKey), Vec<Arc<str>>>);

impl Whereabouts {
    /// No kind has this name.
    pub(super) fn key_of(binding: &str) -> ObjectKey {
        ObjectKey::new("", binding)
    }

    /// A member is listed once for each object.
    pub fn set(&mut self, member: &str, object: &Observed, present: bool) {
        for key in [object.key.clone()].into_iter().chain(object.owner().map(|binding| Self::key_of(binding))) {
            let place = (object.namespace.clone(), key);
            let members = self.0.entry(place.clone()).or_default();
            if present {
                members.push(member.into());
            } else if let Some(index) = members.iter().position(|it| **it == *member) {
                members.swap_remove(index);
            }
            if members.is_empty() {
                self.0.remove(&place);
            }
        }
    }

    pub(super) fn of(&self, namespace: &Arc<str>, key: ObjectKey) -> impl Iterator<Item = &str> + use<'_> {
        self.0.get(&(namespace.clone(), key)).into_iter().flatten().map(|member| &**member)
    }
}

/// The objects in one namespace.
#[derive(Clone)]
pub struct Holdings {
    objects: BTreeMap<ObjectKey, Arc<Observed>>,
    by_binding: Index<Arc<str>>,
    by_dependency: Index<ObjectKey>,
    by_scale_target: Index<ObjectKey>,
    /// Claims, by each of their owners, by their StatefulSet's prefix, and by the binding that their annotation names.
    claims: Index<ObjectKey>,
    /// Workloads, by the names and prefixes of the claims that they declare.
    by_declared_claim: Index<ObjectKey>,
    /// The objects of custom kinds, whose operators may make claims.
    custom_objects: BTreeSet<ObjectKey>,
}

#[derive(Clone)]
struct Index<K>(BTreeMap<K, BTreeSet<ObjectKey>>);

static EMPTY: Holdings = Holdings {
    objects: BTreeMap::new(),
    by_binding: Index(BTreeMap::new()),
    by_dependency: Index(BTreeMap::new()),
    by_scale_target: Index(BTreeMap::new()),
    claims: Index(BTreeMap::new()),
    by_declared_claim: Index(BTreeMap::new()),
    custom_objects: BTreeSet::new(),
};

impl<K: Ord + Clone> Index<K> {
    fn set(&mut self, entry: &K, key: &ObjectKey, present: bool) {
        let keys = self.0.entry(entry.clone()).or_default();
        if present {
            keys.insert(key.clone());
        } else if keys.remove(key) && keys.is_empty() {
            self.0.remove(entry);
        }
    }

    fn get<'a>(&'a self, entry: &K) -> impl Iterator<Item = &'a ObjectKey> + use<'a, K> {
        self.0.get(entry).into_iter().flatten()
    }
}

impl Inventory {
    pub fn namespace(&self, namespace: &str) -> &Holdings {
        self.0.get(namespace).unwrap_or(&EMPTY)
    }

    pub fn insert(&mut self, object: Arc<Observed>) {
        self.remove(&object.namespace, &object.key);
        let holdings = self.0.entry(object.namespace.clone()).or_insert_with(|| EMPTY.clone());
        holdings.index(&object, true);
        holdings.objects.insert(object.key.clone(), object);
    }

    pub fn remove(&mut self, namespace: &str, key: &ObjectKey) {
        let Some(holdings) = self.0.get_mut(namespace) else { return };
        if let Some(object) = holdings.objects.remove(key) {
            holdings.index(&object, false);
        }
        if holdings.objects.is_empty() {
            self.0.remove(namespace);
        }
    }

    /// The binding whose workload the pod belongs to.
    pub fn owner_of(&self, pod: &Pod) -> Option<Id> {
        let holdings = self.namespace(&pod.id.namespace);
        pod.workloads.iter().find_map(|key| holdings.get(key)?.owner()).map(|binding| pod.id.sibling(binding))
    }

    /// The bindings that have objects here.
    pub fn bindings(&self) -> impl Iterator<Item = Id> {
        self.0.iter().flat_map(|(namespace, holdings)| {
            holdings.by_binding.0.keys().map(|name| Id { namespace: namespace.clone(), name: name.clone() })
        })
    }
}

impl Holdings {
    pub fn empty() -> &'static Self {
        &EMPTY
    }

    fn index(&mut self, object: &Observed, present: bool) {
        if let Some(binding) = object.owner() {
            self.by_binding.set(binding, &object.key, present);
        }
        if let Some((target, _)) = &object.scales {
            self.by_scale_target.set(target, &object.key, present);
        }
        for dependency in &object.uses {
            self.by_dependency.set(dependency, &object.key, present);
        }
        for claim in &object.declared_claims {
            self.by_declared_claim.set(claim, &object.key, present);
        }
        if object.is_claim() {
            let binding = object.claim_of.as_deref().map(Whereabouts::key_of);
            for entry in object.owners.iter().chain(&get_claim_prefix(&object.key)).chain(&binding) {
                self.claims.set(entry, &object.key, present);
            }
        }
        if !present {
            self.custom_objects.remove(&object.key);
        } else if kind::role(object.key.kind()) == Role::Custom {
            self.custom_objects.insert(object.key.clone());
        }
    }

    pub fn get(&self, key: &ObjectKey) -> Option<&Observed> {
        self.objects.get(key).map(Arc::as_ref)
    }

    pub fn owned_by<'a>(&'a self, binding: &Arc<str>) -> impl Iterator<Item = &'a Observed> + use<'a> {
        self.by_binding.get(binding).filter_map(|key| self.get(key))
    }

    pub fn users_of<'a>(&'a self, dependency: &ObjectKey) -> impl Iterator<Item = &'a ObjectKey> + use<'a> {
        self.by_dependency.get(dependency)
    }

    pub fn has_claims(&self) -> bool {
        self.objects.range(ObjectKey::new(kind::CLAIM, "")..).next().is_some_and(|(_, object)| object.is_claim())
    }

    /// The claims that the object `key` owns, or that have `key` as their name or prefix.
    pub fn list_claims<'a>(&'a self, key: &ObjectKey) -> impl Iterator<Item = &'a Observed> + use<'a> {
        let named = self.get(key).filter(|object| object.is_claim());
        self.claims.get(key).filter_map(|claim| self.get(claim)).chain(named)
    }

    /// The claims that a removed copy of `binding` left behind with its annotation.
    pub fn list_annotated_claims<'a>(&'a self, binding: &str) -> impl Iterator<Item = &'a Observed> + use<'a> {
        self.list_claims(&Whereabouts::key_of(binding))
    }

    pub fn list_custom_kind_bindings(&self) -> impl Iterator<Item = &Arc<str>> {
        self.custom_objects.iter().filter_map(|key| self.get(key)?.owner())
    }

    /// The binding that the pod belongs to, if no workload made by an operator stands between them.
    pub fn find_direct_owner(&self, pod: &Pod) -> Option<&Arc<str>> {
        pod.workloads.iter().chain(&pod.custom_owner).find_map(|key| self.get(key)?.owner())
    }

    /// The bindings that declare or own `claim`. If there are none, those whose operators may have made it.
    pub fn list_possible_claim_users(&self, claim: &Observed) -> Vec<&Arc<str>> {
        let names = [Some(claim.key.clone()), get_claim_prefix(&claim.key)];
        let declaring = names.iter().flatten().flat_map(|name| self.by_declared_claim.get(name));

        let bindings: Vec<_> = declaring.chain(&claim.owners).filter_map(|key| self.get(key)?.owner()).collect();
        if bindings.is_empty() { self.list_custom_kind_bindings().collect() } else { bindings }
    }

    /// The maximum of the HPA that targets the workload, whoever made it.
    pub fn autoscaler_limit(&self, workload: &ObjectKey) -> Option<i32> {
        self.by_scale_target.get(workload).filter_map(|key| Some(self.get(key)?.scales.as_ref()?.1)).min()
    }
}

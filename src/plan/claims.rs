//! Which bindings need each shared object on each member, and with what content.

use super::Binding;
use crate::{
    api::ObjectKey,
    workload::{Bundle, kind},
};
use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

type Place = (String, Arc<str>, ObjectKey);
type Claimants = BTreeMap<Option<String>, BTreeSet<Arc<str>>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    place: Place,
    binding: Arc<str>,
    /// Absent if any content will do.
    digest: Option<String>,
    /// A policy made the binding for this very object.
    principal: bool,
    /// If present, the binding does not hold the object, and the claim only describes its part in a handover.
    handover: Option<Handover>,
}

/// A binding's part in passing a companion from the binding that a policy made for it to those of workloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Handover {
    /// A policy made the binding for the object. This lasts while the binding is being deleted.
    Source,
    /// The binding lists the object, but its copy on the member has not recorded it. An evicting copy never does.
    Recipient,
}

impl Claim {
    /// A copy gives up its claims before it looks at the others', so of two that leave together one removes the object.
    pub fn all_of(binding: &Binding, bundle: Option<&Bundle>) -> Vec<Self> {
        let record = &binding.record;
        let mut claims = Self::list_handovers(binding);
        for copy in record.clusters.iter().filter(|_| !binding.deleting) {
            let in_removal = || record.open_moves().any(|it| it.from == copy.name && it.steps.removal_at.is_some());
            let bundle = bundle.filter(|_| copy.is_active()).map(|bundle| bundle.on(&copy.name));
            for key in copy.objects.iter().filter(|key| !binding.role_of(key).is_owned()) {
                if bundle.map_or(copy.is_active() || !in_removal(), |bundle| bundle.holds(key)) {
                    let manifest = bundle.and_then(|bundle| bundle.manifests.iter().find(|it| it.key == *key));
                    claims.push(Self {
                        place: (copy.name.clone(), binding.id.namespace.clone(), key.clone()),
                        binding: binding.id.name.clone(),
                        principal: manifest.is_some() && binding.is_made_for(key),
                        digest: manifest.map(|manifest| manifest.digest.clone()),
                        handover: None,
                    });
                }
            }
        }
        claims
    }

    fn list_handovers(binding: &Binding) -> Vec<Self> {
        let (record, mut claims) = (&binding.record, Vec::new());
        let resources = binding.application.resources.iter().filter(|_| binding.origin.is_some());
        for key in resources.filter(|key| kind::is_companion(key.kind())) {
            for copy in &record.clusters {
                let is_in_removal =
                    || record.open_moves().any(|it| it.from == copy.name && it.steps.removal_at.is_some());
                let may_serve =
                    !binding.deleting && copy.granted_replicas.is_some() && (copy.is_active() || !is_in_removal());
                let handover = match binding.is_made_for(key) {
                    true => Handover::Source,
                    false if may_serve && !copy.objects.contains(key) => Handover::Recipient,
                    false => continue,
                };
                claims.push(Self {
                    place: (copy.name.clone(), binding.id.namespace.clone(), key.clone()),
                    binding: binding.id.name.clone(),
                    digest: None,
                    principal: false,
                    handover: Some(handover),
                });
            }
        }
        claims
    }
}

#[derive(Default)]
pub struct Claims {
    by_place: HashMap<Place, Claimants>,
    principals: HashSet<Place>,
    handovers: HashMap<Place, BTreeSet<(Handover, Arc<str>)>>,
}

impl Claims {
    /// Returns the bindings for which an agreement or a dispute may have begun or ended.
    pub fn replace(&mut self, old: &[Claim], new: &[Claim]) -> Vec<Arc<str>> {
        let mut affected = Vec::new();
        let dropped = old.iter().filter(|claim| !new.contains(claim)).map(|claim| (claim, false));
        for (claim, present) in
            new.iter().filter(|claim| !old.contains(claim)).map(|claim| (claim, true)).chain(dropped)
        {
            if let Some(handover) = claim.handover {
                let parties = self.handovers.entry(claim.place.clone()).or_default();
                let party = (handover, claim.binding.clone());
                _ = if present { parties.insert(party) } else { parties.remove(&party) };
                if parties.is_empty() {
                    self.handovers.remove(&claim.place);
                }
                continue;
            }
            let claimants = self.by_place.entry(claim.place.clone()).or_default();
            let contents = claimants.len();
            let bindings = claimants.entry(claim.digest.clone()).or_default();
            if present {
                bindings.insert(claim.binding.clone());
            } else if bindings.remove(&claim.binding) && bindings.is_empty() {
                claimants.remove(&claim.digest);
            }
            if claim.digest.is_some() && claimants.len() != contents {
                affected.extend(claimants.values().flatten().cloned());
            }
            if claimants.is_empty() {
                self.by_place.remove(&claim.place);
            }
        }
        old.iter().filter(|claim| claim.principal).for_each(|claim| _ = self.principals.remove(&claim.place));
        self.principals.extend(new.iter().filter(|claim| claim.principal).map(|claim| claim.place.clone()));
        affected
    }

    pub(super) fn has_principal(&self, member: &str, binding: &Binding, key: &ObjectKey) -> bool {
        self.principals.contains(&(member.into(), binding.id.namespace.clone(), key.clone()))
    }

    /// The bindings other than `binding` whose part in the handover of `key` on `member` is `handover`.
    pub(super) fn list_handover_bindings(
        &self,
        member: &str,
        binding: &Binding,
        key: &ObjectKey,
        handover: Handover,
    ) -> Vec<&str> {
        let parties = self.handovers.get(&(member.into(), binding.id.namespace.clone(), key.clone()));
        let others = parties.into_iter().flatten().filter(|(part, name)| *part == handover && *name != binding.id.name);
        others.map(|(_, name)| &**name).collect()
    }

    pub fn claimants(&self, member: &str, namespace: &Arc<str>, key: &ObjectKey) -> impl Iterator<Item = &Arc<str>> {
        self.by_place
            .get(&(member.into(), namespace.clone(), key.clone()))
            .into_iter()
            .flat_map(Claimants::values)
            .flatten()
    }

    /// For each content that other bindings want, one of those bindings.
    pub(super) fn rivals(&self, member: &str, binding: &Binding, key: &ObjectKey) -> Vec<(Option<&str>, &str)> {
        let claimants = self.by_place.get(&(member.into(), binding.id.namespace.clone(), key.clone()));
        (claimants.into_iter().flatten())
            .filter_map(|(digest, names)| {
                Some((digest.as_deref(), &**names.iter().find(|it| **it != binding.id.name)?))
            })
            .collect()
    }
}

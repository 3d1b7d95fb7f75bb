//! Which policy an object falls to.

use super::{Catalog, Deed};
use crate::{
    api::{
        Id, ObjectKey, Preemption, PropagationPolicy, PropagationPolicySpec, PropagationStatus, ResourceSelector,
        Scope, Time, Verdict, Version, is_reserved,
    },
    plan::{DecodeError, KindState},
    workload::{Application, Template},
};
use std::{cmp::Reverse, sync::Arc};

/// A propagation policy of either scope.
#[derive(Clone, Debug)]
pub struct Propagation {
    pub id: Id,
    pub version: Version,
    pub generation: i64,
    pub spec: Arc<PropagationPolicySpec>,
    pub status: PropagationStatus,
    pub decode_error: Option<Arc<DecodeError>>,
    /// As `Kind/name`.
    pub title: String,
    /// The kind of each selector.
    pub kinds: Vec<String>,
    /// Why it changes no binding.
    flaw: Option<String>,
}

impl Propagation {
    pub fn new(
        id: Id,
        version: Version,
        generation: i64,
        spec: PropagationPolicySpec,
        status: PropagationStatus,
        decode_error: Option<Arc<DecodeError>>,
    ) -> Self {
        let strays = |it: &ResourceSelector| {
            !id.namespace.is_empty() && it.namespace.as_ref().is_some_and(|it| **it != *id.namespace)
        };
        let flaw = match spec.resource_selectors.iter().position(strays) {
            _ if is_reserved(&id.namespace) => Some(format!("{} is a system namespace", id.namespace)),
            Some(index) => {
                Some(format!("spec.resourceSelectors[{index}]: a PropagationPolicy selects only in its own namespace"))
            }
            None => Application::flaw_in(&spec.directives),
        };
        Self {
            title: format!("{}/{}", Scope::of(&id.namespace).resource::<PropagationPolicy>().kind, id.name),
            kinds: spec
                .resource_selectors
                .iter()
                .map(|it| ObjectKey::of(&it.api_version, &it.kind, "").kind().into())
                .collect(),
            spec: Arc::new(spec),
            id,
            version,
            generation,
            status,
            decode_error,
            flaw,
        }
    }

    pub(super) fn is_valid(&self) -> bool {
        self.flaw.is_none() && self.decode_error.is_none()
    }

    /// Its most exact selector that matches: by name, then by labels, then by kind alone.
    pub(super) fn selector_for(&self, template: &Template) -> Option<(u8, &ResourceSelector)> {
        let in_scope = !template.is_exempt && (self.id.namespace.is_empty() || self.id.namespace == template.namespace);
        let selectors = self.spec.resource_selectors.iter().zip(&self.kinds).filter(|(selector, kind)| {
            in_scope
                && *kind == template.key.kind()
                && selector.namespace.as_ref().is_none_or(|it| **it == *template.namespace)
        });
        let matches = selectors.filter_map(|(selector, _)| match (&selector.name, &selector.label_selector) {
            (Some(name), _) => (name == template.key.name()).then_some((3, selector)),
            (None, Some(labels)) => labels.matches(&template.labels).then_some((2, selector)),
            (None, None) => Some((1, selector)),
        });
        matches.max_by_key(|(exactness, _)| *exactness)
    }

    fn standing(&self) -> (bool, i32) {
        (!self.id.namespace.is_empty(), self.spec.priority)
    }

    /// Nothing while the objects are still being read.
    pub fn report(
        &self,
        catalog: &Catalog,
        bindings: i32,
        trouble: Option<&String>,
        now: Time,
    ) -> Option<PropagationStatus> {
        if let Some(error) = &self.decode_error {
            let conditions = error.build_conditions(&["Ready"], &self.status.conditions, self.generation, now);
            return Some(PropagationStatus { conditions, ..self.status.clone() });
        }
        let mut unwatched = None;
        for kind in self.kinds.iter().filter(|_| self.is_valid()) {
            match catalog.kinds.get(kind)? {
                KindState::Syncing => return None,
                KindState::Unavailable(why) => {
                    unwatched = Some(format!("the hub's {kind} objects cannot be watched: {why}"))
                }
                KindState::Synced => {}
            }
        }
        let verdict = match (&self.flaw, unwatched, trouble) {
            (Some(flaw), ..) => Verdict::no("Invalid", format!("its bindings are left as they are: {flaw}")),
            (_, Some(why), _) => Verdict::no("KindUnavailable", why),
            (.., Some(why)) => Verdict::no("Refused", why),
            _ if bindings == 0 => {
                Verdict::yes("NothingSelected", "it selects no object that another policy or binding does not have")
            }
            _ => Verdict::yes("Bound", "every object that falls to it has its binding"),
        };
        let conditions = vec![verdict.dated("Ready", &self.status.conditions, self.generation, now)];
        Some(PropagationStatus { observed_generation: self.generation, conditions, bindings })
    }
}

impl Deed {
    /// Whether it edits or deletes a binding that cannot be decoded, or whose policy cannot. Either may hold
    /// `preserveResourcesOnDeletion`, and an edit would store the incomplete snapshot.
    pub fn depends_on_undecodable<'p>(&self, get_policy: impl Fn(&Id) -> Option<&'p Propagation>) -> bool {
        let (Self::Update(binding, ..) | Self::Delete(binding, _)) = self else { return false };
        let policy = binding.origin.as_ref().and_then(|origin| {
            let (kind, name) = origin.policy.split_once('/')?;
            get_policy(&if kind.starts_with("Cluster") { Id::new("", name) } else { binding.id.sibling(name) })
        });
        binding.decode_error.is_some() || policy.is_some_and(|policy| policy.decode_error.is_some())
    }
}

/// As in Karmada, the policy that has an object keeps it while it selects it, unless another preempts it.
pub(super) fn governor<'p>(
    policies: &[&'p Propagation],
    template: &Template,
    holder: Option<&str>,
) -> Option<&'p Propagation> {
    let selecting = || policies.iter().filter_map(|policy| Some((*policy, policy.selector_for(template)?.0)));
    let holder = selecting().map(|(policy, _)| policy).find(|policy| Some(policy.title.as_str()) == holder);
    let may_take = |policy: &Propagation| {
        policy.is_valid()
            && holder.is_none_or(|holder| {
                policy.spec.preemption == Some(Preemption::Always) && policy.standing() > holder.standing()
            })
    };
    let rivals = selecting().filter(|(policy, _)| may_take(policy));
    let best = rivals.max_by_key(|(policy, exactness)| (policy.standing(), *exactness, Reverse(&policy.id.name)));
    best.map(|(policy, _)| policy).or(holder)
}

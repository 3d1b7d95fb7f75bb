//! PropagationPolicy and its cluster twin.

use super::{
    directives,
    input::{Identity, Object, Outcome},
    metadata,
    output::{Imported, Spec},
    selector::{self, Selector},
};
use crate::{
    api::{self, PropagationPolicySpec},
    workload::kind,
};
use anyhow::Result;

const JOINERS: [&str; 3] = [kind::SERVICE, kind::AUTOSCALER, "PodDisruptionBudget.policy"];

pub fn convert(source: &Object) -> Result<Outcome<Imported<'_>>> {
    let (metadata, mut spec) = source.open()?;
    let marks = metadata::convert(metadata)?;
    let (selectors, home) = selector::list(&mut spec, &source.identity, Selector::convert)?;
    if selectors.is_empty() {
        return Err(spec.missing("resourceSelectors"));
    }
    let mut selectors: Vec<_> = selectors.into_iter().flatten().collect();
    for selector in selectors.extract_if(.., |it| it.namespace.name().is_some_and(api::is_reserved)) {
        source.notes.dropped(&selector.path, "Lifeboat places nothing in system namespaces");
    }
    if selectors.is_empty() {
        let why = "each of spec.resourceSelectors is malformed, or is for a system namespace or someone else's";
        return Ok(Outcome::Skipped(why.into()));
    }
    for selector in selectors.iter().filter(|it| JOINERS.contains(&it.qualified_kind().as_str())) {
        source.notes.changed(&selector.path, "it joins the binding of its workload, if it has one, and moves with it");
    }

    let mut directives = directives::convert(&mut spec, &selectors)?;
    if spec.or_default("association")? && !directives.propagate_deps {
        directives.propagate_deps = true;
        spec.changed("association", "it becomes propagateDeps: true, although current Karmada ignores it");
    }
    spec.refuse("activationPreference", "an edit of the policy reaches its bindings at once");
    spec.refuse("dependentOverrides", "overrides are part of the policy; those in the input are folded in");

    let identity = Identity { namespace: home.name().unwrap_or_default().into(), ..source.identity.clone() };
    let spec = Spec::Policy(PropagationPolicySpec {
        resource_selectors: selectors.iter().map(|selector| selector.for_policy(&identity)).collect(),
        priority: spec.or_default("priority")?,
        preemption: spec.take("preemption")?,
        directives,
    });
    Ok(Outcome::Converted(Imported { source, identity, marks, selectors, spec }))
}

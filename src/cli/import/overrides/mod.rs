//! Lifeboat has no override policies. Each is read into rules of [`steps`], matched against what every imported
//! object places ([`reach`]), and written into that object's `spec.overrides`.

mod index;
mod policy;
mod reach;
mod render;
mod steps;

use super::{input::Templates, output::Imported};
use crate::workload::kind;
use index::Index;
use policy::OverridePolicy;
pub use policy::read;
use reach::Reach;

pub fn fold(policies: &[OverridePolicy], templates: &Templates, imported: &mut [Imported]) {
    let index = Index::new(policies);
    let mut reached = vec![Vec::new(); policies.len()];
    let any_dependencies = imported.iter().any(|target| target.directives().propagate_deps);
    for target in imported {
        let mut scopes = Vec::new();
        for at in index.near(&target.selectors) {
            let mut reach = Reach { policy: &policies[at], target, templates, used: &mut reached[at] };
            scopes.extend(reach.scopes().into_iter().map(|scope| (&policies[at], scope)));
        }
        // Karmada applies cluster policies first, then those that select less exactly, then by name.
        scopes.sort_by_key(|(policy, scope)| {
            (!policy.source.identity.is_twin(), scope.tier, &policy.source.identity.name)
        });
        let overrides = scopes.iter().flat_map(|(policy, scope)| render::overrides(policy, scope, target, templates));
        target.directives_mut().overrides = overrides.collect();
    }
    for (policy, used) in policies.iter().zip(reached) {
        for (at, selector) in policy.selectors.iter().enumerate() {
            if selector.kind == kind::SECRET {
                policy.source.notes.dropped(&selector.path, "Lifeboat never overrides a Secret");
            } else if !used.contains(&at) {
                policy.source.notes.dropped(&selector.path, "no policy or binding in the input places what it selects");
            }
            if any_dependencies && ["", kind::CONFIG_MAP, kind::SERVICE_ACCOUNT].contains(&selector.kind.as_str()) {
                policy
                    .source
                    .notes
                    .changed(&selector.path, "objects that only propagateDeps brings are not overridden");
            }
        }
    }
}

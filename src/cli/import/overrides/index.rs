//! Finds the override policies that may concern a selector, without comparing every pair.

use super::OverridePolicy;
use crate::cli::import::selector::Selector;
use std::collections::{BTreeSet, HashMap};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key<'a> {
    Exactly(&'a str),
    /// The override policy leaves it open.
    Open,
    /// Every override policy is filed here too, for a selector that leaves it open.
    All,
}

/// By kind, namespace and name.
pub struct Index<'a>(HashMap<(&'a str, Key<'a>, Key<'a>), Vec<usize>>);

impl<'a> Index<'a> {
    pub fn new(policies: &'a [OverridePolicy]) -> Self {
        let filed = |part: Option<&'a str>| [part.map_or(Key::Open, Key::Exactly), Key::All];
        let mut index = HashMap::<_, Vec<_>>::new();
        for (at, policy) in policies.iter().enumerate() {
            for selector in &policy.selectors {
                for namespace in filed(selector.namespace.name()) {
                    for name in filed(selector.name.as_deref()) {
                        index.entry((selector.kind.as_str(), namespace, name)).or_default().push(at);
                    }
                }
            }
        }
        Self(index)
    }

    pub fn near(&self, selectors: &[Selector]) -> BTreeSet<usize> {
        let mut found = BTreeSet::new();
        for selector in selectors {
            for kind in [selector.kind.as_str(), ""] {
                for namespace in sought(selector.namespace.name()) {
                    for name in sought(selector.name.as_deref()) {
                        found.extend(self.0.get(&(kind, namespace, name)).into_iter().flatten());
                    }
                }
            }
        }
        found
    }
}

fn sought(part: Option<&str>) -> [Key<'_>; 2] {
    [part.map_or(Key::All, Key::Exactly), Key::Open]
}

//! OverridePolicy and its cluster twin. An unknown field might narrow what an override applies to,
//! so whatever holds one is left out whole.

use super::steps::{self, Step};
use crate::api::ClusterAffinity;
use crate::cli::import::{
    fields::Fields,
    input::{Object, Outcome},
    metadata, placement,
    selector::{self, Selector},
};
use anyhow::Result;

pub const MIGHT_NARROW: &str = "it holds an unknown field, which might narrow what it applies to";

pub struct OverridePolicy<'a> {
    pub source: &'a Object,
    /// An empty kind stands for every kind.
    pub selectors: Vec<Selector>,
    pub rules: Vec<Rule>,
}

pub struct Rule {
    pub members: Option<ClusterAffinity>,
    pub steps: Vec<Step>,
}

pub fn read(source: &Object) -> Result<Outcome<OverridePolicy<'_>>> {
    let (metadata, mut spec) = source.open()?;
    let marks = metadata::convert(metadata)?;
    for (path, marks) in [("metadata.labels", marks.labels), ("metadata.annotations", marks.annotations)] {
        if !marks.is_empty() {
            source.notes.dropped(path, "an override policy does not become an object of its own");
        }
    }
    let (mut selectors, namespace) = selector::list(&mut spec, &source.identity, |fields, home| {
        let (selector, understood) = fields.strictly(|fields| Selector::convert(fields, home))?;
        Ok(if_understood(fields, understood, selector).flatten())
    })?;
    if selectors.is_empty() {
        let (path, any) = (spec.path_of("resourceSelectors"), String::new);
        selectors.push(Some(Selector { path, api_version: any(), kind: any(), namespace, name: None, labels: None }));
    }

    let mut rules = spec.each("overrideRules", |fields| {
        let (rule, understood) = rule(fields)?;
        Ok(if_understood(fields, understood, rule))
    })?;
    if rules.is_empty() {
        let (rule, understood) = rule(&mut spec)?;
        if !understood {
            source.notes.dropped("spec.overriders", "spec.targetCluster has an unknown field, which might narrow it");
        }
        rules.push(understood.then_some(rule));
    } else {
        for key in ["targetCluster", "overriders"] {
            spec.refuse(key, "Karmada ignores it next to overrideRules");
        }
    }
    if let Some(unknown) = spec.leftover() {
        return Ok(Outcome::Skipped(format!("{unknown} is unknown, and might narrow what the policy applies to")));
    }
    let (selectors, rules) = (selectors.into_iter().flatten().collect(), rules.into_iter().flatten().collect());
    Ok(Outcome::Converted(OverridePolicy { source, selectors, rules }))
}

/// The rule, and whether its members were understood.
fn rule(fields: &mut Fields) -> Result<(Rule, bool)> {
    let (members, understood) = fields.strictly(|fields| fields.map("targetCluster", placement::affinity))?;
    Ok((Rule { members, steps: steps::read(&mut fields.child_or_empty("overriders")?)? }, understood))
}

fn if_understood<T>(fields: &Fields, understood: bool, converted: T) -> Option<T> {
    let understood = understood && fields.leftover().is_none();
    if !understood {
        fields.notes.dropped(fields.path(), MIGHT_NARROW);
    }
    understood.then_some(converted)
}

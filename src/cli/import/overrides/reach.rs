//! Which of the objects that a policy or binding places an override policy selects, in terms of kind and name alone.
//! A scope is given only if every object in it is selected.

use super::OverridePolicy;
use crate::cli::import::{
    input::{Identity, Template, Templates},
    output::Imported,
    selector::{Namespace, Selector},
};
use crate::{api::LabelSelector, workload::kind};
use std::collections::BTreeSet;

/// How exactly an object is selected. Karmada applies the more exact policy later.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Kind,
    Labels,
    Name,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Selects {
    Nothing,
    Perhaps,
    All(Tier),
}

pub struct Scope {
    pub kind: String,
    pub name: Option<String>,
    pub tier: Tier,
}

pub struct Reach<'a> {
    pub policy: &'a OverridePolicy<'a>,
    pub target: &'a Imported<'a>,
    pub templates: &'a Templates,
    /// Those of the policy's selectors that concern some target.
    pub used: &'a mut Vec<usize>,
}

impl<'a> Reach<'a> {
    pub fn scopes(&mut self) -> Vec<Scope> {
        let kinds: BTreeSet<_> = self.target.selectors.iter().map(|it| it.kind.as_str()).collect();
        kinds.into_iter().flat_map(|kind| self.of_kind(kind)).collect()
    }

    fn of_kind(&mut self, kind: &str) -> Vec<Scope> {
        let placed: Vec<_> = self.target.selectors.iter().filter(|it| it.kind == kind).collect();
        let scope = |name: Option<&str>, tier| Scope { kind: kind.into(), name: name.map(String::from), tier };
        let verdicts: Vec<_> = placed.iter().map(|it| self.verdict(it, it.name.as_deref())).collect();
        let (least, most) = (verdicts.iter().min().copied(), verdicts.iter().max().copied());
        if kind == kind::SECRET {
            if most > Some(Selects::Nothing) {
                self.policy.source.notes.dropped("spec.resourceSelectors", "Lifeboat never overrides a Secret");
            }
            return Vec::new();
        }

        let is_open = placed.iter().any(|it| it.name.is_none());
        let mut names: BTreeSet<_> = placed.iter().filter_map(|it| it.name.as_deref()).collect();
        if is_open {
            names.extend(self.policy.selectors.iter().filter(|it| it.kind == kind).filter_map(|it| it.name.as_deref()));
        }
        if let Some(Selects::All(tier)) = least
            && (is_open || most == Some(Selects::All(Tier::Kind)))
        {
            if names.into_iter().any(|name| self.for_name(&placed, name) > Selects::All(tier)) {
                let how =
                    format!("in {}, its rules take one place in the order for every {kind}", self.target.identity);
                self.policy.source.notes.changed("spec.resourceSelectors", how);
            }
            return vec![scope(None, tier)];
        }

        for (selector, verdict) in placed.iter().zip(verdicts).filter(|(it, _)| it.name.is_none()) {
            if verdict != Selects::Nothing {
                names.extend(self.known_names(selector));
                self.left_out(&format!("each {kind} that the input does not name"));
            }
        }
        let mut scopes = Vec::new();
        for name in names {
            match self.for_name(&placed, name) {
                Selects::All(tier) => scopes.push(scope(Some(name), tier)),
                Selects::Perhaps => self.left_out(&format!("{kind} {name}")),
                Selects::Nothing => {}
            }
        }
        scopes
    }

    fn left_out(&self, objects: &str) {
        let why = format!(
            "for {objects} in {}: an override selects by kind and name only, \
             and the input does not settle whether labels and namespace match",
            self.target.identity
        );
        self.policy.source.notes.dropped("spec.resourceSelectors", why);
    }

    /// The templates in the input that a selector picks.
    fn known_names(&self, placed: &Selector) -> Vec<&'a str> {
        let Some(first) = identity(placed, "") else { return Vec::new() };
        let near = self.templates.range(&first..);
        near.take_while(|(it, _)| (&it.kind, &it.namespace) == (&first.kind, &first.namespace))
            .filter(|(_, template)| placed.labels.as_ref().is_none_or(|labels| labels.matches(&template.labels)))
            .map(|(it, _)| it.name.as_str())
            .collect()
    }

    /// A cluster policy may place objects of one name from several namespaces, and all must agree.
    fn for_name(&mut self, placed: &[&Selector], name: &str) -> Selects {
        let placing = placed.iter().filter(|it| it.name.as_ref().is_none_or(|own| own == name));
        let verdicts: BTreeSet<_> = placing.map(|it| self.verdict(it, Some(name))).collect();
        match verdicts.first() {
            Some(Selects::Nothing) if verdicts.len() > 1 => Selects::Perhaps,
            least => least.copied().unwrap_or(Selects::Nothing),
        }
    }

    fn verdict(&mut self, placed: &Selector, name: Option<&str>) -> Selects {
        let mut best = Selects::Nothing;
        for (at, own) in self.policy.selectors.iter().enumerate() {
            let verdict = self.compare(own, placed, name);
            if verdict != Selects::Nothing && !self.used.contains(&at) {
                self.used.push(at);
            }
            best = best.max(verdict);
        }
        best
    }

    fn compare(&self, own: &Selector, placed: &Selector, name: Option<&str>) -> Selects {
        if !own.kind.is_empty() && (&own.api_version, &own.kind) != (&placed.api_version, &placed.kind) {
            return Selects::Nothing;
        }
        let at_most = match (&own.namespace, &placed.namespace) {
            (own, placed) if *own == Namespace::Any || own == placed => Selects::All(Tier::Name),
            (_, Namespace::None) | (Namespace::Named(_), Namespace::Named(_)) => return Selects::Nothing,
            _ => Selects::Perhaps,
        };
        at_most.min(match (own.name.as_deref(), &own.labels) {
            (Some(own), _) if Some(own) == name => Selects::All(Tier::Name),
            (Some(_), _) => Selects::Nothing,
            (None, None) => Selects::All(Tier::Kind),
            (None, Some(wanted)) => self.by_labels(own, wanted, placed, name),
        })
    }

    fn by_labels(&self, own: &Selector, wanted: &LabelSelector, placed: &Selector, name: Option<&str>) -> Selects {
        let given = placed.labels.clone().unwrap_or_default();
        let agree = || wanted.match_labels.iter().map(|(key, value)| given.match_labels.get(key).map(|it| it == value));
        if agree().all(|it| it == Some(true))
            && wanted.match_expressions.iter().all(|it| given.match_expressions.contains(it))
        {
            return Selects::All(Tier::Labels);
        }
        if agree().any(|it| it == Some(false)) {
            return Selects::Nothing;
        }
        match name.and_then(|name| template(self.templates, placed, name)) {
            Some(template) if wanted.matches(&template.labels) => {
                let how = "it is resolved to names from the templates in the input, and no longer follows their labels";
                self.policy.source.notes.changed(&format!("{}.labelSelector", own.path), how);
                Selects::All(Tier::Labels)
            }
            Some(_) => Selects::Nothing,
            None => Selects::Perhaps,
        }
    }
}

/// The one object of this name that the selector can mean, if the input has it.
pub fn template<'a>(templates: &'a Templates, placed: &Selector, name: &str) -> Option<&'a Template> {
    templates.get(&identity(placed, name)?).filter(|template| template.api_version == placed.api_version)
}

fn identity(placed: &Selector, name: &str) -> Option<Identity> {
    let namespace = placed.namespace.name().unwrap_or_default();
    (placed.namespace != Namespace::Any).then(|| Identity::new(&placed.kind, namespace, name))
}

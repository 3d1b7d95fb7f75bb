//! Names on the command line, and what to say when the hub has no such thing.

use crate::{
    api::Id,
    hub::View,
    plan::{Binding, Registration},
    workload::{is_label_value, is_name},
};
use anyhow::{Result, anyhow};

/// It goes into URLs and selectors.
pub fn object(text: &str) -> Result<String, &'static str> {
    let valid = is_name(text) && !text.contains(|c: char| c.is_ascii_uppercase() || "_:".contains(c));
    (valid && text.ends_with(|c: char| c.is_ascii_alphanumeric()))
        .then(|| text.into())
        .ok_or("a name has at most 253 of a-z, 0-9, '-' and '.', with a letter or digit at each end")
}

pub fn namespace(text: &str) -> Result<String, &'static str> {
    object(text)
        .ok()
        .filter(|name| is_label_value(name) && !name.contains('.'))
        .ok_or("a namespace has at most 63 of a-z, 0-9 and '-'")
}

/// `NAME`, `NAMESPACE/NAME`, or `/NAME` for a ClusterResourceBinding.
#[derive(Clone)]
pub struct Address {
    namespace: Option<String>,
    name: String,
}

impl std::str::FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match text.split_once('/') {
            None => Self { namespace: None, name: object(text)? },
            Some(("", name)) => Self { namespace: Some(String::new()), name: object(name)? },
            Some((place, name)) => Self { namespace: Some(namespace(place)?), name: object(name)? },
        })
    }
}

impl Address {
    pub fn id(&self, home: &str) -> Id {
        Id::new(self.namespace.as_deref().unwrap_or(home), &self.name)
    }
}

/// As an [`Address`], so that what one command prints can be given to the next.
pub fn label(id: &Id) -> String {
    format!("{}/{}", id.namespace, id.name)
}

pub fn member<'a>(view: &'a View, name: &str) -> Result<&'a Registration> {
    view.member(name).ok_or_else(|| match some_of(view.members.items.values().map(|member| &member.name)) {
        None => anyhow!("there is no member {name}, nor any other: add it with `lifeboat join`"),
        Some(names) => anyhow!("there is no member {name}; the members are {names}"),
    })
}

/// `view` holds the bindings of its namespace.
pub fn no_binding<'a>(known: impl Iterator<Item = &'a Binding>, id: &Id) -> anyhow::Error {
    let neighbours = known.filter(|binding| binding.id.namespace == id.namespace);
    let others = some_of(neighbours.map(|binding| &binding.id.name)).unwrap_or("none".into());
    match &*id.namespace {
        "" => anyhow!("there is no ClusterResourceBinding {}; the hub has {others}", id.name),
        place => anyhow!(
            "there is no binding {} in the namespace {place}, which has {others}; name another namespace with -n",
            id.name
        ),
    }
}

/// A list that stays short in a fleet of any size.
pub fn some_of<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> Option<String> {
    Some(crate::plan::listed(names, ", ")).filter(|list| !list.is_empty())
}

//! Drift, read from `managedFields`. Whoever changes or removes a field that Lifeboat applied takes it out of
//! Lifeboat's field set, while defaults and admission plug-ins do not. So no values need to be kept or compared.

use serde_json::{Map, Value};
use std::hash::{DefaultHasher, Hash, Hasher};

/// The `fieldsV1` of Lifeboat's apply.
#[derive(Clone, Debug)]
pub struct Fields {
    text: Box<str>,
    pub(super) hash: u64,
}

impl Fields {
    pub(super) fn new(text: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        text.hash(&mut hasher);
        Self { text: text.into(), hash: hasher.finish() }
    }

    /// Whether Lifeboat still owns every field of `object`.
    pub(super) fn cover(&self, mut object: Value) -> bool {
        let Ok(Value::Object(set)) = serde_json::from_str(&self.text) else { return false };
        // Nobody owns an object's identity.
        for (parent, field) in [("", "apiVersion"), ("", "kind"), ("/metadata", "name")] {
            object.pointer_mut(parent).and_then(Value::as_object_mut).map(|fields| fields.remove(field));
        }
        !set.is_empty() && covers(&set, &object)
    }
}

fn covers(set: &Map<String, Value>, value: &Value) -> bool {
    let within = |child: &Value, value| child.as_object().is_some_and(|set| covers(set, value));
    match value {
        // A set with no children owns the value whole.
        _ if set.is_empty() => true,
        Value::Object(fields) => fields.iter().all(|(name, value)| {
            is_blank(value) || set.get(&format!("f:{name}")).is_some_and(|set| within(set, value))
        }),
        Value::Array(items) => {
            let entries: Vec<(Value, &Value)> =
                set.iter().filter_map(|(key, set)| Some((serde_json::from_str(key.get(2..)?).ok()?, set))).collect();
            entries.len() >= items.len()
                && items.iter().all(|item| entries.iter().any(|(key, set)| identifies(key, item) && within(set, item)))
        }
        _ => true,
    }
}

/// A key may hold a field that the item left to its default, such as a port's protocol.
fn identifies(key: &Value, item: &Value) -> bool {
    match key.as_object() {
        Some(fields) => fields.iter().all(|(name, value)| item[name].is_null() || item[name] == *value),
        None => key == item,
    }
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_blank),
        _ => false,
    }
}

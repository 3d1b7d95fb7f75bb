//! A mapping that is used up as it is converted. What is left when it is dropped is reported, so no field is lost
//! in silence, not even one that a later Karmada adds.

use super::notes::Notes;
use anyhow::Result;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use std::{cell::Cell, fmt::Display, rc::Rc};

pub struct Fields<'a> {
    pub notes: &'a Notes,
    path: String,
    left: Map<String, Value>,
    /// How many fields of the whole object were left over.
    unknown: Rc<Cell<usize>>,
}

impl<'a> Fields<'a> {
    pub fn root(notes: &'a Notes, value: &Value) -> Self {
        Self {
            notes,
            path: String::new(),
            left: value.as_object().cloned().unwrap_or_default(),
            unknown: Rc::default(),
        }
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn path_of(&self, key: &str) -> String {
        if self.path.is_empty() { key.into() } else { format!("{}.{key}", self.path) }
    }

    /// Takes a value whole. `T` must not be a struct, which would swallow unknown fields: use [`Self::child`].
    /// As in Karmada, null and the empty string are the same as no value.
    pub fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        let value = self.raw(key).filter(|value| value != "");
        value.map(serde_json::from_value).transpose().map_err(|error| self.notes.error(&self.path_of(key), error))
    }

    pub fn or_default<T: DeserializeOwned + Default>(&mut self, key: &str) -> Result<T> {
        Ok(self.take(key)?.unwrap_or_default())
    }

    pub fn require<T: DeserializeOwned>(&mut self, key: &str) -> Result<T> {
        self.take(key)?.ok_or_else(|| self.missing(key))
    }

    pub fn missing(&self, key: &str) -> anyhow::Error {
        self.notes.error(&self.path_of(key), "this field is required")
    }

    /// Refuses a mapping that the hub would refuse.
    pub fn ensure(&self, holds: bool, rule: &str) -> Result<()> {
        if holds { Ok(()) } else { Err(self.notes.error(&self.path, rule)) }
    }

    pub fn has(&self, key: &str) -> bool {
        self.left.get(key).is_some_and(|value| !value.is_null())
    }

    /// Looks at a string without taking it.
    pub fn peek(&self, key: &str) -> Option<&str> {
        self.left.get(key)?.as_str().filter(|text| !text.is_empty())
    }

    pub fn raw(&mut self, key: &str) -> Option<Value> {
        self.left.remove(key).filter(|value| !value.is_null())
    }

    pub fn child(&mut self, key: &str) -> Result<Option<Self>> {
        self.raw(key).map(|value| self.nested(self.path_of(key), value)).transpose()
    }

    pub fn child_or_empty(&mut self, key: &str) -> Result<Self> {
        let value = self.raw(key).unwrap_or_else(|| Map::new().into());
        self.nested(self.path_of(key), value)
    }

    pub fn children(&mut self, key: &str) -> Result<Vec<Self>> {
        let (items, path) = (self.or_default::<Vec<Value>>(key)?, self.path_of(key));
        items.into_iter().enumerate().map(|(at, item)| self.nested(format!("{path}[{at}]"), item)).collect()
    }

    /// Converts a mapping, if it is there.
    pub fn map<T>(&mut self, key: &str, convert: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        self.child(key)?.map(|mut child| convert(&mut child)).transpose()
    }

    /// Converts a list of mappings.
    pub fn each<T>(&mut self, key: &str, mut convert: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.children(key)?.into_iter().map(|mut child| convert(&mut child)).collect()
    }

    /// Converts a field, and tells whether everything inside it was understood.
    pub fn strictly<T>(&mut self, convert: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, bool)> {
        let before = self.unknown.get();
        Ok((convert(self)?, self.unknown.get() == before))
    }

    /// The first field that has not been taken.
    pub fn leftover(&self) -> Option<String> {
        self.left.iter().find(|(_, value)| !value.is_null()).map(|(key, _)| self.path_of(key))
    }

    /// Drops fields that mean nothing to the user.
    pub fn ignore(&mut self, keys: &[&str]) {
        self.left.retain(|key, _| !keys.contains(&key.as_str()));
    }

    /// Drops a field, and says why unless it is empty.
    pub fn refuse(&mut self, key: &str, why: impl Display) {
        let is_empty = |value: &Value| {
            value == "" || value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Map::is_empty)
        };
        if self.raw(key).is_some_and(|value| !is_empty(&value)) {
            self.notes.dropped(&self.path_of(key), why);
        }
    }

    /// Drops the whole mapping, and says why.
    pub fn abandon(&mut self, why: impl Display) {
        self.left.clear();
        self.notes.dropped(&self.path, why);
    }

    pub fn changed(&self, key: &str, how: impl Display) {
        self.notes.changed(&self.path_of(key), how);
    }

    fn nested(&self, path: String, value: Value) -> Result<Self> {
        match value {
            Value::Object(left) => Ok(Self { notes: self.notes, path, left, unknown: self.unknown.clone() }),
            _ => Err(self.notes.error(&path, "expected a mapping")),
        }
    }
}

impl Drop for Fields<'_> {
    fn drop(&mut self) {
        for (key, _) in self.left.iter().filter(|(_, value)| !value.is_null()) {
            self.unknown.set(self.unknown.get() + 1);
            self.notes.dropped(&self.path_of(key), "Lifeboat does not know this field");
        }
    }
}

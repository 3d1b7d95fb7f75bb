//! Karmada's overriders, as single changes in the order in which it makes them.

use super::policy::MIGHT_NARROW;
use crate::api::{PatchOp, PatchStep};
use crate::cli::import::{fields::Fields, selector::is_word};
use anyhow::Result;
use std::collections::BTreeMap;

const FIXED: [&str; 6] =
    ["/apiVersion", "/kind", "/metadata", "/metadata/name", "/metadata/namespace", "/spec/replicas"];

pub struct Step {
    /// Where it stands in its policy.
    pub path: String,
    pub change: Change,
}

pub enum Change {
    Registry(String),
    Mark { section: Section, op: PatchOp, key: String, value: String },
    Patch(PatchStep),
}

#[derive(Clone, Copy)]
pub enum Section {
    Labels,
    Annotations,
}

pub fn read(overriders: &mut Fields) -> Result<Vec<Step>> {
    for key in ["commandOverrider", "argsOverrider"] {
        overriders.refuse(key, "a patch finds neither a container by name nor a word by value; write one by index");
    }
    overriders.refuse("fieldOverrider", "a patch cannot edit inside a string; replace the whole value with one");
    let mut steps = Vec::new();
    let mut read = |key, convert: fn(&mut Fields) -> Result<Vec<Change>>| {
        overriders.each(key, |fields| {
            let changes = convert(fields)?;
            match fields.leftover() {
                Some(_) => fields.notes.dropped(fields.path(), MIGHT_NARROW),
                None => steps.extend(changes.into_iter().map(|change| Step { path: fields.path().into(), change })),
            }
            Ok(())
        })
    };
    read("imageOverrider", image)?;
    read("labelsOverrider", |fields| marks(fields, Section::Labels))?;
    read("annotationsOverrider", |fields| marks(fields, Section::Annotations))?;
    read("plaintext", plaintext)?;
    Ok(steps)
}

fn image(fields: &mut Fields) -> Result<Vec<Change>> {
    let (component, op) = (fields.require::<String>("component")?, fields.require::<PatchOp>("operator")?);
    if component != "Registry" || op != PatchOp::Replace {
        fields.abandon("of an image, only the registry can be replaced; set the whole image with a patch");
    } else if fields.has("predicate") {
        fields.abandon("imageRegistry would change every container; set the whole image with a patch");
    } else if let Some(registry) = fields.take::<String>("value")?.filter(|it| is_registry(it)) {
        return Ok(vec![Change::Registry(registry)]);
    } else {
        fields.abandon("its value is not a host with an optional port and path");
    }
    Ok(Vec::new())
}

fn is_registry(text: &str) -> bool {
    let mut parts = text.split('/');
    let address = parts.next().unwrap_or_default();
    let (host, port) = address.split_once(':').unwrap_or((address, "0"));
    is_word(host, "-.")
        && is_word(port, "")
        && port.parse::<u16>().is_ok()
        && parts.all(|part| is_word(part, "-_.") && part == part.to_lowercase())
}

fn marks(fields: &mut Fields, section: Section) -> Result<Vec<Change>> {
    let op = fields.require("operator")?;
    let marks: BTreeMap<String, Option<String>> = fields.or_default("value")?;
    Ok(marks
        .into_iter()
        .map(|(key, value)| Change::Mark { section, op, key, value: value.unwrap_or_default() })
        .collect())
}

fn plaintext(fields: &mut Fields) -> Result<Vec<Change>> {
    let (op, path) = (fields.require("operator")?, fields.or_default::<String>("path")?);
    let value = fields.raw("value").filter(|_| op != PatchOp::Remove);
    if !path.starts_with('/') {
        fields.abandon("its path does not start with /");
    } else if FIXED.contains(&path.as_str()) {
        fields.abandon(format!("an override cannot change {path}"));
    } else if value.is_none() && op != PatchOp::Remove {
        fields.abandon("a patch cannot write null; use remove");
    } else {
        return Ok(vec![Change::Patch(PatchStep { op, path, value })]);
    }
    Ok(Vec::new())
}

//! The changes that an [`Override`] makes to an object on its way to a member.

use super::dependencies::template_pointer;
use crate::api::{ObjectKey, Override, PatchOp, PatchStep};
use json_patch::{AddOperation, PatchOperation, RemoveOperation, ReplaceOperation, jsonptr::PointerBuf};
use serde_json::{Map, Value};
use std::collections::BTreeMap;

/// What the record and the plan rely on.
const FIXED: [&str; 5] = ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace", "/spec/replicas"];
/// An object is parsed again from its text, and the parser stops at 128 levels.
const MAX_DEPTH: usize = 100;

/// Errors never quote a value, which may be secret. After one, the object is partly changed and must be dropped.
pub fn apply(change: &Override, object: &mut Value) -> Result<(), String> {
    let before = FIXED.map(|path| object.pointer(path).cloned());
    if let Some(registry) = &change.image_registry {
        set_registry(object, registry);
    }
    set_texts(object, "labels", &change.labels)?;
    set_texts(object, "annotations", &change.annotations)?;
    for (index, step) in change.patch.iter().enumerate() {
        patch(object, step).map_err(|problem| format!("patch[{index}] at {}: {problem}", step.path.escape_debug()))?;
    }
    metadata(object)?;
    match FIXED.iter().zip(&before).find(|(path, before)| object.pointer(path) != before.as_ref()) {
        Some((path, _)) => Err(format!("an override cannot change {}", path[1..].replace('/', "."))),
        None => Ok(()),
    }
}

fn metadata(object: &mut Value) -> Result<&mut Map<String, Value>, &'static str> {
    object.get_mut("metadata").and_then(Value::as_object_mut).ok_or("metadata must be an object")
}

fn set_texts(object: &mut Value, field: &str, texts: &BTreeMap<String, String>) -> Result<(), String> {
    for (name, text) in texts {
        match metadata(object)?.entry(field).or_insert(Value::Null) {
            map @ (Value::Null | Value::Object(_)) => map[name] = text.as_str().into(),
            _ => return Err(format!("metadata.{field} must be an object")),
        }
    }
    Ok(())
}

fn set_registry(object: &mut Value, registry: &str) {
    let text = |field: &str| object[field].as_str().unwrap_or_default();
    let template = template_pointer(ObjectKey::of(text("apiVersion"), text("kind"), "").kind());
    let pod = template.map_or("/spec".into(), |template| format!("/spec{template}/spec"));
    for field in ["containers", "initContainers"] {
        let containers = object.pointer_mut(&format!("{pod}/{field}")).and_then(Value::as_array_mut);
        for container in containers.into_iter().flatten() {
            if let Some(Value::String(image)) = container.get_mut("image")
                && !image.is_empty()
            {
                *image = format!("{registry}/{}", without_registry(image));
            }
        }
    }
}

/// By Docker's rule, the first part is a registry if it looks like a host or cannot be part of a repository's name.
fn without_registry(image: &str) -> &str {
    let is_registry =
        |first: &str| first == "localhost" || first.contains(|c: char| c == '.' || c == ':' || c.is_ascii_uppercase());
    image.split_once('/').filter(|(first, _)| is_registry(first)).map_or(image, |(_, rest)| rest)
}

fn patch(object: &mut Value, step: &PatchStep) -> Result<(), String> {
    let path = PointerBuf::parse(step.path.as_str()).map_err(|_| "the path is not a JSON pointer")?;
    let room = MAX_DEPTH.saturating_sub(path.count());
    let value = || match &step.value {
        None => Err("a value is required".to_owned()),
        Some(value) if !is_within(value, room) => Err(format!("the object would nest over {MAX_DEPTH} levels deep")),
        Some(value) => Ok(value.clone()),
    };
    let operation = match step.op {
        PatchOp::Add => PatchOperation::Add(AddOperation { path, value: value()? }),
        PatchOp::Replace => PatchOperation::Replace(ReplaceOperation { path, value: value()? }),
        PatchOp::Remove => PatchOperation::Remove(RemoveOperation { path }),
    };
    json_patch::patch(object, &[operation]).map_err(|_| "the object has no such place".into())
}

fn is_within(value: &Value, levels: usize) -> bool {
    let fits = |child| levels > 0 && is_within(child, levels - 1);
    match value {
        Value::Array(items) => items.iter().all(fits),
        Value::Object(fields) => fields.values().all(fits),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn changed(mut object: Value, change: Value) -> Result<Value, String> {
        apply(&serde_json::from_value(change).unwrap(), &mut object).map(|()| object)
    }

    fn deployment(image: &str) -> Value {
        let pod = json!({"containers": [{"image": image}], "initContainers": [{"image": image}]});
        let spec = json!({"replicas": 2, "template": {"spec": pod}});
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec})
    }

    #[test]
    fn only_the_registry_of_an_image_changes() {
        for (image, rest) in [
            ("nginx:1.2", "nginx:1.2"),
            ("team/app@sha256:0a", "team/app@sha256:0a"),
            ("ghcr.io/team/app:1@sha256:0a", "team/app:1@sha256:0a"),
            ("host:5000/app:1", "app:1"),
            ("localhost/app", "app"),
            ("Host/app", "app"),
        ] {
            let result = changed(deployment(image), json!({"imageRegistry": "mirror.example:5000/all"}));
            assert_eq!(result, Ok(deployment(&format!("mirror.example:5000/all/{rest}"))));
        }
    }

    #[test]
    fn images_are_found_in_pod_templates_only() {
        let cron_job = |image| {
            let spec = json!({"jobTemplate": deployment(image)});
            json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {}, "spec": spec})
        };
        let change = json!({"imageRegistry": "r.example"});
        assert_eq!(changed(cron_job("app"), change.clone()), Ok(cron_job("r.example/app")));
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {}, "spec": {"image": "app"}});
        assert_eq!(changed(service.clone(), change), Ok(service));
    }

    #[test]
    fn the_patch_comes_last() {
        let patch = json!([
            {"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "own"},
            {"op": "remove", "path": "/metadata/labels/a~1b"},
            {"op": "add", "path": "/metadata/annotations/d", "value": "4"},
        ]);
        let change = json!({
            "imageRegistry": "r.example", "labels": {"a/b": "1", "b": "2"}, "annotations": {"c": "3"}, "patch": patch,
        });
        let object = changed(deployment("app"), change).unwrap();
        let metadata = json!({"name": "web", "labels": {"b": "2"}, "annotations": {"c": "3", "d": "4"}});
        assert_eq!(object["metadata"], metadata);
        assert_eq!(object["spec"]["template"]["spec"]["containers"][0]["image"], "own");
    }

    #[test]
    fn a_bad_patch_is_refused_without_its_value() {
        let secret = || json!("secret");
        let deep = (0..MAX_DEPTH).fold(secret(), |inner, _| json!([inner]));
        for (op, path, value, error) in [
            ("replace", "/spec/x", secret(), "patch[1] at /spec/x: the object has no such place"),
            ("add", "/~x", secret(), "patch[1] at /~x: the path is not a JSON pointer"),
            ("add", "/x", Value::Null, "patch[1] at /x: a value is required"),
            ("add", "/x", deep, "patch[1] at /x: the object would nest over 100 levels deep"),
            ("replace", "/apiVersion", secret(), "an override cannot change apiVersion"),
            ("remove", "/kind", Value::Null, "an override cannot change kind"),
            ("replace", "/metadata", json!({}), "an override cannot change metadata.name"),
            ("add", "/metadata/namespace", secret(), "an override cannot change metadata.namespace"),
            ("replace", "/spec", json!({"replicas": 3}), "an override cannot change spec.replicas"),
            ("replace", "/metadata", secret(), "metadata must be an object"),
        ] {
            let patch = json!([{"op": "add", "path": "/y", "value": 1}, {"op": op, "path": path, "value": value}]);
            assert_eq!(changed(deployment("app"), json!({"patch": patch})), Err(error.into()));
        }
    }
}

//! Decodes the `spec` or `status` of a hub object, and locates the field at which that fails.
//!
//! The CRDs reject undecodable values, but an older or newer CRD may have stored one. Such an object still gets a
//! snapshot, because an object without one counts as deleted. The snapshot holds the fields that do decode, so that
//! the planner knows what depends on the object and must be blocked.
//!
//! The schema locates the field: serde loses the path inside `#[serde(flatten)]`.

use crate::api::{self, Time};
use chrono::Datelike;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json, value::RawValue};
use std::{collections::BTreeMap, sync::LazyLock};

/// The maximum length of a value or map key in an error message, in characters.
const MAX_QUOTED_LENGTH: usize = 80;
/// The maximum nesting depth of a schemaless value. With its enclosing fields it stays within serde_json's limit of 128.
const MAX_DEPTH: usize = 120;

/// By kind. They take megabytes, so they are built at the first failure.
static SCHEMAS: LazyLock<BTreeMap<String, Value>> = LazyLock::new(|| {
    let get_schema = |crd: Value| crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"].clone();
    api::crds().into_iter().map(|crd| (crd.spec.names.kind.clone(), get_schema(json!(crd)))).collect()
});

pub(super) struct Decoded<T> {
    /// With an `error`, undecodable fields are omitted or, if required, hold a placeholder.
    pub value: T,
    /// The path of the first undecodable field, its value and the expected type.
    pub error: Option<String>,
}

/// Decodes the top-level `field` of an object of the kind `K`. Returns `None` only if `T` does not match the schema.
pub(super) fn decode_field<K: kube::Resource<DynamicType = ()>, T: DeserializeOwned>(
    field: &str,
    json: Option<&RawValue>,
) -> Option<Decoded<T>> {
    let text = json.map_or("{}", RawValue::get);
    // A time in these years may decode to one that the API server rejects when it is written back.
    let has_boundary_year = text.contains("\"0000-") || text.contains("\"9999-");
    if !has_boundary_year && let Ok(value) = serde_json::from_str(text) {
        return Some(Decoded { value, error: None });
    }
    let schema = &SCHEMAS.get(K::kind(&()).as_ref())?["properties"][field];
    let mut error = None;
    let sanitized = sanitize_value(schema, text, field, &mut error).unwrap_or_else(|| build_placeholder(schema));
    let value = T::deserialize(sanitized).or_else(|cause| {
        error.get_or_insert(format!("{field}: {cause}"));
        T::deserialize(build_placeholder(schema))
    });
    Some(Decoded { value: value.ok()?, error })
}

/// Returns `text` without its undecodable fields, or `None` if it is undecodable itself. Keeps the first `error`.
fn sanitize_value(schema: &Value, text: &str, path: &str, error: &mut Option<String>) -> Option<Value> {
    let result = match schema["type"].as_str() {
        _ if text == "null" && schema["nullable"] == true => Ok(Value::Null),
        _ if schema["x-kubernetes-preserve-unknown-fields"] == true => {
            let value = serde_json::from_str(text).ok().filter(|value| measure_depth(value) <= MAX_DEPTH);
            value.ok_or_else(|| format!("a value nested at most {MAX_DEPTH} deep"))
        }
        Some("object") => sanitize_object(schema, text, path, error).ok_or_else(|| "an object".into()),
        Some("array") => sanitize_array(schema, text, path, error).ok_or_else(|| "an array".into()),
        _ => validate_scalar(schema, serde_json::from_str(text).unwrap_or_default()),
    };
    let describe_error = |expected| format!("{path}: expected {expected}, found {text:.MAX_QUOTED_LENGTH$}");
    result.map_err(|expected| _ = error.get_or_insert_with(|| describe_error(expected))).ok()
}

fn sanitize_object(schema: &Value, text: &str, path: &str, error: &mut Option<String>) -> Option<Value> {
    let mut object = Map::new();
    for (name, json) in serde_json::from_str::<BTreeMap<String, &RawValue>>(text).ok()? {
        // Like serde, this ignores a field that has no schema.
        let Some(field_schema) = schema["properties"].get(&name).or(schema.get("additionalProperties")) else {
            continue;
        };
        let value = sanitize_value(field_schema, json.get(), &format!("{path}.{name:.MAX_QUOTED_LENGTH$}"), error);
        object.extend(value.map(|value| (name, value)));
    }
    for name in list_required_fields(schema) {
        object.entry(name).or_insert_with(|| {
            error.get_or_insert(format!("{path}.{name}: the required field is missing"));
            build_placeholder(&schema["properties"][name])
        });
    }
    Some(object.into())
}

fn sanitize_array(schema: &Value, text: &str, path: &str, error: &mut Option<String>) -> Option<Value> {
    let items = serde_json::from_str::<Vec<&RawValue>>(text).ok()?.into_iter().enumerate();
    let sanitize_item = |(index, json): (usize, &RawValue)| {
        sanitize_value(&schema["items"], json.get(), &format!("{path}[{index}]"), error)
    };
    Some(items.filter_map(sanitize_item).collect())
}

/// Checks the range of the Rust type, not the schema's narrower bounds. Fails with a description of the expected value.
fn validate_scalar(schema: &Value, value: Value) -> Result<Value, String> {
    if let Some(variants) = schema["enum"].as_array() {
        let names: Vec<_> = variants.iter().filter_map(Value::as_str).collect();
        let is_variant = value.as_str().is_some_and(|name| names.contains(&name));
        return is_variant.then_some(value).ok_or_else(|| format!("one of {}", names.join(", ")));
    }
    let value = if schema["type"] == "integer" { round_near_integer(value) } else { value };
    let (is_valid, expected) = match (schema["type"].as_str(), schema["format"].as_str()) {
        (_, Some("int32")) => (i32::deserialize(&value).is_ok(), "an integer from -2147483648 to 2147483647"),
        (_, Some("int64")) => (value.is_i64(), "a 64-bit integer"),
        (_, Some("date-time")) => (
            Time::deserialize(&value).is_ok_and(|time| (0..=9999).contains(&time.year())),
            "an RFC 3339 time whose year in UTC is from 0000 to 9999",
        ),
        (Some("boolean"), _) => (value.is_boolean(), "a boolean"),
        (Some("string"), _) => (value.is_string(), "a string"),
        _ => (true, ""),
    };
    is_valid.then_some(value).ok_or_else(|| expected.into())
}

/// The API server's `type: integer` has a relative tolerance, so it accepts and stores a value such as 600.00000001.
fn round_near_integer(value: Value) -> Value {
    let is_near_integer = |number: &f64| number.abs() < 1e16 && (number - number.round()).abs() <= number.abs() * 1e-8;
    value
        .as_f64()
        .filter(|number| value.is_f64() && is_near_integer(number))
        .map_or(value, |it| json!(it.round() as i64))
}

fn build_placeholder(schema: &Value) -> Value {
    match schema["type"].as_str() {
        _ if schema["enum"].is_array() => schema["enum"][0].clone(),
        _ if schema["format"] == "date-time" => json!(Time::default()),
        Some("object") => {
            list_required_fields(schema).map(|name| (name, build_placeholder(&schema["properties"][name]))).collect()
        }
        Some("array") => json!([]),
        Some("integer" | "number") => json!(0),
        Some("boolean") => json!(false),
        _ => json!(""),
    }
}

fn list_required_fields(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn measure_depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(measure_depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(measure_depth).max().unwrap_or(0),
        _ => 0,
    }
}

//! Seeded properties of `hub::parse`, on values that are generated from the CRD schemas.

use fastrand::Rng;
use lifeboat::{api, hub::parse};
use regex_lite::Regex;
use serde_json::{Value, json};
use std::collections::HashMap;

const SEED_COUNT: u64 = 100;
/// Every `pattern` in the schemas, other than that of a time, must match one of these.
const STRINGS: [&str; 10] =
    ["", "a", "v1", "Kind", "/a", "99999h99999m999999s", "00:00", "24:00", "https://example.invalid", "\"é\n\u{0}"];

struct Generator {
    rng: Rng,
    patterns: HashMap<String, Regex>,
}

impl Generator {
    fn new() -> Self {
        Self { rng: Rng::with_seed(0), patterns: HashMap::new() }
    }

    /// A value that `schema` accepts. CEL rules are ignored, since they only reject more.
    fn generate_value(&mut self, schema: &Value) -> Value {
        match schema["type"].as_str() {
            _ if schema["nullable"] == true && self.rng.u8(..8) == 0 => Value::Null,
            _ if schema["enum"].is_array() => {
                let variants = schema["enum"].as_array().unwrap().iter().filter(|it| !it.is_null());
                self.rng.choice(variants.cloned().collect::<Vec<_>>()).unwrap()
            }
            Some("object") => self.generate_object(schema),
            Some("array") => {
                let minimum = schema["minItems"].as_u64().unwrap_or(0);
                (0..self.rng.u64(minimum..=2)).map(|_| self.generate_value(&schema["items"])).collect()
            }
            Some("integer") => {
                // The API server does not enforce `format`, so only the bounds limit the range.
                let minimum = schema["minimum"].as_f64().map_or(i64::MIN, |bound| bound as i64);
                let maximum = schema["maximum"].as_f64().map_or(i64::MAX, |bound| bound as i64);
                let between = self.rng.i64(minimum..=maximum);
                // It also accepts a float within a relative tolerance of an integer.
                self.choose([json!(minimum), json!(maximum), json!(between), json!(600.000_000_01)])
            }
            Some("boolean") => self.rng.bool().into(),
            Some("string") => self.generate_string(schema).into(),
            None => json!({"any": [1.5, null, u64::MAX]}),
            Some(other) => panic!("the generator lacks the schema type {other}"),
        }
    }

    fn generate_object(&mut self, schema: &Value) -> Value {
        let mut object = json!({});
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            if is_required || self.rng.bool() {
                object[name] = self.generate_value(field);
            }
        }
        if schema["additionalProperties"].is_object() {
            object[self.choose(["", "a", "Kind/a"])] = self.generate_value(&schema["additionalProperties"]);
        }
        object
    }

    fn generate_string(&mut self, schema: &Value) -> String {
        let pattern = schema["pattern"].as_str().unwrap_or("");
        let length = schema["minLength"].as_u64().unwrap_or(0)..=schema["maxLength"].as_u64().unwrap_or(u64::MAX);
        for _ in 0..1000 {
            let text = if schema["format"] == "date-time" { self.generate_time() } else { self.choose(STRINGS).into() };
            let regex = self.patterns.entry(pattern.into()).or_insert_with(|| Regex::new(pattern).unwrap());
            if regex.is_match(&text) && length.contains(&(text.len() as u64)) {
                return text;
            }
        }
        panic!("no entry of STRINGS matches the pattern {pattern}");
    }

    /// A string that the API server's `format: date-time` accepts.
    fn generate_time(&mut self) -> String {
        [
            self.choose(["0000", "0001", "1969", "2030", "9998", "9999"]),
            self.choose(["-01-01T00:00:00", "-12-31T23:59:59", "-02-28t12:00:00"]),
            self.choose(["", "", ".5", ".1234567890123", ",5", "x5"]),
            self.choose(["Z", "z", "+00:00", "+23:59", "-23:59", "+24:00", "-99:99", "ZTail"]),
        ]
        .concat()
    }

    fn choose<T, const N: usize>(&mut self, values: [T; N]) -> T {
        self.rng.choice(values).unwrap()
    }

    fn generate_resource(&mut self, schema: &Value, seed: u64) -> Value {
        self.rng.seed(seed);
        let [spec, status] = ["spec", "status"].map(|field| self.generate_value(&schema["properties"][field]));
        json!({"metadata": {"name": "a", "uid": "1", "resourceVersion": "1"}, "spec": spec, "status": status})
    }
}

/// Each kind with its schema.
fn list_schemas() -> [(String, Value); 8] {
    api::crds().map(|crd| (crd.spec.names.kind, json!(crd.spec.versions[0].schema)["openAPIV3Schema"].take()))
}

/// Returns the cause of the decode error. Panics if the object gets no snapshot, which would count as its deletion.
fn get_decode_error(kind: &str, object: &Value) -> Option<String> {
    let json = object.to_string();
    let error = match kind.trim_start_matches("Cluster") {
        "ResourceBinding" => parse::binding(&json).map(|it| it.decode_error),
        "PropagationPolicy" => parse::propagation(&json).map(|it| it.decode_error),
        "EvictionTask" => parse::task(&json).map(|it| it.decode_error),
        "MemberCluster" => parse::registration(&json).map(|it| it.decode_error),
        "NodeKill" => parse::kill(&json).map(|it| it.decode_error),
        "PreemptibleNodePolicy" => parse::policy(&json).map(|it| it.decode_error),
        other => panic!("the test lacks the kind {other}"),
    };
    error.unwrap_or_else(|| panic!("no snapshot of the {kind} {json}")).map(|error| error.cause.clone())
}

/// Appends each integer, time and enum in `value` as its JSON pointer, its field path and an undecodable value for it.
fn collect_corruptions(
    schema: &Value,
    value: &Value,
    pointer: &str,
    path: &str,
    found: &mut Vec<(String, String, Value)>,
) {
    let mut add_corruption = |undecodable| found.push((pointer.into(), path.into(), undecodable));
    match value {
        Value::Object(fields) => {
            for (name, field) in fields {
                let field_schema = schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
                let pointer = format!("{pointer}/{}", name.replace('/', "~1"));
                collect_corruptions(field_schema, field, &pointer, &format!("{path}.{name}"), found);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                collect_corruptions(
                    &schema["items"],
                    item,
                    &format!("{pointer}/{index}"),
                    &format!("{path}[{index}]"),
                    found,
                );
            }
        }
        _ if schema["enum"].is_array() => add_corruption(json!("FromNewerBuild")),
        _ if schema["type"] == "integer" => add_corruption(json!(u64::MAX)),
        _ if schema["format"] == "date-time" => {
            ["0000-01-01T00:00:00+01:00", "2030-01-01T00:00:00+99:99"]
                .into_iter()
                .for_each(|it| add_corruption(json!(it)));
        }
        _ => {}
    }
}

#[test]
fn every_value_that_a_crd_accepts_decodes() {
    let mut generator = Generator::new();
    for (kind, schema) in list_schemas() {
        for seed in 0..SEED_COUNT {
            let object = generator.generate_resource(&schema, seed);
            assert_eq!(get_decode_error(&kind, &object), None, "{kind}, seed {seed}: {object}");
        }
    }
}

#[test]
fn every_time_that_a_crd_accepts_is_accepted_when_written_back() {
    let (_, schema) = list_schemas().into_iter().find(|(kind, _)| kind == "NodeKill").unwrap();
    let time_schema = &schema["properties"]["spec"]["properties"]["at"];
    let (mut generator, pattern) = (Generator::new(), Regex::new(time_schema["pattern"].as_str().unwrap()).unwrap());
    for _ in 0..1000 {
        let accepted = generator.generate_value(time_schema);
        let written = json!(serde_json::from_value::<api::Time>(accepted.clone()).unwrap());
        assert!(pattern.is_match(written.as_str().unwrap()), "{accepted} is written as {written}");
    }
}

#[test]
fn an_undecodable_field_is_reported_with_its_path() {
    let mut generator = Generator::new();
    for (kind, schema) in list_schemas() {
        for seed in 0..SEED_COUNT {
            let (mut object, mut corruptions) = (generator.generate_resource(&schema, seed), Vec::new());
            for field in ["spec", "status"] {
                collect_corruptions(
                    &schema["properties"][field],
                    &object[field],
                    &format!("/{field}"),
                    field,
                    &mut corruptions,
                );
            }
            let Some((pointer, path, undecodable)) = generator.rng.choice(corruptions) else { continue };
            *object.pointer_mut(&pointer).unwrap() = undecodable;
            let cause = get_decode_error(&kind, &object).unwrap_or_default();
            assert!(cause.starts_with(&format!("{path}: ")), "{kind}, seed {seed}: expected {path} in {cause:?}");
        }
    }
}

#[test]
fn a_manifest_beyond_the_recursion_limit_is_reported_with_its_path() {
    let nested = (0..200).fold(json!(1), |inner, _| json!([inner]));
    let manifest = json!({"apiVersion": "v1", "kind": "Kind", "metadata": {"name": "a"}, "spec": nested});
    let metadata = json!({"name": "a", "uid": "1", "resourceVersion": "1"});
    let cause = get_decode_error("ResourceBinding", &json!({"metadata": metadata, "spec": {"manifests": [manifest]}}));
    assert!(cause.unwrap().starts_with("spec.manifests[0]: "));
}

//! The fixture format: one file for each cluster, with one object on each line in creation order.
//!
//! Values that differ between sandboxes are stored as `${PLACEHOLDER}`, and times are shifted so that the capture
//! happens at [`CAPTURE_TIME`]. Objects keep their `managedFields`, from which the controller detects drift. Only
//! Lifeboat's own kinds keep their status: the members' controllers start the pods again and report on them.

use super::{
    client::{AdminClient, format_key},
    get_items,
};
use crate::fixture::{Fleet, MEMBERS, text};
use chrono::{NaiveDateTime, TimeDelta, Utc};
use lifeboat::api::Time;
use regex_lite::{Captures, Regex};
use serde_json::{Value, json};
use std::{
    fs,
    path::{Path, PathBuf},
};

/// 2030-01-01T00:00:00Z.
const CAPTURE_TIME: Time = Time::from_timestamp(1_893_456_000, 0).unwrap();
const LIFEBOAT_API_VERSION: &str = "lifeboat.dev/v1alpha1";
/// An owner precedes the objects that refer to its UID.
const LIFEBOAT_KINDS: [&str; 8] = [
    "MemberCluster",
    "PreemptibleNodePolicy",
    "NodeKill",
    "ClusterPropagationPolicy",
    "PropagationPolicy",
    "ClusterResourceBinding",
    "ResourceBinding",
    "EvictionTask",
];
/// The node for which the fixtures have a NodeKill, on north.
pub const KILLED_NODE: &str = "north-1";

/// Pairs of a placeholder and its value in this sandbox.
pub struct Placeholders(Vec<(String, String)>);

impl Placeholders {
    pub fn read_from(fleet: &Fleet) -> Self {
        let hub_id_query = ["-n", "lifeboat-system", "get", "configmap/lifeboat-hub", "-o", "jsonpath={.data.id}"];
        let node = &fleet.get("north", &format!("nodes/{KILLED_NODE}"))["metadata"];
        let instance_id = text(&node["annotations"]["container.googleapis.com/instance_id"]);
        let mut values = vec![
            ("HUB_ID".to_owned(), fleet.kubectl("hub", &hub_id_query)),
            ("NODE_INSTANCE".to_owned(), format!("{}/{instance_id}", text(&node["uid"]))),
            ("NAMESPACE".to_owned(), fleet.namespace.clone()),
        ];
        for member in MEMBERS {
            let annotations = &fleet.get("hub", &format!("memberclusters/{member}"))["metadata"]["annotations"];
            values.push((format!("SERVER:{member}"), text(&annotations["lifeboat.dev/server"])));
            values.push((format!("CLUSTER_UID:{member}"), fleet.uid(member, "namespaces/kube-system")));
        }
        Self(values.into_iter().map(|(name, value)| (format!("${{{name}}}"), value)).collect())
    }
}

fn get_fixture_path(version: &str, cluster: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fleet/upgrade/releases/{version}/{cluster}.jsonl"))
}

/// Shifts every RFC 3339 time by whole seconds, also inside messages.
fn shift_times(json: &str, offset: TimeDelta) -> String {
    const FORMAT: &str = "%Y-%m-%dT%H:%M:%S";
    let shift_time = |time: &Captures| {
        let time = NaiveDateTime::parse_from_str(&time[0], FORMAT).unwrap();
        (time + TimeDelta::seconds(offset.num_seconds())).format(FORMAT).to_string()
    };
    Regex::new(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d").unwrap().replace_all(json, shift_time).into_owned()
}

/// Writes the fixtures of `version`. No controller may be running.
pub fn write_fixtures(fleet: &Fleet, version: &str) {
    let offset = CAPTURE_TIME - Utc::now();
    let placeholders = Placeholders::read_from(fleet);
    for cluster in ["hub"].into_iter().chain(MEMBERS) {
        let client = AdminClient::new(fleet, cluster);
        let mut objects = client.list_application_objects();
        if cluster == "hub" {
            objects.extend(LIFEBOAT_KINDS.into_iter().flat_map(|kind| client.list_objects(LIFEBOAT_API_VERSION, kind)));
        } else {
            objects.retain(|object| object["metadata"]["labels"]["lifeboat.dev/hub"].is_string());
            objects.extend(client.list_member_rbac());
        }
        let mut lines: String = objects.into_iter().map(|object| format!("{}\n", normalize_object(object))).collect();
        for (placeholder, value) in &placeholders.0 {
            lines = lines.replace(value, placeholder);
        }
        let path = get_fixture_path(version, cluster);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, shift_times(&lines, offset)).unwrap();
    }
}

fn remove_fields(object: &mut Value, parent_pointer: &str, names: &[&str]) {
    if let Some(fields) = object.pointer_mut(parent_pointer).and_then(Value::as_object_mut) {
        fields.retain(|name, _| !names.contains(&name.as_str()));
    }
}

/// Removes what Kubernetes assigns, and assigns again when the object is replayed.
fn normalize_object(mut object: Value) -> Value {
    if object["apiVersion"] == LIFEBOAT_API_VERSION {
        // A replayed object has generation 1.
        let generation = object["metadata"]["generation"].as_i64().unwrap();
        if let Some(status) = object.get_mut("status") {
            rebase_observed_generations(status, generation);
        }
    } else {
        remove_fields(&mut object, "", &["status"]);
        remove_fields(&mut object, "/metadata", &["uid"]);
    }
    remove_fields(&mut object, "/metadata", &["creationTimestamp", "generation", "resourceVersion"]);
    remove_fields(&mut object, "/metadata/annotations", &["deployment.kubernetes.io/revision"]);
    if object["kind"] == "Service" {
        remove_fields(&mut object, "/spec", &["clusterIP", "clusterIPs"]);
    }
    if object["kind"] == "Job" {
        remove_fields(&mut object, "/spec", &["selector"]);
        let labels = ["controller-uid", "batch.kubernetes.io/controller-uid"];
        remove_fields(&mut object, "/spec/template/metadata/labels", &labels);
    }
    let managers = object["metadata"]["managedFields"].as_array_mut().unwrap();
    managers.retain(|entry| entry["manager"] != "kube-controller-manager" || entry["subresource"] != "status");
    for entry in managers {
        remove_fields(entry, "", &["time"]);
    }
    object
}

fn rebase_observed_generations(status: &mut Value, generation: i64) {
    assert_eq!(status["observedGeneration"], generation, "the status does not describe the latest spec: {status}");
    status["observedGeneration"] = 1.into();
    for condition in status.get_mut("conditions").and_then(Value::as_array_mut).into_iter().flatten() {
        condition["observedGeneration"] = 1.into();
    }
}

fn read_fixture(version: &str, cluster: &str, placeholders: &Placeholders) -> Vec<Value> {
    let mut lines = fs::read_to_string(get_fixture_path(version, cluster)).unwrap();
    for (placeholder, value) in &placeholders.0 {
        lines = lines.replace(placeholder, value);
    }
    shift_times(&lines, Utc::now() - CAPTURE_TIME).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Creates the member's objects, and replaces the rights that the build under test granted with those of `version`.
pub fn replay_member(fleet: &Fleet, version: &str, member: &str, placeholders: &Placeholders) {
    let client = AdminClient::new(fleet, member);
    for object in client.list_member_rbac() {
        client.delete_object(&object);
    }
    client.create_object(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": fleet.namespace}}));
    replay_objects(&client, read_fixture(version, member, placeholders));
}

/// Creates the hub's objects. Of the join by the build under test, only the hub's ID and the credentials remain.
pub fn replay_hub(fleet: &Fleet, version: &str, placeholders: &Placeholders) {
    let client = AdminClient::new(fleet, "hub");
    for member in client.list_objects(LIFEBOAT_API_VERSION, "MemberCluster") {
        client.patch_object(&member, "", json!({"metadata": {"finalizers": null}}));
        client.delete_object(&member);
    }
    replay_objects(&client, read_fixture(version, "hub", placeholders));
}

/// Creates `objects`, and asserts that the API server stores every field of each.
fn replay_objects(client: &AdminClient, objects: Vec<Value>) {
    let mut uid_mapping: Vec<(String, String)> = Vec::new();
    for object in &objects {
        let mut request = map_uids(object, &uid_mapping);
        remove_fields(&mut request, "", &["status"]);
        remove_fields(&mut request, "/metadata", &["uid", "managedFields"]);
        let created = client.create_object(&request);
        if let Some(captured_uid) = object["metadata"]["uid"].as_str() {
            uid_mapping.push((captured_uid.into(), text(&created["metadata"]["uid"])));
        }
    }
    // A binding's status refers to the UIDs of its tasks, so statuses are written once every object exists.
    for object in &objects {
        let expected = map_uids(object, &uid_mapping);
        if let Some(status) = expected.get("status") {
            client.patch_object(&expected, "status", json!({"status": status}));
        }
        // Last, because every other write changes the field managers.
        let managers = &expected["metadata"]["managedFields"];
        let stored = client.patch_object(&expected, "", json!({"metadata": {"managedFields": managers}}));
        let lost_fields = list_lost_fields(&expected, &stored, "");
        assert!(lost_fields.is_empty(), "the API server pruned or changed {lost_fields:?} of {}", format_key(object));
    }
}

fn map_uids(object: &Value, uid_mapping: &[(String, String)]) -> Value {
    let json =
        uid_mapping.iter().fold(object.to_string(), |json, (captured, replayed)| json.replace(captured, replayed));
    serde_json::from_str(&json).unwrap()
}

/// Returns the paths of the values in `expected` that `actual` lacks. Fields that only `actual` has are defaults.
fn list_lost_fields(expected: &Value, actual: &Value, path: &str) -> Vec<String> {
    match expected {
        Value::Object(fields) if actual.is_object() => fields
            .iter()
            .flat_map(|(name, value)| list_lost_fields(value, &actual[name], &format!("{path}.{name}")))
            .collect(),
        // The API server sorts the entries, and a member's controllers add their own.
        Value::Array(entries) if path == ".metadata.managedFields" => entries
            .iter()
            .filter(|entry| !get_items(actual).iter().any(|stored| list_lost_fields(entry, stored, "").is_empty()))
            .map(|entry| format!("{path}[manager={}]", entry["manager"]))
            .collect(),
        Value::Array(items) if items.len() == get_items(actual).len() => items
            .iter()
            .enumerate()
            .flat_map(|(index, item)| list_lost_fields(item, &actual[index], &format!("{path}[{index}]")))
            .collect(),
        _ if expected == actual => Vec::new(),
        _ => vec![path.into()],
    }
}

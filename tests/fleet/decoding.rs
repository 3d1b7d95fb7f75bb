//! What the CRDs accept, and stored objects that cannot be decoded.

use crate::{
    fixture::{Fleet, block_on, text},
    manifests::*,
    spot,
};
use futures::{StreamExt, stream};
use kube::{
    api::{Patch, PatchParams},
    core::Request,
};
use lifeboat::{api, hub::parse};
use serde_json::{Value, json};

const OVERFLOW: i64 = 9_999_999_999;
const UNKNOWN_VARIANT: &str = "FromNewerBuild";
const CRDS_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/crds");

fn build_resource(kind: &str, name: &str, spec: Value) -> Value {
    object("lifeboat.dev/v1alpha1", kind, name, json!({"spec": spec}))
}

/// Removes the bounds, as in the CRDs of 0.1.0, and adds a variant to each enum, as a newer build may.
fn relax_schema(schema: &mut Value) {
    let Some(fields) = schema.as_object_mut() else { return };
    if fields.get("format").is_some_and(Value::is_string) {
        fields.retain(|name, _| !["maximum", "pattern"].contains(&name.as_str()));
    }
    if let Some(Value::Array(variants)) = fields.get_mut("enum") {
        variants.push(UNKNOWN_VARIANT.into());
    }
    fields.values_mut().for_each(relax_schema);
}

/// Relaxes the hub's CRDs until it is dropped.
struct RelaxedCrds<'a>(&'a Fleet);

impl<'a> RelaxedCrds<'a> {
    fn new(fleet: &'a Fleet) -> Self {
        let mut crds = api::crds().map(|crd| json!(crd));
        crds.iter_mut().for_each(|crd| relax_schema(&mut crd["spec"]["versions"][0]["schema"]));
        let documents = crds.map(|crd| crd.to_string()).join("\n");
        let relaxed = Self(fleet);
        fleet.try_kubectl("hub", &["apply", "--server-side", "-f", "-"], &documents).unwrap();
        relaxed
    }

    /// Retries, because the API server switches to a new schema asynchronously.
    fn store_object(&self, object: Value) {
        self.0.until(|| self.0.try_apply("hub", std::slice::from_ref(&object)), Result::is_ok).unwrap();
    }

    /// Sets the field at the JSON `pointer`, in the spec or the status.
    fn store_field(&self, object: &str, pointer: &str, value: Value) {
        let patch = json!([{"op": "add", "path": pointer, "value": value}]).to_string();
        let mut args = vec!["patch", object, "--type=json", "-p", &patch];
        args.extend(pointer.starts_with("/status").then_some("--subresource=status"));
        self.0.until(|| self.0.try_kubectl("hub", &args, ""), Result::is_ok).unwrap();
    }
}

impl Drop for RelaxedCrds<'_> {
    fn drop(&mut self) {
        let fleet = self.0;
        let result = fleet.try_kubectl("hub", &["apply", "--server-side", "-f", CRDS_DIRECTORY], "");
        if !std::thread::panicking() {
            result.unwrap();
            // The ResourceBinding CRD is applied last.
            let binding =
                with(simple("Graciously", deployment("probe", 1)), "spec.conflictResolution", json!(UNKNOWN_VARIANT));
            let try_create =
                || fleet.try_kubectl("hub", &["create", "--dry-run=server", "-f", "-"], &binding.to_string());
            fleet.until(try_create, Result::is_err).unwrap_err();
        }
    }
}

#[track_caller]
fn wait_for_decode_error(fleet: &Fleet, object: &str, path: &str) {
    let message = fleet.await_reason(object, "Ready", "Invalid");
    assert!(message.starts_with(&format!("{path}: ")), "expected {path} in {message:?}");
}

fn get_status_without_conditions(fleet: &Fleet, object: &str) -> Value {
    with(fleet.get("hub", object)["status"].take(), "conditions", Value::Null)
}

/// Deploys and deletes a binding on north, which takes more steps than any removal that is already planned.
fn run_sentinel_binding(fleet: &Fleet) {
    fleet.deploy(&[with(simple("Graciously", deployment("sentinel", 1)), "spec.placement", ordered(&["north"]))]);
    fleet.kubectl("hub", &["delete", "rb/sentinel"]);
}

#[test]
fn a_deleted_binding_with_an_undecodable_spec_keeps_its_copies() {
    let mut fleet = Fleet::new();
    fleet.deploy(&[with(simple("Graciously", deployment("web", 1)), "spec.preserveResourcesOnDeletion", json!(true))]);
    let pods = fleet.pods("web");
    RelaxedCrds::new(&fleet).store_field("rb/web", "/spec/failover/gracePeriodSeconds", json!(OVERFLOW));
    fleet.restart();

    fleet.kubectl("hub", &["delete", "rb/web", "--wait=false"]);
    run_sentinel_binding(&fleet);
    assert_eq!(fleet.pods("web"), pods);
    wait_for_decode_error(&fleet, "resourcebindings/web", "spec.failover.gracePeriodSeconds");
    fleet.patch("hub", "rb/web", json!({"spec": {"failover": {"gracePeriodSeconds": 600}}}));
    fleet.await_gone("hub", "resourcebindings/web");
    assert_eq!(fleet.pods("web"), pods);
}

#[test]
fn a_binding_with_an_undecodable_status_keeps_its_record_and_its_copies() {
    let mut fleet = Fleet::new();
    fleet.deploy(&[simple("Graciously", deployment("web", 1))]);
    let pods = fleet.pods("web");
    fleet.crash();
    RelaxedCrds::new(&fleet).store_field("rb/web", "/status/clusters/0/state", json!(UNKNOWN_VARIANT));
    let record = get_status_without_conditions(&fleet, "resourcebindings/web");
    for args in [&["status"][..], &["explain", "web", "-n", &fleet.namespace]] {
        let output = fleet.lifeboat(args).unwrap();
        assert!(output.contains("status.clusters[0].state"), "{output}");
    }
    fleet.restart();
    wait_for_decode_error(&fleet, "resourcebindings/web", "status.clusters[0].state");
    assert_eq!(get_status_without_conditions(&fleet, "resourcebindings/web"), record);

    // Overwrite adopts the copy of a binding that does not exist.
    fleet.apply(&[with(
        binding("other", "Graciously", &[deployment("web", 3)]),
        "spec.conflictResolution",
        json!("Overwrite"),
    )]);
    fleet.await_unready("other", "belongs to binding web");
    let repair = r#"[{"op": "add", "path": "/status/clusters/0/state", "value": "Active"}]"#;
    fleet.kubectl("hub", &["patch", "rb/web", "--subresource=status", "--type=json", "-p", repair]);
    fleet.await_condition("web", "Ready", "Available");
    assert_eq!(fleet.pods("web"), pods);

    RelaxedCrds::new(&fleet).store_field("rb/web", "/status/clusters/0/state", json!(UNKNOWN_VARIANT));
    fleet.kubectl("hub", &["delete", "namespace", &fleet.namespace, "--timeout=90s"]);
    assert_eq!(fleet.pods("web"), pods);
}

#[test]
fn an_undecodable_task_holds_the_source_and_starts_no_move() {
    let mut fleet = Fleet::new();
    let web = with(simple("Graciously", deployment("web", 1)), "spec.failover.purgeDelaySeconds", json!(3600));
    fleet.deploy(&[web, simple("Graciously", deployment("idle", 1))]);
    fleet.apply(&[task("away", "web", "east")]);
    fleet.await_phase("web", "Purging");
    fleet.crash();
    let crds = RelaxedCrds::new(&fleet);
    crds.store_field("et/away", "/spec/gracePeriodSeconds", json!(OVERFLOW));
    crds.store_object(with(task("new", "idle", "east"), "spec.gracePeriodSeconds", json!(OVERFLOW)));
    drop(crds);
    fleet.patch("hub", "rb/web", json!({"spec": {"failover": {"purgeDelaySeconds": 0}}}));
    fleet.restart();

    run_sentinel_binding(&fleet);
    assert_eq!(["web", "idle"].map(|app| fleet.layout(app)), ["east:1 west:1", "east:1"]);
    for name in ["away", "new"] {
        wait_for_decode_error(&fleet, &format!("evictiontasks/{name}"), "spec.gracePeriodSeconds");
        assert!(fleet.lifeboat(&["status"]).unwrap().contains("spec.gracePeriodSeconds"));
        fleet.patch("hub", &format!("et/{name}"), json!({"spec": {"gracePeriodSeconds": 600}}));
    }
    ["web", "idle"].iter().for_each(|app| fleet.await_layout(app, "west:1"));
}

#[test]
fn an_undecodable_member_does_not_count_as_unjoined() {
    let mut fleet = Fleet::new();
    fleet.deploy(&[simple("Graciously", deployment("web", 1)), simple("Graciously", deployment("deleted", 1))]);
    let build_taints = |time| json!([{"key": "a", "effect": "NoExecute", "timeAdded": time}]);
    for time in ["2030-01-01T00:00:00+99:99", "9999-12-31T23:59:59-01:00"] {
        fleet.crash();
        RelaxedCrds::new(&fleet).store_field("membercluster/east", "/spec/taints", build_taints(time));
        fleet.restart();
        wait_for_decode_error(&fleet, "memberclusters/east", "spec.taints[0].timeAdded");
    }
    assert!(fleet.lifeboat(&["status"]).unwrap().contains("spec.taints[0].timeAdded"));
    assert!(fleet.lifeboat(&["undrain", "east"]).unwrap_err().contains("spec.taints[0].timeAdded"));
    fleet.kubectl("hub", &["delete", "rb/deleted", "--wait=false"]);
    assert!(fleet.await_condition("deleted", "Ready", "Deleting").contains("cannot be decoded"));
    run_sentinel_binding(&fleet);
    assert_eq!(["web", "deleted"].map(|app| fleet.layout(app)), ["east:1", "east:1"]);

    fleet.inflict("east", lifeboat::sandbox::Fault::Cut);
    fleet.await_layout("web", "east:1 west:1");
    fleet.heal("east");
    fleet.patch("hub", "membercluster/east", json!({"spec": {"taints": build_taints("9999-12-31T23:59:59Z")}}));
    fleet.await_member("east", "Healthy");
    fleet.await_gone("hub", "resourcebindings/deleted");
}

#[test]
fn an_undecodable_propagation_policy_keeps_its_bindings() {
    let mut fleet = Fleet::new();
    let selectors = json!([{"apiVersion": "apps/v1", "kind": "Deployment"}]);
    let spec = json!({"resourceSelectors": selectors, "placement": ordered(&["east"])});
    fleet.apply(&[build_resource("PropagationPolicy", "apps", spec), deployment("web", 1)]);
    fleet.await_condition("web-deployment", "Ready", "Available");
    RelaxedCrds::new(&fleet).store_field("pp/apps", "/spec/failover/gracePeriodSeconds", json!(OVERFLOW));
    fleet.restart();

    fleet.kubectl("hub", &["delete", "deployment/web"]);
    run_sentinel_binding(&fleet);
    assert_eq!(fleet.layout("web"), "east:1");
    wait_for_decode_error(&fleet, "propagationpolicies/apps", "spec.failover.gracePeriodSeconds");
    fleet.patch("hub", "pp/apps", json!({"spec": {"failover": {"gracePeriodSeconds": 600}}}));
    fleet.await_gone("hub", "resourcebindings/web-deployment");
}

#[test]
fn an_undecodable_node_policy_or_kill_ends_no_node() {
    let mut fleet = Fleet::new();
    ["due", "cordoned"].iter().for_each(|name| fleet.add_spot(name, "a"));
    let spec = json!({"cluster": "east", "node": "cordoned", "at": chrono::Utc::now() + chrono::TimeDelta::minutes(9)});
    fleet.apply(&[build_resource("NodeKill", "manual", spec)]);
    fleet.await_kill("cordoned", "Drained", "");
    fleet.crash();
    fleet.kubectl("east", &["label", "node", "due", "due=yes"]);
    let crds = RelaxedCrds::new(&fleet);
    crds.store_field("nodekill/manual", "/status/phase", json!(UNKNOWN_VARIANT));
    // By name it precedes the valid policy, so it governs the node.
    let first = with(spot::policy(json!({"type": "None"})), "metadata.name", json!("first"));
    crds.store_object(with(first, "spec.maxConcurrent", json!(OVERFLOW)));
    crds.store_object(spot::eager_policy(json!({"type": "DeleteNode"})));
    drop(crds);
    let status = get_status_without_conditions(&fleet, "nodekills/manual");
    fleet.restart();

    run_sentinel_binding(&fleet);
    assert!(fleet.is_cordoned("cordoned") && !fleet.is_cordoned("due") && fleet.get("east", "nodes/due").is_object());
    wait_for_decode_error(&fleet, "preemptiblenodepolicies/first", "spec.maxConcurrent");
    wait_for_decode_error(&fleet, "nodekills/manual", "status.phase");
    assert_eq!(get_status_without_conditions(&fleet, "nodekills/manual"), status);
    assert!(fleet.lifeboat(&["status"]).unwrap().contains("status.phase"));

    fleet.kubectl("hub", &["delete", "preemptiblenodepolicy/first"]);
    fleet.await_kill("due", "Waiting", "NodeKill manual cannot be decoded");
    fleet.kubectl("hub", &["delete", "nodekill/manual"]);
    fleet.await_gone("east", "nodes/due");
}

#[test]
fn extreme_times_and_durations_are_reconciled() {
    let fleet = Fleet::new();
    let (earliest, latest, seconds) = ("0000-01-01T00:00:00Z", "9999-12-31T23:59:59.999999999Z", i32::MAX);
    let failover = json!({
        "gracePeriodSeconds": seconds,
        "purgeDelaySeconds": seconds,
        "cluster": {"tolerationSeconds": seconds},
        "failback": {"afterSeconds": seconds},
        "application": {"startupSeconds": seconds, "cooldownSeconds": seconds},
    });
    let web = with(simple("Graciously", deployment("web", 1)), "spec.failover", failover);
    let toleration = json!({"operator": "Exists", "tolerationSeconds": seconds});
    let web = with(web, "spec.placement.clusterTolerations", json!([toleration]));
    fleet.add_spot("doomed", "a");
    fleet.apply(&[spot::policy(json!({"type": "None"}))]);
    for (time, phase) in [(latest, "Scheduled"), (earliest, "Drained")] {
        fleet.deploy(&[with(web.clone(), "spec.rescheduleTriggeredAt", json!(time))]);
        fleet.apply(&[build_resource("NodeKill", "manual", json!({"cluster": "east", "node": "doomed", "at": time}))]);
        fleet.await_kill("doomed", phase, "");
        let taints = json!([{"key": "a", "effect": "NoExecute", "timeAdded": time}]);
        fleet.patch("hub", "membercluster/east", json!({"spec": {"taints": taints}}));
        fleet.await_member("east", "Healthy");
        fleet.lifeboat(&["status"]).unwrap();
    }
    fleet.await_phase("web", "Purging");
    fleet.lifeboat(&["explain", "web", "-n", &fleet.namespace]).unwrap();
}

/// The smallest value that has the required fields of `schema`.
fn build_minimal_value(schema: &Value) -> Value {
    match schema["type"].as_str() {
        _ if schema["enum"].is_array() => schema["enum"][0].clone(),
        _ if schema["format"] == "date-time" => json!("2030-01-01T00:00:00Z"),
        Some("object") => {
            let names = schema["required"].as_array().into_iter().flatten().map(text);
            names.map(|name| (name.clone(), build_minimal_value(&schema["properties"][name]))).collect()
        }
        Some("integer") => json!(1),
        Some("boolean") => json!(false),
        _ => json!("a"),
    }
}

/// Values for `schema` that each have one integer, time or enum at or beyond the limit of its type.
fn build_boundary_values(schema: &Value) -> Vec<Value> {
    let times = [
        "0000-01-01T00:00:00Z",
        "0000-01-01T00:00:00+01:00",
        "9999-12-31T23:59:59-01:00",
        "9998-12-31t23:59:59.1234567890123-23:59",
        "2030-01-01T00:00:00+99:99",
        "2030-01-01T00:00:00x5Z",
    ];
    match schema["type"].as_str() {
        _ if schema["enum"].is_array() => vec![json!(UNKNOWN_VARIANT)],
        _ if schema["format"] == "date-time" => times.map(Value::from).into(),
        Some("integer") => vec![json!(i32::MAX), json!(OVERFLOW), json!(-OVERFLOW), json!(1e19), json!(600.000_000_01)],
        Some("array") => build_boundary_values(&schema["items"]).into_iter().map(|item| json!([item])).collect(),
        Some("object") => {
            let properties =
                schema["properties"].as_object().into_iter().flatten().map(|(name, it)| (name.as_str(), it));
            let fields = properties.chain([("a", &schema["additionalProperties"])]);
            let values =
                fields.flat_map(|(name, field)| build_boundary_values(field).into_iter().map(move |it| (name, it)));
            values.map(|(name, value)| with(build_minimal_value(schema), name, value)).collect()
        }
        _ => Vec::new(),
    }
}

fn get_decode_error(kind: &str, json: &str) -> Option<String> {
    let error = match kind.trim_start_matches("Cluster") {
        "ResourceBinding" => parse::binding(json).unwrap().decode_error,
        "PropagationPolicy" => parse::propagation(json).unwrap().decode_error,
        "EvictionTask" => parse::task(json).unwrap().decode_error,
        "MemberCluster" => parse::registration(json).unwrap().decode_error,
        "NodeKill" => parse::kill(json).unwrap().decode_error,
        _ => parse::policy(json).unwrap().decode_error,
    };
    error.map(|error| error.cause.clone())
}

#[test]
fn every_boundary_value_that_the_api_server_accepts_decodes() {
    let mut fleet = Fleet::new();
    fleet.crash();
    let client = block_on(async { fleet.sandbox.client("hub") }).unwrap();
    for crd in api::crds().map(|crd| crd.spec) {
        let (kind, schema) = (&crd.names.kind, &json!(crd.versions[0].schema)["openAPIV3Schema"]["properties"]);
        let reference = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "a"}]);
        let mut spec = build_minimal_value(&schema["spec"]);
        for field in
            ["resources", "resourceSelectors"].into_iter().filter(|it| schema["spec"]["properties"][it].is_object())
        {
            spec[field] = reference.clone();
        }
        fleet.apply(&[build_resource(kind, "boundary", spec.clone())]);

        let namespace = if crd.scope == "Cluster" { String::new() } else { format!("namespaces/{}/", fleet.namespace) };
        let path = Request::new(format!("/apis/lifeboat.dev/v1alpha1/{namespace}{}", crd.names.plural));
        let params = PatchParams::default().dry_run();
        let spec_requests = build_boundary_values(&schema["spec"]).into_iter().map(|mut value| {
            value.as_object_mut().unwrap().retain(|name, _| name != "resourceSelectors");
            path.patch("boundary", &params, &Patch::Merge(json!({"spec": value})))
        });
        let status_requests = build_boundary_values(&schema["status"]).into_iter().map(|value| {
            path.patch_subresource("status", "boundary", &params, &Patch::Merge(json!({"status": value})))
        });
        for requests in [spec_requests.collect::<Vec<_>>(), status_requests.collect()] {
            let responses = stream::iter(requests).map(|request| client.request_text(request.unwrap())).buffered(8);
            let mut accepted_count = 0;
            for response in block_on(responses.collect::<Vec<_>>()) {
                match response {
                    Err(kube::Error::Api(status)) if status.code == 422 => {}
                    response => {
                        assert_eq!(get_decode_error(kind, &response.unwrap()), None, "{kind}");
                        accepted_count += 1;
                    }
                }
            }
            assert!(accepted_count > 0, "the API server accepted no value for {kind}");
        }
    }
}

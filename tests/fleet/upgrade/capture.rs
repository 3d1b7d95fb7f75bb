//! Generates the fixtures of a release from its binary. CONTRIBUTING.md has the command.

use super::{
    OPEN_MOVES,
    client::AdminClient,
    snapshot::{KILLED_NODE, write_fixtures},
    wait_for_fixture_layouts,
};
use crate::{
    fixture::{Fleet, MEMBERS},
    manifests::*,
};
use chrono::{SubsecRound, TimeDelta, Utc};
use lifeboat::sandbox::Fault;
use serde_json::{Value, json};
use std::{env, process::Command};

const BINARY_VARIABLE: &str = "LIFEBOAT_RELEASE_BINARY";

#[test]
#[ignore = "a generator, not a test: it writes fixtures from the binary in LIFEBOAT_RELEASE_BINARY"]
fn capture_release_fixtures() {
    let binary = env::var(BINARY_VARIABLE).unwrap_or_else(|_| panic!("set {BINARY_VARIABLE} to the release's binary"));
    let mut fleet = Fleet::new();
    fleet.crash();
    let version_line = run_release(&fleet, &binary, &["--version"]);
    let version = version_line.split_whitespace().nth(1).unwrap();
    install_release(&fleet, &binary);

    start_release(&mut fleet, &binary, "3s");
    complete_failover(&fleet);
    // A loaded machine, and the cut in `open_moves`, must not cause a failover.
    start_release(&mut fleet, &binary, "1h");
    deploy_settled_bindings(&fleet);
    deploy_policies(&fleet);
    open_moves(&fleet);
    fleet.crash();

    for open in OPEN_MOVES {
        assert_eq!(fleet.tasks(open.binding)[0]["status"]["phase"], open.phase, "{}", open.binding);
    }
    wait_for_fixture_layouts(&fleet);
    write_fixtures(&fleet, version);
}

fn run_release(fleet: &Fleet, binary: &str, args: &[&str]) -> String {
    let output = Command::new(binary).env("KUBECONFIG", fleet.sandbox.kubeconfig()).args(args).output().unwrap();
    assert!(output.status.success(), "{binary} {args:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Replaces the CRDs and the joins of the build under test with the release's. The CRDs stay, so run no test after it.
fn install_release(fleet: &Fleet, binary: &str) {
    let crds = run_release(fleet, binary, &["crds"]);
    fleet.try_kubectl("hub", &["apply", "--server-side", "-f", "-"], &crds).unwrap();
    fleet.kubectl("hub", &["delete", "memberclusters", "--all"]);
    for member in MEMBERS {
        let client = AdminClient::new(fleet, member);
        for object in client.list_member_rbac() {
            client.delete_object(&object);
        }
        run_release(fleet, binary, &["join", member]);
    }
}

fn start_release(fleet: &mut Fleet, binary: &str, failure_threshold: &str) {
    let template = fleet.run_command();
    let mut command = Command::new(binary);
    command.envs(template.get_envs().filter_map(|(name, value)| Some((name, value?))));
    fleet.start_as(command.args(["run", "--leader-elect=false", "--failure-threshold", failure_threshold]));
}

fn place_on(members: &[&str], binding: Value) -> Value {
    with(binding, "spec.placement", ordered(members))
}

/// Leaves a binding on its second choice. A changed `placementDigest` would move it back.
fn complete_failover(fleet: &Fleet) {
    fleet.deploy(&[place_on(&["north", "west"], simple("Graciously", deployment("failed-over", 1)))]);
    fleet.inflict("north", Fault::Kill);
    fleet.await_layout("failed-over", "west:1");
    fleet.await_condition("failed-over", "Ready", "Available");
    fleet.heal("north");
    fleet.await_phase("failed-over", "Completed");
}

fn deploy_settled_bindings(fleet: &Fleet) {
    let schedule = |name: &str, replica_count, scheduling_type: &str| {
        let placement = json!({
            "clusterAffinity": {"clusterNames": ["east", "north"]},
            "replicaScheduling": {"replicaSchedulingType": scheduling_type},
        });
        with(simple("Graciously", deployment(name, replica_count)), "spec.placement", placement)
    };
    let overrides = json!([{"clusterAffinity": {"clusterNames": ["north"]}, "imageRegistry": "mirror.invalid"}]);
    let duplicated = with(schedule("duplicated", 2, "Duplicated"), "spec.overrides", overrides);
    let weights = [("east", 3), ("north", 2)]
        .map(|(member, weight)| json!({"targetCluster": {"clusterNames": [member]}, "weight": weight}));
    let weights_path = "spec.placement.replicaScheduling.weightPreference.staticWeightList";
    let divided = with(schedule("divided", 5, "Divided"), weights_path, json!(weights));

    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claim_templates = json!([{"metadata": {"name": "data"}, "spec": claim}]);
    let database = with(workload("StatefulSet", "database", 2), "spec.volumeClaimTemplates", claim_templates);

    let build_job_spec = |app| json!({"template": with(pod_template(app), "spec.restartPolicy", json!("Never"))});
    let job = object("batch/v1", "Job", "batch", json!({"spec": build_job_spec("batch")}));
    // The schedule matches only on 29 February, so that no Job starts during a test.
    let cron_spec = json!({"schedule": "0 0 29 2 *", "jobTemplate": {"spec": build_job_spec("report")}});
    let cron_job = object("batch/v1", "CronJob", "report", json!({"spec": cron_spec}));

    let sources = json!([{"configMapRef": {"name": "api"}}, {"secretRef": {"name": "api"}}]);
    let api = with(deployment("api", 2), "spec.template.spec.containers.0.envFrom", sources);
    let api = with(api, "spec.template.spec.serviceAccountName", json!("api"));
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "api"});
    let autoscaler_spec = json!({"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 5});
    let autoscaler = object("autoscaling/v2", "HorizontalPodAutoscaler", "api", json!({"spec": autoscaler_spec}));
    let api = binding("api", "Graciously", &[api, autoscaler]);

    fleet.deploy(&[
        config_map("api", "1"),
        object("v1", "Secret", "api", json!({"stringData": {"value": "example"}})),
        object("v1", "ServiceAccount", "api", json!({})),
        duplicated,
        divided,
        place_on(&["east", "north"], with(api, "spec.failover.application", json!({}))),
        place_on(&["east", "north"], simple("Graciously", database)),
        place_on(&["east", "north"], simple("Graciously", cron_job)),
        place_on(&["west", "north"], simple("Immediately", job)),
        place_on(&["west", "north"], simple("Immediately", scripted(deployment("ledger", 2), "stop-seconds", "1"))),
    ]);
    // The sandbox has no metrics, so this stands in for the HPA. It takes `spec.replicas` from Lifeboat's field set.
    fleet.kubectl("east", &["scale", "deployment/api", "--replicas=3"]);
    fleet.until(
        || fleet.get("hub", "resourcebindings/api")["status"]["clusters"][0].clone(),
        |copy| copy["autoscaled"]["Deployment.apps/api"]["replicas"] == 3 && copy["readyReplicas"] == 3,
    );
}

fn deploy_policies(fleet: &Fleet) {
    let lifeboat_object = |kind, name, spec| object("lifeboat.dev/v1alpha1", kind, name, json!({"spec": spec}));
    let backend = json!({"service": {"name": "shop", "port": {"number": 80}}});
    let network_policy_spec = json!({"podSelector": {"matchLabels": {"app": "shop"}}, "ingress": [{}]});
    let mut objects = vec![
        deployment("shop", 2),
        service("shop"),
        object("networking.k8s.io/v1", "Ingress", "shop", json!({"spec": {"defaultBackend": backend}})),
        object("networking.k8s.io/v1", "NetworkPolicy", "shop", json!({"spec": network_policy_spec})),
    ];
    let selectors: Vec<_> =
        objects.iter().map(|object| json!({"apiVersion": object["apiVersion"], "kind": object["kind"]})).collect();
    let policy_spec = json!({
        "resourceSelectors": selectors,
        "placement": ordered(&["east", "north"]),
        "failover": {"purgeDelaySeconds": 0},
    });
    objects.push(lifeboat_object("PropagationPolicy", "shop", policy_spec));

    // These two change nothing on members. They are here for their stored fields.
    let kill_time = Utc::now().trunc_subsecs(0) + TimeDelta::days(1);
    let kill_spec = json!({"cluster": "north", "node": KILLED_NODE, "at": kill_time});
    objects.push(lifeboat_object("NodeKill", "tomorrow", kill_spec));
    objects.push(lifeboat_object("PreemptibleNodePolicy", "spot", json!({"terminate": {"type": "DeleteNode"}})));
    fleet.apply(&objects);

    for name in ["shop-deployment", "shop-ingress", "shop-networkpolicy"] {
        fleet.await_condition(name, "Ready", "Available");
    }
    fleet.until(|| fleet.get("east", "services/shop"), Value::is_object);
    for object in ["propagationpolicies/shop", "nodekills/tomorrow", "preemptiblenodepolicies/spot"] {
        fleet.until(|| fleet.get("hub", object), |object| object["status"].is_object());
    }
}

/// Brings each of [`OPEN_MOVES`] to its phase.
fn open_moves(fleet: &Fleet) {
    let unready_on_west = |name| scripted(deployment(name, 1), "unready-on", "west");
    let slow_to_stop = |name| scripted(deployment(name, 1), "stop-seconds", "1");
    let delayed = simple("Graciously", deployment("graciously-purging", 1));
    let bindings = [
        simple("Graciously", unready_on_west("graciously-replacing")),
        with(delayed, "spec.failover.purgeDelaySeconds", json!(8)),
        simple("Immediately", slow_to_stop("immediately-scheduled")),
        simple("Immediately", slow_to_stop("immediately-removing")),
        simple("Immediately", unready_on_west("immediately-replacing")),
        simple("Never", deployment("never-retained", 1)),
    ]
    .map(|binding| place_on(&["north", "west"], binding));
    fleet.deploy(&bindings);
    let request_move = |name: &str| fleet.apply(&[task(name, name, "north")]);
    let wait_for_move = |name: &str| {
        let open = OPEN_MOVES.iter().find(|open| open.binding == name).unwrap();
        fleet.await_layout(name, open.layout);
        fleet.await_phase(name, open.phase);
    };

    deny_deletion(fleet, "north", "immediately-removing");
    fleet.apply(&[place_on(&["west", "north"], bindings[0].clone())]);
    wait_for_move("graciously-replacing");
    for name in ["immediately-removing", "immediately-replacing", "never-retained", "graciously-purging"] {
        request_move(name);
        wait_for_move(name);
    }
    fleet.inflict("west", Fault::Cut);
    request_move("immediately-scheduled");
    wait_for_move("immediately-scheduled");

    let get_move = |name: &str| fleet.get("hub", &format!("resourcebindings/{name}"))["status"]["moves"][0].clone();
    assert!(get_move("immediately-removing")["removalAt"].is_string());
    let scheduled = get_move("immediately-scheduled");
    assert!(scheduled["scheduledAt"].is_string() && scheduled["removalAt"].is_null(), "{scheduled}");
}

/// Makes `member` reject the deletion of the Deployment `name`.
fn deny_deletion(fleet: &Fleet, member: &str, name: &str) {
    let api_version = "admissionregistration.k8s.io/v1";
    let rule = json!({
        "apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments"], "resourceNames": [name],
        "operations": ["DELETE"],
    });
    let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]});
    let policy = object(api_version, "ValidatingAdmissionPolicy", name, json!({"spec": spec}));
    let spec = json!({"policyName": name, "validationActions": ["Deny"]});
    let policy_binding = object(api_version, "ValidatingAdmissionPolicyBinding", name, json!({"spec": spec}));
    fleet.try_apply(member, &[policy, policy_binding]).unwrap();
    let dry_run = ["delete", "deployment", name, "--dry-run=server"];
    fleet.until(|| fleet.try_kubectl(member, &dry_run, ""), Result::is_err).unwrap_err();
}

//! Who can do what: the roles, confined members, the guards on authors and credentials, and the limits.

use crate::{
    fixture::{Fleet, MEMBERS, block_on, free_address, http_get, scratch, text},
    manifests::*,
    spot::*,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{
    Api,
    api::{DeleteParams, ListParams, PostParams},
};
use lifeboat::{
    api::{MAX_MEMBERS, MemberCluster, MemberClusterSpec, SecretRef},
    sandbox::{Fault, Notice},
};
use serde_json::{Value, json};
use std::time::Instant;

const CONTROLLER: &str = "system:serviceaccount:lifeboat-system:lifeboat";
const MEMBER: &str = "system:serviceaccount:lifeboat-system:lifeboat-member";

/// Each line is `yes` or `no`, then the arguments of `kubectl auth can-i`.
#[track_caller]
fn assert_rights(fleet: &Fleet, cluster: &str, user: &str, lines: &[&str]) {
    for line in lines {
        let (answer, question) = line.split_once(' ').unwrap();
        let args: Vec<_> = ["auth", "can-i", "--as", user].into_iter().chain(question.split(' ')).collect();
        fleet.until(|| (line, fleet.try_kubectl(cluster, &args, "").is_ok()), |(_, can)| *can == (answer == "yes"));
    }
}

fn secret(name: &str, key: &str, value: &str) -> Value {
    object("v1", "Secret", name, json!({"stringData": {key: value}}))
}

fn mounting(workload: Value, secret: &str) -> Value {
    with(workload, "spec.template.spec.containers.0.envFrom", json!([{"secretRef": {"name": secret}}]))
}

fn stored_kubeconfig(fleet: &Fleet) -> Value {
    let get = ["-n", "lifeboat-system", "get", "secret/member-east", "-o", "jsonpath={.data.kubeconfig}"];
    serde_json::from_slice(&BASE64_STANDARD.decode(fleet.kubectl("hub", &get)).unwrap()).unwrap()
}

#[track_caller]
fn await_invalid(fleet: &Fleet, binding: &str, cause: &str) {
    fleet.until(|| fleet.await_condition(binding, "Ready", "Invalid"), |message| message.contains(cause));
}

#[test]
fn each_role_gives_what_its_holder_needs_and_no_more() {
    let mut fleet = Fleet::new();
    for role in ["author", "viewer"] {
        fleet.kubectl(
            "hub",
            &["create", "rolebinding", role, &format!("--clusterrole=lifeboat-{role}"), "--user", role],
        );
    }
    let web = simple("Graciously", deployment("web", 1)).to_string();
    fleet.until(|| fleet.try_kubectl("hub", &["--as=author", "apply", "-f", "-"], &web), Result::is_ok).unwrap();
    fleet.kubectl("hub", &["--as=author", "scale", "rb/web", "--replicas=2"]);
    fleet.await_layout("web", "east:2");
    let author = [
        "no patch rb --subresource=status",
        "no update et --subresource=status",
        "no create et -n lifeboat-system",
        "no create crb",
        "no get secrets",
    ];
    assert_rights(&fleet, "hub", "author", &author);
    assert_rights(&fleet, "hub", "viewer", &["yes list rb", "no patch rb", "no get rb --subresource=status"]);
    let controller = [
        "yes update leases -n lifeboat-system",
        "yes create events.events.k8s.io",
        "no update leases",
        "no create secrets -n lifeboat-system",
        "no patch configmaps/other -n lifeboat-system",
        "no create deployments",
        "no patch memberclusters",
    ];
    assert_rights(&fleet, "hub", CONTROLLER, &controller);
    let member = ["yes create pods", "no create pods --subresource=exec", "no delete pvc", "no create rolebindings"];
    assert_rights(&fleet, "east", MEMBER, &member);

    // On a new hub, the controller may be the first to need an ID.
    fleet.kubectl("hub", &["-n", "lifeboat-system", "delete", "configmap/lifeboat-hub"]);
    fleet.restart();
    let id = || fleet.try_kubectl("hub", &["-n", "lifeboat-system", "get", "configmap/lifeboat-hub"], "");
    fleet.until(id, Result::is_ok).unwrap();
}

#[test]
fn a_template_kind_needs_a_member_that_allows_it_and_a_right_on_the_hub() {
    let fleet = Fleet::new();
    for cluster in ["hub", "east"] {
        fleet.try_apply(cluster, &[crd("example.com", "v1", "Gizmo")]).unwrap();
        fleet.kubectl(cluster, &["wait", "--for=condition=Established", "crd", "--all"]);
    }
    let selectors = json!({"spec": {"resourceSelectors": [{"apiVersion": "example.com/v1", "kind": "Gizmo"}]}});
    fleet.apply(&[
        object("example.com/v1", "Gizmo", "one", json!({})),
        object("lifeboat.dev/v1alpha1", "PropagationPolicy", "gizmos", selectors),
    ]);
    let says = |cause: &str| {
        let message = || fleet.kubectl("hub", &["get", "pp/gizmos", "-o", "jsonpath={.status.conditions[0].message}"]);
        fleet.until(message, |message| message.contains(cause));
    };
    says("no member allows the kind");
    fleet.lifeboat(&["join", "east", "--allow-kind", "Gizmo.example.com"]).unwrap();
    says("forbidden");
    fleet.permit("example.com", "gizmos", &["get", "list", "watch"]);
    fleet.await_condition("one-gizmo", "Ready", "Available");
}

#[test]
fn a_confined_member_serves_only_its_namespaces_and_unjoin_removes_its_roles() {
    let fleet = Fleet::new();
    let (own, other) = (fleet.namespace.as_str(), &format!("{}-other", fleet.namespace));
    for (namespace, cause) in [("kube-system", "system namespace"), ("a,b", "repeat the flag")] {
        assert!(fleet.lifeboat(&["join", "east", "--allow-namespace", namespace]).unwrap_err().contains(cause));
    }
    fleet.lifeboat(&["join", "east", "--allow-namespace", other]).unwrap();
    let wide = fleet.lifeboat(&["join", "east", "--allow-kind", "PriorityClass.scheduling.k8s.io"]);
    assert!(wide.unwrap_err().contains("cluster-scoped"));
    let class = object("scheduling.k8s.io/v1", "PriorityClass", "high", json!({"value": 1}));
    let class = with(binding("class", "Graciously", &[class]), "kind", json!("ClusterResourceBinding"));
    fleet.deploy(&[simple("Graciously", deployment("first", 1)), class]);
    assert_eq!(fleet.layout("first"), "west:1");
    assert!(
        text(&fleet.get("hub", "resourcebindings/first")["status"]["rejected"]["east"]).contains("--allow-namespace")
    );
    let rejection = || fleet.kubectl("hub", &["get", "crb/class", "-o", "jsonpath={.status.rejected.east}"]);
    fleet.until(rejection, |why| why.contains("no cluster-scoped object"));

    fleet.lifeboat(&["join", "east", "--allow-namespace", own]).unwrap();
    fleet.lifeboat(&["join", "east"]).unwrap();
    assert_eq!(fleet.get("hub", "memberclusters/east")["spec"]["allowedNamespaces"], json!([own, other]));
    fleet.await_member("east", "Healthy");
    let rights = [
        "yes create deployments",
        "no create deployments -n default",
        "no get secrets -n kube-system",
        "no patch pods -n default",
        "no create pods --subresource=eviction -n default",
        "no create pods -n lifeboat-system",
        "no create namespaces",
        "no delete nodes",
    ];
    assert_rights(&fleet, "east", MEMBER, &rights);

    // The other namespace's owner takes Lifeboat's rights away, which must hurt only there.
    fleet.kubectl("east", &["-n", other, "delete", "rolebinding/lifeboat-member"]);
    fleet.inflict("east", Fault::Refuse);
    fleet.await_member("east", "Unreachable");
    fleet.heal("east");
    let unavailable = || fleet.get("hub", "memberclusters/east")["status"]["unavailableKinds"].to_string();
    fleet.until(unavailable, |kinds| kinds.contains(&format!("in {other}: ")));
    fleet.apply(&[secret("key", "value", "x")]);
    fleet.deploy(&[simple("Immediately", mounting(deployment("web", 2), "key"))]);
    assert!(fleet.layout("web") == "east:2" && !fleet.get("east", "secrets/key").is_null());
    let began = Instant::now();
    fleet.apply(&[task("leave", "web", "east")]);
    fleet.await_phase("web", "Completed");
    assert!(fleet.layout("web") == "west:2" && fleet.running("web").since(began).max() == Some(2));
    fleet.await_gone("east", "secrets/key");

    fleet.lifeboat(&["unjoin", "east"]).unwrap();
    let left = ["get", "roles,rolebindings", "-A", "--field-selector=metadata.name=lifeboat-member", "-o", "name"];
    assert_eq!(fleet.kubectl("east", &left), "");
}

#[test]
fn a_copy_in_a_namespace_that_is_no_longer_allowed_is_unknown_and_not_gone() {
    let fleet = Fleet::new();
    fleet.lifeboat(&["join", "east", "--allow-namespace", &fleet.namespace]).unwrap();
    fleet.await_member("east", "Healthy");
    fleet.deploy(&[simple("Immediately", deployment("ledger", 1))]);
    let list = |namespaces: Value| {
        fleet.patch("hub", "membercluster/east", json!({"spec": {"allowedNamespaces": namespaces}}));
        fleet.lifeboat(&["join", "east"]).unwrap();
    };
    let began = Instant::now();
    list(json!(["default"]));
    assert_rights(&fleet, "east", MEMBER, &["no list deployments"]);
    fleet.await_unready("ledger", "does not allow the namespace");
    fleet.apply(&[task("leave", "ledger", "east")]);
    let task = || fleet.get("hub", "evictiontasks/leave")["status"]["message"].to_string();
    fleet.until(task, |message| message.contains("does not allow the namespace"));
    assert_eq!(fleet.layout("ledger"), "east:1");

    list(json!([]));
    fleet.await_phase("ledger", "Completed");
    assert!(fleet.layout("ledger") == "west:1" && fleet.running("ledger").since(began).max() == Some(1));
}

#[test]
fn kills_on_a_confined_member_move_its_bindings_and_say_what_they_leave() {
    let fleet = Fleet::new();
    fleet.lifeboat(&["join", "east", "--allow-namespace", &fleet.namespace]).unwrap();
    fleet.await_member("east", "Healthy");
    fleet.add_due("old", "a");
    fleet.deploy(&[simple("Graciously", on_spot(deployment("web", 1)))]);
    fleet.run_unbound(&[on_spot(deployment("unbound", 1))]);
    fleet.add_spot("safe", "b");
    fleet.apply(&[eager_policy(json!({"type": "DeleteNode"}))]);
    fleet.await_kill("old", "DryRun", "confined");
    fleet.notice("old", Notice::Aws);
    fleet.await_kill("old", "Drained", "neither drains nor ends");
    fleet.until(|| fleet.nodes_of("web"), |nodes| *nodes == ["safe"]);
    assert_eq!(fleet.nodes_of("unbound"), ["old"]);
}

#[test]
fn an_author_gains_nothing_beyond_the_namespace() {
    let fleet = Fleet::new();
    let overriding = |name: &str, path: &str, value: Value| {
        let overrides = json!([{"patch": [{"op": "add", "path": path, "value": value}]}]);
        with(binding(name, "Graciously", &[service(name)]), "spec.overrides", overrides)
    };
    let owner = json!([{"apiVersion": "v1", "kind": "Node", "name": "east-1", "uid": "1"}]);
    let marks = json!({"lifeboat.dev/binding": "other", "lifeboat.dev/shared": "true"});
    let marked =
        overriding("marked", "/metadata", json!({"name": "marked", "ownerReferences": owner, "annotations": marks}));
    let forged = json!({"lifeboat.dev/template": "Secret/../../lifeboat-system/secrets/x"});
    fleet.deploy(&[with(marked, "metadata.annotations", forged)]);
    let metadata = fleet.get("east", "services/marked")["metadata"].clone();
    assert!(metadata["ownerReferences"].is_null() && metadata["annotations"]["lifeboat.dev/shared"].is_null());
    assert_eq!(metadata["annotations"]["lifeboat.dev/binding"], "marked");

    let addresses = json!(["192.0.2.1"]);
    let resource = |kind, name| json!([{"apiVersion": "v1", "kind": kind, "name": name}]);
    let referring = |name, resources| with(binding(name, "Graciously", &[]), "spec.resources", resources);
    let declared = json!({"spec": {"secretRef": {"namespace": fleet.namespace, "name": "south"}}});
    fleet.apply(&[
        secret("south", "kubeconfig", "{}"),
        object("lifeboat.dev/v1alpha1", "MemberCluster", "south", declared),
    ]);
    fleet.await_member("south", "CredentialRefused");
    fleet.apply(&[
        binding("captor", "Graciously", &[with(service("captor"), "spec.externalIPs", addresses.clone())]),
        overriding("sly", "/spec/externalIPs", addresses),
        binding("root", "Graciously", &[config_map("kube-root-ca.crt", "x")]),
        referring("neighbour", resource("Secret", "member-east")),
        referring("credential", resource("Secret", "south")),
        simple("Graciously", mounting(deployment("mounted", 1), "south")),
    ]);
    for (binding, cause) in [
        ("captor", "externalIPs"),
        ("root", "keeps its own"),
        ("neighbour", "not in this namespace"),
        ("credential", "member's kubeconfig"),
        ("mounted", "member's kubeconfig"),
    ] {
        await_invalid(&fleet, binding, cause);
    }
    assert!(fleet.await_condition("sly", "Scheduled", "Unschedulable").contains("externalIPs"));

    // A task reaches only the binding of that name in its own namespace.
    let stray = task("stray", "marked", "east").to_string();
    for namespace in ["default", "lifeboat-system"] {
        fleet.try_kubectl("hub", &["-n", namespace, "apply", "-f", "-"], &stray).unwrap();
        let message =
            || fleet.kubectl("hub", &["-n", namespace, "get", "et/stray", "-o", "jsonpath={.status.message}"]);
        fleet.until(message, |message| message.contains("no binding marked"));
    }
}

#[test]
fn the_hubs_pod_security_level_holds_in_a_namespace_that_the_member_had_already() {
    let fleet = Fleet::new();
    let enforce = |cluster, level: &str| {
        let label = format!("pod-security.kubernetes.io/enforce={level}");
        fleet.kubectl(cluster, &["label", "namespace", &fleet.namespace, &label]);
    };
    enforce("hub", "baseline");
    fleet.kubectl("east", &["create", "namespace", &fleet.namespace]);
    let agent = with(deployment("agent", 1), "spec.template.spec.hostPID", json!(true));
    fleet.apply(&[with(simple("Graciously", agent), "spec.placement", ordered(&["east"]))]);
    fleet.deploy(&[simple("Graciously", deployment("web", 1))]);
    fleet.await_unready("agent", "its pods use hostPID");
    assert!(fleet.get("east", "deployments/agent").is_null() && fleet.layout("web") == "east:1");
    enforce("east", "privileged");
    fleet.await_condition("agent", "Ready", "Available");
}

#[test]
fn no_credential_or_secret_value_reaches_a_log_a_status_or_an_event() {
    const VALUE: &str = "hunter2-is-the-password";
    let mut fleet = Fleet::new();
    let kubeconfig = stored_kubeconfig(&fleet);
    let token = text(&kubeconfig["users"][0]["user"]["token"]);
    let script = scratch("noisy-login.sh");
    std::fs::write(&script, format!("echo {token}; echo {token} >&2; exit 1")).unwrap();
    let (listing, address) = (format!("sh {}", script.display()), free_address());
    fleet.start_as(fleet.run_command().env("RUST_LOG", "trace").args([
        "--allow-exec",
        &listing,
        "--listen",
        &address.to_string(),
    ]));

    // This member's admission quotes what it refuses.
    let rules = json!([{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]}]);
    let check =
        json!({"expression": "object.metadata.name != 'quoted'", "messageExpression": "'no: ' + object.data.value"});
    let admission = |kind, spec| object("admissionregistration.k8s.io/v1", kind, "quote", json!({"spec": spec}));
    let admission = [
        admission(
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": {"resourceRules": rules}, "validations": [check]}),
        ),
        admission("ValidatingAdmissionPolicyBinding", json!({"policyName": "quote", "validationActions": ["Deny"]})),
    ];
    fleet.try_apply("east", &admission).unwrap();
    let rehearse =
        ["-n", "default", "create", "secret", "generic", "quoted", "--from-literal=value=x", "--dry-run=server"];
    fleet.until(|| fleet.try_kubectl("east", &rehearse, ""), Result::is_err).unwrap_err();
    let refused =
        with(simple("Graciously", mounting(deployment("refused", 1), "quoted")), "spec.placement", ordered(&["east"]));
    fleet.apply(&[secret("quoted", "value", VALUE), secret("key", "value", VALUE), refused]);
    fleet.deploy(&[simple("Graciously", mounting(deployment("web", 1), "key"))]);
    fleet.await_unready("refused", "withheld");

    let logging_in = |exec: Value| with(kubeconfig.clone(), "users.0.user", json!({"exec": exec})).to_string();
    let cases = [
        ("noisy", logging_in(json!({"command": "sh", "args": [script]})), "login program"),
        ("arguments", logging_in(json!({"command": "sh", "args": ["-c", format!(": {token}")]})), "other arguments"),
        ("broken", format!("users: [{token}"), "not a valid kubeconfig"),
    ];
    for (name, kubeconfig, cause) in cases {
        let spec = json!({"spec": {"secretRef": {"namespace": fleet.namespace, "name": name}}});
        fleet.apply(&[
            secret(name, "kubeconfig", &kubeconfig),
            object("lifeboat.dev/v1alpha1", "MemberCluster", name, spec),
        ]);
        let message = || fleet.await_reason(&format!("memberclusters/{name}"), "Ready", "CredentialRefused");
        fleet.until(message, |message| message.contains(cause));
    }
    fleet.apply(&[task("away", "refused", "east")]);
    fleet.until(|| fleet.kubectl("hub", &["events"]), |events| events.contains("task away"));
    let metrics = fleet.until(|| http_get(address, "/metrics"), |metrics| metrics.contains("lifeboat_members"));
    let seen = fleet.kubectl("hub", &["get", "lifeboat,events", "-A", "-o", "yaml"])
        + &metrics
        + &std::fs::read_to_string(&fleet.log).unwrap();
    for (index, hidden) in [VALUE, &BASE64_STANDARD.encode(VALUE), &token].into_iter().enumerate() {
        assert!(!seen.contains(hidden), "value {index} is shown");
    }
}

#[test]
fn a_webhooks_token_needs_https_or_loopback() {
    let fleet = Fleet::new();
    for (url, accepted) in [
        ("https://hook.invalid/end", true),
        ("http://127.0.0.1:8080/end", true),
        ("http://[::1]:8080", true),
        ("http://hook.invalid/end", false),
        ("http://localhost.invalid", false),
    ] {
        let policy = policy(json!({"type": "Webhook", "url": url, "tokenSecretRef": {"name": "hook"}}));
        let result = fleet.try_kubectl("hub", &["apply", "--dry-run=server", "-f", "-"], &policy.to_string());
        assert_eq!(
            result.as_ref().err().map(|why| why.contains("only over https")),
            (!accepted).then_some(true),
            "{result:?}"
        );
    }
}

#[test]
fn a_binding_that_outgrows_a_limit_says_so() {
    let fleet = Fleet::new();
    let sources: Vec<_> = (0..1025).map(|index| json!({"configMapRef": {"name": format!("c{index}")}})).collect();
    fleet.apply(&[simple(
        "Graciously",
        with(deployment("needy", 1), "spec.template.spec.containers.0.envFrom", json!(sources)),
    )]);
    await_invalid(&fleet, "needy", "more than 1024 dependencies");

    // The spec fits in etcd, but not with every name again for each of three copies.
    let maps: Vec<_> = (0..256).map(|index| config_map(&format!("{index:x<250}"), &"x".repeat(5300))).collect();
    let huge = with(binding("huge", "Graciously", &maps), "spec.placement", json!({}));
    fleet.try_kubectl("hub", &["create", "-f", "-"], &huge.to_string()).unwrap();
    assert!(fleet.await_condition("huge", "Ready", "TooLarge").contains("split it"));
    fleet.patch("hub", "rb/huge", json!({"spec": {"manifests": [config_map("small", "x")]}}));
    fleet.await_condition("huge", "Ready", "Available");
}

#[test]
fn the_newest_members_beyond_the_limit_are_not_connected() {
    let mut fleet = Fleet::new();
    fleet.lifeboat(&["unjoin", "north"]).unwrap();
    fleet.crash();
    let members = Api::<MemberCluster>::all(block_on(async { fleet.sandbox.client("hub") }).unwrap());
    // Of those made in the same second, the last by name are the newest.
    let declare = |name: &str, secret: &str| {
        let spec = MemberClusterSpec { secret_ref: SecretRef::named(secret.into()), ..Default::default() };
        block_on(members.create(&PostParams::default(), &MemberCluster::new(name, spec))).unwrap();
    };
    (MEMBERS.len() - 1..MAX_MEMBERS).for_each(|index| declare(&format!("x{index:04}"), "absent"));
    assert!(fleet.lifeboat(&["join", "north"]).unwrap_err().contains("at most 1000 members"));
    fleet.lifeboat(&["join", "east"]).unwrap();
    declare("zenith", "absent");
    fleet.restart();
    assert!(fleet.await_reason("memberclusters/zenith", "Ready", "TooManyMembers").contains("1000 oldest"));
    block_on(members.delete("x0500", &DeleteParams::default())).unwrap();
    fleet.await_member("zenith", "CredentialRefused");
    fleet.crash();
    block_on(members.delete_collection(&DeleteParams::default(), &ListParams::default())).unwrap();
}

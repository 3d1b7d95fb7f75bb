//! Bad input: refused by the API server with the field named, or else explained in status.

use crate::{
    fixture::{Fleet, text},
    manifests::*,
};
use serde_json::{Value, json};

fn web(path: &str, value: Value) -> Value {
    with(simple("Graciously", deployment("web", 1)), path, value)
}

#[test]
fn the_api_server_refuses_a_bad_object_and_names_the_field() {
    let fleet = Fleet::new();
    let manifest = |api_version, kind| web("spec.manifests.0", object(api_version, kind, "x", json!({})));
    let selector =
        |test| web("spec.placement", json!({"clusterAffinity": {"labelSelector": {"matchExpressions": [test]}}}));
    let member = |spec| object("lifeboat.dev/v1alpha1", "MemberCluster", "south", json!({"spec": spec}));
    fleet.apply(&[task("fixed", "web", "east")]);
    for (object, field) in [
        (web("spec.failover.purgeMode", json!("Gracefully")), "spec.failover.purgeMode"),
        (web("spec.failover.gracePeriodSeconds", json!(-1)), "spec.failover.gracePeriodSeconds"),
        (web("spec.failover.purgeMod", json!("Never")), "\"purgeMod\""),
        (web("spec.replicas", json!(-1)), "spec.replicas"),
        (web("spec.manifests", json!([])), "spec.manifests"),
        (web("spec.manifests", json!(vec![service("web"); 257])), "spec.manifests"),
        (web("spec.manifests.0.metadata", json!({})), "spec.manifests[0].metadata.name"),
        (web("spec.manifests.0.metadata.name", json!("../x")), "spec.manifests[0].metadata.name"),
        (manifest("v1", "Secret"), "spec.manifests[0].kind"),
        (manifest("/v1", "Secret"), "spec.manifests[0].apiVersion"),
        (manifest("v1", "List"), "spec.manifests[0].kind"),
        (web("spec.placement.clusterAffinity", json!({})), "clusterAffinity or clusterAffinities"),
        (web("spec.placement.clusterTolerations", json!([{"value": "x"}])), "clusterTolerations[0].operator"),
        (selector(json!({"key": "a", "operator": "Has"})), "matchExpressions[0].operator"),
        (selector(json!({"key": "a", "operator": "In"})), "matchExpressions[0].values"),
        (with(task("t", "web", "east"), "spec.replicas", json!(0)), "spec.replicas"),
        (with(task("t", "web", "east"), "spec.node", json!("a,b=c")), "spec.node"),
        (task("fixed", "web", "west"), "cannot change"),
        (member(json!({})), "\"secretRef\""),
        (member(json!({"secretRef": {"name": "a,b=c"}})), "spec.secretRef.name"),
        (
            member(json!({"secretRef": {"name": "a"}, "taints": [{"key": "a", "effect": "Never"}]})),
            "spec.taints[0].effect",
        ),
    ] {
        let error = fleet.try_apply("hub", &[object]).unwrap_err();
        assert!(error.contains(field), "{field} is not named in: {error}");
    }
    assert!(fleet.kubectl("hub", &["explain", "rb.spec.failover.purgeDelaySeconds"]).contains("both serve"));
}

#[test]
fn the_rest_gets_a_condition_that_names_the_cause_and_stops_no_other_binding() {
    let fleet = Fleet::new();
    let divided = |binding| with(binding, "spec.placement", json!({"replicaScheduling": {}}));
    let holding = |manifests: &[Value]| binding("web", "Graciously", manifests);
    let scaler = json!({"spec": {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 3}});
    let token = json!({"type": "kubernetes.io/service-account-token", "metadata": {"annotations": {"kubernetes.io/service-account.name": "robot"}}});
    fleet.apply(&[object("v1", "ServiceAccount", "robot", json!({})), object("v1", "Secret", "token", token)]);
    let cases = [
        (web("spec.manifests.0.metadata.namespace", json!("kube-system")), "metadata.namespace"),
        (web("spec.manifests.0.spec.replicas", json!("two")), "spec.replicas"),
        (web("spec.manifests.0.spec", json!([])), "spec is missing"),
        (web("spec.placement", ordered(&["east", "east"])), "two groups"),
        (web("spec.placement", ordered(&["mars"])), "no member matches"),
        (web("spec.resources", json!([{"apiVersion": "v1", "kind": "Secret", "name": "token"}])), "token Secret"),
        (
            web("spec.resources", json!([{"apiVersion": "v1", "kind": "Node", "name": "x"}])),
            "no member allows the kind",
        ),
        (holding(&[service("web"), service("web")]), "twice"),
        (
            holding(&[object("rbac.authorization.k8s.io/v1", "RoleBinding", "admin", json!({}))]),
            "does not allow the kind",
        ),
        (holding(&[object("v1", "Namespace", "other", json!({}))]), "does not allow the kind"),
        (with(holding(&[service("web")]), "spec.replicas", json!(2)), "exactly one workload"),
        (divided(holding(&[deployment("a", 1), deployment("b", 1)])), "exactly one workload"),
        (
            divided(holding(&[
                deployment("web", 1),
                object("autoscaling/v2", "HorizontalPodAutoscaler", "web", scaler),
            ])),
            "Divided",
        ),
    ];
    let named = |index: usize| with(cases[index].0.clone(), "metadata.name", json!(format!("bad-{index}")));
    fleet.apply(&(0..cases.len()).map(named).collect::<Vec<_>>());
    for (index, (_, cause)) in cases.iter().enumerate() {
        let scheduled =
            || fleet.get("hub", &format!("resourcebindings/bad-{index}"))["status"]["conditions"][0].clone();
        fleet.until(scheduled, |it| it["status"] == "False" && text(&it["message"]).contains(cause));
    }
    for namespace in ["kube-system", "lifeboat-system"] {
        fleet
            .try_kubectl("hub", &["-n", namespace, "apply", "-f", "-"], &holding(&[service("web")]).to_string())
            .unwrap();
        let message = ["-n", namespace, "get", "rb/web", "-o", "jsonpath={.status.conditions[0].message}"];
        fleet.until(|| fleet.kubectl("hub", &message), |it| it.contains("system namespace"));
    }

    fleet.deploy(&[simple("Graciously", deployment("good", 1))]);
    assert!(fleet.layout("good") == "east:1" && fleet.get("east", "services/web").is_null());
    fleet.apply(&[task("typo", "god", "east"), task("elsewhere", "good", "west")]);
    assert!(text(&fleet.await_phase("good", "Cancelled")["status"]["message"]).contains("no copy on west"));
    assert!(text(&fleet.await_phase("god", "Cancelled")["status"]["message"]).contains("no binding god"));
}

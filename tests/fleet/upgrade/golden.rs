//! Hashes, names and texts that release 0.1.0 stored or displayed. These tests need no API server.
//!
//! The expected values are the release's. If one fails, the change breaks upgrades: keep the stored spelling, or add a
//! migration. Do not update the value.

#[path = "../../placement/fleet.rs"]
#[allow(dead_code, reason = "the placement tests use the rest")]
mod planner_fixture;

use crate::fixture::block_on;
use axum::{Router, routing::put};
use chrono::TimeDelta;
use lifeboat::{
    api::{KillPhase, ObjectKey, Phase, PurgeMode, Reason, Record, State, Version, marks},
    hub::{Hub, parse},
    plan::{
        KindState,
        forecast::Fate,
        kills::{KillInput, Step, plan_kills},
        leadership::{Holder, Mark, Request},
        propagation::{Catalog, Deed, Scene},
    },
    workload::{
        Bundle, HubObject, Manifest, Node, Observed, Signs, Site, Stamp, Strategy, Surroundings, Template, kind,
    },
};
use planner_fixture::{NOW, Subject};
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Mutex},
};

// The inputs of the hashes are defined in this file, so that an edit to a shared test helper cannot change them.

fn build_metadata(name: &str) -> Value {
    json!({
        "name": name, "namespace": "shop", "uid": "uid-1", "resourceVersion": "2", "generation": 1,
        "creationTimestamp": "2030-01-01T00:00:00Z",
    })
}

/// Returns an object of the ordinary kind, as a user writes it.
fn build_object(qualified_kind: &str) -> Value {
    let (kind, group) = kind::split(qualified_kind);
    let selector = json!({"matchLabels": {"app": "web"}});
    let container = json!({"name": "app", "image": "example.invalid/app:1", "resources": {"requests": {"cpu": 0.5}}});
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container]}});
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let mut object = match kind {
        "ConfigMap" => json!({"data": {"second": "caf\u{e9}", "first": "\"quoted\"\n"}}),
        "Secret" => json!({"type": "Opaque", "data": {"value": "ZXhhbXBsZQ=="}}),
        "ServiceAccount" => json!({"imagePullSecrets": [{"name": "pull"}], "secrets": [{"name": "generated"}]}),
        "PersistentVolumeClaim" => json!({"spec": claim}),
        "Service" => json!({"spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}}),
        "Ingress" => json!({"spec": {"defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}}}),
        "NetworkPolicy" => json!({"spec": {"podSelector": selector, "ingress": [{}]}}),
        "PodDisruptionBudget" => json!({"spec": {"selector": selector, "minAvailable": 1}}),
        "Deployment" => json!({"spec": {"replicas": 3, "selector": selector, "template": template}}),
        "StatefulSet" => json!({"spec": {
            "replicas": 3, "selector": selector, "template": template,
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
        }}),
        "DaemonSet" | "Job" => json!({"spec": {"selector": selector, "template": template}}),
        "CronJob" => json!({"spec": {"schedule": "0 * * * *", "jobTemplate": {"spec": {"template": template}}}}),
        "HorizontalPodAutoscaler" => json!({"spec": {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 5,
        }}),
        _ => panic!("no object is defined for the kind {qualified_kind}"),
    };
    let version = if kind == "HorizontalPodAutoscaler" { "v2" } else { "v1" };
    object["apiVersion"] = format!("{group}/{version}").trim_start_matches('/').into();
    object["kind"] = kind.into();
    object["metadata"] = json!({"name": "web", "labels": {"team": "shop"}});
    object
}

fn build_bundle(spec: Value, is_made_by_policy: bool) -> Bundle {
    let binding = parse::binding(&json!({"metadata": build_metadata("web"), "spec": spec}).to_string()).unwrap();
    let context = Surroundings {
        namespace: "shop",
        by_policy: is_made_by_policy,
        scales: &BTreeMap::new(),
        members: &mut std::iter::empty(),
        hub: &mut |_, _| HubObject::Absent,
    };
    binding.application.bundle(context).unwrap()
}

#[test]
fn placement_digests_match_the_release() {
    let affinity = json!({
        "clusterNames": ["east", "west"],
        "exclude": ["north"],
        "labelSelector": {
            "matchLabels": {"tier": "gold"},
            "matchExpressions": [{"key": "site", "operator": "NotIn", "values": ["lab"]}],
        },
        "fieldSelector": {"matchExpressions": [{"key": "region", "operator": "In", "values": ["europe"]}]},
    });
    let weighted = json!({
        "clusterAffinity": affinity,
        "clusterTolerations": [{"key": "maintenance", "operator": "Exists"}],
        "replicaScheduling": {
            "replicaSchedulingType": "Divided",
            "replicaDivisionPreference": "Weighted",
            "weightPreference": {"staticWeightList": [{"targetCluster": {"clusterNames": ["east"]}, "weight": 2}]},
        },
        "spreadConstraints": [{"spreadByField": "cluster", "minGroups": 1, "maxGroups": 2}, {"spreadByLabel": "site"}],
    });
    let overflow = json!([{"affinityName": "burst", "clusterNames": ["north"]}]);
    let grouped = json!({
        "clusterAffinities": [
            {"affinityName": "primary", "clusterNames": ["east"], "overflowAffinities": overflow},
            {"affinityName": "backup", "clusterNames": ["west"]},
        ],
        "replicaScheduling": {
            "replicaSchedulingType": "Divided",
            "weightPreference": {"dynamicWeight": "AvailableReplicas"},
        },
    });
    let aggregated =
        json!({"replicaScheduling": {"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Aggregated"}});
    let duplicated = json!({"replicaScheduling": {"replicaSchedulingType": "Duplicated"}});
    let actual = [
        (Strategy::Single, "Immediately", json!({})),
        (Strategy::Duplicated, "Graciously", json!({})),
        (Strategy::Duplicated, "Graciously", duplicated),
        (Strategy::Divided, "Graciously", weighted),
        (Strategy::Divided, "Graciously", grouped),
        (Strategy::Divided, "Graciously", aggregated),
    ]
    .map(|(strategy, purge_mode, placement)| {
        let manifests = [build_object("Deployment.apps")];
        let spec = json!({"manifests": manifests, "placement": placement, "failover": {"purgeMode": purge_mode}});
        let bundle = build_bundle(spec, false);
        assert_eq!(bundle.strategy, strategy);
        bundle.placement_digest
    });
    assert_eq!(
        actual,
        [
            "59405734e15782e38c8a7103",
            "ae214a456f46f0e38029246d",
            "077acc87e55a332fdfa861fe",
            "8c62ae166530e69b779d2a1f",
            "ca5e8e8b9ce535dd33dabcb3",
            "88b9dd80eb530c80478c49c1"
        ]
    );
}

#[test]
fn editions_match_the_release() {
    let overrides = json!([{
        "clusterAffinity": {"clusterNames": ["west"]},
        "kind": "Deployment",
        "name": "web",
        "imageRegistry": "mirror.invalid",
        "labels": {"site": "west"},
        "annotations": {"note": "west"},
        "patch": [{"op": "add", "path": "/spec/minReadySeconds", "value": 5}, {"op": "remove", "path": "/spec/paused"}],
    }]);
    let several_kinds = ["StatefulSet.apps", "Service", "CronJob.batch", "Deployment.apps"].map(build_object);
    let actual = [
        json!({"manifests": [build_object("Deployment.apps")]}),
        json!({"manifests": [build_object("Deployment.apps")], "overrides": overrides}),
        json!({"manifests": several_kinds}),
    ]
    .map(|spec| build_bundle(spec, false).edition);
    assert_eq!(actual, ["daa9a3bed8c01f0f08e4b52b", "7fd2f66c9ff2368ba91f4e5f", "58f49dad3d8bd65e040aa3ec"]);
}

#[test]
fn manifest_digests_match_the_release() {
    let actual = [
        "ConfigMap",
        "Secret",
        "ServiceAccount",
        "PersistentVolumeClaim",
        "Service",
        "Ingress.networking.k8s.io",
        "NetworkPolicy.networking.k8s.io",
        "PodDisruptionBudget.policy",
        "Deployment.apps",
        "StatefulSet.apps",
        "DaemonSet.apps",
        "Job.batch",
        "CronJob.batch",
        "HorizontalPodAutoscaler.autoscaling",
    ]
    .map(|kind| {
        let manifest = Manifest::new(build_object(kind), "shop").unwrap();
        format!("{} {}", manifest.key, manifest.digest)
    });
    assert_eq!(
        actual,
        [
            "ConfigMap/web 805bd49adac297793c594866",
            "Secret/web 1c85747f3e71f46f7de5bba2",
            "ServiceAccount/web 3934eb62431b9c361aae45f0",
            "PersistentVolumeClaim/web 7584a33f0e3ee2c405ee1804",
            "Service/web 151ba1ca9d383a74e3da6cdb",
            "Ingress.networking.k8s.io/web 930427e9a28ead3906f6de79",
            "NetworkPolicy.networking.k8s.io/web c49486663518afbfcfd8e801",
            "PodDisruptionBudget.policy/web 57bd3c38432772ab411d2cae",
            "Deployment.apps/web 3654f34b28ff5e43ecf3b71b",
            "StatefulSet.apps/web f9da9dfa2f8dda7018ac7265",
            "DaemonSet.apps/web 4a395504161973d0dc5b4ea5",
            "Job.batch/web 09030075fffff71cd14187d9",
            "CronJob.batch/web 823b56fb5f26547cd467f029",
            "HorizontalPodAutoscaler.autoscaling/web df193b9add5547fd2a29fb0e"
        ]
    );
}

fn render_object(manifest: &Manifest) -> Value {
    let site = Site { hub: "hub-1", member: "east", namespace: "shop" };
    manifest.render(&Stamp { site, binding: "web", move_counter: 7 }, manifest.replicas, None)
}

#[test]
fn marks_on_member_objects_match_the_release() {
    let state = State { from: "west".into(), values: [("example.com/offset".into(), "42".into())].into() };
    let deployment = Manifest::new(build_object("Deployment.apps"), "shop").unwrap().carrying(&state);
    let mut rendered = render_object(&deployment);
    let expected_annotations = json!({
        "example.com/offset": "42",
        "lifeboat.dev/binding": "web",
        "lifeboat.dev/digest": "121802ab6ee387350ca73fd2",
        "lifeboat.dev/move": "7",
        "lifeboat.dev/moved-from": "west",
        "lifeboat.dev/placed-as": "east/shop/Deployment.apps/web",
        "lifeboat.dev/preserved": "example.com/offset",
    });
    assert_eq!(rendered["metadata"]["annotations"], expected_annotations);
    let expected_labels = json!({"example.com/offset": "42", "lifeboat.dev/hub": "hub-1", "team": "shop"});
    assert_eq!(rendered["metadata"]["labels"], expected_labels);
    assert_eq!(rendered["spec"], build_object("Deployment.apps")["spec"], "a changed pod template restarts pods");

    rendered["metadata"]["namespace"] = "shop".into();
    let observed = Observed::parse(&rendered.to_string(), "Deployment.apps", "hub-1", "east").unwrap().marks.unwrap();
    assert_eq!((&*observed.binding, observed.move_counter, observed.inherited), ("web", 7, Some(Box::new(state))));

    let policy_bundle = build_bundle(json!({"manifests": [build_object("Service")]}), true);
    let expected_annotations = json!({
        "lifeboat.dev/binding": "web",
        "lifeboat.dev/digest": "419f751130d5327fa88f90f2",
        "lifeboat.dev/move": "7",
        "lifeboat.dev/placed-as": "east/shop/Service/web",
        "lifeboat.dev/shared": "true",
    });
    assert_eq!(render_object(&policy_bundle.manifests[0])["metadata"]["annotations"], expected_annotations);
}

#[test]
fn other_metadata_keys_match_the_release() {
    for (actual, expected) in [
        (marks::MANAGER, "lifeboat"),
        (marks::FINALIZER, "lifeboat.dev/copies"),
        (marks::TEMPLATE, "lifeboat.dev/template"),
        (marks::POLICY, "lifeboat.dev/policy"),
        (marks::FENCE, "lifeboat.dev/out-of-service"),
        (marks::DRAIN, "lifeboat.dev/drain"),
        (marks::CONTEXT, "lifeboat.dev/context"),
        (marks::SERVER, "lifeboat.dev/server"),
        (marks::CLUSTER_UID, "lifeboat.dev/cluster-uid"),
        (marks::KILL_AT, "lifeboat.dev/kill-at"),
        (marks::CORDON, "lifeboat.dev/cordoned-by"),
        (marks::ROOM_FOR, "lifeboat.dev/room-for"),
    ] {
        assert_eq!(actual, expected);
    }
}

/// Returns the class and name of each NodeKill that is created for a spot node with `annotations` and `taints`.
fn plan_node_kills(mut annotations: Value, taints: Value) -> Vec<String> {
    annotations["container.googleapis.com/instance_id"] = "1234".into();
    let node = json!({
        "metadata": {
            "name": "spot-1", "uid": "node-uid", "resourceVersion": "2", "creationTimestamp": NOW,
            "labels": {"cloud.google.com/gke-preemptible": "true"}, "annotations": annotations,
        },
        "spec": {"taints": taints},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    });
    let mut member = planner_fixture::member("east", json!({}), []);
    member.nodes.insert("spot-1".into(), Arc::new(Node::parse(&node.to_string(), "hub-1", &Signs::default()).unwrap()));
    let policy = json!({"metadata": build_metadata("spot"), "spec": {"terminate": {"type": "DeleteNode"}}});
    let plan = plan_kills(&KillInput {
        now: NOW,
        name: "east",
        member: Some(&member),
        blindness: None,
        kills: &BTreeMap::new(),
        policies: &[Arc::new(parse::policy(&policy.to_string()).unwrap())],
        memos: &HashMap::new(),
        binding_exists: &|_| false,
        blocker: &|_, _| None,
        lead: TimeDelta::minutes(10),
    });
    let format_kill = |step| match step {
        Step::Create(kill) => Some(format!("{} {}", json!(kill.spec.class).as_str()?, kill.metadata.name?)),
        _ => None,
    };
    plan.steps.into_values().filter_map(format_kill).collect()
}

#[test]
fn node_kill_names_match_the_release() {
    let actual = [
        plan_node_kills(json!({}), json!([])),
        plan_node_kills(json!({"lifeboat.dev/kill-at": NOW + TimeDelta::hours(1)}), json!([])),
        plan_node_kills(json!({}), json!([{"key": "aws-node-termination-handler/spot-itn", "effect": "NoSchedule"}])),
    ];
    assert_eq!(
        actual.concat(),
        ["Planned east-spot-1-77372", "Scheduled east-spot-1-1fafb", "Deadline east-spot-1-4a335"]
    );
}

/// Returns the name of the binding that a policy creates for the object, given the names of the existing bindings.
fn plan_binding_name(api_version: &str, kind: &str, name: &str, existing_names: &[&str]) -> String {
    let key = ObjectKey::of(api_version, kind, name);
    let object = json!({"metadata": build_metadata(name), "spec": {}});
    let template = Arc::new(Template::parse(&object.to_string(), key.kind(), api_version).unwrap());
    let mut catalog = Catalog::default();
    catalog.set(&template, true);
    catalog.kinds.insert(key.kind().into(), KindState::Synced);
    let selectors = json!([{"apiVersion": api_version, "kind": kind}]);
    let policy = json!({"metadata": build_metadata("apps"), "spec": {"resourceSelectors": selectors}});
    let policy = parse::propagation(&policy.to_string()).unwrap();
    let context = Scene {
        now: NOW,
        catalog: &catalog,
        policies: &|_| vec![&policy],
        made_for: &|_| None,
        was_written: &|_| false,
        binding_exists: &|id| existing_names.contains(&&*id.name),
        is_bound_by_hand: &|_| false,
    };
    match context.review(&template.place()).deed {
        Some(Deed::Create(id, ..)) => id.name.to_string(),
        other => panic!("expected a binding to be created for {key}, got {other:?}"),
    }
}

#[test]
fn names_of_policy_bindings_match_the_release() {
    let actual = [
        plan_binding_name("apps/v1", "Deployment", "web", &[]),
        plan_binding_name("apps/v1", "Deployment", "web", &["web-deployment"]),
        plan_binding_name("v1", "ConfigMap", "web.settings", &[]),
        plan_binding_name("rbac.authorization.k8s.io/v1", "Role", "Shop:reader", &[]),
        plan_binding_name("v1", "ConfigMap", &"a".repeat(250), &[]).replace(&"a".repeat(240), "(240 times a)"),
    ];
    assert_eq!(
        actual,
        [
            "web-deployment",
            "web-deployment-adacf5f4",
            "web.settings-configmap",
            "shop-reader-role-e6d180f5",
            "(240 times a)-ada6301d"
        ]
    );
}

/// Asserts that each variant is serialized as its text, and formatted as that by `$format`.
macro_rules! assert_variant_texts {
    ($format:literal, $($variant:expr => $text:literal),+ $(,)?) => {$(
        assert_eq!((format!($format, $variant), json!($variant)), ($text.to_owned(), json!($text)));
    )+};
}

#[test]
fn displayed_variants_match_the_release() {
    assert_variant_texts!("{}",
        Phase::Blocked => "Blocked",
        Phase::Replacing => "Replacing",
        Phase::AwaitingFence => "AwaitingFence",
        Phase::Purging => "Purging",
        Phase::Retained => "Retained",
        Phase::Completed => "Completed",
        Phase::Cancelled => "Cancelled",
        Reason::ApplicationFailure => "ApplicationFailure",
        Reason::ClusterFailure => "ClusterFailure",
        Reason::ClusterTaint => "ClusterTaint",
        Reason::Failback => "Failback",
        Reason::Manual => "Manual",
        Reason::NodePreemption => "NodePreemption",
        Reason::PlacementChange => "PlacementChange",
        Reason::StaleCopy => "StaleCopy",
        Reason::StandInRetired => "StandInRetired",
        PurgeMode::Graciously => "Graciously",
        PurgeMode::Immediately => "Immediately",
        PurgeMode::Never => "Never",
    );
    // Commands and Events print these two types with `Debug`.
    assert_variant_texts!("{:?}",
        Fate::Stranded => "Stranded",
        Fate::NoRoom => "NoRoom",
        Fate::NeedsFence => "NeedsFence",
        Fate::Lingers => "Lingers",
        Fate::Moves => "Moves",
        Fate::Survives => "Survives",
        KillPhase::Scheduled => "Scheduled",
        KillPhase::DryRun => "DryRun",
        KillPhase::Waiting => "Waiting",
        KillPhase::MakingRoom => "MakingRoom",
        KillPhase::FailingOver => "FailingOver",
        KillPhase::Draining => "Draining",
        KillPhase::Blocked => "Blocked",
        KillPhase::Drained => "Drained",
        KillPhase::Terminating => "Terminating",
        KillPhase::AwaitingReplacement => "AwaitingReplacement",
        KillPhase::Completed => "Completed",
        KillPhase::Cancelled => "Cancelled",
    );
}

/// During a rolling upgrade, each version reads the Lease that the other released.
#[test]
fn the_resignation_in_the_lease_matches_the_release() {
    const RESIGNATION: &str = r#"{"lease":"lease-uid","seen":{"evictiontasks":{"digest":0,"revision":null},"resourcebindings":{"digest":7926468805960777866,"revision":12}}}"#;
    let checkpoints = BTreeMap::from([
        ("evictiontasks".to_owned(), Mark { revision: None, digest: Some(0) }),
        ("resourcebindings".to_owned(), Mark::of_list(12, [3, 11])),
    ]);
    let released_lease = json!({
        "metadata": {
            "name": "lifeboat", "uid": "lease-uid", "resourceVersion": "13",
            "annotations": {"lifeboat.dev/resigned": RESIGNATION},
        },
        "spec": {},
    })
    .to_string();
    let request_body = Arc::new(Mutex::new(String::new()));
    let recorded_body = request_body.clone();
    let handler = put(move |body: String| async move {
        *recorded_body.lock().unwrap() = body;
        released_lease
    });
    let router =
        Router::new().route("/apis/coordination.k8s.io/v1/namespaces/lifeboat-system/leases/lifeboat", handler);

    let lease = block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
        let server = tokio::spawn(axum::serve(listener, router).into_future());
        let release = Request::Release(Version { uid: "lease-uid".into(), revision: 12 }, checkpoints.clone());
        let lease = Hub::open(config).await.unwrap().lease("controller-1", &release).await.unwrap();
        server.abort();
        lease
    });
    let written: Value = serde_json::from_str(&request_body.lock().unwrap()).unwrap();
    assert_eq!(written["metadata"]["annotations"], json!({"lifeboat.dev/resigned": RESIGNATION}));
    assert_eq!(lease.holder, Holder::Resigned(checkpoints));
}

/// The hash is not stored, but a rebalance would move replicas between equal members if it changed.
#[test]
fn ties_between_members_are_broken_as_in_the_release() {
    let members = ["east", "north", "south", "west", "production-europe-west1-b"];
    let fleet = planner_fixture::fleet(members.map(|name| planner_fixture::member(name, json!({}), [(8, 0)])));
    let actual = ["web", "api", "ledger", "a", "checkout-deployment", "inventory-database-statefulset"].map(|name| {
        // Each further replica goes to the next member in the binding's order.
        let mut order = Vec::new();
        for replica_count in 1..=members.len() {
            let placement = json!({"replicaScheduling": {"replicaSchedulingType": "Divided"}});
            let spec = json!({"replicas": replica_count, "placement": placement});
            let mut subject = Subject::new(name, &json!({"containers": []}), spec, &Record::default(), &fleet);
            subject.step(&fleet);
            let copies = subject.binding.record.active().filter(|copy| copy.replicas > 0);
            let chosen: BTreeSet<_> = copies.map(|copy| copy.name.clone()).collect();
            let added: Vec<_> = chosen.into_iter().filter(|member| !order.contains(member)).collect();
            order.extend(added);
        }
        format!("{name}: {}", order.join(" "))
    });
    assert_eq!(
        actual,
        [
            "web: west east south production-europe-west1-b north",
            "api: east south production-europe-west1-b west north",
            "ledger: north south east production-europe-west1-b west",
            "a: north west east south production-europe-west1-b",
            "checkout-deployment: west north east south production-europe-west1-b",
            "inventory-database-statefulset: west north east south production-europe-west1-b"
        ]
    );
}

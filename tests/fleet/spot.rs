//! Setting up spot nodes, policies and kills.

use crate::{
    fixture::{Fleet, block_on, text},
    manifests::*,
};
use lifeboat::sandbox::{Change, NodeSpec, Notice};
use serde_json::{Value, json};

/// The workload, confined to spot nodes, with a grace period that nothing else would choose.
pub fn on_spot(workload: Value) -> Value {
    let workload =
        with(workload, "spec.template.spec.nodeSelector", json!({"cloud.google.com/gke-preemptible": "true"}));
    with(workload, "spec.template.spec.terminationGracePeriodSeconds", json!(GRACE))
}

pub const GRACE: i64 = 17;

pub fn needing_a_cpu(workload: Value) -> Value {
    with(workload, "spec.template.spec.containers.0.resources", json!({"requests": {"cpu": "1"}}))
}

pub fn budget(app: &str, field: &str, value: Value) -> Value {
    object(
        "policy/v1",
        "PodDisruptionBudget",
        &format!("{app}-budget"),
        json!({"spec": {"selector": {"matchLabels": {"app": app}}, field: value}}),
    )
}

/// It plans no kill within a test's time, but drains and ends the nodes whose kill is announced.
pub fn policy(terminate: Value) -> Value {
    object("lifeboat.dev/v1alpha1", "PreemptibleNodePolicy", "spot", json!({"spec": {"terminate": terminate}}))
}

/// It retires the nodes that have the label `due`, as soon as it can.
pub fn eager_policy(terminate: Value) -> Value {
    let policy = with(policy(terminate), "spec.age", json!({"min": "1s", "max": "2s"}));
    with(with(policy, "spec.minGap", json!("1s")), "spec.nodeSelector", json!({"matchLabels": {"due": "yes"}}))
}

impl Fleet {
    pub fn add(&self, node: NodeSpec) {
        block_on(self.sandbox.add_node("east", node)).unwrap();
    }

    pub fn add_spot(&self, name: &str, zone: &str) {
        self.add(NodeSpec::spot(name, zone));
    }

    pub fn add_due(&self, name: &str, zone: &str) {
        self.add(NodeSpec { labels: [("due".into(), "yes".into())].into(), ..NodeSpec::spot(name, zone) });
    }

    pub fn notice(&self, node: &str, notice: Notice) {
        block_on(self.sandbox.give_notice("east", node, notice)).unwrap();
    }

    /// Runs the objects on east with no binding.
    pub fn run_unbound(&self, objects: &[Value]) {
        self.try_apply("east", &[&[object("v1", "Namespace", &self.namespace, json!({}))], objects].concat()).unwrap();
        for app in objects.iter().filter_map(|object| object["spec"]["template"]["metadata"]["labels"]["app"].as_str())
        {
            self.until(|| self.pods(app), |pods| pods.iter().any(|pod| pod.ready));
        }
    }

    /// The nodes of the app's pods, in order.
    pub fn nodes_of(&self, app: &str) -> Vec<String> {
        let mut nodes: Vec<_> = self.pods(app).into_iter().map(|pod| pod.node).collect();
        nodes.sort();
        nodes
    }

    pub fn is_cordoned(&self, node: &str) -> bool {
        self.get("east", &format!("nodes/{node}"))["spec"]["unschedulable"] == true
    }

    /// Waits for a kill of the node in this phase, whose message contains `cause`.
    #[track_caller]
    pub fn await_kill(&self, node: &str, phase: &str, cause: &str) -> Value {
        let fits = |it: &Value| {
            it["spec"]["node"] == node
                && it["status"]["phase"] == phase
                && text(&it["status"]["message"]).contains(cause)
        };
        self.until(|| self.kills(), |kills| kills.iter().any(fits)).into_iter().find(fits).unwrap()
    }

    /// The grace periods that the app's pods on the node were given.
    pub fn graces(&self, app: &str, node: &str) -> Vec<Option<i64>> {
        let events =
            self.sandbox.history().into_iter().filter(|it| it.change == Change::Terminating && it.pod.node == node);
        events.filter(|it| self.is(&it.pod, app)).map(|it| it.pod.grace_seconds).collect()
    }
}

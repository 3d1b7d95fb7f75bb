//! Snapshots of a healthy fleet and of bindings, for calling the planner directly.

use chrono::TimeDelta;
use lifeboat::{
    api::{Record, Time, marks},
    hub::parse,
    plan::{self, Binding, Fleet, HubWrite, Input, KindState, Member, Memory, Plan, health::Health},
    workload::{Bundle, HubObject, Node, Signs, Surroundings, kind},
};
use serde_json::{Value, json};
use std::sync::Arc;

pub const NOW: Time = Time::from_timestamp_nanos(1_900_000_000_000_000_000);

pub fn fleet(members: impl IntoIterator<Item = Member>) -> Fleet {
    let members = members.into_iter().map(|member| (member.name.clone(), member)).collect();
    Fleet { members, ..Fleet::new(TimeDelta::seconds(15), NOW) }
}

/// Each node has these cores and is in this pool.
pub fn member(name: &str, spec: Value, nodes: impl IntoIterator<Item = (i64, usize)>) -> Member {
    let mut member = Member::new(name, NOW);
    member.spec = serde_json::from_value(with(spec, json!({"secretRef": {"name": name}}))).unwrap();
    member.kinds = kind::allowed(&[]).into_iter().map(|kind| (kind.into(), KindState::Synced)).collect();
    (member.health, member.pod_sight) = (Health::Ready, KindState::Synced);
    (member.reachable, member.listed, member.in_sync) = (true, true, true);
    for (index, (cores, pool)) in nodes.into_iter().enumerate() {
        let (name, labels) = (format!("node-{index}"), json!({"pool": pool.to_string(), "kubernetes.io/os": "linux"}));
        let node = json!({
            "metadata": {"name": name, "uid": name, "resourceVersion": "2", "creationTimestamp": NOW, "labels": labels},
            "status": {
                "allocatable": {"cpu": cores.to_string(), "memory": "64Gi", "pods": "110"},
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        });
        let node = Node::parse(&node.to_string(), "hub", &Signs::default()).unwrap();
        member.room.node_changed(None, Some(&node));
        member.nodes.insert(name, Arc::new(node));
    }
    member.room.refresh(&member.nodes);
    member
}

pub fn with(mut object: Value, fields: Value) -> Value {
    object.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    object
}

pub struct Subject {
    pub binding: Binding,
    bundle: Bundle,
    memory: Memory,
}

impl Subject {
    /// A binding with one Deployment of such pods, and these other fields in its spec.
    pub fn new(name: &str, pod: &Value, spec: Value, record: &Record, fleet: &Fleet) -> Self {
        let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": {"template": {"spec": pod}}});
        let metadata = json!({"name": name, "namespace": "shop", "uid": name, "resourceVersion": "2", "finalizers": [marks::FINALIZER]});
        let binding =
            json!({"metadata": metadata, "spec": with(spec, json!({"manifests": [deployment]})), "status": record});
        let binding = parse::binding(&binding.to_string()).unwrap();
        let around = Surroundings {
            namespace: "shop",
            by_policy: false,
            scales: &fleet.scales,
            members: &mut std::iter::empty(),
            hub: &mut |_, _| HubObject::Absent,
        };
        Self { bundle: binding.application.bundle(around).unwrap(), binding, memory: Memory::default() }
    }

    pub fn plan(&self, fleet: &Fleet) -> Plan {
        let Self { binding, bundle, memory } = self;
        plan::plan(&Input {
            now: NOW,
            binding,
            bundle: Ok(bundle),
            tasks: &[],
            task_exists: &|_| false,
            binding_exists: &|_| true,
            fleet,
            memory,
        })
    }

    /// Plans once and stores the record. Returns whether that was a decision, and the plan without it.
    pub fn step(&mut self, fleet: &Fleet) -> (bool, Plan) {
        let mut plan = self.plan(fleet);
        let decided = plan.decision.is_some();
        for write in plan.decision.take().into_iter().chain(std::mem::take(&mut plan.reports)) {
            if let HubWrite::Record(record) = write {
                self.binding.record = *record;
            }
        }
        (decided, plan)
    }
}

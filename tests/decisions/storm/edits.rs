//! The bindings of a storm, and what users do to them.

use super::{Action, BINDINGS, Storm, Target};
use crate::{
    hub::Kind,
    specs::{self, divided, ordered},
    world::{HUB_ID, MEMBERS, timestamp},
};
use lifeboat::api::marks;
use serde_json::{Value, json};

const MODES: [&str; 3] = ["Graciously", "Immediately", "Never"];
const STYLES: u8 = 8;
/// On the hub, and used by every workload.
const SETTINGS: &str = "settings";

/// Each with its name and its weight.
pub const ALL: &[(&str, usize, Action)] = &[
    ("edit: taint", 3, |storm, at| storm.taint(at, &["drain"])),
    ("edit: taints lifted", 3, |storm, at| storm.taint(at, &[])),
    ("edit: fence", 4, Storm::fence),
    ("edit: task", 4, Storm::request),
    ("edit: task deleted", 1, Storm::delete_task),
    ("edit: copies released", 2, Storm::release),
    ("edit: scale", 3, |storm, at| storm.edit(at, "/replicas", |storm| storm.rng.i32(0..7).into())),
    ("edit: placement", 3, Storm::place),
    ("edit: purge mode", 1, |storm, at| storm.edit(at, "/failover/purgeMode", |storm| storm.pick(&MODES).into())),
    ("edit: application failover", 1, |storm, at| storm.edit(at, "/failover/application", Storm::application_failover)),
    ("edit: failback", 1, |storm, at| storm.edit(at, "/failover/failback", Storm::failback)),
    ("edit: rebalance", 1, Storm::rebalance),
    ("edit: shared ConfigMap", 1, Storm::rotate),
    ("edit: claim retention", 1, Storm::endanger_claims),
    ("edit: binding deleted or made", 1, Storm::delete_or_make),
];

impl Storm {
    pub(super) fn furnish(&mut self) {
        self.world.hub.edit(Kind::ConfigMap, SETTINGS, |it| {
            (it["apiVersion"], it["kind"], it["data"]) = ("v1".into(), "ConfigMap".into(), json!({"a": "b"}));
        });
        for name in MEMBERS {
            let (start, stop, foreign) = (self.rng.u64(0..10), self.rng.u64(0..20), self.foreign());
            let (has_similar_pod, now) = (self.rng.u8(..3) == 0, self.world.now);
            let member = self.world.member(name);
            (member.start_seconds, member.stop_seconds) = (start, stop);
            foreign.into_iter().for_each(|object| member.add_foreign(object));
            if has_similar_pod {
                member.add_standalone_replica_set("web-canary", now);
            }
        }
        BINDINGS.into_iter().for_each(|name| self.make(name));
    }

    /// Something that is not ours, often under one of our names.
    fn foreign(&mut self) -> Option<Value> {
        let mut object = match self.rng.u8(..8) {
            0 => specs::config_map(SETTINGS),
            1 => specs::deployment("web", "theirs"),
            2 | 3 => specs::deployment("other", "theirs"),
            _ => return None,
        };
        if object["kind"] == "Deployment" {
            object["spec"]["replicas"] = 2.into();
        }
        // Another hub's copy of the binding, or a clone of our own from elsewhere.
        if let Some(hub) = self.pick(&[None, Some("theirs"), Some(HUB_ID)]) {
            object["metadata"]["labels"] = json!({marks::HUB: hub});
            object["metadata"]["annotations"] =
                json!({marks::BINDING: "web", marks::MOVE: "9", marks::PLACED_AS: "elsewhere"});
        }
        Some(object)
    }

    pub(super) fn make(&mut self, name: &str) {
        let manifests = match name {
            "web" => vec![specs::deployment(name, SETTINGS), specs::service(name)],
            "api" => {
                let cache = self.rng.bool().then(|| specs::cache(name));
                [specs::deployment(name, SETTINGS), specs::budget(name, self.rng.i32(1..3))]
                    .into_iter()
                    .chain(cache)
                    .collect()
            }
            _ => vec![specs::stateful_set(name, SETTINGS), specs::claim("backups"), specs::budget(name, 1)],
        };
        let (replicas, mode, style) = (self.rng.i32(1..7), self.pick(&MODES), self.rng.u8(..STYLES));
        let mut spec = specs::binding(manifests, replicas, mode, self.placement(style));
        spec["failover"] = json!({
                   "purgeMode": mode,
                   "purgeDelaySeconds": self.pick(&[0, 5, 60]),
                   "gracePeriodSeconds": self.pick(&[20, 600]),
        "replacementTimeoutSeconds": self.pick(&[30, 30, 300]),
                   "node": {"escalateAfterSeconds": self.pick(&[10, 300])},
                   "application": self.application_failover(),
                   "failback": self.failback(),
                   "volumes": self.pick(&["Pinned", "Recreate", "Recreate"]),
               });
        self.world.edit_binding(name, |it| *it = spec);
    }

    fn application_failover(&mut self) -> Value {
        let (toleration, cooldown) = (self.pick(&[5, 30]), self.pick(&[10, 120]));
        let terms = json!({"decisionConditions": {"tolerationSeconds": toleration}, "startupSeconds": 30, "cooldownSeconds": cooldown});
        if self.rng.u8(..3) == 0 { terms } else { Value::Null }
    }

    fn failback(&mut self) -> Value {
        if self.rng.u8(..3) == 0 { json!({"afterSeconds": self.pick(&[0, 20, 60])}) } else { Value::Null }
    }

    fn rebalance(&mut self, at: &Target) -> bool {
        self.edit(at, "/rescheduleTriggeredAt", |storm| json!(timestamp(storm.world.now)))
    }

    fn placement(&mut self, style: u8) -> Value {
        let mut members = MEMBERS;
        self.rng.shuffle(&mut members);
        let groups = json!([{"affinityName": "first", "clusterNames": members[..2]}, {"affinityName": "rest", "clusterNames": members[2..]}]);
        let some = &members[..self.rng.usize(1..=3)];
        match style {
            0 => ordered(&members[..self.rng.usize(2..=4)]),
            1 => json!({"clusterAffinities": groups}),
            2 => json!({"clusterAffinities": groups, "replicaScheduling": {}}),
            3 => json!({"replicaScheduling": {"weightPreference": {"dynamicWeight": "AvailableReplicas"}}}),
            4 => json!({"clusterAffinities": groups, "replicaScheduling": {"replicaDivisionPreference": "Aggregated"}}),
            5 => json!({"spreadConstraints": [{"spreadByField": "cluster", "maxGroups": some.len()}]}),
            6 => json!({
                "replicaScheduling": {},
                "spreadConstraints": [{"spreadByField": "zone"}, {"spreadByField": "cluster", "maxGroups": some.len()}],
            }),
            _ => divided(&some.iter().map(|name| (*name, self.rng.i32(1..4))).collect::<Vec<_>>()),
        }
    }

    fn edit(&mut self, at: &Target, field: &str, value: impl FnOnce(&mut Self) -> Value) -> bool {
        let (value, exists) = (value(self), self.world.hub.has(Kind::Binding, at.binding));
        if exists {
            self.world.note(|| format!("*** {field} = {value}"));
            self.world.edit_binding(at.binding, |spec| {
                *field.split('/').skip(1).fold(spec, |it, name| &mut it[name]) = value
            });
        }
        exists
    }

    fn place(&mut self, at: &Target) -> bool {
        let style = self.rng.u8(..STYLES);
        self.edit(at, "/placement", |storm| storm.placement(style))
    }

    fn taint(&mut self, at: &Target, keys: &[&str]) -> bool {
        self.world.set_taints(at.member, keys);
        true
    }

    /// Only a dead member, because a fence asserts that nothing runs there.
    fn fence(&mut self, _: &Target) -> bool {
        let dead = self.world.members.values().filter(|it| it.dead).map(|it| it.name);
        self.rng.choice(dead.collect::<Vec<_>>()).inspect(|name| self.world.fence(name)).is_some()
    }

    fn request(&mut self, at: &Target) -> bool {
        let nodes = &self.world.members[at.member].nodes;
        let mut spec = match self.rng.u8(..8) {
            0 | 1 => json!({"replicas": 1}),
            2 | 3 => json!({"node": nodes[self.rng.usize(..nodes.len())].name}),
            4 => json!({"suppressDeletion": true}),
            5 => json!({"purgeMode": self.pick(&MODES)}),
            _ => json!({}),
        };
        spec["binding"] = at.binding.into();
        let name = format!("task-{}", self.world.next_serial());
        self.world.note(|| format!("*** {name} = {spec}"));
        self.world.request(&name, at.member, spec);
        true
    }

    fn delete_task(&mut self, _: &Target) -> bool {
        let open = self.world.hub.tasks().filter(|task| !task.is_finished()).map(|task| task.id.name.clone());
        self.rng.choice(open.collect::<Vec<_>>()).inspect(|name| self.world.hub.delete(Kind::Task, name)).is_some()
    }

    fn release(&mut self, _: &Target) -> bool {
        self.world.release_all();
        true
    }

    fn rotate(&mut self, _: &Target) -> bool {
        let value = self.rng.u32(..).to_string();
        self.world.hub.edit(Kind::ConfigMap, SETTINGS, |it| it["data"]["a"] = value.into());
        true
    }

    fn endanger_claims(&mut self, at: &Target) -> bool {
        self.world.member(at.member).endanger_claims();
        true
    }

    fn delete_or_make(&mut self, at: &Target) -> bool {
        match self.world.hub.has(Kind::Binding, at.binding) {
            true => self.world.hub.delete(Kind::Binding, at.binding),
            false => self.make(at.binding),
        }
        true
    }
}

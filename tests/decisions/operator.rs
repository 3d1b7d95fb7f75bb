//! What a test can do to the world, and see of it. Where no binding is named, `web` is meant.

use crate::{
    checker::Fault,
    hub::{Kind, Objects},
    member::Member,
    world::{Due, HUB, World},
};
use lifeboat::api::{Condition, Phase, Record, TaskStatus, marks};
use serde_json::{Value, json};
use std::time::Duration;

impl World {
    /// Its controllers look at whatever is changed through this.
    pub fn member(&mut self, name: &str) -> &mut Member {
        let member = self.members.get_mut(name).unwrap();
        member.wake(self.now);
        member
    }

    pub fn restart(&mut self) {
        self.crash(Duration::ZERO);
    }

    /// Packets to the member, or to the hub, are dropped.
    pub fn cut(&mut self, site: &'static str) {
        if self.lines[site].away_since.is_none() {
            self.line(site).away_since = Some(self.now);
            self.fault(site, Fault::Away, true);
            self.probe_soon(site);
        }
    }

    pub fn kill(&mut self, name: &'static str) {
        self.cut(name);
        self.member(name).dead = true;
    }

    pub fn heal(&mut self, site: &'static str) {
        if self.line(site).away_since.take().is_some() {
            self.fault(site, Fault::Away, false);
            self.probe_soon(site);
        }
        if site != HUB && self.members[site].dead {
            let now = self.now;
            self.member(site).revive(now);
            // Its connections died with it.
            self.line(site).late.clear();
            self.line(site).late_replies.clear();
            self.give_up_on(site);
            if self.lines[site].watching {
                self.relist(site, true);
            }
        }
        for request in std::mem::take(&mut self.line(site).late) {
            self.plan(Duration::ZERO, Due::Arrival(Box::new(request)));
        }
        for reply in std::mem::take(&mut self.line(site).late_replies) {
            self.plan(Duration::ZERO, Due::Reply(Box::new(reply)));
        }
        self.plan_deliveries(site);
    }

    pub fn deny(&mut self, name: &'static str, denied: bool) {
        if std::mem::replace(&mut self.line(name).denied, denied) != denied {
            self.fault(name, Fault::Denied, denied);
            self.probe_soon(name);
        }
    }

    /// Sets the controller's clock ahead, or back.
    pub fn jump(&mut self, seconds: i64) {
        self.latest_clock = self.latest_clock.max(self.clock());
        self.skew += seconds * 1000;
        self.fault_for(HUB, Fault::ClockBehind, (self.latest_clock - self.clock()).to_std().unwrap_or_default());
    }

    /// Replaces the hub's objects, and every connection to it.
    pub fn restore(&mut self, backup: Objects) {
        self.cut(HUB);
        self.break_hub_watches();
        self.line(HUB).late.clear();
        self.line(HUB).late_replies.clear();
        self.hub.restore(backup);
        self.publish();
        self.heal(HUB);
    }

    pub fn set_taints(&mut self, name: &str, keys: &[&str]) {
        let taints: Vec<_> = keys.iter().map(|key| json!({"key": key, "effect": "NoExecute"})).collect();
        self.hub.edit(Kind::Member, name, |member| member["spec"]["taints"] = taints.into());
    }

    pub fn fence(&mut self, name: &str) {
        self.set_taints(name, &[marks::FENCE]);
    }

    pub fn edit(&mut self, change: impl FnOnce(&mut Value)) {
        self.edit_binding("web", change);
    }

    pub fn edit_binding(&mut self, name: &str, change: impl FnOnce(&mut Value)) {
        self.hub.edit(Kind::Binding, name, |binding| change(&mut binding["spec"]));
    }

    pub fn request(&mut self, name: &str, from: &str, mut spec: Value) {
        spec["fromCluster"] = from.into();
        spec.as_object_mut().unwrap().entry("binding").or_insert("web".into());
        self.hub.edit(Kind::Task, name, |task| task["spec"] = spec);
    }

    /// Lets every held copy go.
    pub fn release_all(&mut self) {
        let moves = self.hub.bindings().flat_map(|binding| &binding.record.moves);
        let held = moves.filter(|it| it.outcome.is_none() && it.holds_old_copy()).filter_map(|it| it.task.clone());
        for name in held.filter(|name| self.hub.has(Kind::Task, name)).collect::<Vec<_>>() {
            self.hub.edit(Kind::Task, &name, |task| task["spec"]["suppressDeletion"] = false.into());
        }
    }

    pub fn record(&self) -> Record {
        self.hub.record("web")
    }

    pub fn condition(&self, type_: &str) -> Option<Condition> {
        Condition::find(&self.record().conditions, type_).cloned()
    }

    pub fn is_ready(&self) -> bool {
        self.condition("Ready").is_some_and(|ready| ready.reason == "Available")
    }

    /// Each task's source and status, oldest first.
    pub fn tasks(&self) -> Vec<(String, TaskStatus)> {
        let mut tasks: Vec<_> = self.hub.tasks().collect();
        tasks.sort_by_key(|task| task.created);
        tasks.into_iter().filter_map(|task| Some((task.spec.from_cluster.clone(), task.status.clone()?))).collect()
    }

    pub fn phases(&self) -> Vec<Phase> {
        self.tasks().iter().map(|(_, status)| status.phase).collect()
    }

    /// The pods that serve, as `a:3 b:2`, with `:0` for a member that has only other objects or pods.
    pub fn layout(&self) -> String {
        let used = self.members.values().filter(|it| !it.dead && it.objects.len() + it.pods.len() > 0);
        used.map(|member| format!("{}:{}", member.name, member.serving())).collect::<Vec<_>>().join(" ")
    }

    pub fn pod_ids(&self, name: &str) -> Vec<u64> {
        self.members[name].pods.iter().map(|pod| pod.id).collect()
    }
}

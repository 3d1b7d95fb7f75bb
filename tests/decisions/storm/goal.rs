//! Once faults stop, every binding gets what it asks for, writes cease, and deleting it leaves only data behind.

use super::{BINDINGS, Storm};
use crate::{
    hub::Kind,
    trace,
    world::{MEMBERS, World, seconds, timestamp},
};
use lifeboat::{
    api::{Condition, ObjectKey, Phase, PurgeMode, Truth},
    plan::{Binding, Task},
    workload::kind,
};

/// Longer than the engine's resync, and than any pause that it makes between attempts.
const QUIET: u64 = 70;
const PATIENCE: u64 = 1800;

impl Storm {
    pub(super) fn calm(&mut self) {
        self.world.note(|| "*** calm".into());
        (self.world.chaos, self.world.crash_after) = (None, None);
        // What is left is what only an operator can put right.
        for name in MEMBERS {
            self.world.set_taints(name, &[]);
            self.world.member(name).refuses_pods = false;
            self.world.member(name).sick = false;
            self.world.member(name).remove_foreign(&ObjectKey::new(kind::DEPLOYMENT, "web"));
        }
        let behind = (self.world.latest_clock - self.world.clock()).num_seconds();
        self.world.run(Self::LONGEST.max(behind.try_into().unwrap_or(0)));
        let end = self.world.now + seconds(PATIENCE);
        loop {
            for name in BINDINGS {
                // One that a restore took away has left its copies behind.
                if !self.world.hub.has(Kind::Binding, name) {
                    self.make(name);
                }
            }
            let is_unfinished = |binding: &&Binding| shortfall(&self.world, binding).is_some();
            for binding in self.world.hub.bindings().filter(is_unfinished).cloned().collect::<Vec<_>>() {
                let name = &*binding.id.name;
                if name != "web" {
                    self.world.edit_binding(name, |spec| spec["failover"]["volumes"] = "Recreate".into());
                }
                // Only the operator knows that a member on which a replacement failed has been repaired.
                if !binding.record.failed_targets.is_empty() {
                    let now = timestamp(self.world.now);
                    self.world.edit_binding(name, |spec| spec["rescheduleTriggeredAt"] = serde_json::json!(now));
                }
            }
            self.world.release_all();
            self.world.run(1);
            // A hand-made move that a budget, the placement or the kind of workload forbids stays blocked.
            let blocked = |task: &&Task| task.status.as_ref().is_some_and(|it| it.phase == Phase::Blocked);
            let by_hand = self.world.hub.tasks().filter(|it| it.spec.reason == "Manual");
            let names: Vec<_> = by_hand.filter(blocked).map(|task| task.id.name.clone()).collect();
            names.iter().for_each(|name| self.world.hub.delete(Kind::Task, name));
            let writes = self.world.writes;
            self.world.run(QUIET);
            let problem = unfinished(&self.world).or((self.world.writes > writes).then(|| "writes go on".into()));
            let Some(problem) = problem else { break };
            assert!(self.world.now < end, "the goal was not reached: {problem}");
        }

        BINDINGS.iter().for_each(|name| self.world.hub.delete(Kind::Binding, name));
        self.world.until(60, "the bindings are gone", |world| world.hub.bindings().next().is_none());
        for member in self.world.members.values() {
            // A shared object names no user, so one that no record claims is nobody's to remove.
            let unclaimed = self.hub_replaced || member.got_config_map_late;
            let kept = |key: &ObjectKey| key.kind() == kind::CLAIM || (unclaimed && key.kind() == kind::CONFIG_MAP);
            let left: Vec<_> = member.placed().filter(|key| !kept(key)).collect();
            assert!(left.is_empty(), "{left:?} leaked on {}", member.name);
        }
    }
}

fn unfinished(world: &World) -> Option<String> {
    let task = world.hub.tasks().find(|task| !task.is_finished()).map(|task| format!("task {} is open", task.id));
    let kill = world
        .hub
        .kills()
        .find(|kill| !kill.status.phase.is_finished())
        .map(|kill| format!("kill {} is open", kill.name));
    let mut nodes = world.members.values().flat_map(|member| &member.nodes).filter_map(|node| node.shown.as_ref());
    let cordon = nodes.find(|node| node.cordoned).map(|node| format!("{} is still cordoned", node.name));
    let missing = (world.hub.bindings().count() < BINDINGS.len()).then(|| "a binding is missing".into());
    world.hub.bindings().find_map(|binding| shortfall(world, binding)).or(missing).or(task).or(kill).or(cordon)
}

fn shortfall(world: &World, binding: &Binding) -> Option<String> {
    let (name, record) = (&*binding.id.name, &binding.record);
    let spec = world.hub.spec(name)?;
    let (total, directives) = (spec.replicas?, &spec.directives);
    let holds = |type_| Condition::find(&record.conditions, type_).is_some_and(|it| it.status == Truth::True);
    let duplicated =
        directives.placement.replica_scheduling.is_none() && directives.failover.purge_mode != PurgeMode::Immediately;
    let runs_as_recorded = world.members.values().all(|member| {
        let pods: Vec<_> = member.pods.iter().filter(|pod| pod.is_of(name)).collect();
        let copy = record.copy(member.name);
        pods.iter().all(|pod| pod.serves())
            && pods.len() as i32 == copy.map_or(0, |copy| copy.replicas)
            && copy.is_some() == member.placed().any(|key| key.name() == name)
    });
    let problem = match () {
        () if !holds("Ready") || !holds("Scheduled") => "is not ready",
        () if record.moves.iter().any(|it| it.outcome.is_none()) => "is still moving",
        () if !runs_as_recorded => "does not run as recorded",
        () if duplicated && record.clusters.iter().any(|copy| copy.replicas != total) => "has a copy of the wrong size",
        () if !duplicated && record.replicas != total => "has the wrong total",
        () => return None,
    };
    Some(format!("{name} {problem}: {}", trace::record(record)))
}

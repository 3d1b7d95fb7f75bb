//! Takes extra replicas back, leaving the zones as even as they can be.
//!
//! A doomed pod still counts for topology spread, so its extra replica may have landed in the wrong zone. The pod
//! that the ReplicaSet makes after the eviction lands in the right one, and a scale-down alone would remove just that.

use super::replace::Scene;
use crate::{
    api::Phase,
    plan::{Disruption, Planner, Treatment, Wait, tally},
    workload::{Bundle, Pod},
};
use chrono::TimeDelta;
use std::{collections::BTreeMap, sync::Arc};

/// How long those later pods get to become ready.
const PATIENCE: TimeDelta = TimeDelta::minutes(5);

impl Planner<'_> {
    pub(super) fn trim(
        &mut self,
        bundle: &Bundle,
        scene: &Scene,
        extra: i32,
        involved: &[usize],
        disruptions: &mut Vec<Disruption>,
    ) -> Option<Wait> {
        let wait = Some((Phase::Purging, format!("the count of {} is being put back", scene.key)));
        if extra == 0 {
            // Until the member has the old count and bounds again, what it shows is not its autoscaler's wish.
            let restored =
                self.record.copy(&scene.member.name).is_some_and(|copy| self.assess(bundle, copy).writes.is_empty());
            self.set_extra(scene, (!restored).then_some(0));
            return wait.filter(|_| !restored);
        }
        let (surplus, uneven) = surplus(scene);
        let settled = tally(scene.safe.iter().filter(|pod| pod.is_ready() || pod.unschedulable)) >= scene.count + extra;
        let evicted = involved.iter().filter_map(|index| self.record.moves[*index].steps.removal_at).max();
        let out_of_time = evicted.is_none_or(|at| self.has_passed(at + PATIENCE));
        if uneven && !settled && !out_of_time {
            return wait;
        }
        let unmarked: Vec<_> = surplus.into_iter().filter(|pod| !pod.cheap && scene.count > 1).collect();
        if unmarked.is_empty() || self.trouble(&scene.member.name).is_some() {
            self.set_extra(scene, Some(0));
        }
        disruptions
            .extend(unmarked.into_iter().map(|pod| Disruption { pod: pod.clone(), treatment: Treatment::Cheapen }));
        wait
    }
}

/// The ready pods to remove, each from the zone that is then the fullest, and whether the rest are uneven.
fn surplus<'a>(scene: &Scene<'a>) -> (Vec<&'a Arc<Pod>>, bool) {
    let nodes = &scene.member.nodes;
    let mut zones: BTreeMap<&str, Vec<&Arc<Pod>>> =
        nodes.values().filter(|it| it.takes_pods()).map(|it| (it.zone(), Vec::new())).collect();
    // Every replica counts for its zone, also on a node that takes no more.
    for pod in scene.safe.iter().filter(|pod| pod.is_ready()) {
        zones.entry(nodes.get(&pod.node).map_or("", |node| node.zone())).or_default().push(pod);
    }
    let rank = |pod: &Pod| (pod.cheap, pod.created, pod.id.clone());
    zones.values_mut().for_each(|pods| pods.sort_by_key(|pod| rank(pod)));
    let excess = tally(zones.values().flatten()) - scene.count;
    let surplus = (0..excess)
        .filter_map(|_| zones.values_mut().max_by_key(|pods| (pods.len(), pods.last().map(|it| rank(it))))?.pop());
    let surplus = surplus.collect();
    let sizes = || zones.values().map(Vec::len);
    (surplus, sizes().max() > sizes().min().map(|fewest| fewest + 1))
}

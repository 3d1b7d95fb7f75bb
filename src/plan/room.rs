//! What a member's usable nodes have free, node by node, less what is on its way there.
//!
//! Every binding asks every candidate how many of its pods would fit, so the answers are kept, and brought up to
//! date from a journal of the nodes that have changed since.

use super::Need;
use crate::{
    api::{self, ObjectKey},
    workload::{
        Node, Pod,
        demand::{Amounts, Demand},
    },
};
use rustc_hash::FxHashMap;
use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

/// Distinct demands whose answers are kept.
const REMEMBERED: usize = 1024;

/// A namespace and a workload in it.
type Workload = (Arc<str>, ObjectKey);

#[derive(Default)]
pub struct Room {
    /// The requests of the pods on each node, by its name.
    used: HashMap<String, Amounts>,
    /// The usable nodes.
    slots: Vec<Slot>,
    positions: HashMap<String, usize>,
    promises: BTreeMap<Workload, Promise>,
    /// How many of those hold room, by priority.
    holders: BTreeMap<i32, usize>,
    /// A slot, and what it had free before and after a change.
    journal: Vec<(usize, Amounts, Amounts)>,
    answers: RefCell<FxHashMap<u64, Answer>>,
    /// For each set of selectors and tolerations, whether each slot admits it. Many demands share one.
    reaches: RefCell<FxHashMap<u64, Arc<[bool]>>>,
    /// For each demand, how many of the first slots are known to be too full. It holds until something is freed.
    full: FxHashMap<u64, usize>,
    outdated: bool,
}

struct Answer {
    count: i64,
    /// How much of the journal that includes.
    seen: usize,
    reach: Arc<[bool]>,
}

struct Slot {
    node: Arc<Node>,
    free: Amounts,
}

/// Replicas that are assigned and not on a node yet.
struct Promise {
    need: Need,
    outstanding: i32,
    /// How many are counted on which slot. Those that fit nowhere take no room.
    spots: Vec<(usize, i64)>,
}

impl Room {
    /// How many more such pods fit.
    pub fn fits(&self, demand: &Demand) -> i32 {
        let mut answers = self.answers.borrow_mut();
        if answers.len() >= REMEMBERED {
            answers.clear();
        }
        let Answer { count, seen, reach } = answers.entry(demand.id).or_insert_with(|| {
            let reach = self.reach(demand);
            let admitting = self.slots.iter().zip(&*reach).filter(|(_, admits)| **admits);
            Answer {
                count: admitting.map(|(slot, _)| capped(&slot.free, demand)).sum(),
                seen: self.journal.len(),
                reach,
            }
        });
        for (_, before, after) in self.journal[*seen..].iter().filter(|(slot, ..)| reach[*slot]) {
            *count += capped(after, demand) - capped(before, demand);
        }
        *seen = self.journal.len();
        (*count).try_into().unwrap_or(i32::MAX)
    }

    fn reach(&self, demand: &Demand) -> Arc<[bool]> {
        let mut reaches = self.reaches.borrow_mut();
        if reaches.len() >= REMEMBERED {
            reaches.clear();
        }
        let admits = |Slot { node, .. }: &Slot| demand.admits(&node.name, &node.labels, &node.taints);
        reaches.entry(demand.reach_id).or_insert_with(|| self.slots.iter().map(admits).collect()).clone()
    }

    pub fn total(&self) -> api::Room {
        let sum =
            |part: fn(&Amounts) -> i64| self.slots.iter().map(|it| part(&it.free).max(0)).fold(0, i64::saturating_add);
        api::Room { millicores: sum(|it| it.cpu), mebibytes: sum(|it| it.memory >> 20), pods: sum(|it| it.pods) }
    }

    pub fn node_changed(&mut self, old: Option<&Node>, new: Option<&Node>) {
        fn outline(node: Option<&Node>) -> Option<impl PartialEq> {
            node.filter(|node| node.takes_pods()).map(|node| (&node.allocatable, &node.labels, &node.taints))
        }
        self.outdated |= outline(old) != outline(new);
    }

    /// Takes in the changes to nodes, all at once.
    pub fn refresh(&mut self, nodes: &BTreeMap<String, Arc<Node>>) {
        if !std::mem::take(&mut self.outdated) {
            return;
        }
        let slot = |node: &Arc<Node>| {
            let mut free = node.allocatable.clone();
            self.used.get(&node.name).into_iter().for_each(|used| free.add(used, -1));
            Slot { node: node.clone(), free }
        };
        self.slots = nodes.values().filter(|node| node.takes_pods()).map(slot).collect();
        self.positions = self.slots.iter().enumerate().map(|(index, slot)| (slot.node.name.clone(), index)).collect();
        self.forget();
        self.reaches.get_mut().clear();
        self.full.clear();
        self.holders.clear();
        let mut promises: Vec<_> = std::mem::take(&mut self.promises).into_iter().collect();
        promises.sort_by_key(|(_, promise)| std::cmp::Reverse(promise.need.priority));
        for ((namespace, _), Promise { need, outstanding, .. }) in promises {
            self.promise(&namespace, &need, need.replicas - outstanding);
        }
    }

    pub(super) fn pod_changed(&mut self, old: Option<&Pod>, new: Option<&Pod>) {
        fn load(pod: Option<&Pod>) -> Option<(&String, &Amounts)> {
            pod.filter(|pod| !pod.node.is_empty()).map(|pod| (&pod.node, &pod.requests))
        }
        let loads = [(load(old), -1), (load(new), 1)].into_iter().filter(|_| load(old) != load(new));
        for ((node, requests), times) in loads.filter_map(|(load, times)| Some((load?, times))) {
            let used = self.used.entry(node.clone()).or_default();
            used.add(requests, times);
            if used.pods == 0 {
                self.used.remove(node);
            }
            self.positions.get(node).copied().into_iter().for_each(|slot| self.occupy(slot, requests, times));
        }
    }

    /// Holds room for those of the replicas that have not `arrived` on a node.
    pub(super) fn promise(&mut self, namespace: &Arc<str>, need: &Need, arrived: i32) {
        let (workload, demand) = ((namespace.clone(), need.workload.clone()), &need.demand);
        let outstanding = (need.replicas - arrived).max(0);
        let outline = |need: &Need, outstanding| (need.demand.id, need.replicas, need.priority, outstanding);
        if self
            .promises
            .get(&workload)
            .is_some_and(|it| outline(&it.need, it.outstanding) == outline(need, outstanding))
        {
            return;
        }
        self.release(&workload);
        let (mut spots, mut left) = (Vec::new(), i64::from(outstanding));
        let reach = if left > 0 { self.reach(demand) } else { Arc::default() };
        let mut full = self.full.get(&demand.id).copied().unwrap_or(0);
        for index in (full..reach.len()).filter(|index| reach[*index]) {
            let taken = self.slots[index].free.fits(&demand.requests).min(left);
            if taken > 0 {
                self.occupy(index, &demand.requests, taken);
                spots.push((index, taken));
                left -= taken;
            }
            if left == 0 {
                break;
            }
            full = index + 1;
        }
        if self.full.len() >= REMEMBERED {
            self.full.clear();
        }
        self.full.insert(demand.id, full);
        if !spots.is_empty() {
            *self.holders.entry(need.priority).or_default() += 1;
        }
        if outstanding > 0 {
            self.promises.insert(workload, Promise { need: need.clone(), outstanding, spots });
        }
    }

    /// What was promised to the workload, while some of it is outstanding.
    pub(super) fn promised(&self, workload: &Workload) -> Option<&Need> {
        self.promises.get(workload).map(|promise| &promise.need)
    }

    /// Whether the workload's pods could take room that is held for more important ones.
    pub(super) fn must_yield(&self, workload: &Workload) -> bool {
        let promise = self.promises.get(workload).filter(|promise| self.held_for(workload) < promise.outstanding);
        promise.is_some_and(|promise| self.holders.keys().next_back() > Some(&promise.need.priority))
    }

    pub(super) fn held_for(&self, workload: &Workload) -> i32 {
        let spots = self.promises.get(workload).into_iter().flat_map(|promise| &promise.spots);
        spots.map(|(_, taken)| taken).sum::<i64>().try_into().unwrap_or(i32::MAX)
    }

    pub fn release(&mut self, workload: &Workload) {
        let Some(Promise { need, spots, .. }) = self.promises.remove(workload) else { return };
        if let Some(count) = self.holders.get_mut(&need.priority).filter(|_| !spots.is_empty()) {
            *count -= 1;
            self.holders.retain(|_, count| *count > 0);
        }
        spots.into_iter().for_each(|(slot, taken)| self.occupy(slot, &need.demand.requests, -taken));
    }

    fn occupy(&mut self, slot: usize, requests: &Amounts, times: i64) {
        // From here on, counting afresh is quicker than catching up.
        if self.journal.len() > self.slots.len().max(64) {
            self.forget();
        }
        if times < 0 {
            self.full.clear();
        }
        let free = &mut self.slots[slot].free;
        let before = free.clone();
        free.add(requests, -times);
        self.journal.push((slot, before, free.clone()));
    }

    fn forget(&mut self) {
        self.journal.clear();
        self.answers.get_mut().clear();
    }
}

/// Low enough for a sum over any number of nodes.
fn capped(free: &Amounts, demand: &Demand) -> i64 {
    free.fits(&demand.requests).min(i32::MAX.into())
}

//! Every decision, as synchronous functions of snapshots and `now`.
//!
//! [`plan`] works on a draft of one binding's record, in these steps:
//!
//! 1. `recover` takes in copies that the record does not know, and `observe` notes what only members know.
//! 2. `cancel` ends moves that lost their cause, and `trigger` opens new ones, for an application on `ailment`'s word.
//! 3. `assign` gives replicas to the members that `candidates` allows, in the shares that `offer` and `table` work out.
//!    `failback` returns them.
//! 4. `grant` lets new copies start with the old ones' `state`, and `purge` lets old ones go: under Immediately after
//!    a `preflight`, with `replacement` for one that fails all the same. `volumes`, `retention` and `cron_jobs` hold
//!    a move back for claims, kept objects and scheduled runs.
//! 5. `local` moves pods off doomed nodes. `copy` and `removal` turn the record into errands on members.
//! 6. `report` and `tasks` say why.
//!
//! What spans bindings, the deaths of nodes, is planned for each member in `kills`. `propagation` makes
//! bindings from policies.
//!
//! A plan that changes a decision holds no errand: the hub knows first, and the next plan acts.

mod ailment;
mod assign;
mod cancel;
mod candidates;
mod claims;
mod commit;
mod confinement;
mod copy;
mod cron_jobs;
pub mod departure;
mod failback;
pub mod forecast;
mod grant;
pub mod health;
mod herald;
mod hub_objects;
mod inventory;
pub mod kills;
pub mod leadership;
mod limits;
mod local;
mod moves;
mod observe;
mod offer;
mod output;
mod ownership;
mod pods;
mod preflight;
pub mod propagation;
mod purge;
mod recover;
mod removal;
mod replacement;
mod report;
mod retention;
mod room;
mod sight;
mod snapshot;
mod state;
mod table;
mod tasks;
mod teardown;
pub mod timetable;
mod trigger;
mod undecodable;
mod volumes;

pub use claims::{Claim, Claims};
pub use herald::{Announcement, Herald};
pub use hub_objects::*;
pub use inventory::{Holdings, Inventory, Whereabouts};
pub use limits::{overflowed, surplus};
pub use output::*;
pub use pods::{Doom, Pods};
pub use snapshot::*;
pub use tasks::plan_without_binding;
pub use volumes::VOLUMES_LOST;

use crate::{
    api::{Directives, Failover, Phase, PurgeMode, Record, Time},
    workload::{Bundle, Problem, kind},
};
use chrono::TimeDelta;
use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
};

/// A move's phase and what it waits for.
type Wait = (Phase, String);
/// Replicas by member.
type Shares = BTreeMap<String, i32>;

struct Planner<'a> {
    input: &'a Input<'a>,
    now: Time,
    directives: &'a Directives,
    failover: &'a Failover,
    /// The members on which something of the binding's, or in its way, has been seen. Most of a fleet is not.
    haunts: BTreeSet<&'a str>,
    /// It holds only kinds that every member allows, and has neither overrides nor a suspension.
    is_ordinary: bool,
    /// The draft of the next record.
    record: Record,
    errands: BTreeMap<String, Errand>,
    /// Sent to the members that have no other request.
    preflights: BTreeMap<String, Errand>,
    /// The state of each open move, by source.
    waits: BTreeMap<String, Wait>,
    /// The same for local moves, by position.
    local_waits: BTreeMap<usize, Wait>,
    /// What pruning or teardown waits for, by member.
    remarks: BTreeMap<String, String>,
    /// The members whose recorded count may not be sent just now, because what allowed it no longer holds.
    frozen: BTreeSet<String>,
    /// Why the placement cannot be followed.
    unscheduled: Option<String>,
    wake: Cell<Option<Time>>,
}

pub fn plan(input: &Input) -> Plan {
    let (binding, directives) = (input.binding, &input.binding.application.directives);
    if let Some(error) = &binding.decode_error {
        return undecodable::plan_undecodable(input, error);
    }
    let planner = Planner {
        input,
        now: input.now,
        directives,
        failover: &directives.failover,
        haunts: sight::haunts(input),
        is_ordinary: directives.overrides.is_empty()
            && directives.suspension.is_none()
            && input.bundle.is_ok_and(|bundle| bundle.keys().all(|key| kind::find(key.kind()).is_some())),
        record: binding.record.clone(),
        errands: BTreeMap::new(),
        preflights: BTreeMap::new(),
        waits: BTreeMap::new(),
        local_waits: BTreeMap::new(),
        remarks: BTreeMap::new(),
        frozen: BTreeSet::new(),
        unscheduled: None,
        wake: Cell::new(None),
    };
    match (binding.deleting, binding.has_finalizer()) {
        (true, true) => planner.tear_down(),
        (true, false) => Plan::default(),
        (false, false) => Plan::deciding(HubWrite::AddFinalizer),
        (false, true) if input.bundle.is_err_and(|problem| *problem == Problem::Loading) => Plan::default(),
        (false, true) => teardown::guard_namespace_deletion(input, planner.run()),
    }
}

impl<'a> Planner<'a> {
    fn run(mut self) -> Plan {
        self.unscheduled = self.recover().err();
        let verified = self.unscheduled.is_none();
        if verified {
            self.follow_tasks();
            self.observe();
            self.cancel_moves();
            self.open_moves();
            if let Some(bundle) = self.bundle() {
                self.assign(bundle);
                self.grant(bundle);
            }
            self.advance_moves();
            if let Some(bundle) = self.bundle() {
                // Again, because the old pods may just have been found gone.
                self.grant(bundle);
                self.supervise_replacements(bundle);
                self.hand_over_cron_jobs(bundle);
                self.fail_over_locally(bundle);
                self.tend_copies(bundle);
                self.trace_operator_claims();
            } else {
                self.restore_lowered_counts();
            }
        }
        self.conclude(verified)
    }

    fn bundle(&self) -> Option<&'a Bundle> {
        self.input.bundle.ok()
    }

    /// Whether old and new pods may never run together.
    fn is_exclusive(&self) -> bool {
        self.failover.purge_mode == PurgeMode::Immediately
    }

    /// Whether `time` has come. If not, the binding is planned again then.
    fn has_passed(&self, time: Time) -> bool {
        has_passed(&self.wake, time, self.now)
    }
}

fn has_passed(wake: &Cell<Option<Time>>, time: Time, now: Time) -> bool {
    wake.set(wake.get().into_iter().chain((time > now).then_some(time)).min());
    time <= now
}

/// A count as the API stores it.
pub(crate) fn tally<T>(items: impl IntoIterator<Item = T>) -> i32 {
    items.into_iter().count().try_into().unwrap_or(i32::MAX)
}

fn seconds(count: i32) -> TimeDelta {
    TimeDelta::seconds(count.into())
}

/// Joins items for a message, which must stay short in a fleet of any size.
pub(crate) fn listed<T: AsRef<str>>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    const SHOWN: usize = 6;
    let mut items = items.into_iter();
    let mut parts: Vec<String> = items.by_ref().take(SHOWN).map(|item| item.as_ref().into()).collect();
    match items.count() {
        0 => {}
        more => parts.push(format!("{more} more")),
    }
    parts.join(separator)
}

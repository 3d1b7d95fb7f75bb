//! Prometheus metrics. Every known label value is there from the start, so that a rule never looks at a gap.

use super::{Engine, Role};
use crate::{
    api::{Condition, KillPhase, Phase, Reason, Truth},
    plan::{Task, health::Health},
};
use chrono::TimeDelta;
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};
use std::{collections::BTreeMap, fmt};
use strum::IntoEnumIterator;

const SECONDS: [f64; 14] = [1., 2., 5., 10., 15., 20., 30., 45., 60., 120., 300., 600., 1800., 3600.];
const HEALTHS: [&str; 7] =
    ["Ready", "Unknown", "Unreachable", "NodesDown", "CredentialRefused", "TooManyMembers", "Invalid"];

pub(super) struct Timings {
    detection: Histogram,
    recovery: Family<[(&'static str, String); 1], Histogram>,
}

impl Default for Timings {
    fn default() -> Self {
        let recovery: Family<_, _> = Family::new_with_constructor(|| Histogram::new(SECONDS));
        reasons().for_each(|reason| drop(recovery.get_or_create(&[("reason", reason.to_string())])));
        Self { detection: Histogram::new(SECONDS), recovery }
    }
}

impl Timings {
    pub fn detected(&self, after: TimeDelta) {
        self.detection.observe(after.as_seconds_f64());
    }

    pub fn task_changed(&self, old: &Task, new: &Task) {
        let length = |task: &Task| task.status.as_ref().and_then(|it| Some(it.steps.ready_at? - it.steps.started_at?));
        if let (None, Some(length)) = (length(old), length(new)) {
            self.recovery.get_or_create(&[("reason", reason_of(new).to_string())]).observe(length.as_seconds_f64());
        }
    }
}

/// Retiring a stand-in has no task.
fn reasons() -> impl Iterator<Item = Reason> + Clone {
    Reason::iter().filter(|reason| *reason != Reason::StandInRetired)
}

/// The author of a task may give any word, which must not become a label.
fn reason_of(task: &Task) -> Reason {
    task.spec.reason.parse().unwrap_or(Reason::Manual)
}

/// One gauge for each set of label values that is known or occurs.
fn tally<const N: usize>(
    labels: [&'static str; N],
    known: impl IntoIterator<Item = [&'static str; N]>,
    found: impl IntoIterator<Item = [impl AsRef<str> + Ord; N]>,
) -> Family<Vec<(&'static str, String)>, Gauge> {
    let mut counts = BTreeMap::<_, i64>::new();
    found.into_iter().for_each(|values| *counts.entry(values).or_default() += 1);
    let family = Family::<_, Gauge>::default();
    let set = |values: [&str; N], count| {
        family.get_or_create(&labels.into_iter().zip(values.map(String::from)).collect()).set(count);
    };
    known.into_iter().for_each(|values| set(values, 0));
    counts.iter().for_each(|(values, count)| set(values.each_ref().map(AsRef::as_ref), *count));
    family
}

fn name(value: impl Into<&'static str>) -> &'static str {
    value.into()
}

fn gauge(value: usize) -> Gauge {
    let gauge = Gauge::default();
    gauge.set(value.try_into().unwrap_or(i64::MAX));
    gauge
}

pub(super) fn render(engine: &Engine) -> Result<String, fmt::Error> {
    let mut registry = Registry::with_prefix("lifeboat");
    registry.register("leader", "Whether this controller acts", gauge((engine.role == Role::Leader).into()));

    let healths = engine.fleet.members.values().map(|member| match member.health {
        Health::Ready => ["Ready"],
        Health::Connecting | Health::Wavering => ["Unknown"],
        Health::Unreachable(_) => ["Unreachable"],
        Health::NodesDown => ["NodesDown"],
        Health::Refused(_) => ["CredentialRefused"],
        Health::Surplus => ["TooManyMembers"],
        Health::Undecodable => ["Invalid"],
    });
    registry.register("members", "Members by health", tally(["health"], HEALTHS.map(|it| [it]), healths));

    let conditions = |type_| engine.bindings.values().map(move |it| Condition::find(&it.record.conditions, type_));
    for (metric, type_) in [("bindings_ready", "Ready"), ("bindings_protected", "Protected")] {
        let found = conditions(type_).map(|it| [name(it.map_or(Truth::Unknown, |it| it.status))]);
        let help = format!("Bindings by their {type_} condition");
        registry.register(metric, help, tally(["status"], Truth::iter().map(|it| [name(it)]), found));
    }
    let causes = conditions("Protected").flatten().filter(|it| it.status == Truth::False).map(|it| [&it.reason]);
    let help = "Bindings that would not recover by themselves, by cause";
    registry.register("bindings_unprotected", help, tally(["reason"], [["NoTarget"]], causes));

    let tasks = || engine.tasks.items.values().filter_map(|task| Some((task.status.as_ref()?, task)));
    let known = Phase::iter().flat_map(|phase| reasons().map(move |reason| [name(phase), name(reason)]));
    let found = tasks().map(|(status, task)| [name(status.phase), name(reason_of(task))]);
    registry.register("tasks", "Eviction tasks by phase and reason", tally(["phase", "reason"], known, found));
    let overdue = tasks().filter(|(status, _)| status.overdue).count();
    registry.register("tasks_overdue", "Tasks whose replacement was not ready in the grace period", gauge(overdue));

    let found = engine.kills.items.values().map(|kill| [name(kill.status.phase)]);
    let kills = tally(["phase"], KillPhase::iter().map(|it| [name(it)]), found);
    registry.register("node_kills", "Node kills by phase", kills);

    let Timings { detection, recovery } = &engine.timings;
    let help = "From a member's last sign of health to its being declared failed";
    registry.register("detection_seconds", help, detection.clone());
    registry.register("recovery_seconds", "From the start of a move to its replacement being ready", recovery.clone());

    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).map(|()| text)
}

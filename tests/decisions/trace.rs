//! One line for each thing that happens, for whoever replays a seed.

use crate::checker::Observation;
use lifeboat::{
    api::{Condition, Move, Record},
    control::Job,
    plan::{Errand, HubWrite, Write, kills::Step},
};

fn join(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

pub fn fact(fact: &Observation) -> String {
    match fact {
        Observation::Binding(it) => {
            let (total, mode) = (it.spec.replicas.unwrap_or(0), it.spec.directives.failover.purge_mode);
            let deleting = if it.deleting { ", deleting" } else { "" };
            format!(
                "hub: {} ({total} {mode:?}, generation {}{deleting}) {}",
                it.id.name,
                it.generation,
                record(&it.record)
            )
        }
        Observation::Task(it) => {
            let status = it.status.as_ref().map_or("is new".into(), |it| format!("{:?}: {}", it.phase, it.message));
            format!("hub: task {} of {} off {} {status}", it.id.name, it.binding, it.from)
        }
        Observation::Pod(it) => {
            let state = if it.grace_seconds.is_some() {
                "terminates"
            } else if it.ready {
                "serves"
            } else {
                "runs"
            };
            format!("{}: pod {} {state} on {}", it.member, it.uid, it.node)
        }
        Observation::Write(it) => format!("{}: {:?}, sent at {:?}", it.member, it.action, it.sent),
        Observation::Fault { site, fault, begins } => {
            format!("{site:?}: {fault:?} {}", if *begins { "begins" } else { "ends" })
        }
        other => format!("{other:?}"),
    }
}

pub fn record(record: &Record) -> String {
    let copies = record.clusters.iter().map(|it| {
        let extra = join(it.extra.values().map(|extra| format!(" extra {extra}")));
        let granted = it.granted_replicas.map_or("nothing".into(), |count| count.to_string());
        format!("{} {:?} {}/{} granted {granted}{extra}", it.name, it.state, it.ready_replicas, it.replicas)
    });
    let ready = Condition::find(&record.conditions, "Ready").map_or("", |it| &it.message);
    format!(
        "[{}] [{}] failed [{}] {ready}",
        join(copies),
        join(record.moves.iter().filter(|it| it.outcome.is_none()).map(open_move)),
        join(record.failed_targets.keys().cloned())
    )
}

fn open_move(it: &Move) -> String {
    let steps = [
        ("scheduled", it.steps.scheduled_at),
        ("ready", it.steps.ready_at),
        ("removal", it.steps.removal_at),
        ("gone", it.steps.gone_at),
    ];
    let steps: Vec<_> = steps.into_iter().filter_map(|(name, at)| at.map(|_| name)).collect();
    let from = it.node.as_ref().unwrap_or(&it.from);
    format!("{} off {from} to {:?} {:?} {:?} {}", it.replicas, it.to, it.reason, it.purge_mode, steps.join("+"))
}

pub fn job(job: &Job) -> String {
    let write = |write: &Write| match write {
        Write::Apply { manifest, replicas, .. } => format!("apply {} {replicas:?}", manifest.key),
        Write::Scale(key, _, count) => format!("scale {key} to {count}"),
        Write::RetainClaims(key, _) => format!("retain the claims of {key}"),
        Write::Delete(key, _) | Write::Dismiss(key, _) => format!("delete {key}"),
        other => format!("{other:?}"),
    };
    match job {
        Job::Hub { id, write: HubWrite::Record(_), .. } => format!("record {}", id.name),
        Job::Hub {
            id, write: HubWrite::TaskStatus(..) | HubWrite::CreateTask(_) | HubWrite::DeleteTask(_), ..
        } => {
            format!("write a task of {}", id.name)
        }
        Job::Hub { id, write, .. } => format!("{write:?} for {}", id.name),
        Job::MemberStatus(member, _) => format!("write the status of {}", member.name),
        Job::Errand { errand: Errand::Write(writes), .. } => write(&writes[0]),
        Job::Errand { errand: Errand::Rehearse(writes), .. } => {
            format!("rehearse {}", join(writes.iter().take(1).map(write)))
        }
        Job::Errand { id, errand: Errand::Preflight(_), .. } => format!("preflight {}", id.name),
        Job::Errand { errand: Errand::Disrupt(all), .. } => {
            join(all.iter().map(|it| format!("{:?} {}", it.treatment, it.pod.version.uid)))
        }
        Job::Errand { id, .. } => format!("read the objects of {}", id.name),
        Job::Census { .. } => "list the pods".into(),
        Job::Kill { step: Step::Cordon(node, on), .. } => format!("cordon {}: {on}", node.name),
        Job::Kill { step: Step::Status(kill, status), .. } => {
            format!("kill {} {:?}: {}", kill.name, status.phase, status.message)
        }
        Job::Kill { subject, .. } => format!("create or delete {subject:?}"),
        other => format!("{other:?}"),
    }
}

//! Stands in for the members' Deployment controllers, and counts the replicas that each member is asked for.

use crate::rig::{PATIENCE, Rig};
use anyhow::{Context, Result};
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
    core::{ApiResource, Object},
    runtime::watcher::{self, Event},
};
use serde::Deserialize;
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, HashMap},
    time::Instant,
};
use tokio::{sync::watch, task::JoinSet};

#[derive(Clone, Debug, Deserialize)]
struct Spec {
    replicas: usize,
}

type Workloads = Api<Object<Spec, Value>>;
type Sums = BTreeMap<&'static str, usize>;

/// The namespace of the direct creates, whose replicas are counted under this name and not under their member's.
pub const DIRECT: &str = "direct";
/// Counts the Deployments that are yet to be reported ready.
const UNREPORTED: &str = "unreported";

pub struct Members {
    sums: watch::Receiver<Sums>,
    _tasks: JoinSet<()>,
}

impl Members {
    pub fn run(rig: &Rig, names: &[&'static str], direct: &str) -> Result<Self> {
        let resource = ApiResource::erase::<Deployment>(&());
        let workloads =
            |member, namespace| rig.sandbox.client(member).map(|it| Api::namespaced_with(it, namespace, &resource));
        let (sums, mut tasks) = (watch::Sender::new(Sums::new()), JoinSet::new());
        for name in names {
            tasks.spawn(serve(name, workloads(name, "default")?, sums.clone()));
        }
        tasks.spawn(serve(DIRECT, workloads(direct, DIRECT)?, sums.clone()));
        Ok(Self { sums: sums.subscribe(), _tasks: tasks })
    }

    pub fn replicas(&self, names: &[&str]) -> usize {
        sum(&self.sums.borrow(), names)
    }

    pub async fn await_replicas(&self, names: &[&str], wanted: impl Fn(usize) -> bool) -> Result<Instant> {
        let mut sums = self.sums.clone();
        let reached = tokio::time::timeout(PATIENCE, sums.wait_for(|sums| wanted(sum(sums, names)))).await;
        reached.with_context(|| format!("{names:?} stay at {} replicas", self.replicas(names)))??;
        Ok(Instant::now())
    }

    /// So that one phase's reports do not slow the next.
    pub async fn await_reports(&self) -> Result<()> {
        self.await_replicas(&[UNREPORTED], |sum| sum == 0).await.map(drop)
    }
}

fn sum(sums: &Sums, names: &[&str]) -> usize {
    names.iter().filter_map(|name| sums.get(name)).sum()
}

async fn serve(member: &'static str, api: Workloads, sums: watch::Sender<Sums>) {
    let (mut counts, (due, mut unreported)) = (HashMap::new(), tokio::sync::mpsc::unbounded_channel());
    let count = watcher::watcher(api.clone(), watcher::Config::default()).boxed().for_each(|event| {
        let (object, replicas) = match event {
            Ok(Event::Apply(it) | Event::InitApply(it)) => (it.name_any(), Some(it)),
            Ok(Event::Delete(it)) => (it.name_any(), None),
            _ => return std::future::ready(()),
        };
        let now = replicas.as_ref().map_or(0, |it| it.spec.replicas);
        let before = counts.insert(object.clone(), now).unwrap_or(0);
        let is_new = |it: &Object<Spec, Value>| {
            it.status.as_ref().and_then(|status| status["observedGeneration"].as_i64()) != it.metadata.generation
        };
        let queued = replicas.filter(is_new).is_some_and(|it| due.send((object, it.metadata.generation, now)).is_ok());
        sums.send_modify(|sums| {
            *sums.entry(member).or_default() = sum(sums, &[member]) + now - before;
            *sums.entry(UNREPORTED).or_default() += usize::from(queued);
        });
        std::future::ready(())
    });
    let (api, sums) = (&api, &sums);
    let report = futures::stream::poll_fn(|context| unreported.poll_recv(context));
    let report = report.for_each_concurrent(8, |(name, generation, count)| async move {
        let status = json!({
            "observedGeneration": generation,
            "replicas": count, "updatedReplicas": count, "readyReplicas": count, "availableReplicas": count,
        });
        // It may have been deleted meanwhile.
        api.patch_status(&name, &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await.ok();
        sums.send_modify(|sums| *sums.entry(UNREPORTED).or_default() -= 1);
    });
    tokio::join!(count.boxed(), report.boxed());
}

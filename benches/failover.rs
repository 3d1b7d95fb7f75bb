//! Propagates and fails over N workloads, beside creating them directly: `cargo bench --bench failover -- 1000`.

mod rig;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    Api, ResourceExt,
    core::PartialObjectMeta,
    runtime::{WatchStreamExt, watcher},
};
use lifeboat::sandbox::Fault;
use rig::{BINDINGS, DEPLOYMENTS, Rig, THRESHOLD, binding, deployment};
use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

/// Seconds until the first Deployment, the last Deployment and the last ready pod on the member.
async fn arrivals(
    rig: &Rig,
    member: &str,
    count: usize,
    delay: Duration,
    cause: impl Future<Output = Result<()>>,
) -> Result<[f64; 3]> {
    let api = Api::<PartialObjectMeta<Deployment>>::default_namespaced(rig.sandbox.client(member)?);
    let mut objects = watcher(api, watcher::Config::default()).applied_objects().boxed();
    let start = Instant::now() + delay;
    let seen = async {
        let (mut names, mut first) = (HashSet::new(), None);
        while names.len() < count {
            names.insert(objects.try_next().await?.context("the watch ended")?.name_any());
            first.get_or_insert_with(Instant::now);
        }
        anyhow::Ok([first.context("N must be at least 1")?, Instant::now()])
    };
    let ((), [first, last], ready) = tokio::try_join!(cause, seen, rig.await_pods(member, count))?;
    Ok([first, last, ready].map(|time| (time - start).as_secs_f64()))
}

#[tokio::main]
async fn main() -> Result<()> {
    let count = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(1000);
    let workloads = || (0..count).map(|index| deployment(&format!("app-{index}"), 1));
    let rig = Rig::start(&["east", "west", "north"], 3).await?;

    let direct = arrivals(&rig, "north", count, Duration::ZERO, rig.create("north", DEPLOYMENTS, workloads())).await?;
    // Its controllers would go on using the processors that the other two runs need.
    rig.sandbox.inflict("north", Fault::Kill).await?;
    let idle = rig.settled_hub_writes().await?;
    let bindings = workloads().map(|workload| binding(&[workload], &["east", "west"]));
    let propagate = arrivals(&rig, "east", count, Duration::ZERO, rig.create("hub", BINDINGS, bindings)).await?;
    let placed = rig.settled_hub_writes().await?;
    let fail_over = arrivals(&rig, "west", count, THRESHOLD, rig.sandbox.inflict("east", Fault::Kill)).await?;
    let moved = rig.settled_hub_writes().await?;

    println!("{count} Deployments  first (s)  last (s)  x direct  all ready (s)  x direct  hub writes each");
    let each = |writes: f64| writes / count as f64;
    for (name, [first, last, ready], writes) in [
        ("direct", direct, 0.0),
        ("propagate", propagate, each(placed - idle) - 1.0),
        ("fail over", fail_over, each(moved - placed)),
    ] {
        let (last_ratio, ready_ratio) = (last / direct[1], ready / direct[2]);
        println!(
            "{name:<16}  {first:9.2}  {last:8.2}  {last_ratio:8.1}  {ready:13.2}  {ready_ratio:8.1}  {writes:15.1}"
        );
    }
    println!(
        "Failover counts from the end of the failure threshold. The controller's peak memory: {}",
        rig.peak_memory()?
    );
    Ok(())
}

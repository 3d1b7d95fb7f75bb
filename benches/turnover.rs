//! Turns over every node of a 12-node, 3-zone member with 100 workloads, beside `kubectl drain`, and then times
//! how fast a notice is answered: `cargo bench --bench turnover`.

mod rig;

use anyhow::{Context, Result};
use futures::{Stream, StreamExt, TryStreamExt, future::try_join_all};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{apps::v1::Deployment, core::v1::Pod},
};
use kube::{
    Api, Resource, ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
};
use lifeboat::sandbox::{NodeSpec, Notice, Sandbox, census};
use rig::{BINDINGS, DEPLOYMENTS, Rig, binding, deployment};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::{
    collections::HashMap,
    fmt::Debug,
    time::{Duration, Instant},
};

const NODES: usize = 12;
const WORKLOADS: usize = 100;

fn replicas(index: usize) -> usize {
    if index.is_multiple_of(2) { 1 } else { 3 }
}

/// Its pods take a second to get ready and a second to stop.
fn workload(index: usize) -> Value {
    let mut workload = deployment(&format!("app-{index}"), replicas(index));
    let seconds = json!({"sandbox.lifeboat.dev/start-seconds": "1", "sandbox.lifeboat.dev/stop-seconds": "1"});
    workload["spec"]["template"]["metadata"]["annotations"] = seconds;
    workload["spec"]["template"]["spec"]["nodeSelector"] = json!({"cloud.google.com/gke-preemptible": "true"});
    workload
}

fn node(generation: &str, index: usize) -> NodeSpec {
    NodeSpec::spot(&format!("{generation}-{index}"), ["a", "b", "c"][index % 3])
}

/// For how long at least one workload had fewer ready pods than it should, and the sum over the workloads.
fn shortfall(sandbox: &Sandbox, member: &str, start: Instant) -> [f64; 2] {
    let history = sandbox.history();
    let mut spells = Vec::new();
    for index in 0..WORKLOADS {
        let app = format!("app-{index}");
        let serving = census(&history, |pod| {
            pod.member == member && pod.ready && !pod.terminating && pod.labels.get("app") == Some(&app)
        });
        spells.extend(serving.spells_below(replicas(index)).into_iter().filter(|spell| spell.end > start));
    }
    spells.sort_by_key(|spell| spell.start);
    let (mut any, mut covered) = (Duration::ZERO, start);
    for spell in &spells {
        any += spell.end.saturating_duration_since(spell.start.max(covered));
        covered = covered.max(spell.end);
    }
    [any, spells.iter().map(|spell| spell.end - spell.start).sum()].map(|time| time.as_secs_f64())
}

/// Replaces the old nodes one by one as `retired` says that each is gone. Returns the shortfall and the total time.
async fn turn_over(
    rig: &Rig,
    member: &str,
    pods: usize,
    retired: impl AsyncFn(usize) -> Result<()>,
) -> Result<[f64; 3]> {
    let start = Instant::now();
    for index in 0..NODES {
        retired(index).await?;
        rig.sandbox.add_node(member, node("new", index)).await?;
    }
    let total = rig.await_pods(member, pods).await? - start;
    let [any, sum] = shortfall(&rig.sandbox, member, start);
    Ok([any, sum, total.as_secs_f64()])
}

/// Returns how long after `start` the first of the events came, and the one that left no node without any.
async fn each_node(
    mut apps: impl Stream<Item = Result<Option<String>>> + Unpin,
    mut waiting: Vec<Vec<&String>>,
    start: Instant,
) -> Result<[Duration; 2]> {
    let mut first = None;
    while !waiting.is_empty() {
        if let Some(app) = apps.try_next().await?.context("the watch ended")? {
            first.get_or_insert(start.elapsed());
            waiting.retain(|apps| !apps.contains(&&app));
        }
    }
    Ok([first.context("the nodes had no pods")?, start.elapsed()])
}

async fn watch_from_now<K>(rig: &Rig) -> Result<impl Stream<Item = kube::Result<WatchEvent<K>>> + Unpin + use<K>>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let api = Api::<K>::default_namespaced(rig.sandbox.client("east")?);
    let revision =
        api.list_metadata(&ListParams::default().limit(1)).await?.metadata.resource_version.context("no revision")?;
    Ok(api.watch(&WatchParams::default(), &revision).await?.boxed())
}

/// Gives notice to these nodes. Lifeboat's part ends when it has raised a count, and the member then makes the pod.
async fn react(rig: &Rig, nodes: &[String]) -> Result<()> {
    let running = rig.sandbox.pods();
    let apps_on = |node: &String| {
        running
            .iter()
            .filter(|pod| pod.member == "east" && pod.node == *node)
            .filter_map(|pod| pod.labels.get("app"))
            .collect()
    };
    let mut waiting: Vec<Vec<&String>> = nodes.iter().map(apps_on).collect();
    waiting.retain(|apps| !apps.is_empty());
    let usual: HashMap<_, _> = (0..WORKLOADS).map(|index| (format!("app-{index}"), replicas(index) as i32)).collect();
    let raised = watch_from_now::<Deployment>(rig).await?.map(|event| match event? {
        WatchEvent::Modified(it) => {
            let count = it.spec.as_ref().and_then(|spec| spec.replicas);
            Ok(Some(it.name_any()).filter(|name| count > usual.get(name).copied()))
        }
        _ => Ok(None),
    });
    let created = watch_from_now::<Pod>(rig).await?.map(|event| match event? {
        WatchEvent::Added(pod) => Ok(pod.labels().get("app").cloned()),
        _ => Ok(None),
    });
    let start = Instant::now();
    let ([_, raised], [first, created], _) = tokio::try_join!(
        each_node(raised, waiting.clone(), start),
        each_node(created, waiting, start),
        try_join_all(nodes.iter().map(|node| rig.sandbox.give_notice("east", node, Notice::Aws))),
    )?;
    println!(
        "{} notices: first replacement pod {first:.2?}; for every node a count raised {raised:.2?}, and a pod {created:.2?}",
        nodes.len()
    );
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let rig = Rig::start(&["east", "west"], 1).await?;
    let (sandbox, pods) = (&rig.sandbox, (0..WORKLOADS).map(replicas).sum());
    for member in ["east", "west"] {
        let old = |index| NodeSpec { labels: [("old".into(), "yes".into())].into(), ..node("old", index) };
        try_join_all((0..NODES).map(|index| sandbox.add_node(member, old(index)))).await?;
    }
    rig.create("west", DEPLOYMENTS, (0..WORKLOADS).map(workload)).await?;
    rig.create("hub", BINDINGS, (0..WORKLOADS).map(|index| binding(&[workload(index)], &["east"]))).await?;
    try_join_all(["east", "west"].map(|member| rig.await_pods(member, pods))).await?;
    rig.settled_hub_writes().await?;

    let drain = async |index| {
        let name = node("old", index).name;
        sandbox.run_kubectl("west", &["drain", &name], "").await?;
        sandbox.remove_node("west", &name).await
    };
    let by_kubectl = turn_over(&rig, "west", pods, drain).await?;

    // Every node is due at once, so the policy takes them one after another as fast as it can.
    let spec =
        json!({"clusterAffinity": {"clusterNames": ["east"]}, "minGap": "1s", "terminate": {"type": "DeleteNode"}});
    let policy = json!({"apiVersion": "lifeboat.dev/v1alpha1", "kind": "PreemptibleNodePolicy", "metadata": {"name": "spot"}, "spec": spec});
    let now = format!("lifeboat.dev/kill-at={}", chrono::Utc::now().to_rfc3339());
    sandbox.apply("hub", &policy.to_string()).await?;
    sandbox.run_kubectl("hub", &["wait", "--for=condition=Ready", "preemptiblenodepolicy/spot"], "").await?;
    sandbox.run_kubectl("east", &["annotate", "nodes", "-l", "old=yes", &now], "").await?;
    let nodes = Api::<k8s_openapi::api::core::v1::Node>::all(sandbox.client("east")?);
    let retired = async |index| {
        while nodes.list_metadata(&ListParams::default().labels("old=yes")).await?.items.len() >= NODES - index {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    };
    let by_lifeboat = turn_over(&rig, "east", pods, retired).await?;

    println!("{NODES} nodes, {WORKLOADS} workloads   any workload short (s)  sum over workloads (s)  total time (s)");
    for (name, [any, sum, total]) in [("kubectl drain", by_kubectl), ("Lifeboat", by_lifeboat)] {
        println!("{name:<24}  {any:22.1}  {sum:22.1}  {total:14.1}");
    }

    try_join_all((0..NODES).map(|index| sandbox.add_node("east", node("spare", index)))).await?;
    for indices in [0..1, 1..11] {
        rig.settled_hub_writes().await?;
        react(&rig, &indices.map(|index| node("new", index).name).collect::<Vec<_>>()).await?;
    }
    println!("The controller's peak memory: {}", rig.peak_memory()?);
    Ok(())
}

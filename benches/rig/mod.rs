//! A sandbox with Lifeboat running on it, as a user would set it up.
#![allow(dead_code, reason = "each benchmark uses a part of it")]

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt};
use kube::{
    api::PostParams,
    core::{Request, request},
};
use lifeboat::sandbox::{Options, Sandbox};
use serde_json::{Value, json};
use std::{
    fs::File,
    net::{SocketAddr, TcpListener},
    path::Path,
    sync::LazyLock,
    time::{Duration, Instant},
};
use tokio::process::{Child, Command};

pub const THRESHOLD: Duration = Duration::from_secs(3);
pub const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
pub const BINDINGS: &str = "/apis/lifeboat.dev/v1alpha1/namespaces/default/resourcebindings";
pub const MEMBER_CLUSTERS: &str = "/apis/lifeboat.dev/v1alpha1/memberclusters";
pub const PATIENCE: Duration = Duration::from_secs(1800);

/// Where the controller listens.
pub static ADDRESS: LazyLock<SocketAddr> =
    LazyLock::new(|| TcpListener::bind("127.0.0.1:0").and_then(|it| it.local_addr()).expect("a free port"));

pub struct Rig {
    pub controller: Child,
    pub sandbox: Sandbox,
    pub threshold: Duration,
}

pub fn options(members: &[&str], nodes_per_member: usize) -> Options {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("bench");
    Options { members: members.iter().map(|name| name.to_string()).collect(), nodes_per_member, ..Options::new(dir) }
}

fn lifeboat(sandbox: &Sandbox) -> Command {
    let program = std::env::var_os("LIFEBOAT_PROGRAM").unwrap_or(env!("CARGO_BIN_EXE_lifeboat").into());
    let mut command = Command::new(program);
    command.env("KUBECONFIG", sandbox.kubeconfig()).kill_on_drop(true);
    command
}

fn run(sandbox: &Sandbox, threshold: Duration) -> Result<Child> {
    let log =
        File::options().create(true).append(true).open(sandbox.kubeconfig().with_file_name("logs/lifeboat.log"))?;
    let flags = [format!("--failure-threshold={}s", threshold.as_secs()), format!("--listen={}", *ADDRESS)];
    Ok(lifeboat(sandbox).arg("run").args(flags).stderr(log).spawn()?)
}

impl Rig {
    pub async fn start(members: &[&str], nodes_per_member: usize) -> Result<Self> {
        Self::with(options(members, nodes_per_member), THRESHOLD).await
    }

    pub async fn with(options: Options, threshold: Duration) -> Result<Self> {
        let sandbox = Sandbox::start(options.clone()).await?;
        sandbox.apply("hub", include_str!("../../crds/lifeboat.yaml")).await?;
        sandbox.run_kubectl("hub", &["wait", "--for=condition=Established", "crd", "--all"], "").await?;
        ensure!(lifeboat(&sandbox).arg("join").args(options.members).output().await?.status.success(), "join failed");
        let rig = Self { controller: run(&sandbox, threshold)?, sandbox, threshold };
        rig.kubectl(&["wait", "--for=condition=Ready", "memberclusters", "--all"]).await?;
        Ok(rig)
    }

    pub fn restart(&mut self) -> Result<()> {
        run(&self.sandbox, self.threshold).map(|controller| self.controller = controller)
    }

    pub fn lifeboat(&self) -> Command {
        lifeboat(&self.sandbox)
    }

    pub async fn kubectl(&self, args: &[&str]) -> Result<String> {
        self.sandbox.run_kubectl("hub", args, "").await
    }

    pub fn pid(&self) -> Result<u32> {
        self.controller.id().context("the controller died")
    }

    pub async fn create(&self, cluster: &str, path: &str, objects: impl Iterator<Item = Value>) -> Result<()> {
        let create = |object: Value| Request::new(path).create(&PostParams::default(), object.to_string().into());
        self.send(cluster, objects.map(create)).await
    }

    /// Sixteen at a time.
    pub async fn send(
        &self,
        cluster: &str,
        requests: impl Iterator<Item = Result<http::Request<Vec<u8>>, request::Error>>,
    ) -> Result<()> {
        let client = &self.sandbox.client(cluster)?;
        let send = |request: Result<_, _>| async move {
            client.request_text(request?).await?;
            anyhow::Ok(())
        };
        futures::stream::iter(requests).map(send).buffer_unordered(16).try_collect().await
    }

    /// Returns when `count` pods on the member were first seen to be ready.
    pub async fn await_pods(&self, member: &str, count: usize) -> Result<Instant> {
        let ready = async {
            while self.sandbox.pods().iter().filter(|pod| pod.member == member && pod.ready).count() < count {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            Instant::now()
        };
        tokio::time::timeout(PATIENCE, ready).await.with_context(|| format!("{member} never had {count} ready pods"))
    }

    /// Waits until the hub has taken no write for two seconds, and returns how many it has taken.
    pub async fn settled_hub_writes(&self) -> Result<f64> {
        let mut last = -1.0;
        loop {
            let metrics =
                self.sandbox.client("hub")?.request_text(http::Request::get("/metrics").body(Vec::new())?).await?;
            let is_write = |line: &&str| {
                line.starts_with("apiserver_request_total")
                    && !line.contains("resource=\"leases\"")
                    && ["POST", "PUT", "PATCH", "APPLY", "DELETE"]
                        .iter()
                        .any(|verb| line.contains(&format!("verb=\"{verb}\"")))
            };
            let writes =
                metrics.lines().filter(is_write).filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum();
            if std::mem::replace(&mut last, writes) == writes {
                return Ok(writes);
            }
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    }

    pub fn peak_memory(&self) -> Result<String> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid()?))?;
        let kibibytes = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok());
        Ok(format!("{} MiB", kibibytes.context("no VmHWM")? / 1024))
    }
}

pub fn deployment(name: &str, replicas: usize) -> Value {
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": "example.invalid/app:1"}]}});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
}

/// Named after its first manifest, with each member in a group of its own.
pub fn binding(manifests: &[Value], members: &[&str]) -> Value {
    let groups: Vec<_> = members.iter().map(|name| json!({"affinityName": name, "clusterNames": [name]})).collect();
    let spec = json!({"manifests": manifests, "placement": {"clusterAffinities": groups}});
    json!({"apiVersion": "lifeboat.dev/v1alpha1", "kind": "ResourceBinding", "metadata": manifests[0]["metadata"], "spec": spec})
}

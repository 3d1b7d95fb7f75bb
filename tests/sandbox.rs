//! The sandbox, on real processes.
#![cfg(all(feature = "sandbox", target_os = "linux"))]
#![allow(clippy::unwrap_used)]

use k8s_openapi::api::core::v1::{Node, PersistentVolume, Pod, Secret};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, ResourceExt};
use lifeboat::sandbox::programs::{self, Package};
use lifeboat::sandbox::{Change, Fault, NodeSpec, Notice, Options, Sandbox};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use std::io::ErrorKind;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;
use tokio::time::{sleep, timeout};

fn scratch() -> TempDir {
    // The space and the quote test the quoting of paths.
    tempfile::Builder::new().prefix("sandbox's ").tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

async fn start(dir: &TempDir) -> Sandbox {
    Sandbox::start(Options { members: vec!["east".into()], ..Options::new(dir.path()) }).await.unwrap()
}

async fn until(what: &str, check: impl AsyncFn() -> bool) {
    let began = Instant::now();
    while !check().await {
        assert!(began.elapsed() < Duration::from_secs(90), "never saw that {what}");
        sleep(Duration::from_millis(50)).await;
    }
}

/// The living processes of the sandbox in `dir`: each one's name and parent.
fn processes(dir: &Path) -> Vec<(String, Pid)> {
    let dir = dir.canonicalize().unwrap();
    let describe = |process: PathBuf| {
        process.join("cwd").read_link().ok().filter(|cwd| *cwd == dir)?;
        let status = std::fs::read_to_string(process.join("status")).ok()?;
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        Some((field("Name:")?.to_owned(), Pid::from_raw(field("PPid:")?.parse().ok()?)?))
    };
    std::fs::read_dir("/proc").unwrap().filter_map(|entry| describe(entry.ok()?.path())).collect()
}

async fn succeeds(command: &mut Command) -> String {
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

async fn fails(command: &mut Command, message: &str) {
    let output = command.output().await.unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && stderr.contains(message), "{command:?}: {stderr}");
}

async fn kubectl(sandbox: &Sandbox, arguments: &str) {
    succeeds(sandbox.kubectl("east").args(arguments.split(' '))).await;
}

async fn create(sandbox: &Sandbox, version: &str, kind: &str, metadata: Value, spec: Value) {
    let object = json!({ "apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec });
    let file = sandbox.kubeconfig().with_file_name("object.json");
    std::fs::write(&file, object.to_string()).unwrap();
    succeeds(sandbox.kubectl("east").args(["create", "--validate=false", "-f"]).arg(file)).await;
}

async fn run_pod(sandbox: &Sandbox, name: &str, grace: u32, script: &[(&str, &str)]) {
    let annotations: Value =
        script.iter().map(|(key, value)| (format!("sandbox.lifeboat.dev/{key}"), *value)).collect();
    let spec = json!({ "terminationGracePeriodSeconds": grace, "containers": [{ "name": "app", "image": "app" }] });
    create(sandbox, "v1", "Pod", json!({ "name": name, "annotations": annotations }), spec).await;
    until("the pod starts", async || !changes(sandbox, name).is_empty()).await;
}

fn changes(sandbox: &Sandbox, name: &str) -> Vec<Change> {
    sandbox.history().iter().filter(|event| event.pod.name == name).map(|event| event.change).collect()
}

fn time_between(sandbox: &Sandbox, name: &str, from: Change, to: Change) -> Duration {
    let history = sandbox.history();
    let at = |change| history.iter().find(|event| event.pod.name == name && event.change == change).unwrap().at;
    at(to) - at(from)
}

fn ready_condition(object: impl serde::Serialize) -> Value {
    let object = json!(object);
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == "Ready").cloned().unwrap_or_default()
}

async fn ready_after(pods: &Api<Pod>, name: &str, restarts: i32) -> Pod {
    let ready = async || {
        let pod = json!(pods.get(name).await.unwrap());
        pod["status"]["containerStatuses"][0]["restartCount"] == restarts && ready_condition(pod)["status"] == "True"
    };
    until("the pod is ready", ready).await;
    pods.get(name).await.unwrap()
}

#[tokio::test]
async fn each_fault_has_its_effect_and_heals() {
    use Change::*;
    let dir = scratch();
    let sandbox = start(&dir).await;
    let pods = Api::<Pod>::default_namespaced(sandbox.client("east").unwrap());
    let context = KubeConfigOptions { context: Some("east".into()), ..Default::default() };
    let kubeconfig = Kubeconfig::read_from(sandbox.kubeconfig()).unwrap();
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &context).await.unwrap();
    config.proxy_url = None;
    let gate = config.cluster_url.authority().unwrap().to_string();
    let outside = Client::try_from(config).unwrap();
    let refused = async || TcpStream::connect(&gate).await.is_err_and(|e| e.kind() == ErrorKind::ConnectionRefused);
    run_pod(&sandbox, "web", 30, &[]).await;
    let first = ready_after(&pods, "web", 0).await;
    outside.apiserver_version().await.unwrap();

    sandbox.inflict("east", Fault::Cut).await.unwrap();
    TcpStream::connect(&gate).await.unwrap();
    let mut held = std::pin::pin!(outside.apiserver_version());
    assert!(timeout(Duration::from_secs(1), &mut held).await.is_err(), "a cut member gives no answer");
    assert_eq!(pods.get("web").await.unwrap(), first);
    sandbox.heal("east").await.unwrap();
    held.await.unwrap();

    sandbox.inflict("east", Fault::Refuse).await.unwrap();
    until("connections are refused", refused).await;
    assert!(outside.apiserver_version().await.is_err(), "open connections are closed too");
    sandbox.heal("east").await.unwrap();
    sandbox.heal("east").await.unwrap();
    outside.apiserver_version().await.unwrap();
    assert_eq!(pods.get("web").await.unwrap(), first);
    assert_eq!(changes(&sandbox, "web"), [Started, Ready]);

    sandbox.inflict("east", Fault::Kill).await.unwrap();
    until("connections are refused", refused).await;
    assert!(pods.get("web").await.is_err());
    assert_eq!(sandbox.pods(), []);
    assert_eq!(processes(dir.path()).len(), 4, "only the members' etcd and the hub are left");
    sandbox.heal("east").await.unwrap();
    outside.apiserver_version().await.unwrap();
    let second = ready_after(&pods, "web", 1).await;
    assert_eq!(second.uid(), first.uid());
    assert_ne!(ready_condition(&second)["lastTransitionTime"], ready_condition(&first)["lastTransitionTime"]);
    let started = |pod: &Pod| json!(pod)["status"]["containerStatuses"][0]["state"]["running"]["startedAt"].clone();
    assert_ne!(started(&second), started(&first));
    assert_eq!(changes(&sandbox, "web"), [Started, Ready, Stopped, Started, Ready]);

    run_pod(&sandbox, "doomed", 30, &[]).await;
    sandbox.inflict("east", Fault::Nodes).await.unwrap();
    assert_eq!(sandbox.pods(), []);
    kubectl(&sandbox, "delete pod doomed --wait=false").await;
    let nodes = Api::<Node>::all(outside.clone());
    let all_nodes = async |status: &str| {
        let nodes = nodes.list(&Default::default()).await.unwrap().items;
        nodes.iter().filter(|node| ready_condition(node)["status"] == status).count() == 3
    };
    until("the nodes are unknown", async || all_nodes("Unknown").await).await;
    assert!(pods.get("doomed").await.unwrap().metadata.deletion_timestamp.is_some());
    sandbox.heal("east").await.unwrap();
    assert!(all_nodes("True").await);
    ready_after(&pods, "web", 2).await;
    until("the deletion finishes", async || pods.get_opt("doomed").await.unwrap().is_none()).await;
    assert_eq!(changes(&sandbox, "doomed"), [Started, Ready, Stopped]);

    drop(sandbox);
    assert_eq!(processes(dir.path()), []);
}

#[tokio::test]
async fn workloads_run_as_their_annotations_say() {
    use Change::*;
    let dir = scratch();
    // The sandbox must outlive the thread and the runtime that started it.
    let sandbox = std::thread::scope(|scope| {
        let run = || tokio::runtime::Runtime::new().unwrap().block_on(start(&dir));
        scope.spawn(run).join().unwrap()
    });
    let client = sandbox.client("east").unwrap();
    let pods = Api::<Pod>::default_namespaced(client.clone());
    assert_eq!(sandbox.kubeconfig().metadata().unwrap().permissions().mode() & 0o777, 0o600);

    run_pod(&sandbox, "slow", 2, &[("start-seconds", "1"), ("stop-seconds", "600")]).await;
    ready_after(&pods, "slow", 0).await;
    kubectl(&sandbox, "delete pod slow --timeout=60s").await;
    assert_eq!(changes(&sandbox, "slow"), [Started, Ready, Terminating, Stopped]);
    assert!(time_between(&sandbox, "slow", Started, Ready) > Duration::from_millis(500));
    assert!(time_between(&sandbox, "slow", Terminating, Stopped) > Duration::from_secs(1));

    run_pod(&sandbox, "sick", 600, &[("unready-on", "west, east"), ("stop-seconds", "600")]).await;
    assert_eq!(changes(&sandbox, "sick"), [Started]);
    kubectl(&sandbox, "annotate pod sick --overwrite sandbox.lifeboat.dev/unready-on=west").await;
    ready_after(&pods, "sick", 0).await;
    kubectl(&sandbox, "annotate pod sick --overwrite sandbox.lifeboat.dev/unready-on=*").await;
    kubectl(&sandbox, "wait pod/sick --for=condition=Ready=False --timeout=60s").await;
    kubectl(&sandbox, "delete pod sick --force").await;
    until("the pod stops", async || sandbox.pods().is_empty()).await;
    assert_eq!(changes(&sandbox, "sick"), [Started, Ready, Unready, Terminating, Stopped]);

    let containers = json!([{ "name": "app", "image": "app" }]);
    let job = json!({ "template": {
        "metadata": { "annotations": { "sandbox.lifeboat.dev/run-seconds": "0.2" } },
        "spec": { "restartPolicy": "Never", "containers": containers },
    } });
    create(&sandbox, "batch/v1", "Job", json!({ "name": "job" }), job).await;
    kubectl(&sandbox, "wait job/job --for=condition=Complete --timeout=60s").await;

    let set = json!({
        "selector": { "matchLabels": { "app": "db" } },
        "template": { "metadata": { "labels": { "app": "db" } }, "spec": { "containers": containers } },
        "volumeClaimTemplates": [{
            "metadata": { "name": "data" },
            "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } },
        }],
    });
    create(&sandbox, "apps/v1", "StatefulSet", json!({ "name": "db" }), set).await;
    kubectl(&sandbox, "rollout status statefulset/db --timeout=60s").await;
    assert_eq!(sandbox.pods()[0].labels["app"], "db");
    kubectl(&sandbox, "delete statefulset/db pvc/data-db-0 --timeout=60s").await;
    let volumes = Api::<PersistentVolume>::all(client);
    until("the volume goes", async || volumes.list(&Default::default()).await.unwrap().items.is_empty()).await;

    for cluster in ["hub", "east"] {
        let secrets = Api::<Secret>::default_namespaced(sandbox.client(cluster).unwrap());
        let metadata = json!({ "name": "token", "annotations": { "kubernetes.io/service-account.name": "default" } });
        let secret = json!({ "metadata": metadata, "type": "kubernetes.io/service-account-token" });
        secrets.create(&Default::default(), &serde_json::from_value(secret).unwrap()).await.unwrap();
        let issued = async || json!(secrets.get("token").await.unwrap())["data"]["token"].is_string();
        until("a token is issued", issued).await;
    }
}

#[tokio::test]
async fn spot_nodes_come_and_go() {
    use Change::*;
    let dir = scratch();
    let sandbox = start(&dir).await;
    let client = sandbox.client("east").unwrap();
    let (nodes, pods) = (Api::<Node>::all(client.clone()), Api::<Pod>::default_namespaced(client));
    let node = async |name: &str| json!(nodes.get_opt(name).await.unwrap());
    let names = async || nodes.list(&Default::default()).await.unwrap().iter().map(Node::name_any).collect::<Vec<_>>();
    let run_on = async |node: &str, name: &str, image: &str| {
        let containers = json!([{ "name": "app", "image": image, "imagePullPolicy": "Never" }]);
        let spec = json!({ "nodeName": node, "terminationGracePeriodSeconds": 17, "containers": containers });
        create(&sandbox, "v1", "Pod", json!({ "name": name, "labels": { "app": name } }), spec).await;
    };
    let spot = NodeSpec { cpus: 4, ..NodeSpec::spot("spot", "b") };
    sandbox.add_node("east", spot.clone()).await.unwrap();
    run_on("spot", "web", "app").await;
    run_on("spot", "room", "lifeboat-placeholder").await;
    ready_after(&pods, "web", 0).await;
    until("the image is missed", async || json!(pods.get("room").await.unwrap()).to_string().contains("NeverPull"))
        .await;
    assert_eq!(json!(pods.get("room").await.unwrap())["status"]["phase"], "Pending");
    kubectl(&sandbox, "delete pod room --timeout=10s").await;
    assert_eq!(changes(&sandbox, "room"), []);

    kubectl(&sandbox, "cordon spot").await;
    let first = node("spot").await;
    assert_eq!(first["spec"]["providerID"], "gce://sandbox/b/spot");
    sandbox.kill_node("east", "spot").await.unwrap();
    assert_eq!(sandbox.pods(), []);
    sandbox.add_node("east", spot).await.unwrap();
    ready_after(&pods, "web", 1).await;
    let second = node("spot").await;
    let instance = |node: &Value| node["metadata"]["annotations"]["container.googleapis.com/instance_id"].clone();
    assert_eq!(second["metadata"]["uid"], first["metadata"]["uid"]);
    assert_eq!(second["spec"]["unschedulable"], true);
    assert_ne!(instance(&second), instance(&first));

    kubectl(&sandbox, "create pdb web --selector=app=web --min-available=1").await;
    kubectl(&sandbox, "wait pdb/web --for=jsonpath={.status.currentHealthy}=1 --timeout=60s").await;
    let refusal = pods.evict("web", &Default::default()).await.unwrap_err();
    assert!(matches!(refusal, kube::Error::Api(status) if status.code == 429));
    kubectl(&sandbox, r#"patch pdb web --type=merge -p {"spec":{"minAvailable":0}}"#).await;
    kubectl(&sandbox, "wait pdb/web --for=jsonpath={.status.disruptionsAllowed}=1 --timeout=60s").await;
    kubectl(&sandbox, "drain spot --force --timeout=60s").await;
    assert_eq!(sandbox.history().last().unwrap().pod.grace_seconds, Some(17));

    run_on("spot", "lost", "app").await;
    ready_after(&pods, "lost", 0).await;
    sandbox.replace_nodes("east", true).unwrap();
    kubectl(&sandbox, "delete node spot").await;
    until("the node is replaced", async || node("spot-r1").await["status"]["allocatable"]["cpu"] == "4").await;
    assert_eq!(changes(&sandbox, "lost"), [Started, Ready, Stopped]);
    sandbox.remove_node("east", "spot-r1").await.unwrap();
    sandbox.remove_node("east", "absent").await.unwrap();
    sandbox.remove_node("east", "east-3").await.unwrap();
    sandbox.kill_node("east", "east-2").await.unwrap();
    for notice in [Notice::Aws, Notice::Gke, Notice::Azure, Notice::Estafette] {
        sandbox.give_notice("east", "east-1", notice).await.unwrap();
    }
    kubectl(&sandbox, "label node east-1 extra=label").await;

    sandbox.inflict("east", Fault::Kill).await.unwrap();
    sandbox.heal("east").await.unwrap();
    until("the dead node is missed", async || ready_condition(node("east-2").await)["status"] == "Unknown").await;
    assert_eq!(names().await, ["east-1", "east-2", "spot-r2"]);
    let signs = ["spot-itn", "node is shutting down", "Preempt Scheduled: ", "killer-state", "extra"];
    let noticed = node("east-1").await.to_string();
    assert!(signs.iter().all(|sign| noticed.contains(sign)), "{noticed}");

    sandbox.reset_nodes("east").await.unwrap();
    assert_eq!(names().await, ["east-1", "east-2", "east-3"]);
    assert!(pods.get_opt("lost").await.unwrap().is_none());
    for name in names().await {
        let node = node(&name).await;
        assert!(ready_condition(&node)["status"] == "True" && node["spec"]["taints"].is_null(), "{node}");
        assert!(!signs.iter().any(|sign| node.to_string().contains(sign)), "{node}");
    }
}

#[tokio::test]
async fn a_download_with_the_wrong_checksum_is_refused() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let source = format!("http://{}/", listener.local_addr().unwrap()).parse().unwrap();
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(async || "tampered")).into_future());
    let cache = scratch();
    let package = Package { file: "etcd-1-0.conda", sha256: "00", programs: &["etcd"] };

    let error = programs::install(&source, &[package], cache.path()).await.unwrap_err();
    assert!(format!("{error:#}").contains("checksum mismatch"), "{error:#}");
    // Had the first attempt left anything that counts as installed, this would succeed.
    programs::install(&source, &[package], cache.path()).await.unwrap_err();
}

fn lifeboat(dir: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lifeboat"));
    command.arg("sandbox").args(arguments.split(' ')).arg("--dir").arg(dir).kill_on_drop(true);
    command
}

/// Stops a background sandbox even if the test fails.
struct Background(TempDir);

impl Drop for Background {
    fn drop(&mut self) {
        let _ = lifeboat(self.0.path(), "down").into_std().output();
    }
}

#[tokio::test]
async fn the_commands_run_a_fleet_in_the_background() {
    let background = Background(scratch());
    let dir = background.0.path();
    fails(&mut lifeboat(dir, "heal east"), "no sandbox is running").await;
    let exports = succeeds(&mut lifeboat(dir, "up")).await;
    let shell = |script: &str| {
        let mut command = Command::new("sh");
        command.env("HOME", dir).arg("-c").arg(format!("{exports}{script}"));
        command
    };
    assert_eq!(succeeds(&mut shell("kubectl config current-context")).await, "hub\n");
    fails(&mut lifeboat(dir, "up"), "already running").await;
    fails(&mut lifeboat(dir, "break south"), "east, west, north").await;

    succeeds(&mut lifeboat(dir, "add-node east spot --zone b")).await;
    fails(&mut lifeboat(dir, "add-node east spot --zone b"), "already runs").await;
    fails(&mut lifeboat(dir, "add-node east other --zone a/b"), "was refused").await;
    succeeds(&mut lifeboat(dir, "notice east spot --as azure")).await;
    succeeds(&mut lifeboat(dir, "kill-node east spot")).await;
    fails(&mut lifeboat(dir, "add-node east spot"), "cannot move to zone a").await;
    fails(&mut lifeboat(dir, "kill-node east absent"), "east-3, spot").await;

    succeeds(&mut lifeboat(dir, "break west")).await;
    fails(&mut lifeboat(dir, "add-node west spot"), "heal it first").await;
    fails(&mut shell("kubectl --context west get nodes"), "refused").await;
    assert_eq!(succeeds(&mut shell("kubectl --context north get nodes -o name")).await.lines().count(), 3);
    succeeds(&mut lifeboat(dir, "heal west")).await;
    succeeds(&mut shell("kubectl --context west get nodes")).await;

    succeeds(&mut shell("kubectl create configmap kept")).await;
    fails(&mut lifeboat(dir, "break hub --how nodes"), "has no nodes").await;
    succeeds(&mut lifeboat(dir, "break hub --how cut")).await;
    fails(&mut shell("kubectl get --raw /version --request-timeout=1s"), "Unable to connect").await;
    succeeds(&mut lifeboat(dir, "break hub")).await;
    fails(&mut shell("kubectl get configmap kept"), "refused").await;
    succeeds(&mut lifeboat(dir, "heal hub")).await;
    succeeds(&mut shell("kubectl get configmap kept")).await;

    succeeds(&mut lifeboat(dir, "down")).await;
    assert!(processes(dir).len() <= 1, "only the background process may still be on its way out");
    until("the background process exits", async || processes(dir).is_empty()).await;
    fails(&mut lifeboat(dir, "down"), "no sandbox is running").await;
}

#[tokio::test]
async fn no_process_outlives_its_owner() {
    programs::locate(Options::new("").programs.as_deref()).await.unwrap();
    let background = Background(scratch());
    let dir = background.0.path();
    // `up` launches the background process, which owns the programs.
    for (signal, to_owner) in [(Signal::INT, false), (Signal::KILL, false), (Signal::KILL, true)] {
        let mut up = lifeboat(dir, "up").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        until("etcd and the API servers start", async || processes(dir).len() >= 5).await;
        let launcher = Pid::from_raw(up.id().unwrap().cast_signed()).unwrap();
        let (_, owner) = processes(dir).into_iter().find(|(name, _)| name == "etcd").unwrap();
        kill_process(if to_owner { owner } else { launcher }, signal).unwrap();
        assert!(!up.wait().await.unwrap().success());
        until("nothing is left", async || processes(dir).is_empty()).await;
        let lock = std::fs::File::open(dir.join(".lifeboat-sandbox")).unwrap();
        until("the folder is free", async || lock.try_lock().is_ok()).await;
        lock.unlock().unwrap();
    }
}

#[tokio::test]
async fn a_start_that_cannot_work_says_why() {
    let (dir, broken) = (scratch(), scratch());
    let mut up = lifeboat(dir.path(), "up");
    up.arg("--programs").arg(broken.path());
    fails(&mut up, "lacks kube-apiserver").await;

    // kubectl in etcd's place complains about the flags and exits.
    let real = programs::locate(Options::new("").programs.as_deref()).await.unwrap();
    for program in ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"] {
        symlink(real.join(program), broken.path().join(program)).unwrap();
    }
    symlink(real.join("kubectl"), broken.path().join("etcd")).unwrap();
    let precious = dir.path().join("precious");
    std::fs::write(&precious, "").unwrap();
    fails(&mut up, "not a sandbox's").await;
    std::fs::remove_file(precious).unwrap();

    fails(&mut up, "unknown flag").await;
    assert_eq!(processes(dir.path()), []);
}

#[test]
fn a_sandbox_can_be_shared_between_tasks() {
    fn shareable<T: Send + Sync>() {}
    fn sendable(_: impl Send) {}
    shareable::<Sandbox>();
    sendable(async {
        let sandbox = Sandbox::start(Options::new("")).await?;
        sandbox.inflict("east", Fault::Kill).await?;
        sandbox.add_node("east", NodeSpec::spot("spot", "a")).await?;
        sandbox.give_notice("east", "spot", Notice::Aws).await?;
        sandbox.reset_nodes("east").await?;
        sandbox.heal("east").await
    });
}

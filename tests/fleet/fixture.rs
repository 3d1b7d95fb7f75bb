//! Two shared sandboxes, and a test's turn on one of them.

use kube::api::{DeleteParams, GetParams, ListParams, Patch, PatchParams};
use kube::core::Request;
use lifeboat::sandbox::{Counts, Fault, Options, RunningPod, Sandbox, census};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use std::{
    collections::BTreeMap,
    fmt::Debug,
    fs::File,
    io::{Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command},
    sync::{
        Condvar, LazyLock, Mutex, OnceLock,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};
use tokio::runtime::Runtime;

pub const MEMBERS: [&str; 3] = ["east", "west", "north"];
const PATIENCE: Duration = Duration::from_secs(90);

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
/// The tests mostly wait, so two at a time take little more than half as long.
static STAGES: [Stage; 2] =
    [const { Stage { sandbox: OnceLock::new(), account: OnceLock::new(), turns: AtomicU32::new(0) } }; 2];
static FREE: (Mutex<[bool; 2]>, Condvar) = (Mutex::new([true; 2]), Condvar::new());

struct Stage {
    sandbox: OnceLock<Sandbox>,
    /// The kubeconfig of the ServiceAccount in `config/rbac.yaml`.
    account: OnceLock<PathBuf>,
    turns: AtomicU32,
}

/// The use of one stage, by its position.
struct Turn(usize);

impl Turn {
    fn take() -> Self {
        let mut free = FREE.1.wait_while(FREE.0.lock().unwrap(), |free| !free.contains(&true)).unwrap();
        let position = free.iter().position(|is_free| *is_free).unwrap();
        free[position] = false;
        Self(position)
    }

    fn stage(&self) -> &'static Stage {
        &STAGES[self.0]
    }

    fn dir(&self) -> PathBuf {
        scratch(&format!("fleet-{}", self.0))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        FREE.0.lock().unwrap()[self.0] = true;
        FREE.1.notify_one();
    }
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

pub fn scratch(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

pub struct Fleet {
    pub sandbox: &'static Sandbox,
    pub namespace: String,
    pub log: PathBuf,
    clients: BTreeMap<&'static str, kube::Client>,
    controller: Option<Child>,
    turn: Turn,
}

impl Fleet {
    /// Three healthy members that have just been joined, a running controller and an empty namespace.
    pub fn new() -> Self {
        let turn = Turn::take();
        let sandbox = turn.stage().sandbox.get_or_init(|| block_on(Sandbox::start(Options::new(turn.dir()))).unwrap());
        let namespace = format!("test-{}", turn.stage().turns.fetch_add(1, Ordering::Relaxed) + 1);
        let clients = ["hub"]
            .into_iter()
            .chain(MEMBERS)
            .map(|name| (name, RUNTIME.block_on(async { sandbox.client(name) }).unwrap()));
        let log = turn.dir().join(format!("logs/lifeboat-{namespace}.log"));
        println!("the controller's log is {}", log.display());
        let mut fleet = Self { sandbox, namespace, log, clients: clients.collect(), controller: None, turn };
        fleet.reset();
        fleet.restart();
        MEMBERS.iter().for_each(|member| fleet.await_member(member, "Healthy"));
        fleet
    }

    /// Undoes whatever the last test left, also if it failed.
    fn reset(&self) {
        self.heal("hub");
        if self.list("hub", "/apis/lifeboat.dev/v1alpha1/resourcebindings").is_none() {
            self.kubectl("hub", &["apply", "--server-side", "-f", concat!(env!("CARGO_MANIFEST_DIR"), "/crds")]);
            self.kubectl("hub", &["wait", "--for=condition=Established", "crd", "--all"]);
        }
        self.turn.stage().account.get_or_init(|| self.install_account());
        for plural in lifeboat::api::PLURALS {
            for object in self.list("hub", &format!("/apis/lifeboat.dev/v1alpha1/{plural}")).unwrap() {
                let namespace =
                    object["metadata"]["namespace"].as_str().map(|it| format!("namespaces/{it}/")).unwrap_or_default();
                let (path, name) = (
                    Request::new(format!("/apis/lifeboat.dev/v1alpha1/{namespace}{plural}")),
                    text(&object["metadata"]["name"]),
                );
                let release = Patch::Merge(json!({"metadata": {"finalizers": null}}));
                self.send("hub", path.patch(&name, &PatchParams::default(), &release).unwrap());
                self.send("hub", path.delete(&name, &DeleteParams::default()).unwrap());
            }
        }
        for member in MEMBERS {
            self.heal(member);
            block_on(self.sandbox.reset_nodes(member)).unwrap();
            let last = format!("test-{}", self.turn.stage().turns.load(Ordering::Relaxed) - 1);
            self.send(member, Request::new("/api/v1/namespaces").delete(&last, &DeleteParams::default()).unwrap());
        }
        self.lifeboat(&["join", "--take-over", "east", "west", "north"]).unwrap();
        self.kubectl("hub", &["create", "namespace", &self.namespace]);
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lifeboat"));
        command.env("KUBECONFIG", self.sandbox.kubeconfig());
        command
    }

    fn install_account(&self) -> PathBuf {
        let rbac = concat!(env!("CARGO_MANIFEST_DIR"), "/config/rbac.yaml");
        self.kubectl("hub", &["-n", "lifeboat-system", "apply", "-f", rbac]);
        let token = self.kubectl("hub", &["-n", "lifeboat-system", "create", "token", "lifeboat", "--duration=24h"]);
        let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(self.sandbox.kubeconfig()).unwrap()).unwrap();
        kubeconfig["users"] = json!([{"name": "hub", "user": {"token": token.trim()}}]);
        let file = self.turn.dir().join("secrets/lifeboat.kubeconfig");
        std::fs::write(&file, kubeconfig.to_string()).unwrap();
        file
    }

    /// `lifeboat run`, with no rights but those of `config/rbac.yaml`.
    pub fn run_command(&self) -> Command {
        let mut command = self.command();
        command.env("KUBECONFIG", self.turn.stage().account.get().unwrap()).args(["run", "--leader-elect=false"]);
        command
    }

    /// Gives the controller more rights on the hub, as `docs/security.md` says to.
    pub fn permit(&self, group: &str, plural: &str, verbs: &[&str]) {
        let name = format!("{plural}.{group}");
        self.apply(&[json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRole",
            "metadata": {"name": format!("lifeboat-{plural}"), "labels": {"lifeboat.dev/aggregate-to-controller": "true"}},
            "rules": [{"apiGroups": [group], "resources": [plural], "verbs": verbs}],
        })]);
        let ask = [
            "auth",
            "can-i",
            "--as=system:serviceaccount:lifeboat-system:lifeboat",
            verbs[0],
            name.trim_end_matches('.'),
        ];
        self.until(|| self.try_kubectl("hub", &ask, ""), Result::is_ok).unwrap();
    }

    /// Removes the rules for `resource` from the ClusterRole that `join` made on `member`.
    pub fn revoke_member_rights(&self, member: &str, resource: &str) {
        let rules = self.kubectl(member, &["get", "clusterrole/lifeboat-member", "-o", "jsonpath={.rules}"]);
        let mut rules: Vec<Value> = serde_json::from_str(&rules).unwrap();
        rules.retain(|rule| rule["resources"] != json!([resource]));
        self.patch(member, "clusterrole/lifeboat-member", json!({"rules": rules}));
    }

    /// What the command printed, or else its error.
    pub fn lifeboat(&self, args: &[&str]) -> Result<String, String> {
        let output = self.command().args(args).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        if output.status.success() { Ok(stdout) } else { Err(stderr) }
    }

    /// Starts the controller, after killing any that runs.
    pub fn start(&mut self, threshold: &str, args: &[&str]) {
        self.start_as(self.run_command().args(["--failure-threshold", threshold]).args(args));
    }

    pub fn start_as(&mut self, command: &mut Command) {
        self.crash();
        let log = File::options().create(true).append(true).open(&self.log).unwrap();
        self.controller = Some(command.stderr(log).spawn().unwrap());
    }

    pub fn restart(&mut self) {
        self.start("3s", &[]);
    }

    pub fn crash(&mut self) {
        if let Some(mut controller) = self.controller.take() {
            controller.kill().unwrap();
            controller.wait().unwrap();
        }
    }

    pub fn controller(&self) -> &Child {
        self.controller.as_ref().unwrap()
    }

    pub fn inflict(&self, member: &str, fault: Fault) {
        RUNTIME.block_on(self.sandbox.inflict(member, fault)).unwrap();
    }

    pub fn heal(&self, member: &str) {
        RUNTIME.block_on(self.sandbox.heal(member)).unwrap();
    }

    pub fn try_kubectl(&self, cluster: &str, args: &[&str], input: &str) -> Result<String, String> {
        let args = if args.contains(&"-n") { args.to_vec() } else { [&["-n", &self.namespace], args].concat() };
        let kubectl =
            async { tokio::time::timeout(2 * PATIENCE, self.sandbox.run_kubectl(cluster, &args, input)).await };
        block_on(kubectl).unwrap_or_else(|_| panic!("kubectl {args:?} hangs")).map_err(|error| error.to_string())
    }

    pub fn kubectl(&self, cluster: &str, args: &[&str]) -> String {
        self.try_kubectl(cluster, args, "").unwrap()
    }

    pub fn try_apply(&self, cluster: &str, objects: &[Value]) -> Result<String, String> {
        self.try_kubectl(
            cluster,
            &["apply", "-f", "-"],
            &json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string(),
        )
    }

    pub fn apply(&self, objects: &[Value]) {
        self.try_apply("hub", objects).unwrap();
    }

    /// Applies the objects, and waits until every binding is ready.
    pub fn deploy(&self, objects: &[Value]) {
        self.apply(objects);
        for binding in objects.iter().filter(|object| object["kind"] == "ResourceBinding") {
            self.await_condition(&text(&binding["metadata"]["name"]), "Ready", "Available");
        }
    }

    pub fn patch(&self, cluster: &str, object: &str, patch: Value) {
        self.kubectl(cluster, &["patch", object, "--type=merge", "-p", &patch.to_string()]);
    }

    pub fn taint(&self, member: &str, key: &str) {
        self.patch(
            "hub",
            &format!("membercluster/{member}"),
            json!({"spec": {"taints": [{"key": key, "effect": "NoExecute"}]}}),
        );
    }

    fn send(&self, cluster: &str, request: http::Request<Vec<u8>>) -> Option<Value> {
        match RUNTIME.block_on(self.clients[cluster].request::<Value>(request)) {
            Err(kube::Error::Api(status)) if [404, 409].contains(&status.code) => None,
            reply => Some(reply.unwrap()),
        }
    }

    fn list(&self, cluster: &str, path: &str) -> Option<Vec<Value>> {
        self.send(cluster, Request::new(path).list(&ListParams::default()).unwrap())?["items"].as_array().cloned()
    }

    fn path(&self, plural: &str) -> String {
        let group = match plural {
            "deployments" | "statefulsets" | "daemonsets" => "apis/apps/v1",
            "jobs" | "cronjobs" => "apis/batch/v1",
            "resourcebindings" | "evictiontasks" | "propagationpolicies" => "apis/lifeboat.dev/v1alpha1",
            "memberclusters" | "clusterresourcebindings" | "nodekills" | "preemptiblenodepolicies" => {
                return format!("/apis/lifeboat.dev/v1alpha1/{plural}");
            }
            "namespaces" | "nodes" => return format!("/api/v1/{plural}"),
            "widgets" | "streams" => "apis/example.com/v1",
            _ => "api/v1",
        };
        format!("/{group}/namespaces/{}/{plural}", self.namespace)
    }

    /// The object `plural/name`, read from inside the cluster, or null.
    pub fn get(&self, cluster: &str, object: &str) -> Value {
        let (plural, name) = object.split_once('/').unwrap();
        self.send(cluster, Request::new(self.path(plural)).get(name, &GetParams::default()).unwrap())
            .unwrap_or_default()
    }

    pub fn uid(&self, cluster: &str, object: &str) -> String {
        text(&self.get(cluster, object)["metadata"]["uid"])
    }

    pub fn all(&self, plural: &str) -> Vec<Value> {
        self.all_on("hub", plural)
    }

    pub fn all_on(&self, cluster: &str, plural: &str) -> Vec<Value> {
        self.list(cluster, &self.path(plural)).unwrap()
    }

    /// Patches a hub object without the cost of starting kubectl.
    pub fn amend(&self, plural: &str, object: &Value, patch: Value) {
        let name = text(&object["metadata"]["name"]);
        self.send(
            "hub",
            Request::new(self.path(plural)).patch(&name, &PatchParams::default(), &Patch::Merge(patch)).unwrap(),
        );
    }

    pub fn kills(&self) -> Vec<Value> {
        self.all("nodekills")
    }

    pub fn tasks(&self, binding: &str) -> Vec<Value> {
        self.all("evictiontasks").into_iter().filter(|task| task["spec"]["binding"] == binding).collect()
    }

    /// Returns what `look` saw once that is `wanted`.
    #[track_caller]
    pub fn until<T: Debug>(&self, look: impl Fn() -> T, wanted: impl Fn(&T) -> bool) -> T {
        let began = Instant::now();
        loop {
            let seen = look();
            if wanted(&seen) {
                return seen;
            }
            let seen = format!("{seen:?}");
            let state = || self.kubectl("hub", &["get", "lifeboat", "-o", "wide"]);
            assert!(began.elapsed() < PATIENCE, "gave up at {seen:.600}\n{}", state());
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    #[track_caller]
    pub fn await_gone(&self, cluster: &str, object: &str) {
        self.until(|| self.get(cluster, object), Value::is_null);
    }

    /// Waits until the condition has this reason at the present generation, and returns its message.
    #[track_caller]
    pub fn await_reason(&self, object: &str, type_: &str, reason: &str) -> String {
        let condition = || {
            let object = self.get("hub", object);
            let conditions = object["status"]["conditions"].as_array().cloned().unwrap_or_default();
            conditions
                .into_iter()
                .find(|it| it["type"] == type_ && it["observedGeneration"] == object["metadata"]["generation"])
        };
        text(&self.until(condition, |it| it.as_ref().is_some_and(|it| it["reason"] == reason)).unwrap()["message"])
    }

    #[track_caller]
    pub fn await_condition(&self, binding: &str, type_: &str, reason: &str) -> String {
        self.await_reason(&format!("resourcebindings/{binding}"), type_, reason)
    }

    #[track_caller]
    pub fn await_unready(&self, binding: &str, cause: &str) {
        self.until(|| self.await_condition(binding, "Ready", "Unavailable"), |message| message.contains(cause));
    }

    #[track_caller]
    pub fn await_member(&self, member: &str, reason: &str) {
        self.await_reason(&format!("memberclusters/{member}"), "Ready", reason);
    }

    /// Waits until one of the binding's tasks is in the phase, and returns it.
    #[track_caller]
    pub fn await_phase(&self, binding: &str, phase: &str) -> Value {
        let has = |task: &Value| task["status"]["phase"] == phase;
        self.until(|| self.tasks(binding), |tasks| tasks.iter().any(has)).into_iter().find(has).unwrap()
    }

    /// The overdue flag shows that the controller has acted on the grace period having passed.
    #[track_caller]
    pub fn await_overdue(&self, binding: &str) -> Value {
        self.until(|| self.tasks(binding).pop().unwrap_or_default(), |task| task["status"]["overdue"] == true)
    }

    pub fn is(&self, pod: &RunningPod, app: &str) -> bool {
        pod.namespace == self.namespace && pod.labels.get("app").is_some_and(|label| label == app)
    }

    pub fn pods(&self, app: &str) -> Vec<RunningPod> {
        self.sandbox.pods().into_iter().filter(|pod| self.is(pod, app)).collect()
    }

    /// The app's running pods, as `east:2 west:3`.
    pub fn layout(&self, app: &str) -> String {
        let pods = self.pods(app);
        let counts = MEMBERS.map(|member| (member, pods.iter().filter(|pod| pod.member == member).count()));
        counts
            .iter()
            .filter(|(_, count)| *count > 0)
            .map(|(member, count)| format!("{member}:{count}"))
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[track_caller]
    pub fn await_layout(&self, app: &str, layout: &str) {
        self.until(|| self.layout(app), |seen| seen == layout);
    }

    /// How many of the app's pods ran at each moment, terminating ones included.
    pub fn running(&self, app: &str) -> Counts {
        census(&self.sandbox.history(), |pod| self.is(pod, app))
    }

    pub fn serving(&self, app: &str) -> Counts {
        census(&self.sandbox.history(), |pod| self.is(pod, app) && pod.ready && !pod.terminating)
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.crash();
    }
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).into()
}

pub fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

/// The whole reply, or nothing if there is none.
pub fn http_get(address: SocketAddr, path: &str) -> String {
    let mut reply = String::new();
    if let Ok(mut stream) = TcpStream::connect(address) {
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut reply)).ok();
    }
    reply
}

pub fn signal(process: &Child, signal: Signal) {
    kill_process(Pid::from_child(process), signal).unwrap();
}

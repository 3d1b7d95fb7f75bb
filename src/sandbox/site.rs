//! What a sandbox's clusters share: the folder, the programs, the CA, etcd and a runtime.

use super::{credentials::Authority, directory::Directory, process::Process};
use anyhow::Result;
use std::path::{Path, PathBuf};
use std::process::Command;
use tokio::runtime::{Builder, Handle, Runtime};

/// A socket in the private folder keeps other users out. etcd insists on the form `host:port` for its name.
pub fn socket(etcd: &str) -> String {
    format!("unix://{etcd}.sock:0")
}

/// The members share one etcd. The hub has its own, so that it alone can go back to a backup.
pub const ETCD: &str = "etcd";
pub const HUB_ETCD: &str = "hub-etcd";

pub struct Site {
    /// Runs kubelets and gates, so that a caller who blocks its own runtime does not take nodes down.
    pub runtime: Handle,
    _threads: Threads,
    pub etcd: Process,
    pub authority: Authority,
    programs: PathBuf,
    pub dir: Directory,
}

impl Site {
    pub fn open(dir: &Path, programs: PathBuf) -> Result<Self> {
        let dir = Directory::claim(dir)?;
        std::os::unix::fs::symlink(programs.join("kubectl"), dir.path().join("bin/kubectl"))?;
        let authority = Authority::create(&dir)?;
        let etcd = start_etcd(&dir, &programs, ETCD)?;
        let runtime = Builder::new_multi_thread().worker_threads(2).thread_name("sandbox").enable_all().build()?;
        Ok(Self { runtime: runtime.handle().clone(), _threads: Threads(Some(runtime)), etcd, authority, programs, dir })
    }

    pub fn start_hub_etcd(&self) -> Result<Process> {
        start_etcd(&self.dir, &self.programs, HUB_ETCD)
    }

    /// A folder that holds only kubectl, for a `PATH`.
    pub fn bin(&self) -> PathBuf {
        self.dir.path().join("bin")
    }

    /// Starts one of a cluster's programs. `flags` are split at white space; paths in them are relative to the folder.
    pub fn spawn(&self, cluster: &str, program: &str, flags: &str) -> Result<Process> {
        spawn(&self.dir, &self.programs.join(program), format!("{cluster}-{program}"), flags)
    }
}

fn start_etcd(dir: &Directory, programs: &Path, name: &str) -> Result<Process> {
    let (client, peer) = (socket(name), socket(&format!("{name}-peer")));
    // One that was killed leaves its sockets behind.
    for socket in [&client, &peer] {
        std::fs::remove_file(dir.path().join(socket.trim_start_matches("unix://"))).ok();
    }
    let flags = format!(
        "--data-dir=etcd/{name} --unsafe-no-fsync --logger=zap --log-level=warn --enable-grpc-gateway=false
         --listen-client-urls={client} --advertise-client-urls={client} --listen-peer-urls={peer}
         --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}
         --experimental-watch-progress-notify-interval=5s"
    );
    spawn(dir, &programs.join("etcd"), name.into(), &flags)
}

fn spawn(dir: &Directory, program: &Path, name: String, flags: &str) -> Result<Process> {
    let mut command = Command::new(program);
    // The owner's ETCD_*, KUBERNETES_* and proxy variables would reconfigure the programs.
    command.args(flags.split_whitespace()).current_dir(dir.path()).env_clear();
    let log = dir.path().join(format!("logs/{name}.log"));
    Process::spawn(name, command, log)
}

/// A runtime that, unlike a bare one, may be dropped in async code.
struct Threads(Option<Runtime>);

impl Drop for Threads {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

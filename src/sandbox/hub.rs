//! The hub, and the ways in which it fails, heals and goes back to a backup.

use super::cluster::{Cluster, ControlPlane, Role};
use super::site::{HUB_ETCD, Site};
use super::{Fault, HUB, credentials::Access, gate::Gate, port::Port, process::Process};
use anyhow::{Result, bail, ensure};
use std::{fs, net::SocketAddr, path::Path};
use tokio::sync::Mutex;

const BACKUP: &str = "hub-backup";

pub struct Hub {
    pub cluster: Cluster,
    outside: SocketAddr,
    parts: Mutex<Parts>,
}

struct Parts {
    path: HubPath,
    programs: Option<ControlPlane>,
    etcd: Option<Process>,
}

impl Hub {
    pub async fn start(site: &Site) -> Result<Self> {
        let cluster = Cluster::new(site, HUB, Role::Hub)?;
        let path = HubPath::open(&cluster, site)?;
        let hub =
            Self { cluster, outside: path.address, parts: Mutex::new(Parts { path, programs: None, etcd: None }) };
        hub.heal(site).await?;
        Ok(hub)
    }

    /// The way in through the gate.
    pub fn access(&self) -> Access<'_> {
        Access { address: self.outside, ..self.cluster.access() }
    }

    pub async fn inflict(&self, fault: Fault) -> Result<()> {
        let parts = &mut *self.parts.lock().await;
        match fault {
            Fault::Cut => parts.path.cut()?,
            Fault::Refuse => parts.path.gate.refuse().await,
            Fault::Kill => parts.kill().await,
            Fault::Nodes => bail!("the hub has no nodes"),
        }
        Ok(())
    }

    pub async fn heal(&self, site: &Site) -> Result<()> {
        let parts = &mut *self.parts.lock().await;
        let etcd = match &mut parts.etcd {
            Some(etcd) => etcd,
            missing => missing.insert(site.start_hub_etcd()?),
        };
        if parts.programs.is_none() {
            let booted = self.cluster.boot(site).await;
            // If etcd has stopped, its log says more than the API server's.
            etcd.check()?;
            self.cluster.settle(site, parts.programs.insert(booted?), None).await?;
        }
        parts.path.heal()
    }

    pub async fn back_up(&self, site: &Site) -> Result<()> {
        self.copy_data(site, HUB_ETCD, BACKUP).await
    }

    pub async fn restore(&self, site: &Site) -> Result<()> {
        self.copy_data(site, BACKUP, HUB_ETCD).await
    }

    async fn copy_data(&self, site: &Site, from: &str, to: &str) -> Result<()> {
        let [from, to] = [from, to].map(|name| site.dir.path().join("etcd").join(name));
        ensure!(from.exists(), "the hub has no backup");
        let parts = &mut *self.parts.lock().await;
        parts.kill().await;
        parts.etcd = None;
        if to.exists() {
            fs::remove_dir_all(&to)?;
        }
        copy_folder(&from, &to)
    }
}

impl Parts {
    async fn kill(&mut self) {
        self.path.gate.refuse().await;
        self.programs = None;
    }
}

fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir(to)?;
    fs::set_permissions(to, from.metadata()?.permissions())?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if entry.file_type()?.is_dir() { copy_folder(&from, &to)? } else { fs::copy(from, to).map(drop)? }
    }
    Ok(())
}

/// One way to the hub's API server. Dropping it closes its connections.
pub struct HubPath {
    /// Takes the place of the hub's address in a kubeconfig.
    pub address: SocketAddr,
    gate: Gate,
}

impl HubPath {
    pub(super) fn open(hub: &Cluster, site: &Site) -> Result<Self> {
        let port = Port::reserve()?;
        let mut path =
            Self { address: port.address, gate: Gate::new(port, hub.access().address, site.runtime.clone()) };
        path.heal()?;
        Ok(path)
    }

    /// As [`Fault::Cut`].
    pub fn cut(&mut self) -> Result<()> {
        Ok(self.gate.silence()?)
    }

    /// Silences the present connections for good, and serves new ones.
    pub fn strand(&self) {
        self.gate.strand();
    }

    pub fn heal(&mut self) -> Result<()> {
        Ok(self.gate.open()?)
    }
}

//! Follows a member's Secret, probes its API server, and watches it while it answers.

use super::{Connection, credential};
use crate::{
    api::{MemberClusterSpec, Scale, SecretRef, marks},
    cluster::{Cluster, Detail, Failure, Feed, requests_for},
    hub::{Hub, parse},
    plan::health::{Link, Pulse, Reply},
    workload::{Node, Observed, Pod, Signs, UNFINISHED, kind},
};
use futures::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::api::core::v1 as core;
use kube::{api::GetParams, core::ApiResource, runtime::watcher};
use std::{convert::Infallible, sync::Arc, time::Duration};
use tokio::{
    sync::mpsc::{self, Sender},
    task::JoinSet,
    time::{Instant, MissedTickBehavior},
};
use tokio_util::sync::CancellationToken;

pub enum News {
    /// Errands may use this connection. Every kind is listed again next.
    Connected(Box<Connection>),
    /// The watches have stopped.
    Disconnected,
    Link(Link),
    ClusterUid(String),
    /// It is declared unreachable, this long after its last answer.
    Silence(Duration),
    Nodes(Feed<Node>),
    Pods(Feed<Pod>),
    /// Where a kind keeps its count. It comes before the objects of that kind.
    Scale(Arc<str>, Option<Scale>),
    Objects(Arc<str>, Feed<Observed>),
    /// The same from a confined member, by kind and namespace.
    ObjectsIn(Arc<str>, Arc<str>, Feed<Observed>),
}

#[derive(Clone)]
pub struct Session {
    pub name: Arc<str>,
    pub spec: MemberClusterSpec,
    pub hub: Hub,
    pub hub_id: Arc<str>,
    pub failure_threshold: Duration,
    pub allowed_commands: Arc<[String]>,
    pub signs: Arc<Signs>,
    pub news: Sender<News>,
}

/// The kubeconfig's text, or why there is none.
type Credential = Result<Vec<u8>, String>;

impl Session {
    /// Runs until it is dropped.
    pub async fn run(self) {
        let SecretRef { name, namespace, key } = &self.spec.secret_ref;
        let (sender, mut feed) = mpsc::channel(4);
        let secrets = ApiResource::erase::<core::Secret>(&());
        let selector = watcher::Config::default().fields(&format!("metadata.name={name}"));
        let entry = |json: &str| Some(parse::secret_entry(json, key).ok_or(format!("it has no entry {key:?}")));
        let watch = self.hub.cluster.watch(
            (&secrets, Some(namespace)),
            (selector, Detail::Whole),
            entry,
            (&sender, |feed| feed),
        );
        let follow = async {
            let mut current: Option<Credential> = None;
            let mut watches = JoinSet::new();
            loop {
                let next = tokio::select! {
                    next = changed(&mut feed, current.as_ref()) => next,
                    never = self.serve(current.as_ref(), &mut watches) => match never {},
                };
                self.disconnect(&mut watches).await;
                self.tell(News::Link(Link::Unsure)).await;
                current = Some(next);
            }
        };
        tokio::join!(watch, follow);
    }

    async fn tell(&self, news: News) {
        // The receiver goes only when this session is being stopped.
        self.news.send(news).await.ok();
    }

    async fn disconnect(&self, watches: &mut JoinSet<()>) {
        // Waiting for them makes sure that no stale object arrives after the news.
        watches.shutdown().await;
        self.tell(News::Disconnected).await;
    }

    async fn serve(&self, credential: Option<&Credential>, watches: &mut JoinSet<()>) -> Infallible {
        let Some(credential) = credential else { return std::future::pending().await };
        loop {
            match self.connect(credential).await {
                Ok(cluster) => return self.probe(cluster, watches).await,
                Err(why) => {
                    let SecretRef { name, namespace, .. } = &self.spec.secret_ref;
                    self.tell(News::Link(Link::Refused(format!("Secret {namespace}/{name}: {why}")))).await;
                    // A login program may work the next time.
                    tokio::time::sleep(self.failure_threshold).await;
                }
            }
        }
    }

    async fn connect(&self, credential: &Credential) -> Result<Cluster, String> {
        let config = credential::config(credential.as_ref()?, &self.allowed_commands).await?;
        Cluster::connect(config).await.map_err(|_| "its certificates, key or login program cannot be used".into())
    }

    /// Probes overlap, so a slow answer still counts and one dead connection does not fail a member.
    async fn probe(&self, cluster: Cluster, watches: &mut JoinSet<()>) -> Infallible {
        let mut pulse = Pulse::new(self.failure_threshold);
        let mut ticks = tokio::time::interval(pulse.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut probes = FuturesUnordered::new();
        let (mut connected, mut heard) = (None, None);
        loop {
            let before = pulse.link.clone();
            tokio::select! {
                biased;
                Some((number, reply)) = probes.next() => {
                    heard = (reply == Reply::Answered).then(Instant::now).or(heard);
                    pulse.receive(number, reply);
                }
                _ = ticks.tick() => probes.push(ask(&cluster, pulse.send(), self.failure_threshold)),
            }
            if pulse.link == before {
                continue;
            }
            match pulse.link {
                Link::Up if connected.is_none() => {
                    connected = Some(self.watch_all(&cluster, watches).await.drop_guard())
                }
                Link::Down(_) | Link::Refused(_) if connected.take().is_some() => self.disconnect(watches).await,
                _ => {}
            }
            self.tell(News::Link(pulse.link.clone())).await;
            if let Some(heard) = heard.take_if(|_| matches!(pulse.link, Link::Down(_))) {
                self.tell(News::Silence(heard.elapsed())).await;
            }
        }
    }

    async fn watch_all(&self, cluster: &Cluster, watches: &mut JoinSet<()>) -> CancellationToken {
        let lost = CancellationToken::new();
        let Self { name, hub, hub_id, .. } = self.clone();
        self.tell(News::Connected(Box::new(Connection {
            name,
            hub_id,
            hub,
            cluster: cluster.clone(),
            lost: lost.clone(),
        })))
        .await;
        watches.spawn(self.clone().report_cluster_uid(cluster.clone()));
        watches.spawn(self.clone().watch_nodes_and_pods(cluster.clone()));
        for kind in kind::allowed(&self.spec.allowed_kinds) {
            watches.spawn(self.clone().watch_kind(cluster.clone(), kind.into()));
        }
        lost
    }

    async fn report_cluster_uid(self, cluster: Cluster) {
        loop {
            match cluster.uid().await {
                Ok(uid) => return self.tell(News::ClusterUid(uid)).await,
                Err(_) => tokio::time::sleep(self.failure_threshold).await,
            }
        }
    }

    async fn watch_kind(self, cluster: Cluster, kind: Arc<str>) {
        let selector = match &*kind {
            // Anyone's HPA may target one of our copies, and the claims that controllers make for one have no label.
            kind::AUTOSCALER | kind::CLAIM => watcher::Config::default(),
            _ => watcher::Config::default().labels(&format!("{}={}", marks::HUB, self.hub_id)),
        };
        let parse = |json: &str| Observed::parse(json, &kind, &self.hub_id, &self.name).ok();
        let wrap = |feed| News::Objects(kind.clone(), feed);
        let (resource, scale) = cluster.await_kind(&kind, (&self.news, wrap)).await;
        self.tell(News::Scale(kind.clone(), scale)).await;
        if !self.spec.is_confined() {
            return cluster.watch((&resource, None), (selector, Detail::Whole), parse, (&self.news, wrap)).await;
        }
        if cluster.served(&kind).await.is_ok_and(|served| !served.namespaced) {
            let why = "it is cluster-scoped, and the member is confined to namespaces";
            return self.tell(wrap(Feed::Broken(Some(why.into())))).await;
        }
        let watches = self.spec.allowed_namespaces.iter().map(|namespace| {
            let (kind, scope) = (&kind, Arc::<str>::from(namespace.as_str()));
            let wrap = move |feed| News::ObjectsIn(kind.clone(), scope.clone(), feed);
            cluster.watch((&resource, Some(namespace)), (selector.clone(), Detail::Whole), parse, (&self.news, wrap))
        });
        futures::future::join_all(watches).await;
    }

    async fn watch_nodes_and_pods(self, cluster: Cluster) {
        let (nodes, pods) = (ApiResource::erase::<core::Node>(&()), ApiResource::erase::<core::Pod>(&()));
        let (all, unfinished) = (watcher::Config::default(), watcher::Config::default().fields(UNFINISHED));
        let node = |json: &str| Node::parse(json, &self.hub_id, &self.signs);
        let pod = |json: &str| Pod::parse(json, &self.hub_id);
        tokio::join!(
            cluster.watch((&nodes, None), (all, Detail::Whole), node, (&self.news, News::Nodes)),
            cluster.watch((&pods, None), (unfinished, Detail::Whole), pod, (&self.news, News::Pods)),
        );
    }
}

/// The next credential that differs. While the hub is away, the last one stands.
async fn changed(feed: &mut mpsc::Receiver<Feed<Credential>>, current: Option<&Credential>) -> Credential {
    loop {
        let missing = || Err("it does not exist".into());
        let next = match feed.recv().await {
            Some(Feed::Listed(mut secrets)) => secrets.pop().unwrap_or_else(missing),
            Some(Feed::Changed(secret)) => secret,
            Some(Feed::Deleted(_)) => missing(),
            Some(Feed::Broken(Some(why))) if current.is_none() => Err(why),
            Some(Feed::Listing | Feed::Broken(_)) => continue,
            None => std::future::pending().await,
        };
        if current != Some(&next) {
            return next;
        }
    }
}

/// A real read tests the credential and etcd too. `/readyz` would fail on one API server that is shutting down
/// while its peers serve.
async fn ask(cluster: &Cluster, number: u64, patience: Duration) -> (u64, Reply) {
    let read = cluster.send(requests_for::<core::Namespace>(None).get_metadata("kube-system", &GetParams::default()));
    let reply = match tokio::time::timeout(patience, read).await.unwrap_or_else(|_| Err(Failure::silence())) {
        Ok(_) | Err(Failure::Throttled(_)) => Reply::Answered,
        Err(Failure::Denied(why)) => Reply::Refused(why),
        Err(failure) => Reply::Failed(failure.to_string()),
    };
    (number, reply)
}

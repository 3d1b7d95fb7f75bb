//! Runs the engine against real clusters: each job becomes a task, and each result an event.

mod leading;

use super::{
    Engine, Event, Job, Role,
    audits::{self, Audits},
    campaign::{Campaign, Stance},
    endpoints,
    lane::WIDTH,
    permit::Permit,
    steps::Reach,
};
use crate::{
    api::{
        EvictionTask, MemberCluster, NodeKill, PreemptibleNodePolicy, PropagationPolicy, ResourceBinding, Scope, Time,
        Version,
    },
    cluster::{Detail, Failure, Feed},
    hub::{Hub, parse},
    machine::Machines,
    member::{Connection, News, Outcome, Session},
    plan::{kills::Step, leadership::Mark},
    workload::{Signs, Template},
};
use anyhow::Context;
use chrono::{SubsecRound, TimeDelta, Utc};
use kube::{core::ApiResource, runtime::watcher};
use std::{collections::HashMap, net::SocketAddr, sync::Arc, time::Duration};
use tokio::{
    sync::{Semaphore, mpsc},
    task::{AbortHandle, JoinSet},
    time::Instant,
};

/// Events that may wait for the engine before their senders have to.
const BACKLOG: usize = 512;
/// How long a stop waits for changes that are on their way.
const DRAIN: Duration = Duration::from_secs(2);
/// Between steps while an audit or a stop is waiting.
const SHORT_TICK: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Settings {
    pub hub_id: String,
    pub failure_threshold: Duration,
    pub allowed_commands: Vec<String>,
    /// Without the election, this must be the hub's only controller.
    pub leader_elect: bool,
    pub listen: Option<SocketAddr>,
    /// How long before a scheduled kill its failover begins.
    pub kill_lead: Duration,
    pub signs: Arc<Signs>,
}

#[allow(clippy::large_enum_variant, reason = "most messages are the large kind, and the channel is bounded")]
enum Message {
    Event(Event),
    /// The result of a job that ran under a permit.
    Changed(Event),
    /// From the watch of an audited kind.
    Watched(usize, Feed<Version>, Option<Event>),
    Surveyed {
        kind: usize,
        number: u64,
        mark: Option<Mark>,
    },
    /// With the session's number, because one that was replaced may still have news on its way.
    News(String, u64, News),
}

struct Runtime {
    hub: Hub,
    machines: Machines,
    settings: Settings,
    messages: mpsc::Sender<Message>,
    inbox: mpsc::Receiver<Message>,
    questions: mpsc::Receiver<endpoints::Query>,
    tasks: JoinSet<()>,
    sessions: HashMap<String, Running>,
    sessions_started: u64,
    fetches: Arc<Semaphore>,
    campaign: Campaign,
    /// For the jobs of the present step.
    permit: Permit,
    /// Jobs under way that may change something.
    changes: usize,
    audits: Audits,
    heeded: leading::Heeded,
}

struct Running {
    number: u64,
    task: AbortHandle,
    connection: Option<Arc<Connection>>,
}

/// Runs the controller until `stop`, and then hands over. Dropping it at any point is as safe, but a successor waits.
pub async fn run(hub: Hub, settings: Settings, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    let stance = if settings.leader_elect { Stance::Contender(hub.clone()) } else { Stance::Unopposed };
    let (mut runtime, mut engine) = Runtime::open(hub, settings, stance).await?;
    let mut stop = std::pin::pin!(stop);
    loop {
        tokio::select! {
            biased;
            () = &mut stop => break,
            turn = runtime.turn(&mut engine, false) => turn?,
        }
    }
    let deadline = Instant::now() + DRAIN;
    while runtime.changes > 0 && Instant::now() < deadline {
        runtime.turn(&mut engine, true).await?;
    }
    runtime.retire(&engine).await;
    Ok(())
}

/// Reads the hub and the members as a standby would, and changes nothing.
pub async fn observe(
    hub: Hub,
    hub_id: String,
    patience: Duration,
    allowed_commands: Vec<String>,
) -> anyhow::Result<Engine> {
    let settings = Settings { hub_id, failure_threshold: patience, allowed_commands, ..Settings::default() };
    let (mut runtime, mut engine) = Runtime::open(hub, settings, Stance::Onlooker).await?;
    while !engine.is_warm() {
        runtime.turn(&mut engine, false).await?;
    }
    Ok(engine)
}

/// The wall clock, as exact as the hub stores it.
pub fn now() -> Time {
    Utc::now().trunc_subsecs(3)
}

/// A timer would round no pause up to a millisecond.
async fn pause(length: Duration) {
    if length.is_zero() { tokio::task::yield_now().await } else { tokio::time::sleep(length).await }
}

impl Runtime {
    async fn open(hub: Hub, settings: Settings, stance: Stance) -> anyhow::Result<(Self, Engine)> {
        let [threshold, lead] = [settings.failure_threshold, settings.kill_lead].map(TimeDelta::from_std);
        let mut engine = Engine::new(threshold?, lead?, now());
        engine.set_role(Role::Adrift);
        let (messages, inbox) = mpsc::channel(BACKLOG);
        let (queries, questions) = mpsc::channel(4);
        let mut tasks = JoinSet::new();
        if let Some(address) = settings.listen {
            let listener =
                tokio::net::TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
            tasks.spawn(async { drop(axum::serve(listener, endpoints::routes(queries)).await) });
        }
        let campaign = Campaign::start(stance, &mut tasks);
        let mut runtime = Self {
            permit: Permit { epoch: campaign.epoch, standing: campaign.standing.clone(), spell: 0 },
            campaign,
            changes: 0,
            audits: Audits::default(),
            heeded: leading::Heeded::default(),
            machines: Machines::new(hub.clone()),
            hub,
            settings,
            messages,
            inbox,
            questions,
            tasks,
            sessions: HashMap::new(),
            sessions_started: 0,
            fetches: Arc::new(Semaphore::new(WIDTH)),
        };
        runtime.watch_hub();
        Ok((runtime, engine))
    }

    fn watch_hub(&mut self) {
        for scope in Scope::BOTH {
            let specs = self.hub.specs.clone();
            self.watch(
                scope.resource::<ResourceBinding>(),
                move |json| specs.binding(json),
                move |feed| Event::Bindings(scope, feed),
                move |it| it.bindings.newest(scope),
            );
            self.watch(
                scope.resource::<PropagationPolicy>(),
                parse::propagation,
                move |feed| Event::Propagations(scope, feed),
                move |it| it.propagator.policies.newest(scope),
            );
        }
        self.watch(ApiResource::erase::<EvictionTask>(&()), parse::task, Event::Tasks, |it| it.tasks.newest());
        self.watch(ApiResource::erase::<MemberCluster>(&()), parse::registration, Event::Members, |it| {
            it.registrations.newest()
        });
        self.watch(ApiResource::erase::<NodeKill>(&()), parse::kill, Event::Kills, |it| it.kills.newest());
        self.watch(ApiResource::erase::<PreemptibleNodePolicy>(&()), parse::policy, Event::Policies, |it| {
            it.policies.newest()
        });
    }

    /// Steps the engine, waits until something happens, and tells it. Dropping it while it waits loses nothing.
    async fn turn(&mut self, engine: &mut Engine, stopping: bool) -> anyhow::Result<()> {
        self.take_role(engine, stopping, now());
        let (jobs, next) = engine.step(now());
        jobs.into_iter().for_each(|job| self.start(job));
        let limit = if self.audits.are_trusted() && !stopping { Duration::MAX } else { SHORT_TICK };
        let mut batch = Vec::new();
        tokio::select! {
            Ok(()) = self.campaign.standing.changed() => {}
            _ = self.inbox.recv_many(&mut batch, BACKLOG) => {}
            Some(question) = self.questions.recv() => {
                // The process may have been paused since the step.
                self.take_role(engine, stopping, now());
                question(engine);
            }
            Some(ended) = self.tasks.join_next() => {
                // Its lane would stay taken for ever, and a restart resumes from the record.
                anyhow::ensure!(!ended.is_err_and(|error| error.is_panic()), "a task panicked");
            }
            () = pause((next - now()).to_std().unwrap_or_default().min(limit)) => {}
        }
        for event in batch.into_iter().filter_map(|message| self.receive(message)) {
            engine.handle(event, now());
        }
        Ok(())
    }

    fn watch<T: AsRef<Version> + Send + 'static>(
        &mut self,
        resource: ApiResource,
        parse: impl Fn(&str) -> Option<T> + Send + Sync + 'static,
        event: impl Fn(Feed<T>) -> Event + Send + Sync + 'static,
        newest: impl Fn(&Engine) -> u64 + Send + 'static,
    ) {
        let kind = self.audits.add(resource.clone(), Box::new(newest));
        let parse = move |json: &str| match parse(json) {
            Some(object) => Some((object.as_ref().clone(), Some(object))),
            None => Some((parse::header(json)?.version, None)),
        };
        let (hub, messages) = (self.hub.clone(), self.messages.clone());
        self.tasks.spawn(async move {
            let wrap = |feed| {
                if let Feed::Broken(why) = &feed {
                    let why = why.as_deref().unwrap_or("the connection broke");
                    tracing::warn!("decisions wait until the hub's {} can be watched again: {why}", resource.plural);
                }
                let (versions, objects) = audits::split(feed);
                Message::Watched(kind, versions, objects.map(&event))
            };
            hub.cluster
                .watch((&resource, None), (watcher::Config::default(), Detail::Whole), parse, (&messages, wrap))
                .await;
        });
    }

    fn receive(&mut self, message: Message) -> Option<Event> {
        let (name, number, news) = match message {
            Message::Event(event) => return Some(event),
            Message::Changed(event) => {
                self.changes -= 1;
                return Some(event);
            }
            Message::Watched(kind, versions, event) => {
                self.audits.feed(kind, versions, self.campaign.epoch.elapsed());
                return event;
            }
            Message::Surveyed { kind, number, mark } => {
                self.audits.surveyed(kind, number, mark, self.campaign.epoch.elapsed());
                return None;
            }
            Message::News(name, number, news) => (name, number, news),
        };
        let session = self.sessions.get_mut(&name).filter(|session| session.number == number)?;
        Some(match news {
            News::Connected(connection) => {
                session.connection = Some(connection.into());
                return None;
            }
            News::Disconnected => Event::Disconnected(name),
            News::Link(link) => Event::Link(name, link),
            News::ClusterUid(uid) => Event::ClusterUid(name, uid),
            News::Silence(length) => Event::Silence(TimeDelta::from_std(length).ok()?),
            News::Nodes(feed) => Event::Nodes(name, feed),
            News::Pods(feed) => Event::Pods(name, feed),
            News::Scale(kind, scale) => Event::Scale(name, kind, scale),
            News::Objects(kind, feed) => Event::Objects(name, kind, feed),
            News::ObjectsIn(kind, namespace, feed) => Event::ObjectsIn(name, kind, namespace, feed),
        })
    }

    /// For a job that nothing has to wait for.
    fn spawn(&mut self, job: impl Future<Output = Event> + Send + 'static) {
        let messages = self.messages.clone();
        self.tasks.spawn(async move { drop(messages.send(Message::Event(job.await)).await) });
    }

    /// For every job that may change the hub, a member or a cloud.
    fn change<T: Send>(
        &mut self,
        job: impl Future<Output = Result<T, Failure>> + Send + 'static,
        event: impl FnOnce(Result<T, Failure>) -> Event + Send + 'static,
    ) {
        self.changes += 1;
        // A request's future takes kilobytes, and each future around it would keep a copy.
        let job = Box::pin(job);
        let (permit, messages) = (self.permit.clone(), self.messages.clone());
        self.tasks.spawn(async move { drop(messages.send(Message::Changed(event(permit.run(job).await))).await) });
    }

    fn connection(&self, member: &str) -> Option<Arc<Connection>> {
        self.sessions.get(member)?.connection.clone()
    }

    fn start(&mut self, job: Job) {
        let hub = self.hub.clone();
        match job {
            Job::Hub { id, binding, write } => {
                let subject = id.clone();
                self.change(async move { hub.write(&id, binding.as_deref(), write).await }, |it| {
                    Event::Hub(subject, it)
                });
            }
            Job::MemberStatus(member, status) => {
                let name = member.name.clone();
                let write = async move { hub.write_member_status(&member, *status).await.map(Box::new) };
                self.change(write, |result| Event::MemberStatus(name, result));
            }
            Job::Errand { member, id, errand } => {
                let (connection, binding, unanswered) =
                    (self.connection(&member), id.clone(), Outcome::unanswered(&errand));
                let run = async move { Ok(connection.ok_or_else(Failure::silence)?.run(&binding, errand).await) };
                self.change(run, |outcome| Event::Errand { member, id, outcome: outcome.unwrap_or(unanswered) });
            }
            Job::Census { member, namespace, workloads } => {
                let connection = self.connection(&member);
                self.spawn(async move {
                    let listing = match connection {
                        Some(connection) => connection.census(&namespace, &workloads).await,
                        None => Err(Failure::silence()),
                    };
                    Event::Census { member, namespace, listing }
                });
            }
            Job::Fetch(namespace, key) => {
                let fetches = self.fetches.clone();
                self.spawn(async move {
                    let _turn = fetches.acquire().await;
                    let result = hub.fetch(&namespace, &key).await;
                    Event::Fetched(namespace, key, result)
                });
            }
            Job::Follow(kind) => {
                let messages = self.messages.clone();
                self.tasks.spawn(async move {
                    let wrap = |feed| Message::Event(Event::Followed(kind.clone(), feed));
                    let (resource, _) = hub.cluster.await_kind(&kind, (&messages, wrap)).await;
                    let detail = if Template::is_read_on_demand(&kind) { Detail::Metadata } else { Detail::Whole };
                    let parse = |json: &str| Template::parse(json, &kind, &resource.api_version);
                    hub.cluster
                        .watch((&resource, None), (watcher::Config::default(), detail), parse, (&messages, wrap))
                        .await;
                });
            }
            Job::Kill { member, subject, step } => {
                let management = match &step {
                    Step::EndMachine(kill) => {
                        kill.status.ending.as_ref().and_then(|it| it.terminate.management_cluster.as_ref())
                    }
                    _ => None,
                };
                let management = management.and_then(|name| self.connection(name));
                let reach =
                    Reach { hub, machines: self.machines.clone(), member: self.connection(&member), management };
                self.change(reach.take(step), |result| Event::Kill { member, subject, result });
            }
            Job::PolicyStatus(policy, status) => {
                let name = policy.name.clone();
                let write = async move { hub.write_policy_status(&policy, *status).await.map(Box::new) };
                self.change(write, |result| Event::PolicyStatus(name, result));
            }
            Job::Deed(place, deed) => {
                let namespace = place.0.clone();
                let write = async move { Ok(hub.carry_out(&namespace, deed).await?.map(Box::new)) };
                self.change(write, |result| Event::Deed(place, result));
            }
            Job::PropagationStatus(policy, status) => {
                let id = policy.id.clone();
                let write = async move { hub.write_propagation_status(&policy, *status).await.map(Box::new) };
                self.change(write, |result| Event::PropagationStatus(id, result));
            }
            Job::Announce(news) => {
                // Not counted as a change: a late Event is harmless, and must not hold up a hand-over.
                let permit = self.permit.clone();
                self.spawn(async move { Event::Announced(permit.run(hub.announce(news)).await) });
            }
            Job::Connect(name, spec) => self.connect(name, *spec),
            Job::Disconnect(name) => self.sessions.remove(&name).iter().for_each(|session| session.task.abort()),
        }
    }

    fn connect(&mut self, name: String, spec: crate::api::MemberClusterSpec) {
        let (news, mut received) = mpsc::channel(64);
        let session = Session {
            name: name.as_str().into(),
            spec,
            hub: self.hub.clone(),
            hub_id: self.settings.hub_id.as_str().into(),
            failure_threshold: self.settings.failure_threshold,
            allowed_commands: self.settings.allowed_commands.clone().into(),
            signs: self.settings.signs.clone(),
            news,
        };
        self.sessions_started += 1;
        let (number, messages, sender) = (self.sessions_started, self.messages.clone(), name.clone());
        let forward = async move {
            while let Some(news) = received.recv().await {
                messages.send(Message::News(sender.clone(), number, news)).await.ok();
            }
        };
        let task = self.tasks.spawn(async { _ = tokio::join!(session.run(), forward) });
        self.sessions.insert(name, Running { number, task, connection: None }).iter().for_each(|old| old.task.abort());
    }
}

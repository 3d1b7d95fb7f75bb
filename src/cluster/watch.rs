//! kube's watcher, with a deadline on lists, whole lists, and word of every gap.

use super::{Cluster, DEADLINE, Failure};
use crate::api::Scale;
use futures::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{
    Api, Resource,
    core::{ApiResource, DynamicResourceScope},
    runtime::watcher,
};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::value::RawValue;
use std::{borrow::Cow, time::Duration};
use tokio::{sync::mpsc::Sender, time::Instant};

/// A watch that has fallen silent is noticed this long after it began, and resumes where it was.
const WATCH_SECONDS: u32 = 60;
/// Failures that last this long are reported as the kind being unavailable.
const PATIENCE: Duration = Duration::from_secs(30);
const DISCOVERY_RETRY: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub enum Feed<T> {
    /// A list has begun. Until it ends, nothing is known to be current.
    Listing,
    Listed(Vec<T>),
    Changed(T),
    Deleted(T),
    /// Changes are being missed. With a reason, that will not mend soon.
    Broken(Option<String>),
}

#[derive(Clone, Copy)]
pub enum Detail {
    Whole,
    Metadata,
}

impl Cluster {
    /// Waits until the kind is served, and returns how, with where it keeps its count.
    pub async fn await_kind<T, E>(
        &self,
        kind: &str,
        (events, wrap): (&Sender<E>, impl Fn(Feed<T>) -> E),
    ) -> (ApiResource, Option<Scale>) {
        loop {
            let found = async {
                let served = self.served(kind).await?;
                Ok::<_, Failure>((served.resource.clone(), self.scale(&served).await?))
            };
            match found.await {
                Ok(found) => return found,
                Err(failure) => drop(events.send(wrap(Feed::Broken(Some(failure.to_string())))).await),
            }
            tokio::time::sleep(DISCOVERY_RETRY).await;
        }
    }

    /// Sends what `parse` makes of each object until the receiver is dropped.
    pub async fn watch<T, E>(
        &self,
        (resource, namespace): (&ApiResource, Option<&str>),
        (config, detail): (watcher::Config, Detail),
        parse: impl Fn(&str) -> Option<T>,
        (events, wrap): (&Sender<E>, impl Fn(Feed<T>) -> E),
    ) {
        let config = config.timeout(WATCH_SECONDS).page_size(250);
        let mut failing_since = None;
        loop {
            let began = Instant::now();
            let stream = match detail {
                Detail::Whole => self.stream::<false>(resource, namespace, &config),
                Detail::Metadata => self.stream::<true>(resource, namespace, &config),
            };
            let failure = tokio::select! {
                failure = follow(stream, &parse, events, &wrap) => failure,
                () = self.relists.notified() => continue,
            };
            let Some(failure) = failure else { return };
            tracing::debug!(kind = resource.kind, "watch broke: {failure}");
            // A silent list takes the whole deadline to fail, which must not pass for a healthy spell.
            let was_healthy = began.elapsed() > 2 * DEADLINE;
            let since = *failing_since.insert(failing_since.filter(|_| !was_healthy).unwrap_or_else(Instant::now));
            let lasting = failure.is_refusal() || since.elapsed() > PATIENCE;
            if events.send(wrap(Feed::Broken(lasting.then(|| failure.to_string())))).await.is_err() {
                return;
            }
            let pause = (since.elapsed() / 2).clamp(Duration::from_millis(200), Duration::from_secs(10));
            tokio::time::timeout(pause, self.relists.notified()).await.ok();
        }
    }

    fn stream<const METADATA: bool>(
        &self,
        resource: &ApiResource,
        namespace: Option<&str>,
        config: &watcher::Config,
    ) -> Stream {
        let api: Api<Raw<METADATA>> = match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, resource),
            None => Api::all_with(self.client.clone(), resource),
        };
        let step = |event| match event {
            watcher::Event::Init => Step::Begin,
            watcher::Event::InitDone => Step::End,
            watcher::Event::InitApply(Raw::<METADATA> { json, .. }) | watcher::Event::Apply(Raw { json, .. }) => {
                Step::Put(json)
            }
            watcher::Event::Delete(Raw { json, .. }) => Step::Remove(json),
        };
        watcher(api, config.clone()).map(move |event| event.map(step)).boxed()
    }
}

enum Step {
    Begin,
    End,
    Put(Box<RawValue>),
    Remove(Box<RawValue>),
}

type Stream = futures::stream::BoxStream<'static, Result<Step, watcher::Error>>;

/// Returns what broke the watch, or nothing once the receiver is gone.
async fn follow<T, E>(
    mut stream: Stream,
    parse: &impl Fn(&str) -> Option<T>,
    events: &Sender<E>,
    wrap: &impl Fn(Feed<T>) -> E,
) -> Option<Failure> {
    let mut listing: Option<Vec<T>> = None;
    loop {
        let patience = if listing.is_some() { DEADLINE } else { Duration::MAX };
        let step = match tokio::time::timeout(patience, stream.next()).await {
            Ok(Some(Ok(step))) => step,
            // The watcher lists again by itself when its position has expired.
            Ok(Some(Err(watcher::Error::WatchError(status)))) if status.code == 410 => continue,
            Ok(Some(Err(error))) => return Some(classify(error)),
            Ok(None) | Err(_) => return Some(Failure::silence()),
        };
        let feed = match (step, &mut listing) {
            (Step::Begin, _) => {
                listing = Some(Vec::new());
                Some(Feed::Listing)
            }
            (Step::Put(json), Some(listed)) => {
                listed.extend(parse(json.get()));
                None
            }
            (Step::End, _) => listing.take().map(Feed::Listed),
            (Step::Put(json), None) => parse(json.get()).map(Feed::Changed),
            (Step::Remove(json), _) => parse(json.get()).map(Feed::Deleted),
        };
        if let Some(feed) = feed {
            events.send(wrap(feed)).await.ok()?;
        }
    }
}

fn classify(error: watcher::Error) -> Failure {
    match error {
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => error.into(),
        watcher::Error::WatchError(status) => kube::Error::Api(status).into(),
        other => Failure::Unanswered(other.to_string()),
    }
}

/// An object left as text, so that no single object can fail a list and only what is needed gets parsed.
#[derive(Clone, Debug)]
struct Raw<const METADATA: bool> {
    metadata: ObjectMeta,
    json: Box<RawValue>,
}

impl<'de, const METADATA: bool> Deserialize<'de> for Raw<METADATA> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Position,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Position {
            resource_version: Option<String>,
        }
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let Head { metadata: Position { resource_version } } =
            serde_json::from_str(json.get()).map_err(D::Error::custom)?;
        Ok(Self { metadata: ObjectMeta { resource_version, ..ObjectMeta::default() }, json })
    }
}

impl<const METADATA: bool> Resource for Raw<METADATA> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.kind)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.group)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.version)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.plural)
    }

    fn metadata_api() -> bool {
        METADATA
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

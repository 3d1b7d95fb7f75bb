//! A connection to one API server, hub or member: requests with deadlines, discovery and watches.
//!
//! Replies stay text until the caller parses them, because kube logs a reply that it cannot decode, Secrets included.

mod discovery;
mod failure;
mod namespace;
mod watch;

pub use discovery::Served;
pub use failure::Failure;
pub use watch::{Detail, Feed};

use kube::{
    Client, Config, Resource,
    api::ListParams,
    core::{ApiResource, DynamicObject, ListMeta, Request, request},
};
use serde_json::value::RawValue;
use std::{collections::HashMap, sync::Arc, time::Duration};
use tokio::sync::{Notify, RwLock};

/// kube's client would wait for a silent peer for ever.
pub const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    discovered: Arc<RwLock<HashMap<String, Served>>>,
    relists: Arc<Notify>,
}

impl Cluster {
    /// Off the async threads, because an exec login runs its program here.
    pub async fn connect(mut config: Config) -> anyhow::Result<Self> {
        // kube would retry 429, 503 and 504 for minutes, and so stall a probe or send a write long after its plan.
        config.default_retry = false;
        let client = tokio::task::spawn_blocking(|| Client::try_from(config)).await?.map_err(Failure::from)?;
        Ok(Self { client, discovered: Arc::default(), relists: Arc::default() })
    }

    pub async fn send(&self, request: Result<http::Request<Vec<u8>>, request::Error>) -> Result<String, Failure> {
        within_deadline(self.client.request_text(request.map_err(kube::Error::BuildRequest)?)).await
    }

    /// A fresh list, page by page.
    pub async fn list(
        &self,
        requests: &Request,
        how: (ListParams, Detail),
        each: impl FnMut(&str) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.list_with_revision(requests, how, each).await.map(drop)
    }

    /// Makes every watch of this cluster start again with a list.
    pub fn relist(&self) {
        self.relists.notify_waiters();
    }

    pub async fn list_with_revision(
        &self,
        requests: &Request,
        (params, detail): (ListParams, Detail),
        mut each: impl FnMut(&str) -> Result<(), Failure>,
    ) -> Result<Option<u64>, Failure> {
        #[derive(serde::Deserialize)]
        struct Page<'a> {
            metadata: ListMeta,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        let mut params = params.limit(500);
        loop {
            let request = match detail {
                Detail::Whole => requests.list(&params),
                Detail::Metadata => requests.list_metadata(&params),
            };
            let reply = self.send(request).await?;
            let page: Page = decode(&reply)?;
            page.items.into_iter().flatten().try_for_each(|item| each(item.get()))?;
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(page.metadata.resource_version.and_then(|it| it.parse().ok()));
            }
        }
    }
}

pub async fn within_deadline<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    Ok(tokio::time::timeout(DEADLINE, call).await.map_err(|_| Failure::silence())??)
}

/// An empty namespace is none.
pub fn requests(resource: &ApiResource, namespace: Option<&str>) -> Request {
    Request::new(DynamicObject::url_path(resource, namespace.filter(|it| !it.is_empty())))
}

pub fn requests_for<K: Resource<DynamicType = ()>>(namespace: Option<&str>) -> Request {
    Request::new(K::url_path(&(), namespace))
}

/// The error leaves out serde's text, which may quote a value.
pub fn decode<'a, T: serde::Deserialize<'a>>(reply: &'a str) -> Result<T, Failure> {
    serde_json::from_str(reply).map_err(|_| Failure::undecodable())
}

//! Logging in to Google Cloud.

use super::web;
use crate::cluster::DEADLINE;
use google_cloud_auth::credentials::{Builder, CacheableResource, Credentials};
use http::{Extensions, HeaderMap, header::AUTHORIZATION};
use tokio::sync::Mutex;

pub enum Login {
    Token(String),
    /// Application default credentials. They are built on first use, because they may ask the metadata server.
    Default(Mutex<Option<Credentials>>),
}

impl Login {
    pub fn new(token: Option<String>) -> Self {
        token.map_or_else(|| Self::Default(Mutex::default()), Self::Token)
    }

    pub async fn headers(&self) -> Result<HeaderMap, String> {
        let headers = match self {
            Self::Token(token) => web::bearer(token).map(|value| HeaderMap::from_iter([(AUTHORIZATION, value)])),
            Self::Default(kept) => {
                tokio::time::timeout(DEADLINE, by_default(kept)).await.unwrap_or_else(|_| Err("no answer".into()))
            }
        };
        headers.map_err(|cause| format!("cannot log in to Google Cloud: {cause}"))
    }
}

async fn by_default(kept: &Mutex<Option<Credentials>>) -> Result<HeaderMap, String> {
    let mut kept = kept.lock().await;
    let credentials = match &mut *kept {
        Some(credentials) => credentials,
        // The parser's text may quote the key file.
        none => none.insert(Builder::default().build().map_err(|error| match error.is_loading() {
            true => "the file of application default credentials cannot be read",
            false => "the application default credentials are not valid",
        })?),
    };
    match credentials.headers(Extensions::new()).await {
        Ok(CacheableResource::New { data, .. }) => Ok(data),
        Ok(CacheableResource::NotModified) => Err("the credentials gave no token".into()),
        Err(error) => {
            // The library gives up after a lasting error, and a repair must not need a restart.
            if !error.is_transient() {
                *kept = None;
            }
            Err(error.to_string())
        }
    }
}

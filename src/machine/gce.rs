//! Deletes a Compute Engine instance. Its group, which keeps its size, then makes a replacement.

use super::{
    Order, POLL,
    google::Login,
    is_name,
    web::{self, Web},
};
use crate::api::Time;
use http::{Method, StatusCode};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use std::sync::Arc;

const ENDPOINT: &str = "https://compute.googleapis.com/compute/v1/";

pub struct Compute {
    web: Arc<Web>,
    endpoint: String,
    login: Login,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Instance {
    id: String,
    creation_timestamp: Time,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Operation {
    name: String,
    status: String,
    error: Option<Value>,
    http_error_status_code: Option<u16>,
}

impl Compute {
    pub fn new(web: Arc<Web>, endpoint: Option<String>, token: Option<String>) -> Self {
        let endpoint = endpoint.as_deref().unwrap_or(ENDPOINT).trim_end_matches('/').into();
        Self { web, endpoint, login: Login::new(token) }
    }

    pub async fn end(&self, order: Order<'_>) -> Result<(), String> {
        let provider_id = order.machine.provider_id.as_deref().ok_or("the node has no providerID")?;
        let (zone, name) = locate(provider_id)
            .ok_or_else(|| format!("the providerID {provider_id:?} is not gce://PROJECT/ZONE/NAME"))?;
        let path = format!("{zone}/instances/{name}");
        let Some(id) = self.find(&path, order).await? else { return Ok(()) };
        // By ID, because a replacement could take the name between the two calls.
        // No requestId: with one, a retry would be answered with the operation that failed.
        let deletion = self.call("instances.delete", Method::DELETE, &format!("{zone}/instances/{id}")).await?;
        if let Some(operation) = deletion
            && self.wait(&zone, operation).await?
        {
            return Ok(());
        }
        match self.find(&path, order).await? {
            None => Ok(()),
            Some(_) => Err(format!("GCE instances.delete did not find {name}, but it is still there")),
        }
    }

    /// The ID of the instance, unless it is gone or another has its name.
    async fn find(&self, path: &str, order: Order<'_>) -> Result<Option<u64>, String> {
        // An ID that is garbled would differ from every instance's, and so pass for proof of the end.
        let number = |id: &str| id.parse::<u64>().map_err(|_| format!("the instance ID {id:?} is not a number"));
        let expected = order.machine.instance_id.as_deref().map(number).transpose()?;
        let Some(instance) = self.call::<Instance>("instances.get", Method::GET, path).await? else { return Ok(None) };
        let id = number(&instance.id)?;
        Ok((expected.is_none_or(|expected| expected == id) && instance.creation_timestamp <= order.started)
            .then_some(id))
    }

    /// False if the operation found no instance to delete.
    async fn wait(&self, zone: &str, mut operation: Operation) -> Result<bool, String> {
        // Polled, because zoneOperations.wait holds a request for longer than the deadline of a call.
        while operation.status != "DONE" {
            if !is_name(&operation.name) {
                return Err("GCE named an operation that cannot be looked up".into());
            }
            tokio::time::sleep(POLL).await;
            let path = format!("{zone}/operations/{}", operation.name);
            let found = self.call("zoneOperations.get", Method::GET, &path).await?;
            operation = found.ok_or_else(|| format!("GCE no longer has the operation {}", operation.name))?;
        }
        match (operation.error, operation.http_error_status_code) {
            (None, None | Some(..400)) => Ok(true),
            (_, Some(404)) => Ok(false),
            (error, _) => {
                let first = &error.unwrap_or_default()["errors"][0];
                let text = |field: &str| first[field].as_str().unwrap_or("unknown");
                Err(format!("the GCE operation {} failed: {}: {}", operation.name, text("code"), text("message")))
            }
        }
    }

    /// Nothing if the resource does not exist.
    async fn call<T: DeserializeOwned>(&self, name: &str, method: Method, path: &str) -> Result<Option<T>, String> {
        let failed = |cause: String| format!("GCE {name} failed: {cause}");
        let request = self.web.client().await?.request(method, format!("{}/{path}", self.endpoint));
        let reply = request.headers(self.login.headers().await?).send().await.map_err(web::cause).map_err(failed)?;
        let status = reply.status();
        let body = reply.bytes().await.map_err(web::cause).map_err(failed)?;
        if status.is_success() {
            return serde_json::from_slice(&body)
                .map(Some)
                .map_err(|_| failed("the reply could not be decoded".into()));
        }
        let error = &serde_json::from_slice::<Value>(&body).unwrap_or_default()["error"];
        match (status, error["message"].as_str()) {
            // Only the API's own 404 counts: a wrong endpoint or a proxy gives one too.
            (StatusCode::NOT_FOUND, _) if error["errors"][0]["reason"] == "notFound" => Ok(None),
            (StatusCode::UNAUTHORIZED, _) | (_, None) => Err(failed(status.to_string())),
            (_, Some(message)) => Err(failed(format!("{status}: {message}"))),
        }
    }
}

/// The path of the instance's zone, and its name.
fn locate(provider_id: &str) -> Option<(String, &str)> {
    let parts: Vec<_> = provider_id.strip_prefix("gce://")?.split('/').collect();
    let [project, zone, name] = parts[..] else { return None };
    // A name that began with a digit could be read as another instance's ID.
    let is_label = |text: &str| {
        is_name(text) && text.len() <= 63 && !text.contains('.') && text.starts_with(|c: char| c.is_ascii_lowercase())
    };
    // Old projects are scoped by a domain, as in example.com:shop.
    let valid = project.splitn(2, ':').all(is_name) && is_label(zone) && is_label(name);
    valid.then(|| (format!("projects/{project}/zones/{zone}"), name))
}

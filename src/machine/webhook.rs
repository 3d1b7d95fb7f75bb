//! Asks the operator's own service to end the machine. Its 2xx is the confirmation.

use super::{
    Order,
    web::{self, Web},
};
use crate::{
    api::{SYSTEM_NAMESPACE, TokenSecretRef},
    cluster::{self, Failure},
    hub::Hub,
    member::credential,
};
use http::{HeaderValue, header::AUTHORIZATION};
use k8s_openapi::api::core::v1::Secret;
use kube::api::GetParams;
use serde_json::json;

pub async fn end(order: Order<'_>, web: &Web, hub: &Hub) -> Result<(), String> {
    let url = order.terminate.url.as_deref().ok_or("terminate.url is not set")?;
    order.terminate.check()?;
    let body = json!({
        "member": order.member,
        "node": order.node,
        "zone": order.zone,
        "providerID": order.machine.provider_id,
        "instanceID": order.machine.instance_id,
        "kill": order.kill,
    });
    let client = web.client_for(order.terminate.is_local()).await?;
    let mut request = client.post(url).header("Idempotency-Key", order.kill).json(&body);
    if let Some(secret) = &order.terminate.token_secret_ref {
        let unusable = |cause| format!("cannot use the Secret {SYSTEM_NAMESPACE}/{}: {cause}", secret.name);
        request = request.header(AUTHORIZATION, authorization(secret, hub).await.map_err(unusable)?);
    }
    let reply = request.send().await.map_err(|error| format!("the webhook failed: {}", web::cause(error)))?;
    // The body is left out, because an error page may echo the token.
    if reply.status().is_success() { Ok(()) } else { Err(format!("the webhook answered {}", reply.status())) }
}

/// Read for each call, so that a new token needs no restart.
async fn authorization(secret: &TokenSecretRef, hub: &Hub) -> Result<HeaderValue, String> {
    let request = cluster::requests_for::<Secret>(Some(SYSTEM_NAMESPACE)).get(&secret.name, &GetParams::default());
    let found: Result<Secret, Failure> = hub.cluster.send(request).await.and_then(|reply| cluster::decode(&reply));
    let data = found.map_err(|failure| failure.to_string())?.data.unwrap_or_default();
    let token = data.get(&secret.key).ok_or_else(|| format!("it has no entry {}", secret.key))?;
    // Members' credentials lie in the same namespace, and a policy's author chooses the URL.
    if credential::parse(&token.0).is_ok_and(|kubeconfig| !kubeconfig.auth_infos.is_empty()) {
        return Err("it holds a kubeconfig, which is never sent to a webhook".into());
    }
    web::bearer(str::from_utf8(&token.0).map_err(|_| "the token is not text")?)
}

//! The hub's ID, which marks every copy. It is kept in a ConfigMap, so a backup of the hub includes it.

use super::Hub;
use crate::{
    api::{SYSTEM_NAMESPACE, marks},
    cluster::{Failure, within_deadline},
};
use anyhow::Context;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;
use std::collections::BTreeMap;

const CONFIG_MAP: &str = "lifeboat-hub";

impl Hub {
    fn config_maps(&self) -> Api<ConfigMap> {
        Api::namespaced(self.cluster.client.clone(), SYSTEM_NAMESPACE)
    }

    pub async fn stored_identity(&self) -> anyhow::Result<Option<String>> {
        let map = within_deadline(self.config_maps().get_opt(CONFIG_MAP)).await.context("cannot read the hub's ID")?;
        Ok(map.and_then(|map| map.data?.remove("id")))
    }

    /// The given ID, or else the stored one, or else a new one. The result is stored for later commands.
    pub async fn identity(&self, given: Option<&str>) -> anyhow::Result<String> {
        let id = match (given, self.stored_identity().await?) {
            (_, Some(stored)) if given.is_none_or(|given| given == stored) => return Ok(stored),
            (Some(given), stored) => {
                if let Some(stored) = stored {
                    tracing::warn!(
                        "the hub's ID changes from {stored} to {given}: copies with the old one are left alone"
                    );
                }
                given.to_owned()
            }
            (None, _) => self.cluster.uid().await.context("cannot make an ID for the hub")?,
        };
        match self.cluster.create_namespace(SYSTEM_NAMESPACE, BTreeMap::new()).await {
            // The controller's own account may not, and lives in that namespace.
            Ok(()) | Err(Failure::Denied(_)) => {}
            Err(failure) => return Err(failure).context("cannot make Lifeboat's namespace"),
        }
        let map =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": CONFIG_MAP}, "data": {"id": id}});
        let params = PatchParams::apply(marks::MANAGER).force();
        within_deadline(self.config_maps().patch(CONFIG_MAP, &params, &Patch::Apply(map)))
            .await
            .context("cannot store the hub's ID")?;
        Ok(id)
    }
}

//! A default StorageClass whose volumes exist only in the API.

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::{Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;
use std::time::Duration;

const CLASS: &str = "standard";
const DRIVER: &str = "sandbox.lifeboat.dev";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

pub async fn create_class(client: Client) -> kube::Result<StorageClass> {
    let class = json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": { "name": CLASS, "annotations": { "storageclass.kubernetes.io/is-default-class": "true" } },
        "provisioner": DRIVER,
    });
    Api::all(client).patch(CLASS, &PatchParams::apply(DRIVER).force(), &Patch::Apply(class)).await
}

/// Makes a volume for each claim and deletes it once released. The real binder does the rest.
pub async fn provision(client: Client) {
    loop {
        // Starting over lists everything again, which retries whatever failed.
        if let Err(error) = tokio::try_join!(create_volumes(&client), delete_volumes(&client)) {
            tracing::debug!(%error, "the sandbox's provisioner starts over");
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn create_volumes(client: &Client) -> anyhow::Result<()> {
    let volumes = Api::<PersistentVolume>::all(client.clone());
    let claims = watcher(Api::<PersistentVolumeClaim>::all(client.clone()), Default::default());
    let mut claims = std::pin::pin!(claims.applied_objects());
    while let Some(claim) = claims.try_next().await? {
        // The binder sets this once it has found no existing volume for the claim.
        let ours = claim.annotations().get("volume.kubernetes.io/storage-provisioner").is_some_and(|by| by == DRIVER);
        let Some(spec) = claim.spec.as_ref().filter(|spec| ours && spec.volume_name.is_none()) else { continue };
        let name = format!("pvc-{}", claim.uid().unwrap_or_default());
        let volume = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": { "name": name, "annotations": { PROVISIONED_BY: DRIVER } },
            "spec": {
                "storageClassName": spec.storage_class_name,
                "accessModes": spec.access_modes,
                "volumeMode": spec.volume_mode,
                "capacity": spec.resources.as_ref().map(|resources| &resources.requests),
                "claimRef": claim.object_ref(&()),
                "persistentVolumeReclaimPolicy": "Delete",
                "csi": { "driver": DRIVER, "volumeHandle": name },
            },
        });
        volumes.patch(&name, &PatchParams::apply(DRIVER).force(), &Patch::Apply(volume)).await?;
    }
    Ok(())
}

async fn delete_volumes(client: &Client) -> anyhow::Result<()> {
    let api = Api::<PersistentVolume>::all(client.clone());
    let mut volumes = std::pin::pin!(watcher(api.clone(), Default::default()).applied_objects());
    while let Some(volume) = volumes.try_next().await? {
        let ours = volume.annotations().get(PROVISIONED_BY).is_some_and(|by| by == DRIVER);
        let phase = volume.status.as_ref().and_then(|status| status.phase.as_deref());
        let policy = volume.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref());
        if ours && phase == Some("Released") && policy == Some("Delete") {
            api.delete_opt(&volume.name_any(), &Default::default()).await?;
        }
    }
    Ok(())
}

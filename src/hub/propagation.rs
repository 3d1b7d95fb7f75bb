//! The writes of propagation policies: their bindings and their status.

use super::{
    Hub, parse,
    write::{as_lifeboat, conditional, patching},
};
use crate::{
    api::{PropagationPolicy, PropagationStatus, ResourceBinding, Scope, marks},
    cluster::{Failure, requests},
    plan::{
        Binding, Metadata,
        propagation::{Deed, Propagation},
    },
    workload::{HubObject, Origin},
};
use kube::api::{DeleteParams, Preconditions};
use serde_json::json;

impl Hub {
    /// Returns the binding as it is stored, unless it was to be deleted.
    pub async fn carry_out(&self, namespace: &str, deed: Deed) -> Result<Option<Binding>, Failure> {
        let resource = Scope::of(namespace).resource::<ResourceBinding>();
        let bindings = requests(&resource, Some(namespace));
        let request = match deed {
            Deed::Create(id, Origin { template, policy }, spec) => {
                let annotations = json!({marks::TEMPLATE: template, marks::POLICY: policy});
                let metadata = json!({"name": id.name, "annotations": annotations, "finalizers": [marks::FINALIZER]});
                let body = json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "spec": spec});
                bindings.create(&as_lifeboat(), body.to_string().into())
            }
            Deed::Update(binding, origin, spec) => {
                let policy = format!("/metadata/annotations/{}", marks::POLICY.replace('/', "~1"));
                let patch = conditional(&binding.version, [(&policy, origin.policy.into()), ("/spec", json!(spec))])?;
                bindings.patch(&binding.id.name, &patching(), &patch)
            }
            Deed::Delete(binding, gone) => {
                if let Some(key) = &gone
                    && !matches!(self.fetch(namespace, key).await?, (HubObject::Absent, _))
                {
                    return Ok(None);
                }
                tracing::info!(binding = %binding.id, "deleting it: {}", if gone.is_some() { "its template is gone" } else { "its object needs no binding of its own" });
                let params = DeleteParams::default().preconditions(Preconditions::from(&binding.version));
                return self.cluster.send(bindings.delete(&binding.id.name, &params)).await.map(|_| None);
            }
        };
        self.specs.binding(&self.cluster.send(request).await?).map(Some).ok_or_else(Failure::undecodable)
    }

    pub async fn write_propagation_status(
        &self,
        policy: &Propagation,
        status: PropagationStatus,
    ) -> Result<Propagation, Failure> {
        let resource = Scope::of(&policy.id.namespace).resource::<PropagationPolicy>();
        if let Some(error) = &policy.decode_error {
            return self
                .report_decode_error(&resource, (&policy.id, &policy.version), error, &status, parse::propagation)
                .await;
        }
        let mut written = policy.clone();
        (written.version, written.status) =
            (self.put_status(&resource, (&policy.id, &policy.version, Metadata::Shared), &status).await?, status);
        Ok(written)
    }
}

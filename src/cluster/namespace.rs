use super::{Cluster, Failure, within_deadline};
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
};
use std::collections::BTreeMap;

impl Cluster {
    /// The UID of `kube-system`, which is how Kubernetes tools tell clusters apart.
    pub async fn uid(&self) -> Result<String, Failure> {
        self.get_namespace_uid("kube-system").await
    }

    pub async fn get_namespace_uid(&self, name: &str) -> Result<String, Failure> {
        let namespace = within_deadline(Api::<Namespace>::all(self.client.clone()).get(name)).await?;
        namespace.metadata.uid.ok_or_else(Failure::undecodable)
    }

    pub async fn pod_security_labels(&self, name: &str) -> Result<BTreeMap<String, String>, Failure> {
        let namespace = within_deadline(Api::<Namespace>::all(self.client.clone()).get_metadata(name)).await?;
        let labels = namespace.metadata.labels.into_iter().flatten();
        Ok(labels.filter(|(label, _)| label.starts_with("pod-security.kubernetes.io/")).collect())
    }

    /// Leaves an existing namespace as it is.
    pub async fn create_namespace(&self, name: &str, labels: BTreeMap<String, String>) -> Result<(), Failure> {
        let metadata = ObjectMeta { name: Some(name.into()), labels: Some(labels), ..ObjectMeta::default() };
        let namespace = Namespace { metadata, ..Namespace::default() };
        match within_deadline(Api::all(self.client.clone()).create(&PostParams::default(), &namespace)).await {
            Ok(_) | Err(Failure::Conflict(_)) => Ok(()),
            Err(failure) => Err(failure),
        }
    }
}

//! Asks a member whether it could run a copy, by dry runs and reads. It creates nothing but the namespace.

use super::Connection;
use crate::{
    api::ObjectKey,
    cluster::{Detail, Failure, decode, requests_for},
    workload::{
        kind,
        preflight::{INGRESS_CLASS, Requirements, STORAGE_CLASS, Sample, find_storage_class},
        quota::{Additions, find_exceeded_limit},
    },
};
use k8s_openapi::api::{
    authorization::v1::SelfSubjectAccessReview,
    core::v1::{PersistentVolumeClaim, Pod, ResourceQuota},
    networking::v1::IngressClass,
    storage::v1::StorageClass,
};
use kube::{
    api::{GetParams, ListParams, PostParams},
    core::Request,
};
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// The object that a check failed for, and the cause.
type CheckError = (ObjectKey, Failure);

impl Connection {
    /// Runs after the dry run of the copy's objects. A check that the credential may not run is skipped with a warning.
    pub(super) async fn check_requirements(
        &self,
        namespace: &str,
        requirements: &Requirements,
    ) -> Result<(), CheckError> {
        for key in &requirements.references {
            self.require_object(namespace, key, requirements.data_keys.get(key)).await?;
        }
        let mut claims = Vec::new();
        for claim in &requirements.claims {
            let admitted =
                self.dry_run_create(requests_for::<PersistentVolumeClaim>(Some(namespace)), &claim.object).await;
            let object = admitted.map_err(|failure| (claim.source.clone(), failure.about("its claim is refused")))?;
            let class =
                find_storage_class(&object).map_err(|cause| (claim.source.clone(), Failure::Refused(cause.into())))?;
            if let Some(class) = class {
                self.require_object(namespace, &class, None).await?;
            }
            claims.push(Sample { object, ..claim.clone() });
        }
        let mut pods = Vec::new();
        for pod in &requirements.pods {
            let admitted = self.dry_run_pod(namespace, &pod.object, &requirements.new_objects).await;
            let object = admitted.map_err(|failure| (pod.source.clone(), failure.about("its pods are refused")))?;
            pods.push(Sample { object, ..pod.clone() });
        }
        let Some(subject) = pods.iter().chain(&claims).map(|sample| &sample.source).next() else { return Ok(()) };
        let additions = Additions { pods: &pods, claims: &claims, objects: &requirements.new_objects };
        self.check_quotas(namespace, &additions).await.map_err(|failure| (subject.clone(), failure))
    }

    async fn require_object(
        &self,
        namespace: &str,
        key: &ObjectKey,
        data_keys: Option<&BTreeSet<String>>,
    ) -> Result<(), CheckError> {
        let read = async {
            let requests = match key.kind() {
                STORAGE_CLASS => requests_for::<StorageClass>(None),
                INGRESS_CLASS => requests_for::<IngressClass>(None),
                _ => self.requests(namespace, key, None).await?,
            };
            decode::<Value>(&self.request(requests.get(key.name(), &GetParams::default())).await?)
        };
        match Failure::optional(read.await) {
            Ok(Some(object)) => {
                let is_missing =
                    |name: &&String| object["data"][name].is_null() && object["binaryData"][name].is_null();
                match data_keys.into_iter().flatten().find(is_missing) {
                    Some(name) => Err((key.clone(), Failure::NotFound(format!("it has no key {name:?}")))),
                    None => Ok(()),
                }
            }
            Ok(None) => {
                Err((key.clone(), Failure::NotFound("it does not exist, and the binding does not supply it".into())))
            }
            Err(Failure::Denied(_)) => {
                self.warn_of_skipped_check(&format!("get {}", key.kind()));
                Ok(())
            }
            Err(failure) => Err((key.clone(), failure)),
        }
    }

    /// Returns the object as admission left it.
    async fn dry_run_create(&self, requests: Request, object: &Value) -> Result<Value, Failure> {
        let params = PostParams { dry_run: true, ..PostParams::default() };
        decode(&self.request(requests.create(&params, object.to_string().into())).await?)
    }

    /// `new_objects` passed their own dry run, but do not exist yet.
    async fn dry_run_pod(&self, namespace: &str, pod: &Value, new_objects: &[ObjectKey]) -> Result<Value, Failure> {
        let mut pod = pod.clone();
        // Admission refuses a pod whose ServiceAccount does not exist, so the default one stands in for a new one.
        let is_new_account = |name: &str| new_objects.contains(&ObjectKey::new(kind::SERVICE_ACCOUNT, name));
        for field in ["serviceAccountName", "serviceAccount"] {
            if pod["spec"][field].as_str().is_some_and(is_new_account) {
                pod["spec"][field] = "default".into();
            }
        }
        match self.dry_run_create(requests_for::<Pod>(Some(namespace)), &pod).await {
            // A quota asks for the requests and limits that the binding's own LimitRange will fill in.
            Err(Failure::Denied(cause))
                if cause.contains("must specify") && new_objects.iter().any(|key| key.kind() == "LimitRange") =>
            {
                Ok(pod)
            }
            // RBAC and admission both answer 403.
            Err(Failure::Denied(_)) if !self.may_create_pods(namespace).await? => {
                self.warn_of_skipped_check("create pods");
                Ok(pod)
            }
            reply => reply,
        }
    }

    async fn may_create_pods(&self, namespace: &str) -> Result<bool, Failure> {
        let review =
            json!({"spec": {"resourceAttributes": {"namespace": namespace, "resource": "pods", "verb": "create"}}});
        let request =
            requests_for::<SelfSubjectAccessReview>(None).create(&PostParams::default(), review.to_string().into());
        Ok(decode::<Value>(&self.request(request).await?)?["status"]["allowed"] == true)
    }

    async fn check_quotas(&self, namespace: &str, additions: &Additions<'_>) -> Result<(), Failure> {
        let check_quota = |json: &str| match find_exceeded_limit(&decode(json)?, additions) {
            Some(cause) => Err(Failure::Refused(cause)),
            None => Ok(()),
        };
        let requests = requests_for::<ResourceQuota>(Some(namespace));
        match self.unless_lost(self.cluster.list(&requests, (ListParams::default(), Detail::Whole), check_quota)).await
        {
            Err(Failure::Denied(_)) => {
                self.warn_of_skipped_check("list resourcequotas");
                Ok(())
            }
            result => result,
        }
    }

    fn warn_of_skipped_check(&self, right: &str) {
        let member = &self.name;
        tracing::warn!(%member, "a preflight check is skipped, because the credential may not {right}: run `lifeboat join {member}` again");
    }
}

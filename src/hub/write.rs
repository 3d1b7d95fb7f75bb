//! Hub writes. Each is conditional on the revision that its plan saw.

use super::{Hub, parse, task_namespace};
use crate::{
    api::{
        EvictionTask, Id, KillStatus, MemberCluster, MemberStatus, NodeKill, PolicyStatus, PreemptibleNodePolicy,
        ResourceBinding, Scope, Version, marks,
    },
    cluster::{Failure, decode, requests, requests_for},
    plan::{
        Binding, DecodeError, DeletionScope, HubWrite, Metadata, Registration, Task,
        kills::{Kill, Policy},
        overflowed,
    },
};
use json_patch::{
    AddOperation,
    PatchOperation::{Add, Test},
    TestOperation,
};
use k8s_openapi::{
    api::core::v1::Namespace, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Resource,
    api::{DeleteParams, GetParams, Patch, PatchParams, PostParams, Preconditions},
    core::ApiResource,
};
use serde::Serialize;
use serde_json::{Value, json};

/// The state that a write left behind, so the next plan need not wait for the watch.
#[derive(Debug)]
pub enum Written {
    Binding(Box<Binding>),
    Task(Box<Task>),
    TaskDeleted(Id, Version),
    Uninstalling(DeletionScope),
    Released,
}

const ONLY_METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

pub(super) fn as_lifeboat() -> PostParams {
    PostParams { field_manager: Some(marks::MANAGER.into()), ..PostParams::default() }
}

/// Checking for unknown fields costs the hub another pass, and its only effect is a warning that nobody would read.
pub(super) fn patching() -> PatchParams {
    PatchParams { field_manager: Some(marks::MANAGER.into()), ..PatchParams::default() }.validation_ignore()
}

/// Sets these fields, by their JSON pointers, if the object is still at that version.
pub(super) fn conditional<const N: usize>(version: &Version, fields: [(&str, Value); N]) -> Result<Patch<()>, Failure> {
    let pointer = |path: &str| path.parse().map_err(|_| Failure::Refused(format!("{path} is no JSON pointer")));
    let mut steps = vec![Test(TestOperation { path: pointer("/metadata/uid")?, value: json!(version.uid) })];
    // Set and not tested, so that another revision is a conflict.
    for (path, value) in [("/metadata/resourceVersion", version.revision.to_string().into())].into_iter().chain(fields)
    {
        steps.push(Add(AddOperation { path: pointer(path)?, value }));
    }
    Ok(Patch::Json(json_patch::Patch(steps)))
}

fn asking_for_metadata(mut request: http::Request<Vec<u8>>) -> http::Request<Vec<u8>> {
    request.headers_mut().insert(http::header::ACCEPT, http::HeaderValue::from_static(ONLY_METADATA));
    request
}

impl Hub {
    pub async fn write(&self, id: &Id, binding: Option<&Binding>, write: HubWrite) -> Result<Written, Failure> {
        let home = task_namespace(&id.namespace);
        let (tasks, resource) =
            (requests_for::<EvictionTask>(Some(home)), Scope::of(&id.namespace).resource::<ResourceBinding>());
        let binding = || binding.ok_or_else(|| Failure::NotFound(format!("binding {id} is gone")));
        match write {
            HubWrite::Record(record) => {
                let binding = binding()?;
                if let Some(error) = &binding.decode_error {
                    let written = self.report_decode_error(&resource, (id, &binding.version), error, &record, |json| {
                        self.specs.binding(json)
                    });
                    return Ok(Written::Binding(Box::new(written.await?)));
                }
                let stored = (id, &binding.version, binding.metadata);
                let written = self.put_status(&resource, stored, &record).await;
                if written.as_ref().is_err_and(Failure::is_too_large)
                    && let Some(notice) = overflowed(binding, chrono::Utc::now())
                {
                    self.put_status(&resource, stored, &notice).await?;
                }
                let version = written?;
                Ok(Written::Binding(Box::new(Binding { version, record: record.compact(), ..binding.clone() })))
            }
            HubWrite::AddFinalizer => {
                let mut binding = binding()?.clone();
                binding.finalizers.push(marks::FINALIZER.into());
                binding.version = self.set_finalizers(&binding).await?;
                Ok(Written::Binding(Box::new(binding)))
            }
            HubWrite::RemoveFinalizer => {
                let mut binding = binding()?.clone();
                binding.finalizers.retain(|finalizer| finalizer != marks::FINALIZER);
                self.set_finalizers(&binding).await.map(|_| Written::Released)
            }
            HubWrite::CheckUninstall => {
                self.read_deletion_scope(&resource, &id.namespace).await.map(Written::Uninstalling)
            }
            HubWrite::CreateTask(task) => {
                let reply = self.cluster.send(tasks.create(&as_lifeboat(), json!(task).to_string().into())).await?;
                parse::task(&reply).map(|task| Written::Task(Box::new(task))).ok_or_else(Failure::undecodable)
            }
            HubWrite::TaskStatus(task, status) => {
                let (resource, id) = (erased::<EvictionTask>(), Id::new(home, &task.id.name));
                if let Some(error) = &task.decode_error {
                    let written =
                        self.report_decode_error(&resource, (&id, &task.version), error, &status, parse::task);
                    return Ok(Written::Task(Box::new(written.await?)));
                }
                let version = self.put_status(&resource, (&id, &task.version, task.metadata), &status).await?;
                Ok(Written::Task(Box::new(Task { version, status: Some(*status), ..Task::clone(&task) })))
            }
            HubWrite::DeleteTask(task) => {
                let params = DeleteParams::default().preconditions(Preconditions::from(&task.version));
                Failure::optional(self.cluster.send(tasks.delete(&task.id.name, &params)).await)?;
                Ok(Written::TaskDeleted(task.id.clone(), task.version.clone()))
            }
        }
    }

    /// Reads directly, because a watch of namespaces could lag behind the watches of the objects in them.
    async fn read_deletion_scope(&self, resource: &ApiResource, namespace: &str) -> Result<DeletionScope, Failure> {
        let is_deleting = |object: &Value| !object["metadata"]["deletionTimestamp"].is_null();
        let crd_name = format!("{}.{}", resource.plural, resource.group);
        let request = requests_for::<CustomResourceDefinition>(None).get_metadata(&crd_name, &GetParams::default());
        let is_crd_deleting = is_deleting(&decode(&self.cluster.send(request).await?)?);
        let scope = DeletionScope { is_crd_deleting, ..DeletionScope::default() };
        if namespace.is_empty() {
            return Ok(scope);
        }
        let request = requests_for::<Namespace>(None).get_metadata(namespace, &GetParams::default());
        let Some(response) = Failure::optional(self.cluster.send(request).await)? else {
            // A namespace that is finalized by force is deleted before its objects.
            return Ok(DeletionScope { is_namespace_deleting: true, ..scope });
        };
        let namespace: Value = decode(&response)?;
        let is_cascade_requested = namespace["metadata"]["annotations"][marks::CASCADE_DELETE] == "true";
        Ok(DeletionScope { is_namespace_deleting: is_deleting(&namespace), is_cascade_requested, ..scope })
    }

    pub async fn write_member_status(
        &self,
        member: &Registration,
        status: MemberStatus,
    ) -> Result<Registration, Failure> {
        let (resource, id) = (erased::<MemberCluster>(), Id::new("", &member.name));
        if let Some(error) = &member.decode_error {
            return self
                .report_decode_error(&resource, (&id, &member.version), error, &status, parse::registration)
                .await;
        }
        let version = self.put_status(&resource, (&id, &member.version, Metadata::Shared), &status).await?;
        Ok(Registration { version, status, ..member.clone() })
    }

    pub async fn create_kill(&self, kill: &NodeKill) -> Result<Kill, Failure> {
        let request = requests_for::<NodeKill>(None).create(&as_lifeboat(), json!(kill).to_string().into());
        parse::kill(&self.cluster.send(request).await?).ok_or_else(Failure::undecodable)
    }

    pub async fn write_kill_status(&self, kill: &Kill, status: KillStatus) -> Result<Kill, Failure> {
        let (resource, id) = (erased::<NodeKill>(), Id::new("", &kill.name));
        if let Some(error) = &kill.decode_error {
            return self.report_decode_error(&resource, (&id, &kill.version), error, &status, parse::kill).await;
        }
        let version = self.put_status(&resource, (&id, &kill.version, Metadata::Shared), &status).await?;
        Ok(Kill { version, status, ..kill.clone() })
    }

    pub async fn delete_kill(&self, kill: &Kill) -> Result<(), Failure> {
        let params = DeleteParams::default().preconditions(Preconditions::from(&kill.version));
        Failure::optional(self.cluster.send(requests_for::<NodeKill>(None).delete(&kill.name, &params)).await).map(drop)
    }

    pub async fn write_policy_status(&self, policy: &Policy, status: PolicyStatus) -> Result<Policy, Failure> {
        let (resource, id) = (erased::<PreemptibleNodePolicy>(), Id::new("", &policy.name));
        if let Some(error) = &policy.decode_error {
            return self.report_decode_error(&resource, (&id, &policy.version), error, &status, parse::policy).await;
        }
        let version = self.put_status(&resource, (&id, &policy.version, Metadata::Shared), &status).await?;
        Ok(Policy { version, status, ..policy.clone() })
    }

    /// The status write for an undecodable object. Its snapshot is incomplete, so of a stored status only `conditions`
    /// is replaced. The response is parsed again, because the undecodable value may have been in a condition.
    pub(super) async fn report_decode_error<T>(
        &self,
        resource: &ApiResource,
        (id, version): (&Id, &Version),
        error: &DecodeError,
        status: &impl Serialize,
        parse_response: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T, Failure> {
        tracing::error!("{} {id} cannot be decoded: {:?}", resource.kind, error.cause);
        let status = json!(status);
        let field =
            if error.has_status { ("/status/conditions", status["conditions"].clone()) } else { ("/status", status) };
        let patch = conditional(version, [field])?;
        let request =
            requests(resource, Some(&id.namespace)).patch_subresource("status", &id.name, &patching(), &patch);
        parse_response(&self.cluster.send(request).await?).ok_or_else(Failure::undecodable)
    }

    /// The spec travels neither way.
    pub(super) async fn put_status(
        &self,
        resource: &ApiResource,
        (id, version, metadata): (&Id, &Version, Metadata),
        status: &impl Serialize,
    ) -> Result<Version, Failure> {
        let requests = requests(resource, Some(&id.namespace));
        let request = match metadata {
            // This costs the hub a quarter less. It keeps the metadata that it leaves out, but not who manages that,
            // and a server-side apply could then never remove a label.
            Metadata::OnlyOurs => {
                let body = json!({
                    "apiVersion": resource.api_version,
                    "kind": resource.kind,
                    "metadata": {"name": id.name, "uid": version.uid, "resourceVersion": version.revision.to_string()},
                    "status": status,
                });
                requests.replace_subresource("status", &id.name, &as_lifeboat(), body.to_string().into())
            }
            Metadata::Shared => {
                let patch = conditional(version, [("/status", json!(status))])?;
                requests.patch_subresource("status", &id.name, &patching(), &patch)
            }
        };
        version_in(&self.cluster.send(request.map(asking_for_metadata)).await?)
    }

    async fn set_finalizers(&self, binding: &Binding) -> Result<Version, Failure> {
        let revision = binding.version.revision.to_string();
        let patch = Patch::Merge(json!({"metadata": {"resourceVersion": revision, "finalizers": binding.finalizers}}));
        let requests =
            requests(&Scope::of(&binding.id.namespace).resource::<ResourceBinding>(), Some(&binding.id.namespace));
        version_in(&self.cluster.send(requests.patch_metadata(&binding.id.name, &patching(), &patch)).await?)
    }
}

fn erased<K: Resource<DynamicType = ()>>() -> ApiResource {
    ApiResource::erase::<K>(&())
}

fn version_in(reply: &str) -> Result<Version, Failure> {
    parse::header(reply).map(|header| header.version).ok_or_else(Failure::undecodable)
}

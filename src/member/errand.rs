//! Carries out a plan's errands on a member, and reports what it saw.

use super::Connection;
use crate::{
    api::{Id, ObjectKey, Time, Version, marks},
    cluster::{self, Failure, Served, decode},
    hub::parse,
    plan::{Errand, Preflight, Write},
    workload::{
        Observed, Site, Stamp, host_access,
        kind::{self, Role},
    },
};
use kube::{
    api::{DeleteParams, GetParams, Patch, PatchParams, Preconditions},
    core::Request,
};
use serde_json::{Value, json};

#[derive(Debug)]
pub enum Sighting {
    Present(Box<Observed>),
    Absent(ObjectKey),
}

impl Sighting {
    pub fn key(&self) -> &ObjectKey {
        match self {
            Self::Present(object) => &object.key,
            Self::Absent(key) => key,
        }
    }
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub sightings: Vec<Sighting>,
    /// What ended the errand early, and on which object.
    pub failure: Option<(ObjectKey, Failure)>,
}

impl Outcome {
    pub fn unanswered(errand: &Errand) -> Self {
        let key = match errand {
            // Without a failure, its dry run would count as the budget's consent.
            Errand::Disrupt(disruptions) => disruptions.first().map(|it| ObjectKey::new("Pod", &it.pod.id.name)),
            _ => errand.keys().first().copied().cloned(),
        };
        Self { sightings: Vec::new(), failure: key.map(|key| (key, Failure::silence())) }
    }
}

impl Connection {
    pub async fn run(&self, binding: &Id, errand: Errand) -> Outcome {
        let mut outcome = Outcome::default();
        let mut requirements = None;
        let (writes, mut reads, dry_run) = match errand {
            Errand::Preflight(preflight) => {
                let Preflight { writes, requirements: needed } = *preflight;
                requirements = Some(needed);
                (writes, Vec::new(), true)
            }
            Errand::Write(writes) => (writes, Vec::new(), false),
            Errand::Rehearse(writes) => (writes, Vec::new(), true),
            Errand::Recheck(keys) => (Vec::new(), keys, false),
            Errand::Census => return outcome,
            Errand::Disrupt(disruptions) => {
                let failure = self.disrupt(disruptions).await.err();
                return Outcome {
                    failure: failure.map(|(pod, failure)| (ObjectKey::new("Pod", &pod.id.name), failure)),
                    ..outcome
                };
            }
        };
        for write in &writes {
            match self.unless_lost(self.write(binding, write, dry_run)).await {
                Ok(sighting) => outcome.sightings.extend((!dry_run).then_some(sighting)),
                Err(failure) => {
                    if matches!(failure, Failure::Conflict(_)) {
                        reads.push(write.key().clone());
                    }
                    outcome.failure = Some((write.key().clone(), discreet(write.key(), failure)));
                    break;
                }
            }
        }
        if let Some(requirements) = requirements.filter(|_| outcome.failure.is_none()) {
            outcome.failure = self.check_requirements(&binding.namespace, &requirements).await.err();
        }
        for key in reads {
            match self.unless_lost(self.read(&binding.namespace, &key)).await {
                Ok(sighting) => outcome.sightings.push(sighting),
                Err(failure) => return Outcome { failure: Some((key, failure)), ..outcome },
            }
        }
        outcome
    }

    pub(super) async fn unless_lost<T>(&self, call: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        self.lost.run_until_cancelled(call).await.unwrap_or_else(|| Err(Failure::silence()))
    }

    pub(super) async fn requests(
        &self,
        namespace: &str,
        key: &ObjectKey,
        api_version: Option<&str>,
    ) -> Result<Request, Failure> {
        let Served { mut resource, namespaced, .. } = self.cluster.served(key.kind()).await?;
        if namespaced == namespace.is_empty() {
            let (scope, kind) = if namespaced {
                ("namespaced", "ResourceBinding")
            } else {
                ("cluster-scoped", "ClusterResourceBinding")
            };
            return Err(Failure::NotFound(format!("the kind is {scope}, so only a {kind} can place it")));
        }
        if let Some(api_version) = api_version {
            resource.api_version = api_version.into();
        }
        Ok(cluster::requests(&resource, Some(namespace)))
    }

    fn sighting(&self, key: &ObjectKey, reply: Option<String>) -> Result<Sighting, Failure> {
        let Some(reply) = reply else { return Ok(Sighting::Absent(key.clone())) };
        let object =
            Observed::parse(&reply, key.kind(), &self.hub_id, &self.name).map_err(|_| Failure::undecodable())?;
        Ok(Sighting::Present(Box::new(object)))
    }

    async fn read(&self, namespace: &str, key: &ObjectKey) -> Result<Sighting, Failure> {
        let read = async {
            self.cluster.send(self.requests(namespace, key, None).await?.get(key.name(), &GetParams::default())).await
        };
        self.sighting(key, Failure::optional(read.await)?)
    }

    /// A namespace that the member had already never gets the hub's labels, so nothing there would enforce them.
    /// Only such rare pods are worth two more requests.
    async fn permit_host_access(&self, namespace: &str, field: &str) -> Result<(), Failure> {
        const ENFORCE: &str = "pod-security.kubernetes.io/enforce";
        let on_hub = self.hub.pod_security_labels(namespace).await?;
        let Some(level) = on_hub.get(ENFORCE).filter(|level| *level != "privileged") else { return Ok(()) };
        match Failure::optional(self.cluster.pod_security_labels(namespace).await)? {
            Some(here) if !here.contains_key(ENFORCE) => Err(Failure::Refused(format!(
                "its pods use {field}, which the Pod Security level {level} of the hub's namespace forbids; \
                 to have the member decide, give its namespace the label {ENFORCE}"
            ))),
            _ => Ok(()),
        }
    }

    /// Returns the patched object, or nothing if it does not exist.
    async fn patch(&self, namespace: &str, key: &ObjectKey, patch: Patch<Value>) -> Result<Option<String>, Failure> {
        let request = self.requests(namespace, key, None).await?.patch(key.name(), &PatchParams::default(), &patch);
        Failure::optional(self.cluster.send(request).await)
    }

    /// Returns the CronJob's version afterwards. Without the right to its status, it must still be resumed.
    async fn set_last_schedule_time(
        &self,
        namespace: &str,
        key: &ObjectKey,
        version: Version,
        time: Time,
    ) -> Result<Version, Failure> {
        let patch = Patch::Merge(make_conditional(json!({"status": {"lastScheduleTime": time}}), &version));
        let requests = self.requests(namespace, key, None).await?;
        match self.cluster.send(requests.patch_subresource("status", key.name(), &PatchParams::default(), &patch)).await
        {
            Ok(reply) => parse::header(&reply).map(|header| header.version).ok_or_else(Failure::undecodable),
            Err(Failure::Denied(cause)) => {
                tracing::warn!(member = %self.name, "{key} may repeat its last scheduled run: {cause}");
                Ok(version)
            }
            Err(failure) => Err(failure),
        }
    }

    async fn write(&self, binding: &Id, write: &Write, dry_run: bool) -> Result<Sighting, Failure> {
        let (namespace, key) = (&*binding.namespace, write.key());
        let reply = match write {
            Write::Apply { manifest, replicas, move_counter, over } => {
                let site = Site { hub: &self.hub_id, member: &self.name, namespace };
                let stamp = Stamp { site, binding: &binding.name, move_counter: *move_counter };
                let object = manifest.render(&stamp, *replicas, over.as_ref());
                if let Some(field) = host_access(key.kind(), &object).filter(|_| !namespace.is_empty()) {
                    self.permit_host_access(namespace, field).await?;
                }
                let patch = Patch::Apply(object);
                let params = PatchParams { dry_run, ..PatchParams::apply(marks::MANAGER).force() };
                // It would parse the body twice, for duplicate keys. An apply refuses unknown fields regardless.
                let params = params.validation_ignore();
                let requests = self.requests(namespace, key, Some(&manifest.api_version)).await?;
                let apply = || self.cluster.send(requests.patch(key.name(), &params, &patch));
                match apply().await {
                    Err(Failure::NoNamespace(_)) => {
                        self.cluster
                            .create_namespace(namespace, self.hub.pod_security_labels(namespace).await?)
                            .await?;
                        Some(apply().await?)
                    }
                    reply => Some(reply?),
                }
            }
            Write::RetainClaims(_, version) => {
                let spec = json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain"}});
                self.patch(namespace, key, Patch::Merge(make_conditional(json!({"spec": spec}), version))).await?
            }
            Write::Scale(_, version, count) => {
                self.patch(
                    namespace,
                    key,
                    Patch::Merge(make_conditional(json!({"spec": {"replicas": count}}), version)),
                )
                .await?
            }
            Write::ProtectClaim { version, add_owner, .. } => {
                let mut patch = json!({"metadata": {"annotations": {marks::CLAIM_OF: binding.name}}});
                if *add_owner {
                    let uid = self.cluster.get_namespace_uid(namespace).await?;
                    patch["metadata"]["ownerReferences"] =
                        json!([{"apiVersion": "v1", "kind": "Namespace", "name": namespace, "uid": uid}]);
                }
                // A strategic merge adds the reference to those that are there.
                self.patch(namespace, key, Patch::Strategic(make_conditional(patch, version))).await?
            }
            Write::OrphanClaim(_, version) => {
                let patch = json!({"metadata": {"ownerReferences": null}});
                self.patch(namespace, key, Patch::Merge(make_conditional(patch, version))).await?
            }
            Write::SuspendCronJob(_, version) => {
                let patch = json!({"metadata": {"annotations": {marks::SUSPENDED: "true"}}, "spec": {"suspend": true}});
                self.patch(namespace, key, Patch::Merge(make_conditional(patch, version))).await?
            }
            Write::ResumeCronJob { version, suspend, last_schedule_time, .. } => {
                let mut version = version.clone();
                if let Some(time) = last_schedule_time {
                    version = self.set_last_schedule_time(namespace, key, version, *time).await?;
                }
                let patch =
                    json!({"metadata": {"annotations": {marks::SUSPENDED: null}}, "spec": {"suspend": suspend}});
                self.patch(namespace, key, Patch::Merge(make_conditional(patch, &version))).await?
            }
            Write::Delete(_, version) | Write::Dismiss(_, version) => {
                tracing::info!(%binding, member = %self.name, "deleting {key}");
                // In the foreground, a workload outlives its controllers' last chance to start a pod.
                let params = match kind::role(key.kind()) {
                    Role::Workload | Role::Custom if matches!(write, Write::Delete(..)) => DeleteParams::foreground(),
                    _ => DeleteParams::background(),
                };
                let params = params.preconditions(Preconditions::from(version));
                let reply =
                    self.cluster.send(self.requests(namespace, key, None).await?.delete(key.name(), &params)).await;
                let lingers = |reply: &String| {
                    decode::<Value>(reply).is_ok_and(|it| it["metadata"]["deletionTimestamp"].is_string())
                };
                Failure::optional(reply)?.filter(lingers)
            }
        };
        self.sighting(key, reply)
    }
}

/// Makes `patch` fail with a conflict unless the object is still at `version`.
fn make_conditional(mut patch: Value, version: &Version) -> Value {
    patch["metadata"]["uid"] = version.uid.as_ref().into();
    patch["metadata"]["resourceVersion"] = version.revision.to_string().into();
    patch
}

/// A server or a webhook may quote the values of an object that it refuses.
fn discreet(key: &ObjectKey, failure: Failure) -> Failure {
    let withheld = |what| format!("{what} (the reply is withheld, as it may quote the Secret)");
    match failure {
        _ if key.kind() != kind::SECRET => failure,
        Failure::Refused(_) => Failure::Refused(withheld("it is invalid there, or immutable and changed")),
        Failure::Denied(_) => Failure::Denied(withheld("it is forbidden by RBAC, a quota or an admission rule")),
        Failure::Unanswered(_) => Failure::Unanswered(withheld("the API server or a webhook failed")),
        Failure::Throttled(_) => Failure::Throttled(withheld("the API server or a webhook is busy")),
        Failure::NotFound(_) => Failure::NotFound(withheld("the API server or a webhook found nothing")),
        failure => failure,
    }
}

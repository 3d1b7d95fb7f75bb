//! The changes that operators ask for. They only edit specs: the controller does the moving.

use super::{Hub, Trouble, parse, task_namespace, write::conditional};
use crate::{
    api::{
        EvictionTask, EvictionTaskSpec, Id, MemberCluster, MemberClusterSpec, ResourceBinding, Scope, Taint, Time,
        Version,
    },
    cluster::{Failure, requests, requests_for},
    plan::{Binding, Registration, Task},
};
use kube::api::{DeleteParams, GetParams, Patch, PatchParams, PostParams, Preconditions};
use serde_json::json;

/// A member's status is written often, and each write makes an edit start again.
const ATTEMPTS: usize = 20;

impl Hub {
    /// Sets the taint, or with `present` false removes its key. Returns the member as it is then, if it exists.
    pub async fn mark(&self, member: &str, taint: &Taint, present: bool) -> Result<Option<Registration>, Trouble> {
        let mut result = self.try_to_mark(member, taint, present).await;
        for _ in 1..ATTEMPTS {
            if matches!(result, Err(Failure::Conflict(_))) {
                result = self.try_to_mark(member, taint, present).await;
            }
        }
        Failure::optional(result).map_err(|failure| self.trouble(format!("edit the taints of {member}"), failure))
    }

    async fn try_to_mark(&self, name: &str, taint: &Taint, present: bool) -> Result<Registration, Failure> {
        let members = requests_for::<MemberCluster>(None);
        let read = |reply: String| parse::registration(&reply).ok_or_else(Failure::undecodable);
        let member = read(self.cluster.send(members.get(name, &GetParams::default())).await?)?;
        if let Some(error) = &member.decode_error {
            // The snapshot's taints are incomplete, and the patch below replaces the whole list.
            return Err(Failure::Refused(format!("{}; fix it with `kubectl edit membercluster {name}`", error.cause)));
        }
        let (own, mut taints): (Vec<_>, Vec<_>) = member.spec.taints.iter().partition(|it| it.key == taint.key);
        if if present { own.iter().any(|it| it.effect == taint.effect) } else { own.is_empty() } {
            return Ok(member);
        }
        taints.extend(present.then_some(taint));
        // The list is replaced whole, so without the revision this would undo an edit made since the read.
        let patch = conditional(&member.version, [("/spec/taints", json!(taints))])?;
        read(self.cluster.send(members.patch(name, &PatchParams::default(), &patch)).await?)
    }

    pub async fn declare(&self, name: &str, spec: MemberClusterSpec) -> Result<(), Trouble> {
        let body = json!(MemberCluster::new(name, spec)).to_string().into();
        let reply = self.cluster.send(requests_for::<MemberCluster>(None).create(&PostParams::default(), body)).await;
        reply.map(drop).map_err(|failure| self.trouble(format!("declare the member {name}"), failure))
    }

    /// Returns the new task's name.
    pub async fn request_move(&self, binding: &Id, spec: EvictionTaskSpec) -> Result<String, Trouble> {
        let stem: String = format!("{}-{}", binding.name, spec.from_cluster).chars().take(200).collect();
        let mut task = EvictionTask::new("", spec);
        (task.metadata.name, task.metadata.generate_name) = (None, Some(format!("{}-", stem.trim_end_matches('.'))));
        let tasks = requests_for::<EvictionTask>(Some(task_namespace(&binding.namespace)));
        let reply = self.cluster.send(tasks.create(&PostParams::default(), json!(task).to_string().into())).await;
        let name = reply.and_then(|it| Ok(parse::header(&it).ok_or_else(Failure::undecodable)?.id.name.to_string()));
        name.map_err(|failure| self.trouble(format!("make an EvictionTask for {binding}"), failure))
    }

    pub async fn withdraw(&self, task: &Task) -> Result<(), Trouble> {
        let tasks = requests_for::<EvictionTask>(Some(task_namespace(&task.id.namespace)));
        let same = Preconditions { uid: Some(task.version.uid.to_string()), resource_version: None };
        match self.cluster.send(tasks.delete(&task.id.name, &DeleteParams::default().preconditions(same))).await {
            Ok(_) | Err(Failure::NotFound(_) | Failure::Conflict(_)) => Ok(()),
            Err(failure) => Err(self.trouble(format!("delete the task {}", task.id), failure)),
        }
    }

    /// Sets `spec.rescheduleTriggeredAt`. Returns the binding as it is then, if it exists and was still at `only`.
    pub async fn reschedule(
        &self,
        id: &Id,
        at: Option<Time>,
        only: Option<&Version>,
    ) -> Result<Option<Binding>, Trouble> {
        let bindings = requests(&Scope::of(&id.namespace).resource::<ResourceBinding>(), Some(&id.namespace));
        let metadata = only.map_or(json!({}), |it| json!({"resourceVersion": it.revision.to_string()}));
        let patch = Patch::Merge(json!({"metadata": metadata, "spec": {"rescheduleTriggeredAt": at}}));
        let reply = match self.cluster.send(bindings.patch(&id.name, &PatchParams::default(), &patch)).await {
            Err(Failure::Conflict(_)) if only.is_some() => None,
            reply => Failure::optional(reply).map_err(|it| self.trouble(format!("edit the binding {id}"), it))?,
        };
        Ok(reply.as_deref().and_then(parse::binding))
    }
}

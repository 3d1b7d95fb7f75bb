//! The status that a kubelet would report for a pod's containers.

use super::containers::{Containers, KILLED, State};
use super::now;
use k8s_openapi::api::core::v1::{
    Container, ContainerState, ContainerStateRunning, ContainerStateTerminated, ContainerStateWaiting, ContainerStatus,
    Pod, PodCondition, PodIP, PodStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// Equal to the pod's present status if there is nothing new to say.
pub fn of(pod: &Pod, containers: &Containers) -> PodStatus {
    let mut status = pod.status.clone().unwrap_or_default();
    let (phase, unready) = match containers.state {
        State::Waiting => ("Pending", Some("ContainersNotReady")),
        State::Running { ready } => ("Running", (!ready).then_some("ContainersNotReady")),
        State::Exited { code: 0, .. } => ("Succeeded", Some("PodCompleted")),
        State::Exited { .. } => ("Failed", Some("PodFailed")),
    };
    status.phase = Some(phase.into());
    status.start_time.get_or_insert_with(|| containers.started_at.clone());

    // Nothing answers at the address, so a rare collision is harmless.
    let uid = pod.uid().unwrap_or_default();
    let [a, b, c, ..] = BuildHasherDefault::<DefaultHasher>::default().hash_one(&uid).to_le_bytes();
    let ip = status.pod_ip.get_or_insert_with(|| format!("10.{}.{b}.{c}", a | 128));
    status.pod_ips = Some(vec![PodIP { ip: ip.clone() }]);

    let conditions = status.conditions.get_or_insert_default();
    for (kind, false_because) in [("Initialized", None), ("ContainersReady", unready), ("Ready", unready)] {
        set(conditions, kind, false_because);
    }

    let before = status.container_statuses.take().unwrap_or_default();
    let specs = pod.spec.iter().flat_map(|spec| &spec.containers);
    let report = |spec: &Container| container(&uid, spec, containers, before.iter().find(|old| old.name == spec.name));
    status.container_statuses = Some(specs.map(report).collect());
    status
}

fn set(conditions: &mut Vec<PodCondition>, kind: &str, false_because: Option<&str>) {
    let condition = PodCondition {
        type_: kind.into(),
        status: if false_because.is_some() { "False" } else { "True" }.into(),
        reason: false_because.map(String::from),
        last_transition_time: Some(now()),
        ..Default::default()
    };
    match conditions.iter_mut().find(|old| old.type_ == kind) {
        Some(old) if old.status == condition.status => old.reason = condition.reason,
        Some(old) => *old = condition,
        None => conditions.push(condition),
    }
}

fn container(uid: &str, spec: &Container, containers: &Containers, old: Option<&ContainerStatus>) -> ContainerStatus {
    let old_start = old.and_then(|old| old.state.as_ref()?.running.as_ref()?.started_at.clone());
    let last_state = match old {
        Some(old) if old.restart_count < containers.restarts => {
            Some(exited(KILLED, old_start.clone(), &containers.started_at))
        }
        old => old.and_then(|old| old.last_state.clone()),
    };
    let started_at = Some(containers.started_at.clone());
    let state = match &containers.state {
        State::Exited { code, at } => exited(*code, old_start.or(started_at), at),
        State::Waiting => {
            let waiting = ContainerStateWaiting { reason: Some("ErrImageNeverPull".into()), message: None };
            ContainerState { waiting: Some(waiting), ..Default::default() }
        }
        State::Running { .. } => {
            ContainerState { running: Some(ContainerStateRunning { started_at }), ..Default::default() }
        }
    };
    let image = spec.image.clone().unwrap_or_default();
    ContainerStatus {
        name: spec.name.clone(),
        container_id: Some(format!("sandbox://{uid}-{}-{}", spec.name, containers.restarts)),
        image_id: format!("sandbox://{image}"),
        image,
        ready: matches!(containers.state, State::Running { ready: true }),
        started: Some(state.running.is_some()),
        restart_count: containers.restarts,
        state: Some(state),
        last_state: Some(last_state.unwrap_or_default()),
        ..Default::default()
    }
}

fn exited(exit_code: i32, started_at: Option<Time>, at: &Time) -> ContainerState {
    let reason = Some(if exit_code == 0 { "Completed" } else { "Error" }.into());
    let finished_at = Some(at.clone());
    let terminated = ContainerStateTerminated { exit_code, reason, started_at, finished_at, ..Default::default() };
    ContainerState { terminated: Some(terminated), ..Default::default() }
}

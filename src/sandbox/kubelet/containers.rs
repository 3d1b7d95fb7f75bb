//! The life of one pod's containers, which start and stop together, as the pod's annotations script it.

use super::now;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use std::time::{Duration, Instant};

const START: &str = "sandbox.lifeboat.dev/start-seconds";
const STOP: &str = "sandbox.lifeboat.dev/stop-seconds";
const RUN: &str = "sandbox.lifeboat.dev/run-seconds";
const UNREADY_ON: &str = "sandbox.lifeboat.dev/unready-on";
const PLACEHOLDER: &str = "lifeboat-placeholder";

/// Exit codes after SIGKILL and SIGTERM.
pub const KILLED: i32 = 137;
const TERMINATED: i32 = 143;

pub struct Containers {
    pub state: State,
    pub restarts: i32,
    pub started_at: Time,
    started: Instant,
    terminating_since: Option<Instant>,
}

pub enum State {
    /// An image is absent and may not be pulled.
    Waiting,
    Running {
        ready: bool,
    },
    Exited {
        code: i32,
        at: Time,
    },
}

impl Containers {
    /// Takes on a pod that this kubelet has not seen. One that already has containers lost them in a reboot.
    pub fn admit(pod: &Pod) -> Self {
        let before = reported(pod);
        let restartable = pod.spec.as_ref().is_some_and(|spec| spec.restart_policy.as_deref() != Some("Never"));
        let runs = !has_finished(pod) && pod.metadata.deletion_timestamp.is_none() && (before.is_none() || restartable);
        let waits = lacks_image(pod) && !has_finished(pod);
        let runs = runs && !waits;
        Self {
            state: match (waits, runs) {
                (true, _) => State::Waiting,
                (_, true) => State::Running { ready: false },
                _ => State::Exited { code: KILLED, at: now() },
            },
            restarts: before.map_or(0, |before| before.restart_count + i32::from(runs)),
            started_at: now(),
            started: Instant::now(),
            terminating_since: None,
        }
    }

    /// Catches up with the pod and the clock, and returns when the clock will next matter.
    pub fn step(&mut self, pod: &Pod, member: &str) -> Option<Instant> {
        if matches!(self.state, State::Waiting) && pod.metadata.deletion_timestamp.is_some() {
            self.state = State::Exited { code: KILLED, at: now() };
        }
        let State::Running { ready } = &mut self.state else { return None };
        let clock = Instant::now();
        let mut ready_at = None;
        let (exit_at, code) = if pod.metadata.deletion_timestamp.is_some() {
            let grace = pod.metadata.deletion_grace_period_seconds.unwrap_or(0);
            let delay = seconds(pod, STOP).unwrap_or_default().min(Duration::from_secs(grace.unsigned_abs()));
            (self.terminating_since.get_or_insert(clock).checked_add(delay), TERMINATED)
        } else {
            // After a restart, Ready must be seen to go False, and turn True in a later second than it last did.
            let announced = self.restarts == reported(pod).map_or(0, |status| status.restart_count);
            let least = Duration::from_secs((self.restarts > 0).into());
            ready_at = self.started.checked_add(seconds(pod, START).unwrap_or_default().max(least));
            *ready = announced && (*ready || ready_at.is_some_and(|at| at <= clock));
            (seconds(pod, RUN).and_then(|run| self.started.checked_add(run)), 0)
        };
        let mut unready_on = pod.annotations().get(UNREADY_ON).into_iter().flat_map(|list| list.split(','));
        *ready &= !unready_on.any(|name| [member, "*"].contains(&name.trim()));

        if exit_at.is_some_and(|at| at <= clock) {
            self.state = State::Exited { code, at: now() };
            return None;
        }
        [ready_at, exit_at].into_iter().flatten().filter(|at| *at > clock).min()
    }
}

pub fn has_finished(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
}

fn lacks_image(pod: &Pod) -> bool {
    pod.spec.iter().flat_map(|spec| &spec.containers).any(|container| {
        let untagged = container.image.as_deref().and_then(|image| image.split([':', '@']).next());
        untagged == Some(PLACEHOLDER) && container.image_pull_policy.as_deref() == Some("Never")
    })
}

fn reported(pod: &Pod) -> Option<&ContainerStatus> {
    pod.status.as_ref()?.container_statuses.as_ref()?.first()
}

fn seconds(pod: &Pod, annotation: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(pod.annotations().get(annotation)?.parse().ok()?).ok()
}

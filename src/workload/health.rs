//! How far a workload has come, from its status.

mod gateway;

use super::{dependencies::items, kind};
use crate::api::{Report, Scale};
use serde_json::Value;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    /// A Deployment, StatefulSet or DaemonSet, or a custom kind with a count.
    Pods {
        wanted: i32,
        available: i32,
        /// Pods that are ready, which may be before they count as available.
        ready: i32,
        /// Its controller has seen this generation.
        current: bool,
        /// No pod of an old template is left. A stuck rollout can have every replica available without this.
        updated: bool,
        /// Pods of an old template still run.
        mixed: bool,
    },
    Job {
        ready: i32,
        suspended: bool,
        /// Whether it succeeded, once it has finished.
        succeeded: Option<bool>,
    },
    /// Any other kind: ready once applied, unless its standard conditions say otherwise.
    Plain { unready: bool },
    /// Not ready, for a `cause` that does not justify an application failover.
    Pending { cause: Arc<str> },
}

fn number(value: &Value) -> Option<i32> {
    value.as_i64()?.try_into().ok()
}

fn has_condition(status: &Value, type_: &str, value: &str) -> bool {
    items(&status["conditions"]).any(|condition| condition["type"] == type_ && condition["status"] == value)
}

/// A CRD's path, such as `.spec.replicas`, as a JSON pointer.
pub(super) fn pointer(path: &str) -> String {
    path.replace('.', "/")
}

/// How much an object of a custom kind says about itself.
pub(super) fn report(status: &Value) -> Option<Report> {
    if ["Ready", "Available"].iter().any(|type_| has_condition(status, type_, "True")) {
        return Some(Report::ReadyCondition);
    }
    status.as_object().is_some_and(|fields| !fields.is_empty()).then_some(Report::Status)
}

/// Whether an Argo Rollout's stable pods are of an older template. The counts do not show this while both
/// ReplicaSets are at full size, as before a blue-green promotion or just after an abort.
fn is_rollout_unpromoted(status: &Value) -> bool {
    let hashes = status["stableRS"].as_str().zip(status["currentPodHash"].as_str());
    status["abort"] == true || hashes.is_some_and(|(stable, current)| stable != current)
}

impl Progress {
    pub fn unborn(wanted: i32) -> Self {
        Self::Pods { wanted, available: 0, ready: 0, current: true, updated: true, mixed: false }
    }

    /// For a custom kind. A health rule's `verdict` takes the place of its conditions.
    pub(super) fn from_custom_object(kind: &str, object: &Value, scale: Option<&Scale>, verdict: Option<bool>) -> Self {
        if verdict.is_none()
            && let Some(cause) = gateway::find_unready_cause(kind, object)
        {
            return Self::Pending { cause: cause.into() };
        }
        let status = &object["status"];
        // Argo Rollouts omits a count that is zero. Another kind may never report that count at all.
        let is_rollout = kind == kind::ARGO_ROLLOUT;
        let get_count = |field: &str| number(&status[field]).or(is_rollout.then_some(0));
        let is_unpromoted = is_rollout && is_rollout_unpromoted(status);
        // Argo Rollouts writes it as a string.
        let seen =
            status["observedGeneration"].as_i64().or_else(|| status["observedGeneration"].as_str()?.parse().ok());
        let current = seen.is_none() || seen >= object["metadata"]["generation"].as_i64();
        let doubts = |type_| has_condition(status, type_, "False") || has_condition(status, type_, "Unknown");
        let healthy =
            verdict.unwrap_or(!(doubts("Ready") || doubts("Available") || has_condition(status, "Stalled", "True")));
        let at = |path: &str| number(object.pointer(&pointer(path))?);
        let Some((scale, wanted)) = scale.and_then(|scale| Some((scale, at(&scale.spec_replicas_path)?))) else {
            let unready = !(healthy && current);
            if is_rollout && !unready && verdict.is_none() {
                if get_count("availableReplicas") < at(".spec.replicas").or(Some(1)) {
                    return Self::Pending { cause: "has too few replicas available".into() };
                }
                if is_unpromoted || get_count("updatedReplicas") < get_count("replicas") {
                    return Self::Pending { cause: "is still rolling out".into() };
                }
            }
            return Self::Plain { unready };
        };
        let all = at(&scale.status_replicas_path).unwrap_or(0);
        let counted = get_count("availableReplicas").or(get_count("readyReplicas"));
        let mixed = get_count("updatedReplicas").is_some_and(|updated| updated < all) || (is_unpromoted && all > 0);
        let available = if healthy { counted.unwrap_or(all) } else { counted.unwrap_or(0).min(wanted - 1).max(0) };
        // Nothing says for certain that it has no ready pod, so it never counts as idle.
        Self::Pods { wanted, available, ready: available.max(1), current, updated: !mixed, mixed }
    }

    pub(super) fn of(kind: &str, generation: i64, spec: &Value, status: &Value) -> Self {
        let number = |value: &Value| number(value).unwrap_or(0);
        let count = |field: &str| number(&status[field]);
        let current = status["observedGeneration"].as_i64().is_some_and(|seen| seen >= generation);
        // With OnDelete, or below a partition, old pods stay on purpose.
        let on_delete = spec["updateStrategy"]["type"] == "OnDelete";
        let partition = number(&spec["updateStrategy"]["rollingUpdate"]["partition"]);
        match kind {
            kind::DEPLOYMENT | kind::STATEFUL_SET => {
                let wanted = number(&spec["replicas"]);
                let updated = on_delete || count("updatedReplicas") >= wanted.max(count("replicas")) - partition;
                Self::Pods {
                    wanted,
                    available: count("availableReplicas"),
                    ready: count("readyReplicas"),
                    current,
                    updated,
                    mixed: !updated && count("updatedReplicas") < count("replicas"),
                }
            }
            kind::DAEMON_SET => {
                let wanted = count("desiredNumberScheduled");
                let updated = on_delete || count("updatedNumberScheduled") >= wanted;
                Self::Pods {
                    wanted,
                    available: count("numberAvailable"),
                    ready: count("numberReady"),
                    current,
                    updated,
                    mixed: !updated && count("updatedNumberScheduled") < count("currentNumberScheduled"),
                }
            }
            kind::JOB => Self::Job {
                ready: count("ready"),
                suspended: spec["suspend"] == true,
                // The last two fix the outcome. `Complete` or `Failed` follows only after every pod has terminated.
                succeeded: [
                    ("Complete", true),
                    ("Failed", false),
                    ("SuccessCriteriaMet", true),
                    ("FailureTarget", false),
                ]
                .into_iter()
                .find_map(|(type_, succeeded)| has_condition(status, type_, "True").then_some(succeeded)),
            },
            _ => Self::Plain { unready: false },
        }
    }

    /// Why it is not ready. The text stays the same until the first pod is available, which saves status writes.
    pub fn shortfall(&self) -> Option<String> {
        match *self {
            Self::Pods { wanted, available, .. } if available < wanted => {
                Some(format!("has {available} of {wanted} replicas available"))
            }
            Self::Pods { current: false, .. } => Some("has not been seen by its controller yet".into()),
            Self::Pods { updated: false, .. } => Some("is still rolling out".into()),
            Self::Job { succeeded: Some(false), .. } => Some("has failed".into()),
            Self::Job { succeeded: None, suspended: false, ready: 0 } => Some("has no ready pod".into()),
            Self::Plain { unready: true } => Some("reports that it is not ready".into()),
            Self::Pending { ref cause } => Some(cause.to_string()),
            _ => None,
        }
    }

    /// Whether another member might do better. It would not with a finished Job, which is not run again, or with
    /// a stuck rollout, where a move would trade old pods that serve for new ones that do not.
    pub fn is_failing(&self) -> bool {
        match *self {
            Self::Pods { wanted, available, mixed, .. } => available < wanted && (available == 0 || !mixed),
            Self::Job { succeeded: Some(_), .. } | Self::Pending { .. } => false,
            _ => self.shortfall().is_some(),
        }
    }

    /// The same, judged against another count.
    pub fn needing(mut self, count: Option<i32>) -> Self {
        if let (Self::Pods { wanted, .. }, Some(count)) = (&mut self, count) {
            *wanted = count;
        }
        self
    }

    pub fn wanted(&self) -> Option<i32> {
        match *self {
            Self::Pods { wanted, .. } => Some(wanted),
            _ => None,
        }
    }

    pub fn available(&self) -> i32 {
        match *self {
            Self::Pods { available, .. } => available,
            Self::Job { ready, .. } => ready,
            Self::Plain { .. } | Self::Pending { .. } => 0,
        }
    }

    pub fn is_current(&self) -> bool {
        !matches!(self, Self::Pods { current: false, .. })
    }

    /// Whether it is known to have no ready pod.
    pub fn is_idle(&self) -> bool {
        matches!(self, Self::Pods { ready: 0, .. } | Self::Job { ready: 0, .. })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn shortfall(kind: &str, spec: Value, status: Value) -> Option<String> {
        Progress::of(kind, 2, &spec, &status).shortfall()
    }

    #[test]
    fn a_stuck_rollout_is_not_ready_although_every_replica_is_available() {
        let status = |all, updated| json!({"observedGeneration": 2, "replicas": all, "updatedReplicas": updated, "availableReplicas": 1});
        assert_eq!(shortfall(kind::DEPLOYMENT, json!({"replicas": 1}), status(2, 1)).unwrap(), "is still rolling out");
        assert_eq!(shortfall(kind::DEPLOYMENT, json!({"replicas": 1}), status(1, 1)), None);
    }

    #[test]
    fn the_status_of_an_older_generation_does_not_count() {
        let status = json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1});
        assert!(shortfall(kind::DEPLOYMENT, json!({"replicas": 1}), status).is_some());
    }

    #[test]
    fn a_partitioned_rollout_is_ready_at_its_partition() {
        let spec = json!({"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": 2}}});
        let status = |updated| json!({"observedGeneration": 2, "replicas": 3, "updatedReplicas": updated, "availableReplicas": 3});
        assert_eq!(shortfall(kind::STATEFUL_SET, spec.clone(), status(1)), None);
        assert!(shortfall(kind::STATEFUL_SET, spec, status(0)).is_some());
    }

    #[test]
    fn a_daemon_set_that_lacks_pods_is_failing_and_one_that_rolls_is_not() {
        let is_failing = |scheduled| {
            let status = json!({
                "observedGeneration": 2, "desiredNumberScheduled": 3, "currentNumberScheduled": scheduled,
                "updatedNumberScheduled": 1, "numberAvailable": 1, "numberReady": 1,
            });
            Progress::of(kind::DAEMON_SET, 2, &json!({}), &status).is_failing()
        };
        assert_eq!([1, 3].map(is_failing), [true, false]);
    }

    fn get_custom_progress(kind: &str, is_scalable: bool, status: Value) -> Progress {
        let scale =
            Scale { spec_replicas_path: ".spec.replicas".into(), status_replicas_path: ".status.replicas".into() };
        let object = json!({"metadata": {"generation": 2}, "spec": {"replicas": 2}, "status": status});
        Progress::from_custom_object(kind, &object, is_scalable.then_some(&scale), None)
    }

    #[test]
    fn an_omitted_count_is_zero_only_for_a_kind_that_reports_it() {
        for (status, is_ready) in [
            (json!({"replicas": 2, "updatedReplicas": 2, "readyReplicas": 2, "availableReplicas": 2}), true),
            (json!({"replicas": 2, "readyReplicas": 2, "availableReplicas": 2}), false),
            (json!({"replicas": 2, "updatedReplicas": 2, "readyReplicas": 2}), false),
            (json!({"replicas": 2, "updatedReplicas": 2}), false),
            (json!({"replicas": 2}), false),
        ] {
            for is_scalable in [true, false] {
                let get_shortfall = |kind| get_custom_progress(kind, is_scalable, status.clone()).shortfall();
                assert_eq!(get_shortfall(kind::ARGO_ROLLOUT).is_none(), is_ready, "{status}");
                assert_eq!(get_shortfall("Cache.example.com"), None, "{status}");
            }
        }
    }

    #[test]
    fn an_unpromoted_rollout_is_neither_ready_nor_failing() {
        for mut status in [json!({"abort": true}), json!({"stableRS": "old", "currentPodHash": "new"})] {
            ["replicas", "updatedReplicas", "availableReplicas"].into_iter().for_each(|field| status[field] = 2.into());
            for is_scalable in [true, false] {
                let progress = get_custom_progress(kind::ARGO_ROLLOUT, is_scalable, status.clone());
                assert_eq!(progress.shortfall().as_deref(), Some("is still rolling out"));
                assert!(!progress.is_failing());
            }
        }
    }

    #[test]
    fn a_failed_job_is_not_ready() {
        let ended = |type_| json!({"conditions": [{"type": type_, "status": "True"}]});
        assert_eq!(shortfall(kind::JOB, json!({}), ended("Failed")).unwrap(), "has failed");
        assert_eq!(shortfall(kind::JOB, json!({}), ended("Complete")), None);
        assert_eq!(shortfall(kind::JOB, json!({}), ended("FailureTarget")).unwrap(), "has failed");
        assert_eq!(shortfall(kind::JOB, json!({}), ended("SuccessCriteriaMet")), None);
    }
}

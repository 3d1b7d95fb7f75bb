//! The scheduling state of a CronJob on a member.

use super::{Manifest, dependencies::items, node::time};
use crate::api::{Time, marks};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub struct CronState {
    pub suspended: bool,
    /// It carries the annotation [`marks::SUSPENDED`]: Lifeboat suspended it, not its author.
    pub handed_over: bool,
    pub allows_concurrent_runs: bool,
    /// The name of a Job that has not finished.
    pub active_job: Option<String>,
    pub last_schedule_time: Option<Time>,
}

impl CronState {
    pub(super) fn parse(annotations: &Value, spec: &Value, status: &Value) -> Self {
        Self {
            suspended: spec["suspend"] == true,
            handed_over: annotations[marks::SUSPENDED].is_string(),
            allows_concurrent_runs: spec["concurrencyPolicy"].as_str().is_none_or(|policy| policy == "Allow"),
            active_job: items(&status["active"]).find_map(|job| job["name"].as_str()).map(String::from),
            last_schedule_time: time(&status["lastScheduleTime"]),
        }
    }
}

impl Manifest {
    pub fn is_suspended(&self) -> bool {
        self.tree()["spec"]["suspend"] == true
    }

    /// This Job, set to replace a pod only once that pod has terminated.
    pub fn with_delayed_pod_replacement(&self) -> Self {
        let mut object = self.tree();
        object["spec"]["podReplacementPolicy"] = "Failed".into();
        self.with_body(&object)
    }
}

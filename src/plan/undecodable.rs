//! The plan for a binding whose spec or status cannot be decoded. It changes nothing on any member.

use super::{DecodeError, HubWrite, Input, Plan, tasks::report_undecodable_tasks, teardown::plan_release};
use crate::api::Record;

pub(super) fn plan_undecodable(input: &Input, error: &DecodeError) -> Plan {
    let binding = input.binding;
    if binding.deleting {
        if !binding.has_finalizer() {
            return Plan::default();
        }
        // A release deletes nothing, and without it the deletion of the CRD or the namespace would never finish.
        if let Some(plan) = plan_release(input.memory) {
            return plan;
        }
    }
    let (stored, types) = (&binding.record, ["Scheduled", "Ready", "Protected"]);
    let conditions = error.build_conditions(&types, &stored.conditions, binding.generation, input.now);
    let mut reports = report_undecodable_tasks(input.tasks, input.now);
    if conditions != stored.conditions {
        reports.push(HubWrite::Record(Box::new(Record { conditions, ..stored.clone() })));
    }
    Plan { reports, ..Plan::default() }
}

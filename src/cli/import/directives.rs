//! The part of the spec that policies and bindings share.

use super::{failover, fields::Fields, placement, selector::Selector};
use crate::{
    api::{Directives, PurgeMode, ReplicaScheduling, SchedulePriority, SchedulingType, SuspendedClusters, Suspension},
    workload::kind,
};
use anyhow::Result;

pub fn convert(spec: &mut Fields, selectors: &[Selector]) -> Result<Directives> {
    let mut failover = failover::convert(&mut spec.child_or_empty("failover")?)?;
    let mut placement = placement::convert(&mut spec.child_or_empty("placement")?, selectors, &mut failover.cluster)?;
    if failover.purge_mode == PurgeMode::Immediately {
        // Without this Lifeboat would run one copy, where Karmada runs one on every member.
        let duplicated =
            ReplicaScheduling { replica_scheduling_type: SchedulingType::Duplicated, ..Default::default() };
        placement.replica_scheduling.get_or_insert(duplicated);
    }
    if spec.take::<String>("schedulerName")?.is_some_and(|name| name != "default-scheduler") {
        spec.notes.dropped(&spec.path_of("schedulerName"), "Lifeboat places every binding itself");
    }
    let propagate_deps = spec.or_default("propagateDeps")?;
    if propagate_deps {
        spec.changed(
            "propagateDeps",
            "it brings the pods' ConfigMaps, Secrets and ServiceAccount, but no volume claims",
        );
    }
    for selector in selectors {
        let kind = selector.qualified_kind();
        if kind::find(&kind).is_none() {
            spec.notes.changed(&selector.path, format!("members take this kind only after join --allow-kind {kind}"));
        }
    }
    Ok(Directives {
        propagate_deps,
        placement,
        failover,
        conflict_resolution: spec.take("conflictResolution")?,
        preserve_resources_on_deletion: spec.or_default("preserveResourcesOnDeletion")?,
        schedule_priority: spec.map("schedulePriority", priority)?.flatten(),
        suspension: spec.map("suspension", suspension)?.filter(|it| *it != Suspension::default()),
        ..Default::default()
    })
}

fn priority(fields: &mut Fields) -> Result<Option<SchedulePriority>> {
    if fields.take::<String>("priorityClassSource")?.is_some_and(|source| source != "KubePriorityClass") {
        fields.abandon("the only priorityClassSource is KubePriorityClass");
        return Ok(None);
    }
    let mut priority =
        SchedulePriority { priority_class_name: fields.take("priorityClassName")?, ..Default::default() };
    match priority.priority_class_name {
        Some(_) => fields.refuse("priority", "priorityClassName takes its place"),
        None => priority.priority = fields.take("priority")?,
    }
    Ok(Some(priority).filter(|it| *it != SchedulePriority::default()))
}

fn suspension(fields: &mut Fields) -> Result<Suspension> {
    let dispatching = fields.or_default("dispatching")?;
    if dispatching {
        fields.refuse("dispatchingOnClusters", "dispatching covers every member");
    }
    let members = |fields: &mut Fields| Ok(SuspendedClusters { cluster_names: fields.or_default("clusterNames")? });
    Ok(Suspension {
        dispatching,
        dispatching_on_clusters: fields.map("dispatchingOnClusters", members)?,
        scheduling: fields.or_default("scheduling")?,
    })
}

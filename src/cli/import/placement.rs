//! `spec.placement`.

use super::{
    fields::Fields,
    scheduling,
    selector::{self, Selector},
    tolerations,
};
use crate::api::{
    AffinityGroup, ClusterAffinity, ClusterFailover, FieldSelector, OverflowAffinity, Placement, SchedulingType,
    SpreadConstraint,
};
use anyhow::Result;

pub fn convert(fields: &mut Fields, selectors: &[Selector], on_failure: &mut ClusterFailover) -> Result<Placement> {
    fields.refuse("workloadAffinity", "Lifeboat has no affinity between workloads");
    let scheduling = fields.map("replicaScheduling", scheduling::convert)?;
    if scheduling.as_ref().is_some_and(scheduling::has_fixed_weights) {
        fields
            .refuse("spreadConstraints", "Karmada ignores them under static or equal weights, and Lifeboat would not");
    }
    let scheduling = scheduling.map(|it| scheduling::fit(it, selectors, fields));
    let is_divided = scheduling.as_ref().is_some_and(|it| it.replica_scheduling_type == SchedulingType::Divided);
    let placement = Placement {
        cluster_affinity: fields.map("clusterAffinity", affinity)?,
        cluster_affinities: fields.each("clusterAffinities", |fields| group(fields, is_divided))?,
        cluster_tolerations: tolerations::convert(fields, on_failure)?,
        replica_scheduling: scheduling,
        spread_constraints: fields.each("spreadConstraints", spread)?,
    };
    let has_both = placement.cluster_affinity.is_some() && !placement.cluster_affinities.is_empty();
    fields.ensure(!has_both, "set clusterAffinity or clusterAffinities, not both")?;
    Ok(placement)
}

pub fn affinity(fields: &mut Fields) -> Result<ClusterAffinity> {
    Ok(ClusterAffinity {
        cluster_names: fields.or_default("clusterNames")?,
        exclude: fields.or_default("exclude")?,
        label_selector: fields.map("labelSelector", selector::labels)?,
        field_selector: fields.map("fieldSelector", field_selector)?,
    })
}

fn field_selector(fields: &mut Fields) -> Result<FieldSelector> {
    let match_expressions = selector::tests(fields)?;
    let known = match_expressions.iter().all(|test| ["provider", "region", "zone"].contains(&test.key.as_str()));
    fields.ensure(known, "a field is provider, region or zone")?;
    Ok(FieldSelector { match_expressions })
}

fn group(fields: &mut Fields, is_divided: bool) -> Result<AffinityGroup> {
    if !is_divided {
        fields.refuse("overflowAffinities", "only Divided replicas overflow");
    }
    Ok(AffinityGroup {
        affinity_name: fields.require("affinityName")?,
        affinity: affinity(fields)?,
        overflow_affinities: fields.each("overflowAffinities", |fields| {
            Ok(OverflowAffinity { affinity_name: fields.require("affinityName")?, affinity: affinity(fields)? })
        })?,
    })
}

fn spread(fields: &mut Fields) -> Result<SpreadConstraint> {
    let constraint = SpreadConstraint {
        spread_by_field: fields.take("spreadByField")?,
        spread_by_label: fields.take("spreadByLabel")?,
        // Karmada's webhook turns 0 into 1.
        min_groups: fields.take("minGroups")?.filter(|&groups| groups != 0).unwrap_or(1),
        max_groups: fields.or_default("maxGroups")?,
    };
    let has_both = constraint.spread_by_field.is_some() && constraint.spread_by_label.is_some();
    fields.ensure(!has_both, "set spreadByField or spreadByLabel, not both")?;
    let is_ordered = constraint.max_groups == 0 || constraint.max_groups >= constraint.min_groups;
    fields.ensure(is_ordered, "maxGroups is less than minGroups")?;
    if constraint.spread_by_label.is_some() || !matches!(constraint.topic(), "cluster" | "region") {
        fields.notes.changed(fields.path(), "Lifeboat enforces it, while Karmada counts only clusters and regions");
    }
    Ok(constraint)
}

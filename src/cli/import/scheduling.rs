//! `replicaScheduling`. The defaults agree, but the two systems do not divide the same kinds.

use super::{fields::Fields, placement, selector::Selector};
use crate::{
    api::{DivisionPreference, ReplicaScheduling, SchedulingType, StaticWeight, WeightPreference},
    workload::kind,
};
use anyhow::Result;

pub fn convert(fields: &mut Fields) -> Result<ReplicaScheduling> {
    Ok(ReplicaScheduling {
        replica_scheduling_type: fields.or_default("replicaSchedulingType")?,
        replica_division_preference: fields.take("replicaDivisionPreference")?,
        weight_preference: fields.map("weightPreference", weights)?,
    })
}

fn weights(fields: &mut Fields) -> Result<WeightPreference> {
    let static_weight_list = fields.each("staticWeightList", |fields| {
        let target_cluster = placement::affinity(&mut fields.child_or_empty("targetCluster")?)?;
        Ok(StaticWeight { target_cluster, weight: fields.require("weight")? })
    })?;
    Ok(WeightPreference { static_weight_list, dynamic_weight: fields.take("dynamicWeight")? })
}

/// The case in which Karmada's scheduler skips spread constraints. An empty `weightPreference` is not part of it.
pub fn has_fixed_weights(scheduling: &ReplicaScheduling) -> bool {
    let weights = scheduling.weight_preference.as_ref();
    scheduling.replica_scheduling_type == SchedulingType::Divided
        && scheduling.replica_division_preference != Some(DivisionPreference::Aggregated)
        && weights.is_none_or(|it| it.dynamic_weight.is_none() && !it.static_weight_list.is_empty())
}

/// Keeps the meaning of Divided for the selected kinds where that is possible, and says where it is not.
pub fn fit(scheduling: ReplicaScheduling, selectors: &[Selector], placement: &Fields) -> ReplicaScheduling {
    if scheduling.replica_scheduling_type == SchedulingType::Duplicated {
        return scheduling;
    }
    let kinds: Vec<_> = selectors.iter().map(Selector::qualified_kind).collect();
    if kinds.iter().all(|kind| has_no_count(kind)) {
        let how = "it becomes Duplicated, which is how Karmada places objects that have no replicas";
        placement.changed("replicaScheduling", how);
        return ReplicaScheduling { replica_scheduling_type: SchedulingType::Duplicated, ..Default::default() };
    }
    for (selector, kind) in selectors.iter().zip(&kinds) {
        let name = &selector.kind;
        let how = match kind.as_str() {
            kind::DEPLOYMENT => continue,
            kind::AUTOSCALER | kind::SCALED_OBJECT => {
                "Lifeboat refuses Divided for a workload with an autoscaler".into()
            }
            kind::STATEFUL_SET | kind::JOB => format!("a {name} is not split: it goes whole to one member"),
            kind::SERVICE | "PodDisruptionBudget.policy" => {
                format!("a {name} goes only to the members that run its workload, not to every member")
            }
            kind if has_no_count(kind) => format!(
                "Karmada puts each {name} on every member; for that, select it in a Duplicated policy of its own"
            ),
            _ => format!("a {name} is split only if it is a custom kind with a scale subresource"),
        };
        placement.changed("replicaScheduling", how);
    }
    scheduling
}

fn has_no_count(kind: &str) -> bool {
    let is_built_in = kind::find(kind).is_some() || kind::split(kind).1 == "rbac.authorization.k8s.io";
    is_built_in && !kind::is_scalable(kind) && kind != kind::JOB
}

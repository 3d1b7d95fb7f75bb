//! Karmada waits out a failed member through tolerations of its own taints. Lifeboat has `failover.cluster` for that.

use super::fields::Fields;
use crate::api::{ClusterFailover, TaintEffect, Toleration, TolerationOperator};
use anyhow::Result;

const FAILURES: [&str; 2] = ["cluster.karmada.io/not-ready", "cluster.karmada.io/unreachable"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wait {
    Seconds(i32),
    Forever,
}

pub fn convert(placement: &mut Fields, on_failure: &mut ClusterFailover) -> Result<Vec<Toleration>> {
    let (mut kept, mut waits) = (Vec::new(), [None; FAILURES.len()]);
    for mut fields in placement.children("clusterTolerations")? {
        if fields.peek("effect") == Some("PreferNoSchedule") {
            fields.abandon("no member's taint has the effect PreferNoSchedule");
            continue;
        }
        let toleration = Toleration {
            key: fields.or_default("key")?,
            operator: fields.or_default("operator")?,
            value: fields.or_default("value")?,
            effect: fields.take("effect")?,
            toleration_seconds: fields.take::<i32>("tolerationSeconds")?.map(|seconds| seconds.max(0)),
        };
        let covers_eviction = toleration.effect != Some(TaintEffect::NoSchedule)
            && (toleration.operator == TolerationOperator::Exists || toleration.value.is_empty());
        for (key, wait) in FAILURES.iter().zip(&mut waits) {
            if covers_eviction && (toleration.key.is_empty() || toleration.key == *key) {
                // The first toleration that matches a taint decides.
                wait.get_or_insert(toleration.toleration_seconds.map_or(Wait::Forever, Wait::Seconds));
            }
        }
        if toleration.key.is_empty() && toleration.operator == TolerationOperator::Equal {
            fields
                .notes
                .dropped(fields.path(), "with no key it needs the operator Exists, which would match more taints");
        } else if !FAILURES.contains(&toleration.key.as_str()) {
            kept.push(toleration);
        } else if !covers_eviction {
            fields.notes.dropped(fields.path(), "Lifeboat never places anything on a failed member");
        }
    }
    match waits.into_iter().flatten().max() {
        None => {}
        Some(Wait::Forever) => {
            on_failure.enabled = false;
            let how = "a failed member is tolerated for ever, which becomes failover.cluster.enabled: false";
            placement.changed("clusterTolerations", how);
        }
        Some(Wait::Seconds(seconds)) => {
            on_failure.toleration_seconds = seconds;
            if waits[0] != waits[1] {
                let how =
                    format!("failover.cluster.tolerationSeconds ({seconds}) serves both not-ready and unreachable");
                placement.changed("clusterTolerations", how);
            }
        }
    }
    Ok(kept)
}

//! Karmada has a purge mode and state rules for each trigger. Lifeboat has one of each for all.

use super::fields::Fields;
use crate::api::{ApplicationFailover, Failover, PurgeMode, StatePreservation, StateRule};
use anyhow::Result;
use serde::Deserialize;

#[derive(Default, Deserialize)]
enum Spelling {
    #[default]
    #[serde(alias = "Graciously")]
    Gracefully,
    #[serde(alias = "Immediately")]
    Directly,
    Never,
}

pub fn convert(fields: &mut Fields) -> Result<Failover> {
    let (mut cluster, application) = (fields.child_or_empty("cluster")?, fields.child("application")?);
    let cluster_mode = purge_mode(&mut cluster)?;
    let mut failover = Failover { purge_mode: cluster_mode, ..Default::default() };
    let mut rules = Vec::new();
    merge_rules(&mut cluster, &mut rules)?;

    if let Some(mut application) = application {
        let mode = purge_mode(&mut application)?;
        if (mode == PurgeMode::Immediately) != (cluster_mode == PurgeMode::Immediately) {
            failover.purge_mode = PurgeMode::Immediately;
            let weaker = if mode == PurgeMode::Immediately { &cluster } else { &application };
            weaker.changed(
                "purgeMode",
                "it becomes Immediately, because one mode serves all triggers and the other forbids overlap",
            );
        }
        merge_rules(&mut application, &mut rules)?;
        let own_mode =
            Some(mode).filter(|_| mode != failover.purge_mode && failover.purge_mode != PurgeMode::Immediately);
        let is_gracious = own_mode.unwrap_or(failover.purge_mode) == PurgeMode::Graciously;
        failover.application = Some(on_application(&mut application, own_mode, is_gracious)?);
    }
    failover.state_preservation = (!rules.is_empty()).then_some(StatePreservation { rules });
    Ok(failover)
}

fn purge_mode(trigger: &mut Fields) -> Result<PurgeMode> {
    Ok(match trigger.or_default("purgeMode")? {
        Spelling::Gracefully => PurgeMode::Graciously,
        Spelling::Never => PurgeMode::Never,
        Spelling::Directly => {
            let how = "the replacement waits until the old pods are gone, or their unreachable member is fenced";
            trigger.changed("purgeMode", how);
            PurgeMode::Immediately
        }
    })
}

fn on_application(
    fields: &mut Fields,
    purge_mode: Option<PurgeMode>,
    is_gracious: bool,
) -> Result<ApplicationFailover> {
    let grace_period_seconds = fields.take("gracePeriodSeconds")?;
    let mut application = ApplicationFailover { purge_mode, grace_period_seconds, ..Default::default() };
    if let Some(seconds) = fields.child_or_empty("decisionConditions")?.take("tolerationSeconds")? {
        application.decision_conditions.toleration_seconds = seconds;
    }
    if is_gracious {
        fields.changed("gracePeriodSeconds", "when it runs out, an old copy that still serves is not removed");
    }
    let ApplicationFailover { startup_seconds: startup, cooldown_seconds: cooldown, .. } = application;
    let how = format!(
        "Lifeboat adds startupSeconds ({startup}) for a new copy to become healthy, \
         and cooldownSeconds ({cooldown}) before the member is used again"
    );
    fields.notes.changed(fields.path(), how);
    Ok(application)
}

fn merge_rules(trigger: &mut Fields, rules: &mut Vec<StateRule>) -> Result<()> {
    let Some(mut state) = trigger.child("statePreservation")? else { return Ok(()) };
    for mut fields in state.children("rules")? {
        trigger.changed("statePreservation", "its rules serve every trigger");
        let rule =
            StateRule { alias_label_name: fields.require("aliasLabelName")?, json_path: fields.require("jsonPath")? };
        match rules.iter().find(|other| other.alias_label_name == rule.alias_label_name) {
            None => rules.push(rule),
            Some(other) if *other == rule => {}
            Some(other) => {
                let why = format!("another rule already fills {} from {}", other.alias_label_name, other.json_path);
                fields.notes.dropped(fields.path(), why);
            }
        }
    }
    Ok(())
}

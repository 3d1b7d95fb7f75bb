//! `lifeboat run`: the controller.

use super::kubeconfig::Flags;
use crate::{
    control::{self, Settings},
    workload::{SHORT_NOTICE, Signs},
};
use chrono::TimeDelta;
use std::{net::SocketAddr, time::Duration};

#[derive(clap::Args)]
pub struct Run {
    /// How long a member must be unreachable, or have all nodes down, before it counts as failed
    #[arg(long, default_value = "15s", value_name = "DURATION", value_parser = duration)]
    failure_threshold: Duration,
    /// Serve /metrics, /healthz and /readyz on this address, such as 0.0.0.0:8080
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Act only while holding the hub's Lease; turn it off only if no other controller can ever run
    #[arg(long, value_name = "BOOL", default_value_t = true, default_missing_value = "true")]
    #[arg(action = clap::ArgAction::Set, num_args = 0..=1, overrides_with = "leader_elect")]
    leader_elect: bool,
    /// The ID that marks this hub's copies; give the old one to a rebuilt hub [default: the one stored on the hub]
    #[arg(long, value_name = "ID", value_parser = super::hub_id)]
    hub_id: Option<String>,
    /// A login that members' kubeconfigs may run, such as 'aws eks get-token --cluster-name *'; repeatable.
    /// A program alone may be given any arguments
    #[arg(long, value_name = "COMMAND")]
    allow_exec: Vec<String>,
    /// How long before a node's scheduled death its failover begins
    #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = duration, help_heading = NODES)]
    kill_lead: Duration,
    /// Another node annotation that holds the RFC 3339 time of its death; repeatable
    #[arg(long, value_name = "KEY", value_parser = key, help_heading = NODES)]
    kill_at_annotation: Vec<String>,
    /// Another taint that announces a node's death, and how much notice it gives (30s by default); repeatable
    #[arg(long, value_name = "KEY[=DURATION]", value_parser = deadline_taint, help_heading = NODES)]
    deadline_taint: Vec<(String, TimeDelta)>,
    /// Another taint that says a node is dying now; repeatable
    #[arg(long, value_name = "KEY", value_parser = key, help_heading = NODES)]
    dying_taint: Vec<String>,
    /// Another node condition whose message is an Azure scheduled event; repeatable
    #[arg(long, value_name = "TYPE", value_parser = key, help_heading = NODES)]
    event_condition: Vec<String>,
}

const NODES: &str = "Dying nodes";

fn key(text: &str) -> Result<String, String> {
    let valid =
        (1..=317).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    valid.then(|| text.into()).ok_or("use only letters, digits, '-', '_', '.' and '/'".into())
}

fn deadline_taint(text: &str) -> Result<(String, TimeDelta), String> {
    let Some((name, notice)) = text.split_once('=') else { return Ok((key(text)?, SHORT_NOTICE)) };
    Ok((key(name)?, TimeDelta::from_std(duration(notice)?).map_err(|error| error.to_string())?))
}

fn duration(text: &str) -> Result<Duration, String> {
    let length = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let range = Duration::from_secs(1)..=Duration::from_secs(24 * 3600);
    range.contains(&length).then_some(length).ok_or("it must be from 1s to 24h".into())
}

impl Run {
    pub async fn execute(self, flags: &Flags) -> anyhow::Result<()> {
        let hub = flags.hub().await?;
        let hub_id = hub.identity(self.hub_id.as_deref()).await?;
        tracing::info!(hub_id, version = env!("CARGO_PKG_VERSION"), "starting");
        let mut signs = Signs::default();
        signs.time_annotations.extend(self.kill_at_annotation);
        signs.deadline_taints.extend(self.deadline_taint);
        signs.dying_taints.extend(self.dying_taint);
        signs.event_conditions.extend(self.event_condition);
        let Self { failure_threshold, listen, allow_exec: allowed_commands, kill_lead, leader_elect, .. } = self;
        let settings = Settings {
            hub_id,
            failure_threshold,
            allowed_commands,
            leader_elect,
            listen,
            kill_lead,
            signs: signs.into(),
        };
        let mut signal = Ok(());
        control::run(hub, settings, async { signal = super::interrupted().await }).await?;
        Ok(signal?)
    }
}

//! `lifeboat simulate`: what a failure would move, and what it would strand.

use super::{
    Exit,
    forecast::{Forecast, read_fleet},
    format::Output,
    kubeconfig::Flags,
    names,
    page::Length,
    reach::Logins,
};
use crate::plan::{Registration, forecast::Premise};
use anyhow::{Result, ensure};
use std::collections::BTreeSet;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("failure").required(true).multiple(true))]
#[command(after_help = "\
Examples:
  lifeboat simulate --fail east
  lifeboat simulate --fail-zone eu-west-1a --fenced -o json

Exits with 3 if a binding would be stranded, lack room or wait for a fence.")]
pub struct Simulate {
    /// A member that fails; repeatable
    #[arg(long, group = "failure", value_name = "MEMBER", value_delimiter = ',', value_parser = names::object)]
    fail: Vec<String>,
    /// Every member with this spec.zone fails; repeatable
    #[arg(long, group = "failure", value_name = "ZONE", value_delimiter = ',')]
    fail_zone: Vec<String>,
    /// Suppose that they are fenced too
    #[arg(long)]
    fenced: bool,
    #[command(flatten)]
    length: Length,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    logins: Logins,
}

impl Simulate {
    pub async fn execute(self, flags: &Flags) -> Result<Exit> {
        let hub = flags.open_hub().await?;
        let roster = hub.roster().await?;
        let mut members = BTreeSet::new();
        for name in &self.fail {
            members.insert(names::member(&roster, name)?.name.clone());
        }
        let all = || roster.members.items.values();
        let zones: BTreeSet<_> = all().filter_map(|member| member.spec.field("zone")).collect();
        for zone in &self.fail_zone {
            ensure!(
                zones.contains(zone.as_str()),
                "no member is in the zone {zone:?}; {}",
                names::some_of(&zones)
                    .map_or("set spec.zone on each MemberCluster".into(), |it| format!("the zones are {it}"))
            );
            let is_in = |member: &&Registration| member.spec.field("zone") == Some(zone);
            members.extend(all().filter(is_in).map(|member| member.name.clone()));
        }
        let premise = Premise::Failure { members, fenced: self.fenced };
        Forecast::make(read_fleet(hub, &self.logins).await?, &premise, flags.namespace())?
            .print(&self.output, self.length.rows())
    }
}

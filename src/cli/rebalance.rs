//! `lifeboat rebalance`: places bindings again as if for the first time.

use super::{
    Exit,
    forecast::{Forecast, read_fleet},
    format::Output,
    kubeconfig::Flags,
    names::{self, Address},
    page::{ROWS, count},
    reach::Logins,
    terminal::tell,
    wait::{Patience, WIDTH, Wait, stages},
};
use crate::{
    api::{Id, Time, Version},
    hub::{Hub, Query},
    plan::{
        Binding,
        departure::{self, Stage},
        forecast::Premise,
    },
};
use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use std::collections::{BTreeMap, BTreeSet};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).multiple(true))]
#[command(after_help = "\
Examples:
  lifeboat rebalance web -n shop
  lifeboat rebalance --all -n shop
  lifeboat rebalance -A --dry-run

Exits with 3 if some binding cannot be placed again, and with 4 if the time is up first.")]
pub struct Rebalance {
    /// NAME, NAMESPACE/NAME, or /NAME for a ClusterResourceBinding
    #[arg(group = "which", value_name = "BINDING", conflicts_with_all = ["all", "all_namespaces"])]
    bindings: Vec<Address>,
    /// Every binding of the namespace
    #[arg(long, group = "which")]
    all: bool,
    /// Every binding of the hub
    #[arg(long, short = 'A', group = "which")]
    all_namespaces: bool,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    logins: Logins,
}

impl Rebalance {
    pub async fn execute(self, flags: &Flags) -> Result<Exit> {
        let (hub, home, now) = (flags.open_hub().await?, flags.home().await?, super::now());
        let named: BTreeSet<_> = self.bindings.iter().map(|address| address.id(&home)).collect();
        let first = named.first().map_or(&*home, |id| &id.namespace);
        let is_local = !self.all_namespaces && named.iter().all(|id| *id.namespace == *first);
        let query = Query::present(is_local.then_some(first));

        if self.patience.dry_run {
            let fleet = read_fleet(hub, &self.logins).await?;
            let premise = Premise::Rebalance(choose(fleet.bindings(), &query, &named)?);
            return Forecast::make(fleet, &premise, None)?.print(&self.output, ROWS);
        }
        let mut follower = hub.follow(&query).await?;
        let requests = choose(follower.view.bindings(), &query, &named)?.into_iter().map(|id| (id, Some(now), None));
        let asked = reschedule(&hub, requests).await?;
        tell(format!("asked for a new placement of {}", count(asked.len(), "binding")));
        if self.patience.no_wait {
            return Ok(Exit::Done);
        }
        let mut wait = Wait::new(&self.patience, asked.keys().cloned())?;
        let tally = loop {
            let stages = stages(&follower.view, |binding, tasks| {
                asked.get(&binding.id).map_or(Stage::Done, |it| departure::rebalance(binding, *it, tasks))
            });
            if let Some(tally) = wait.turn(stages, &mut follower).await {
                break tally;
            }
        };
        // A request that stood would keep the binding Blocked, and fire by surprise much later.
        let is_ours = |binding: &&Binding| binding.application.reschedule_triggered_at == Some(now);
        let refused = follower.view.bindings().filter(is_ours).filter(|binding| departure::is_refused(binding));
        let withdrawn =
            reschedule(&hub, refused.map(|it| (it.id.clone(), it.record.rescheduled_at, Some(&it.version)))).await?;
        if !withdrawn.is_empty() {
            tell(format!("withdrew the request from {} that cannot follow it", count(withdrawn.len(), "binding")));
        }
        tally.print(&self.output, "got a new placement")
    }
}

/// With no names, all that the query covers.
fn choose<'a>(all: impl Iterator<Item = &'a Binding>, query: &Query, named: &BTreeSet<Id>) -> Result<BTreeSet<Id>> {
    let covered = all.filter(|it| query.namespace.as_deref().is_none_or(|namespace| *it.id.namespace == *namespace));
    let covered: BTreeMap<_, _> = covered.map(|binding| (&binding.id, binding)).collect();
    if let Some(id) = named.iter().find(|id| !covered.contains_key(id)) {
        return Err(names::no_binding(covered.into_values(), id));
    }
    let chosen = covered.into_values().filter(|it| !it.deleting && (named.is_empty() || named.contains(&it.id)));
    Ok(chosen.map(|binding| binding.id.clone()).collect())
}

/// Returns the generation that each edit made.
async fn reschedule(
    hub: &Hub,
    edits: impl Iterator<Item = (Id, Option<Time>, Option<&Version>)>,
) -> Result<BTreeMap<Id, i64>> {
    let writes = stream::iter(edits).map(|(id, at, only)| async move {
        anyhow::Ok(hub.reschedule(&id, at, only).await?.map(|binding| (id, binding.generation)))
    });
    let written: Vec<_> = writes.buffer_unordered(WIDTH).try_collect().await?;
    Ok(written.into_iter().flatten().collect())
}

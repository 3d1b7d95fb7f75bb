//! What the planner would do, for `simulate` and each `--dry-run`.

use super::{
    Exit,
    format::Output,
    names::{label, some_of},
    page::{Page, count, span},
    reach::{self, Logins},
};
use crate::{
    control::{self, Engine},
    hub::Hub,
    plan::forecast::{Fate, Premise, Prospect},
};
use anyhow::{Context, Result, anyhow, bail};
use serde::Serialize;
use std::{collections::BTreeMap, time::Duration};

/// Longer than any one list may take to fail.
const READING: Duration = Duration::from_secs(120);

#[derive(Serialize)]
pub struct Forecast {
    premise: String,
    counts: BTreeMap<Fate, usize>,
    /// The worst first.
    bindings: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    binding: String,
    #[serde(flatten)]
    prospect: Prospect,
}

pub async fn read_fleet(hub: Hub, logins: &Logins) -> Result<Engine> {
    hub.probe_all().await?;
    let hub_id = hub.stored_identity().await.map_err(|error| anyhow!("{error:#}; {NEEDS}"))?;
    let hub_id = hub_id.context("the hub has no ID yet: run `lifeboat join` or `lifeboat run` first")?;
    let reading = control::observe(hub, hub_id, reach::PATIENCE, logins.allow_exec.clone());
    let engine = tokio::time::timeout(READING, reading).await;
    engine.map_err(|_| anyhow!("the fleet could not be read in time: see `lifeboat check`"))?
}

impl Forecast {
    /// Every binding is planned, since they share the room. Only those of `namespace` are reported.
    pub fn make(engine: Engine, premise: &Premise, namespace: Option<&str>) -> Result<Self> {
        if let Some((name, why)) = engine.unseen_members(premise).first() {
            bail!("cannot read {name} from here, so the answer would be wrong: {why}; {NEEDS}");
        }
        let mut prospects = engine.what_if(premise);
        prospects.retain(|it| namespace.is_none_or(|namespace| *it.id.namespace == *namespace));
        prospects.sort_by(|a, b| (a.fate, &a.id).cmp(&(b.fate, &b.id)));
        let mut counts = BTreeMap::new();
        prospects.iter().for_each(|prospect| *counts.entry(prospect.fate).or_default() += 1);
        let bindings = prospects.into_iter().map(|prospect| Entry { binding: label(&prospect.id), prospect }).collect();
        Ok(Self { premise: describe(premise), counts, bindings })
    }

    pub fn print(&self, output: &Output, rows: usize) -> Result<Exit> {
        output.print(self, |forecast, page| forecast.lay_out(page, rows))?;
        Ok(Exit::unless(self.counts.keys().any(|fate| fate.needs_attention())))
    }

    fn lay_out(&self, page: &mut Page, rows: usize) {
        let counts = self.counts.iter().map(|(fate, number)| format!("{number} {fate:?}"));
        let counts = some_of(counts).unwrap_or("no binding would move".into());
        page.heading(&format!("If {}: {counts}", self.premise));
        let shares = |shares: &BTreeMap<String, i32>| {
            some_of(shares.iter().map(|(member, share)| format!("{member}:{share}"))).unwrap_or("-".into())
        };
        let row = |Entry { binding, prospect }: &Entry| {
            let delay = (prospect.delay_seconds > 0).then(|| format!("after {}", span(prospect.delay_seconds)));
            let why = Some(prospect.why.clone()).filter(|why| !why.is_empty());
            let note = delay.into_iter().chain(why).collect::<Vec<_>>().join("; ");
            [binding.clone(), format!("{:?}", prospect.fate), shares(&prospect.before), shares(&prospect.after), note]
        };
        page.table(["BINDING", "FATE", "NOW", "THEN", "NOTE"], self.bindings.iter().map(row), rows);
    }
}

const NEEDS: &str = "a forecast needs to read what the controller reads, its Secrets too, and a route to each member";

fn describe(premise: &Premise) -> String {
    match premise {
        Premise::Failure { members, fenced } => {
            let verb = match (fenced, members.len()) {
                (false, _) => "failed",
                (true, 1) => "failed and was fenced",
                (true, _) => "failed and were fenced",
            };
            format!("{} {verb}", some_of(members).unwrap_or_default())
        }
        Premise::Drain(member) => format!("{member} were drained"),
        Premise::Rebalance(bindings) => format!("{} were rebalanced", count(bindings.len(), "binding")),
    }
}

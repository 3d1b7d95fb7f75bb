//! `lifeboat drain` and `undrain`. A taint moves most bindings, and a task moves each of the others.

use super::{
    Exit,
    forecast::{Forecast, read_fleet},
    format::Output,
    kubeconfig::Flags,
    names,
    page::{ROWS, count},
    reach::Logins,
    terminal::tell,
    wait::{Patience, WIDTH, Wait, stages},
};
use crate::{
    api::{Id, marks},
    hub::{Hub, Query, View},
    plan::{
        departure::{self, Stage},
        forecast::Premise,
    },
};
use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use std::collections::BTreeMap;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  lifeboat drain east --dry-run
  lifeboat drain east --timeout 30m

It is safe to interrupt and to repeat. Exits with 0 once the member holds no copy, \
with 3 if some cannot leave, and with 4 if the time is up first.")]
pub struct Drain {
    /// The member to empty
    #[arg(value_parser = names::object)]
    member: String,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    logins: Logins,
}

impl Drain {
    pub async fn execute(self, flags: &Flags) -> Result<Exit> {
        let (hub, name) = (flags.open_hub().await?, &self.member);
        names::member(&hub.roster().await?, name)?;
        if self.patience.dry_run {
            let forecast = Forecast::make(read_fleet(hub, &self.logins).await?, &Premise::Drain(name.clone()), None)?;
            return forecast.print(&self.output, ROWS);
        }
        // Read first, so that a user who could not follow the drain does not start one.
        let mut follower = hub.follow(&Query::leaving(name)).await?;
        let tainted = hub.mark(name, &departure::taint(marks::DRAIN), true).await?;
        let tainted = tainted.with_context(|| format!("{name} was unjoined just now"))?;
        tell(format!("{name} has the taint {}; `lifeboat undrain {name}` removes it", marks::DRAIN));

        let (mut wait, mut asked) = (Wait::new(&self.patience, [])?, BTreeMap::<Id, String>::new());
        loop {
            let view = &follower.view;
            let member = view.member(name).with_context(|| format!("{name} was unjoined during the drain"))?;
            let member = if member.version.revision < tainted.version.revision { &tainted } else { member };
            ensure!(departure::is_drained(member), "someone has lifted the drain of {name}");
            let stages = stages(view, |binding, tasks| {
                departure::drain(binding, member, tasks, asked.get(&binding.id).map(String::as_str))
            });
            asked.append(&mut ask(&hub, view, name, &stages).await?);
            if self.patience.no_wait {
                return Ok(Exit::Done);
            }
            if let Some(tally) = wait.turn(stages, &mut follower).await {
                return tally.print(&self.output, &format!("left {name}"));
            }
        }
    }
}

/// Returns the name of each new task, by binding.
async fn ask(hub: &Hub, view: &View, member: &str, stages: &[(Id, Stage)]) -> Result<BTreeMap<Id, String>> {
    let unasked = stages.iter().filter(|(_, stage)| *stage == Stage::Unasked).filter_map(|(id, _)| view.binding(id));
    let requests = stream::iter(unasked).map(|binding| async move {
        anyhow::Ok((binding.id.clone(), hub.request_move(&binding.id, departure::request(binding, member)).await?))
    });
    requests.buffer_unordered(WIDTH).try_collect().await
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  lifeboat undrain east
  lifeboat undrain east --dry-run

Bindings that have moved stay where they are: `lifeboat rebalance` brings them back.")]
pub struct Undrain {
    /// The member to use again
    #[arg(value_parser = names::object)]
    member: String,
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Undrain {
    pub async fn execute(self, flags: &Flags) -> Result<Exit> {
        let (hub, name) = (flags.open_hub().await?, &self.member);
        let member = names::member(&hub.roster().await?, name)?.clone();
        if !self.dry_run {
            // Before the tasks are read, because a drain that is still running makes more until it sees this.
            hub.mark(name, &departure::taint(marks::DRAIN), false).await?;
        }
        let mut tasks = hub.tasks(&Query::leaving(name)).await?;
        tasks.retain(departure::is_revocable);
        let withdrawals = stream::iter(&tasks).filter(|_| std::future::ready(!self.dry_run));
        withdrawals.map(|task| hub.withdraw(task)).buffer_unordered(WIDTH).try_collect::<()>().await?;

        let withdrawn = count(tasks.len(), "task");
        tell(match (departure::is_drained(&member) || !tasks.is_empty(), self.dry_run) {
            (false, _) => format!("{name} is not drained"),
            (true, true) => format!("would remove the taint {} from {name}, and withdraw {withdrawn}", marks::DRAIN),
            (true, false) => {
                format!("undrained {name} and withdrew {withdrawn}; `lifeboat rebalance` moves bindings back")
            }
        });
        let others = member.spec.taints.iter().map(|taint| &taint.key).filter(|key| *key != marks::DRAIN);
        names::some_of(others).into_iter().for_each(|keys| tell(format!("{name} keeps its other taints: {keys}")));
        Ok(Exit::Done)
    }
}

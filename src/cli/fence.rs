//! `lifeboat fence`: an operator's word that nothing runs on a member.

use super::{
    Exit,
    forecast::{Forecast, read_fleet},
    format::Output,
    join::secret_name,
    kubeconfig::Flags,
    names,
    page::{ROWS, count},
    reach::Logins,
    terminal::tell,
    wait::{Patience, Wait, stages},
};
use crate::{
    api::{MemberClusterSpec, PurgeMode, SecretRef, marks},
    hub::{Hub, Query, View},
    plan::{
        departure::{self, Stage},
        forecast::Premise,
    },
};
use anyhow::{Context, Result, ensure};
use std::io::IsTerminal;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  lifeboat fence east --dry-run
  lifeboat fence east
  lifeboat fence east --lift

Fence a member only once its machines are off: bindings under Immediately start \
elsewhere on your word. Exits with 3 if some binding cannot be replaced, and with 4 \
if the time is up first.")]
pub struct Fence {
    /// The member on which nothing runs
    #[arg(value_parser = names::object)]
    member: String,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Remove the fence, so that the member is used again
    #[arg(long, conflicts_with_all = ["dry_run", "no_wait", "timeout", "format"])]
    lift: bool,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    logins: Logins,
}

impl Fence {
    pub async fn execute(self, flags: &Flags) -> Result<Exit> {
        let (hub, name, taint) = (flags.open_hub().await?, &self.member, departure::taint(marks::FENCE));
        let roster = hub.roster().await?;
        if self.lift {
            return lift(&hub, &roster, name).await;
        }
        if self.patience.dry_run {
            let premise =
                Premise::Failure { members: [names::member(&roster, name)?.name.clone()].into(), fenced: true };
            return Forecast::make(read_fleet(hub, &self.logins).await?, &premise, None)?.print(&self.output, ROWS);
        }
        let mut follower = hub.follow(&Query::leaving(name)).await?;
        let view = &follower.view;
        // Bindings still wait for the fence of a member that was unjoined by force.
        if view.bindings().all(|binding| binding.record.copy(name).is_none()) {
            names::member(&roster, name)?;
        }
        if !self.yes && !roster.member(name).is_some_and(|member| member.spec.fenced()) {
            confirm(name, &stakes(view, name)).await?;
        }
        if hub.mark(name, &taint, true).await?.is_none() {
            let secret_ref = SecretRef::named(secret_name(name));
            hub.declare(name, MemberClusterSpec { secret_ref, taints: vec![taint], ..Default::default() }).await?;
        }
        tell(format!("fenced {name}; keep its nodes off until its tasks are Completed"));
        if self.patience.no_wait {
            return Ok(Exit::Done);
        }
        let mut wait = Wait::new(&self.patience, [])?;
        loop {
            let member = follower.view.member(name);
            let stages = stages(&follower.view, |binding, tasks| match member {
                Some(member) => departure::fence(binding, member, tasks),
                None if binding.record.copy(name).is_some() => Stage::Moving(format!("{name} is not joined")),
                None => Stage::Done,
            });
            if let Some(tally) = wait.turn(stages, &mut follower).await {
                return tally.print(&self.output, &format!("got a ready replacement for {name}"));
            }
        }
    }
}

async fn lift(hub: &Hub, roster: &View, name: &str) -> Result<Exit> {
    let was_fenced = names::member(roster, name)?.spec.fenced();
    hub.mark(name, &departure::taint(marks::FENCE), false).await?;
    tell(if was_fenced { format!("lifted the fence of {name}") } else { format!("{name} is not fenced") });
    Ok(Exit::Done)
}

fn stakes(view: &View, name: &str) -> String {
    let held: Vec<_> = view.bindings().filter(|binding| binding.record.copy(name).is_some()).collect();
    let exclusive = held.iter().filter(|it| it.application.directives.failover.purge_mode == PurgeMode::Immediately);
    let alive = match view.member(name).is_some_and(departure::is_ready) {
        true => format!("\nWARNING: {name} is healthy, so its pods run. To empty it, use `lifeboat drain`."),
        false => String::new(),
    };
    format!(
        "A fence asserts that nothing runs on {name}, which holds copies of {}.\n\
         Those under Immediately ({}) start elsewhere, and run twice if that is wrong.{alive}",
        count(held.len(), "binding"),
        exclusive.count(),
    )
}

async fn confirm(name: &str, stakes: &str) -> Result<()> {
    tell(stakes);
    ensure!(std::io::stdin().is_terminal(), "there is no terminal to ask on: pass --yes to fence {name}");
    tell("Type the member's name to fence it:");
    let answer = tokio::task::spawn_blocking(|| std::io::stdin().lines().next().transpose()).await?;
    let answer = answer.context("cannot read the answer")?.unwrap_or_default();
    ensure!(answer.trim() == name, "that is not {name}, so nothing was fenced");
    Ok(())
}

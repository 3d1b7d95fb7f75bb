//! Waits for the bindings that a drain, fence or rebalance moves, and says which did not.

use super::{
    Exit,
    format::Output,
    names::label,
    page::{Page, ROWS, count},
    terminal::tell,
};
use crate::{
    api::Id,
    hub::{Follower, View},
    plan::{Binding, Task, departure::Stage},
};
use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

/// Requests under way at once. More only lengthens the API server's own queue.
pub const WIDTH: usize = 16;
const TICK: Duration = Duration::from_millis(200);
/// Each look judges every binding, so at a fixed pace a drain's cost would grow with the square of their number.
const BINDINGS_PER_TICK: usize = 1000;
/// The longest pause stays below `SETTLE`, so that one look alone never finds a move stuck for good.
const MAX_TICKS: usize = 10;
/// A move is blocked for a moment when its target blips, and a task lags behind its binding.
const SETTLE: Duration = Duration::from_secs(3);
/// Between lines of progress, where there is no terminal for a bar.
const LINE_GAP: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Patience {
    /// Show what the planner would do, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Return once the hub has the request
    #[arg(long, conflicts_with_all = ["dry_run", "timeout", "format"])]
    pub no_wait: bool,
    /// Stop waiting after this long; the moves go on
    #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tally {
    done: usize,
    timed_out: bool,
    /// The stuck ones first.
    left: Vec<Straggler>,
}

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct Straggler {
    state: State,
    binding: String,
    why: String,
}

#[derive(Clone, Copy, Debug, Serialize, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Stuck,
    Moving,
}

/// Each binding, at the stage that `judge` gives it for its tasks.
pub fn stages(view: &View, judge: impl Fn(&Binding, &[&Task]) -> Stage) -> Vec<(Id, Stage)> {
    let tasks = view.tasks_by_binding();
    view.bindings().map(|it| (it.id.clone(), judge(it, tasks.get(&it.id).map_or(&[], Vec::as_slice)))).collect()
}

pub struct Wait {
    began: Instant,
    timeout: Duration,
    /// Every binding that has been seen not to be done.
    seen: BTreeSet<Id>,
    last_motion: Instant,
    bar: ProgressBar,
    last_line: Option<(Instant, String)>,
}

impl Wait {
    /// `known` bindings count even if they are done before the first look.
    pub fn new(patience: &Patience, known: impl IntoIterator<Item = Id>) -> Result<Self> {
        let style = ProgressStyle::with_template("{elapsed:>3} [{bar:30}] {msg}")?.progress_chars("=> ");
        let (began, bar) = (Instant::now(), ProgressBar::new(0).with_style(style));
        let seen = known.into_iter().collect();
        Ok(Self { began, timeout: patience.timeout, seen, last_motion: began, bar, last_line: None })
    }

    /// Takes each binding's stage. Returns the result if the wait is over, and otherwise lets the view move on.
    pub async fn turn(&mut self, stages: Vec<(Id, Stage)>, follower: &mut Follower) -> Option<Tally> {
        let pause = TICK * (stages.len() / BINDINGS_PER_TICK).clamp(1, MAX_TICKS) as u32;
        let mut left = Vec::new();
        for (id, stage) in stages {
            let (state, why) = match stage {
                Stage::Done => continue,
                Stage::Unasked => (State::Moving, String::new()),
                Stage::Moving(why) => (State::Moving, why),
                Stage::Stuck(why) => (State::Stuck, why),
            };
            left.push(Straggler { state, binding: label(&id), why });
            self.seen.insert(id);
        }
        let (done, is_current) = (self.seen.len() - left.len(), follower.view.is_current());
        let stuck = left.iter().filter(|it| it.state == State::Stuck).count();
        if stuck < left.len() || !is_current {
            self.last_motion = Instant::now();
        }
        let is_over = is_current && (left.is_empty() || self.last_motion.elapsed() >= SETTLE);
        if is_over || self.began.elapsed() >= self.timeout {
            self.bar.finish_and_clear();
            left.sort();
            return Some(Tally { done, timed_out: !is_over, left });
        }
        let silence = match follower.view.heartbeat() {
            _ if !is_current => "; the hub does not answer",
            Some(last) if last.has_stopped(super::now()) => "; no controller leads",
            _ => "",
        };
        self.show(done, format!("{done} of {} done, {stuck} stuck{silence}", self.seen.len()));
        follower.follow(pause.min(self.timeout.saturating_sub(self.began.elapsed()))).await;
        None
    }

    fn show(&mut self, done: usize, line: String) {
        if !self.bar.is_hidden() {
            self.bar.set_length(self.seen.len() as u64);
            self.bar.set_position(done as u64);
            self.bar.set_message(line);
        } else if self.last_line.as_ref().is_none_or(|(at, last)| at.elapsed() >= LINE_GAP && *last != line) {
            tell(&line);
            self.last_line = Some((Instant::now(), line));
        }
    }
}

impl Tally {
    /// `deed` completes "2 bindings ...".
    pub fn print(&self, output: &Output, deed: &str) -> Result<Exit> {
        output.print(self, |tally, page| tally.lay_out(page, deed))?;
        if self.timed_out {
            tell("The time is up, and the moves go on. If nothing moves at all, see `lifeboat check`.");
        }
        Ok(if self.timed_out { Exit::TimedOut } else { Exit::unless(!self.left.is_empty()) })
    }

    fn lay_out(&self, page: &mut Page, deed: &str) {
        let rest = if self.left.is_empty() { String::new() } else { format!("; {} did not", self.left.len()) };
        page.heading(&format!("{} {deed}{rest}", count(self.done, "binding")));
        let row = |it: &Straggler| [it.binding.clone(), format!("{:?}", it.state), it.why.clone()];
        page.table(["BINDING", "STATE", "WHY"], self.left.iter().map(row), ROWS);
        if let Some(first) = self.left.first() {
            page.heading("For the next step");
            page.command(&format!("lifeboat explain {}", first.binding));
        }
    }
}

//! Seeded storms of `faults` and `edits`. The checker judges each step, and afterwards the `goal` must be reached.
//!
//! `LIFEBOAT_SEEDS=17 cargo test --test decisions storms` replays one seed with its trace.
//! `LIFEBOAT_SEEDS=0..2000 cargo simulate storms` runs many, and `LIFEBOAT_THREADS` limits the threads.

mod edits;
mod faults;
mod goal;

use crate::{
    hub::Objects,
    world::{MEMBERS, World},
};
use fastrand::Rng;
use std::{
    collections::BTreeMap,
    io::Write,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Mutex,
    time::Instant,
};

const BINDINGS: [&str; 3] = ["web", "api", "db"];
/// Between them, these notice each break on purpose that docs/reliability.md lists.
const TELLING: [u64; 8] = [0, 1, 2, 3, 4, 5, 8, 21];
/// Each has found a fault: an unready copy after a stale one, a restore beside a fenced member, a source that fails
/// while it takes its replicas back, and the like.
const RARE: [u64; 5] = [184, 408, 560, 1554, 1999];
const STEPS: usize = 25;
/// More than any storm needs.
const WRITES: usize = 4000;

/// Returns whether it found something to do.
type Action = fn(&mut Storm, &Target) -> bool;

struct Target {
    binding: &'static str,
    member: &'static str,
}

struct Storm {
    world: World,
    rng: Rng,
    backup: Option<Objects>,
    hub_replaced: bool,
    has_unfit_member: bool,
}

impl Storm {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn blow(&mut self) {
        self.world.most_writes = WRITES;
        self.furnish();
        self.world.chaos = Some(self.rng.fork());
        // With some sorts left out, each storm goes deeper into the others.
        let mut actions: Vec<_> = faults::ALL.iter().chain(edits::ALL).filter(|_| self.rng.u8(..3) > 0).collect();
        actions = actions.into_iter().flat_map(|it| std::iter::repeat_n(it, it.1)).collect();
        let favourite = self.pick(&BINDINGS);
        for _ in 0..STEPS {
            self.pause();
            let binding = if self.rng.bool() { favourite } else { self.pick(&BINDINGS) };
            let record = self.world.hub.record(binding);
            let holders = MEMBERS.into_iter().filter(|name| record.copy(name).is_some()).collect::<Vec<_>>();
            let member = self.rng.choice(holders).filter(|_| self.rng.u8(..3) > 0).unwrap_or(self.pick(&MEMBERS));
            let (sort, _, action) = self.pick(&actions);
            self.world.note(|| format!("*** {sort}? ({binding}, {member})"));
            if action(self, &Target { binding, member }) {
                self.world.count(sort);
            }
        }
        self.pause();
        if self.has_unfit_member {
            self.run_with_unfit_members();
        }
        self.calm();
    }

    /// Lets every timeout pass while targets stay unfit, and then makes each source unready for a moment.
    fn run_with_unfit_members(&mut self) {
        self.world.note(|| "*** only unfit members remain".into());
        self.world.chaos = None;
        self.world.run(Self::LONGEST + 450);
        for binding in BINDINGS {
            self.make_source_unready(&Target { binding, member: MEMBERS[0] });
        }
        self.world.run(30);
    }

    /// Some pauses end just after a write, because that is where the races are.
    fn pause(&mut self) {
        let length = self.pick(&[0, 1, 3, 10, 20, 45]);
        if self.rng.u8(..3) > 0 {
            return self.world.run(length);
        }
        let (end, writes) = (self.world.now + crate::world::seconds(length), self.world.writes + self.rng.usize(1..12));
        self.world.run_while(end, |world| world.writes < writes);
    }
}

/// Returns the world as the storm left it, and what went wrong.
fn storm(seed: u64, traced: bool) -> (World, Option<String>) {
    let mut storm = Storm {
        world: World::empty(),
        rng: Rng::with_seed(seed),
        backup: None,
        hub_replaced: false,
        has_unfit_member: false,
    };
    storm.world.trace = traced.then(Vec::new);
    let failure = catch_unwind(AssertUnwindSafe(|| storm.blow())).err().map(|panic| match panic.downcast::<String>() {
        Ok(text) => *text,
        Err(other) => other.downcast_ref::<&str>().unwrap_or(&"a panic").to_string(),
    });
    (storm.world, failure)
}

fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

#[test]
fn storms_break_no_promise_and_end_at_the_goal() {
    let number = |text: &str| text.parse::<u64>().expect("LIFEBOAT_SEEDS is a seed, or a range such as 0..100");
    let seeds: Vec<_> = match setting("LIFEBOAT_SEEDS") {
        Some(text) => {
            text.split_once("..").map_or_else(|| vec![number(&text)], |(a, b)| (number(a)..number(b)).collect())
        }
        None => TELLING.into_iter().chain(RARE).collect(),
    };
    let (count, began, seeds) = (seeds.len(), Instant::now(), seeds.into_iter());
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = setting("LIFEBOAT_THREADS").map_or(cores, |it| it.parse().unwrap());

    let (seeds, results) = (Mutex::new(seeds), Mutex::new((BTreeMap::<_, u64>::new(), BTreeMap::new())));
    let next = || seeds.lock().unwrap().next();
    let work = || {
        while let Some(seed) = next() {
            let (world, failure) = storm(seed, count == 1);
            world.trace.iter().flatten().for_each(|line| println!("{line}"));
            let (tally, failures) = &mut *results.lock().unwrap();
            world.tally.into_iter().for_each(|(sort, count)| *tally.entry(sort).or_default() += count);
            failures.extend(failure.map(|why| (seed, why)));
        }
    };
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));

    let (tally, failures) = results.into_inner().unwrap();
    let totals: Vec<_> = tally.iter().map(|(sort, count)| format!("{count:>9} {sort}")).collect();
    // Not `eprintln`, which a test that passes would keep to itself.
    writeln!(std::io::stderr(), "{count} storms in {:.0?}:\n{}", began.elapsed(), totals.join("\n")).unwrap();
    let lines: Vec<_> = failures.iter().map(|(seed, why)| format!("seed {seed}: {why}")).collect();
    if let Some(first) = failures.keys().next() {
        panic!("{}\nTo replay: LIFEBOAT_SEEDS={first} cargo test --test decisions storms", lines.join("\n"));
    }
}

#[test]
fn a_seed_gives_the_same_run_every_time() {
    for seed in 0..10 {
        let [first, second] = [(); 2].map(|()| storm(seed, true).0.trace.unwrap());
        let difference = first.iter().zip(&second).find(|(a, b)| a != b);
        assert_eq!((difference, first.len()), (None, second.len()), "seed {seed}");
    }
}

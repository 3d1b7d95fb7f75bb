//! Propagation, failover and clean-up on many sorts of input, each beside direct writes of the same objects:
//! `cargo bench --bench wide -- [CASE]...`. No pod runs, so the figures are those of Lifeboat and the API servers.

mod applications;
mod conditions;
mod controller;
mod members;
#[path = "../rig/mod.rs"]
mod rig;

use anyhow::{Result, ensure};
use applications::Applications;
use lifeboat::sandbox::{Fault, Options};
use members::{DIRECT, Members};
use rig::{Rig, THRESHOLD};
use serde_json::json;
use std::time::{Duration, Instant};

const MEMBERS: [&str; 3] = ["east", "west", "north"];
const SURVIVORS: [&str; 2] = ["west", "north"];
/// Below what a sandbox's node holds, so that no move waits for room.
const PODS_PER_NODE: usize = 4000;

#[derive(Clone, Copy, PartialEq)]
enum Twist {
    None,
    /// 5 to 50 KiB, with a Service, a ConfigMap and a Secret.
    Realistic,
    Divided,
    ManyMembers,
    CrowdedMember,
    Delay,
    Throttle,
    /// One binding fails over while the others are being applied.
    Urgent,
    /// Also a restart, and each command.
    Operations,
}

const CASES: [(&str, usize, &str, Twist); 12] = [
    ("10", 10, "Graciously", Twist::None),
    ("1000", 1000, "Graciously", Twist::Operations),
    ("10000", 10_000, "Graciously", Twist::Operations),
    ("realistic", 300, "Graciously", Twist::Realistic),
    ("immediately", 500, "Immediately", Twist::None),
    ("never", 500, "Never", Twist::None),
    ("divided", 500, "Graciously", Twist::Divided),
    ("members", 500, "Graciously", Twist::ManyMembers),
    ("crowded", 500, "Graciously", Twist::CrowdedMember),
    ("delay", 500, "Graciously", Twist::Delay),
    ("throttle", 500, "Graciously", Twist::Throttle),
    ("urgent", 1500, "Graciously", Twist::Urgent),
];

const COMMANDS_AT_REST: [&str; 9] = [
    "status",
    "explain app-7 -n default",
    "simulate --fail east",
    "drain east --dry-run",
    "fence east --dry-run",
    "rebalance --all -n default --dry-run",
    "adopt deployment/app-7 -n direct --from north",
    "check",
    "join north",
];
/// The drain moves every binding back to east, where the rebalance then leaves it.
const COMMANDS_THAT_ACT: [&str; 5] =
    ["drain west", "undrain west", "rebalance --all -n default", "fence west --yes", "unjoin north"];

#[tokio::main]
async fn main() -> Result<()> {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    let names = CASES.map(|(name, ..)| name);
    ensure!(wanted.iter().all(|it| names.contains(&it.as_str())), "the cases are {names:?}");
    for (name, count, mode, twist) in CASES {
        if wanted.is_empty() || wanted.iter().any(|it| it == name) {
            println!("{name}: {count} bindings, {mode}");
            // At the short threshold, probing a hundred members that share two cores would be most of the load.
            let threshold = if twist == Twist::ManyMembers { Duration::from_secs(15) } else { THRESHOLD };
            let applications = Applications { count, mode, twist };
            let options = rig::options(&MEMBERS, applications.replicas().div_ceil(PODS_PER_NODE).max(3));
            let mut rig = Rig::with(Options { bare_members: true, ..options }, threshold).await?;
            let members = Members::run(&rig, &MEMBERS, "north")?;
            match twist {
                Twist::Urgent => overtake(&rig, &members, applications).await?,
                _ => measure(&mut rig, &members, applications).await?,
            }
            println!("  peak memory {}", rig.peak_memory()?);
        }
    }
    Ok(())
}

async fn measure(rig: &mut Rig, members: &Members, applications: Applications) -> Result<()> {
    let Applications { mode, twist, .. } = applications;
    rig.create("north", "/api/v1/namespaces", [json!({"metadata": {"name": DIRECT}})].into_iter()).await?;
    let (total, start) = (applications.replicas(), Instant::now());
    applications.create_directly(rig, "north", DIRECT).await?;
    let direct = members.await_replicas(&[DIRECT], |sum| sum == total).await? - start;
    members.await_reports().await?;
    println!("  direct creates {direct:.2?}");
    conditions::impose(rig, twist).await?;
    applications.create_dependencies(rig, "hub", "default").await?;

    let mut phase = rig.begin("propagate", direct, applications.count).await?;
    // The bindings themselves are the user's writes.
    phase.writes += applications.count as f64;
    let arrival = async { members.await_replicas(&MEMBERS, |sum| sum == total).await };
    let (_, last) = tokio::try_join!(applications.bind(rig, &["east", "west"]), arrival)?;
    phase.end(rig, None, last).await?;
    if twist == Twist::Operations {
        rig.time_restart().await?;
        rig.time_commands(&COMMANDS_AT_REST).await?;
    }

    let mut phase = rig.begin("fail over", direct, applications.count).await?;
    let before = members.replicas(&SURVIVORS);
    rig.sandbox.inflict("east", Fault::Refuse).await?;
    phase.start = Instant::now() + rig.threshold;
    if mode == "Immediately" {
        // Counted from the fence, which is put up once every move waits for it.
        rig.kubectl(&["wait", "--for=condition=Ready=false", "membercluster/east"]).await?;
        rig.settled_hub_writes().await?;
        rig.set_taints("east", json!([{"key": "lifeboat.dev/out-of-service", "effect": "NoExecute"}])).await?;
        phase.start = Instant::now();
    }
    let first = members.await_replicas(&SURVIVORS, |sum| sum > before).await?;
    phase.end(rig, Some(first), members.await_replicas(&SURVIVORS, |sum| sum == total).await?).await?;

    if mode != "Never" && matches!(twist, Twist::None | Twist::Realistic | Twist::Divided | Twist::Operations) {
        let start = Instant::now();
        applications.delete_directly(rig, "north", DIRECT).await?;
        let direct = members.await_replicas(&[DIRECT], |sum| sum == 0).await? - start;
        println!("  direct deletes {direct:.2?}");
        let phase = rig.begin("clean up", direct, applications.count).await?;
        rig.sandbox.heal("east").await?;
        phase.end(rig, None, members.await_replicas(&["east"], |sum| sum == 0).await?).await?;
    }
    if twist == Twist::Operations {
        rig.time_commands(&COMMANDS_THAT_ACT).await?;
    }
    Ok(())
}

async fn overtake(rig: &Rig, members: &Members, bulk: Applications) -> Result<()> {
    let urgent = rig::binding(&[rig::deployment("urgent", 1)], &["east", "north"]);
    rig.create("hub", rig::BINDINGS, [urgent].into_iter()).await?;
    members.await_replicas(&["east"], |sum| sum == 1).await?;
    rig.settled_hub_writes().await?;
    rig.sandbox.inflict("east", Fault::Refuse).await?;
    let due = Instant::now() + rig.threshold;
    let arrival = async {
        let at = members.await_replicas(&["north"], |sum| sum == 1).await?;
        anyhow::Ok((at, members.replicas(&["west"])))
    };
    let ((), (at, placed)) = tokio::try_join!(bulk.bind(rig, &["west"]), arrival)?;
    println!(
        "  replaced {:.2?} after the threshold, with {}% of the bulk placed",
        at - due,
        100 * placed / bulk.replicas()
    );
    Ok(())
}

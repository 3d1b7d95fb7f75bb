//! Planned moves: drain, undrain and rebalance.

use super::{column, pinned};
use crate::{
    fixture::{Fleet, block_on, text},
    manifests::*,
};
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use lifeboat::{hub::Hub, plan::departure::taint};
use serde_json::json;

#[test]
fn a_drain_moves_what_can_move_and_a_rebalance_brings_it_back() {
    let mut fleet = Fleet::new();
    fleet.forget_lease();
    let plain = |name| simple("Graciously", deployment(name, 1));
    let tolerating = |name, toleration| with(plain(name), "spec.placement.clusterTolerations", json!([toleration]));
    fleet.deploy(&[
        plain("web"),
        simple("Immediately", deployment("ledger", 1)),
        simple("Never", deployment("kept", 1)),
        tolerating("tough", json!({"operator": "Exists"})),
        tolerating("exempt", json!({"key": "lifeboat.dev/drain"})),
        with(plain("lonely"), "spec.placement", ordered(&["east"])),
        pinned("store"),
    ]);
    fleet.cli("drain eats").expect(1, &["no member eats", "east, north, west"]);
    let fates = fleet.cli("drain east --dry-run -o json").expect(3, &[]).rows("/bindings");
    assert_eq!(
        column(&fates, "fate"),
        "exempt=Stranded kept=Lingers ledger=Moves lonely=Stranded store=Stranded tough=Moves web=Moves"
    );
    assert!(fleet.taint_keys("east").is_empty());

    let drained = fleet.cli("drain east --timeout 60s -o json").expect(3, &["of 7 done"]);
    let left = drained.rows("/left");
    assert_eq!(column(&left, "state"), "exempt=Stuck kept=Stuck lonely=Stuck store=Stuck");
    for (name, cause) in [("exempt", "clusterTolerations"), ("lonely", "no other member"), ("store", "volumes")] {
        assert!([&left, &fates].iter().all(|it| text(&it[name]["why"]).contains(cause)), "{left}\n{fates}");
    }
    assert_eq!(drained.json()["done"], 3);
    assert_eq!(
        ["web", "ledger", "tough", "lonely"].map(|app| fleet.layout(app)),
        ["west:1", "west:1", "west:1", "east:1"]
    );
    fleet.cli_here("explain kept").expect(0, &["Retained", "suppressDeletion"]);
    fleet
        .cli_here("explain tough")
        .expect(0, &["east is being drained", "east -> west", "old gone +", "lifeboat rebalance"]);

    fleet.cli("undrain east --dry-run").expect(0, &["would remove"]);
    assert_eq!(fleet.taint_keys("east"), ["lifeboat.dev/drain"]);
    fleet.cli("undrain east").expect(0, &["undrained east"]);
    fleet.await_phase("store", "Cancelled");
    // It would now prefer west, where its volume is not.
    fleet.patch("hub", "rb/store", json!({"spec": {"placement": ordered(&["west", "east"])}}));
    let fates = fleet.cli("rebalance -A --dry-run -o json").expect(3, &[]).rows("/bindings");
    assert_eq!(column(&fates, "fate"), "kept=Moves ledger=Moves store=Stranded tough=Moves web=Moves");
    let fates = fleet.cli_here("rebalance web --dry-run -o json").expect(0, &[]).rows("/bindings");
    assert_eq!(column(&fates, "fate"), "web=Moves");
    fleet.cli("rebalance --all -n empty --dry-run").expect(0, &["0 bindings", "no binding would move"]);
    fleet.cli_here("rebalance web nope --dry-run").expect(1, &["no binding nope"]);
    let author = fleet.tenant("lifeboat-author");
    fleet.cli_as(&author, "rebalance web nope").expect(1, &["no binding nope"]);
    fleet
        .cli_as(&author, "rebalance web tough store --timeout 60s")
        .expect(3, &["2 bindings got", "volumes", "withdrew"]);
    assert!(fleet.get("hub", "resourcebindings/store")["spec"]["rescheduleTriggeredAt"].is_null());
    ["web", "tough"].iter().for_each(|app| fleet.await_layout(app, "east:1"));

    // In maintenance no taint moves anything, so each binding gets a task. Repeating the drain makes no second one.
    fleet.await_phase("ledger", "Completed");
    fleet.patch("hub", "membercluster/west", json!({"spec": {"maintenance": true}}));
    fleet.crash();
    fleet.cli("drain west --no-wait").expect(0, &[]);
    fleet.cli("drain west --timeout 300ms").expect(4, &["waiting for the controller", "lifeboat check"]);
    fleet.cli("undrain west").expect(0, &["withdrew 2 tasks"]);
    fleet.restart();
    fleet.cli("drain north").expect(0, &["0 bindings left north"]);
    fleet.cli("drain west --timeout 60s").expect(3, &["Stuck", "/kept"]);
    assert_eq!(fleet.layout("ledger"), "east:1");

    // All of these read the same list of taints before any has written it.
    let keys: Vec<_> = (0..8).map(|index| format!("example.com/{index}")).collect();
    block_on(async {
        let kubeconfig = Kubeconfig::read_from(fleet.sandbox.kubeconfig()).unwrap();
        let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
        let (hub, taints) = (Hub::open(config).await.unwrap(), keys.iter().map(|key| taint(key)).collect::<Vec<_>>());
        futures::future::try_join_all(taints.iter().map(|taint| hub.mark("north", taint, true))).await.unwrap();
    });
    fleet.cli("undrain north").expect(0, &["keeps its other taints"]);
    let mut kept = fleet.taint_keys("north");
    kept.sort();
    assert_eq!(kept, keys);
}

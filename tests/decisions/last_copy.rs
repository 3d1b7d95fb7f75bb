//! Moves that could cost the last working copy or its data, with timers as long as real ones.

use crate::{
    hub::Kind,
    specs::{self, divided, ordered},
    world::World,
};
use lifeboat::{
    api::{ObjectKey, Phase},
    workload::kind,
};
use serde_json::json;

fn get_last_task(world: &World) -> (Phase, String) {
    let (_, status) = world.tasks().pop().unwrap();
    (status.phase, status.message)
}

#[test]
fn an_overdue_move_keeps_a_source_that_is_briefly_unready_or_restarting() {
    let mut world = World::settled(3, "Graciously", ordered(&["a", "b"]));
    world.member("b").refuses_pods = true;
    world.request("move", "a", json!({}));
    world.run(700);
    world.member("a").sick = true;
    world.run(2);
    world.member("a").sick = false;
    world.run(30);
    assert_eq!(world.layout(), "a:3 b:0");

    world.member("a").start_seconds = 120;
    world.kill("a");
    world.run(60);
    world.heal("a");
    world.run(200);
    assert_eq!(world.layout(), "a:3 b:0");
}

#[test]
fn immediately_passes_over_a_target_that_fails_preflight_and_sends_it_nothing() {
    let mut world = World::settled(3, "Immediately", ordered(&["a", "b", "c"]));
    world.member("b").refuses_pods = true;
    world.set_taints("a", &["drain"]);
    world.run(30);
    assert_eq!((world.layout().as_str(), world.phases()), ("c:3", vec![Phase::Completed]));
    assert_eq!(world.members["b"].deletes, 0);
}

#[test]
fn a_share_is_not_taken_from_its_source_for_a_running_copy_that_refuses_more_pods() {
    let mut world = World::settled(6, "Immediately", divided(&[("a", 1), ("b", 1), ("c", 1)]));
    world.member("b").refuses_pods = true;
    world.set_taints("a", &["drain"]);
    world.run(30);
    assert_eq!((world.layout().as_str(), world.phases()), ("b:2 c:4", vec![Phase::Completed]));
}

#[test]
fn a_failed_replacement_goes_to_each_candidate_once_and_then_back_to_its_drained_source() {
    let mut world = World::settled(3, "Immediately", ordered(&["a", "b", "c"]));
    world.member("b").sick = true;
    world.member("c").sick = true;
    world.set_taints("a", &["drain"]);
    world.run(290);
    assert_eq!(world.layout(), "b:0");
    world.restart();
    world.run(40);
    assert_eq!(world.layout(), "c:0");
    world.run(320);
    assert_eq!(world.layout(), "a:3");
    let pods = world.pod_ids("a");
    world.run(1000);
    let (phase, message) = get_last_task(&world);
    assert_eq!((world.pod_ids("a"), phase), (pods, Phase::Blocked));
    assert!(message.contains("replacement on b failed") && message.contains("replacement on c failed"), "{message}");

    world.member("b").sick = false;
    world.set_taints("a", &[]);
    world.run(5);
    world.set_taints("a", &["drain"]);
    world.run(30);
    assert_eq!(world.layout(), "b:3");
}

#[test]
fn a_failed_replacement_returns_to_a_source_that_the_placement_no_longer_selects() {
    let mut world = World::settled(3, "Immediately", ordered(&["a"]));
    world.member("b").sick = true;
    world.edit(|spec| spec["placement"] = ordered(&["b"]));
    world.run(1000);
    assert_eq!((world.layout().as_str(), get_last_task(&world).0), ("a:3", Phase::Blocked));
}

#[test]
fn a_target_that_dies_before_it_starts_gives_the_application_back_to_its_source() {
    let mut world = World::settled(3, "Immediately", ordered(&["a", "b"]));
    world.member("a").stop_seconds = 25;
    world.set_taints("a", &["drain"]);
    world.run(5);
    world.kill("b");
    world.run(90);
    assert_eq!(world.layout(), "a:3");
}

#[test]
fn a_rebuilt_record_waits_for_a_member_that_the_placement_no_longer_selects() {
    let mut world = World::settled(3, "Immediately", ordered(&["a", "b"]));
    world.cut("a");
    world.edit(|spec| spec["placement"] = ordered(&["b"]));
    world.run(30);
    let objects = world.hub.rebuilt();
    world.restart();
    world.restore(objects);
    world.run(300);
    assert_eq!(world.layout(), "a:3");
    world.heal("a");
    world.run(60);
    assert!(world.is_ready());
}

#[test]
fn a_new_binding_does_not_wait_for_a_failed_member_outside_its_placement() {
    let mut world = World::empty();
    world.run(5);
    world.kill("d");
    world.run(30);
    world.edit(|spec| *spec = specs::binding(vec![specs::deployment("web", "web")], 3, "Immediately", ordered(&["a"])));
    world.run(10);
    assert_eq!(world.layout(), "a:3");
}

fn deploy(manifests: Vec<serde_json::Value>, mode: &str) -> World {
    let mut world = World::empty();
    world.edit(|spec| {
        *spec = json!({"manifests": manifests, "placement": ordered(&["a", "b"]), "failover": {"purgeMode": mode}})
    });
    world.run(30);
    assert!(world.is_ready());
    world
}

#[test]
fn one_deleted_claim_of_several_is_tolerated_and_the_loss_of_all_is_reported() {
    let mut stateful_set = specs::stateful_set("web", "web");
    stateful_set["spec"]["replicas"] = 2.into();
    let mut world = deploy(vec![stateful_set], "Graciously");
    world.member("a").delete_by_hand(&ObjectKey::new(kind::CLAIM, "data-web-1"));
    world.run(10);
    assert!(world.is_ready());
    world.member("a").delete_by_hand(&ObjectKey::new(kind::CLAIM, "data-web-0"));
    world.run(10);
    assert_eq!(world.condition("Ready").unwrap().reason, "VolumesLost");
}

#[test]
fn a_binding_is_not_placed_while_it_is_unknown_which_of_its_claims_are_current() {
    let mut world = deploy(vec![specs::stateful_set("web", "web")], "Graciously");
    let spec = json!(world.hub.spec("web").unwrap());
    world.edit(|spec| spec["failover"]["volumes"] = "Recreate".into());
    world.request("move", "a", json!({}));
    world.run(90);
    world.hub.delete(Kind::Binding, "web");
    world.run(30);
    world.edit(|new| *new = spec);
    world.run(30);
    assert!(world.condition("Scheduled").unwrap().message.contains("its volume claims are on a, b"));
    world.edit(|spec| spec["placement"] = ordered(&["b"]));
    world.run(30);
    assert_eq!(world.layout(), "a:0 b:1");
}

/// Runs for `seconds`, and asserts all along that the members `a` and `b` do not both schedule the CronJob.
fn assert_single_schedule(world: &mut World, seconds: u64) -> [bool; 2] {
    let key = ObjectKey::new(kind::CRON_JOB, "web");
    let get_schedulers = |world: &World| ["a", "b"].map(|name| world.members[name].is_scheduling(&key));
    world.run_while(world.now + crate::world::seconds(seconds), |world| get_schedulers(world) != [true, true]);
    get_schedulers(world)
}

#[test]
fn a_cron_job_is_scheduled_on_one_member_across_a_crash_at_any_write() {
    for mode in ["Graciously", "Immediately", "Never"] {
        for write_count in 1..12 {
            let mut world = deploy(vec![specs::cron_job("web")], mode);
            world.crash_after = Some(world.writes + write_count);
            world.set_taints("a", &["drain"]);
            assert_eq!(assert_single_schedule(&mut world, 120), [false, true], "{mode}, write {write_count}");
        }
    }
}

#[test]
fn a_cron_job_stays_on_its_source_while_the_target_refuses_pods() {
    let mut world = deploy(vec![specs::cron_job("web")], "Graciously");
    world.member("b").refuses_pods = true;
    world.set_taints("a", &["drain"]);
    assert_eq!(assert_single_schedule(&mut world, 700), [true, false]);
    assert!(get_last_task(&world).1.contains("preflight failed"));
}

#[test]
fn a_cron_job_is_resumed_on_its_source_after_a_false_alarm() {
    let mut world = deploy(vec![specs::cron_job("web")], "Graciously");
    world.cut("a");
    world.run(30);
    world.heal("a");
    world.run(5);
    assert_eq!(assert_single_schedule(&mut world, 120), [true, false]);
}

#[test]
fn a_source_that_is_slow_to_start_again_is_not_given_up_for_the_target_that_failed() {
    let mut world = World::settled(3, "Immediately", ordered(&["a", "b"]));
    world.member("a").start_seconds = 400;
    world.member("b").sick = true;
    world.run(400);
    world.set_taints("a", &["drain"]);
    world.run(1500);
    assert_eq!(world.layout(), "a:3");
}

#[test]
fn a_claim_that_is_added_again_is_not_created_away_from_its_data() {
    let manifests = vec![specs::deployment("web", "web"), specs::claim("data")];
    let mut world = deploy(manifests.clone(), "Graciously");
    world.edit(|spec| spec["manifests"] = json!(manifests[..1]));
    world.run(30);
    world.set_taints("a", &["drain"]);
    world.run(90);
    world.edit(|spec| spec["manifests"] = json!(manifests));
    world.run(30);
    assert!(world.condition("Ready").unwrap().message.contains("its volume claims are on a"));
    assert_eq!(world.layout(), "a:0 b:1");
}

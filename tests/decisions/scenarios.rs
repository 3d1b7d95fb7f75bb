//! Cases from the field that turn on timing and order, with the default settings.

use crate::{
    checker::Fault,
    hub::Kind,
    member::WORKLOADS,
    specs::{self, divided, ordered},
    world::{HUB, THRESHOLD, World, seconds},
};
use lifeboat::api::Phase::*;
use serde_json::{Value, json};

const MODES: [&str; 3] = ["Graciously", "Immediately", "Never"];
const HOUR: u64 = 3600;

fn on_a(mode: &str) -> World {
    World::settled(3, mode, ordered(&["a", "b", "c"]))
}

fn deletes(world: &World) -> usize {
    world.members.values().map(|member| member.deletes).sum()
}

#[test]
fn with_nowhere_to_go_the_copy_outlasts_every_timeout() {
    for mode in MODES {
        let mut world = World::settled(3, mode, ordered(&["a"]));
        world.set_taints("a", &["drain"]);
        world.run(HOUR);
        let (_, task) = &world.tasks()[0];
        assert_eq!((world.layout().as_str(), task.phase, task.overdue), ("a:3", Blocked, true));
        assert!(task.message.contains("a has the taint \"drain\""), "{}", task.message);
    }
}

#[test]
fn a_replacement_that_never_gets_ready_never_costs_the_old_copy() {
    let mut world = on_a("Graciously");
    world.member("b").sick = true;
    world.set_taints("a", &["drain"]);
    world.run(HOUR);
    assert_eq!((world.layout().as_str(), world.phases()), ("a:3 b:0", vec![Replacing]));
}

#[test]
fn an_old_copy_with_no_ready_pod_stays_after_the_grace_period() {
    let mut world = on_a("Graciously");
    (world.member("a").sick, world.member("b").sick) = (true, true);
    world.set_taints("a", &["drain"]);
    world.run(590);
    assert_eq!(world.layout(), "a:0 b:0");
    world.run(200);
    assert_eq!((world.layout().as_str(), world.phases()), ("a:0 b:0", vec![Replacing]));
}

#[test]
fn a_member_that_returns_with_failover_off_or_no_target_is_untouched() {
    for (mode, off) in MODES.into_iter().flat_map(|mode| [(mode, true), (mode, false)]) {
        let mut world = World::settled(3, mode, if off { ordered(&["a", "b"]) } else { ordered(&["a"]) });
        world.edit(|spec| spec["failover"]["cluster"] = json!({"enabled": !off}));
        let pods = world.pod_ids("a");
        world.cut("a");
        world.run(900);
        assert!(!world.is_ready() && world.record().clusters[0].ready_replicas == 0, "a dead member shows as ready");
        world.heal("a");
        world.run(120);
        assert_eq!((world.pod_ids("a"), deletes(&world), world.is_ready()), (pods, 0, true));
        assert_eq!(world.phases(), if off { vec![] } else { vec![Cancelled] });
    }
}

#[test]
fn a_member_that_blips_during_a_scale_loses_no_replicas() {
    let mut world = World::settled(6, "Graciously", divided(&[("a", 1), ("b", 1)]));
    let pods = world.pod_ids("a");
    world.cut("a");
    world.run(7);
    world.edit(|spec| spec["replicas"] = 8.into());
    world.run(THRESHOLD - 9);
    world.heal("a");
    world.run(30);
    assert_eq!((world.layout().as_str(), &world.pod_ids("a")[..3], world.phases()), ("a:4 b:4", &pods[..], vec![]));
}

#[test]
fn the_old_copy_stays_until_the_survivor_has_its_new_share() {
    let mut world = World::settled(6, "Graciously", divided(&[("a", 1), ("b", 1)]));
    world.member("b").start_seconds = 25;
    world.edit(|spec| spec["failover"]["purgeDelaySeconds"] = 0.into());
    world.fewest = 6;
    world.set_taints("a", &["drain"]);
    world.run(20);
    assert_eq!(world.layout(), "a:3 b:3");
    world.run(20);
    assert_eq!((world.layout().as_str(), world.fewest), ("b:6", 6));
}

#[test]
fn an_edited_split_never_dips_and_under_immediately_never_overlaps() {
    for (mode, fewest) in [("Graciously", 10), ("Immediately", 5)] {
        let mut world = World::settled(10, mode, divided(&[("a", 1)]));
        (world.member("a").stop_seconds, world.fewest) = (20, 10);
        world.edit(|spec| spec["placement"] = divided(&[("a", 1), ("b", 1)]));
        world.run(120);
        assert_eq!((world.layout().as_str(), world.fewest, world.phases()), ("a:5 b:5", fewest, vec![Completed]));
    }
}

#[test]
fn two_members_that_fail_at_once_give_two_tasks_that_both_finish() {
    let mut world = World::settled(6, "Graciously", divided(&[("a", 1), ("b", 1)]));
    ["a", "b"].iter().for_each(|name| world.kill(name));
    world.run(60);
    assert_eq!((world.layout().as_str(), world.phases()), ("c:3 d:3", vec![Purging; 2]));
    ["a", "b"].iter().for_each(|name| world.heal(name));
    world.run(90);
    assert_eq!((world.layout().as_str(), world.phases()), ("c:3 d:3", vec![Completed; 2]));
}

#[test]
fn a_trigger_that_repeats_makes_one_task() {
    let mut world = on_a("Graciously");
    world.member("b").sick = true;
    world.set_taints("a", &["drain"]);
    world.run(5);
    world.set_taints("a", &["drain", "again"]);
    world.kill("a");
    world.run(60);
    world.restart();
    world.run(60);
    assert_eq!(world.phases(), [Replacing]);
}

#[test]
fn when_the_target_fails_mid_move_a_third_is_used_and_nothing_leaks() {
    let mut world = on_a("Graciously");
    world.member("b").start_seconds = 60;
    world.kill("a");
    world.until(30, "b has pods", |world| world.layout() == "b:0");
    world.kill("b");
    world.run(30);
    assert_eq!(world.layout(), "c:3");
    ["a", "b"].iter().for_each(|name| world.heal(name));
    world.run(90);
    assert_eq!((world.layout().as_str(), world.phases()), ("c:3", vec![Completed; 2]));
    assert_eq!(world.tasks()[0].1.targets, ["c"]);
}

#[test]
fn a_target_that_refuses_the_copy_is_passed_over() {
    for mode in ["Graciously", "Immediately"] {
        let mut world = on_a(mode);
        world.member("b").refusing = true;
        world.set_taints("a", &["drain"]);
        world.run(90);
        assert_eq!((world.layout().as_str(), world.phases()), ("c:3", vec![Completed]));
    }
}

#[test]
fn immediately_removes_nothing_while_the_only_target_refuses() {
    let mut world = World::settled(3, "Immediately", ordered(&["a", "b"]));
    world.member("b").refusing = true;
    world.set_taints("a", &["drain"]);
    world.run(900);
    assert_eq!((world.layout().as_str(), world.phases()), ("a:3", vec![Blocked]));
    assert!(world.tasks()[0].1.message.contains("exceeded quota"));
}

#[test]
fn a_member_that_returns_after_hours_loses_its_copy_after_the_purge_delay() {
    let mut world = on_a("Graciously");
    world.cut("a");
    world.run(3 * HOUR);
    world.heal("a");
    world.run(55);
    assert_eq!(world.layout(), "a:3 b:3");
    world.run(12);
    assert_eq!((world.layout().as_str(), world.phases()), ("b:3", vec![Completed]));
}

#[test]
fn a_control_plane_that_was_away_for_five_minutes_keeps_its_pods() {
    let mut world = on_a("Graciously");
    let pods = world.pod_ids("a");
    world.cut("a");
    world.run(300);
    assert_eq!(world.layout(), "a:3 b:3");
    world.heal("a");
    world.run(90);
    assert_eq!((world.layout().as_str(), world.pod_ids("a"), world.phases()), ("a:3", pods, vec![Cancelled]));
}

#[test]
fn when_most_members_vanished_together_a_false_alarm_has_no_time_limit() {
    let mut world = World::settled(3, "Graciously", ordered(&["a", "d"]));
    ["a", "b", "c"].iter().for_each(|name| world.cut(name));
    world.run(HOUR);
    ["a", "b", "c"].iter().for_each(|name| world.heal(name));
    world.run(90);
    assert_eq!((world.layout().as_str(), world.phases()), ("a:3", vec![Cancelled]));
}

#[test]
fn a_source_that_recovers_first_cancels_the_move_in_every_mode() {
    for mode in MODES {
        let mut world = on_a(mode);
        world.member("b").sick = true;
        world.kill("a");
        world.run(60);
        world.heal("a");
        world.run(30);
        assert_eq!((world.layout().as_str(), world.phases(), world.members["a"].deletes), ("a:3", vec![Cancelled], 0));
    }
}

#[test]
fn a_fenced_member_that_returns_early_does_not_stop_the_move() {
    for (mode, meanwhile) in [("Immediately", "b:0"), ("Graciously", "a:3 b:0")] {
        let mut world = on_a(mode);
        world.member("b").sick = true;
        world.kill("a");
        world.run(30);
        world.fence("a");
        world.run(5);
        world.heal("a");
        world.set_taints("a", &[]);
        world.run(30);
        assert_eq!(world.layout(), meanwhile);
        world.member("b").sick = false;
        world.run(10);
        assert_eq!((world.layout().as_str(), world.phases()), ("b:3", vec![Completed]));
    }
}

#[test]
fn immediately_waits_for_a_fence_however_long_and_no_task_weakens_it() {
    let mut world = on_a("Immediately");
    world.cut("a");
    world.request("hurry", "a", json!({"purgeMode": "Graciously", "gracePeriodSeconds": 1}));
    world.run(HOUR);
    assert_eq!((world.layout().as_str(), world.phases()), ("a:3", vec![AwaitingFence]));
}

#[test]
fn a_create_that_lands_after_the_plan_has_changed_is_found_and_removed() {
    let mut world = on_a("Graciously");
    world.set_taints("a", &["drain"]);
    // The Deployment is sent last, and b is cut off while it is on its way.
    let end = world.now + seconds(5);
    world.run_while(end, |world| world.members["b"].objects.len() < 2);
    let writes = world.writes;
    world.run_while(end, |world| world.writes == writes);
    world.cut("b");
    world.run(120);
    assert_eq!((world.layout().as_str(), world.lines["b"].late.is_empty()), ("b:0 c:3", false));
    // It is held up for so long that the member is seen to be empty first.
    let late = std::mem::take(&mut world.line("b").late);
    world.heal("b");
    world.until(120, "b is forgotten", |world| world.record().copy("b").is_none());
    world.line("b").late = late;
    world.fault_for("b", Fault::Lagging, seconds(1));
    world.heal("b");
    world.until(10, "the late copy runs", |world| world.layout() == "b:3 c:3");
    world.run(90);
    assert_eq!(world.layout(), "c:3");
}

#[test]
fn moves_back_and_forth_between_flapping_members_never_remove_both_copies() {
    for period in [16, 20, 30, 50, 80] {
        let mut world = World::settled(3, "Graciously", ordered(&["a", "b"]));
        world.edit(|spec| spec["failover"] = json!({"purgeDelaySeconds": 0, "gracePeriodSeconds": 0}));
        world.fewest = 3;
        for name in ["a", "b"].repeat(5) {
            world.cut(name);
            world.run(period);
            world.heal(name);
            world.run(period % 7);
        }
        world.run(60);
        assert!(world.tasks().len() > 1 && world.fewest == 3 && world.record().clusters.len() == 1, "{period}");
    }
}

#[test]
fn a_silent_watch_on_the_target_cannot_vouch_for_it() {
    let mut world = on_a("Graciously");
    world.set_taints("a", &["drain"]);
    world.run(10);
    world.stall("b", WORKLOADS, seconds(HOUR));
    world.member("b").sick = true;
    world.run(120);
    assert_eq!(world.layout(), "a:3 b:0");
}

#[test]
fn tolerations_and_maintenance_delay_a_move_across_a_restart() {
    let mut world = on_a("Graciously");
    world.edit(|spec| {
        spec["placement"]["clusterTolerations"] =
            json!([{"key": "drain", "operator": "Exists", "tolerationSeconds": 100}])
    });
    world.set_taints("a", &["drain"]);
    world.run(60);
    world.restart();
    world.run(35);
    assert_eq!(world.phases(), []);
    world.run(90);
    assert_eq!(world.layout(), "b:3");

    world.edit(|spec| spec["failover"]["cluster"] = json!({"tolerationSeconds": 100}));
    world.kill("b");
    world.run(THRESHOLD + 60);
    world.restart();
    world.run(35);
    assert_eq!(world.layout(), "");
    world.run(15);
    assert_eq!(world.layout(), "c:3");

    world.set_taints("a", &[]);
    world.hub.edit(Kind::Member, "c", |member| member["spec"]["maintenance"] = true.into());
    world.cut("c");
    world.run(HOUR);
    assert_eq!(
        (world.layout().as_str(), world.condition("Protected").unwrap().reason.as_str()),
        ("c:3", "Maintenance")
    );
}

#[test]
fn deleting_a_hand_made_task_cancels_it_only_while_that_is_safe() {
    let mut world = on_a("Graciously");
    world.request("try", "a", json!({}));
    world.run(20);
    world.hub.delete(Kind::Task, "try");
    world.run(90);
    assert_eq!((world.layout().as_str(), world.members["a"].deletes, world.phases()), ("a:3", 0, vec![]));

    world.request("gate", "a", json!({"suppressDeletion": true}));
    world.run(20);
    world.hub.delete(Kind::Task, "gate");
    world.run(900);
    assert_eq!((world.layout().as_str(), world.phases()), ("a:3 b:3", vec![Retained]));
}

#[test]
fn a_duplicated_binding_does_not_return_to_a_member_that_was_emptied_by_hand() {
    let mut world = World::settled(2, "Graciously", json!({"clusterAffinity": {"clusterNames": ["a", "b"]}}));
    world.request("off-a", "a", json!({}));
    world.run(300);
    assert_eq!((world.layout().as_str(), world.phases()), ("b:2", vec![Completed]));
}

#[test]
fn a_duplicated_copy_is_kept_when_its_member_returns() {
    let mut world = World::settled(2, "Graciously", json!({"clusterAffinity": {"clusterNames": ["a", "b"]}}));
    world.kill("a");
    world.run(HOUR);
    assert!(world.is_ready());
    world.heal("a");
    world.run(90);
    assert_eq!((world.layout().as_str(), deletes(&world), world.phases()), ("a:2 b:2", 0, vec![Cancelled]));
}

#[test]
fn a_lost_or_older_record_is_rebuilt_from_the_members() {
    for (mode, lost) in [("Graciously", true), ("Graciously", false), ("Immediately", true), ("Immediately", false)] {
        let mut world = on_a(mode);
        let backup = if lost { world.hub.rebuilt() } else { world.hub.objects.clone() };
        world.request("move", "a", json!({}));
        world.run(90);
        let (pods, removed) = (world.pod_ids("b"), deletes(&world));
        world.restore(backup);
        if mode == "Immediately" {
            world.cut("b");
        }
        world.restart();
        world.run(300);
        world.heal("b");
        world.run(90);
        assert_eq!(
            (world.layout().as_str(), world.pod_ids("b"), deletes(&world)),
            ("b:3", pods, removed),
            "{mode} {lost}"
        );
        assert!(world.is_ready());
    }
}

#[test]
fn a_rebuilt_record_holds_a_copy_that_the_lost_one_may_have_been_holding() {
    let mut world = on_a("Graciously");
    world.request("gate", "a", json!({"suppressDeletion": true}));
    world.run(30);
    let rebuilt = world.hub.rebuilt();
    world.restore(rebuilt);
    world.restart();
    world.run(900);
    assert_eq!((world.layout().as_str(), world.phases()), ("a:3 b:3", vec![Retained]));
}

#[test]
fn a_restart_makes_no_write() {
    let mut world = World::settled(6, "Graciously", divided(&[("a", 1), ("b", 1)]));
    let writes = world.writes;
    world.restart();
    world.run(120);
    assert_eq!(world.writes, writes);
}

#[test]
fn a_restart_does_not_report_the_room_that_bindings_are_about_to_hold_again() {
    let mut world = World::settled(60, "Immediately", ordered(&["a", "b"]));
    world.cut("a");
    world.run(60);
    let writes = world.writes;
    world.restart();
    world.stall(HUB, Kind::Binding as usize, seconds(2));
    world.run(120);
    assert_eq!(world.writes, writes);
}

#[test]
fn a_deleted_member_is_not_a_fence() {
    let mut world = on_a("Immediately");
    world.hub.delete(Kind::Member, "a");
    world.run(900);
    assert_eq!((world.layout().as_str(), world.phases()), ("a:3", vec![AwaitingFence]));
}

#[test]
fn an_unsatisfiable_or_invalid_edit_leaves_the_copy_alone() {
    let edits: [fn(&mut Value); 2] = [
        |spec| spec["placement"] = ordered(&["nowhere"]),
        |spec| spec["manifests"][0]["metadata"]["namespace"] = "other".into(),
    ];
    for (mode, edit) in MODES.into_iter().flat_map(|mode| edits.map(|edit| (mode, edit))) {
        let mut world = on_a(mode);
        world.edit(edit);
        world.run(900);
        assert_eq!((world.layout().as_str(), deletes(&world)), ("a:3", 0));
        assert_ne!(world.condition("Scheduled").unwrap().reason, "Scheduled");
    }
}

#[test]
fn finished_tasks_are_bounded_in_number() {
    let mut world = on_a("Immediately");
    for round in 0..30 {
        world.request(&format!("move-{round}"), ["a", "b"][round % 2], json!({}));
        world.run(10);
    }
    assert_eq!(world.phases(), [Completed; 20]);
    assert!(world.hub.has(Kind::Task, "move-29"));
}

#[test]
fn immediately_keeps_a_copy_whose_replacement_an_older_move_would_hold_up() {
    let mut world = on_a("Immediately");
    world.kill("a");
    world.fence("a");
    world.run(60);
    world.set_taints("a", &[]);
    world.set_taints("b", &["drain"]);
    world.run(900);
    assert_eq!((world.layout().as_str(), world.phases()), ("b:3", vec![Purging, Blocked]));
}

#[test]
fn two_targets_that_refuse_are_both_passed_over() {
    let mut world = World::settled(3, "Graciously", ordered(&["a", "b", "c", "d"]));
    (world.member("b").refusing, world.member("c").refusing) = (true, true);
    world.kill("a");
    world.run(60);
    assert_eq!(world.layout(), "d:3");
}

#[test]
fn a_scale_down_that_a_member_never_heard_of_frees_no_room_under_immediately() {
    let mut world = World::settled(6, "Immediately", divided(&[("a", 1), ("b", 1)]));
    world.cut("a");
    for replicas in [2, 6] {
        world.edit(|spec| spec["replicas"] = replicas.into());
        world.run(60);
    }
    assert_eq!(world.layout(), "a:3 b:3");
}

#[test]
fn a_mistyped_kind_leaves_no_trace_once_it_is_corrected() {
    let mut world = on_a("Graciously");
    for kind in ["Servce", "Service"] {
        world.edit(|spec| spec["manifests"][1]["kind"] = kind.into());
        world.run(5);
    }
    world.set_taints("a", &["drain"]);
    world.run(90);
    assert_eq!(world.layout(), "b:3");
}

#[test]
fn a_failed_member_that_returns_tainted_is_purged() {
    let mut world = on_a("Graciously");
    world.cut("a");
    world.run(60);
    world.set_taints("a", &["drain"]);
    world.heal("a");
    world.run(90);
    assert_eq!((world.layout().as_str(), world.phases()), ("b:3", vec![Completed]));
}

#[test]
fn a_crash_after_any_write_of_a_move_changes_nothing() {
    for (mode, end) in [("Graciously", "b:3"), ("Immediately", "b:3"), ("Never", "a:3 b:3")] {
        for count in 1.. {
            let mut world = World::settled(3, mode, ordered(&["a", "b"]));
            world.crash_after = Some(world.writes + count);
            world.set_taints("a", &["drain"]);
            world.run(90);
            assert_eq!((world.layout().as_str(), world.tasks().len()), (end, 1), "{mode}, crash after write {count}");
            if world.crash_after.is_some() {
                assert!(count > 5, "the move took too few writes to be real");
                break;
            }
        }
    }
}

#[test]
fn more_requests_to_a_silent_member_than_fit_in_a_lane_hold_up_no_other() {
    let mut world = on_a("Graciously");
    let names: Vec<_> = (0..40).map(|number| format!("crowd-{number}")).collect();
    for name in &names {
        let manifests = vec![specs::deployment(name, "none")];
        world.edit_binding(name, |spec| *spec = specs::binding(manifests, 1, "Graciously", ordered(&["d"])));
    }
    world.run(30);
    world.cut("d");
    names.iter().for_each(|name| world.edit_binding(name, |spec| spec["replicas"] = 2.into()));
    world.run(1);
    world.edit(|spec| spec["replicas"] = 4.into());
    world.run(3);
    assert_eq!((world.layout().as_str(), world.calls.len() >= 16), ("a:4 d:40", true));
}

#[test]
fn a_copy_that_awaits_its_fence_holds_back_no_edit_to_a_duplicate_of_several_workloads() {
    let duplicated = json!({"replicaSchedulingType": "Duplicated"});
    let placement = json!({"clusterAffinity": {"clusterNames": ["a", "b"]}, "replicaScheduling": duplicated});
    let mut world = World::settled(2, "Immediately", placement);
    let mut worker = specs::deployment("worker", "web");
    worker["spec"]["replicas"] = 0.into();
    world.edit(|spec| {
        spec["manifests"][0]["spec"]["replicas"] = spec["replicas"].take();
        spec["manifests"].as_array_mut().unwrap().push(worker);
    });
    world.run(30);
    world.kill("a");
    world.run(60);
    world.edit(|spec| spec["manifests"].as_array_mut().unwrap().last_mut().unwrap()["spec"]["replicas"] = 1.into());
    world.until(7, "the worker runs", |world| world.layout() == "b:3");
}

#[test]
fn a_scale_up_that_a_crash_cut_short_waits_for_no_member_that_holds_nothing() {
    let mut world = on_a("Immediately");
    world.kill("c");
    world.run(30);
    world.edit(|spec| spec["replicas"] = 5.into());
    world.run_while(world.now + seconds(5), |world| world.record().clusters[0].granted_replicas != Some(5));
    world.restart();
    assert_eq!(world.layout(), "a:3");
    world.until(30, "it has grown", |world| world.layout() == "a:5");
}

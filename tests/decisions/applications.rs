//! Application failover and failback, with timers as long as real ones.

use crate::{specs::ordered, world::World};
use lifeboat::api::Phase::*;
use serde_json::json;

#[test]
fn a_slow_start_is_left_alone_and_a_later_failure_moves_after_the_toleration_across_a_restart() {
    let mut world = World::settled(0, "Graciously", ordered(&["a", "b"]));
    world.member("a").start_seconds = 300;
    world.edit(|spec| {
        spec["failover"]["application"] = json!({"decisionConditions": {"tolerationSeconds": 30}});
        spec["replicas"] = 3.into();
    });
    world.run(400);
    assert_eq!((world.layout().as_str(), world.phases()), ("a:3", vec![]));

    world.member("a").sick = true;
    world.run(20);
    world.restart();
    world.run(7);
    assert_eq!(world.phases(), []);
    world.run(20);
    assert_eq!(world.layout(), "b:3");
}

#[test]
fn immediately_keeps_a_copy_while_the_other_copies_are_not_ready() {
    let both = json!({"clusterAffinity": {"clusterNames": ["a", "b"]}, "replicaScheduling": {"replicaSchedulingType": "Duplicated"}});
    let mut world = World::settled(3, "Immediately", both);
    world.member("b").sick = true;
    world.run(5);
    world.set_taints("a", &["drain"]);
    world.run(900);
    assert_eq!((world.layout().as_str(), world.phases()), ("a:3 b:0", vec![Blocked]));
}

#[test]
fn failback_returns_to_the_first_home_and_not_to_a_stand_in() {
    let mut world =
        World::settled(3, "Graciously", json!({"replicaScheduling": {"replicaDivisionPreference": "Aggregated"}}));
    world.edit(|spec| spec["failover"]["failback"] = json!({"afterSeconds": 120}));
    let holder =
        |world: &World| crate::world::MEMBERS.into_iter().find(|it| world.layout() == format!("{it}:3")).unwrap();
    let home = holder(&world);
    world.kill(home);
    world.run(60);
    let stand_in = holder(&world);
    world.kill(stand_in);
    world.run(60);
    for member in [home, stand_in] {
        world.heal(member);
        world.run(400);
        assert_eq!(holder(&world), home);
    }
    assert_eq!(world.members[home].deletes, 0);
}

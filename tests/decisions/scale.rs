//! Requests that must not grow faster than the job.

use crate::{
    hub::Kind,
    specs::{self, ordered},
    world::World,
};
use lifeboat::api::{ObjectKey, Phase};

const COUNT: usize = 300;

fn bind(world: &mut World, count: usize, mode: &str, replicas: i32) {
    for name in (0..count).map(|index| format!("app-{index}")) {
        let spec = specs::binding(vec![specs::deployment(&name, "shared")], replicas, mode, ordered(&["a", "b"]));
        world.edit_binding(&name, |it| *it = spec);
    }
    world.run(30);
}

/// The requests so far whose line in the trace has this text.
fn requests(world: &World, text: &str) -> usize {
    world.trace.iter().flatten().filter(|line| line.contains("controller asks") && line.contains(text)).count()
}

#[test]
fn one_binding_reads_a_members_own_dependency_for_all_and_another_takes_over() {
    let mut world = World::empty();
    world.hub.edit(Kind::ConfigMap, "shared", |map| {
        (map["apiVersion"], map["kind"]) = ("v1".into(), "ConfigMap".into());
    });
    world.member("a").add_foreign(specs::config_map("shared"));
    bind(&mut world, 8, "Graciously", 1);
    world.trace = Some(Vec::new());
    world.run(100);
    assert!((9..=10).contains(&requests(&world, "read the objects")), "{:#?}", world.trace);

    let last = world.trace.iter().flatten().rfind(|line| line.contains("read the objects")).unwrap();
    let lookout = last.rsplit(' ').next().unwrap().to_owned();
    world.hub.delete(Kind::Binding, &lookout);
    let key = ObjectKey::new("ConfigMap", "shared");
    world.member("a").remove_foreign(&key);
    world.until(17, "the hub's is placed", |world| world.members["a"].placed().any(|it| *it == key));
}

#[test]
fn a_slow_hub_makes_no_binding_of_a_mass_move_read_its_target_over_and_over() {
    for (mode, request) in [("Graciously", "read the objects"), ("Immediately", "preflight")] {
        let mut world = World::empty();
        bind(&mut world, COUNT, mode, 0);
        (world.trace, world.hub_latency) = (Some(Vec::new()), std::time::Duration::from_millis(300));
        world.set_taints("a", &["drain"]);
        world.run(240);
        assert_eq!(world.phases(), [Phase::Completed; COUNT]);
        let reads = requests(&world, request);
        assert!((COUNT..=COUNT * 3 / 2).contains(&reads), "{mode}: {reads}");
    }
}

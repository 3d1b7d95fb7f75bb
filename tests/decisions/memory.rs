//! What the engine keeps must follow what exists, not what has happened.

use crate::{
    specs::ordered,
    world::{World, seconds},
};
use serde_json::json;

/// The bytes that the engine holds after so many moves, with a member that flaps meanwhile.
fn held_after(moves: usize) -> i64 {
    let mut world = World::settled(1, "Immediately", ordered(&["a", "b", "c"]));
    for round in 0..moves {
        match round % 5 {
            0 => world.cut("c"),
            3 => world.heal("c"),
            _ => {}
        }
        world.request(&format!("move-{round:05}"), ["a", "b"][round % 2], json!({}));
        world.run(10);
    }
    assert!(world.phases().iter().all(|phase| *phase == lifeboat::api::Phase::Completed));
    -allocation_counter::measure(|| world.crash(seconds(1))).bytes_current
}

#[test]
fn memory_stays_flat_through_a_flapping_member_and_many_tasks() {
    let moves = std::env::var("LIFEBOAT_MOVES").map_or(400, |it| it.parse().unwrap());
    let (early, late) = (held_after(50), held_after(moves));
    assert!(early > 10_000 && late < early + early / 10, "from {early} to {late} bytes");
}

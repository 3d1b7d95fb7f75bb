//! Compatibility with what earlier releases stored.
//!
//! `capture` runs a release's binary and writes the objects that it stored to `releases/VERSION/`. `takeover` replays
//! those fixtures and starts the build under test on them. `golden` pins stored hashes and texts without an API server.

mod capture;
mod client;
mod golden;
mod snapshot;
mod takeover;

use crate::fixture::Fleet;
use serde_json::Value;

/// A move from north to west that is open in the fixtures. Each has one Deployment, named like its binding.
struct OpenMove {
    binding: &'static str,
    phase: &'static str,
    /// The running pods at the time of the capture.
    layout: &'static str,
    /// Whether it cannot finish before the test makes its replacement ready or releases its source.
    is_blocked_on_test: bool,
}

const OPEN_MOVES: [OpenMove; 6] = [
    // The replacement is not ready. A placement edit started the move, so the binding owns the task.
    OpenMove {
        binding: "graciously-replacing",
        phase: "Replacing",
        layout: "west:1 north:1",
        is_blocked_on_test: true,
    },
    // The purge delay has not elapsed.
    OpenMove { binding: "graciously-purging", phase: "Purging", layout: "west:1 north:1", is_blocked_on_test: false },
    // The target is chosen, but has not answered the dry run. The source's removal is not recorded.
    OpenMove { binding: "immediately-scheduled", phase: "Purging", layout: "north:1", is_blocked_on_test: false },
    // The source's removal is recorded, but the source still exists.
    OpenMove { binding: "immediately-removing", phase: "Purging", layout: "north:1", is_blocked_on_test: false },
    // The source is gone, and the replacement is not ready.
    OpenMove { binding: "immediately-replacing", phase: "Replacing", layout: "west:1", is_blocked_on_test: true },
    OpenMove { binding: "never-retained", phase: "Retained", layout: "west:1 north:1", is_blocked_on_test: true },
];

/// The `app` label and the running pods of each workload that is not moving in the fixtures.
const SETTLED_LAYOUTS: [(&str, &str); 8] = [
    ("api", "east:3"),
    ("batch", "west:1"),
    ("database", "east:2"),
    ("divided", "east:3 north:2"),
    ("duplicated", "east:2 north:2"),
    ("failed-over", "west:1"),
    ("ledger", "west:2"),
    ("shop", "east:2"),
];

fn wait_for_fixture_layouts(fleet: &Fleet) {
    for (app, layout) in SETTLED_LAYOUTS.into_iter().chain(OPEN_MOVES.map(|open| (open.binding, open.layout))) {
        fleet.until(|| (app, fleet.layout(app)), |(_, actual)| actual == layout);
    }
}

fn get_items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

//! Whether this controller may act: `election` says who holds the Lease, and `audit` whether the holder's view of the
//! hub is current.
//!
//! Times here are readings of the process's own monotonic clock. None is ever compared with another process's.

mod audit;
mod election;
#[cfg(test)]
mod tests;

pub use audit::{Audit, Mark, Remedy};
pub use election::{Election, Holder, Lease, Reply, Request, Standing, TERM};

use std::collections::BTreeMap;

/// What a leader knew of the hub when it resigned, by resource.
pub type Testament = BTreeMap<String, Mark>;

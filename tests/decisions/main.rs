//! The real engine and planner against a model of the world, on a virtual clock.
//!
//! `world` runs the engine, and `network` and `watches` join it to the `hub` and each `member`. Whatever happens goes
//! to the `checker`. The `operator` makes faults and edits: by script in `scenarios`, and by lot in `storm`.
//!
//! This is the cheap place for timing, ordering and crashes. What Kubernetes itself does is tested in `tests/fleet`.
#![allow(clippy::unwrap_used)]

mod applications;
#[path = "../checker/mod.rs"]
mod checker;
mod hub;
mod last_copy;
mod limits;
mod member;
mod memory;
mod network;
mod operator;
mod restores;
mod scale;
mod scenarios;
mod specs;
mod storm;
mod trace;
mod watches;
mod world;

//! The `lifeboat` program and real kubectl against the sandbox's real control planes.
//!
//! The tests take turns on two sandboxes. Each gets its own namespace and controller, and judges by what the kubelets ran.
#![cfg(all(feature = "sandbox", target_os = "linux"))]
#![allow(clippy::unwrap_used)]

mod applications;
mod chaos;
#[path = "../checker/mod.rs"]
#[allow(dead_code, reason = "the simulation reports more than the sandbox shows")]
mod checker;
mod commands;
mod cron_jobs;
mod custom;
mod decoding;
mod directives;
mod failover;
mod fixture;
mod install;
mod leaders;
mod manifests;
mod members;
mod namespace_deletion;
mod notices;
mod openshift;
mod overlap;
mod placing;
mod policies;
mod preflight;
mod propagation;
mod purging;
mod readiness;
mod recovery;
mod refusals;
mod room;
mod routes;
mod spot;
mod trust;
mod upgrade;
mod volumes;
mod workloads;

//! Multi-cluster failover for Kubernetes.

pub mod api;
pub mod cli;
pub mod cluster;
pub mod control;
pub mod hub;
pub mod machine;
pub mod member;
pub mod plan;
#[cfg(feature = "sandbox")]
pub mod sandbox;
pub mod workload;

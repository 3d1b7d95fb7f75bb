//! One member: `credential` reads its kubeconfig, `session` probes and watches it, and `errand` changes it.
//! Each member has its own tasks and connections, so a sick one slows no other. `access` sets up the `rights` that `join` grants.

pub mod access;
mod census;
pub mod credential;
mod errand;
mod login;
mod nodes;
mod preflight;
mod rights;
mod session;

pub use census::NamespaceListing;
pub use errand::{Outcome, Sighting};
pub use rights::Rights;
pub use session::{News, Session};

use crate::{cluster::Cluster, hub::Hub};
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

/// A member that answers, as errands use it.
#[derive(Clone)]
pub struct Connection {
    name: Arc<str>,
    hub_id: Arc<str>,
    hub: Hub,
    cluster: Cluster,
    /// Ends the errands that still hang when the member is declared failed.
    lost: CancellationToken,
}

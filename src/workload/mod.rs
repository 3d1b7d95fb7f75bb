//! What a kind means. A binding's spec becomes a [`Bundle`] of [`Manifest`]s, which are rendered for a member;
//! what the member sends back becomes an [`Observed`] summary.

mod application;
mod bundle;
pub mod claim;
pub mod cron;
pub mod demand;
mod dependencies;
mod drift;
mod health;
mod intake;
pub mod jsonpath;
pub mod kind;
mod manifest;
mod node;
mod observed;
pub mod overrides;
mod pod;
pub mod preflight;
mod privilege;
pub mod quota;
pub mod rule;
mod template;

pub use application::{Application, HubObject, Origin, Problem, Surroundings};
pub use bundle::{Bundle, Strategy};
pub use dependencies::items;
pub use health::Progress;
pub use manifest::{Manifest, Stamp, digest, is_label_value, is_name};
pub use node::{ESTAFETTE, Node, NodeState, SHORT_NOTICE, Signs, When};
pub use observed::{Marks, Observed, Site, printable};
pub use pod::{CHEAP, COST, Pod, PodClass, UNFINISHED, owners, placeholder};
pub use privilege::host_access;
pub use template::{Template, Tie, is_spawned, is_ubiquitous};

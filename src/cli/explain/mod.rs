//! `lifeboat explain`: one binding's record and tasks as a `story`, which ends in `advice`.
//! It needs no rights beyond the binding's namespace.

mod advice;
mod story;

use super::{
    Exit,
    format::Output,
    kubeconfig::Flags,
    names::{self, Address},
    page::Length,
};
use crate::{
    api::Time,
    hub::{Query, View},
};
use anyhow::Result;
use story::Story;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  lifeboat explain web -n shop
  lifeboat explain shop/web -o yaml

Exits with 0 whatever the binding's state.")]
pub struct Explain {
    /// NAME, NAMESPACE/NAME, or /NAME for a ClusterResourceBinding
    binding: Address,
    #[command(flatten)]
    length: Length,
    #[command(flatten)]
    output: Output,
}

impl Explain {
    pub async fn execute(self, flags: &Flags) -> Result<Exit> {
        let (hub, id) = (flags.open_hub().await?, self.binding.id(&flags.home().await?));
        let query = Query {
            namespace: Some(id.namespace.to_string()),
            bindings: format!("metadata.name={}", id.name),
            tasks: format!("spec.binding={}", id.name),
        };
        let (view, now) = (hub.view(&query).await?, super::now());
        let Some(binding) = view.binding(&id) else {
            return Err(names::no_binding(
                hub.view(&Query { bindings: String::new(), ..query }).await?.bindings(),
                &id,
            ));
        };
        let story = Story::of(binding, view.tasks.items.values().collect(), silence(&view, now));
        self.output.print(&story, |story, page| story.lay_out(page, self.length.rows(), now))?;
        Ok(Exit::Done)
    }
}

/// Every status is the controller's last word, so that it has stopped matters more than any of them.
pub fn silence(view: &View, now: Time) -> Option<String> {
    let last = view.heartbeat().filter(|heartbeat| heartbeat.has_stopped(now))?;
    Some(format!("No controller has led since {}: nothing fails over.", last.at.format("%FT%TZ")))
}

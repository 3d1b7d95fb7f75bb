//! Gives the engine its role: it leads while there is a mandate and every watch of the hub has passed its audit.

use super::{Message, Runtime};
use crate::{
    api::Time,
    control::{Engine, Role},
    plan::leadership::{Remedy, Standing},
};
use kube::core::ApiResource;

/// The counters of the standing that have been dealt with.
#[derive(Default)]
pub(super) struct Heeded {
    breaks: u64,
    succession: u64,
    /// The engine has led since the last time that someone else may have.
    settled: bool,
}

impl Runtime {
    pub(super) fn take_role(&mut self, engine: &mut Engine, stopping: bool, now: Time) {
        let Standing { spell, succession, breaks, in_touch, .. } = *self.campaign.standing.borrow_and_update();
        self.permit.spell = spell;
        let (elected, clock) = (self.permit.remaining().is_some(), self.campaign.epoch.elapsed());
        if std::mem::replace(&mut self.heeded.breaks, breaks) != breaks {
            self.relist("the hub was lost or restored, or its Lease was replaced");
            self.heeded.settled = false;
        }
        if elected && std::mem::replace(&mut self.heeded.succession, succession) != succession {
            self.audits.doubt(self.campaign.standing.borrow().testament.as_ref(), clock);
            self.heeded.settled = false;
        }
        for (kind, resource, remedy) in self.audits.step(clock) {
            match remedy {
                Remedy::Survey(number) => self.survey(kind, resource, number),
                Remedy::Relist => self.relist(&format!("the watch of {} is not current", resource.plural)),
            }
        }

        let (role, why) = match () {
            () if stopping => (Role::Standby, "it is stopping"),
            () if !in_touch => (Role::Adrift, "it cannot read the Lease"),
            () if !elected => (Role::Standby, "it has no current claim on the Lease"),
            () if !(engine.is_synced() && self.audits.are_trusted()) => (Role::Standby, "it is reading the hub"),
            () => (Role::Leader, ""),
        };
        match role {
            _ if role == engine.role => {}
            Role::Leader => tracing::info!("leading"),
            _ => tracing::info!("standing by: {why}"),
        }
        if role == Role::Leader && !std::mem::replace(&mut self.heeded.settled, true) {
            engine.succeed(now);
        }
        engine.set_role(role);
    }

    /// Releases the Lease, unless a change is still on its way.
    pub(super) async fn retire(self, engine: &Engine) {
        if self.changes > 0 {
            return tracing::warn!("{} changes are unanswered, so the Lease is left to expire", self.changes);
        }
        // One that has not led may know less than its own predecessor.
        let has_led = self.heeded.settled && self.heeded.succession == self.campaign.standing.borrow().succession;
        let testament = if has_led { self.audits.testament(engine) } else { Default::default() };
        self.campaign.resign(testament).await;
    }

    /// All of the hub's watches, because what silenced one may have silenced those that have no audit.
    fn relist(&mut self, why: &str) {
        tracing::warn!("reading the hub again: {why}");
        self.audits.discard();
        self.hub.cluster.relist();
    }

    fn survey(&mut self, kind: usize, resource: ApiResource, number: u64) {
        let (hub, messages) = (self.hub.clone(), self.messages.clone());
        self.tasks.spawn(async move {
            let mark = hub.survey(&resource).await;
            let mark = mark.inspect_err(|failure| tracing::debug!("cannot survey {}: {failure}", resource.plural)).ok();
            messages.send(Message::Surveyed { kind, number, mark }).await.ok();
        });
    }
}

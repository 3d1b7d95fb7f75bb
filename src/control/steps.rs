//! Carries out one step of a kill, on the hub, the member or the cloud.

use super::Done;
use crate::{
    cluster::Failure,
    hub::Hub,
    machine::{Machines, Order},
    member::Connection,
    plan::kills::{Kill, Step},
};
use std::sync::Arc;

pub(super) struct Reach {
    pub hub: Hub,
    pub machines: Machines,
    pub member: Option<Arc<Connection>>,
    /// The member that holds the Cluster API Machines, if the step names one.
    pub management: Option<Arc<Connection>>,
}

impl Reach {
    pub async fn take(self, step: Step) -> Result<Done, Failure> {
        let member = || self.member.as_deref().ok_or_else(Failure::silence);
        let sent = |()| Done::Sent;
        match step {
            Step::Create(kill) => self.hub.create_kill(&kill).await.map(Box::new).map(Done::Stored),
            Step::Status(kill, status) => {
                self.hub.write_kill_status(&kill, *status).await.map(Box::new).map(Done::Stored)
            }
            Step::Delete(kill) => self.hub.delete_kill(&kill).await.map(|()| Done::Deleted(kill)),
            Step::Cordon(node, on) => member()?.cordon(&node, on).await.map(sent),
            Step::MakeRoom(kill, pods) => member()?.make_room(&kill, pods).await.map(sent),
            Step::Disrupt(disruptions) => member()?
                .disrupt(disruptions)
                .await
                .map(sent)
                .map_err(|(pod, failure)| failure.about(&format!("pod {}", pod.id))),
            Step::Recount(node) => member()?.is_empty(&node).await.map(Done::Empty),
            Step::DeleteNode(node) => member()?.delete_node(&node).await.map(sent),
            Step::EndMachine(kill) => self.end(&kill).await.map(|()| Done::MachineEnded).map_err(Failure::Unanswered),
        }
    }

    async fn end(&self, kill: &Kill) -> Result<(), String> {
        let (ending, started) =
            kill.status.ending.as_ref().zip(kill.status.started_at).ok_or("the kill has not begun")?;
        let management = match &ending.terminate.management_cluster {
            Some(name) => self
                .management
                .as_ref()
                .ok_or(format!("the management cluster {name} is not a connected member"))?
                .cluster(),
            None => &self.hub.cluster,
        };
        let (spec, zone) = (&kill.spec, &kill.status.zone);
        let order = Order {
            terminate: &ending.terminate,
            machine: &ending.machine,
            member: &spec.cluster,
            node: &spec.node,
            zone,
            kill: &kill.name,
            started,
        };
        self.machines.end(order, management).await
    }
}

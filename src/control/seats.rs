//! What follows from the set of MemberClusters as a whole: which are connected, and which hub objects bindings may use.

use super::{Engine, Job, mirror::Change};
use crate::{
    api::ObjectKey,
    cluster::Feed,
    plan::{self, Registration, health::Link},
    workload::kind,
};

impl Engine {
    pub(super) fn members_fed(&mut self, feed: Feed<Registration>) {
        let changes = self.registrations.feed(feed);
        let edition = |it: &Registration| (it.version.uid.clone(), it.generation);
        let is_edit = |change: &Change<_>| change.old.as_deref().map(edition) != change.new.as_deref().map(edition);
        let edited = changes.iter().any(is_edit);
        if edited {
            self.fleet.surplus = plan::surplus(self.registrations.items.values().map(AsRef::as_ref));
        }
        changes.into_iter().for_each(|change| self.registration_changed(change));
        if edited {
            let members = self.fleet.members.values();
            let reseated = members.filter(|it| it.surplus != self.fleet.surplus.contains(&it.name));
            reseated.map(|it| it.name.clone()).collect::<Vec<_>>().iter().for_each(|name| self.reconnect(name));
            self.guard_templates();
        }
    }

    /// Ends the member's session, and starts another unless the hub has too many members.
    pub(super) fn reconnect(&mut self, name: &str) {
        let (Some(watched), Some(member)) = (self.watched.get_mut(name), self.fleet.members.get_mut(name)) else {
            return;
        };
        (watched.link, member.surplus) = (Link::Unsure, self.fleet.surplus.contains(name));
        self.jobs.push(match member.surplus {
            true => Job::Disconnect(name.into()),
            false => Job::Connect(name.into(), Box::new(member.spec.clone())),
        });
        self.disconnected(name);
    }

    fn guard_templates(&mut self) {
        let specs = || self.registrations.items.values().map(|member| &member.spec);
        let kinds = specs().flat_map(|spec| spec.allowed_kinds.iter().cloned()).collect();
        let secrets = specs().map(|spec| &spec.secret_ref);
        let secrets =
            secrets.map(|it| (it.namespace.as_str().into(), ObjectKey::new(kind::SECRET, &it.name))).collect();
        for id in self.templates.guard(kinds, secrets, &mut self.jobs) {
            self.rebundle(&id);
        }
    }
}

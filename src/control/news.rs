//! Turns the statuses that the leader has stored into Events and timings.

use super::{Engine, Job, Role, mirror::Change};
use crate::plan::{Announcement, Binding, Registration, Task, kills::Kill};

impl Engine {
    fn update<'c, T>(&self, change: &'c Change<T>) -> Option<(&'c T, &'c T)> {
        change.old.as_deref().zip(change.new.as_deref()).filter(|_| self.role == Role::Leader)
    }

    pub(super) fn announce_task(&mut self, change: &Change<Task>) {
        let Some((old, new)) = self.update(change) else { return };
        self.timings.task_changed(old, new);
        let binding = self.bindings.get(&new.id.sibling(&new.spec.binding));
        self.announce(binding.and_then(|binding| Announcement::of_task(old, new, binding)), &new.spec.from_cluster);
    }

    pub(super) fn announce_binding(&mut self, change: &Change<Binding>) {
        let Some((old, new)) = self.update(change) else { return };
        let member = new.record.active().next().map_or("", |copy| &copy.name);
        self.announce(Announcement::of_binding(old, new), member);
    }

    pub(super) fn announce_kill(&mut self, change: &Change<Kill>) {
        let Some((old, new)) = self.update(change) else { return };
        self.announce(Announcement::of_kill(old, new), &new.spec.cluster);
    }

    /// Never held back: it is the cause of the rest.
    pub(super) fn announce_member(&mut self, change: &Change<Registration>) {
        let Some((old, new)) = self.update(change) else { return };
        self.jobs.extend(Announcement::of_member(old, new).into_iter().map(Job::Announce));
    }

    fn announce(&mut self, news: Option<Announcement>, member: &str) {
        let member = self.registrations.items.get(member).map(AsRef::as_ref);
        self.jobs.extend(news.and_then(|news| self.herald.admit(news, member, self.now)).map(Job::Announce));
    }
}

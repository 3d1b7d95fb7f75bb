//! Keeps the fleet's snapshot and each MemberCluster's status up to date.

use super::{
    Engine, Job, Role,
    mirror::{Change, Mirror},
    queue::Pace,
};
use crate::{
    api::{Id, ObjectKey, Scale, Time},
    cluster::{Failure, Feed},
    member::Sighting,
    plan::{
        KindState, Member, Registration,
        health::{Health, Link, Nodes},
    },
    workload::{Node, Observed, Pod, kind},
};
use chrono::TimeDelta;
use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

/// A binding that has not read an object for this long has gone or stopped, and another takes over.
const LOOKOUT_LAPSE: TimeDelta = TimeDelta::seconds(15);

/// What the engine knows of a member beyond its snapshot.
pub(super) struct Watched {
    pub link: Link,
    pub nodes: Nodes,
    /// By kind, and on a confined member by namespace: a mirror relies on the order within one watch.
    mirrors: HashMap<(Arc<str>, Arc<str>), Mirror<Observed>>,
    pub node_mirror: Mirror<Node>,
    pub pods: Mirror<Pod>,
    /// When its health changes if nothing else happens.
    due: Option<Time>,
    strays: Vec<Id>,
    pub strays_changed: bool,
    status_changed: bool,
    writing: bool,
    pace: Pace,
}

impl Engine {
    pub(super) fn registration_changed(&mut self, change: Change<Registration>) {
        self.announce_member(&change);
        let (Change { old, new }, now) = (change, self.now);
        let identity = |it: &Arc<Registration>| {
            let allowed = [&it.spec.allowed_kinds, &it.spec.allowed_namespaces].map(Vec::clone);
            (it.version.uid.clone(), it.spec.secret_ref.clone(), allowed)
        };
        let reconnect = old.as_ref().map(identity) != new.as_ref().map(identity);
        let Some(new) = new else {
            let Some(name) = old.map(|old| old.name.clone()) else { return };
            for mirror in self
                .watched
                .get_mut(&name)
                .map(|it| std::mem::take(&mut it.mirrors))
                .into_iter()
                .flat_map(HashMap::into_values)
            {
                mirror
                    .items
                    .into_values()
                    .for_each(|object| self.object_changed(&name, Change { old: Some(object), new: None }));
            }
            self.fleet.members.remove(&name);
            self.watched.remove(&name);
            self.fleet.last_departure = now;
            self.member_changed(&name);
            return self.jobs.push(Job::Disconnect(name));
        };
        let name = &new.name;
        let member = self
            .fleet
            .members
            .entry(name.clone())
            .or_insert_with(|| Member { scales: new.status.scalable_kinds.clone(), ..Member::new(name, now) });
        let watched = self.watched.entry(name.clone()).or_insert_with(|| Watched {
            link: Link::Unsure,
            nodes: Nodes::Unknown,
            mirrors: HashMap::new(),
            node_mirror: Mirror::default(),
            pods: Mirror::default(),
            due: None,
            strays: Vec::new(),
            strays_changed: true,
            status_changed: true,
            writing: false,
            pace: Pace::default(),
        });
        watched.status_changed = true;
        let earlier = std::mem::replace(&mut member.spec, new.spec.clone());
        member.date_taints(if old.is_some() { &earlier.taints } else { &new.status.taints }, now);
        let edited = member.spec != earlier || member.labels != new.labels;
        member.labels = new.labels.clone();
        member.listed &= member.spec.allowed_namespaces == earlier.allowed_namespaces;
        if member.decode_error != new.decode_error {
            self.reconsider(name, |_, member| member.decode_error = new.decode_error.clone());
        }
        if reconnect {
            self.reconnect(name);
        }
        if edited {
            self.gather_scales();
            self.rebundle_where(|binding| !binding.application.directives.overrides.is_empty());
            self.member_changed(name);
        }
    }

    pub(super) fn scale_found(&mut self, name: &str, kind: &str, scale: Option<Scale>) {
        // What is known stays, because a count that came and went would place the binding anew.
        if let (Some(member), Some(scale)) = (self.fleet.members.get_mut(name), scale) {
            member.scales.insert(kind.into(), scale);
            self.gather_scales();
        }
    }

    fn gather_scales(&mut self) {
        let found: BTreeMap<_, _> = self.fleet.members.values().flat_map(|member| &member.scales).collect();
        let news = found
            .into_iter()
            .filter(|(kind, scale)| self.fleet.scales.get(*kind).is_none_or(|known| **known != **scale));
        for (kind, scale) in news.map(|(kind, scale)| (kind.clone(), Arc::new(scale.clone()))).collect::<Vec<_>>() {
            for (name, watched) in &self.watched {
                let mirrors = watched.mirrors.iter().filter(|((own, _), _)| **own == *kind);
                let objects = mirrors.flat_map(|(_, mirror)| mirror.items.values());
                if let Some(member) = self.fleet.members.get_mut(name) {
                    objects.for_each(|object| member.inventory.insert(Arc::new(object.scaled(&scale))));
                }
            }
            self.fleet.scales.insert(kind, scale);
            self.rebundle_where(|_| true);
        }
    }

    fn member_changed(&mut self, name: &str) {
        self.wake_all(Some(name));
        self.wake_kills(name);
    }

    pub(super) fn disconnected(&mut self, name: &str) {
        let mut dropped = Vec::new();
        self.reconsider(name, |watched, member| {
            (watched.nodes, member.pod_sight) = (Nodes::Unknown, KindState::Syncing);
            (watched.node_mirror.synced, watched.pods.synced) = (false, false);
            member.kinds = kind::allowed(&member.spec.allowed_kinds)
                .into_iter()
                .map(|it| (it.into(), KindState::Syncing))
                .collect();
            member.watches.clear();
            // Nothing would keep the objects of a kind or a namespace that is no longer allowed up to date.
            let is_watched = |(kind, scope): &(Arc<str>, Arc<str>)| {
                let is_whole = scope.is_empty() && !member.spec.is_confined();
                member.kinds.contains_key(&**kind)
                    && (is_whole || member.spec.allowed_namespaces.iter().any(|it| *it == **scope))
            };
            for (_, mirror) in watched.mirrors.extract_if(|key, _| !is_watched(key)) {
                dropped.extend(mirror.items.into_values());
            }
        });
        dropped.into_iter().for_each(|object| self.object_changed(name, Change { old: Some(object), new: None }));
        for slot in self.slots.values_mut() {
            slot.desks.get_mut(name).into_iter().for_each(|desk| desk.pace = Pace::default());
        }
        self.slots.keys().cloned().collect::<Vec<_>>().iter().for_each(|id| self.outdate_census(name, id));
    }

    /// Applies a change, judges the member again, and wakes the bindings if they would notice.
    pub(super) fn reconsider(&mut self, name: &str, change: impl FnOnce(&mut Watched, &mut Member)) {
        let (Some(watched), Some(member)) = (self.watched.get_mut(name), self.fleet.members.get_mut(name)) else {
            return;
        };
        let outline =
            |member: &Member| (member.health.clone(), member.reachable, member.nodeless_since, member.kinds.clone());
        let before = outline(member);
        change(watched, member);
        watched.due = member.judge(&watched.link, &watched.nodes, self.fleet.failure_threshold, self.now);
        member.in_sync = member.kinds.values().all(|state| *state == KindState::Synced);
        member.listed |= member.reachable && !member.is_being_listed();
        watched.status_changed = true;
        if member.health != before.0 {
            tracing::info!(member = name, "{:?}", member.health);
            let nodes_died = member.health == Health::NodesDown && !before.0.is_failed() && self.role == Role::Leader;
            member
                .nodeless_since
                .filter(|_| nodes_died)
                .into_iter()
                .for_each(|at| self.timings.detected(self.now - at));
            if let Some(registration) = self.registrations.items.get(name).filter(|_| before.0 == Health::Connecting) {
                member.resume_failure(&registration.status);
            }
        }
        if outline(member) != before {
            self.member_changed(name);
        }
    }

    pub(super) fn objects_fed(&mut self, name: &str, kind: &Arc<str>, feed: Feed<Observed>) {
        let Some(mut state) = self.fleet.members.get(name).and_then(|member| member.kinds.get(&**kind)).cloned() else {
            return;
        };
        let Some(watched) = self.watched.get_mut(name) else { return };
        let changed = follow(&mut state, &feed);
        for change in watched.mirrors.entry((kind.clone(), "".into())).or_default().feed(feed) {
            self.object_changed(name, change);
        }
        if changed {
            self.reconsider(name, |_, member| drop(member.kinds.insert(kind.to_string(), state)));
        }
    }

    pub(super) fn namespace_fed(&mut self, name: &str, kind: &Arc<str>, namespace: &Arc<str>, feed: Feed<Observed>) {
        let (Some(watched), Some(member)) = (self.watched.get_mut(name), self.fleet.members.get(name)) else { return };
        if !(member.kinds.contains_key(&**kind) && member.spec.is_confined() && member.spec.admits(namespace)) {
            return;
        }
        let mut state = member.watch_state(kind, namespace);
        let changed = follow(&mut state, &feed);
        for change in watched.mirrors.entry((kind.clone(), namespace.clone())).or_default().feed(feed) {
            self.object_changed(name, change);
        }
        if changed {
            self.reconsider(name, |_, member| member.set_watch_state(kind, namespace, state));
            self.member_changed(name);
        }
    }

    pub(super) fn sighted(
        &mut self,
        name: &str,
        namespace: &Arc<str>,
        sighting: Sighting,
        seen: &HashMap<ObjectKey, u64>,
    ) {
        let key = sighting.key().clone();
        let confined = self.fleet.members.get(name).is_some_and(|member| member.spec.is_confined());
        let watch = (key.kind().into(), if confined { namespace.clone() } else { "".into() });
        let Some(mirror) = self.watched.get_mut(name).and_then(|watched| watched.mirrors.get_mut(&watch)) else {
            return;
        };
        let revision = seen.get(&key).copied();
        let place = (namespace.clone(), key);
        let change = match sighting {
            // The watch would never report on any other object again.
            Sighting::Present(object)
                if object.marks.is_some() || object.is_claim() || mirror.items.contains_key(&place) =>
            {
                mirror.reply(*object)
            }
            Sighting::Present(_) => None,
            Sighting::Absent(_) => revision.and_then(|revision| mirror.forget(&place, revision)),
        };
        change.into_iter().for_each(|change| self.object_changed(name, change));
    }

    fn object_changed(&mut self, name: &str, change: Change<Observed>) {
        let (Some(watched), Some(member)) = (self.watched.get_mut(name), self.fleet.members.get_mut(name)) else {
            return;
        };
        match (&change.old, &change.new) {
            (_, Some(new)) => member.inventory.insert(
                self.fleet.scales.get(new.key.kind()).map_or_else(|| new.clone(), |it| Arc::new(new.scaled(it))),
            ),
            (Some(old), None) => member.inventory.remove(&old.namespace, &old.key),
            (None, None) => {}
        }
        if change.old.as_ref().map(|it| it.owner()) != change.new.as_ref().map(|it| it.owner()) {
            change.old.iter().for_each(|object| self.fleet.whereabouts.set(name, object, false));
            change.new.iter().for_each(|object| self.fleet.whereabouts.set(name, object, true));
        }
        watched.strays_changed |= change.old.is_none() || change.new.is_none();
        let mut owners = Vec::new();
        for object in change.both() {
            let id = |binding: &Arc<str>| Id { namespace: object.namespace.clone(), name: binding.clone() };
            let scaled = object
                .scales
                .as_ref()
                .and_then(|(target, _)| member.inventory.namespace(&object.namespace).get(target));
            let claimants = self.fleet.claims.claimants(name, &object.namespace, &object.key);
            claimants.chain(scaled.and_then(Observed::owner)).for_each(|binding| self.stale.push(&id(binding)));
            // A list wakes every binding when it ends.
            if object.is_claim() && !member.is_being_listed() {
                for binding in member.inventory.namespace(&object.namespace).list_possible_claim_users(object) {
                    self.stale.push(&id(binding));
                }
            }
            owners.extend(object.marks.as_ref().map(|marks| id(&marks.binding)));
        }
        for id in owners.iter().filter(|id| self.slots.contains_key(id)).cloned().collect::<Vec<_>>() {
            self.outdate_census(name, &id);
            self.stale.push(&id);
        }
    }

    pub(super) fn tick_members(&mut self) {
        for member in self.fleet.members.values_mut() {
            let lapsed = member.lookouts.extract_if(|_, (_, at)| (self.now - *at).abs() >= LOOKOUT_LAPSE);
            for ((namespace, key), _) in lapsed {
                let users = self.fleet.claims.claimants(&member.name, &namespace, &key);
                users.for_each(|name| self.stale.push(&Id::new(&namespace, name)));
            }
        }
        for (name, watched) in &mut self.watched {
            watched.status_changed = true;
            if let Some(member) =
                self.fleet.members.get(name).filter(|_| watched.strays_changed && self.bindings.synced())
            {
                watched.strays = member.inventory.bindings().filter(|id| self.bindings.get(id).is_none()).collect();
                watched.strays.sort();
                watched.strays_changed = false;
            }
        }
    }

    /// Returns when a member's health is next due to change.
    pub(super) fn judge_members(&mut self) -> Option<Time> {
        let due = self.watched.iter().filter(|(_, watched)| watched.due.is_some_and(|due| due <= self.now));
        for name in due.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.reconsider(&name, |_, _| {});
        }
        self.watched.values().filter_map(|watched| watched.due).min()
    }

    /// Starts the status writes that are needed.
    pub(super) fn report_members(&mut self) {
        let now = self.now;
        for (name, watched) in
            self.watched.iter_mut().filter(|(_, it)| it.status_changed && !it.writing && it.pace.not_before <= now)
        {
            let (Some(member), Some(stored)) = (self.fleet.members.get(name), self.registrations.items.get(name))
            else {
                continue;
            };
            let strays = (!watched.strays_changed).then_some(&watched.strays[..]);
            let room = self.holds_all_room.then(|| member.room.total());
            let status = member.status(&stored.status, stored.generation, &watched.nodes, strays, room, now);
            (watched.status_changed, watched.writing) = (false, status != stored.status);
            if watched.writing {
                self.jobs.push(Job::MemberStatus(stored.clone(), Box::new(status)));
            }
        }
    }

    pub(super) fn member_status_written(&mut self, name: &str, result: Result<Box<Registration>, Failure>) {
        let Some(watched) = self.watched.get_mut(name) else { return };
        watched.writing = false;
        match result {
            Ok(registration) => {
                watched.pace = Pace::default();
                self.registrations
                    .reply(*registration)
                    .into_iter()
                    .for_each(|change| self.registration_changed(change));
            }
            Err(Failure::Conflict(_)) => watched.pace.repeated(self.now),
            Err(failure) => {
                tracing::warn!(member = name, "cannot write its status: {failure}");
                watched.pace.failed(self.now);
            }
        }
    }
}

/// Brings the state of a watch up to date. Returns whether it changed.
pub(super) fn follow<T>(known: &mut KindState, feed: &Feed<T>) -> bool {
    let state = match (feed, &known) {
        // Each retry would otherwise look like hope.
        (Feed::Changed(_) | Feed::Deleted(_), _) | (Feed::Listing | Feed::Broken(None), KindState::Unavailable(_)) => {
            return false;
        }
        (Feed::Listing | Feed::Broken(None), _) => KindState::Syncing,
        (Feed::Broken(Some(why)), _) => KindState::Unavailable(why.clone()),
        (Feed::Listed(_), _) => KindState::Synced,
    };
    std::mem::replace(known, state) != *known
}

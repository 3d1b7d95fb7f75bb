//! The hub objects that bindings refer to and policies select. Each kind is watched from its first use,
//! if a member allows it: an author must not make the controller watch whatever they name.
//! Of Secrets and their like only the metadata is, and one is read when a binding uses it.

use super::{
    Job,
    mirror::{Change, Mirror},
};
use crate::{
    api::{Id, Time},
    cluster::{Failure, Feed},
    plan::{
        KindState,
        propagation::{Catalog, Place},
    },
    workload::{HubObject, Template, kind},
};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// An object that is read on demand.
struct Reading {
    object: HubObject,
    revision: Option<u64>,
    state: State,
}

#[derive(PartialEq)]
enum State {
    Current,
    Fetching,
    /// It changed while it was being read.
    Overtaken,
    Failed(Time),
}

#[derive(Default)]
pub(super) struct Templates {
    pub catalog: Catalog,
    mirrors: HashMap<String, Mirror<Template>>,
    /// The kinds that have been listed at least once.
    listed: BTreeSet<String>,
    users: HashMap<Place, BTreeSet<Id>>,
    readings: BTreeMap<Place, Reading>,
    /// The kinds that some member allows beside the ordinary ones.
    extra_kinds: BTreeSet<String>,
    /// The kinds that are not watched for that reason, and how many selectors name each.
    barred: HashMap<String, usize>,
    /// The Secrets that hold members' kubeconfigs.
    credentials: BTreeSet<Place>,
}

/// What a watch brought.
pub(super) struct Edits {
    pub changes: Vec<Change<Template>>,
    /// The bindings whose bundle may have changed.
    pub users: Vec<Id>,
    pub state_changed: bool,
}

impl Templates {
    /// Returns whether the kind is watched.
    fn follow(&mut self, kind: &str, jobs: &mut Vec<Job>) -> bool {
        if self.catalog.kinds.contains_key(kind) && !self.barred.contains_key(kind) {
            return true;
        }
        let allowed = kind::find(kind).is_some() || kind == kind::PRIORITY_CLASS || self.extra_kinds.contains(kind);
        if allowed {
            self.barred.remove(kind);
            self.catalog.kinds.insert(kind.into(), KindState::Syncing);
            jobs.push(Job::Follow(kind.into()));
        }
        allowed
    }

    /// For a policy's selector.
    pub fn select(&mut self, kind: &str, jobs: &mut Vec<Job>) {
        if kind::is_route(kind) {
            self.follow(kind::SERVICE, jobs);
        }
        if !self.follow(kind, jobs) {
            *self.barred.entry(kind.into()).or_default() += 1;
            self.catalog.kinds.insert(kind.into(), KindState::Unavailable(not_allowed(kind)));
        }
    }

    pub fn deselect(&mut self, kind: &str) {
        let Some(selectors) = self.barred.get_mut(kind) else { return };
        *selectors -= 1;
        if *selectors == 0 {
            self.barred.remove(kind);
            self.catalog.kinds.remove(kind);
        }
    }

    /// Takes what the MemberClusters say. Returns the bindings whose bundle may have changed.
    pub fn guard(
        &mut self,
        kinds: BTreeSet<String>,
        credentials: BTreeSet<Place>,
        jobs: &mut Vec<Job>,
    ) -> BTreeSet<Id> {
        let (new_kinds, changed) = (&kinds - &self.extra_kinds, &credentials ^ &self.credentials);
        (self.extra_kinds, self.credentials) = (kinds, credentials);
        for kind in &new_kinds {
            if self.barred.contains_key(kind) {
                self.follow(kind, jobs);
            }
        }
        let touched =
            self.users.iter().filter(|(place, _)| new_kinds.contains(place.1.kind()) || changed.contains(place));
        touched.flat_map(|(_, users)| users).cloned().collect()
    }

    pub fn are_read(&self) -> bool {
        self.catalog.kinds.values().all(|state| *state != KindState::Syncing)
            && self.readings.values().all(|reading| !matches!(reading.object, HubObject::Loading))
    }

    pub fn users_of(&self, place: &Place) -> impl Iterator<Item = &Id> + use<'_> {
        self.users.get(place).into_iter().flatten()
    }

    pub fn get(&mut self, user: &Id, place: &Place, jobs: &mut Vec<Job>) -> HubObject {
        let kind = place.1.kind();
        self.users.entry(place.clone()).or_default().insert(user.clone());
        if self.credentials.contains(place) {
            return HubObject::Unusable(format!("{} holds a member's kubeconfig and is never copied", place.1));
        }
        if !self.follow(kind, jobs) {
            return HubObject::Unusable(not_allowed(kind));
        }
        if Template::is_read_on_demand(kind) {
            let reading = self.readings.entry(place.clone()).or_insert_with(|| {
                jobs.push(Job::Fetch(place.0.clone(), place.1.clone()));
                Reading { object: HubObject::Loading, revision: None, state: State::Fetching }
            });
            return reading.object.clone();
        }
        match (self.catalog.get(place).and_then(|template| template.content.clone()), self.catalog.kinds.get(kind)) {
            (Some(content), _) => content,
            _ if self.listed.contains(kind) => HubObject::Absent,
            (_, Some(KindState::Unavailable(why))) => {
                HubObject::Unusable(format!("cannot read {} on the hub: {why}", place.1))
            }
            _ => HubObject::Loading,
        }
    }

    pub fn release(&mut self, user: &Id, place: &Place) {
        if self.users.get_mut(place).is_some_and(|users| users.remove(user) && users.is_empty()) {
            self.users.remove(place);
            // One that is being read stays, so that two reads of it never race.
            if self.readings.get(place).is_some_and(|reading| !reading.is_under_way()) {
                self.readings.remove(place);
            }
        }
    }

    pub fn followed(&mut self, kind: &str, feed: Feed<Template>, jobs: &mut Vec<Job>) -> Edits {
        let state_changed = self.catalog.kinds.get_mut(kind).is_some_and(|known| super::members::follow(known, &feed));
        let is_list = matches!(feed, Feed::Listed(_));
        if let Feed::Broken(Some(why)) = &feed
            && state_changed
        {
            tracing::warn!("edits to {kind} objects on the hub are not seen: {why}");
        }
        if is_list {
            self.listed.insert(kind.into());
        }
        let changes = self.mirrors.entry(kind.into()).or_default().feed(feed);
        let mut touched = BTreeSet::new();
        for change in &changes {
            change.old.iter().for_each(|template| self.catalog.set(template, false));
            change.new.iter().for_each(|template| self.catalog.set(template, true));
            let [old, new] = [&change.old, &change.new].map(|it| it.as_ref().and_then(|it| it.content.as_ref()));
            if !old.zip(new).is_some_and(|(old, new)| old.is_like(new)) {
                touched.extend(change.both().map(|template| template.place()));
            }
        }
        if is_list || state_changed {
            touched.extend(self.users.keys().filter(|(_, key)| key.kind() == kind).cloned());
        }
        let mut users = Vec::new();
        for place in &touched {
            match self.readings.get_mut(place) {
                None => users.extend(self.users_of(place).cloned()),
                Some(_) if changes.is_empty() && !is_list => {}
                Some(reading) if reading.is_under_way() => reading.state = State::Overtaken,
                Some(reading) if reading.revision != self.catalog.get(place).map(|it| it.version.revision) => {
                    reading.fetch(place, jobs)
                }
                Some(_) => {}
            }
        }
        Edits { changes, users, state_changed }
    }

    /// Returns the bindings whose bundle may have changed.
    pub fn fetched(
        &mut self,
        place: Place,
        result: Result<(HubObject, Option<u64>), Failure>,
        now: Time,
        jobs: &mut Vec<Job>,
    ) -> Vec<Id> {
        if !self.users.contains_key(&place) {
            self.readings.remove(&place);
        }
        let Some(reading) = self.readings.get_mut(&place) else { return Vec::new() };
        let overtaken = std::mem::replace(&mut reading.state, State::Current) == State::Overtaken;
        let object = match result {
            Ok((object, revision)) => {
                reading.revision = revision;
                object
            }
            Err(failure) => {
                reading.state = State::Failed(now);
                match reading.object {
                    HubObject::Loading => HubObject::Unusable(format!("cannot read {} on the hub: {failure}", place.1)),
                    _ => reading.object.clone(),
                }
            }
        };
        if overtaken {
            reading.fetch(&place, jobs);
        }
        if reading.object.is_like(&object) {
            return Vec::new();
        }
        reading.object = object;
        self.users_of(&place).cloned().collect()
    }

    pub fn retry(&mut self, failed_before: Time, jobs: &mut Vec<Job>) {
        for (place, reading) in &mut self.readings {
            if matches!(reading.state, State::Failed(at) if at <= failed_before) {
                reading.fetch(place, jobs);
            }
        }
    }
}

fn not_allowed(kind: &str) -> String {
    format!("no member allows the kind {kind}: see `lifeboat join --allow-kind`")
}

impl Reading {
    fn is_under_way(&self) -> bool {
        matches!(self.state, State::Fetching | State::Overtaken)
    }

    fn fetch(&mut self, (namespace, key): &Place, jobs: &mut Vec<Job>) {
        self.state = State::Fetching;
        jobs.push(Job::Fetch(namespace.clone(), key.clone()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::ObjectKey;

    #[test]
    fn a_kind_is_watched_only_once_a_member_allows_it() {
        let (mut templates, mut jobs) = (Templates::default(), Vec::new());
        let (user, place) = (Id::new("shop", "web"), ("shop".into(), ObjectKey::new("Widget.example.com", "one")));
        assert!(matches!(templates.get(&user, &place, &mut jobs), HubObject::Unusable(_)));
        ["Widget.example.com", "Typo"].iter().for_each(|kind| templates.select(kind, &mut jobs));
        templates.deselect("Typo");
        assert!(jobs.is_empty() && templates.catalog.kinds.len() == 1);

        assert_eq!(templates.guard(["Widget.example.com".into()].into(), [].into(), &mut jobs), [user.clone()].into());
        assert!(matches!(templates.get(&user, &place, &mut jobs), HubObject::Loading));
        assert!(matches!(jobs[..], [Job::Follow(_)]));
    }
}

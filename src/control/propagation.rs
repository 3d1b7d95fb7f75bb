//! Feeds the planner of policies, one hub object at a time, and starts its deeds.

use super::{
    Engine, Job,
    lane::WIDTH,
    mirror::{Change, Scoped},
    queue::{Pace, Queue},
};
use crate::{
    api::{Id, Time},
    cluster::{Failure, Feed},
    plan::{
        Binding,
        propagation::{Place, Propagation, Scene},
    },
    workload::Template,
};
use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

#[derive(Default)]
pub(super) struct Propagator {
    pub policies: Scoped<Propagation>,
    /// By their namespace and the name that a selector gives, or none, as there may be one for each object.
    index: HashMap<Id, BTreeSet<Id>>,
    /// The namespaces whose objects are all to be reviewed. The empty one stands for all.
    pub unsettled: BTreeSet<Arc<str>>,
    /// The binding that a policy made for each object.
    made: HashMap<Place, Id>,
    pub stale: Queue<Place>,
    /// The deeds under way, each with its policy.
    busy: HashMap<Place, Option<Id>>,
    /// Deeds that failed, with their policy and the cause.
    troubled: BTreeMap<Place, (Pace, Option<(Id, String)>)>,
    pub alarms: BTreeSet<(Time, Place)>,
    reporting: BTreeSet<Id>,
    reports_due: bool,
}

impl Propagator {
    fn policies_for(&self, (namespace, key): &Place) -> impl Iterator<Item = &Propagation> + use<'_> {
        let entries = ["", &**namespace].map(|scope| [Id::new(scope, ""), Id::new(scope, key.name())]);
        let ids = entries.into_iter().flatten().filter_map(|entry| self.index.get(&entry)).flatten();
        ids.filter_map(|id| self.policies.get(id)).map(Arc::as_ref)
    }
}

impl Engine {
    pub(super) fn propagation_changed(&mut self, Change { old, new }: Change<Propagation>) {
        let propagator = &mut self.propagator;
        propagator.reports_due = true;
        let edition = |it: &Arc<Propagation>| (it.version.uid.clone(), it.generation, it.decode_error.clone());
        let Some(id) = new.as_ref().or(old.as_ref()).map(|policy| policy.id.clone()) else { return };
        if old.as_ref().map(edition) == new.as_ref().map(edition) {
            return;
        }
        for (policy, present) in old.iter().map(|it| (it, false)).chain(new.iter().map(|it| (it, true))) {
            for entry in policy.spec.resource_selectors.iter().map(|it| id.sibling(it.name.as_deref().unwrap_or(""))) {
                let ids = propagator.index.entry(entry.clone()).or_default();
                _ = if present { ids.insert(id.clone()) } else { ids.remove(&id) };
                if ids.is_empty() {
                    propagator.index.remove(&entry);
                }
            }
        }
        new.iter().flat_map(|policy| &policy.kinds).for_each(|kind| self.templates.select(kind, &mut self.jobs));
        old.iter().flat_map(|policy| &policy.kinds).for_each(|kind| self.templates.deselect(kind));
        propagator.troubled.clear();
        propagator.unsettled.insert(id.namespace);
    }

    pub(super) fn wake_template(&mut self, place: &Place) {
        if self.propagator.made.contains_key(place) || self.propagator.policies_for(place).next().is_some() {
            self.propagator.stale.push(place);
        }
    }

    pub(super) fn templates_fed(&mut self, kind: &str, feed: Feed<Template>) {
        let edits = self.templates.followed(kind, feed, &mut self.jobs);
        edits.users.iter().for_each(|id| self.rebundle(id));
        if edits.state_changed {
            self.propagator.reports_due = true;
            self.propagator.unsettled.insert("".into());
            return;
        }
        for change in edits.changes {
            let same =
                |(old, new): (&Arc<Template>, &Arc<Template>)| (&old.labels, &old.tie) == (&new.labels, &new.tie);
            if change.old.as_ref().zip(change.new.as_ref()).is_some_and(same) {
                continue;
            }
            for template in change.both() {
                let (place, catalog) = (template.place(), &self.templates.catalog);
                let holders = self.templates.users_of(&place).filter_map(|id| origin_of(self.bindings.get(id)?));
                let places: Vec<_> =
                    catalog.tied_to(template).into_iter().map(|it| it.place()).chain(holders).collect();
                places.iter().chain([&place]).for_each(|place| self.wake_template(place));
            }
        }
    }

    /// For a change to a binding's spec or marks, or to whether it exists.
    pub(super) fn origin_changed(&mut self, change: &Change<Binding>) {
        let made = &mut self.propagator.made;
        if let Some((old, place)) = change.old.as_ref().and_then(|old| Some((old, origin_of(old)?)))
            && made.get(&place) == Some(&old.id)
        {
            made.remove(&place);
        }
        if let Some((new, place)) = change.new.as_ref().and_then(|new| Some((new, origin_of(new)?))) {
            made.entry(place).or_insert(new.id.clone());
        }
        for binding in change.both() {
            self.propagator.reports_due |= binding.origin.is_some();
            for key in
                binding.application.resources.iter().chain(binding.origin.as_ref().map(|origin| &origin.template))
            {
                self.wake_template(&(binding.id.namespace.clone(), key.clone()));
            }
        }
    }

    /// Returns whether more could be reviewed at once.
    pub(super) fn review_templates(&mut self, limit: usize) -> bool {
        let unsettled = std::mem::take(&mut self.propagator.unsettled);
        if !unsettled.is_empty() {
            let places = self.templates.catalog.all().map(|it| it.place()).chain(self.propagator.made.keys().cloned());
            let places: BTreeSet<_> =
                places.filter(|(own, _)| unsettled.contains("") || unsettled.contains(own)).collect();
            places.iter().for_each(|place| self.wake_template(place));
        }
        while let Some((_, place)) = self.propagator.alarms.first().filter(|(due, _)| *due <= self.now).cloned() {
            self.propagator.alarms.pop_first();
            self.propagator.stale.push(&place);
        }
        for _ in 0..limit {
            // Bindings that exist go first, since a move may be among them.
            let is_free = self.propagator.policies.synced()
                && self.propagator.busy.len() < WIDTH / 2
                && !self.decisions.is_backed_up();
            let Some(place) = is_free.then(|| self.propagator.stale.pop()).flatten() else { return false };
            self.review_template(place);
        }
        true
    }

    fn review_template(&mut self, place: Place) {
        let propagator = &self.propagator;
        if propagator.busy.contains_key(&place) {
            return;
        }
        let review = Scene {
            now: self.now,
            catalog: &self.templates.catalog,
            policies: &|template| propagator.policies_for(&template.place()).collect(),
            made_for: &|place| self.bindings.get(propagator.made.get(place)?).cloned(),
            was_written: &|binding| {
                self.slots.get(&binding.id).is_some_and(|it| it.written.as_ref() == Some(&binding.version.uid))
            },
            binding_exists: &|id| self.bindings.get(id).is_some(),
            is_bound_by_hand: &|place| {
                let mut users = self.templates.users_of(place).filter_map(|id| self.bindings.get(id));
                !Template::is_read_on_demand(place.1.kind())
                    && users.any(|it| it.origin.is_none() && it.application.resources.contains(&place.1))
            },
        }
        .review(&place);
        let deed =
            review.deed.filter(|deed| !deed.depends_on_undecodable(|id| propagator.policies.get(id).map(Arc::as_ref)));

        let propagator = &mut self.propagator;
        let pause = propagator.troubled.get(&place).map(|(pace, _)| pace.not_before).filter(|due| *due > self.now);
        propagator.alarms.extend(review.wake.into_iter().chain(pause).map(|due| (due, place.clone())));
        match deed {
            None => propagator.reports_due |= propagator.troubled.remove(&place).is_some(),
            Some(_) if pause.is_some() => {}
            Some(deed) => {
                propagator.busy.insert(place.clone(), review.policy);
                self.jobs.push(Job::Deed(place, deed));
            }
        }
    }

    pub(super) fn deed_returned(&mut self, place: Place, result: Result<Option<Box<Binding>>, Failure>) {
        let propagator = &mut self.propagator;
        let policy = propagator.busy.remove(&place).flatten();
        propagator.stale.push(&place);
        let (pace, trouble) = propagator.troubled.entry(place.clone()).or_default();
        match result {
            Ok(Some(binding)) => {
                pace.repeated(self.now);
                self.slots.entry(binding.id.clone()).or_default().written = Some(binding.version.uid.clone());
                self.stale.push(&binding.id);
                self.bindings.reply(*binding).into_iter().for_each(|change| self.binding_changed(change));
            }
            // The watch is about to bring the newer state.
            Ok(None) | Err(Failure::Conflict(_) | Failure::NotFound(_)) => pace.failed(self.now),
            Err(failure) => {
                let why =
                    format!("cannot write the binding for {}: {failure}", Id::new(&place.0, &place.1.to_string()));
                tracing::warn!("{why}");
                pace.failed(self.now);
                (*trouble, propagator.reports_due) = (policy.map(|policy| (policy, why)), true);
            }
        }
    }

    /// Waits until the deeds are done, so that a bulk apply costs one status write.
    pub(super) fn report_propagations(&mut self) {
        let propagator = &mut self.propagator;
        let is_quiet = propagator.policies.synced() && propagator.stale.is_empty() && propagator.busy.is_empty();
        if !is_quiet || !std::mem::take(&mut propagator.reports_due) {
            return;
        }
        let mut counts: HashMap<(&str, &str), i32> = HashMap::new();
        for (binding, origin) in self.bindings.values().filter_map(|it| Some((it, it.origin.as_ref()?))) {
            let scope = if origin.policy.starts_with("Cluster") { "" } else { &binding.id.namespace };
            *counts.entry((scope, &origin.policy)).or_default() += 1;
        }
        let troubles: HashMap<_, _> =
            propagator.troubled.values().filter_map(|(_, it)| it.as_ref().map(|(id, why)| (id, why))).collect();
        for policy in propagator.policies.values() {
            let count = counts.get(&(&*policy.id.namespace, policy.title.as_str())).copied().unwrap_or(0);
            let status = policy.report(&self.templates.catalog, count, troubles.get(&policy.id).copied(), self.now);
            if let Some(status) = status.filter(|status| *status != policy.status)
                && propagator.reporting.insert(policy.id.clone())
            {
                self.jobs.push(Job::PropagationStatus(policy.clone(), Box::new(status)));
            }
        }
    }

    pub(super) fn propagation_status_written(&mut self, id: &Id, result: Result<Box<Propagation>, Failure>) {
        self.propagator.reporting.remove(id);
        self.propagator.reports_due = true;
        match result {
            Ok(policy) => {
                self.propagator.policies.reply(*policy).into_iter().for_each(|it| self.propagation_changed(it))
            }
            Err(Failure::Conflict(_) | Failure::NotFound(_)) => {}
            Err(failure) => tracing::warn!(policy = %id, "cannot write its status: {failure}"),
        }
    }
}

pub(super) fn origin_of(binding: &Arc<Binding>) -> Option<Place> {
    binding.origin.as_ref().map(|origin| (binding.id.namespace.clone(), origin.template.clone()))
}

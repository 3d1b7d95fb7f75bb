//! A model hub: each `object` has a revision, a generation and finalizers, and `api` answers the controller.

mod api;
mod decoding;
mod object;

pub use object::Kind;

use crate::{checker::Observation, world::NAMESPACE};
use lifeboat::{
    api::Scope,
    api::{Record, ResourceBindingSpec, Time},
    cluster::Feed,
    control::Event,
    plan::{Binding, Task, kills::Kill},
    workload::kind,
};
use object::{Object, Parsed};
use serde_json::{Value, json};
use std::collections::BTreeMap;

pub type Objects = BTreeMap<(Kind, String), Object>;

#[derive(Default)]
pub struct Hub {
    pub objects: Objects,
    /// With the watch that each belongs to.
    pub events: Vec<(usize, Event)>,
    pub facts: Vec<Observation>,
    pub now: Time,
    revision: u64,
}

/// The objects of one kind.
macro_rules! all {
    ($hub:expr, $kind:ident) => {
        $hub.objects.values().filter_map(|it| if let Parsed::$kind(it, ..) = &it.parsed { Some(it) } else { None })
    };
}

impl Hub {
    pub fn has(&self, kind: Kind, name: &str) -> bool {
        self.objects.contains_key(&(kind, name.into()))
    }

    pub fn bindings(&self) -> impl Iterator<Item = &Binding> {
        all!(self, Binding)
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        all!(self, Task)
    }

    pub fn kills(&self) -> impl Iterator<Item = &Kill> {
        all!(self, Kill)
    }

    pub fn spec(&self, binding: &str) -> Option<&ResourceBindingSpec> {
        let Parsed::Binding(_, spec) = &self.objects.get(&(Kind::Binding, binding.into()))?.parsed else { return None };
        Some(spec)
    }

    pub fn record(&self, binding: &str) -> Record {
        self.bindings().find(|it| *it.id.name == *binding).map(|it| it.record.clone()).unwrap_or_default()
    }

    fn store(&mut self, kind: Kind, name: &str, object: Object, gone: bool) -> Parsed {
        self.events.push((kind as usize, object.event(gone)));
        self.facts.extend(object.fact(gone));
        let (key, parsed) = ((kind, name.into()), object.parsed.clone());
        _ = if gone { self.objects.remove(&key) } else { self.objects.insert(key, object) };
        parsed
    }

    fn fresh_metadata(&mut self, kind: Kind, name: &str) -> Value {
        self.revision += 1;
        let namespace = if matches!(kind, Kind::Member | Kind::Kill) { "" } else { NAMESPACE };
        let (uid, revision) = (format!("uid-{}", self.revision), self.revision.to_string());
        json!({"name": name, "namespace": namespace, "uid": uid, "resourceVersion": revision, "generation": 1, "creationTimestamp": self.now})
    }

    /// Changes the object, making it first if need be.
    pub fn edit(&mut self, kind: Kind, name: &str, change: impl FnOnce(&mut Value)) -> Parsed {
        let old = self.objects.get_mut(&(kind, name.into())).map(Object::json);
        let mut json = old.clone().unwrap_or_else(|| json!({"metadata": self.fresh_metadata(kind, name)}));
        change(&mut json);
        let deletion = json["metadata"]["deletionTimestamp"].clone();
        if old.is_some_and(|old| json["spec"] != old["spec"] || deletion != old["metadata"]["deletionTimestamp"]) {
            json["metadata"]["generation"] = (json["metadata"]["generation"].as_i64().unwrap() + 1).into();
        }
        self.revision += 1;
        json["metadata"]["resourceVersion"] = self.revision.to_string().into();
        let held = json["metadata"]["finalizers"].as_array().is_some_and(|it| !it.is_empty());
        self.store(kind, name, Object::new(kind, json), deletion.is_string() && !held)
    }

    pub fn delete(&mut self, kind: Kind, name: &str) {
        let now = self.now;
        self.edit(kind, name, |object| object["metadata"]["deletionTimestamp"] = json!(now));
    }

    /// What applying every user's object again would give: new UIDs, and no status, task or kill.
    pub fn rebuilt(&mut self) -> Objects {
        let kept = self.objects.clone().into_iter().filter(|((kind, _), object)| {
            !matches!(kind, Kind::Task | Kind::Kill) && object.json["metadata"]["deletionTimestamp"].is_null()
        });
        let apply = |((kind, name), object): ((Kind, String), Object)| {
            let mut json = Value::clone(&object.json);
            json["metadata"] = self.fresh_metadata(kind, &name);
            json.as_object_mut().unwrap().remove("status");
            ((kind, name), Object::new(kind, json))
        };
        kept.map(apply).collect()
    }

    /// No watch reports this, so they must all be started again.
    pub fn restore(&mut self, backup: Objects) {
        let lost = std::mem::replace(&mut self.objects, backup);
        self.facts.push(Observation::HubRestored);
        let gone = lost.iter().filter(|(key, _)| !self.objects.contains_key(key));
        self.facts.extend(gone.filter_map(|(_, object)| object.fact(true)));
        self.facts.extend(self.objects.values().filter_map(|object| object.fact(false)));
    }

    /// What each watch says when it starts.
    pub fn lists(&mut self) -> Vec<(usize, Event)> {
        // This is where a field of the record that does not survive being stored would be lost.
        self.objects.iter_mut().for_each(|((kind, _), object)| *object = Object::new(*kind, object.json()));
        let config_maps = self.objects.iter().filter(|((kind, _), _)| *kind == Kind::ConfigMap);
        let config_maps = Feed::Listed(config_maps.map(|(_, object)| object.template()).collect());
        vec![
            (Kind::Member as usize, Event::Members(Feed::Listed(all!(self, Member).cloned().collect()))),
            (
                Kind::Binding as usize,
                Event::Bindings(Scope::Namespaced, Feed::Listed(self.bindings().cloned().collect())),
            ),
            (Kind::Binding as usize, Event::Bindings(Scope::Cluster, Feed::Listed(Vec::new()))),
            (Kind::Binding as usize, Event::Propagations(Scope::Namespaced, Feed::Listed(Vec::new()))),
            (Kind::Binding as usize, Event::Propagations(Scope::Cluster, Feed::Listed(Vec::new()))),
            (Kind::Task as usize, Event::Tasks(Feed::Listed(self.tasks().cloned().collect()))),
            (Kind::Kill as usize, Event::Kills(Feed::Listed(self.kills().cloned().collect()))),
            (Kind::Kill as usize, Event::Policies(Feed::Listed(Vec::new()))),
            (Kind::ConfigMap as usize, Event::Followed(kind::CONFIG_MAP.into(), config_maps)),
        ]
    }
}

//! The controller's requests. Each write is conditional on the revision that it names.

use super::{Hub, Kind, Object, Parsed};
use crate::world::NAMESPACE;
use lifeboat::{
    api::{Id, ObjectKey, Version, marks},
    cluster::Failure,
    control::{Done, Event, Job},
    hub::Written,
    plan::{Binding, DeletionScope, HubWrite, Registration, kills::Step},
    workload::{HubObject, Manifest, kind},
};
use serde_json::{Value, json};
use std::sync::Arc;

impl Hub {
    fn at(&mut self, kind: Kind, name: &str, version: &Version) -> Result<&mut Object, Failure> {
        let object = self.objects.get_mut(&(kind, name.into())).ok_or(Failure::NotFound("it is gone".into()))?;
        if object.version() == version { Ok(object) } else { Err(Failure::Conflict("it has changed".into())) }
    }

    fn put_status(
        &mut self,
        kind: Kind,
        name: &str,
        version: &Version,
        set: impl FnOnce(&mut Parsed),
    ) -> Result<Parsed, Failure> {
        let mut object = self.at(kind, name, version)?.clone();
        self.revision += 1;
        object.version().revision = self.revision;
        set(&mut object.parsed);
        Ok(self.store(kind, name, object, false))
    }

    fn create(&mut self, kind: Kind, name: &str, spec: Value) -> Result<Parsed, Failure> {
        match self.has(kind, name) {
            true => Err(Failure::Conflict("it exists".into())),
            false => Ok(self.edit(kind, name, |object| object["spec"] = spec)),
        }
    }

    fn delete_at(&mut self, kind: Kind, name: &str, version: &Version) -> Result<(), Failure> {
        if Failure::optional(self.at(kind, name, version))?.is_some() {
            self.delete(kind, name);
        }
        Ok(())
    }

    pub fn serve(&mut self, job: Job) -> Event {
        match job {
            Job::Hub { id, binding, write } => {
                let result = self.write(&id, binding.as_deref(), write);
                Event::Hub(id, result)
            }
            Job::MemberStatus(old, status) => {
                let new = Registration { status: *status, ..Registration::clone(&old) };
                let stored = self.put_status(Kind::Member, &old.name, &old.version, |it| {
                    let Parsed::Member(it) = it else { unreachable!() };
                    it.status = new.status.clone();
                });
                let version = Version { revision: self.revision, ..old.version.clone() };
                Event::MemberStatus(old.name.clone(), stored.map(|_| Box::new(Registration { version, ..new })))
            }
            Job::Fetch(namespace, key) => {
                let found = self.fetch(&key);
                Event::Fetched(namespace, key, Ok(found))
            }
            Job::Kill { member, subject, step } => Event::Kill { member, subject, result: self.take(step) },
            other => unreachable!("{other:?} is not for the hub"),
        }
    }

    fn fetch(&mut self, key: &ObjectKey) -> (HubObject, Option<u64>) {
        let stored = self.objects.get_mut(&(Kind::ConfigMap, key.name().into()));
        let Some(object) = stored.filter(|_| key.kind() == kind::CONFIG_MAP) else { return (HubObject::Absent, None) };
        (HubObject::Found(Arc::new(Manifest::new(object.json(), NAMESPACE).unwrap())), Some(object.version().revision))
    }

    fn write(&mut self, id: &Id, binding: Option<&Binding>, write: HubWrite) -> Result<Written, Failure> {
        let stored = match write {
            HubWrite::Record(record) => self.put_status(Kind::Binding, &id.name, &binding.unwrap().version, |it| {
                let Parsed::Binding(it, _) = it else { unreachable!() };
                it.record = *record;
            })?,
            HubWrite::AddFinalizer | HubWrite::RemoveFinalizer => {
                let finalizers = Vec::from_iter(matches!(write, HubWrite::AddFinalizer).then_some(marks::FINALIZER));
                self.at(Kind::Binding, &id.name, &binding.unwrap().version)?;
                let stored = self.edit(Kind::Binding, &id.name, |it| it["metadata"]["finalizers"] = json!(finalizers));
                if finalizers.is_empty() {
                    return Ok(Written::Released);
                }
                stored
            }
            HubWrite::CheckUninstall => return Ok(Written::Uninstalling(DeletionScope::default())),
            HubWrite::CreateTask(new) => {
                self.create(Kind::Task, new.metadata.name.as_ref().unwrap(), json!(new.spec))?
            }
            HubWrite::TaskStatus(old, status) => self.put_status(Kind::Task, &old.id.name, &old.version, |it| {
                let Parsed::Task(it) = it else { unreachable!() };
                it.status = Some(*status);
            })?,
            HubWrite::DeleteTask(old) => {
                self.delete_at(Kind::Task, &old.id.name, &old.version)?;
                return Ok(Written::TaskDeleted(old.id.clone(), old.version.clone()));
            }
        };
        Ok(match stored {
            Parsed::Binding(binding, _) => Written::Binding(Box::new(binding)),
            Parsed::Task(task) => Written::Task(Box::new(task)),
            _ => unreachable!(),
        })
    }

    fn take(&mut self, step: Step) -> Result<Done, Failure> {
        let stored = match step {
            Step::Create(new) => self.create(Kind::Kill, new.metadata.name.as_ref().unwrap(), json!(new.spec))?,
            Step::Status(old, status) => self.put_status(Kind::Kill, &old.name, &old.version, |it| {
                let Parsed::Kill(it) = it else { unreachable!() };
                it.status = *status;
            })?,
            Step::Delete(old) => {
                return self.delete_at(Kind::Kill, &old.name, &old.version).map(|()| Done::Deleted(old));
            }
            other => unreachable!("{other:?} is not for the hub"),
        };
        let Parsed::Kill(kill) = stored else { unreachable!() };
        Ok(Done::Stored(Box::new(kill)))
    }
}

//! Whose an object on a member is, and whether the binding may write it.

use super::{Planner, claims::Handover, propagation::is_binding_name};
use crate::{
    api::{ConflictResolution, ObjectKey},
    workload::{
        Bundle, Manifest, Observed,
        kind::{self, Role},
    },
};
use chrono::TimeDelta;
use std::collections::BTreeSet;

/// A change to another binding's claims does not requeue a binding that waits for a handover.
const HANDOVER_POLL_INTERVAL: TimeDelta = TimeDelta::seconds(1);

impl<'a> Planner<'a> {
    /// The object, if it is not the binding's and the binding is told to take it over.
    pub(super) fn adoptee(&self, bundle: &Bundle, member: &str, key: &ObjectKey) -> Option<&'a Observed> {
        self.directives
            .conflict_resolution
            .filter(|it| *it == ConflictResolution::Overwrite && !bundle.dependencies.contains(key))?;
        let live = self.holdings(member).get(key).or_else(|| self.notes(member).foreign.get(key).map(Box::as_ref))?;
        let is_stray = live.owner().is_some_and(|binding| !(self.input.binding_exists)(binding));
        (is_stray || (live.marks.is_none() && !live.other_hub)).then_some(live)
    }

    /// Whether a dependency is there already and is written by the binding that a policy made for it, overrides and all.
    /// The same holds for a networking object that another binding writes with other content.
    pub(super) fn is_provided(&self, bundle: &Bundle, member: &str, key: &ObjectKey) -> bool {
        let is_provided_dependency = bundle.dependencies.contains(key)
            && self.holdings(member).get(key).is_some()
            && self.input.fleet.claims.has_principal(member, self.input.binding, key);
        is_provided_dependency || self.is_written_by_rival(bundle, member, key)
    }

    fn is_shared_networking_object(&self, key: &ObjectKey) -> bool {
        self.input.binding.origin.is_some() && kind::is_networking(key.kind())
    }

    /// Policies with different overrides may select one route or NetworkPolicy. A conflict would block the writes of a
    /// workload, so the object's own binding decides its content, or else the binding that wrote it first.
    fn is_written_by_rival(&self, bundle: &Bundle, member: &str, key: &ObjectKey) -> bool {
        let (binding, claims) = (self.input.binding, &self.input.fleet.claims);
        if !self.is_shared_networking_object(key) || binding.is_made_for(key) {
            return false;
        }
        let marks = self.holdings(member).get(key).and_then(|live| live.marks.as_ref());
        let Some((marks, manifest)) = marks.zip(bundle.manifests.iter().find(|it| it.key == *key)) else {
            return false;
        };
        let mut digests = claims.rivals(member, binding, key).into_iter().filter_map(|(digest, _)| digest);
        marks.digest != manifest.digest
            && digests
                .any(|it| it != manifest.digest && (it == marks.digest || claims.has_principal(member, binding, key)))
    }

    /// Whether `owner` is the binding that a policy of version 0.1.0 made for `key`, which did not mark it as shared.
    fn may_take_over(&self, member: &str, key: &ObjectKey, owner: &str) -> bool {
        let (binding, claims) = (self.input.binding, &self.input.fleet.claims);
        self.is_shared_networking_object(key)
            && match (self.input.binding_exists)(owner) {
                true => claims.list_handover_bindings(member, binding, key, Handover::Source).contains(&owner),
                // With `preserveResourcesOnDeletion`, it is deleted without waiting for the handover.
                false => is_binding_name(key, owner),
            }
    }

    /// Why one of `keys` can be neither deleted nor released on `member` yet: another binding needs it, and either has
    /// not recorded it or has not replaced this binding's ownership mark.
    pub(super) fn find_pending_handover(&self, member: &str, keys: &BTreeSet<ObjectKey>) -> Option<String> {
        let (binding, claims) = (self.input.binding, &self.input.fleet.claims);
        let companions = keys.iter().filter(|key| binding.origin.is_some() && kind::is_companion(key.kind()));
        let (key, recipient) = companions.filter(|key| self.holdings(member).get(key).is_some()).find_map(|key| {
            let recipient = match claims.rivals(member, binding, key).first() {
                Some((_, rival)) => self.own(member, key).map(|_| *rival),
                None => claims.list_handover_bindings(member, binding, key, Handover::Recipient).first().copied(),
            };
            Some((key, recipient?))
        })?;
        self.has_passed(self.now + HANDOVER_POLL_INTERVAL);
        Some(format!("{key} on {member} is kept for binding {recipient}"))
    }

    pub(super) fn is_foreign(&self, member: &str, key: &ObjectKey) -> bool {
        self.holdings(member).get(key).map_or(self.notes(member).foreign.contains_key(key), |live| live.marks.is_none())
    }

    /// Whether this binding has to keep reading an object that is not ours. One does so for all that use a dependency.
    pub(super) fn keeps_watch(&self, bundle: &Bundle, member: &str, key: &ObjectKey) -> bool {
        let id = &self.input.binding.id;
        let lookout = || self.member(member)?.lookouts.get(&(id.namespace.clone(), key.clone()));
        self.notes(member).foreign.contains_key(key)
            && (!bundle.dependencies.contains(key) || lookout().is_none_or(|(binding, _)| *binding == id.name))
    }

    /// Why the manifest may not be written on the member. A dependency that the member has of its own is just used.
    pub(super) fn conflict(&self, bundle: &Bundle, member: &str, manifest: &Manifest) -> Option<String> {
        let key = &manifest.key;
        if self.adoptee(bundle, member, key).is_some() {
            return None;
        }
        if self.is_foreign(member, key) {
            let why = format!("{key} already exists on {member} and was not placed by this hub, so it is left alone");
            return (!bundle.dependencies.contains(key)).then_some(why);
        }
        let live = self.holdings(member).get(key)?;
        if let Some(owner) = live.owner() {
            return (*owner != self.input.binding.id.name && !self.may_take_over(member, key, owner))
                .then(|| format!("{key} on {member} belongs to binding {owner}"));
        }
        if self.is_provided(bundle, member, key)
            || live.rollout_hash.is_some()
            || (self.input.binding.is_made_for(key)
                && (kind::role(key.kind()) == Role::Shared || kind::is_networking(key.kind())))
        {
            return None;
        }
        let content = live.marks.as_ref().map(|marks| marks.digest.as_str()).filter(|it| *it != manifest.digest)?;
        let rivals = self.input.fleet.claims.rivals(member, self.input.binding, key);
        let (_, keeper) = rivals.into_iter().find(|(digest, _)| *digest == Some(content))?;
        Some(format!("binding {keeper} wants {key} on {member} with other content, and was there first"))
    }
}

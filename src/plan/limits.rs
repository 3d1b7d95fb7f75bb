//! What happens at the limits of a hub: too many members, and a record that it cannot store.

use super::{Binding, Registration};
use crate::api::{MAX_MEMBERS, Record, Time, Verdict};
use std::collections::BTreeSet;

/// The members that get no connection. They are the newest, so a flood of MemberClusters displaces none that serves.
pub fn surplus<'a>(members: impl Iterator<Item = &'a Registration>) -> BTreeSet<String> {
    let mut members: Vec<_> = members.map(|member| (member.created, &member.name)).collect();
    if members.len() > MAX_MEMBERS {
        members.select_nth_unstable(MAX_MEMBERS);
    }
    members.into_iter().skip(MAX_MEMBERS).map(|(_, name)| name.clone()).collect()
}

/// What to store when the next record does not fit: the same decisions, and why there are no new ones.
/// Nothing if the binding says so already.
pub fn overflowed(binding: &Binding, now: Time) -> Option<Record> {
    const WHY: &str = "the hub cannot store the binding with its next record, so its copies may be neither placed nor \
        moved: split it, use resources in place of manifests, or place it on fewer members";
    let (stored, generation) = (&binding.record, binding.generation);
    let conditions = ["Scheduled", "Ready", "Protected"]
        .map(|type_| Verdict::no("TooLarge", WHY).dated(type_, &stored.conditions, generation, now));
    // The rejections only describe, and make room for the message.
    (stored.conditions != conditions).then(|| Record {
        conditions: conditions.into(),
        rejected: Default::default(),
        ..stored.clone()
    })
}

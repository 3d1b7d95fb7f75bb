//! Keeps the user's labels and annotations, and sheds what servers and Karmada added.

use super::fields::Fields;
use anyhow::Result;
use std::collections::BTreeMap;

const SERVER_MADE: [&str; 7] =
    ["creationTimestamp", "generateName", "generation", "managedFields", "resourceVersion", "selfLink", "uid"];

const BOOKKEEPING: [&str; 10] = [
    "binding.karmada.io/managed-by",
    "clusteroverridepolicy.karmada.io/",
    "clusterpropagationpolicy.karmada.io/",
    "clusterresourcebinding.karmada.io/",
    "karmada.io/managed",
    "kubectl.kubernetes.io/last-applied-configuration",
    "overridepolicy.karmada.io/",
    "policy.karmada.io/applied-",
    "propagationpolicy.karmada.io/",
    "resourcebinding.karmada.io/",
];

pub struct Marks {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

pub fn convert(mut metadata: Fields) -> Result<Marks> {
    metadata.take::<String>("namespace")?;
    metadata.ignore(&["name", "deletionGracePeriodSeconds"]);
    metadata.ignore(&SERVER_MADE);
    metadata.refuse("ownerReferences", "the owner's UID means nothing on another hub");
    metadata.refuse("deletionTimestamp", "Karmada is deleting this object, but it is converted like any other");
    for finalizer in metadata.or_default::<Vec<String>>("finalizers")?.iter().filter(|it| !is_karmadas(it)) {
        metadata.notes.dropped(&format!("metadata.finalizers[{finalizer}]"), "nothing on the hub would remove it");
    }
    Ok(Marks { labels: users_own(&mut metadata, "labels")?, annotations: users_own(&mut metadata, "annotations")? })
}

fn users_own(metadata: &mut Fields, section: &str) -> Result<BTreeMap<String, String>> {
    let mut marks: BTreeMap<String, String> = metadata.or_default(section)?;
    marks.retain(|key, _| !BOOKKEEPING.iter().any(|prefix| key.starts_with(prefix)));
    for (key, _) in marks.extract_if(.., |key, _| is_karmadas(key)) {
        metadata.notes.dropped(&format!("metadata.{section}[{key}]"), "only Karmada acts on it");
    }
    Ok(marks)
}

fn is_karmadas(key: &str) -> bool {
    key.split_once('/').is_some_and(|(domain, _)| domain == "karmada.io" || domain.ends_with(".karmada.io"))
}

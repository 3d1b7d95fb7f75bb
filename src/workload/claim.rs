//! PersistentVolumeClaims: which ones a workload declares, and who owns one on a member.

use super::{
    Manifest, Observed,
    dependencies::{items, pod_spec},
    kind,
};
use crate::api::ObjectKey;
use serde_json::Value;

impl Observed {
    pub fn is_claim(&self) -> bool {
        self.key.kind() == kind::CLAIM
    }

    /// False for a claim that is deleted with its pod, such as that of a generic ephemeral volume.
    pub fn is_persistent_claim(&self) -> bool {
        self.is_claim() && self.owners.iter().all(|owner| owner.kind() != "Pod")
    }

    /// The garbage collector keeps an object while any owner exists, so an owning Namespace prevents every cascade.
    pub fn is_owned_by_namespace(&self) -> bool {
        self.owners.iter().any(|owner| owner.kind() == kind::NAMESPACE)
    }
}

/// The claims that a pod spec mounts by name.
pub(super) fn list_mounted_claims(pod: &Value) -> impl Iterator<Item = ObjectKey> {
    let names = items(&pod["volumes"]).filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str());
    names.map(|name| ObjectKey::new(kind::CLAIM, name))
}

/// The name of a StatefulSet's claims up to the ordinal. It ends in `-`, so it is never the name of a claim.
pub(super) fn make_claim_prefix(template: &Value, stateful_set: &str) -> ObjectKey {
    let template_name = template["metadata"]["name"].as_str().unwrap_or_default();
    ObjectKey::new(kind::CLAIM, &format!("{template_name}-{stateful_set}-"))
}

/// The prefix that [`make_claim_prefix`] gives for the StatefulSet that could have made `claim`.
pub fn get_claim_prefix(claim: &ObjectKey) -> Option<ObjectKey> {
    let prefix = claim.name().trim_end_matches(|character: char| character.is_ascii_digit());
    (prefix.ends_with('-') && prefix != claim.name()).then(|| ObjectKey::new(kind::CLAIM, prefix))
}

/// The claims that a workload's spec names, and the prefixes of those that its volumeClaimTemplates make.
pub(super) fn list_declared_claims(workload: &ObjectKey, spec: &Value) -> Box<[ObjectKey]> {
    let prefixes = items(&spec["volumeClaimTemplates"]).map(|template| make_claim_prefix(template, workload.name()));
    list_mounted_claims(pod_spec(workload.kind(), spec)).chain(prefixes).collect()
}

impl Manifest {
    /// The names and prefixes of the claims that applying this manifest creates, empty, where they do not exist.
    pub fn list_created_claims(&self) -> Vec<ObjectKey> {
        if self.key.kind() == kind::CLAIM {
            return vec![self.key.clone()];
        }
        if !self.has_volumes {
            return Vec::new();
        }
        let object = self.tree();
        let templates = items(&object["spec"]["volumeClaimTemplates"]);
        templates.map(|template| make_claim_prefix(template, self.key.name())).collect()
    }
}

//! Writes an override policy's rules for one scope.

use super::{
    OverridePolicy,
    reach::{self, Scope},
    steps::{Change, Section},
};
use crate::api::{Override, PatchOp, PatchStep};
use crate::cli::import::{input::Templates, output::Imported};

/// Karmada leaves the images of any other kind alone.
const WITH_IMAGES: [&str; 6] = ["DaemonSet", "Deployment", "Job", "Pod", "ReplicaSet", "StatefulSet"];
const MAX_PATCH_STEPS: usize = 64;

pub fn overrides(policy: &OverridePolicy, scope: &Scope, target: &Imported, templates: &Templates) -> Vec<Override> {
    let (notes, mut overrides) = (&policy.source.notes, Vec::new());
    for rule in &policy.rules {
        let blank = Override {
            cluster_affinity: rule.members.clone(),
            kind: Some(scope.kind.clone()),
            name: scope.name.clone(),
            ..Default::default()
        };
        let mut open = blank.clone();
        for step in &rule.steps {
            if !fits(&step.change, &open) {
                overrides.push(std::mem::replace(&mut open, blank.clone()));
            }
            match &step.change {
                Change::Registry(_) if !WITH_IMAGES.contains(&scope.kind.as_str()) => {}
                Change::Registry(registry) => {
                    notes.changed(&step.path, "imageRegistry changes the images of init containers too");
                    open.image_registry = Some(registry.clone());
                }
                Change::Mark { section, op: PatchOp::Replace, key, .. }
                    if !has(*section, key, scope, target, templates) =>
                {
                    let why = format!(
                        "for {key} in {}: replace acts only where the key exists, \
                         and no template in the input shows that it does",
                        target.identity
                    );
                    notes.dropped(&step.path, why);
                }
                Change::Mark { section, op, key, value } => {
                    let marks = match section {
                        Section::Labels => &mut open.labels,
                        Section::Annotations => &mut open.annotations,
                    };
                    marks.insert(key.clone(), value.clone());
                    // Karmada skips a key that is absent, where a patch would fail. So it is set first, then removed.
                    if *op == PatchOp::Remove {
                        open.patch.push(PatchStep { op: *op, path: pointer(*section, key), value: None });
                    }
                }
                Change::Patch(patch)
                    if patch.path == "/spec" && ["Deployment", "StatefulSet"].contains(&scope.kind.as_str()) =>
                {
                    notes.dropped(
                        &step.path,
                        "the whole spec includes the replica count, which an override cannot change",
                    );
                }
                Change::Patch(patch) => open.patch.push(patch.clone()),
            }
        }
        overrides.extend((open != blank).then_some(open));
    }
    overrides
}

/// Whether the change can join an override and still take effect after what that already holds.
fn fits(change: &Change, open: &Override) -> bool {
    open.patch.len() < MAX_PATCH_STEPS
        && match change {
            Change::Registry(_) => open.image_registry.is_none(),
            Change::Mark { section, key, .. } => open.patch.iter().all(|step| step.path != pointer(*section, key)),
            Change::Patch(_) => true,
        }
}

/// Whether every object in the scope is known to have the label or annotation.
fn has(section: Section, key: &str, scope: &Scope, target: &Imported, templates: &Templates) -> bool {
    let mut placed = target
        .selectors
        .iter()
        .filter(|it| it.kind == scope.kind && (it.name.is_none() || scope.name.is_none() || it.name == scope.name));
    placed.all(|selector| {
        let name = scope.name.as_ref().or(selector.name.as_ref());
        let template = name.and_then(|name| reach::template(templates, selector, name));
        match section {
            Section::Labels => {
                selector.labels.as_ref().is_some_and(|labels| labels.match_labels.contains_key(key))
                    || template.is_some_and(|it| it.labels.contains_key(key))
            }
            Section::Annotations => template.is_some_and(|it| it.annotations.iter().any(|it| it == key)),
        }
    })
}

fn pointer(section: Section, key: &str) -> String {
    let section = match section {
        Section::Labels => "labels",
        Section::Annotations => "annotations",
    };
    format!("/metadata/{section}/{}", key.replace('~', "~0").replace('/', "~1"))
}

//! `lifeboat wrap`: manifests become one binding. Whatever it leaves out, it names.

mod sort;

use super::{
    Exit,
    documents::{self, Document},
    draft::{self, Choices, Draft},
    format::Format,
    kubeconfig::Flags,
    names, terminal,
};
use crate::{
    api::{Scope, is_reserved},
    workload::{Manifest, is_spawned, is_ubiquitous, kind},
};
use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use sort::{Hook, Scopes};
use std::{collections::BTreeSet, io::IsTerminal, path::PathBuf};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  helm template shop ./chart | lifeboat wrap shop --to east,west > shop.yaml
  lifeboat wrap web -f web.yaml --with-secrets | kubectl apply -f -

It needs no hub. Standard error names each object that is left out, and what to do with it.")]
pub struct Wrap {
    /// The binding's name
    #[arg(value_parser = names::object)]
    name: String,
    /// A YAML or JSON file; repeatable
    #[arg(long = "filename", short, value_name = "FILE", default_value = "-")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    choices: Choices,
    /// Print the Secrets too, as objects for the hub beside the binding
    #[arg(long)]
    with_secrets: bool,
    /// Place Helm's install and upgrade hooks as ordinary objects
    #[arg(long)]
    with_hooks: bool,
    /// Wrap the cluster-scoped objects instead, in a ClusterResourceBinding
    #[arg(long, conflicts_with = "with_secrets")]
    cluster_scoped: bool,
    /// How to print it
    #[arg(long, short, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
}

impl Wrap {
    pub fn execute(self, flags: &Flags) -> Result<Exit> {
        let waits = self.files.iter().any(|file| file.as_os_str() == "-") && std::io::stdin().is_terminal();
        ensure!(!waits, "pipe the manifests in, or name a file with -f");
        let mut draft = Draft::default();
        let objects = self.wrap(documents::read(&self.files)?, flags.namespace(), &mut draft);
        draft.tell();
        let text: Result<String> = objects?.iter().map(|object| self.output.render(object)).collect();
        terminal::print(&text?).map(|()| Exit::Done)
    }

    /// Any Secrets, and then the binding.
    fn wrap(&self, documents: Vec<Document>, given: Option<&str>, draft: &mut Draft) -> Result<Vec<Value>> {
        let scope = if self.cluster_scoped { Scope::Cluster } else { Scope::Namespaced };
        let generated = documents.iter().map(|it| (sort::key(&it.value), &it.value));
        let generated: BTreeSet<_> =
            generated.filter(|(key, value)| Manifest::is_generated_secret(key.kind(), value)).map(|it| it.0).collect();
        let documents = self.select(documents, scope, draft);
        let namespace = if self.cluster_scoped { None } else { namespace_of(&documents, given)? };
        // With none, kubectl will choose. Any name stands in for it here.
        let checked_in = if self.cluster_scoped { "" } else { namespace.as_deref().unwrap_or("-") };
        let (mut secrets, mut resources) = (Vec::new(), Vec::new());
        for Document { origin, mut value } in documents {
            if self.cluster_scoped {
                // Charts often give these one, which servers ignore.
                value["metadata"].as_object_mut().map(|metadata| metadata.remove("namespace"));
            }
            let manifest = Manifest::new(value, checked_in).map_err(|why| anyhow!("{origin}: {why}"))?;
            let manifest = manifest.remove_pull_secrets(&generated).unwrap_or(manifest);
            if manifest.key.kind() != kind::SECRET {
                draft.add(&manifest).with_context(|| origin.to_string())?;
                continue;
            }
            let reference = json!({"apiVersion": "v1", "kind": "Secret", "name": manifest.key.name()});
            ensure!(!resources.contains(&reference), "{origin}: {} is given twice", manifest.key);
            resources.push(reference);
            match self.with_secrets {
                true => secrets.push(manifest.object(None)),
                false => draft.notes.push(format!(
                    "{} is left out, since a Secret is never inline. The binding waits for it in its namespace on \
                     the hub: create it there, or pass --with-secrets.",
                    manifest.key
                )),
            }
        }
        ensure!(!(draft.manifests.is_empty() && resources.is_empty()), "the input holds nothing for this binding");

        let mut spec = json!({});
        if !resources.is_empty() {
            spec["resources"] = resources.into();
        }
        match self.choices.to.is_empty() {
            true => draft.notes.push("It has no placement, so every member matches: see --to.".into()),
            false => spec["placement"] = draft::in_order(&self.choices.to),
        }
        secrets.push(draft.binding(scope, json!({"name": self.name}), spec, &self.choices)?);
        for (object, namespace) in secrets.iter_mut().filter_map(|object| Some((object, namespace.as_deref()?))) {
            object["metadata"]["namespace"] = namespace.into();
        }
        Ok(secrets)
    }

    fn select(&self, mut documents: Vec<Document>, scope: Scope, draft: &mut Draft) -> Vec<Document> {
        let scopes = Scopes::with_crds_in(&documents);
        documents.retain(|Document { value, .. }| {
            let key = sort::key(value);
            let why = match (scopes.of(&key), Hook::of(value)) {
                _ if is_ubiquitous(&key, value["metadata"]["namespace"].as_str().unwrap_or("")) => {
                    "every cluster makes its own"
                }
                _ if Manifest::is_generated_secret(key.kind(), value) => {
                    "it holds a token of the cluster that generated it"
                }
                _ if is_spawned(value) => "its owner makes it",
                (_, Some(Hook::Other)) => "it is a Helm hook for tests, deletion or rollback, which only Helm runs",
                (_, Some(Hook::Install)) if !self.with_hooks => {
                    "it is a Helm hook. --with-hooks places it like any object, in no order, and a Job runs only once"
                }
                (own, _) if own == scope => return true,
                (Scope::Namespaced, _) => "it is namespaced. Wrap the same input without --cluster-scoped",
                (Scope::Cluster, _) if key.kind() == kind::NAMESPACE => {
                    "create it on the hub. Members that lack it get it with the hub's Pod Security labels"
                }
                (Scope::Cluster, _) => {
                    "it is cluster-scoped. Apply it on each member, or wrap the same input with --cluster-scoped"
                }
            };
            draft.notes.push(format!("{key} is left out: {why}."));
            false
        });
        documents
    }
}

/// As for kubectl, the flag and the objects must agree.
fn namespace_of(documents: &[Document], given: Option<&str>) -> Result<Option<String>> {
    let own = documents.iter().filter_map(|it| it.value["metadata"]["namespace"].as_str()).filter(|it| !it.is_empty());
    let all: BTreeSet<_> = own.chain(given).collect();
    match (all.first(), all.len()) {
        (None, _) => Ok(None),
        (Some(one), 1) if is_reserved(one) => bail!("{one} is a system namespace, where no binding may place anything"),
        (Some(one), 1) => Ok(Some(names::namespace(one).map_err(|why| anyhow!("{one:?}: {why}"))?)),
        _ => bail!(
            "a binding holds one namespace, and the objects and -n name {}: wrap each on its own, or give the same \
             one to the tool that renders them",
            names::some_of(&all).unwrap_or_default()
        ),
    }
}

//! The RBAC rules of Lifeboat's account on a member.

use crate::workload::kind::{self, Role};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// An allowed kind, as the member serves it.
pub struct Kind {
    pub name: String,
    pub plural: String,
    pub namespaced: bool,
    /// Its CRD, if that says where the kind keeps its count.
    pub crd: Option<String>,
}

#[derive(Default)]
pub struct Rights {
    pub everywhere: Vec<Value>,
    pub by_namespace: BTreeMap<String, Vec<Value>>,
}

fn rule(group: &str, resource: &str, verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": [resource], "verbs": verbs})
}

fn read_only(group: &str, resource: &str, names: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": [resource], "resourceNames": names, "verbs": ["get"]})
}

impl Rights {
    /// With no `namespaces`, the account serves all of them.
    pub fn new(kinds: &[Kind], namespaces: &[String]) -> Self {
        // Room and dying nodes are read from every node and pod, and a failover needs its cordon.
        let mut everywhere = vec![rule("", "nodes", &["list", "watch", "patch"]), rule("", "pods", &["list", "watch"])];
        everywhere.extend([
            rule("storage.k8s.io", "storageclasses", &["get"]),
            rule("networking.k8s.io", "ingressclasses", &["get"]),
        ]);
        let mut placing = vec![
            // RBAC has no verb for the dry run of a pod, which preflight makes.
            rule("", "pods", &["create", "patch"]),
            rule("", "pods/eviction", &["create"]),
            rule("", "resourcequotas", &["list"]),
            rule("apps", "replicasets", &["list"]),
            rule("batch", "cronjobs/status", &["patch"]),
        ];
        for Kind { name, plural, crd, .. } in kinds.iter().filter(|it| it.namespaced || namespaces.is_empty()) {
            let mut verbs = vec!["get", "list", "watch", "create", "patch"];
            verbs.extend((kind::role(name) != Role::Claim).then_some("delete"));
            placing.push(rule(kind::split(name).1, plural, &verbs));
            everywhere
                .extend(crd.iter().map(|crd| read_only("apiextensions.k8s.io", "customresourcedefinitions", &[crd])));
        }
        if !namespaces.is_empty() {
            let probed = namespaces.iter().map(String::as_str).chain(["kube-system"]);
            everywhere.push(read_only("", "namespaces", &probed.collect::<Vec<_>>()));
            return Self {
                everywhere,
                by_namespace: namespaces.iter().map(|it| (it.clone(), placing.clone())).collect(),
            };
        }
        everywhere.append(&mut placing);
        everywhere.push(rule("", "namespaces", &["get", "create"]));
        // For a policy's kills, which make placeholders, drain everyone's pods and end the node.
        everywhere.extend([rule("", "nodes", &["delete"]), rule("", "pods", &["get", "delete"])]);
        Self { everywhere, by_namespace: BTreeMap::new() }
    }
}

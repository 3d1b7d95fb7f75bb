//! An administrator's client for objects of any kind. It bypasses injected network faults.

use super::get_items;
use crate::fixture::{Fleet, block_on, text};
use kube::{
    Resource,
    api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams},
    core::{ApiResource, GroupVersionKind, Request},
};
use serde_json::Value;

/// The kinds that release 0.1.0 allows on every member, as `(apiVersion, kind)`, dependencies first.
const APPLICATION_KINDS: [(&str, &str); 14] = [
    ("v1", "ConfigMap"),
    ("v1", "Secret"),
    ("v1", "ServiceAccount"),
    ("v1", "PersistentVolumeClaim"),
    ("v1", "Service"),
    ("networking.k8s.io/v1", "Ingress"),
    ("networking.k8s.io/v1", "NetworkPolicy"),
    ("policy/v1", "PodDisruptionBudget"),
    ("apps/v1", "Deployment"),
    ("apps/v1", "StatefulSet"),
    ("apps/v1", "DaemonSet"),
    ("batch/v1", "Job"),
    ("batch/v1", "CronJob"),
    ("autoscaling/v2", "HorizontalPodAutoscaler"),
];
const RBAC_API_VERSION: &str = "rbac.authorization.k8s.io/v1";

pub struct AdminClient {
    client: kube::Client,
    namespace: String,
}

impl AdminClient {
    pub fn new(fleet: &Fleet, cluster: &str) -> Self {
        Self { client: block_on(async { fleet.sandbox.client(cluster) }).unwrap(), namespace: fleet.namespace.clone() }
    }

    fn send_request(&self, request: http::Request<Vec<u8>>) -> Value {
        let description = format!("{} {}", request.method(), request.uri());
        block_on(self.client.request(request)).unwrap_or_else(|error| panic!("{description} failed: {error}"))
    }

    /// Lists the kind in all namespaces.
    pub fn list_objects(&self, api_version: &str, kind: &str) -> Vec<Value> {
        self.list_in_namespace(api_version, kind, None)
    }

    fn list_in_namespace(&self, api_version: &str, kind: &str, namespace: Option<&str>) -> Vec<Value> {
        let list = self.send_request(build_request(api_version, kind, namespace).list(&ListParams::default()).unwrap());
        let mut objects = get_items(&list["items"]).to_vec();
        for object in &mut objects {
            object["apiVersion"] = api_version.into();
            object["kind"] = kind.into();
        }
        objects
    }

    /// Lists the test's namespace, without the two objects that Kubernetes creates in every namespace.
    pub fn list_application_objects(&self) -> Vec<Value> {
        APPLICATION_KINDS
            .into_iter()
            .flat_map(|(api_version, kind)| self.list_in_namespace(api_version, kind, Some(&self.namespace)))
            .filter(|object| !["ServiceAccount/default", "ConfigMap/kube-root-ca.crt"].contains(&&*format_key(object)))
            .collect()
    }

    /// Lists the role bindings whose subject is Lifeboat's account on this member, each after its role.
    pub fn list_member_rbac(&self) -> Vec<Value> {
        let mut objects = Vec::new();
        for (role_kind, binding_kind) in [("ClusterRole", "ClusterRoleBinding"), ("Role", "RoleBinding")] {
            let roles = self.list_objects(RBAC_API_VERSION, role_kind);
            for binding in self.list_objects(RBAC_API_VERSION, binding_kind) {
                if get_items(&binding["subjects"]).iter().any(|subject| subject["name"] == "lifeboat-member") {
                    let role = roles.iter().find(|role| {
                        role["metadata"]["name"] == binding["roleRef"]["name"]
                            && role["metadata"]["namespace"] == binding["metadata"]["namespace"]
                    });
                    objects.extend(role.cloned());
                    objects.push(binding);
                }
            }
        }
        objects
    }

    pub fn create_object(&self, object: &Value) -> Value {
        let body = object.to_string().into_bytes();
        self.send_request(build_request_for(object).create(&PostParams::default(), body).unwrap())
    }

    /// Sends a merge patch to `object`, or to its `subresource` if that is not empty.
    pub fn patch_object(&self, object: &Value, subresource: &str, patch: Value) -> Value {
        let (request, name) = (build_request_for(object), text(&object["metadata"]["name"]));
        let request = match subresource {
            "" => request.patch(&name, &PatchParams::default(), &Patch::Merge(patch)),
            _ => request.patch_subresource(subresource, &name, &PatchParams::default(), &Patch::Merge(patch)),
        };
        self.send_request(request.unwrap())
    }

    pub fn delete_object(&self, object: &Value) {
        let name = text(&object["metadata"]["name"]);
        self.send_request(build_request_for(object).delete(&name, &DeleteParams::default()).unwrap());
    }
}

/// Returns `Kind/name`.
pub fn format_key(object: &Value) -> String {
    format!("{}/{}", text(&object["kind"]), text(&object["metadata"]["name"]))
}

fn build_request(api_version: &str, kind: &str, namespace: Option<&str>) -> Request {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
    Request::new(DynamicObject::url_path(&resource, namespace))
}

fn build_request_for(object: &Value) -> Request {
    build_request(&text(&object["apiVersion"]), &text(&object["kind"]), object["metadata"]["namespace"].as_str())
}

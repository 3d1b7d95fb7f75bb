//! The objects that an Ingress or a Gateway API route refers to.

use super::Tie;
use crate::{
    api::ObjectKey,
    workload::{items, kind},
};
use serde_json::Value;
use std::collections::BTreeSet;

pub(super) fn parse_ingress(spec: &Value) -> Tie {
    let paths = items(&spec["rules"]).flat_map(|rule| items(&rule["http"]["paths"]));
    let backends = paths.map(|path| &path["backend"]).chain([&spec["defaultBackend"]]);
    let backends = backends.filter_map(|it| Some(ObjectKey::new(kind::SERVICE, it["service"]["name"].as_str()?)));
    Tie::Routes { backends: backends.collect(), required: BTreeSet::new() }
}

pub(super) fn parse_gateway_route(spec: &Value, namespace: &str) -> Tie {
    let parse_backend = |reference| parse_reference(reference, ("", "Service"), namespace);
    let references = || items(&spec["rules"]).flat_map(|rule| items(&rule["backendRefs"]));
    let backends: BTreeSet<_> = references().filter_map(parse_backend).collect();

    let filters = items(&spec["rules"]).chain(references()).flat_map(|it| items(&it["filters"]));
    let mirrors = filters.filter_map(|filter| parse_backend(&filter["requestMirror"]["backendRef"]));
    let parents = items(&spec["parentRefs"])
        .filter_map(|reference| parse_reference(reference, (kind::GATEWAY_API_GROUP, "Gateway"), namespace));
    Tie::Routes { required: backends.iter().cloned().chain(mirrors).chain(parents).collect(), backends }
}

/// `None` unless `reference` names a Service or a Gateway in `namespace`.
fn parse_reference(
    reference: &Value,
    (default_group, default_kind): (&str, &str),
    namespace: &str,
) -> Option<ObjectKey> {
    let get_field = |field: &str, default| reference[field].as_str().unwrap_or(default);
    let kind = match (get_field("group", default_group), get_field("kind", default_kind)) {
        ("", "Service") => kind::SERVICE,
        (kind::GATEWAY_API_GROUP, "Gateway") => kind::GATEWAY,
        _ => return None,
    };
    let name = reference["name"].as_str().filter(|_| get_field("namespace", namespace) == namespace)?;
    Some(ObjectKey::new(kind, name))
}

#[test]
fn a_gateway_route_refers_only_to_services_and_gateways_in_its_namespace() {
    let spec = serde_json::json!({
        "parentRefs": [{"name": "local"}, {"name": "remote", "namespace": "infra"}],
        "rules": [{
            "backendRefs": [
                {"name": "web"},
                {"name": "remote", "namespace": "other"},
                {"name": "imported", "group": "multicluster.x-k8s.io", "kind": "ServiceImport"},
            ],
            "filters": [{"requestMirror": {"backendRef": {"name": "mirror", "namespace": "shop"}}}],
        }],
    });
    let [web, mirror] = ["web", "mirror"].map(|name| ObjectKey::new(kind::SERVICE, name));
    let required = [web.clone(), mirror, ObjectKey::new(kind::GATEWAY, "local")].into();
    assert_eq!(parse_gateway_route(&spec, "shop"), Tie::Routes { backends: [web].into(), required });
}

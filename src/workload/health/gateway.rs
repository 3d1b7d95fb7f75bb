//! Readiness of Gateway API objects, which have no `Ready` condition and no top-level `observedGeneration`.

use crate::workload::{items, kind, printable};
use serde_json::Value;

/// Why `object` is not ready. `None` if it is ready, or if `kind` is neither a route nor a Gateway or ListenerSet.
pub(super) fn find_unready_cause(kind: &str, object: &Value) -> Option<String> {
    let generation = object["metadata"]["generation"].as_i64();
    if kind::is_gateway_route(kind) {
        return find_route_cause(object, generation);
    }
    let has_listeners = matches!(kind::split(kind).0, "Gateway" | "ListenerSet" | "XListenerSet");
    if has_listeners && kind::is_gateway_api(kind) {
        return find_condition_cause(&object["status"], "Programmed", generation);
    }
    None
}

/// Every parent in the spec must have reported. A status entry of a removed parent may remain, and is ignored.
fn find_route_cause(route: &Value, generation: Option<i64>) -> Option<String> {
    let mut parents: Vec<_> = items(&route["spec"]["parentRefs"]).collect();
    if parents.is_empty() {
        // The route can still attach to default Gateways. A null reference matches every status entry.
        parents.push(&Value::Null);
    }
    parents.into_iter().find_map(|parent| {
        let entries: Vec<_> = items(&route["status"]["parents"])
            .filter(|entry| is_same_parent(parent, &entry["parentRef"]))
            .filter(|entry| items(&entry["conditions"]).any(|condition| is_current(condition, generation)))
            .collect();
        let cause = match entries.is_empty() {
            true => "has no status at its current generation".into(),
            false => entries.into_iter().find_map(|entry| {
                ["Accepted", "ResolvedRefs"].into_iter().find_map(|it| find_condition_cause(entry, it, generation))
            })?,
        };
        Some(match parent["name"].as_str() {
            Some(name) => format!("{cause} for parent {}", printable(name)),
            None => cause,
        })
    })
}

/// A controller may default or omit the optional fields, so only a field that is set on both sides is compared.
fn is_same_parent(declared: &Value, reported: &Value) -> bool {
    ["group", "kind", "namespace", "name", "sectionName", "port"]
        .into_iter()
        .all(|field| declared[field].is_null() || reported[field].is_null() || declared[field] == reported[field])
}

/// `observedGeneration` is optional in a condition.
fn is_current(condition: &Value, generation: Option<i64>) -> bool {
    condition["observedGeneration"].as_i64().is_none_or(|observed| Some(observed) >= generation)
}

fn find_condition_cause(status: &Value, condition_type: &str, generation: Option<i64>) -> Option<String> {
    let condition = items(&status["conditions"]).find(|it| it["type"] == condition_type && is_current(it, generation));
    let Some(condition) = condition else {
        return Some(format!("has no {condition_type} condition at its current generation"));
    };
    let [value, reason] = ["status", "reason"].map(|field| condition[field].as_str().unwrap_or("Unknown"));
    (value != "True").then(|| printable(&format!("has {condition_type}={value} ({reason})")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn build_condition(condition_type: &str, status: &str, generation: i64) -> Value {
        json!({"type": condition_type, "status": status, "reason": "Test", "observedGeneration": generation})
    }

    fn build_entry(parent: &str, accepted: &str, resolved: &str, generation: i64) -> Value {
        let conditions =
            [build_condition("Accepted", accepted, generation), build_condition("ResolvedRefs", resolved, generation)];
        json!({"parentRef": {"name": parent, "namespace": "shop", "kind": "Gateway"}, "conditions": conditions})
    }

    #[test]
    fn a_route_requires_both_conditions_from_every_parent_at_the_current_generation() {
        let build_ready = |parent| build_entry(parent, "True", "True", 2);
        for (entries, expected) in [
            (json!([build_ready("a"), build_ready("b")]), None),
            (json!([build_ready("a"), build_ready("b"), build_entry("removed", "False", "False", 2)]), None),
            (json!([build_ready("a"), build_ready("b"), build_entry("b", "False", "False", 1)]), None),
            (Value::Null, Some("has no status at its current generation for parent a")),
            (json!([build_ready("a")]), Some("has no status at its current generation for parent b")),
            (
                json!([build_ready("a"), build_entry("b", "True", "True", 1)]),
                Some("has no status at its current generation for parent b"),
            ),
            (
                json!([build_ready("a"), build_entry("b", "False", "True", 2)]),
                Some("has Accepted=False (Test) for parent b"),
            ),
            (
                json!([build_entry("a", "True", "False", 2), build_ready("b")]),
                Some("has ResolvedRefs=False (Test) for parent a"),
            ),
        ] {
            let spec = json!({"parentRefs": [{"name": "a"}, {"name": "b"}]});
            let route = json!({"metadata": {"generation": 2}, "spec": spec, "status": {"parents": entries}});
            for name in ["HTTPRoute", "GRPCRoute", "TLSRoute", "TCPRoute", "UDPRoute"] {
                let cause = find_unready_cause(&format!("{name}.{}", kind::GATEWAY_API_GROUP), &route);
                assert_eq!(cause.as_deref(), expected);
            }
        }
    }

    #[test]
    fn a_gateway_requires_programmed_at_the_current_generation() {
        for (conditions, is_ready) in [
            (json!([build_condition("Programmed", "True", 2)]), true),
            (json!([build_condition("Programmed", "True", 1)]), false),
            (json!([build_condition("Programmed", "Unknown", 2)]), false),
            (json!([build_condition("Accepted", "True", 2)]), false),
            (Value::Null, false),
        ] {
            let gateway = json!({"metadata": {"generation": 2}, "status": {"conditions": conditions}});
            assert_eq!(find_unready_cause("Gateway.gateway.networking.k8s.io", &gateway).is_none(), is_ready);
            assert_eq!(find_unready_cause("Gateway.networking.istio.io", &gateway), None);
            assert_eq!(find_unready_cause("ReferenceGrant.gateway.networking.k8s.io", &gateway), None);
        }
    }
}

//! The breaches that only real clusters can show, because the model does not run the code that would cause them.

use super::*;
use serde_json::json;
use std::sync::Arc;

fn broken_by(last: Observation) -> Option<Promise> {
    let workload = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": {}});
    let spec = Arc::new(serde_json::from_value(json!({"manifests": [workload]})).unwrap());
    let binding = Binding { id: Id::new("shop", "web"), generation: 1, deleting: false, spec, record: Arc::default() };
    let mut checker = Checker::new(Duration::from_secs(15));
    checker.observe(Moment::ZERO, Observation::Binding(binding)).unwrap();
    checker.observe(Moment::ZERO, last).err().map(|breach| breach.promise)
}

#[test]
fn a_grace_period_that_is_not_the_pods_own_is_a_breach() {
    let given = |seconds| {
        let (uid, member, node, binding) = ("1".into(), "a".into(), "a-1".into(), Some(Id::new("shop", "web")));
        broken_by(Observation::Pod(Pod { uid, member, node, binding, ready: true, grace_seconds: Some(seconds) }))
    };
    assert_eq!([given(30), given(3)], [None, Some(Promise::OwnTerms)]);
}

#[test]
fn a_deleted_namespace_is_a_breach() {
    let erased = Observation::Erased { member: "a".into(), key: ObjectKey::new("Namespace", "shop") };
    assert_eq!(broken_by(erased), Some(Promise::OnlyOurs));
}

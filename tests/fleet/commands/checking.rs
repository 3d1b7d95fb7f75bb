//! `check`, and what commands say when the installation is wrong.

use crate::{fixture::Fleet, manifests::object};
use lifeboat::sandbox::Fault;
use serde_json::json;

#[test]
fn check_finds_what_is_missing_and_says_how_to_mend_it() {
    let mut fleet = Fleet::new();
    fleet.forget_lease();
    fleet.cli("check").expect(0, &["6 checks: 0 failed, 1 unknown", "those of this version", "no Lease"]);
    fleet.cli("check --context west").expect(3, &["lacks clusterpropagationpolicies", "lifeboat crds |"]);
    for command in ["status", "status --watch", "explain web", "drain east", "simulate --fail east", "rebalance --all"]
    {
        fleet.cli(&format!("{command} --context west")).expect(1, &["lacks Lifeboat's CRDs", "lifeboat crds |"]);
    }

    // With the controller stopped, the hub goes on saying that every member is healthy.
    fleet.crash();
    fleet.inflict("north", Fault::Refuse);
    fleet.kubectl("hub", &["create", "serviceaccount", "bare"]);
    fleet.revoke_member_rights("west", "resourcequotas");
    let spec = json!({"holderIdentity": "gone", "renewTime": "2020-01-01T00:00:00.000000Z"});
    let lease = object("coordination.k8s.io/v1", "Lease", "lifeboat", json!({"spec": spec}));
    fleet.try_kubectl("hub", &["-n", "lifeboat-system", "create", "-f", "-"], &lease.to_string()).unwrap();
    let checked = fleet.cli(&format!("check --service-account {}/bare", fleet.namespace));
    let status = fleet.cli("status");
    fleet.forget_lease();
    checked.expect(
        3,
        &[
            "3 failed, 1 unknown",
            "bare may not get configmaps",
            "none has led since 2020",
            "may not list resourcequotas there: run `lifeboat join west` again",
            "last saw it healthy, but from here",
        ],
    );
    status.expect(0, &["No controller has led since 2020"]);
    fleet.cli("simulate --fail east").expect(1, &["cannot read north from here"]);

    fleet.restart();
    fleet.await_member("north", "Unreachable");
    let found = fleet.cli("check -o json").expect(3, &[]).json()["checks"].clone();
    assert_eq!([&found[0]["check"], &found[0]["result"]], ["member north", "Failed"]);
}

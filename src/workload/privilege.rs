//! What an object asks for that reaches beyond its own namespace.

use super::{
    dependencies::{items, pod_spec, pod_template},
    is_ubiquitous, kind,
};
use crate::api::ObjectKey;
use serde_json::Value;

/// Those that the baseline Pod Security Standard lets a container add.
const CAPABILITIES: &str = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE SETFCAP SETGID \
    SETPCAP SETUID SYS_CHROOT";

const SELINUX_TYPES: [&str; 5] = ["", "container_t", "container_init_t", "container_kvm_t", "container_engine_t"];
/// The older way to choose a profile, followed by a container's name.
const APPARMOR: &str = "container.apparmor.security.beta.kubernetes.io/";

/// Why no binding may place the object, in any namespace and on any member.
pub(super) fn overreach(key: &ObjectKey, object: &Value, namespace: &str) -> Option<&'static str> {
    match key.kind() {
        // Every pod finds and trusts its API server through these two, and Overwrite could take them over.
        kind::SERVICE | kind::CONFIG_MAP if is_ubiquitous(key, namespace) => Some("every cluster keeps its own"),
        kind::SERVICE if items(&object["spec"]["externalIPs"]).next().is_some() => Some(
            "spec.externalIPs would capture other namespaces' traffic: use a LoadBalancer, or make it on the member",
        ),
        _ => None,
    }
}

/// The first field with which the object's pods could take over their node. The baseline standard forbids each.
pub fn host_access(kind: &str, object: &Value) -> Option<&'static str> {
    let pod = pod_spec(kind, &object["spec"]);
    let containers = || items(&pod["containers"]).chain(items(&pod["initContainers"]));
    let contexts = || containers().chain([pod]).map(|it| &it["securityContext"]);
    let is_usual = |added: &Value| CAPABILITIES.split(' ').any(|name| added == name);
    let is_unconfined =
        |it: &Value| ["seccompProfile", "appArmorProfile"].iter().any(|p| it[p]["type"] == "Unconfined");
    let template = pod_template(kind, &object["spec"]).unwrap_or(object);
    let mut annotations = template["metadata"]["annotations"].as_object().into_iter().flatten();
    let is_relabelled = |it: &Value| {
        let option = |name: &str| it["seLinuxOptions"][name].as_str().unwrap_or("");
        !(SELINUX_TYPES.contains(&option("type")) && option("user").is_empty() && option("role").is_empty())
    };
    let fields = [
        ("hostNetwork", pod["hostNetwork"] == true),
        ("hostPID", pod["hostPID"] == true),
        ("hostIPC", pod["hostIPC"] == true),
        ("hostPath", items(&pod["volumes"]).any(|volume| volume["hostPath"].is_object())),
        ("hostPort", containers().flat_map(|it| items(&it["ports"])).any(|port| port["hostPort"].as_i64() > Some(0))),
        ("privileged", contexts().any(|it| it["privileged"] == true)),
        ("hostProcess", contexts().any(|it| it["windowsOptions"]["hostProcess"] == true)),
        ("procMount", contexts().any(|it| it["procMount"] == "Unmasked")),
        ("capabilities.add", !contexts().flat_map(|it| items(&it["capabilities"]["add"])).all(is_usual)),
        ("an Unconfined profile", contexts().any(is_unconfined)),
        (
            "an unconfined AppArmor profile",
            annotations.any(|(key, it)| key.starts_with(APPARMOR) && it == "unconfined"),
        ),
        ("seLinuxOptions", contexts().any(is_relabelled)),
    ];
    fields.into_iter().find_map(|(field, used)| used.then_some(field))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn host_access_is_found_wherever_the_pod_is() {
        let adding = |name| json!({"initContainers": [{"securityContext": {"capabilities": {"add": [name]}}}]});
        for (pod, field) in [
            (json!({"hostPID": false, "containers": [{"ports": [{"containerPort": 80, "hostPort": 0}]}]}), None),
            (adding("SETGID"), None),
            (adding("SETPCAP"), None),
            (adding("SYS_ADMIN"), Some("capabilities.add")),
            (json!({"volumes": [{"hostPath": {"path": "/"}}]}), Some("hostPath")),
            (json!({"containers": [{}, {"securityContext": {"privileged": true}}]}), Some("privileged")),
            (json!({"securityContext": {"seLinuxOptions": {"type": "container_t", "level": "s0:c1"}}}), None),
            (json!({"securityContext": {"seLinuxOptions": {"type": "spc_t"}}}), Some("seLinuxOptions")),
        ] {
            let job = json!({"spec": {"template": {"spec": pod}}});
            assert_eq!(host_access(kind::JOB, &job), field);
            assert_eq!(host_access(kind::CRON_JOB, &json!({"spec": {"jobTemplate": job}})), field);
        }
        let annotated = |profile| json!({"metadata": {"annotations": {format!("{APPARMOR}main"): profile}}});
        assert!(host_access(kind::JOB, &json!({"spec": {"template": annotated("unconfined")}})).is_some());
        assert_eq!(host_access("Pod", &annotated("runtime/default")), None);
    }
}

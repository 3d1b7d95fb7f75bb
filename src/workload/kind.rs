//! The kinds that every member allows, and the part that each plays in a copy.

pub const CONFIG_MAP: &str = "ConfigMap";
pub const SECRET: &str = "Secret";
pub const SERVICE_ACCOUNT: &str = "ServiceAccount";
pub const CLAIM: &str = "PersistentVolumeClaim";
pub const SERVICE: &str = "Service";
pub const INGRESS: &str = "Ingress.networking.k8s.io";
pub const NETWORK_POLICY: &str = "NetworkPolicy.networking.k8s.io";
pub const DEPLOYMENT: &str = "Deployment.apps";
pub const REPLICA_SET: &str = "ReplicaSet.apps";
pub const STATEFUL_SET: &str = "StatefulSet.apps";
pub const DAEMON_SET: &str = "DaemonSet.apps";
pub const JOB: &str = "Job.batch";
pub const CRON_JOB: &str = "CronJob.batch";
pub const AUTOSCALER: &str = "HorizontalPodAutoscaler.autoscaling";
pub const BUDGET: &str = "PodDisruptionBudget.policy";
pub const NAMESPACE: &str = "Namespace";
pub const PRIORITY_CLASS: &str = "PriorityClass.scheduling.k8s.io";
pub const SCALED_OBJECT: &str = "ScaledObject.keda.sh";
pub const ARGO_ROLLOUT: &str = "Rollout.argoproj.io";
pub const GATEWAY: &str = "Gateway.gateway.networking.k8s.io";
pub const GATEWAY_API_GROUP: &str = "gateway.networking.k8s.io";

/// In the order in which objects are applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Used by pods, perhaps of several bindings. It arrives first and leaves after its last user.
    Shared,
    /// Shared too, and never deleted.
    Claim,
    /// Runs no pods. It stays until they are gone.
    Support,
    /// A kind that a member's operator allowed. It may run pods, so it leaves with the workloads.
    Custom,
    Workload,
    Autoscaler,
}

impl Role {
    /// Whether an object belongs to one binding, and so proves that the binding has a copy there.
    pub fn is_owned(self) -> bool {
        !matches!(self, Self::Shared | Self::Claim)
    }

    pub fn runs_pods(self) -> bool {
        matches!(self, Self::Workload | Self::Custom)
    }
}

pub struct Ordinary {
    pub kind: &'static str,
    pub version: &'static str,
    pub plural: &'static str,
    role: Role,
}

const fn ordinary(kind: &'static str, version: &'static str, plural: &'static str, role: Role) -> Ordinary {
    Ordinary { kind, version, plural, role }
}

/// RBAC kinds are left out, because a binding must give no more than running workloads does.
pub const ORDINARY: [Ordinary; 14] = [
    ordinary(CONFIG_MAP, "v1", "configmaps", Role::Shared),
    ordinary(SECRET, "v1", "secrets", Role::Shared),
    ordinary(SERVICE_ACCOUNT, "v1", "serviceaccounts", Role::Shared),
    ordinary(CLAIM, "v1", "persistentvolumeclaims", Role::Claim),
    ordinary(SERVICE, "v1", "services", Role::Support),
    ordinary(INGRESS, "v1", "ingresses", Role::Support),
    ordinary(NETWORK_POLICY, "v1", "networkpolicies", Role::Support),
    ordinary(BUDGET, "v1", "poddisruptionbudgets", Role::Support),
    ordinary(DEPLOYMENT, "v1", "deployments", Role::Workload),
    ordinary(STATEFUL_SET, "v1", "statefulsets", Role::Workload),
    ordinary(DAEMON_SET, "v1", "daemonsets", Role::Workload),
    ordinary(JOB, "v1", "jobs", Role::Workload),
    ordinary(CRON_JOB, "v1", "cronjobs", Role::Workload),
    ordinary(AUTOSCALER, "v2", "horizontalpodautoscalers", Role::Autoscaler),
];

pub fn find(kind: &str) -> Option<&'static Ordinary> {
    ORDINARY.iter().find(|ordinary| ordinary.kind == kind)
}

pub fn role(kind: &str) -> Role {
    match find(kind) {
        Some(ordinary) => ordinary.role,
        None if kind == SCALED_OBJECT => Role::Autoscaler,
        None if is_gateway_api(kind) => Role::Support,
        // Deleting one of these would delete data, or objects that are not ours, by cascade.
        None if [NAMESPACE, "PersistentVolume", "CustomResourceDefinition.apiextensions.k8s.io"].contains(&kind) => {
            Role::Claim
        }
        None => Role::Custom,
    }
}

/// Whether the kind is in Gateway API's standard or experimental group.
pub fn is_gateway_api(kind: &str) -> bool {
    matches!(split(kind).1, GATEWAY_API_GROUP | "gateway.networking.x-k8s.io")
}

/// Whether the kind is HTTPRoute, GRPCRoute or another route of Gateway API.
pub fn is_gateway_route(kind: &str) -> bool {
    is_gateway_api(kind) && split(kind).0.ends_with("Route")
}

/// Whether an operator writes the kind's status, so that conditions and health rules apply to it.
pub fn is_custom(kind: &str) -> bool {
    role(kind) == Role::Custom || is_gateway_api(kind)
}

/// Whether a policy puts objects of the kind in the bindings of the workloads that they serve.
pub fn is_companion(kind: &str) -> bool {
    matches!(kind, SERVICE | AUTOSCALER | BUDGET) || is_networking(kind)
}

/// Whether the kind forwards traffic to Services.
pub fn is_route(kind: &str) -> bool {
    kind == INGRESS || is_gateway_route(kind)
}

/// The companion kinds for which version 0.1.0 made bindings that own the object exclusively.
pub fn is_networking(kind: &str) -> bool {
    matches!(kind, NETWORK_POLICY | GATEWAY) || is_route(kind)
}

/// Whether the kind has `spec.replicas`.
pub fn is_scalable(kind: &str) -> bool {
    matches!(kind, DEPLOYMENT | STATEFUL_SET)
}

/// Splits `Deployment.apps` into its kind and group.
pub fn split(kind: &str) -> (&str, &str) {
    kind.split_once('.').unwrap_or((kind, ""))
}

/// The ordinary kinds and a member's extra ones, once each.
pub fn allowed(extra: &[String]) -> std::collections::BTreeSet<&str> {
    ORDINARY.iter().map(|ordinary| ordinary.kind).chain(extra.iter().map(String::as_str)).collect()
}

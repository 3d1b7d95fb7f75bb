//! The labels, annotations and finalizer that Lifeboat leaves on objects. These are stored formats.

/// Every mark starts with this. A manifest cannot set such a label or annotation.
pub const PREFIX: &str = "lifeboat.dev/";

/// Label: the ID of the hub that placed the object. Member watches select by it.
pub const HUB: &str = "lifeboat.dev/hub";
/// Annotation: the binding that last wrote the object.
pub const BINDING: &str = "lifeboat.dev/binding";
/// Annotation: the binding's move counter when this copy was last assigned.
pub const MOVE: &str = "lifeboat.dev/move";
/// Annotation: `member/namespace/Kind.group/name`. A clone or a restored backup carries the other marks too,
/// but it is ours only where this names it.
pub const PLACED_AS: &str = "lifeboat.dev/placed-as";
/// Annotation: a hash of the manifest that was applied, without its replica count.
pub const DIGEST: &str = "lifeboat.dev/digest";
/// Annotation: the object belongs to no one binding, and leaves with the last that holds it.
pub const SHARED: &str = "lifeboat.dev/shared";
/// Annotation, under state preservation: the member that the copy's state was read on.
pub const MOVED_FROM: &str = "lifeboat.dev/moved-from";
/// Annotation: the names of the annotations that hold that state, with commas between them.
pub const PRESERVED: &str = "lifeboat.dev/preserved";

/// Annotation on a binding that a policy made: the hub object that it was made for, as `Kind.group/name`.
pub const TEMPLATE: &str = "lifeboat.dev/template";
/// Annotation on such a binding: the policy that it last followed, as `Kind/name`.
pub const POLICY: &str = "lifeboat.dev/policy";

/// Annotation on a hub Namespace: with the value `true`, deleting the namespace removes the copies of its bindings.
pub const CASCADE_DELETE: &str = "lifeboat.dev/cascade-delete";

/// Holds a binding until its copies are gone.
pub const FINALIZER: &str = "lifeboat.dev/copies";
/// The taint with which an operator asserts that nothing runs on a member.
pub const FENCE: &str = "lifeboat.dev/out-of-service";
/// The taint of `lifeboat drain`, and the `producer` of the tasks that it makes.
pub const DRAIN: &str = "lifeboat.dev/drain";
/// The field manager of every write, and the `producer` of the tasks that the controller makes.
pub const MANAGER: &str = "lifeboat";

/// Annotation on a MemberCluster: the kubeconfig context that it was joined from.
pub const CONTEXT: &str = "lifeboat.dev/context";
/// Annotation on a MemberCluster: the address that it was joined with, which a later `join` keeps.
pub const SERVER: &str = "lifeboat.dev/server";
/// Annotation on a MemberCluster: the UID of the member's `kube-system` namespace.
pub const CLUSTER_UID: &str = "lifeboat.dev/cluster-uid";

/// Annotation on a Node, set by people or their tools: the RFC 3339 time at which it will die.
pub const KILL_AT: &str = "lifeboat.dev/kill-at";
/// Annotation on a Node: the ID of the hub whose cordon it carries.
pub const CORDON: &str = "lifeboat.dev/cordoned-by";
/// Annotation on a placeholder pod: the NodeKill that it asks for room for.
pub const ROOM_FOR: &str = "lifeboat.dev/room-for";

/// Annotation on a PersistentVolumeClaim of a removed copy: its binding, which returns to it if it is applied again.
pub const CLAIM_OF: &str = "lifeboat.dev/claim-of";
/// Annotation on a CronJob: Lifeboat has suspended it, because another member runs its schedule.
pub const SUSPENDED: &str = "lifeboat.dev/suspended";

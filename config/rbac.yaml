# The controller's rights on the hub, and roles for its users. docs/security.md says what each can reach.
apiVersion: v1
kind: Namespace
metadata: {name: lifeboat-system}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: lifeboat, namespace: lifeboat-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lifeboat}
rules:
- apiGroups: [lifeboat.dev]
  resources: [memberclusters, preemptiblenodepolicies, propagationpolicies, clusterpropagationpolicies]
  verbs: [list, watch]
# It sets the finalizer on bindings, and keeps those of propagation policies.
- apiGroups: [lifeboat.dev]
  resources: [resourcebindings, clusterresourcebindings]
  verbs: [list, watch, create, patch, delete]
- apiGroups: [lifeboat.dev]
  resources: [evictiontasks, nodekills]
  verbs: [list, watch, create, delete]
- apiGroups: [lifeboat.dev]
  resources:
  - clusterpropagationpolicies/status
  - clusterresourcebindings/status
  - evictiontasks/status
  - memberclusters/status
  - nodekills/status
  - preemptiblenodepolicies/status
  - propagationpolicies/status
  - resourcebindings/status
  verbs: [update, patch]
# To tell the deletion of a binding from the removal of Lifeboat.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [resourcebindings.lifeboat.dev, clusterresourcebindings.lifeboat.dev]
  verbs: [get]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
# For Pod Security labels, the hub's first ID, and to tell the deletion of a binding from that of its namespace.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get]
- apiGroups: [scheduling.k8s.io]
  resources: [priorityclasses]
  verbs: [get, list, watch]
# Templates, dependencies and members' kubeconfigs.
- apiGroups: [""]
  resources: [configmaps, secrets, serviceaccounts, persistentvolumeclaims, services]
  verbs: [get, list, watch]
- apiGroups: [apps]
  resources: [deployments, statefulsets, daemonsets]
  verbs: [get, list, watch]
- apiGroups: [batch]
  resources: [jobs, cronjobs]
  verbs: [get, list, watch]
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: [get, list, watch]
- apiGroups: [networking.k8s.io]
  resources: [ingresses, networkpolicies]
  verbs: [get, list, watch]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: lifeboat}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lifeboat}
subjects: [{kind: ServiceAccount, name: lifeboat, namespace: lifeboat-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: lifeboat, namespace: lifeboat-system}
rules:
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [lifeboat-hub]
  verbs: [create, patch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: lifeboat, namespace: lifeboat-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: lifeboat}
subjects: [{kind: ServiceAccount, name: lifeboat, namespace: lifeboat-system}]
---
# The controller also gets the rules of every ClusterRole with this label: other template kinds, or Cluster API Machines.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lifeboat-extra}
aggregationRule:
  clusterRoleSelectors:
  - matchLabels: {lifeboat.dev/aggregate-to-controller: "true"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: lifeboat-extra}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: lifeboat-extra}
subjects: [{kind: ServiceAccount, name: lifeboat, namespace: lifeboat-system}]
---
# For a RoleBinding in the author's namespace. A status is the record that the controller acts on, so no user writes one.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lifeboat-author}
rules:
- apiGroups: [lifeboat.dev]
  resources: [resourcebindings, propagationpolicies, evictiontasks]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [lifeboat.dev]
  resources: [resourcebindings/scale]
  verbs: [get, update, patch]
---
# For a RoleBinding, or for a ClusterRoleBinding to show the whole fleet.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: lifeboat-viewer}
rules:
- apiGroups: [lifeboat.dev]
  resources:
  - clusterpropagationpolicies
  - clusterresourcebindings
  - evictiontasks
  - memberclusters
  - nodekills
  - preemptiblenodepolicies
  - propagationpolicies
  - resourcebindings
  verbs: [get, list, watch]
# To tell that no controller leads, and that every status is therefore old.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [lifeboat]
  verbs: [list, watch]

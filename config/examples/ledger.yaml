# Immediately: a single writer. The old pod is gone, or its member fenced, before the new one starts.
apiVersion: lifeboat.dev/v1alpha1
kind: ResourceBinding
metadata: {name: ledger, namespace: shop}
spec:
  manifests:
  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: ledger}
    spec:
      replicas: 1
      selector: {matchLabels: {app: ledger}}
      template:
        metadata:
          labels: {app: ledger}
          annotations: {sandbox.lifeboat.dev/stop-seconds: "3"}
        spec:
          containers:
          - {name: ledger, image: "nginx:1.27"}
  placement:
    clusterAffinities:
    - {affinityName: primary, clusterNames: [east]}
    - {affinityName: backup, clusterNames: [west]}
    - {affinityName: last-resort, clusterNames: [north]}
  failover:
    purgeMode: Immediately

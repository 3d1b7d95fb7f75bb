# Never: the old copy is kept until its task's spec.suppressDeletion is set to false.
apiVersion: lifeboat.dev/v1alpha1
kind: ResourceBinding
metadata: {name: reports, namespace: shop}
spec:
  manifests:
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: reports}
    spec:
      replicas: 1
      selector: {matchLabels: {app: reports}}
      template:
        metadata:
          labels: {app: reports}
          annotations: {sandbox.lifeboat.dev/start-seconds: "1"}
        spec:
          containers:
          - {name: reports, image: "nginx:1.27"}
  placement:
    clusterAffinities:
    - {affinityName: primary, clusterNames: [east]}
    - {affinityName: backup, clusterNames: [west]}
    - {affinityName: last-resort, clusterNames: [north]}
  failover:
    purgeMode: Never
    purgeDelaySeconds: 0

# Graciously: the new copy is ready before the old one goes.
apiVersion: lifeboat.dev/v1alpha1
kind: ResourceBinding
metadata: {name: web, namespace: shop}
spec:
  manifests:
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web}
    spec:
      replicas: 3
      selector: {matchLabels: {app: web}}
      template:
        metadata:
          labels: {app: web}
          annotations: {sandbox.lifeboat.dev/start-seconds: "2"}
        spec:
          containers:
          - name: web
            image: nginx:1.27
            envFrom: [{configMapRef: {name: web-settings}}]
  - apiVersion: v1
    kind: Service
    metadata: {name: web}
    spec:
      selector: {app: web}
      ports: [{port: 80}]
  placement:
    clusterAffinities:
    - {affinityName: primary, clusterNames: [east]}
    - {affinityName: backup, clusterNames: [west]}
    - {affinityName: last-resort, clusterNames: [north]}
  failover:
    purgeMode: Graciously
    purgeDelaySeconds: 3    # the default, 60, gives real traffic time to follow
---
# The pods use this, so it travels with them.
apiVersion: v1
kind: ConfigMap
metadata: {name: web-settings, namespace: shop}
data: {GREETING: hello}

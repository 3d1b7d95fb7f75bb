# The declarative form of `lifeboat join`. The kubeconfig may hold only a server, an inline CA,
# and an inline token or key pair. docs/members.md lists the rights that it needs.
apiVersion: v1
kind: Secret
metadata: {name: south, namespace: lifeboat-system}
stringData:
  kubeconfig: |
    apiVersion: v1
    kind: Config
    clusters:
    - name: south
      cluster: {server: "https://south.example.invalid", certificate-authority-data: BASE64_OF_THE_CA}
    users:
    - name: lifeboat
      user: {token: THE_TOKEN}
    contexts:
    - name: south
      context: {cluster: south, user: lifeboat}
---
apiVersion: lifeboat.dev/v1alpha1
kind: MemberCluster
metadata:
  name: south
  labels: {tier: backup}
spec:
  secretRef: {name: south}
  provider: gcp
  region: europe-west1

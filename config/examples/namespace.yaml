apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels:
    # Members that lack the namespace get it with the same Pod Security labels.
    pod-security.kubernetes.io/enforce: baseline

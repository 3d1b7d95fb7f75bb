# Retires preemptible nodes before the cloud does, one at a time, and never over lunch.
apiVersion: lifeboat.dev/v1alpha1
kind: PreemptibleNodePolicy
metadata: {name: spot}
spec:
  clusterAffinity: {clusterNames: [east]}
  nodeSelector: {matchLabels: {cloud.google.com/gke-preemptible: "true"}}
  age: {min: 12h, max: 24h}
  minGap: 10m
  deniedWindows: [{start: "12:00", end: "14:00"}]
  timeZone: Europe/Paris
  terminate: {type: GCE}
  dryRun: true    # remove this once `kubectl get nodekills` shows a timetable that you like

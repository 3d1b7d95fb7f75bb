# Read by monitoring/alert_cases.rs. `1x38` is 39 samples of the value 1, one per minute.
# Replica a leads, and b stands by with the same gauges.
tests:
- name: nothing fires for a take-over, a short move, or what a binding asked for
  input_series:
  - {series: 'lifeboat_leader{instance="a"}', values: 1x38 0x20}
  - {series: 'lifeboat_leader{instance="b"}', values: 0x40 1x18}
  - {series: 'lifeboat_members{instance="a", health="Ready"}', values: 3x60}
  - {series: 'lifeboat_members{instance="a", health="Unreachable"}', values: 0x60}
  - {series: 'lifeboat_bindings_ready{instance="a", status="True"}', values: 9x60}
  - {series: 'lifeboat_bindings_ready{instance="a", status="False"}', values: 0x30 1x29}
  - {series: 'lifeboat_bindings_unprotected{instance="a", reason="NeedsFence"}', values: 1x60}
  - {series: 'lifeboat_bindings_unprotected{instance="a", reason="Pinned"}', values: 1x60}
  - {series: 'lifeboat_tasks{instance="a", phase="Retained", reason="Manual"}', values: 1x60}
  - {series: 'lifeboat_tasks{instance="a", phase="Blocked", reason="Manual"}', values: 0x37 1x22}
  - {series: 'lifeboat_node_kills{instance="a", phase="Waiting"}', values: 1x60}
  no_alerts_through: 41m

- name: one replica that does not lead
  input_series:
  - {series: 'lifeboat_leader{instance="b"}', values: 0x60}
  alert_rule_test:
  - alertname: LifeboatNoLeader
    eval_time: 2m
    exp_alerts:
    - &leaderless
      exp_labels: {severity: critical}
      exp_annotations: {summary: "No controller leads, so nothing fails over."}
  - alertname: LifeboatNoStandby
    eval_time: 30m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations: {summary: "Only one controller is running."}

- name: no replica at all
  alert_rule_test:
  - {alertname: LifeboatNoLeader, eval_time: 2m, exp_alerts: [*leaderless]}

- name: each trouble is counted once
  input_series:
  - {series: 'lifeboat_members{instance="a", health="NodesDown"}', values: 2x60}
  - {series: 'lifeboat_members{instance="b", health="NodesDown"}', values: 2x60}
  - {series: 'lifeboat_members{instance="a", health="CredentialRefused"}', values: 2x60}
  - {series: 'lifeboat_members{instance="b", health="CredentialRefused"}', values: 2x60}
  - {series: 'lifeboat_bindings_ready{instance="a", status="False"}', values: 2x60}
  - {series: 'lifeboat_bindings_ready{instance="b", status="False"}', values: 2x60}
  - {series: 'lifeboat_bindings_unprotected{instance="a", reason="NoTarget"}', values: 2x60}
  - {series: 'lifeboat_bindings_unprotected{instance="b", reason="NoTarget"}', values: 2x60}
  - {series: 'lifeboat_tasks{instance="a", phase="AwaitingFence", reason="ClusterFailure"}', values: 2x60}
  - {series: 'lifeboat_tasks{instance="b", phase="AwaitingFence", reason="ClusterFailure"}', values: 2x60}
  - {series: 'lifeboat_tasks{instance="a", phase="Blocked", reason="Manual"}', values: 2x60}
  - {series: 'lifeboat_tasks{instance="b", phase="Blocked", reason="Manual"}', values: 2x60}
  - {series: 'lifeboat_tasks_overdue{instance="a"}', values: 2x60}
  - {series: 'lifeboat_tasks_overdue{instance="b"}', values: 2x60}
  - {series: 'lifeboat_node_kills{instance="a", phase="Blocked"}', values: 2x60}
  - {series: 'lifeboat_node_kills{instance="b", phase="Blocked"}', values: 2x60}
  alert_rule_test:
  - alertname: LifeboatMemberFailed
    eval_time: 1m
    exp_alerts:
    - exp_labels: {severity: warning, health: NodesDown}
      exp_annotations: {summary: "Members that have failed as NodesDown: 2."}
  - alertname: LifeboatMemberUnusable
    eval_time: 5m
    exp_alerts:
    - exp_labels: {severity: warning, health: CredentialRefused}
      exp_annotations: {summary: "Members that Lifeboat cannot use, for CredentialRefused: 2."}
  - alertname: LifeboatBindingsNotReady
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning, status: "False"}
      exp_annotations: {summary: "Bindings whose Ready condition is False: 2."}
  - alertname: LifeboatBindingsUnprotected
    eval_time: 30m
    exp_alerts:
    - exp_labels: {severity: warning, reason: NoTarget}
      exp_annotations: {summary: "Bindings that would not fail over, for NoTarget: 2."}
  - alertname: LifeboatAwaitingFence
    eval_time: 1m
    exp_alerts:
    - exp_labels: {severity: critical, reason: ClusterFailure}
      exp_annotations: {summary: "Moves that start no replacement until a member is fenced: 2."}
  - alertname: LifeboatTasksBlocked
    eval_time: 5m
    exp_alerts:
    - exp_labels: {severity: critical, reason: Manual}
      exp_annotations: {summary: "Moves for Manual that are blocked: 2."}
  - alertname: LifeboatTasksOverdue
    eval_time: 5m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations: {summary: "Moves that are past their grace period: 2."}
  - alertname: LifeboatNodeKillsBlocked
    eval_time: 10m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations: {summary: "Nodes that cannot be drained ahead of their death: 2."}

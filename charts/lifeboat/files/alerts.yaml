# Prometheus rules for one hub. docs/runbook.md has an entry for each.
# Standbys export the gauges too, so these take the highest replica and never a sum.
groups:
- name: lifeboat
  rules:
  - alert: LifeboatNoLeader
    expr: absent(lifeboat_leader == 1)
    for: 2m
    labels: {severity: critical}
    annotations: {summary: "No controller leads, so nothing fails over."}
  - alert: LifeboatNoStandby
    expr: count(lifeboat_leader) < 2
    for: 30m
    labels: {severity: warning}
    annotations: {summary: "Only one controller is running."}
  - alert: LifeboatMemberFailed
    expr: max by (health) (lifeboat_members{health=~"Unreachable|NodesDown"}) > 0
    for: 1m
    labels: {severity: warning}
    annotations: {summary: "Members that have failed as {{ $labels.health }}: {{ $value }}."}
  - alert: LifeboatMemberUnusable
    expr: max by (health) (lifeboat_members{health=~"CredentialRefused|TooManyMembers|Invalid"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations: {summary: "Members that Lifeboat cannot use, for {{ $labels.health }}: {{ $value }}."}
  - alert: LifeboatBindingsNotReady
    expr: max by (status) (lifeboat_bindings_ready{status!="True"}) > 0
    for: 15m
    labels: {severity: warning}
    annotations: {summary: "Bindings whose Ready condition is {{ $labels.status }}: {{ $value }}."}
  - alert: LifeboatBindingsUnprotected
    # The reasons that are left out are what the binding's author asked for.
    expr: max by (reason) (lifeboat_bindings_unprotected{reason!~"NeedsFence|Pinned|FailoverOff|Deleting"}) > 0
    for: 30m
    labels: {severity: warning}
    annotations: {summary: "Bindings that would not fail over, for {{ $labels.reason }}: {{ $value }}."}
  - alert: LifeboatAwaitingFence
    expr: max by (reason) (lifeboat_tasks{phase="AwaitingFence"}) > 0
    for: 1m
    labels: {severity: critical}
    annotations: {summary: "Moves that start no replacement until a member is fenced: {{ $value }}."}
  - alert: LifeboatTasksBlocked
    expr: max by (reason) (lifeboat_tasks{phase="Blocked"}) > 0
    for: 5m
    labels: {severity: critical}
    annotations: {summary: "Moves for {{ $labels.reason }} that are blocked: {{ $value }}."}
  - alert: LifeboatTasksOverdue
    expr: max(lifeboat_tasks_overdue) > 0
    for: 5m
    labels: {severity: warning}
    annotations: {summary: "Moves that are past their grace period: {{ $value }}."}
  - alert: LifeboatNodeKillsBlocked
    expr: max(lifeboat_node_kills{phase="Blocked"}) > 0
    for: 10m
    labels: {severity: warning}
    annotations: {summary: "Nodes that cannot be drained ahead of their death: {{ $value }}."}

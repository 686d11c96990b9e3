# One rule group. templates/prometheusrule.yaml fills in the words in capitals, and adds job and namespace labels.
name: freshen
rules:
  - alert: FreshenNoLeader
    expr: absent(freshen_leader{SELECTOR} == 1)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No freshen pod is leading, or none is scraped. Changes restart nothing until one leads.
  - alert: FreshenWatchFailing
    expr: min by (resource) (freshen_watch_healthy{SELECTOR}) == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: freshen cannot watch {{ $labels.resource }}. Its log says where, and why.
  # The time during a pause or outside a window does not count.
  - alert: FreshenWorkloadStale
    expr: max(freshen_oldest_overdue_seconds{SELECTOR}) > STALE_SECONDS
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A change has not reached its pods for {{ $value | humanizeDuration }}.
  # A hold that someone asked for is left to FreshenWorkloadStale.
  - alert: FreshenWorkloadsStopped
    expr: >-
      max by (reason) (freshen_workloads_stopped{SELECTOR,
      reason!~"Window|Paused|Notify|RolloutPaused|Partitioned|OnDelete"}) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.reason }} keeps a change from {{ $value }} workload(s). Events with that reason name them."
  # Conflicts, deleted objects and expired versions are part of ordinary work.
  - alert: FreshenApiErrors
    expr: sum by (code) (rate(freshen_api_errors_total{SELECTOR, code!~"404|409|410"}[5m])) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: freshen's requests to the API server keep failing ({{ $labels.code }}). Its log says which.
  - alert: FreshenDeliveriesLost
    expr: sum by (channel) (increase(freshen_deliveries_lost_total{SELECTOR}[15m])) > 0
    labels: {severity: warning}
    annotations:
      summary: freshen could not deliver some {{ $labels.channel }}. Its log has what they said.

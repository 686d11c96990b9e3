# For `promtool test rules`. `make chart` renders rules.yaml for the release freshen in the namespace ops.
rule_files: [rules.yaml]
tests:
  - name: a short failover is quiet, a long one is not, and another release's leader does not count
    interval: 1m
    input_series:
      - {series: 'freshen_leader{job="freshen", namespace="ops", pod="a"}', values: 1x9 stale}
      - {series: 'freshen_leader{job="freshen", namespace="ops", pod="b"}', values: 0x11 1x7 0x20}
      - {series: 'freshen_leader{job="freshen", namespace="other", pod="c"}', values: 1x40}
    alert_rule_test:
      - {alertname: FreshenNoLeader, eval_time: 11m}
      - {alertname: FreshenNoLeader, eval_time: 19m}
      - alertname: FreshenNoLeader
        eval_time: 26m
        exp_alerts: &no-leader
          - exp_labels: {severity: critical, job: freshen, namespace: ops}
            exp_annotations:
              summary: No freshen pod is leading, or none is scraped. Changes restart nothing until one leads.

  - name: no pod at all
    interval: 1m
    alert_rule_test:
      - {alertname: FreshenNoLeader, eval_time: 6m, exp_alerts: *no-leader}

  - name: one replica's failing watch is enough
    interval: 1m
    input_series:
      - {series: 'freshen_watch_healthy{job="freshen", namespace="ops", pod="a", resource="secrets"}', values: 0x20}
      - {series: 'freshen_watch_healthy{job="freshen", namespace="ops", pod="b", resource="secrets"}', values: 1x20}
      - {series: 'freshen_watch_healthy{job="freshen", namespace="ops", pod="a", resource="configmaps"}', values: 1x20}
    alert_rule_test:
      - {alertname: FreshenWatchFailing, eval_time: 9m}
      - alertname: FreshenWatchFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: freshen, namespace: ops, resource: secrets}
            exp_annotations: {summary: "freshen cannot watch secrets. Its log says where, and why."}

  - name: a follower's zeros hide nothing, and a hold that was asked for only counts as stale
    interval: 1m
    input_series:
      - {series: 'freshen_oldest_overdue_seconds{job="freshen", namespace="ops", pod="a"}', values: 0+60x70}
      - {series: 'freshen_oldest_overdue_seconds{job="freshen", namespace="ops", pod="b"}', values: 0x70}
      - {series: 'freshen_workloads_stopped{job="freshen", namespace="ops", pod="a", reason="SourceMissing"}', values: 2x70}
      - {series: 'freshen_workloads_stopped{job="freshen", namespace="ops", pod="b", reason="SourceMissing"}', values: 0x70}
      - {series: 'freshen_workloads_stopped{job="freshen", namespace="ops", pod="a", reason="Window"}', values: 1x70}
    alert_rule_test:
      - {alertname: FreshenWorkloadStale, eval_time: 60m}
      - alertname: FreshenWorkloadStale
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, job: freshen, namespace: ops}
            exp_annotations: {summary: A change has not reached its pods for 1h 10m 0s.}
      - alertname: FreshenWorkloadsStopped
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: freshen, namespace: ops, reason: SourceMissing}
            exp_annotations:
              summary: SourceMissing keeps a change from 2 workload(s). Events with that reason name them.

  - name: a halt fires, and the stop switch does not
    interval: 1m
    input_series:
      - {series: 'freshen_workloads_stopped{job="freshen", namespace="ops", pod="a", reason="Halted"}', values: 29x20}
      - {series: 'freshen_workloads_stopped{job="freshen", namespace="ops", pod="a", reason="Paused"}', values: 3x20}
    alert_rule_test:
      - alertname: FreshenWorkloadsStopped
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: freshen, namespace: ops, reason: Halted}
            exp_annotations:
              summary: Halted keeps a change from 29 workload(s). Events with that reason name them.

  - name: an invalid value fires
    interval: 1m
    input_series:
      - {series: 'freshen_workloads_stopped{job="freshen", namespace="ops", pod="a", reason="Invalid"}', values: 4x20}
    alert_rule_test:
      - alertname: FreshenWorkloadsStopped
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: freshen, namespace: ops, reason: Invalid}
            exp_annotations:
              summary: Invalid keeps a change from 4 workload(s). Events with that reason name them.

  - name: lasting refusals fire, conflicts and a short outage do not
    interval: 1m
    input_series:
      - {series: 'freshen_api_errors_total{job="freshen", namespace="ops", code="403"}', values: 0+2x20}
      - {series: 'freshen_api_errors_total{job="freshen", namespace="ops", code="409"}', values: 0+9x20}
      - {series: 'freshen_api_errors_total{job="freshen", namespace="ops", code="503"}', values: 0x14 50x5}
    alert_rule_test:
      - alertname: FreshenApiErrors
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, job: freshen, namespace: ops, code: "403"}
            exp_annotations: {summary: freshen's requests to the API server keep failing (403). Its log says which.}

  - name: one lost notification fires, and then clears
    interval: 1m
    input_series:
      - {series: 'freshen_deliveries_lost_total{job="freshen", namespace="ops", channel="notifications"}', values: 0x4 1x30}
    alert_rule_test:
      - alertname: FreshenDeliveriesLost
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: freshen, namespace: ops, channel: notifications}
            exp_annotations: {summary: freshen could not deliver some notifications. Its log has what they said.}
      - {alertname: FreshenDeliveriesLost, eval_time: 25m}

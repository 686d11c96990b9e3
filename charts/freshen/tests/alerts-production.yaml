# Like alerts.yaml, for the rules that values-production.yaml gives.
rule_files: [rules-production.yaml]
tests:
  - name: hours of waves and bakes are quiet, and a change that outlasts them is not
    interval: 1m
    input_series:
      - {series: 'freshen_oldest_overdue_seconds{job="freshen", namespace="ops", pod="a"}', values: 0+60x200}
      - {series: 'freshen_workloads_waiting{job="freshen", namespace="ops", pod="a", reason="Wave"}', values: 40x200}
    alert_rule_test:
      - {alertname: FreshenWorkloadStale, eval_time: 180m}
      - {alertname: FreshenWorkloadsStopped, eval_time: 180m}
      - alertname: FreshenWorkloadStale
        eval_time: 190m
        exp_alerts:
          - exp_labels: {severity: warning, job: freshen, namespace: ops}
            exp_annotations: {summary: A change has not reached its pods for 3h 10m 0s.}

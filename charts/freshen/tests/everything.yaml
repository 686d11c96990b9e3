# Turns on every optional part of the chart.
nameOverride: restarter
image: {digest: "sha256:0000000000000000000000000000000000000000000000000000000000000000"}
imagePullSecrets: [{name: login}]
all: true
excludeNamespaces: [a, b]
namespaceSelector: team in (shop, pay),env!=dev
extraKinds:
  - {group: example.com, version: v1, kind: Worker, plural: workers, template: spec.pod, podLabel: example.com/worker}
canary: false
bake: 0s
maxFailures: 0
sharedSources: [configmap/ca, secret/tls-*]
prometheusUrl: http://thanos.monitoring:10902/prefix
maxConcurrent: 0
maxRestarts: 0
window: Mon,Wed 22:00-02:00 Europe/Berlin; Sat
rolloutTimeout: 0s
reloadRecipes:
  - nginx
  - {name: own, container: main, check: [sh, -c, 'test "$A" \< 1'], http: {port: 9093, path: /-/reload, method: PUT}}
kubeletDelay: 2m30s
shield: [configmaps, secrets]
shieldWebhook: {port: 10250, certManager: {enabled: true}}
listen: "[::]:9090"
notify: {existingSecret: webhook, format: slack}
serviceMonitor: {enabled: true, labels: {release: prometheus}}
prometheusRule: {enabled: true, labels: {release: prometheus}, alertLabels: {team: platform}}
grafanaDashboard: {enabled: true, annotations: {grafana_folder: Platform}}
networkPolicy:
  enabled: true
  metricsFrom: [{namespaceSelector: {matchLabels: {team: platform}}}]
  shieldFrom: [{ipBlock: {cidr: 10.0.0.0/28}}]
serviceAccount: {name: operator, annotations: {team: platform}}
podDisruptionBudget: {maxUnavailable: 50%}
priorityClassName: system-cluster-critical
nodeSelector: {pool: system}
tolerations: [{operator: Exists}]
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 1, preference: {matchExpressions: [{key: spot, operator: DoesNotExist}]}}
topologySpreadConstraints:
  - topologyKey: topology.kubernetes.io/zone
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector: {matchLabels: {app.kubernetes.io/instance: freshen}}
extraArgs: [--kubeconfig=/etc/freshen/kubeconfig]
extraEnv: [{name: SSL_CERT_FILE, value: /ca/ca.crt}]
extraVolumes: [{name: ca, configMap: {name: ca}}]
extraVolumeMounts: [{name: ca, mountPath: /ca}]
commonLabels: {app.kubernetes.io/name: other, team: platform}
podLabels: {app.kubernetes.io/name: other, tier: system}
podAnnotations: {team: platform}

image:
  # No image is published. This is the name that `make image` gives; set the one that you pushed.
  repository: localhost/freshen
  # Empty for the chart's appVersion.
  tag: ""
  # sha256:…; used instead of the tag.
  digest: ""
  pullPolicy: IfNotPresent
# For example [{name: registry-login}].
imagePullSecrets: []

# One pod leads. The others keep their watches open, ready to take over.
replicas: 2

# --- What freshen works on ---

# Work only in these namespaces, which must exist, with a Role in each and no cluster-wide right.
# Empty for the whole cluster.
namespaces: []
# For the whole cluster only: leave these namespaces alone. This does not narrow freshen's rights.
excludeNamespaces: []
# Likewise: work only in namespaces whose labels match, as in "team=shop,env!=dev".
namespaceSelector: ""
# The kinds of source to follow. freshen gets no right to a kind that is left out.
sources: [configmaps, secrets]
# The kinds of workload to watch, of these. freshen gets no right to one that is left out.
# One that the cluster does not serve is passed over until it does.
kinds:
  - deployments
  - statefulsets
  - daemonsets
  - replicasets
  - replicationcontrollers
  - jobs
  - cronjobs
  - rollouts.argoproj.io
  - clonesets.apps.kruise.io
  - statefulsets.apps.kruise.io
  - daemonsets.apps.kruise.io
  - services.serving.knative.dev
  - deploymentconfigs.apps.openshift.io
# Further kinds to watch, with the same rights. For example:
#   - group: example.com
#     version: v1
#     kind: Worker
#     plural: workers
#     template: spec.template        # the path of its pod template; this is the default
#     podLabel: example.com/worker   # if it is not its pods' controller: their label that holds its name
extraKinds: []
# Track workloads that have not opted in, except in kube-system and freshen itself.
all: false
# Whose annotations to read besides freshen's own. [none] to run beside Reloader or Wave.
dialects: [reloader, wave]
# Surge every workload whose disruption budget would block the drain of a node. Not with `namespaces`.
surgeOnDrain: false
# How long sources must be quiet before a restart.
settle: 3s
# Only log what would be done. freshen gets no right to write, and every replica logs.
dryRun: false

# --- When restarts may begin ---

# Try a key that three or more workloads read on one of them first.
canary: true
# How long a restarted workload must stay healthy before those that wait for it follow, unless it has a
# freshen.dev/bake. values-production.yaml sets minutes.
bake: 5s
# Halt a change once this many workloads have failed on it. A canary counts alone. 0 for never.
maxFailures: 2
# Sources whose copies in different namespaces are one change, with one canary and one order of waves,
# as in [configmap/ca, secret/tls-*]. A failure in one of those namespaces then halts the others.
sharedSources: []
# The Prometheus in which freshen.dev/alerts are looked up, as in http://prometheus-operated.monitoring:9090.
prometheusUrl: ""
# Instead of prometheusUrl, for a URL with a credential in it.
prometheusUrlFrom:
  # A Secret in the release's namespace that holds the URL.
  existingSecret: ""
  # The URL's key in that Secret.
  key: url
# The most rollouts in progress at a time. 0 for no limit.
maxConcurrent: 10
# The most restarts of one workload in a period, up to 100. 0 for no limit.
maxRestarts: 5/10m
# For workloads with no freshen.dev/window, as in "Mon-Fri 02:00-04:00 Europe/Berlin". Empty for any time.
window: ""
# A rollout that makes no progress for this long has failed. 0s for never.
rolloutTimeout: 10m

# --- Reloading in place ---

# The recipes that a workload's freshen.dev/reload may name: see docs/reload.md. Each is the name of one in recipes.yaml
# (nginx, haproxy, prometheus, sighup, files), or a whole recipe. Any recipe adds the rights to patch pods and to run
# commands in them, and one with `http` the right to forward their ports: see docs/security.md. For example:
#   - nginx
#   - name: alertmanager
#     container: alertmanager   # by default, the first that mounts a ConfigMap or Secret
#     check: [amtool, check-config, /etc/alertmanager/alertmanager.yml]
#     http: {port: 9093, path: /-/reload, method: POST}   # or exec: [PROGRAM, ARGUMENT], or neither
reloadRecipes: []
# The longest that a kubelet takes to update mounted files. A reload waits this long if the image has no sha256sum.
# Empty for 90s, which fits the kubelet's default syncFrequency of 1m.
kubeletDelay: ""

# --- The shield ---

# [configmaps] or [configmaps, secrets], of those in `sources`. New pods then start on immutable copies of the values that
# their siblings run, and a failed restart is rolled back: see docs/shield.md. This adds a webhook for pods, and the right
# to create and delete those kinds: see docs/security.md. Secrets are a choice of their own, since an earlier
# credential may have been revoked. Not with `namespaces`. With dryRun it stays off.
shield: []

shieldWebhook:
  # The pods' port, on the address of `listen`. The API server must be able to reach it.
  port: 9443
  # Have cert-manager issue the certificate. Otherwise each replica issues its own, and needs the right to
  # add it to the webhook's configuration.
  certManager:
    enabled: false
    # For example {kind: ClusterIssuer, name: internal}; it must put ca.crt in the Secret. Empty for a self-signed CA.
    issuerRef: {}

# --- What it reports ---

log:
  # text or json.
  format: text
  # error, warn, info, debug or trace.
  level: info

# Posts restarts, failures and holds to a webhook.
notify:
  # A Secret in the release's namespace that holds the URL. Empty for no notifications.
  existingSecret: ""
  # The URL's key in that Secret.
  key: url
  # json, slack, teams or gchat.
  format: json

# Where /healthz, /readyz and /metrics are served. Where pods have IPv6 addresses, use "[::]:8080".
listen: 0.0.0.0:8080

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  # Those that your Prometheus selects by, such as {release: kube-prometheus-stack}.
  labels: {}
  interval: 30s

# Alerts on the series that the ServiceMonitor gives. Needs the Prometheus Operator.
prometheusRule:
  enabled: false
  # Those that your Prometheus selects by.
  labels: {}
  # Added to every alert, for routing.
  alertLabels: {}
  # FreshenWorkloadStale fires when a change has not reached its pods for this long. Baking and waiting
  # for a wave count, so allow for the canary and every wave.
  staleSeconds: 3600

# A ConfigMap for Grafana's dashboard sidecar.
grafanaDashboard:
  enabled: false
  # Those that the sidecar selects by.
  labels:
    grafana_dashboard: "1"
  # For example {grafana_folder: Platform}.
  annotations: {}

# --- Rights and network ---

rbac:
  # With false, grant what `helm template` shows with true.
  create: true

serviceAccount:
  create: true
  # Empty for the name of the other objects. Required when create is false.
  name: ""
  annotations: {}

networkPolicy:
  enabled: false
  # Peers that may read the metrics, such as
  # [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]. Empty for any.
  metricsFrom: []
  # Peers that may call the shield's webhook: the API server's addresses, such as [{ipBlock: {cidr: 10.0.0.0/28}}].
  # Empty for any. If these leave the API server out, each pod waits three seconds and starts unshielded.
  shieldFrom: []
  # A policy cannot name the API server, so these allow its usual ports. Narrow them with an ipBlock.
  egress:
    # The API server, and a webhook over HTTPS.
    - ports: [{port: 443, protocol: TCP}, {port: 6443, protocol: TCP}]
    # DNS, for the webhook's name. A policy sees the port of the DNS pods, which on OpenShift is 5353.
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}, {port: 5353, protocol: UDP}, {port: 5353, protocol: TCP}]
  # Added to egress if there is a Prometheus URL. Empty to allow 9090 and the port of prometheusUrl, to any
  # address. A policy sees the port of Prometheus's pods, not that of their Service.
  prometheusEgress: []

# These two meet the restricted Pod Security profile.
# Where the platform assigns IDs, as OpenShift does, set runAsUser and runAsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# --- Scheduling ---

# The request covers 500 tracked workloads, and the limit is twice the peak with 5,000: see docs/performance.md.
resources:
  requests:
    cpu: 10m
    memory: 32Mi
  limits:
    memory: 128Mi

# Lets a drain take one replica at a time.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# Empty to prefer a different node for each replica.
topologySpreadConstraints: []

# --- Everything else ---

# Timing of the probes of /healthz and /readyz.
livenessProbe:
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  periodSeconds: 5
  timeoutSeconds: 5

# More arguments for `freshen run`. The rights follow the values above, not these.
extraArgs: []
# For example [{name: HTTPS_PROXY, value: "http://proxy:3128"}].
extraEnv: []
# For example, a private CA for the webhook.
extraVolumes: []
extraVolumeMounts: []

# These change the objects' names. The label app.kubernetes.io/name stays freshen: `all` skips freshen by it.
nameOverride: ""
fullnameOverride: ""
# Added to every object, and to the pods.
commonLabels: {}
podLabels: {}
podAnnotations: {}

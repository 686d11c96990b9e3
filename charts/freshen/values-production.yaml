# For a cluster where a careful change matters more than a quick one:
#   helm install freshen charts/freshen --values charts/freshen/values-production.yaml …
# values.yaml explains each value.

# This is long enough for a slow crash, a leak or an alert to show. A change takes this much longer
# for its canary, for each wave, and for each link in a chain of freshen.dev/after.
bake: 5m
# The first workload that fails on a change halts it, whether or not that one is the canary.
maxFailures: 1
# A pipeline that edits several sources one after another still causes one restart.
settle: 15s

# Name the sources that are copied into many namespaces. `freshen check -A` suggests them.
# sharedSources: [configmap/ca-bundle, secret/tls-*]

# With this, an alert in a workload's freshen.dev/alerts fails its bake.
# prometheusUrl: http://prometheus-operated.monitoring:9090

prometheusRule:
  # Waiting for a wave and baking both count as stale. Three hours leave room for 18 stages in a row,
  # each with a rollout of five minutes and its bake.
  staleSeconds: 10800

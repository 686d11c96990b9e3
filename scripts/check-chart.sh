#!/usr/bin/env bash
# Checks the chart, its alerts and dashboard, and deploy/, without a cluster.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PWD/.tools/bin:$PATH

chart=charts/freshen
everything=(--values "$chart/tests/everything.yaml")
production=(--values "$chart/values-production.yaml")
tmp=$(mktemp -d)
trap 'rm -rf "$tmp"' EXIT

pass() { echo "ok: $*"; }

die() {
  echo "FAILED: $*" >&2
  exit 1
}

quietly() { "$@" >"$tmp/log" 2>&1 || die "$*"$'\n'"$(<"$tmp/log")"; }

render() { "$helm" template freshen "$chart" --namespace ops "$@"; }

# removes SETTING PATTERN: the default manifests match PATTERN, and with SETTING they do not.
removes() {
  quietly render
  grep -Eq -- "$2" "$tmp/log" || die "the defaults do not match $2"
  quietly render --set "$1"
  if grep -E -- "$2" "$tmp/log"; then die "$1 leaves the lines above"; fi
}

# renders PATTERN...: the manifests of the last render match each.
renders() { for pattern; do grep -Eq -- "$pattern" "$tmp/log" || die "nothing matches $pattern"; done; }

# rejects SETTING [MESSAGE]
rejects() {
  if render --set "$1" >"$tmp/log" 2>&1; then die "$helm accepts $1"; fi
  grep -q "${2:-specifications of the schema}" "$tmp/log" || die "$1 fails for another reason: $(<"$tmp/log")"
}

for helm in helm3 helm4; do
  quietly "$helm" lint --strict "$chart"
  quietly "$helm" lint --strict "$chart" "${everything[@]}"
  quietly "$helm" lint --strict "$chart" "${production[@]}"
  quietly "$helm" lint --strict "$chart" --set 'namespaces={a,b},dryRun=true'
  pass "$helm lints the chart"

  for setting in replica=2 replicas=-1 image.repository= image.repository=freshen:1 image.digest=abc \
    namespaces=a 'namespaces={A}' 'namespaces={a,a}' 'sources={pods}' sources=null settle=3 all=yes \
    listen=127.0.0.1:8080 log.format=xml notify.format=irc notify.url=x 'extraArgs={--notify-url=x}' \
    podDisruptionBudget.maxUnavailable=0 'kinds={pods}' 'extraKinds[0].kind=Worker' canary=no canary=null \
    maxConcurrent=-1 maxRestarts=5 maxRestarts=101/1h rolloutTimeout=10 bake=5 maxFailures=-1 \
    sharedSources=configmap/ca 'sharedSources={ca}' 'sharedSources={secret/tls:key}' prometheusUrl=prometheus:9090 \
    prometheusUrl=https://user:password@prometheus prometheusUrlFrom.url=x; do
    rejects "$setting"
  done
  rejects 'namespaces={a},namespaceSelector=team' "namespaces is the whole list"
  rejects serviceAccount.create=false "serviceAccount.name is required"
  rejects prometheusUrl=http://prometheus,prometheusUrlFrom.existingSecret=prometheus "not both"
  rejects kinds=null "nothing to watch"
  pass "$helm rejects bad values"

  removes 'namespaces={a,b}' 'kind: ClusterRole'
  removes 'sources={configmaps}' 'resources: .*secrets'
  removes 'sources={secrets}' 'resources: .*configmaps'
  removes dryRun=true 'verbs: .*(create|update|patch|delete)'
  removes rbac.create=false 'kind: .*Role'
  removes 'namespaces={a}' customresourcedefinitions
  removes 'sources={configmaps}' secretproviderclass
  removes 'kinds={deployments}' 'resources: .*(statefulsets|jobs|rollouts|autoscalers|instantiate)'
  renders 'resources: \[replicasets\]'
  removes 'kinds={cronjobs}' 'resources: .*(deployments|replicasets|eviction)|verbs: .*delete'
  removes 'kinds={deployments},sources={configmaps}' customresourcedefinitions
  pass "$helm grants only what the values need"

  quietly render "${everything[@]}"
  renders '--canary=false$' '--max-concurrent=0$' '--max-restarts=0$' '--rollout-timeout=0s$' '--window=Mon,Wed 22'
  renders '--bake=0s$' '--max-failures=0$'
  pass "$helm passes false and 0 on"
  renders '--kinds=.*,workers.example.com$' --kinds-file= 'resources: \[workers\]' checksum/kinds: 'kind: Worker'
  pass "$helm watches, mounts and grants extraKinds"

  renders '--shared-sources=configmap/ca,secret/tls-\*$' '--prometheus-url=http://thanos.monitoring:10902/prefix$'
  renders 'port: 10902$'
  quietly render --set networkPolicy.enabled=true,prometheusUrlFrom.existingSecret=prometheus
  renders 'name: FRESHEN_PROMETHEUS_URL$' 'port: 9090$'
  quietly render "${everything[@]}" --set 'networkPolicy.prometheusEgress[0].ports[0].port=8481'
  renders 'port: 8481$'
  if grep 'port: 10902$' "$tmp/log"; then die "prometheusEgress does not replace the usual rule"; fi
  quietly render "${production[@]}"
  renders '--bake=[0-9]+m$'
  # An upgrade with --reuse-values from a release before these values has none of them.
  removes bake=null,maxFailures=null,sharedSources=null,prometheusUrl=null,prometheusUrlFrom=null '--(bake|max-failures)'
  pass "$helm passes the stages on, and lets freshen reach Prometheus"

  quietly render --set networkPolicy.enabled=true --show-only templates/networkpolicy.yaml
  for rule in {53,5353}' protocol: '{UDP,TCP}; do
    tr -s ' \n' ' ' <"$tmp/log" | grep -q "port: $rule" || die "the NetworkPolicy lacks port: $rule"
  done
  if grep 'port: 9090$' "$tmp/log"; then die "the NetworkPolicy opens Prometheus's port unasked"; fi
  pass "$helm lets DNS through the NetworkPolicy, on OpenShift's port too"

  names=$(render "${everything[@]}" | sed -n 's|^ *app.kubernetes.io/name: ||p' | sort -u)
  [[ $names == freshen ]] || die "app.kubernetes.io/name must stay freshen, but is: $names"
  pass "$helm keeps the label by which --all skips freshen"
done

version=$(scripts/version.sh)
for field in version appVersion; do
  grep -qxF "$field: $version" "$chart/Chart.yaml" || die "$field in Chart.yaml is not $version, as in Cargo.toml"
done
pass "the chart has the crate's version"

rules() { render "$@" --set prometheusRule.enabled=true --show-only templates/prometheusrule.yaml | sed '1,/^spec:/d'; }
rules >"$tmp/rules.yaml"
rules "${production[@]}" >"$tmp/rules-production.yaml"
cp "$chart"/tests/alerts*.yaml "$tmp"
quietly promtool check rules --lint-fatal "$tmp/rules.yaml"
quietly promtool test rules "$tmp"/alerts*.yaml
pass "the alerts parse, and fire when they should"

jq '{groups: [{name: "dashboard", rules: [.panels[].targets[] | {record: "query", expr: (.expr | sub("\\$__rate_interval"; "5m"))}]}]}' \
  "$chart/files/dashboard.json" >"$tmp/queries.json"
quietly promtool check rules --lint none "$tmp/queries.json"
pass "the dashboard's queries parse"

scripts/deploy.sh "$tmp/deploy"
diff --recursive --unified deploy "$tmp/deploy" || die "deploy/ is out of date: run make deploy"
quietly kubectl kustomize deploy
pass "deploy/ is up to date, and builds"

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

# lacks PATTERN...: they match none.
lacks() { for pattern; do if grep -E -- "$pattern" "$tmp/log"; then die "the lines above match $pattern"; fi; done; }

# says TEXT...: they hold each, once line breaks and indentation are single spaces.
says() { for text; do [[ $(tr -s ' \n' ' ' <"$tmp/log") == *"$text"* ]] || die "nothing says $text"; done; }

# alike SETTING SETTING: both give the same manifests.
alike() {
  quietly render --set "$1"
  render --set "$2" | diff "$tmp/log" - || die "$1 and $2 differ"
}

# rejects SETTING [MESSAGE]
rejects() {
  if render --set "$1" >"$tmp/log" 2>&1; then die "$helm accepts $1"; fi
  grep -q "${2:-specifications of the schema}" "$tmp/log" || die "$1 fails for another reason: $(<"$tmp/log")"
}

# shielded KUBERNETES_VERSION [FLAG...]
shielded() { quietly render --set 'shield={configmaps}' --kube-version "$@"; }

check_shield() {
  local setting on='shield={configmaps}' network=networkPolicy.enabled=true cert_manager=shieldWebhook.certManager
  for setting in shield=true 'shield={pods}' 'shield={secrets,secrets}' shieldWebhook.port=0 \
    "$cert_manager.issuerRef.kind=Issuer"; do
    rejects "$setting"
  done
  rejects "$on,namespaces={a}" "Roles only"
  rejects "$on,sources={secrets}" "shield has configmaps, but sources does not"
  rejects "$on,shieldWebhook.port=8080" "different ports"
  pass "$helm refuses a shield that cannot work"

  quietly render --set "$network,$cert_manager.enabled=true"
  lacks '[Ss]hield|[Ww]ebhook|[Aa]dmission|cert-manager|preStop|9443'
  alike "$network,dryRun=true" "$network,dryRun=true,$on,$cert_manager.enabled=true"
  # As after an upgrade with --reuse-values from a release before these values.
  alike "$network" "$network,shield=null,shieldWebhook=null,networkPolicy.shieldFrom=null"
  alike "$network,$on" "$network,$on,shieldWebhook=null,networkPolicy.shieldFrom=null"
  pass "$helm renders nothing of the shield unasked or for a dry run, and the same each time"

  shielded 1.30.0-eks-1 --set "$network"
  renders '--shield=configmaps$' '--webhook-listen=0.0.0.0:9443$' '--webhook-configuration=freshen-shield$' \
    'failurePolicy: Ignore$' 'timeoutSeconds: 3$' 'sideEffects: NoneOnDryRun$' 'reinvocationPolicy: Never$'
  says 'name: webhook containerPort: 9443' 'port: 9443 protocol: TCP egress:' 'preStop: sleep:' 'name: has-an-owner' \
    'service: name: freshen-shield namespace: "ops" port: 443 path: /pods' 'resources: [pods] operations: [CREATE]' \
    'operator: NotIn values: - kube-system' 'key: app.kubernetes.io/name operator: NotIn values: [freshen]' \
    'resources: [configmaps] verbs: [create, delete]' 'resourceNames: ["freshen-shield"] verbs: [get, update]' \
    "username == 'system:serviceaccount:ops:freshen'" 'policyName: freshen-shield validationActions: [Deny]'
  lacks 'caBundle:' --webhook-tls cert-manager.io
  shielded 1.29.4
  lacks 'kind: ValidatingAdmissionPolicy' preStop
  shielded 1.27.0
  lacks matchConditions
  shielded 1.30.0 --set "fullnameOverride=$(printf %063d 0 | tr 0 x)"
  renders 'name: x{56}-shield$'
  pass "$helm sets the shield up from one value, with what the Kubernetes version has"

  shielded 1.30.0 "${everything[@]}" --set 'shield={configmaps,secrets}'
  renders '--shield=configmaps,secrets$' '--webhook-listen=\[::\]:10250$' '--webhook-tls=/etc/freshen/tls$' 'selfSigned:'
  says 'inject-ca-from: ops/freshen-restarter-shield ' 'dnsNames: [freshen-restarter-shield.ops.svc]' \
    'mountPath: /etc/freshen/tls name: shield-tls' 'name: shield-tls secret: secretName: freshen-restarter-shield-tls' \
    'port: 10250 protocol: TCP from: - ipBlock:' 'resources: [configmaps, secrets] verbs: [create, delete]' \
    "username == 'system:serviceaccount:ops:operator'"
  lacks --webhook-configuration 'resourceNames: .*shield'
  shielded 1.30.0 --set "$cert_manager.enabled=true,$cert_manager.issuerRef.name=internal"
  says 'issuerRef: name: internal'
  lacks 'kind: Issuer'
  pass "$helm takes the certificate from cert-manager, and then grants no right to the webhook"

  shielded 1.30.0 --set 'excludeNamespaces={kube-system,old}' \
    --set-json 'namespaceSelector="a, !b,c=1,d == e,f!=,size>1,x.io/in in (g, h),i notin(j)"'
  says 'operator: NotIn values: - kube-system - old - key: a operator: Exists - key: b operator: DoesNotExist' \
    'key: c operator: In values: - "1" - key: d operator: In values: - e - key: f operator: NotIn values: - ""' \
    'key: x.io/in operator: In values: - g - h - key: i operator: NotIn values: - j'
  lacks 'key: size'
  pass "$helm sends the webhook only the pods of namespaces in which freshen works"
}

# checksum_of SETTING: what makes a change of recipes replace freshen's pods.
checksum_of() { render --set "$1" | grep checksum/recipes:; }

check_reload() {
  local setting form own='reloadRecipes[0].name=own,reloadRecipes[0]' first second
  for setting in reloadRecipes=nginx 'reloadRecipes={1}' 'reloadRecipes[0].exec={true}' 'reloadRecipes[0].name=Own' \
    "$own.command={a}" "$own.exec=a" "$own.exec={nginx -t}" "$own.check={kill,1}" "$own.http.port=80" kubeletDelay=90; do
    rejects "$setting"
  done
  rejects 'reloadRecipes={apache}' "names apache, but the shipped recipes are files, haproxy, nginx"
  rejects 'reloadRecipes[0]=nginx,reloadRecipes[1].name=nginx' "two recipes named nginx"
  rejects "$own.exec={a},$own.http.port=80,$own.http.path=/" "both exec and http"
  pass "$helm refuses a recipe that cannot work"

  quietly render --kube-version 1.30.0
  lacks '[Rr]ecipes|-reload|kubelet-delay|pods/(exec|portforward)'
  # As after an upgrade with --reuse-values from a release before these values.
  alike replicas=2 reloadRecipes=null,kubeletDelay=null
  for form in namespaces=null 'namespaces={a}'; do
    quietly render --set "$form,reloadRecipes={nginx,files}"
    says 'resources: [pods] verbs: [get, patch]' 'resources: [pods/exec] verbs: [get, create]'
    lacks pods/portforward
    quietly render --set "$form,reloadRecipes={prometheus,sighup}"
    says 'resources: [pods/portforward] verbs: [get, create]'
    quietly render --set "$form,reloadRecipes={prometheus},dryRun=true" --kube-version 1.30.0
    renders --reload-recipes=
    lacks 'pods/|verbs: .*patch|kind: ValidatingAdmissionPolicy'
  done
  pass "$helm grants the rights to reload only for recipes that need them, and none for a dry run"

  quietly render "${everything[@]}" --kube-version 1.30.0
  renders '--reload-recipes=/etc/freshen/recipes/recipes.yaml$' '--kubelet-delay=2m30s$'
  says 'recipes.yaml: | - check: - nginx - -t exec: - nginx - -s - reload name: nginx - check: - sh' 'port: 9093 name: own' \
    'mountPath: /etc/freshen/recipes name: recipes' 'configMap: name: freshen-restarter-recipes name: recipes' \
    'policyName: freshen-restarter-reload validationActions: [Deny]' '[[\"nginx\",\"-t\"],[\"nginx\",\"-s\",\"reload\"],[\"sh\",'
  first=$(checksum_of "$own.exec={a}") second=$(checksum_of "$own.exec={b}")
  [[ $first != "$second" ]] || die "a changed recipe does not replace the pods"
  alike 'reloadRecipes={nginx,files}' 'reloadRecipes={files,nginx}'
  quietly render --set 'reloadRecipes={nginx}' --kube-version 1.29.4
  lacks 'kind: ValidatingAdmissionPolicy'
  quietly render --set 'reloadRecipes={nginx},namespaces={a}' --kube-version 1.30.0
  lacks 'kind: (ValidatingAdmissionPolicy|Cluster)'
  pass "$helm mounts the recipes, replaces the pods when they change, and adds the policy where it can"
}

for helm in helm3 helm4; do
  quietly "$helm" lint --strict "$chart"
  quietly "$helm" lint --strict "$chart" "${everything[@]}"
  quietly "$helm" lint --strict "$chart" "${production[@]}"
  quietly "$helm" lint --strict "$chart" --set 'shield={configmaps}'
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

  check_shield
  check_reload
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

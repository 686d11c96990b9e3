#!/usr/bin/env bash
# Installs the chart, cluster-wide and then with Roles only, and checks that changes reach containers.
# Takes the first three arguments of scripts/e2e.sh.
set -Eeuo pipefail
cd "$(dirname "$0")/.."
source scripts/e2e-common.sh

# --- The application: a container that prints the values it started with ---

create_app() {
  kubectl -n "$app" create --filename - >/dev/null <<YAML
{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, data: {COLOR: red}}
---
{apiVersion: v1, kind: Secret, metadata: {name: web}, stringData: {TOKEN: one}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 1
      securityContext: {runAsNonRoot: true, runAsUser: 65534, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: web
          image: $app_image
          imagePullPolicy: IfNotPresent
          command: [sh, -c, 'echo "\$COLOR \$TOKEN"; exec sleep 3600']
          envFrom: [configMapRef: {name: web}, secretRef: {name: web}]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
YAML
}

set_color() { kubectl -n "$app" patch configmap web --patch "{\"data\": {\"COLOR\": \"$1\"}}" >/dev/null; }
set_token() { kubectl -n "$app" patch secret web --patch "{\"stringData\": {\"TOKEN\": \"$1\"}}" >/dev/null; }

# app_has VALUES ROLLOUTS: its only pod started with VALUES, after that many rollouts since the first.
app_has() {
  await "a container that reads '$1'" prints "$1" kubectl -n "$app" logs --selector app=web
  kubectl -n "$app" rollout status deployment/web --timeout 2m >/dev/null
  prints $(($2 + 1)) kubectl -n "$app" get deployment web \
    --output 'jsonpath={.metadata.annotations.deployment\.kubernetes\.io/revision}' || die "expected $2 rollouts"
}

# --- The operator ---

app_is() { await "the leader to see the app as $1" leader_shows "freshen_workloads{state=\"$1\"}" 1; }

leader_is_not() {
  local pod
  pod=$(leader) && [[ $pod != "$1" ]]
}

delete_leader() {
  local old began
  nothing_was_refused
  old=$(leader) began=$SECONDS
  kubectl -n "$ops" delete pod "$old" --wait=false >/dev/null
  await "a new leader" leader_is_not "$old"
  handover=$((SECONDS - began))
  ((handover < 10)) || die "the handover took $handover s, as if the Lease had been left to expire"
}

# --- The checks ---

# check FORM HELM
check() {
  begin "$@"
  local scope opt_in everywhere verb page names name before
  if [[ $form == roles ]]; then
    scope="namespaces={$app}" opt_in=namespace/$app everywhere=no
  else
    scope="namespaceSelector=kubernetes.io/metadata.name=$app" opt_in=deployment/web everywhere=yes
  fi
  create_app
  app_has "red one" 0

  install_chart --set "$scope"
  pass "$helm installs two Ready replicas under the restricted Pod Security profile"

  may yes list secrets -n "$app"
  # Without this one freshen polls, and reports no error.
  may yes watch "namespaces/$app" -n "$app"
  may "$everywhere" list secrets --all-namespaces
  may "$everywhere" list secrets -n "$ops"
  may "$everywhere" list namespaces
  may "$everywhere" watch customresourcedefinitions --all-namespaces
  may yes watch "namespaces/$ops" -n "$ops"
  may yes create pods --subresource eviction -n "$app"
  for verb in create update patch delete; do
    may no "$verb" configmaps -n "$app"
    may no "$verb" secrets -n "$app"
  done
  may no update leases/another -n "$ops"
  pass "it may read sources only where it works, and write none"

  kubectl -n "$app" annotate "$opt_in" freshen.dev/auto=true >/dev/null
  app_is fresh
  app_has "red one" 0
  pass "opting in on the ${opt_in%/*} restarts nothing"

  set_color green
  app_has "green one" 1
  await "a Restarted Event" has_event Restarted web
  pass "a container reads a changed ConfigMap after one rollout, and an Event says why"

  set_token two
  app_has "green two" 2
  pass "a container reads a changed Secret after one rollout"

  await "two restarts in the metrics" leader_shows 'freshen_restarts_total{kind="Deployment"}' 2
  kubectl -n "$app" delete secret web >/dev/null
  app_is held
  page=$(metrics "$(leader)")
  kubectl -n "$app" create secret generic web --from-literal TOKEN=two >/dev/null
  # API errors have no series until there has been one.
  names=$(grep -Eoh 'freshen_[a-z_]+' "$chart"/files/* | sort -u | grep -vx freshen_api_errors_total)
  for name in $names; do
    grep -q "^${name}[{ ]" <<<"$page" || die "the alerts or the dashboard use $name, which /metrics lacks"
  done
  pass "/metrics counts both, shows a missing Secret as a hold, and has what the alerts and the dashboard use"

  app_is fresh
  delete_leader
  app_is fresh
  app_has "green two" 2
  pass "deleting the leader pod hands over in $handover s, and restarts nothing"

  # The quiet time is long enough for the leader to go while the change is still waiting.
  await "two Ready replicas" two_are_ready
  kubectl -n "$app" annotate deployment/web freshen.dev/settle=15s >/dev/null
  set_color blue
  app_is waiting
  delete_leader
  app_has "blue two" 3
  await "the new leader to count the restart" leader_shows 'freshen_restarts_total{kind="Deployment"}' 1
  kubectl -n "$app" annotate deployment/web freshen.dev/settle- >/dev/null
  pass "a change that is waiting when the leader pod is deleted rolls once, by the new leader"

  nothing_was_refused
  upgrade_chart --set 'sources={configmaps}'
  may no list secrets -n "$app"
  app_is fresh
  app_has "blue two" 3
  set_color white
  app_has "white two" 4
  pass "an upgrade to sources={configmaps} restarts nothing, and works with no right to Secrets"

  nothing_was_refused
  pass "the API server refused no replica a request"

  before=$(app_pods)
  helm uninstall "$release"
  await "the operator's pods to go" prints "" operators
  app_has "white two" 4
  prints "$before" app_pods || die "uninstalling restarted the app"
  prints "" kubectl get clusterroles,clusterrolebindings,roles,rolebindings --all-namespaces \
    --selector "e2e-run=$run" --output name || die "uninstalling left rights behind"
  remove_all --timeout 2m
  pass "uninstalling restarts nothing, leaves no right, and does not block the namespaces' deletion"
}

check cluster helm4
check roles helm3

#!/usr/bin/env bash
# Turns the shield on with the chart, and checks which values containers get, and what freshen's account may write.
# Takes the first three arguments of scripts/e2e.sh.
set -Eeuo pipefail
cd "$(dirname "$0")/.."
source scripts/e2e-common.sh

# --- The applications: each reads a ConfigMap and a Secret of its name, and crashes on the color black ---

# create_app KIND NAME [FIELD OF ITS SPEC]
create_app() {
  local restricted='{allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}'
  kubectl -n "$app" create --filename - >/dev/null <<YAML
{apiVersion: v1, kind: ConfigMap, metadata: {name: $2}, data: {COLOR: red}}
---
{apiVersion: v1, kind: Secret, metadata: {name: $2}, stringData: {TOKEN: one}}
---
apiVersion: apps/v1
kind: $1
metadata: {name: $2, annotations: {freshen.dev/auto: "true"}}
spec:
  ${3:-}
  selector: {matchLabels: {app: $2}}
  template:
    metadata: {labels: {app: $2}}
    spec:
      terminationGracePeriodSeconds: 1
      securityContext: {runAsNonRoot: true, runAsUser: 65534, seccompProfile: {type: RuntimeDefault}}
      initContainers:
        - name: init
          image: $app_image
          imagePullPolicy: IfNotPresent
          command: [sh, -c, 'echo "\$COLOR" >/scratch/init']
          env: [{name: COLOR, valueFrom: {configMapKeyRef: {name: $2, key: COLOR}}}]
          volumeMounts: [{name: scratch, mountPath: /scratch}]
          securityContext: $restricted
      containers:
        - name: main
          image: $app_image
          imagePullPolicy: IfNotPresent
          command: [sh, -c, '[ "\$COLOR" != black ] || exit 1; trap exit TERM; while sleep 1; do :; done']
          envFrom: [configMapRef: {name: $2}, secretRef: {name: $2}]
          volumeMounts: [{name: scratch, mountPath: /scratch}, {name: config, mountPath: /config}]
          securityContext: $restricted
      volumes: [{name: scratch, emptyDir: {}}, {name: config, configMap: {name: $2}}]
YAML
}

set_color() { kubectl -n "$app" patch configmap "$1" --patch "{\"data\": {\"COLOR\": \"$2\"}}" >/dev/null; }
set_token() { kubectl -n "$app" patch secret "$1" --patch "{\"stringData\": {\"TOKEN\": \"$2\"}}" >/dev/null; }
scale_web() { kubectl -n "$app" scale deployment/web --replicas "$1" >/dev/null; }

# field OBJECT JSONPATH
field() { kubectl -n "$app" get "$1" --output "jsonpath=$2"; }

pods() { kubectl -n "$app" get pods --selector "$1" --output name; }

# reads POD: the color in its init container, environment and file, then the token.
reads() {
  # shellcheck disable=SC2016 # The container expands these.
  kubectl -n "$app" exec "$1" --container main -- \
    sh -c 'read -r init </scratch/init; read -r file </config/COLOR; echo "$init $COLOR $file $TOKEN"'
}

# refers_to POD: "copies" or "sources" if all four of its references agree.
refers_to() {
  local names
  names=$(field "$1" '{..configMapKeyRef.name} {..configMapRef.name} {..secretRef.name} {.spec.volumes[*].configMap.name}')
  if [[ "$names " =~ ^((web|db)-freshen-[0-9a-f]{16} ){4}$ && -n $(field "$1" '{.metadata.annotations.freshen\.dev/copies}') ]]; then
    echo copies
  elif [[ "$names " =~ ^((web|db) ){4}$ ]]; then
    echo sources
  else
    echo "$names"
  fi
}

# run_on SELECTOR COUNT copies|sources COLOR TOKEN: that many pods match, and each has those values everywhere.
run_on() {
  local pod names
  names=$(pods "$1") || return
  prints "$2" grep -c . <<<"$names" || return
  for pod in $names; do
    # A container takes commands before its status names it, and app_state reads that status.
    prints true field "$pod" '{.status.containerStatuses[0].ready}' || return
    prints "$3" refers_to "$pod" && prints "$4 $4 $4 $5" reads "$pod" || return
  done
}

expect() { await "$2 of $1 on $3 with $4 and $5" run_on "$@"; }

# An annotation makes the kubelet refresh a pod's files at once.
refreshed_to() {
  kubectl -n "$app" annotate pods --selector app=web --overwrite "refreshed=$RANDOM" >/dev/null && prints "$2" reads "$1"
}

restart_container() {
  kubectl -n "$app" exec "$1" --container main -- sh -c 'kill 1'
  await "a restarted container" prints 1 field "$1" '{.status.containerStatuses[0].restartCount}'
}

workloads_are() { await "$2 workloads to be $1" leader_shows "freshen_workloads{state=\"$1\"}" "$2"; }

# A restart shows in a workload's template at once, and in its pods only later.
app_state() {
  kubectl -n "$app" get deployment/web statefulset/db --output 'jsonpath={.items[*].spec.template} ' && app_pods
}

# restarts_nothing HELD COMMAND...: once the new leader has that many workloads as held and the rest as fresh,
# their templates and containers are as before.
restarts_nothing() {
  local before
  before=$(app_state)
  "${@:2}"
  workloads_are fresh $((2 - $1))
  workloads_are held "$1"
  prints "$before" app_state || die "${*:2} restarted a pod"
}

# add_web_pod copies|sources COLOR TOKEN: scales up by one pod, which has those values.
add_web_pod() {
  kubectl -n "$app" label pods --selector app=web --overwrite earlier=true >/dev/null
  scale_web $(($(field deployment/web '{.spec.replicas}') + 1))
  expect 'app=web,!earlier' 1 "$@"
}

# --- The certificates ---

ca_bundle() {
  kubectl get "mutatingwebhookconfiguration/$release-shield" --output 'jsonpath={.webhooks[0].clientConfig.caBundle}' | base64 --decode
}

# answer_of REPLICA: what it says to the review of a pod, if the webhook's CA bundle vouches for it under the Service's name.
# The API server keeps to one connection, so the pods that it creates may all be answered by the same replica.
answer_of() (
  host=$release-shield.$ops.svc
  exec {forwarded}< <(exec .tools/bin/kubectl --context "$context" -n "$ops" port-forward --address 127.0.0.1 "$1" :9443)
  forwarder=$!
  trap 'kill "$forwarder"' EXIT
  read -r _ _ address _ <&"$forwarded"
  curl --silent --show-error --fail --max-time 10 --noproxy '*' --connect-to "$host:443:$address" --cacert <(ca_bundle) \
    --data-binary @- "https://$host/pods" <<JSON
{"request": {"operation": "CREATE", "kind": {"kind": "Pod"}, "namespace": "$app", "dryRun": true, "object": $(field "$unshielded" '{@}')}}
JSON
)

check_replicas() {
  local first second answer
  read -r first second <<<"$(operators)"
  answer=$(answer_of "$first")
  [[ $answer == *'"patch":'* ]] || die "$first leaves a pod unshielded: $answer"
  prints "$answer" answer_of "$second" || die "the replicas answer differently"
  pass "the leader and the follower each serve a certificate that the CA bundle vouches for, and give a pod the same copies"
}

# --- The policy ---

as_freshen() { kubectl --as "system:serviceaccount:$ops:$release" -n "$app" "$@" --dry-run=server; }

# denied COMMAND...: the policy refuses it, and not RBAC or a slip in the command.
denied() {
  local output
  if output=$("$@" 2>&1); then die "freshen's account may: $*"; fi
  [[ $output == *"ValidatingAdmissionPolicy '$release-shield'"*"freshen may"* ]] || die "$*: $output"
}

# create_copy SED_SCRIPT: creates what the script makes of a Secret that is shaped like a copy.
create_copy() {
  sed "$1" <<YAML | as_freshen create --filename -
apiVersion: v1
kind: Secret
type: Opaque
immutable: true
metadata:
  name: web-freshen-0123456789abcdef
  labels: {freshen.dev/copy: "true"}
  annotations: {kubernetes.io/service-account.name: default}
YAML
}

# update_webhook SED_SCRIPT
update_webhook() {
  kubectl get "mutatingwebhookconfiguration/$release-shield" --output yaml | sed "$1" | as_freshen replace --filename -
}

check_policy() {
  local kind
  for kind in configmaps secrets; do
    may no update "$kind" -n "$app"
    may no patch "$kind" -n "$app"
  done
  may no update mutatingwebhookconfigurations/another
  if ! serves_policies; then
    echo "skipped: $form: the policy, since this cluster has no ValidatingAdmissionPolicy"
    return
  fi
  denied as_freshen delete configmap web
  denied as_freshen delete secret web
  denied as_freshen create configmap other
  create_copy '' >/dev/null
  as_freshen delete "configmap/$(field pod/db-0 '{..configMapRef.name}')" >/dev/null
  denied create_copy 's/-freshen-/-/'
  denied create_copy '/labels:/d'
  denied create_copy '/immutable:/d'
  denied create_copy 's|Opaque|kubernetes.io/service-account-token|'
  update_webhook '/caBundle:/d' >/dev/null
  denied update_webhook 's/failurePolicy: Ignore/failurePolicy: Fail/'
  denied update_webhook 's|path: /pods|path: /other|'
  denied update_webhook '/e2e-run:/d'
  pass "freshen's account can delete no source, create nothing but copies, and change only its webhook's CA bundle"
}

# --- The checks ---

begin shield helm4
create_app Deployment web
create_app StatefulSet db 'serviceName: db'
expect app=web 1 sources red one
expect app=db 1 sources red one
on='shield={configmaps,secrets}'
restarts_nothing 0 install_chart --set "namespaceSelector=kubernetes.io/metadata.name=$app,$on"
pass "installing it restarts nothing"

# The pod from before the shield stays, to show what the others are spared.
unshielded=$(pods app=web) shielded='app=web,!unshielded'
kubectl -n "$app" label "$unshielded" unshielded=true >/dev/null
scale_web 2
kubectl -n "$app" delete pod db-0 >/dev/null
expect "$shielded" 1 copies red one
expect app=db 1 copies red one
pass "new pods of a Deployment and a StatefulSet read copies: in an init container, the environment and a file"

kubectl -n "$app" annotate deployment/web freshen.dev/paused=true >/dev/null
set_color web green
set_token web two
workloads_are held 1
survivor=$(pods "$shielded")
restart_container "$survivor"
scale_web 3
expect "$shielded" 2 copies red one
kubectl -n "$app" delete "$(pods "$shielded" | grep -vxF "$survivor")" >/dev/null
await "the new value in the unshielded pod's file" refreshed_to "$unshielded" "red red green one"
expect "$shielded" 2 copies red one
pass "during a hold, a scale-up, a replaced pod, a restarted container and a mounted file keep the old values"

check_replicas

kubectl -n "$app" annotate deployment/web freshen.dev/paused- >/dev/null
expect app=web 3 copies green two
pass "the change lands when the hold ends"

set_color db black
version=$(field configmap/db '{.metadata.resourceVersion}')
await "a RolloutFailed Event" has_event RolloutFailed db
await "a RolledBack Event" has_event RolledBack db
expect app=db 1 copies red one
workloads_are held 1
prints "black $version" field configmap/db '{.data.COLOR} {.metadata.resourceVersion}' || die "the source was written to"
pass "a value that crashes a StatefulSet is rolled back with no write to the source, and held as RolledBack"

check_policy
nothing_was_refused

restarts_nothing 1 upgrade_chart --set-json 'shield=[]'
prints "" kubectl get mutatingwebhookconfigurations --selector "e2e-run=$run" --output name || die "the webhook is still there"
may no create configmaps -n "$app"
add_web_pod sources green two
nothing_was_refused
pass "turning it off takes the webhook and the rights away, and restarts nothing, not even onto a rejected value"

restarts_nothing 1 upgrade_chart --set "$on"
add_web_pod copies green two
nothing_was_refused
pass "turning it on restarts nothing, new pods start on copies, and the API server refused no replica a request"

set_color db blue
expect app=db 1 copies blue one
pass "the correction lands"

before=$(app_state)
helm uninstall "$release"
await "the operator's pods to go" prints "" operators
prints "" kubectl get "$(cluster_kinds)" --selector "e2e-run=$run" --output name || die "uninstalling left something behind"
prints "$before" app_state || die "uninstalling restarted a pod"
# With the source changed, only the copy can give the restarted container its color.
set_color db white
restart_container pod/db-0
expect app=db 1 copies blue one
add_web_pod sources green two
remove_all --timeout 2m
pass "after uninstalling, the webhook is gone, pods on copies run on, and new pods start on the sources"

#!/usr/bin/env bash
# Installs the chart with recipes, and checks that real programs load new files in place. The cases run side by side.
#
#   scripts/e2e-reload.sh CONTEXT IMAGE:TAG PROGRAMS
#
# The nodes must have the images of `scripts/image-programs.sh PROGRAMS`. It takes openssl.
set -Eeuo pipefail
cd "$(dirname "$0")/.."
source scripts/e2e-common.sh
source scripts/e2e-programs.sh

# This is shorter than a kubelet's own period, so that only the refresh that freshen asks for can be relied on.
readonly KUBELET_DELAY=30
# nginx and Prometheus both quote this word when they refuse it.
readonly BAD_WORD=not_for_any_log

# --- The sources ---

# set_certificate COMMON_NAME
set_certificate() {
  local both
  both=$(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj "/CN=$1" -keyout - 2>/dev/null)
  put secret tls tls.crt "$(openssl x509 <<<"$both")" tls.key "$(openssl pkey <<<"$both")"
}

set_haproxy() {
  put configmap haproxy haproxy.cfg "
frontend main
  mode http
  bind :8080
  timeout client 10s
  http-request return status 200 content-type text/plain string $1
"
}

# set_rule NAME RECORD EXPRESSION
set_rule() {
  put configmap "$1" prometheus.yml 'rule_files: [rules.yml]' rules.yml "groups: [{name: e2e, rules: [{record: $2, expr: '$3'}]}]"
}

deploy_prometheus() {
  set_rule "$1" first 'vector(1)'
  deploy "$1" prometheus 1 prometheus /etc/prometheus \
    '[prometheus, --config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/tmp, --web.enable-lifecycle]' 9090
}

# --- What the pods and freshen say ---

# page POD PORT PATH
page() { kubectl get --raw "/api/v1/namespaces/$app/pods/$1:$2/proxy$3"; }

# serves NAME TEXT: each of its pods does.
serves() {
  local pod pods
  pods=$(pods_of "$1") && [[ -n $pods ]] || return
  for pod in $pods; do prints "$2" page "$pod" 8080 / || return; done
}

# contains TEXT COMMAND...
contains() {
  local output
  output=$("${@:2}") || return
  [[ $output == *"$1"* ]] || { echo "${*:2}: expected '$1' in '$output'" >&2 && false; }
}

# of_pods NAME JSONPATH
of_pods() { kubectl -n "$app" get pods --selector "app=$1" --output "jsonpath={.items[*]$2}"; }

containers() { of_pods "$1" '.status.containerStatuses[*].containerID'; }

# events NAME REASON: the type and the message of each.
events() {
  kubectl -n "$app" get events --field-selector "involvedObject.name=$1,reason=$2" \
    --output 'jsonpath={range .items[*]}{.type}: {.message}{"\n"}{end}'
}

# await_event NAME REASON TEXT
await_event() { await "a $2 Event on $1" contains "$3" events "$1" "$2"; }

# nginx_reloads NAME COUNT: each pod's nginx was told that many times to read its files.
nginx_reloads() {
  local pod pods
  pods=$(pods_of "$1")
  for pod in $pods; do
    prints "$2" awk '/SIGHUP/ { count++ } END { print count + 0 }' <<<"$(kubectl -n "$app" logs "$pod")" ||
      die "nginx in $pod was not reloaded $2 times"
  done
}

# in_place NAME CASE: runs the case, which must leave the workload's containers running.
in_place() {
  local before
  before=$(containers "$1")
  "$2"
  prints "$before" containers "$1" || die "a container of $1 was restarted"
  prints "" events "$1" Restarted || die "$1 was restarted"
}

certificate_at() { openssl s_client -connect "$1" </dev/null 2>/dev/null | openssl x509 -noout -subject -nameopt RFC2253; }

# --- The cases ---

renewed_certificate() {
  local first second old reply
  read -r first second <<<"$(pods_of tls)"
  background=()
  trap 'kill "${background[@]}" 2>/dev/null || true' EXIT
  forward "$first" 8443 && first=$address
  forward "$second" 8443 && second=$address
  prints subject=CN=old certificate_at "$first"

  # nginx closes idle connections when it reloads, so this one is left in the middle of its second request.
  coproc client { exec openssl s_client -quiet -connect "$first" 2>/dev/null; }
  background+=($!)
  exec {old}<&"${client[0]}"
  env printf 'GET /count HTTP/1.1\r\nHost: tls\r\n\r\nGET /count HTTP/1.1\r\n' >&"${client[1]}"
  timeout 30 grep -qx 'request 1' <&"$old" || die "nginx does not answer over TLS"

  set_certificate renewed
  await_event tls Reloaded "reloaded 2 pods"
  await "the renewed certificate" prints subject=CN=renewed certificate_at "$first"
  await "the renewed certificate" prints subject=CN=renewed certificate_at "$second"
  printf 'Host: tls\r\nConnection: close\r\n\r\n' >&"${client[1]}"
  reply=$(timeout 30 cat <&"$old")
  [[ $reply == *"request 2" ]] || die "the connection from before the reload got: $reply"
  nginx_reloads tls 1
  [[ $(events tls Reloaded) != *"not proved"* ]] || die "sha256sum did not prove the certificate's arrival"
  pass "nginx serves a renewed certificate in both pods, and a connection from before stays open"
}

broken_configuration() {
  local first output
  read -r first _ <<<"$(pods_of broken)"
  set_nginx broken two "$BAD_WORD;"
  await_event broken ReloadFailed "the recipe's check (nginx) exited 1 in pod $first"
  output=$(kubectl -n "$app" exec "$first" -- nginx -t 2>&1) && die "nginx accepts the broken file"
  [[ $output == *"$BAD_WORD"* ]] || die "the check's output lacks the word that the logs are searched for: $output"
  serves broken one
  prints "" of_pods broken '.metadata.annotations.freshen\.dev/reloaded'
  prints 1 wc -w <<<"$(of_pods broken '.metadata.annotations.freshen\.dev/refresh')" || die "the reload went on to a second pod"

  set_nginx broken three
  await_event broken Reloaded "reloaded 2 pods"
  await "the corrected file" serves broken three
  nginx_reloads broken 1
  pass "a broken nginx.conf is reloaded in no pod and gives ReloadFailed, and its correction is reloaded in both"
}

new_rule() {
  local pod began output
  pod=$(pods_of rules)
  output=$(kubectl -n "$app" exec "$pod" -- sh -c true 2>&1) && die "Prometheus's image has a shell"
  await "the first rule" contains '"name":"first"' page "$pod" 9090 /api/v1/rules
  began=$SECONDS
  set_rule rules second 'vector(2)'
  await "the new rule" contains '"name":"second"' page "$pod" 9090 /api/v1/rules
  ((SECONDS - began >= KUBELET_DELAY)) || die "the reload came after $((SECONDS - began)) s, with no proof of arrival"
  await_event rules Reloaded "their arrival was not proved"
  pass "Prometheus, with no shell, loads a new rule through HTTP after the wait of $KUBELET_DELAY s"
}

bad_rule() {
  local pod
  pod=$(pods_of bad-rule)
  await "the first rule" contains '"name":"first"' page "$pod" 9090 /api/v1/rules
  set_rule bad-rule second "$BAD_WORD(2)"
  await_event bad-rule ReloadFailed "answered POST /-/reload with 500"
  contains "$BAD_WORD" kubectl -n "$app" logs "$pod"
  contains '"name":"first"' page "$pod" 9090 /api/v1/rules
  pass "Prometheus refuses a bad rule, which gives ReloadFailed, and keeps its old one"
}

haproxy_recipe() {
  serves haproxy one
  set_haproxy two
  await_event haproxy Reloaded "reloaded 1 pod"
  await "HAProxy's new answer" serves haproxy two
  pass "HAProxy loads a new configuration"
}

sighup_recipe() {
  set_nginx sighup two
  await_event sighup Reloaded "reloaded 1 pod"
  await "the new answer" serves sighup two
  nginx_reloads sighup 1
  pass "sighup makes process 1 load a new configuration"
}

files_recipe() {
  set_nginx files two
  await_event files Reloaded "reloaded 1 pod"
  contains 'return 200 "two' page "$(pods_of files)" 8080 /nginx.conf
  nginx_reloads files 0
  pass "files brings the new file, and signals nothing"
}

# The command runs in freshen's pod, so that the test needs no binary for this machine.
by_hand() {
  set_nginx by-hand two
  kubectl -n "$app" annotate deployment/by-hand freshen.dev/reload=nginx >/dev/null
  kubectl -n "$ops" exec "deployment/$release" -- /freshen restart --reload --namespace "$app" deployment/by-hand >/dev/null
  await "the new answer" serves by-hand two
  nginx_reloads by-hand 1
  pass "freshen restart --reload reloads both pods of a workload that is not tracked"
}

missing_program() {
  local before
  before=$(pods_of missing)
  set_nginx missing two
  await_event missing CannotReload "Warning: configmap/missing needs a restart, since container main of pod $before has no program absent"
  await_event missing Restarted "did not reload it"
  await "a pod that started on the new file" serves missing two
  [[ $(pods_of missing) != "$before" ]] || die "the pod was not replaced"
  pass "a recipe whose program is missing falls back to a restart, with a Warning"
}

as_freshen() { kubectl --as "system:serviceaccount:$ops:$release" -n "$app" "$@"; }

# denied ARGUMENT...: the policy refuses it to freshen's account, and not RBAC or a slip in the command.
denied() {
  local output
  if output=$(as_freshen "$@" 2>&1); then die "freshen's account may: $*"; fi
  [[ $output == *"ValidatingAdmissionPolicy '$release-reload'"*"freshen may"* ]] || die "$*: $output"
}

policy() {
  local pod
  if ! serves_policies; then
    echo "skipped: $form: the policy, since this cluster has no ValidatingAdmissionPolicy"
    return
  fi
  pod=pod/$(pods_of files)
  kubectl -n "$app" annotate "$pod" kept=true >/dev/null
  as_freshen annotate "$pod" --dry-run=server --overwrite freshen.dev/refresh=1 >/dev/null
  denied annotate "$pod" --dry-run=server other=1
  denied annotate "$pod" --dry-run=server kept-
  denied label "$pod" --dry-run=server other=1
  denied set image "$pod" --dry-run=server main=other
  denied patch "$pod" --dry-run=server --type merge --patch '{"metadata": {"ownerReferences": null}}'
  as_freshen exec "$pod" -- nginx -t 2>/dev/null
  denied exec "$pod" -- sh -c true
  denied exec "$pod" -- nginx -t -q
  denied exec "$pod" --stdin -- nginx -t </dev/null
  pass "freshen's account can change only its two annotations of a pod, and run only sha256sum and its recipes"
}

# --- The run ---

begin reload helm4
set_certificate old
# shellcheck disable=SC2016 # nginx expands it.
set_nginx tls one 'listen 8443 ssl; ssl_certificate tls.crt; ssl_certificate_key tls.key;
    location = /count { return 200 "request $connection_requests\n"; }'
for name in broken sighup files by-hand missing; do set_nginx "$name" one; done
set_haproxy one
deploy_prometheus rules
deploy_prometheus bad-rule
deploy_nginx tls nginx 2
deploy_nginx broken nginx 2
deploy_nginx sighup sighup 1
deploy_nginx files files 1
deploy_nginx by-hand "" 2
deploy_nginx missing absent 1
deploy haproxy haproxy 1 servers /usr/local/etc/haproxy '[haproxy, -W, -db, -f, /usr/local/etc/haproxy/haproxy.cfg]'
all_are_ready

install_chart --set "namespaceSelector=kubernetes.io/metadata.name=$app,kubeletDelay=${KUBELET_DELAY}s,log.level=trace" \
  --set-json 'reloadRecipes=["nginx", "haproxy", "prometheus", "sighup", "files", {"name": "absent", "exec": ["absent"]}]'
await "eight fresh workloads" leader_shows 'freshen_workloads{state="fresh"}' 8

cases=()
for case in rules:new_rule bad-rule:bad_rule tls:renewed_certificate broken:broken_configuration \
  haproxy:haproxy_recipe sighup:sighup_recipe files:files_recipe by-hand:by_hand; do
  in_place "${case%:*}" "${case#*:}" &
  cases+=($!)
done
missing_program &
cases+=($!)
failures=0
for case in "${cases[@]}"; do wait "$case" || failures=$((failures + 1)); done
((failures == 0)) || die "$failures of the cases failed"
await "all but the bad rule's workload to be fresh" leader_shows 'freshen_workloads{state="fresh"}' 7
pass "no container restarted but the one without its program, and what was reloaded counts as fresh"

logs=$(kubectl -n "$ops" logs --selector app.kubernetes.io/name=freshen --tail -1)
objects=$(kubectl -n "$app" get events,deployments,pods --output yaml)
[[ $logs == *"exited 1"* && $objects == *"exited 1"* ]] || die "the logs or the Events lack the failure"
if grep -E "$BAD_WORD|unknown directive|syntax is ok|failed to reload config" <<<"$logs$objects"; then
  die "the lines above hold a program's output"
fi
pass "no output of a command and no reply is in a log at level trace, an Event or an annotation"

policy
nothing_was_refused
helm uninstall "$release"
remove_all --timeout 2m
pass "the API server refused no replica a request"

# shellcheck shell=bash
# What the parts of scripts/e2e.sh share. Each sources this from the repository's root, with its own arguments.

if (($# != 3)) || [[ -z $1 || ${2##*/} != *:* || $2 == *@* ]]; then
  echo "Name the cluster, as the current context is never assumed: make e2e CONTEXT=NAME [IMAGE=NAME:TAG]" >&2
  exit 2
fi
# shellcheck disable=SC2034 # The parts use app_image.
context=$1 image=$2 app_image=$3
chart=charts/freshen
run=freshen-e2e-$(printf %04x%04x $RANDOM $RANDOM)

kubectl() { .tools/bin/kubectl --context "$context" "$@"; }
helm() { ".tools/bin/$helm" --kube-context "$context" --namespace "$ops" "$@" >/dev/null; }

pass() { echo "ok: $form: $*"; }

die() {
  echo "FAILED: $form: $*" >&2
  exit 1
}

# await WHAT COMMAND...
await() {
  local output deadline=$((SECONDS + 120))
  until output=$("${@:2}" 2>&1); do
    ((SECONDS < deadline)) || die "timed out waiting for $1: $output"
    sleep 0.3
  done
}

# prints TEXT COMMAND...: the command succeeds, and prints exactly that.
prints() {
  local output
  output=$("${@:2}") || return
  [[ $output == "$1" ]] || { echo "${*:2}: expected '$1', got '$output'" >&2 && false; }
}

serves_policies() { [[ $(kubectl get --raw /apis/admissionregistration.k8s.io/v1) == *validatingadmissionpolicies* ]]; }

# The kinds of cluster-wide object that the chart may make.
cluster_kinds() {
  local kinds=clusterroles,clusterrolebindings,mutatingwebhookconfigurations
  if serves_policies; then kinds+=,validatingadmissionpolicies,validatingadmissionpolicybindings; fi
  echo "$kinds"
}

# Everything that this run makes has the label.
remove_all() { kubectl delete "namespaces,$(cluster_kinds)" --selector "e2e-run=$run" "$@" >/dev/null; }

finish() {
  local status=$?
  ((status)) || return 0
  set +e
  trap - ERR
  for namespace in "$ops" "$app"; do kubectl -n "$namespace" get pods,events; done >&2
  kubectl -n "$ops" logs --selector app.kubernetes.io/name=freshen --prefix --tail 40 >&2
  remove_all --wait=false
  exit "$status"
}

create_namespace() {
  kubectl create --filename - >/dev/null <<YAML
apiVersion: v1
kind: Namespace
metadata:
  name: $1
  labels: {e2e-run: $run, pod-security.kubernetes.io/enforce: restricted}
YAML
}

# begin FORM HELM: names a release, and makes its namespace and the application's.
begin() {
  form=$1 helm=$2 release=$run-$1 ops=$run-$1 app=$run-$1-app
  create_namespace "$ops"
  create_namespace "$app"
}

# --- The application ---

app_pods() {
  kubectl -n "$app" get pods --output 'jsonpath={.items[*].metadata.uid} {.items[*].status.containerStatuses[*].containerID}'
}

# has_event REASON WORKLOAD
has_event() {
  [[ -n $(kubectl -n "$app" get events --field-selector "reason=$1,involvedObject.name=$2" --output name) ]]
}

# --- The operator ---

operators() { kubectl -n "$ops" get pods --output 'jsonpath={.items[*].metadata.name}'; }

leader() {
  local holder
  holder=$(kubectl -n "$ops" get lease "$release" --output 'jsonpath={.spec.holderIdentity}')
  [[ -n $holder ]] && echo "${holder%%_*}"
}

metrics() { kubectl get --raw "/api/v1/namespaces/$ops/pods/$1:8080/proxy/metrics"; }

# leader_shows SERIES VALUE
leader_shows() {
  local pod
  pod=$(leader) && metrics "$pod" | grep -F "$1 " | grep -E " $2(\.0)?$"
}

two_are_ready() {
  prints "true true" kubectl -n "$ops" get pods --output 'jsonpath={.items[*].status.containerStatuses[*].ready}'
}

nothing_was_refused() {
  local pods pod page
  await "two Ready replicas" two_are_ready
  pods=$(operators)
  for pod in $pods; do
    page=$(metrics "$pod")
    if grep -E '^freshen_api_errors_total\{code="403"\} [1-9]' <<<"$page"; then die "$pod lacks a right"; fi
  done
}

install_chart() {
  helm install "$release" "$chart" --set "commonLabels.e2e-run=$run" \
    --set-string "image.repository=${image%:*},image.tag=${image##*:}" "$@"
  await "two Ready replicas" two_are_ready
}

upgrade_chart() {
  helm upgrade "$release" "$chart" --reuse-values "$@"
  kubectl -n "$ops" rollout status "deployment/$release" --timeout 2m >/dev/null
  await "the old replicas to go" two_are_ready
}

# may yes|no VERB RESOURCE [FLAG...]
may() {
  local answer
  answer=$(kubectl auth can-i --as "system:serviceaccount:$ops:$release" "${@:2}" 2>/dev/null) || true
  [[ $answer == "$1" ]] || die "can-i ${*:2}: expected $1, got '$answer'"
}

kubectl get --raw /readyz >/dev/null
trap 'echo "FAILED: $form: line $LINENO: $BASH_COMMAND" >&2' ERR
trap finish EXIT

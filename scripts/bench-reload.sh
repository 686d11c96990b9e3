#!/usr/bin/env bash
# Measures the time from an edit to nginx answering from it, and the time that the kubelet alone takes to deliver the file.
# Takes the arguments of scripts/e2e-reload.sh, and ROUNDS from the environment.
#
# Two pods mount one ConfigMap. freshen reloads one, with --settle 0s, and does not track the other. Each is asked through
# a port-forward, so a figure includes the edit's own request and up to one interval between questions.
set -Eeuo pipefail
cd "$(dirname "$0")/.."
source scripts/e2e-common.sh
source scripts/e2e-programs.sh

rounds=${ROUNDS:-30}
readonly TARGET_MS=3000

now_ms() { echo $((${EPOCHREALTIME/[.,]/} / 1000)); }

# follow URL INTERVAL: prints the time and the round whenever a later round shows there, until the last one has.
follow() {
  local seen=0 deadline=$((SECONDS + 300))
  while ((seen < rounds)); do
    if [[ $(curl --silent --max-time 5 --noproxy '*' "$1") =~ round-([0-9]+) ]] && ((BASH_REMATCH[1] > seen)); then
      seen=${BASH_REMATCH[1]} deadline=$((SECONDS + 300))
      echo "$(now_ms) $seen"
    fi
    ((SECONDS < deadline)) || die "nothing after round $seen has reached $1"
    sleep "$2"
  done
}

# delays FILE: for each edit, the milliseconds until that round or a later one showed, from the least.
delays() {
  awk 'NR == FNR { edited[$2] = $1; next } { while (round < $2) print $1 - edited[++round] }' "$tmp/edits" "$1" | sort -n
}

# row TITLE FILE
row() {
  delays "$2" | awk -v title="$1" '{ ms[NR] = $1 } END {
    median = (ms[int((NR + 1) / 2)] + ms[int(NR / 2) + 1]) / 2
    printf "| %s | %.2f s | %.2f s | %.2f s |\n", title, ms[1] / 1000, median / 1000, ms[NR] / 1000
  }'
}

clean_up() {
  local status=$?
  kill "${background[@]}" 2>/dev/null || true
  rm -rf "$tmp"
  return "$status"
}

begin bench helm4
tmp=$(mktemp -d) background=()
trap 'clean_up || finish' EXIT
set_nginx web round-0
deploy_nginx web nginx 1
# The same ConfigMap, in a pod of a workload that has not opted in.
kubectl -n "$app" get deployment/web --output json |
  .tools/bin/jq '{apiVersion, kind, metadata: {name: "alone"}, spec} | (.spec | .selector.matchLabels, .template.metadata.labels).app = "alone"' |
  kubectl -n "$app" create --filename - >/dev/null
all_are_ready
install_chart --set "namespaceSelector=kubernetes.io/metadata.name=$app,reloadRecipes={nginx},settle=0s,bake=0s,maxRestarts=0"
await "a fresh workload" leader_shows 'freshen_workloads{state="fresh"}' 1

forward "$(pods_of web)" 8080
follow "http://$address/" 0.05 >"$tmp/reloaded" &
reloaded=$!
forward "$(pods_of alone)" 8080
follow "http://$address/nginx.conf" 0.5 >"$tmp/delivered" &
delivered=$!
background+=("$reloaded" "$delivered")

for ((round = 1; round <= rounds; round++)); do
  patch=$(.tools/bin/jq --null-input --arg conf "$(nginx_conf "round-$round")" '{data: {"nginx.conf": $conf}}')
  echo "$(now_ms) $round" >>"$tmp/edits"
  kubectl -n "$app" patch configmap/web --patch "$patch" >/dev/null
  await "round $round" grep -q " $round$" "$tmp/reloaded"
  await "the reload to end" leader_shows 'freshen_workloads{state="fresh"}' 1
done
wait "$reloaded"
wait "$delivered"
prints "" kubectl -n "$app" get events --field-selector reason=Restarted --output name || die "nginx was restarted"

echo "| From each of $rounds edits until | Least | Median | Most |"
echo "|---|---|---|---|"
row "nginx answers from it, with freshen" "$tmp/reloaded"
row "the file is in the pod, by the kubelet alone" "$tmp/delivered"
echo "$(delays "$tmp/reloaded" | awk -v target=$TARGET_MS '$1 <= target' | wc -l) of $rounds reloads took at most $TARGET_MS ms."
helm uninstall "$release"
remove_all --timeout 2m

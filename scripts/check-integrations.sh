#!/usr/bin/env bash
# Runs the Argo CD health check of integrations/ on saved workloads, without a cluster.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/tools.sh jq
PATH=$PWD/.tools/bin:$PATH

argocd=integrations/argocd/argocd-cm.yaml
flux=integrations/flux/health-checks.yaml
tmp=$(mktemp -d)
trap 'rm -rf "$tmp"' EXIT

pass() { echo "ok: $*"; }

die() {
  echo "FAILED: $*" >&2
  exit 1
}

# Argo CD's interpreter speaks Lua 5.1, and scripts/tools.sh would provide the latest.
find_lua() {
  local conda prefix=$PWD/.tools/conda/lua-5.1
  command -v lua5.1 && return
  if [[ ! -x $prefix/bin/lua ]]; then
    conda=$(command -v micromamba || command -v mamba || command -v conda) || return 1
    "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge lua=5.1 >&2 || return 1
  fi
  echo "$prefix/bin/lua"
}

# conda-forge has no luacheck, so Debian's packages are unpacked.
lint() {
  local dir=$PWD/.tools/debian/luacheck
  if command -v luacheck >/dev/null; then
    luacheck "$@" || die "luacheck has warnings"
  elif [[ -f $dir/usr/bin/luacheck ]] || (mkdir -p "$dir" && cd "$dir" &&
    apt-get download lua-check lua-argparse lua-filesystem &&
    for package in ./*.deb; do dpkg --extract "$package" .; done) &>/dev/null; then
    LUA_PATH="$dir/usr/share/lua/5.1/?.lua;$dir/usr/share/lua/5.1/?/init.lua" \
      LUA_CPATH="$(echo "$dir"/usr/lib/*/lua/5.1)/?.so" "$lua" "$dir/usr/bin/luacheck" "$@" || die "luacheck has warnings"
  else
    echo "skipped: luacheck, since it is not on PATH and apt-get cannot provide it"
  fi
}

lua=$(find_lua) || die "cannot provide Lua 5.1: put lua5.1 on PATH, or install micromamba"
sed -n '/&health |$/,/^  [^ ]/s/^    //p' "$argocd" >"$tmp/health.lua"
lint --quiet --no-color --std lua51 --read-globals obj -- "$tmp/health.lua" integrations/tests/run.lua

jq --raw-output --slurp --from-file integrations/tests/cases.jq \
  --slurpfile held tests/golden/record-v1.json --slurpfile baked tests/golden/record-v1-stages.json \
  integrations/tests/seen.jsonl >"$tmp/cases.lua"
"$lua" integrations/tests/run.lua "$tmp/health.lua" "$tmp/cases.lua" || die "the health check in $argocd is wrong"

# Nothing here evaluates CEL, so Flux's list of reasons is held to the one that was just tested.
reasons=$(sed -n '/^local is_degraded/,/^}/p' "$tmp/health.lua" | grep -oE '\b[A-Z][A-Za-z]+' | paste -sd'|' -)
grep -qF "\"($reasons)\"" "$flux" || die "$flux does not fail on exactly $reasons"
for reason in ${reasons//|/ }; do
  grep -qx "    $reason," src/model/status.rs || die "freshen has no reason $reason"
done
pass "Argo CD and Flux fail on the same reasons, and freshen has each of them"

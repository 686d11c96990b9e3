#!/usr/bin/env bash
# Provides the programs that the tests and the demo run, as links in .tools/bin.
#
#   scripts/tools.sh [PROGRAM...]
#
# Each comes from PATH, else from conda-forge or Debian, else from its project's
# release downloads. TOOLS_DIR and KUBERNETES_VERSION make a set for another version.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
tools=${TOOLS_DIR:-$root/.tools}
kubernetes=${KUBERNETES_VERSION:-1.34.3}
helm3=3.19.0 helm4=4.2.0 etcd=3.6.5 prometheus=3.5.0
os=$(uname -s | tr '[:upper:]' '[:lower:]')
arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')

on_path() {
  case $1 in
    helm[34]) helm version --short 2>/dev/null | grep -q "^v${1#helm}" && command -v helm ;;
    # kubectl supports one minor version of skew, so any other is passed over.
    kubectl) kubectl version --client 2>/dev/null | grep -q "Client Version: v${kubernetes%.*}" && command -v kubectl ;;
    kube*) [[ -z ${KUBERNETES_VERSION:-} ]] && command -v "$1" ;;
    *) command -v "$1" ;;
  esac
}

from_conda() {
  local conda package program=$1
  conda=$(command -v micromamba || command -v mamba || command -v conda) || return 1
  case $1 in
    kubectl) package=kubernetes-client=$kubernetes ;;
    kubelet | kube-proxy) package=kubernetes-node=$kubernetes ;;
    kube-*) package=kubernetes-server=$kubernetes ;;
    helm3) package=kubernetes-helm=$helm3 program=helm ;;
    helm4) package=kubernetes-helm=$helm4 program=helm ;;
    # conda-forge's prometheus comes without it.
    promtool) return 1 ;;
    *) package=$1 ;;
  esac
  local prefix=$tools/conda/${package/=/-}
  [[ -x $prefix/bin/$program ]] ||
    "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$package" >&2 ||
    return 1
  echo "$prefix/bin/$program"
}

# Unpacks the package, since installing it would start a server.
from_debian() {
  local dir=$tools/debian/$1
  [[ $1 == promtool ]] && command -v apt-get >/dev/null && rm -rf "$dir" && mkdir -p "$dir" || return 1
  (cd "$dir" && { apt-get download promtool || apt-get download prometheus; } && dpkg --extract ./*.deb .) &>/dev/null
  [[ -x $dir/usr/bin/$1 ]] && echo "$dir/usr/bin/$1"
}

from_release() {
  local url sums dir=$tools/download/$1 archive=etcd-v$etcd-$os-$arch.tar.gz
  case $1 in
    kube*) url=https://dl.k8s.io/release/v$kubernetes/bin/$os/$arch/$1 sums=$url.sha256 ;;
    helm[34]) url=https://get.helm.sh/helm-v${!1}-$os-$arch.tar.gz sums=$url.sha256sum ;;
    etcd) url=https://github.com/etcd-io/etcd/releases/download/v$etcd/$archive sums=${url%/*}/SHA256SUMS ;;
    prometheus | promtool)
      url=https://github.com/prometheus/prometheus/releases/download/v$prometheus/prometheus-$prometheus.$os-$arch.tar.gz
      sums=${url%/*}/sha256sums.txt
      ;;
    *) return 1 ;;
  esac
  mkdir -p "$dir" && curl -fsSL "$url" -o "$dir/download" || return 1
  curl -fsSL "$sums" | grep -q "$(shasum -a 256 "$dir/download" | cut -d' ' -f1)" || return 1
  if [[ $url == *.tar.gz ]]; then tar -xzf "$dir/download" -C "$dir" --strip-components 1; else install "$dir/download" "$dir/$1"; fi
  echo "$dir/${1%[34]}"
}

(($#)) || set -- etcd kube-apiserver kube-controller-manager kubectl helm3 helm4 prometheus
mkdir -p "$tools/bin"
for program; do
  [[ -x $tools/bin/$program ]] && continue
  found=$(on_path "$program" || from_conda "$program" || from_debian "$program" || from_release "$program") || {
    echo "cannot provide $program: put it on PATH, or install micromamba" >&2
    exit 1
  }
  ln -sf "$found" "$tools/bin/$program"
done

#!/usr/bin/env bash
# Packs the programs that `make e2e` reloads into two images, without pulling one.
#
#   scripts/image-programs.sh REPOSITORY
#
#   dist/servers.tar      REPOSITORY:servers      Debian's nginx and HAProxy, and busybox
#   dist/prometheus.tar   REPOSITORY:prometheus   Prometheus alone, with no shell
#
# Needs Debian, buildah and a static busybox.
set -euo pipefail

repository=${1:?usage: scripts/image-programs.sh REPOSITORY}
cd "$(dirname "$0")/.."
dist=$PWD/dist
tmp=$(mktemp -d)
trap 'rm -rf "$tmp"' EXIT

# add IMAGE PROGRAM: puts it into /bin, and its libraries where the loader finds them.
add() {
  local library
  install -D "$2" "$tmp/$1/root/bin/${2##*/}"
  for library in $(LD_LIBRARY_PATH=$tmp/debian/usr/lib/$(uname -m)-linux-gnu ldd "$2" 2>/dev/null | grep -o '/[^ ]*'); do
    install -D "$library" "$tmp/$1/root${library#"$tmp/debian"}"
  done
}

# build IMAGE
build() {
  printf '%s\n' 'FROM scratch' 'COPY root /' >"$tmp/$1/Dockerfile"
  rm -f "$dist/$1.tar"
  buildah --root "$tmp/storage" --runroot "$tmp/run" --storage-driver vfs \
    build --quiet --pull-never --disable-compression --tag "oci-archive:$dist/$1.tar:$repository:$1" "$tmp/$1" >/dev/null
  echo "$repository:$1 is in dist/$1.tar"
}

# The packages are unpacked, with those that this machine lacks for them, since installing them would start servers.
unpack_servers() (
  cd "$tmp"
  mapfile -t lacking < <(apt-get install --simulate --no-install-recommends nginx haproxy | awk '$1 == "Inst" { print $2 }')
  apt-get download -qq -o APT::Sandbox::User="$(id -un)" nginx haproxy "${lacking[@]}"
  for package in ./*.deb; do dpkg --extract "$package" debian; done
)

mkdir -p "$dist"
unpack_servers
add servers "$tmp/debian/usr/sbin/nginx"
add servers "$tmp/debian/usr/sbin/haproxy"
add servers "$(command -v busybox)"
for applet in sh sha256sum; do ln -s busybox "$tmp/servers/root/bin/$applet"; done
build servers

scripts/tools.sh prometheus
add prometheus .tools/bin/prometheus
build prometheus

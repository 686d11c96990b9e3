#!/usr/bin/env bash
# Builds the image without pulling one: this machine compiles the Docker context, and buildah runs the Dockerfile's last stage.
# Writes two OCI archives: dist/freshen.tar, and dist/app.tar, a shell for `make e2e` to restart.
#
#   scripts/image-offline.sh IMAGE APP_IMAGE
#
# Needs buildah and a static busybox.
set -euo pipefail

image=${1:?usage: scripts/image-offline.sh IMAGE APP_IMAGE} app_image=${2:?name the second image}
cd "$(dirname "$0")/.."
readonly MAX_BYTES=20000000
tmp=$(mktemp -d)
trap 'rm -rf "$tmp"' EXIT

# build ARCHIVE NAME ARG...
build() {
  rm -f "$1"
  buildah --root "$tmp/storage" --runroot "$tmp/run" --storage-driver vfs \
    build --quiet --pull-never --disable-compression --tag "oci-archive:$1:$2" "${@:3}" >/dev/null
}

mkdir -p dist "$tmp/app/bin"
# Compiling in the checkout would hide a file that the real build lacks.
scripts/context.sh "$tmp/src"
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}") "$tmp/src/scripts/static.sh" "$tmp/compile/out"
build dist/freshen.tar "$image" --build-context "compile=$tmp/compile" .

install "$(command -v busybox)" "$tmp/app/bin/sh"
ln -s sh "$tmp/app/bin/sleep"
printf '%s\n' 'FROM scratch' 'COPY bin /bin' >"$tmp/app/Dockerfile"
build dist/app.tar "$app_image" "$tmp/app"

size=$(wc -c <dist/freshen.tar)
echo "$image: $size bytes uncompressed, in dist/freshen.tar"
((size <= MAX_BYTES)) || { echo "the image may have at most $MAX_BYTES bytes" >&2 && exit 1; }

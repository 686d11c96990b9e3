#!/usr/bin/env bash
# Builds DIR/freshen for this machine's architecture, so that it runs on any Linux.
#
#   scripts/portable.sh DIR
#
# It links against musl. A static glibc would load the host's NSS modules to look up a name, and crash where
# they are of another version. It needs rustup and Debian's musl-tools.
set -euo pipefail

out=$(realpath -m "${1:?usage: scripts/portable.sh DIR}")
target=$(uname -m)-unknown-linux-musl
cd "$(dirname "$0")/.."

rustup target add "$target"
TARGET_CC=musl-gcc cargo build --locked --release --target "$target"
install -D -m 755 "${CARGO_TARGET_DIR:-target}/$target/release/freshen" "$out/freshen"

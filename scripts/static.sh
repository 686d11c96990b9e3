#!/usr/bin/env bash
# Puts what the image holds into DIR: a static Linux binary, and this system's CA roots.
#
#   scripts/static.sh DIR [amd64|arm64]
#
# The other architecture needs rustup and Debian's crossbuild-essential-ARCH.
# This binary is only for the image, which has no NSS modules for its glibc to load. See scripts/portable.sh.
set -euo pipefail

out=$(realpath -m "${1:?usage: scripts/static.sh DIR [amd64|arm64]}")
cpu=$(sed 's/amd64/x86_64/; s/arm64/aarch64/' <<<"${2:-$(uname -m)}")
target=$cpu-unknown-linux-gnu
cd "$(dirname "$0")/.."

if [[ $cpu != "$(uname -m)" ]]; then
  rustup target add "$target"
  export "CARGO_TARGET_${cpu^^}_UNKNOWN_LINUX_GNU_LINKER=$cpu-linux-gnu-gcc"
fi
# An explicit --target keeps the flag away from procedural macros, which cannot be static.
RUSTFLAGS='-C target-feature=+crt-static' cargo build --locked --release --target "$target"
install -D -m 755 "${CARGO_TARGET_DIR:-target}/$target/release/freshen" "$out/freshen"
install -m 644 /etc/ssl/certs/ca-certificates.crt "$out/"

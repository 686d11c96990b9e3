#!/usr/bin/env bash
# Puts what the image holds into DIR: a static Linux binary, and this system's CA roots.
#
#   scripts/static.sh DIR [amd64|arm64]
#
# It needs rustup and gcc; for the other architecture, Debian's crossbuild-essential-ARCH.
# PROFILE=dev makes a quick build to try things with.
set -euo pipefail

out=$(realpath -m "${1:?usage: scripts/static.sh DIR [amd64|arm64]}")
cpu=$(sed 's/amd64/x86_64/; s/arm64/aarch64/' <<<"${2:-$(uname -m)}")
profile=${PROFILE:-release}
# A static glibc loads the host's NSS modules to look up a name, and crashes if they are of another version. musl loads none.
target=$cpu-unknown-linux-musl
cd "$(dirname "$0")/.."

[[ -d $(rustc --print target-libdir --target "$target") ]] || rustup target add "$target"

# Rust brings its own musl. The only C code is ring's, which any gcc compiles as long as it adds no calls of glibc's checked functions.
compiler=gcc
[[ $cpu == "$(uname -m)" ]] || compiler=$cpu-linux-gnu-gcc
export TARGET_CC=$compiler TARGET_CFLAGS=-U_FORTIFY_SOURCE "CARGO_TARGET_${cpu^^}_UNKNOWN_LINUX_MUSL_LINKER=$compiler"

cargo build --locked --profile "$profile" --target "$target"
install -D -m 755 "${CARGO_TARGET_DIR:-target}/$target/${profile/#dev/debug}/freshen" "$out/freshen"
install -m 644 /etc/ssl/certs/ca-certificates.crt "$out/"

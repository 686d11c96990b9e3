#!/usr/bin/env bash
# Checks that the program compiles from the Docker context alone, without needing Docker.
set -euo pipefail
cd "$(dirname "$0")/.."

tmp=$(mktemp -d)
trap 'rm -rf "$tmp"' EXIT
scripts/context.sh "$tmp"

# The shared directory saves compiling the dependencies. The copies are new files, so freshen itself is compiled again.
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")
export CARGO_TARGET_DIR
cd "$tmp"
cargo check --locked
echo "ok: the Docker context compiles"

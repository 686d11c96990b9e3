#!/usr/bin/env bash
# Fuzzes the readers of untrusted text, one after another. It needs `cargo install cargo-fuzz` and a C++ compiler.
#
#   scripts/fuzz.sh [--dev] [TARGET...]    # FUZZ_SECONDS for each (600); --dev builds without optimisation
#
# A failing input is saved under fuzz/artifacts/. Once it is fixed, copy it to fuzz/seeds/, which `cargo test` runs.
set -euo pipefail
cd "$(dirname "$0")/.."

# freshen has no unsafe code, so it does without a sanitizer, and so without a nightly compiler.
options=(--sanitizer none --debug-assertions)
if [[ ${1:-} == --dev ]]; then
  options+=(--dev)
  shift
fi
(($#)) || set -- annotations window record progress manifests values

# Fuzz the versions of the dependencies that are released.
[[ fuzz/Cargo.lock -nt Cargo.lock ]] || cp Cargo.lock fuzz/Cargo.lock

status=0
for target; do
  mkdir -p "fuzz/corpus/$target"
  cargo fuzz run "${options[@]}" "$target" "fuzz/corpus/$target" "fuzz/seeds/$target" -- \
    -max_total_time="${FUZZ_SECONDS:-600}" -timeout=30 -rss_limit_mb=1024 -print_final_stats=1 || status=1
done
exit $status

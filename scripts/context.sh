#!/usr/bin/env bash
# Fills DIR with the files that the Dockerfile's compile stage gets, and no others: those that
# .dockerignore lets through and a COPY line names. It fails if any stage copies a file that is not let through.
#
#   scripts/context.sh DIR
set -euo pipefail

out=$(realpath -m "${1:?usage: scripts/context.sh DIR}")
cd "$(dirname "$0")/.."
context=$(mktemp -d)
trap 'rm -rf "$context"' EXIT

die() {
  echo "FAILED: $*" >&2
  exit 1
}

mapfile -t rules < <(grep -Ev '^(#|$)' .dockerignore)
[[ ${rules[0]} == '*' ]] || die ".dockerignore must begin with *"
for rule in "${rules[@]:1}"; do
  [[ $rule == '!'* ]] || die "after its *, .dockerignore may only have lines like !PATH, and not $rule"
  cp --recursive --parents "${rule#!}" "$context"
done

stage=
while read -ra words; do
  case ${words[0]:-} in
    FROM) stage=${words[-1]} ;;
    COPY)
      [[ ${words[1]} != --from=* ]] || continue
      destination=$out/${words[-1]}
      for source in "${words[@]:1:${#words[@]}-2}"; do
        [[ -e $context/$source ]] || die "the Dockerfile copies $source, which .dockerignore leaves out"
        [[ $stage == compile ]] || continue
        # As in Docker, a directory stands for its content.
        if [[ -d $context/$source ]]; then
          mkdir -p "$destination"
          cp --recursive "$context/$source/." "$destination"
        else
          mkdir -p "${destination%/*}"
          cp "$context/$source" "$destination"
        fi
      done
      ;;
  esac
done <Dockerfile

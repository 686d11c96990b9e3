#!/usr/bin/env bash
# Installs the chart on a real cluster, and reads what containers see.
#
#   scripts/e2e.sh CONTEXT IMAGE:TAG APP_IMAGE [PROGRAMS]
#
# The nodes must have both images, or be able to pull them; APP_IMAGE needs sh and sleep. It takes cluster-admin and curl.
# Reloading is tested if PROGRAMS names the repository of scripts/image-programs.sh.
# freshen is confined to namespaces made here, and everything is removed at the end.
set -euo pipefail

"$(dirname "$0")/e2e-restarts.sh" "${@:1:3}"
"$(dirname "$0")/e2e-shield.sh" "${@:1:3}"
if [[ -n ${4:-} ]]; then
  "$(dirname "$0")/e2e-reload.sh" "$1" "$2" "$4"
else
  echo "skipped: reloading, since PROGRAMS does not name the images of make image-programs"
fi

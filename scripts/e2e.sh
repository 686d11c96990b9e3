#!/usr/bin/env bash
# Installs the chart on a real cluster, and reads what containers see.
#
#   scripts/e2e.sh CONTEXT IMAGE:TAG APP_IMAGE
#
# The nodes must have both images, or be able to pull them; APP_IMAGE needs sh and sleep. It takes cluster-admin and curl.
# freshen is confined to namespaces made here, and everything is removed at the end.
set -euo pipefail

"$(dirname "$0")/e2e-restarts.sh" "$@"
"$(dirname "$0")/e2e-shield.sh" "$@"

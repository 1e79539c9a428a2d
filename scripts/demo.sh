#!/usr/bin/env bash
# Sets up .venv and takes the demo detector to a checked engine in out/. Arguments go to `detrt build`.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/environment.sh
prepare_environment export

detrt plugin build || echo "Going on without the plugin." >&2
mkdir -p out
cd out
detrt build demo "$@"

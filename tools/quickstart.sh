#!/usr/bin/env bash
# Sets up, then trains, evaluates and draws all three parts: on generated scenes, or on --data DIR.
set -euo pipefail
source "$(dirname "$0")/_environment.sh"
set_up_environment
exec mmrel quickstart "$@"

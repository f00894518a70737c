#!/usr/bin/env bash
# Trains in N processes a node: over NCCL on GPUs, and over gloo without.
set -euo pipefail
[ $# -ge 2 ] || { echo "usage: $0 CONFIG N [options of mmrel train]" >&2; exit 2; }
source "$(dirname "$0")/_launch.sh"
launch train.py "$2" "$1" "${@:3}"

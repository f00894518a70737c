#!/usr/bin/env bash
# Tests in N processes a node: over NCCL on GPUs, and over gloo without.
set -euo pipefail
[ $# -ge 3 ] || { echo "usage: $0 CONFIG CHECKPOINT N [options of mmrel test]" >&2; exit 2; }
source "$(dirname "$0")/_launch.sh"
launch test.py "$3" "$1" "$2" "${@:4}"

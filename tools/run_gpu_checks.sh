#!/usr/bin/env bash
# Sets up, then runs the tests and benchmarks that need a GPU. Without one, each is skipped with the reason.
set -euo pipefail
source "$(dirname "$0")/_environment.sh"
set_up_environment "[dev]"
cd "$root"
pytest -m gpu
python -m benchmarks --only gpu

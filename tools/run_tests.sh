#!/usr/bin/env bash
# Sets up, then lints, type-checks and tests. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/_environment.sh"
set_up_environment "[dev]"
cd "$root"
ruff check .
ruff format --check .
mypy
lint-imports --no-cache
OMP_NUM_THREADS=1 pytest --numprocesses 2 --dist loadfile "$@"

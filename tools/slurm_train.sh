#!/usr/bin/env bash
# Trains on a Slurm cluster. Reads mmdet's variables: GPUS, GPUS_PER_NODE, CPUS_PER_TASK and SRUN_ARGS.
# The tasks meet on the job's first node, at a port of the job's own, unless MASTER_ADDR or PORT says otherwise.
set -euo pipefail
[ $# -ge 4 ] || { echo "usage: $0 PARTITION JOB_NAME CONFIG WORK_DIR [options of mmrel train]" >&2; exit 2; }
[ -z "${PORT:-}" ] || export MASTER_PORT=$PORT
per_node=${GPUS_PER_NODE:-8}
# shellcheck disable=SC2086  # SRUN_ARGS holds several arguments.
exec srun --partition "$1" --job-name "$2" --gres "gpu:$per_node" --ntasks "${GPUS:-8}" \
    --ntasks-per-node "$per_node" --cpus-per-task "${CPUS_PER_TASK:-5}" --kill-on-bad-exit=1 ${SRUN_ARGS:-} \
    python -u "$(dirname "$0")/train.py" "$3" --work-dir "$4" "${@:5}" --launcher slurm

# Sourced by the dist_*.sh scripts. Reads mmdet's variables: NNODES, NODE_RANK, MASTER_ADDR and PORT.
launch() {
    local script=$1 processes=$2
    shift 2
    exec python -m torch.distributed.run \
        --nnodes "${NNODES:-1}" --node_rank "${NODE_RANK:-0}" --nproc_per_node "$processes" \
        --master_addr "${MASTER_ADDR:-127.0.0.1}" --master_port "${PORT:-29500}" \
        -- "$(dirname "${BASH_SOURCE[0]}")/$script" "$@" --launcher pytorch
}

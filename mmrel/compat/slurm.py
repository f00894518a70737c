"""Tells torch.distributed where a Slurm job's tasks meet. mmengine does so only on GPUs, and on one fixed port."""

import os
import subprocess

from mmrel.errors import MMRelError

# Each job takes a port by its number, so that jobs can share a node. All lie below Linux's ephemeral ports.
_FIRST_PORT = 20000
_NUM_PORTS = 10000


def export_slurm_variables(port: int | None = None) -> None:
    """Sets RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT. The last two stay if the user has set them.

    Args:
        port: the config's, which overrules the environment as it does in mmengine.
    """
    if "SLURM_PROCID" not in os.environ:
        raise MMRelError("--launcher slurm is for tasks that srun starts. Use tools/slurm_train.sh.")
    os.environ["RANK"] = os.environ["SLURM_PROCID"]
    os.environ["WORLD_SIZE"] = os.environ["SLURM_NTASKS"]
    if "MASTER_ADDR" not in os.environ:
        os.environ["MASTER_ADDR"] = _first_node()
    if port is not None:
        os.environ["MASTER_PORT"] = str(port)
    job = int(os.environ.get("SLURM_JOB_ID", 0))
    os.environ.setdefault("MASTER_PORT", str(_FIRST_PORT + job % _NUM_PORTS))


def _first_node() -> str:
    """Where task 0 runs. Inside a larger allocation, srun's step may not have the job's first node."""
    nodes = os.environ.get("SLURM_STEP_NODELIST") or os.environ["SLURM_NODELIST"]
    try:
        names = subprocess.check_output(["scontrol", "show", "hostnames", nodes], text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise MMRelError(f"scontrol cannot list the nodes {nodes} ({error}). Set MASTER_ADDR to the first.") from error
    return names.split()[0]

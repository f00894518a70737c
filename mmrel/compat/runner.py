"""mmengine's runner, without its assumption that several processes means CUDA."""

from datetime import timedelta
from typing import Any

import torch
import torch.distributed
from mmengine.device import get_device
from mmengine.dist import init_dist, is_distributed
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from mmengine.runner import Runner
from torch import nn

from mmrel.compat.activation_checkpoints import non_reentrant_checkpoints
from mmrel.compat.old_torch import unfuse_if_needed
from mmrel.compat.slurm import export_slurm_variables

_PATIENCE = 6 * 3600  # Seconds. The others wait while the first process compares learned NMS with its rivals.


def join_processes(launcher: str, dist_cfg: dict) -> None:
    """Start the process group, once: as `dist_cfg` says on GPUs, and over gloo without."""
    if launcher == "none" or is_distributed():
        return
    dist_cfg = dict(timeout=_PATIENCE) | dict(dist_cfg)
    if launcher == "slurm":
        export_slurm_variables(dist_cfg.get("port"))
    if torch.cuda.is_available():
        init_dist(launcher, **dist_cfg)
    else:
        torch.distributed.init_process_group("gloo", timeout=timedelta(seconds=dist_cfg["timeout"]))


class PortableRunner(Runner):
    """A `Runner` that also runs distributed on CPUs."""

    def setup_env(self, env_cfg: dict) -> None:
        join_processes(self.launcher, env_cfg.get("dist_cfg", {}))
        super().setup_env(env_cfg)

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        learns = any(weight.requires_grad for weight in model.parameters())
        if self.distributed and not learns:  # As a model on boxes alone in a test. torch refuses to wrap it.
            return model.to(get_device())
        if not self.distributed or torch.cuda.is_available():
            return super().wrap_model(model_wrapper_cfg, model)
        return MMDistributedDataParallel(
            module=revert_sync_batchnorm(model),  # SyncBatchNorm has no CPU kernel.
            broadcast_buffers=False,
            find_unused_parameters=self.cfg.get("find_unused_parameters", False),
        )

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        if isinstance(optim_wrapper, dict):
            optim_wrapper = unfuse_if_needed(optim_wrapper)
        return super().build_optim_wrapper(optim_wrapper)

    def train(self) -> nn.Module:
        with non_reentrant_checkpoints():
            return super().train()

"""What training and testing both need of mmengine's runner."""

import itertools
import logging
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dist import is_main_process, master_only
from mmengine.logging import MMLogger
from mmengine.model import is_model_wrapper, revert_sync_batchnorm
from torch import nn

from mmrel.compat.runner import PortableRunner
from mmrel.engine.checkpoints.literals import dump_literals
from mmrel.engine.configs import with_options
from mmrel.engine.devices import choose_device
from mmrel.models.precision import low_precision

# mmengine warns of its own use of its own deprecated classes, lists every frozen weight, and repeats the run's name.
_NOISE = (
    '"FileClient" will be',
    '"HardDiskBackend" is',
    "Exp name:",
    "Loads checkpoint by",
    "paramwise_options",
    "The prefix is not set",
    "is skipped since its requires_grad",
)
_RUNNER_NUMBERS = itertools.count(1)


def device_of(cfg: Config) -> torch.device:
    return choose_device(cfg.get("device"), cfg.get("launcher", "none"))


class QuietRunner(PortableRunner):
    """Runs on the config's `device`, without the hundreds of lines that mmengine prints before the first step."""

    @classmethod
    def from_cfg(cls, cfg: Config) -> Any:
        device = device_of(cfg)
        if device.type == "cuda" and device.index is not None:  # Triton launches its kernels on the current one.
            torch.cuda.set_device(device)
        # mmengine keeps loggers and visualisers by name, and would hand this runner those of an earlier one.
        name = f"{cfg.get('experiment_name') or cfg.model.trains}_{next(_RUNNER_NUMBERS)}"
        options = {"experiment_name": name}
        if cfg.get("visualizer"):
            options["visualizer.name"] = name
        dtype = low_precision(device.type) if cfg.model.get("amp") else torch.float32
        if dtype == torch.float16 and cfg.get("optim_wrapper"):  # Unlike bfloat16, it needs loss scaling.
            options |= {"optim_wrapper.type": "AmpOptimWrapper", "optim_wrapper.loss_scale": "dynamic"}

        runner = super().from_cfg(with_options(cfg, options))
        for handler in runner.logger.handlers:
            handler.setLevel(cfg.get("log_level", "INFO") if is_main_process() else logging.ERROR)
        if dtype is None:
            runner.logger.info("This processor has no bfloat16, so --amp computes in float32.")
        return runner

    @property
    def detector(self) -> Any:
        """The `RelationDetector`, without a wrapper for several processes."""
        return self.model.module if is_model_wrapper(self.model) else self.model

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        if self.distributed:
            return super().wrap_model(model_wrapper_cfg, model)
        return revert_sync_batchnorm(model.to(device_of(self.cfg)))

    def build_logger(self, log_level: int | str = "INFO", log_file: str | None = None, **kwargs: object) -> MMLogger:
        """Only warnings, until `from_cfg` has built the runner."""
        logger = super().build_logger("WARNING", log_file, **kwargs)
        logger.addFilter(lambda record: not any(noise in str(record.msg) for noise in _NOISE))
        return logger

    def _log_env(self, env_cfg: dict) -> None:
        """Nothing: the config and the seed are in the work folder."""

    @master_only
    def dump_config(self) -> None:
        randomness = self._randomness_cfg | dict(seed=self.seed)
        text = dump_literals(self.cfg.to_dict() | dict(randomness=randomness))
        Path(self.log_dir, "config.py").write_text(text, encoding="utf-8")

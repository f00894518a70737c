"""Hooks that every stage runs."""

from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmrel.errors import MMRelError


class FiniteLossHook(Hook):
    """Stops at the first loss that is not a number, before a checkpoint can store the damage."""

    priority = "VERY_HIGH"

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if not torch.isfinite(outputs["loss"]):
            images = ", ".join(str(sample.get("img_path")) for sample in data_batch["data_samples"])
            raise MMRelError(
                f"The loss is {outputs['loss'].item()} at step {runner.iter + 1}, on {images}. "
                "Check these images' annotations, or lower optim_wrapper.optimizer.lr."
            )


class LastMetricsHook(Hook):
    """Remembers the latest validation metrics."""

    priority = "HIGH"
    values: dict | None = None

    def after_val_epoch(self, runner: Runner, metrics: dict | None = None) -> None:
        self.values = {key: value for key, value in (metrics or {}).items() if isinstance(value, int | float)}

"""Hooks that the stages run."""

from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmrel.engine.training.records import Record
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

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        """The last step's gradient may have done the damage, with no later loss to show it."""
        for name, weight in checkpoint["state_dict"].items():
            if weight.isnan().any():
                raise MMRelError(f"{name} is not a number after step {runner.iter}. Lower optim_wrapper.optimizer.lr.")


class RecordHook(Hook):
    """Puts the stage's record into each checkpoint."""

    def __init__(self, record: Record) -> None:
        self.record = record

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        checkpoint["meta"].update(self.record.as_meta())


class TripletCountHook(Hook):
    """Shows the relation head the training data's triplets, after any checkpoint has been loaded."""

    priority = "HIGH"  # Before `EMAHook` copies the buffers.

    def before_train(self, runner: Any) -> None:
        dataset = runner.train_dataloader.dataset
        while hasattr(dataset, "dataset"):
            dataset = dataset.dataset
        parts = getattr(dataset, "datasets", [dataset])
        triplets = torch.cat([torch.from_numpy(part.triplet_labels()) for part in parts])
        runner.detector.relation_head.count(triplets.to(runner.detector.data_preprocessor.device))


class LastMetricsHook(Hook):
    """Remembers the latest validation metrics."""

    priority = "HIGH"
    values: dict | None = None

    def after_val_epoch(self, runner: Runner, metrics: dict | None = None) -> None:
        self.values = {key: value for key, value in (metrics or {}).items() if isinstance(value, int | float)}

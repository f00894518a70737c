"""Chooses the score from which a relation model's triplets are shown."""

from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.hooks import Hook

from mmrel.engine.configs import innermost_dataset, with_options, with_task
from mmrel.evaluation.metric import SceneMetric
from mmrel.evaluation.protocols import SCORE_THR

_MOST_IMAGES = 100
_LIMITS = (0.05, 0.7)  # Outside these, the best threshold tells of too little training or of images learned by heart.


def chooses_threshold(cfg: Config) -> bool:
    """For a stage's config. A `score_thr` of the head's own is left alone."""
    is_asked = cfg.get("choose_threshold") and cfg.model.trains == "relation_head"
    return bool(is_asked and cfg.get("data") and not cfg.model.relation_head.get("score_thr"))


class ThresholdHook(Hook):
    """Finds the threshold with the best F1 on some training images, and has each validation use it.

    The validation images have no say, so their F1 is that of unseen data.

    Attributes:
        value: for the weights that were last validated, or else for those at the end of training.
    """

    def __init__(self, cfg: Config) -> None:
        self.cfg = cfg
        self.value = SCORE_THR

    def before_val(self, runner: Any) -> None:
        self._choose(runner)
        for metric in runner.val_evaluator.metrics:
            if isinstance(metric, SceneMetric):
                metric.set_score_thr(self.value)

    def after_train(self, runner: Any) -> None:
        if self.cfg.get("val_cfg") is None:
            self._choose(runner)

    @torch.no_grad()
    def _choose(self, runner: Any) -> None:
        cfg = _on_training_images(self.cfg, len(runner.train_dataloader.dataset))
        loader = runner.build_dataloader(cfg.test_dataloader)
        evaluator = runner.build_evaluator(cfg.test_evaluator)
        evaluator.dataset_meta = loader.dataset.metainfo
        runner.detector.eval()
        for batch in loader:
            evaluator.process(runner.detector.test_step(batch), batch)
        metrics = evaluator.evaluate(len(loader.dataset))
        if metrics.get("best_F1"):
            self.value = float(np.clip(metrics["best_score_thr"], *_LIMITS))
        runner.logger.info(f"Triplets are shown from a score of {self.value}, chosen on training images.")


def _on_training_images(cfg: Config, num_images: int) -> Config:
    """`cfg` with a test on images from all over the training split, by the task that `mmrel predict` does."""
    training = innermost_dataset(cfg.train_dataloader)
    spread = np.linspace(0, num_images - 1, min(num_images, _MOST_IMAGES)).astype(int).tolist()
    result = with_options(cfg, dict(test_evaluator=dict(_delete_=True, type="SceneMetric")))
    dataset = innermost_dataset(result.test_dataloader)
    dataset.update(split=training.split, held_out=training.get("held_out"), indices=spread)
    return with_task(result, "test")

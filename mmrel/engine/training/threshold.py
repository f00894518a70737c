"""Chooses the score from which a relation model's triplets are shown."""

from typing import Any

import numpy as np
import torch
from mmdet.registry import DATASETS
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

    def before_val_epoch(self, runner: Any) -> None:
        self._choose(runner)
        for metric in runner.val_evaluator.metrics:
            if isinstance(metric, SceneMetric):
                metric.set_score_thr(self.value)

    def after_train(self, runner: Any) -> None:
        if self.cfg.get("val_cfg") is None:
            self._choose(runner)

    @torch.no_grad()
    def _choose(self, runner: Any) -> None:
        cfg = _testing_on_training_split(self.cfg)
        dataset = DATASETS.build(innermost_dataset(cfg.test_dataloader))
        spread = np.linspace(0, len(dataset) - 1, min(len(dataset), _MOST_IMAGES)).astype(int)
        loader = runner.build_dataloader(dict(cfg.test_dataloader, dataset=dataset.get_subset(spread.tolist())))
        evaluator = runner.build_evaluator(cfg.test_evaluator)
        evaluator.dataset_meta = loader.dataset.metainfo
        runner.detector.eval()
        for batch in loader:
            evaluator.process(runner.detector.test_step(batch), batch)
        metrics = evaluator.evaluate(len(loader.dataset))
        if metrics.get("best_F1"):
            self.value = float(np.clip(metrics["best_score_thr"], *_LIMITS))
        runner.logger.info(f"Triplets are shown from a score of {self.value}, chosen on training images.")


def _testing_on_training_split(cfg: Config) -> Config:
    """By the task that `mmrel predict` does: on detected boxes if the model has a detector, and else on given ones."""
    training = innermost_dataset(cfg.train_dataloader)
    result = with_options(cfg, dict(test_evaluator=dict(_delete_=True, type="SceneMetric")))
    same_images = {key: training.get(key) for key in ("split", "held_out", "indices")}
    innermost_dataset(result.test_dataloader).update(same_images)
    return with_task(result, "test")

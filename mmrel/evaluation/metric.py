"""The mmengine metric."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric

from mmrel.evaluation.boxes import box_metrics
from mmrel.evaluation.protocols import SCORE_THR, find_task
from mmrel.evaluation.triplets import match, summarise, unseen
from mmrel.structures import scene_of


@METRICS.register_module()
class SceneMetric(BaseMetric):
    """COCO mAP for detected boxes, and recalls and F1 for triplets, against a `SceneDataset`.

    Args:
        task: one of `TASKS`. The data set's `given` must fit it; `mmrel test --task` sets both.
        k: how many predicates a pair may contribute. By default all.
        score_thr: where precision, recall and F1 are taken.
        classwise: also give each class's AP, as `AP/NAME`, and each predicate's figures.
    """

    default_prefix = ""

    def __init__(
        self, task: str = "sgdet", k: int | None = None, score_thr: float = SCORE_THR, classwise: bool = False
    ) -> None:
        # Despite its name this gathers over the process group, gloo too. "cpu" needs a folder that all nodes share.
        super().__init__(collect_device="gpu", prefix="")
        self.task, self.k, self.score_thr = find_task(task), k, score_thr
        self.classwise = classwise

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            truth, predicted = sample["truth"], scene_of(sample)
            matches = match(truth, predicted, self.task, self.k, self.score_thr) if "pred_relations" in sample else None
            truth.masks = None
            self.results.append((truth, predicted.keep_relations(np.zeros(0, dtype=int)), matches))

    def compute_metrics(self, results: list) -> dict[str, float]:
        truths, predictions, matches = zip(*results)
        metrics = (
            {} if self.task.given else box_metrics(truths, predictions, self.dataset_meta["classes"], self.classwise)
        )
        if matches[0] is None:
            return metrics
        classes, predicates, seen = (self.dataset_meta.get(key) for key in ("classes", "predicates", "seen_triplets"))
        novel = None if seen is None else [unseen(truth, classes, predicates, seen) for truth in truths]
        return metrics | summarise(matches, self.task, novel=novel, predicates=predicates if self.classwise else ())

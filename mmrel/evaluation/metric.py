"""The mmengine metric."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric

from mmrel.evaluation.masks import encode
from mmrel.evaluation.protocols import SCORE_THR, find_task
from mmrel.evaluation.scorer import Scorer
from mmrel.formats.annotations import Scene
from mmrel.structures import scene_of


@METRICS.register_module()
class SceneMetric(BaseMetric):
    """COCO mAP for detected boxes and masks, and recalls and F1 for triplets, against a `SceneDataset`.

    Args:
        task: one of `TASKS`. The data set's `given` must fit it; `mmrel test --task` sets both.
        k: how many predicates a pair may contribute. By default all, but 1 for vg150's R@N, with ngR@N beside it.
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

    @cached_property
    def scorer(self) -> Scorer:
        classes, predicates, trained = map(self.dataset_meta.get, ("classes", "predicates", "trained_triplets"))
        return Scorer(self.task, classes, predicates or (), self.k, self.score_thr, trained)

    def set_score_thr(self, score_thr: float) -> None:
        self.score_thr = self.scorer.score_thr = score_thr

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        self.results += [self.scorer.score(sample["truth"], _with_masks(sample)) for sample in data_samples]

    def compute_metrics(self, results: list) -> dict[str, float]:
        return self.scorer.metrics(results, self.classwise, self.classwise)


def _with_masks(sample: dict) -> Scene:
    """The prediction. Masks are encoded at once, since a test set's bitmaps would fill the memory."""
    instances = dict(sample["pred_instances"])
    bitmaps = instances.pop("masks", None)
    scene = scene_of(sample | dict(pred_instances=instances))
    if bitmaps is None:
        return scene
    return replace(scene, masks=[encode(bitmap.cpu().numpy()) for bitmap in bitmaps])

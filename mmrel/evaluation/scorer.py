"""The one way from scenes to metrics, for the mmengine metric and for files alike."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mmrel.evaluation.boxes import box_metrics
from mmrel.evaluation.frequency import FrequencyBaseline
from mmrel.evaluation.protocols import SCORE_THR, Task
from mmrel.evaluation.triplets import Matches, match, summarise, unseen
from mmrel.formats.annotations import Scene


class Scored(NamedTuple):
    """What is kept of one image: its boxes, and its triplets' outcomes in place of the triplets."""

    truth: Scene
    boxes: Scene
    model: Matches | None
    baseline: Matches | None


class Scorer:
    """
    Args:
        k: how many predicates a pair may contribute.
        trained: the training rows of each triplet of names, for zR@N and the frequency baseline.
    """

    def __init__(
        self,
        task: Task,
        classes: Sequence[str],
        predicates: Sequence[str],
        k: int | None = None,
        score_thr: float = SCORE_THR,
        trained: Mapping[tuple, int] | None = None,
    ) -> None:
        self.task, self.classes, self.predicates, self.trained = task, classes, predicates, trained
        self.rules = task, k, score_thr
        self.baseline = FrequencyBaseline(trained, classes, predicates, k) if trained and predicates else None

    def score(self, truth: Scene, predicted: Scene) -> Scored:
        model = baseline = None
        if self.predicates:
            model = match(truth, predicted, *self.rules)
        if self.baseline:
            boxes = truth if "labels" in self.task.given else predicted
            baseline = match(truth, self.baseline.relate(boxes, "pairs" in self.task.given), *self.rules)
        return Scored(replace(truth, masks=None), predicted.keep_relations(np.zeros(0, dtype=int)), model, baseline)

    def metrics(self, images: Sequence[Scored], each_class: bool, each_predicate: bool) -> dict[str, float]:
        truths, boxes, model, baseline = zip(*images)
        metrics = {} if self.task.given else box_metrics(truths, boxes, self.classes, each_class)
        if not self.predicates:
            return metrics
        seen = self.trained
        novel = None if seen is None else [unseen(truth, self.classes, self.predicates, seen) for truth in truths]
        metrics |= summarise(model, self.task, novel=novel, predicates=self.predicates if each_predicate else ())
        counted = summarise(baseline, self.task) if self.baseline else {}
        return metrics | {f"frequency/{name}": value for name, value in counted.items() if "R@" in name}

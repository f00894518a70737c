"""The one way from scenes to metrics, for the mmengine metric and for files alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mmrel.evaluation.boxes import box_metrics, mask_metrics
from mmrel.evaluation.frequency import FrequencyBaseline
from mmrel.evaluation.protocols import SCORE_THR, Task
from mmrel.evaluation.triplets import Matches, match, precisions, recalls, unseen
from mmrel.formats.annotations import Scene

Limit = int | None
"""How many predicates a pair may contribute. None is all of them."""


@dataclass
class Scored:
    """What is kept of one image: its boxes, and in place of its triplets their outcomes under each limit."""

    truth: Scene
    boxes: Scene
    model: dict[Limit, Matches]
    baseline: dict[Limit, Matches]


class Scorer:
    """
    Args:
        k: how many predicates a pair may contribute, to every metric. Without it all do, except that vg150's R@N has
            the graph constraint, as in that protocol's papers, and ngR@N is beside it.
        trained: the training rows of each triplet of names, for zR@N and the frequency baseline.

    Attributes:
        limits: the limit of each family of recalls, by the prefix of their names.
    """

    def __init__(
        self,
        task: Task,
        classes: Sequence[str],
        predicates: Sequence[str],
        k: Limit = None,
        score_thr: float = SCORE_THR,
        trained: Mapping[tuple, int] | None = None,
    ) -> None:
        self.task, self.classes, self.predicates = task, classes, predicates
        self.k, self.score_thr, self.trained = k, score_thr, trained
        self.limits: dict[str, Limit] = {"": 1, "ng": None} if k is None and task.protocol == "vg150" else {"": k}
        self.baselines = {}
        if trained and predicates:
            self.baselines = {k: FrequencyBaseline(trained, classes, predicates, k) for k in self.limits.values()}

    def score(self, truth: Scene, predicted: Scene) -> Scored:
        model, baseline = {}, {}
        if self.predicates:
            model = {k: match(truth, predicted, self.task, k, self.score_thr) for k in self.limits.values()}
        for k, counter in self.baselines.items():
            boxes = truth if "labels" in self.task.given else predicted
            counted = counter.relate(boxes, listed="pairs" in self.task.given)
            baseline[k] = match(truth, counted, self.task, k, self.score_thr)
        return Scored(truth, predicted.keep_relations(np.zeros(0, dtype=int)), model, baseline)

    def metrics(self, images: Sequence[Scored], each_class: bool, each_predicate: bool) -> dict[str, float]:
        metrics: dict[str, float] = {}
        if not self.task.given:
            truths, found = [image.truth for image in images], [image.boxes for image in images]
            metrics |= box_metrics(truths, found, self.classes, each_class)
            metrics |= mask_metrics(truths, found, self.classes, each_class)
        if self.predicates:
            metrics |= self._relation_metrics(images, self.predicates if each_predicate else ())
        return metrics

    def _relation_metrics(self, images: Sequence[Scored], names: Sequence[str]) -> dict[str, float]:
        novel = None
        if self.trained is not None:
            novel = [unseen(image.truth, self.classes, self.predicates, self.trained) for image in images]

        metrics: dict[str, float] = {}
        counted: dict[str, float] = {}
        for prefix, k in self.limits.items():
            matches = [image.model[k] for image in images]
            metrics |= recalls(matches, self.task, novel=None if prefix else novel, predicates=names, prefix=prefix)
            if self.baselines:
                counted |= recalls([image.baseline[k] for image in images], self.task, prefix=prefix)
        metrics |= precisions([image.model[self.k] for image in images], names)
        metrics |= {f"frequency/{name}": value for name, value in counted.items()}

        return dict(sorted(metrics.items(), key=lambda item: _predicate_of(item[0])))


def _predicate_of(metric: str) -> str:
    """For sorting: the overall figures first, and then each predicate's together."""
    return metric.rpartition("/")[0] if metric.startswith("predicate/") else ""

"""Scores several ways of removing duplicates on one pass of a detector."""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.dataset import pseudo_collate

from mmrel.evaluation.boxes import box_metrics, hits
from mmrel.evaluation.protocols import SCORE_THR
from mmrel.formats.annotations import Scene
from mmrel.models.post_processors.learned_nms import CANDIDATE_THR
from mmrel.ops.suppression import suppress
from mmrel.structures import Detections, scene_of

OWN, LEARNED = "the detector's own NMS", "learned NMS"
NMS_SWEEP = {f"NMS {t}": dict(type="nms", iou_threshold=t) for t in (0.3, 0.4, 0.5, 0.6, 0.7, 0.8)}
SOFT_NMS_SWEEP = {
    **{f"Soft-NMS, Gaussian {s}": dict(type="soft_nms", method="gaussian", sigma=s) for s in (0.15, 0.3, 0.5, 0.8)},
    **{f"Soft-NMS, linear {t}": dict(type="soft_nms", method="linear", iou_threshold=t) for t in (0.3, 0.5, 0.6)},
}


@dataclass
class Outcome:
    """
    Attributes:
        metrics: COCO's, with `precision` and `recall` at the usual score threshold and `seconds` an image.
        scores, found: of every detection, and whether it found an object of its own at IoU 0.5.
    """

    metrics: dict[str, float]
    scores: np.ndarray = field(repr=False)
    found: np.ndarray = field(repr=False)
    num_objects: int

    def at_threshold(self, threshold: float) -> dict[str, float]:
        shown = self.found[self.scores >= threshold]
        return dict(precision=shown.sum() / max(len(shown), 1), recall=shown.sum() / max(self.num_objects, 1))


@torch.no_grad()
def compare_suppression(detector: Any, dataset: Any, rivals: dict[str, dict]) -> dict[str, Outcome]:
    """The outcomes of `OWN`, of `LEARNED` if the detector has it, and of each of `rivals`, which are mmcv's settings.

    The rivals get every candidate that either of the other two gets, and may return as many boxes.
    """
    adapter, learned = detector.eval().adapter, detector.post_processor
    floor = min(adapter.own_min_score, learned.candidate_thr if learned else CANDIDATE_THR)
    limit = learned.max_per_img if learned else adapter.max_per_img
    ways: dict[str, Callable] = {name: partial(_suppressed, settings, limit) for name, settings in rivals.items()}
    ways[OWN] = lambda found, _: adapter.suppress(found[found.scores > adapter.own_min_score], 1)
    if learned is not None:
        ways[LEARNED] = lambda found, sample: learned.predict(found).clipped([sample.img_shape])

    truths: list[Scene] = []
    scenes: dict[str, list[Scene]] = {name: [] for name in ways}
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for sample, candidates in _candidates(detector, dataset, floor):
        truths.append(_truth(sample))
        for name, way in ways.items():
            start = time.perf_counter()
            kept = way(candidates, sample)
            boxes, labels, scores = (x.cpu().numpy() for x in (kept.boxes, kept.labels, kept.scores))
            seconds[name].append(time.perf_counter() - start)
            scenes[name].append(Scene.of("", (0, 0), boxes / np.tile(sample.scale_factor, 2), labels, scores=scores))
    return {name: _outcome(truths, scenes[name], dataset.metainfo["classes"], seconds[name]) for name in ways}


def _candidates(detector: Any, dataset: Any, floor: float) -> Iterator[tuple[DetDataSample, Detections]]:
    for i in range(len(dataset)):
        batch = detector.data_preprocessor(pseudo_collate([dataset[i]]), False)
        inputs, samples = batch["inputs"], batch["data_samples"]
        with detector.seeing(inputs, samples):
            maps = detector.extract_feat(inputs)
        yield samples[0], detector.adapter.candidates(maps, samples, floor)


def _suppressed(settings: dict, limit: int, found: Detections, sample: DetDataSample) -> Detections:
    rows, scores = suppress(found.boxes, found.scores, found.labels, settings, limit)
    return replace(found[rows], scores=scores)


def _truth(sample: DetDataSample) -> Scene:
    """mmdet's own data sets give the annotations as instances, and crowds as ignored ones."""
    if "truth" in sample:
        return replace(sample.truth, masks=None)
    objects, crowds = scene_of(sample, "gt"), scene_of(sample, "ignored")
    boxes, labels = np.vstack([objects.boxes, crowds.boxes]), np.hstack([objects.labels, crowds.labels])
    return Scene.of("", (0, 0), boxes, labels, crowd=np.arange(len(labels)) >= len(objects.labels))


def _outcome(truths: list[Scene], scenes: list[Scene], classes: list[str], seconds: list[float]) -> Outcome:
    scores, found = map(np.concatenate, zip(*map(hits, truths, scenes)))
    metrics = box_metrics(truths, scenes, classes, classwise=True) | dict(seconds=statistics.median(seconds))
    outcome = Outcome(metrics, scores, found, sum(int((~truth.crowd).sum()) for truth in truths))
    outcome.metrics |= outcome.at_threshold(SCORE_THR)
    return outcome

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

OWN = "the detector's own NMS"
LEARNED = "learned NMS"
NMS_SWEEP = {f"NMS {t}": dict(type="nms", iou_threshold=t) for t in (0.3, 0.4, 0.5, 0.6, 0.7, 0.8)}
SOFT_NMS_SWEEP = {
    **{f"Soft-NMS, Gaussian {s}": dict(type="soft_nms", method="gaussian", sigma=s) for s in (0.15, 0.3, 0.5, 0.8)},
    **{f"Soft-NMS, linear {t}": dict(type="soft_nms", method="linear", iou_threshold=t) for t in (0.3, 0.5, 0.6)},
}

PostProcessing = Callable[[Detections, DetDataSample], Detections]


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


def rivals_min_score(detector: Any) -> float:
    """The rivals get every candidate that the detector's own NMS or learned NMS gets."""
    learned = detector.post_processor
    return min(detector.source.own_min_score, learned.candidate_thr if learned else CANDIDATE_THR)


def rivals_max_per_img(detector: Any) -> int:
    """The detector's own cap, by which a DETR also picks its candidates. If it has none, that of learned NMS."""
    has_own_cap = detector.source.test_cfg.get("max_per_img", 0) > 0
    learned = detector.post_processor
    return learned.max_per_img if learned and not has_own_cap else detector.source.max_per_img


@torch.no_grad()
def compare_suppression(detector: Any, dataset: Any, rivals: dict[str, dict]) -> dict[str, Outcome]:
    """The outcomes of `OWN`, of `LEARNED` if the detector has it, and of `rivals`, which are mmcv's settings."""
    methods = _methods(detector.eval(), rivals)
    truths: list[Scene] = []
    predictions: dict[str, list[Scene]] = {name: [] for name in methods}
    seconds: dict[str, list[float]] = {name: [] for name in methods}
    for sample, candidates in _candidates(detector, dataset):
        truths.append(_truth(sample))
        for name, method in methods.items():
            start = time.perf_counter()
            kept = method(candidates, sample)
            boxes, labels, scores = (column.cpu().numpy() for column in (kept.boxes, kept.labels, kept.scores))
            seconds[name].append(time.perf_counter() - start)
            in_image_pixels = boxes / np.tile(sample.scale_factor, 2)
            predictions[name].append(Scene.of("", (0, 0), in_image_pixels, labels, scores=scores))
    classes = dataset.metainfo["classes"]
    return {name: _outcome(truths, predictions[name], classes, seconds[name]) for name in methods}


def _methods(detector: Any, rivals: dict[str, dict]) -> dict[str, PostProcessing]:
    limit = rivals_max_per_img(detector)

    def rival(settings: dict, candidates: Detections, sample: DetDataSample) -> Detections:
        rows, scores = suppress(candidates.boxes, candidates.scores, candidates.labels, settings, limit)
        return replace(candidates[rows], scores=scores)

    def own(candidates: Detections, sample: DetDataSample) -> Detections:
        return detector.source.suppress(candidates[candidates.scores > detector.source.own_min_score], 1)

    def learned(candidates: Detections, sample: DetDataSample) -> Detections:
        return detector.post_processor.predict(candidates).clipped([sample.img_shape])

    methods: dict[str, PostProcessing] = {name: partial(rival, settings) for name, settings in rivals.items()}
    methods[OWN] = own
    if detector.post_processor is not None:
        methods[LEARNED] = learned
    return methods


def _candidates(detector: Any, dataset: Any) -> Iterator[tuple[DetDataSample, Detections]]:
    min_score = rivals_min_score(detector)
    for index in range(len(dataset)):
        batch = detector.data_preprocessor(pseudo_collate([dataset[index]]), False)
        inputs, samples = batch["inputs"], batch["data_samples"]
        maps = detector.extract_maps(inputs, samples)
        yield samples[0], detector.candidates(maps, samples, min_score)


def _truth(sample: DetDataSample) -> Scene:
    """mmdet's own data sets give the annotations as instances, and crowds as ignored ones."""
    if "truth" in sample:
        return replace(sample.truth, masks=None)
    objects, crowds = scene_of(sample, "gt"), scene_of(sample, "ignored")
    boxes = np.vstack([objects.boxes, crowds.boxes])
    labels = np.hstack([objects.labels, crowds.labels])
    return Scene.of("", (0, 0), boxes, labels, crowd=np.arange(len(labels)) >= len(objects.labels))


def _outcome(truths: list[Scene], predictions: list[Scene], classes: list[str], seconds: list[float]) -> Outcome:
    scores, found = zip(*map(hits, truths, predictions))
    outcome = Outcome(
        metrics=box_metrics(truths, predictions, classes, classwise=True),
        scores=np.concatenate(scores),
        found=np.concatenate(found),
        num_objects=sum(int((~truth.crowd).sum()) for truth in truths),
    )
    outcome.metrics |= dict(seconds=statistics.median(seconds)) | outcome.at_threshold(SCORE_THR)
    return outcome

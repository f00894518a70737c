"""COCO's box and mask metrics, from faster-coco-eval, and plain hits and misses."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from pycocotools import mask

from mmrel.evaluation.masks import masks_as_annotated, masks_as_predicted
from mmrel.formats.annotations import Annotations, Scene, detection_cap
from mmrel.formats.coco import coco_document

_HIT_IOU = 0.5


def _index(scenes: Sequence[Scene], classes: Sequence[str]) -> COCO:
    return COCO(coco_document(Annotations("", list(scenes), list(classes)), with_scores=True))


def box_metrics(
    truths: Sequence[Scene], predictions: Sequence[Scene], classes: Sequence[str], classwise: bool = False
) -> dict[str, float]:
    """`coco/bbox_mAP` and its kin, for scenes in the same order. A size or class that no object has is left out."""
    predictions = [replace(scene, masks=None, areas=None) if scene.masks else scene for scene in predictions]
    metrics = _coco_metrics(truths, predictions, classes, "bbox", "AP" if classwise else None)
    cap = detection_cap(truths)
    return metrics | ({} if cap == detection_cap(()) else {"max_detections": cap})


def mask_metrics(
    truths: Sequence[Scene], predictions: Sequence[Scene], classes: Sequence[str], classwise: bool = False
) -> dict[str, float]:
    """`coco/segm_mAP` and its kin, if both sides have masks."""
    if not all(any(scene.masks is not None for scene in side) for side in (truths, predictions)):
        return {}
    found = [masks_as_predicted(scene, truth) for scene, truth in zip(predictions, truths)]
    return _coco_metrics(
        list(map(masks_as_annotated, truths)), found, classes, "segm", "segm_AP" if classwise else None
    )


def _coco_metrics(
    truths: Sequence[Scene], predictions: Sequence[Scene], classes: Sequence[str], kind: str, class_metric: str | None
) -> dict[str, float]:
    evaluation = COCOeval_faster(_index(truths, classes), _index(predictions, classes), kind)  # type: ignore[arg-type]
    evaluation.params.maxDets = [detection_cap(truths)]
    evaluation.evaluate()
    evaluation.accumulate()
    precision = evaluation.eval["precision"][..., 0]  # IoU, recall, class, size; −1 where there is no object
    any_size, name = precision[..., 0], f"coco/{kind}_mAP"
    parts = {name: any_size, f"{name}_50": any_size[0], f"{name}_75": any_size[5]}
    parts |= {f"{name}_{size}": precision[..., i] for i, size in enumerate("sml", 1)}
    if class_metric:
        parts |= {f"{class_metric}/{label}": any_size[..., i] for i, label in enumerate(classes)}
    return {key: float(part[part >= 0].mean()) for key, part in parts.items() if (part >= 0).any()}


def overlaps_of(first: Scene, second: Scene) -> np.ndarray:
    """[N, M]: the IoU of boxes of one class. With a crowd in `second`, the share of the first box that it covers."""
    a, b = (np.hstack([s.boxes[:, :2], s.boxes[:, 2:] - s.boxes[:, :2]]) for s in (first, second))
    overlaps = np.reshape(mask.iou(a, b, second.crowd.astype(np.uint8)), (len(a), len(b)))
    return overlaps * (first.labels[:, None] == second.labels)


def hits(truth: Scene, predicted: Scene) -> tuple[np.ndarray, np.ndarray]:
    """The predictions' scores, and whether each found an object of its own. Misses inside a crowd are left out."""
    overlaps, order = overlaps_of(predicted, truth), np.argsort(-predicted.scores, kind="stable")
    in_crowd, overlaps = (overlaps[:, truth.crowd] >= _HIT_IOU).any(1), overlaps[:, ~truth.crowd]
    found = np.zeros(len(order), dtype=bool)
    for row in order[(overlaps[order] >= _HIT_IOU).any(1)]:
        if overlaps[row, best := overlaps[row].argmax()] >= _HIT_IOU:
            found[row], overlaps[:, best] = True, 0
    return predicted.scores[found | ~in_crowd], found[found | ~in_crowd]

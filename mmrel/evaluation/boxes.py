"""COCO's box metrics, from faster-coco-eval, and plain hits and misses."""

from collections.abc import Sequence

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from pycocotools import mask

from mmrel.formats.annotations import Annotations, Scene, detection_cap
from mmrel.formats.coco import coco_document

_HIT_IOU = 0.5


def _index(scenes: Sequence[Scene], classes: Sequence[str]) -> COCO:
    return COCO(coco_document(Annotations("", list(scenes), list(classes)), with_scores=True))


def box_metrics(
    truths: Sequence[Scene], predictions: Sequence[Scene], classes: Sequence[str], classwise: bool = False
) -> dict[str, float]:
    """`coco/bbox_mAP` and its kin, for scenes in the same order. A size or class that no object has is left out."""
    evaluation = COCOeval_faster(_index(truths, classes), _index(predictions, classes), "bbox")
    evaluation.params.maxDets = [cap := detection_cap(truths)]
    evaluation.evaluate()
    evaluation.accumulate()
    precision = evaluation.eval["precision"][..., 0]  # IoU, recall, class, size; −1 where there is no object
    any_size = precision[..., 0]
    parts = {"coco/bbox_mAP": any_size, "coco/bbox_mAP_50": any_size[0], "coco/bbox_mAP_75": any_size[5]}
    parts |= {f"coco/bbox_mAP_{size}": precision[..., i] for i, size in enumerate("sml", 1)}
    parts |= {f"AP/{name}": any_size[..., i] for i, name in enumerate(classes) if classwise}
    metrics = {name: float(part[part >= 0].mean()) for name, part in parts.items() if (part >= 0).any()}
    return metrics | ({} if cap == detection_cap(()) else {"max_detections": cap})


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

"""COCO's box metrics, from pycocotools."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.coco import coco_document

_NAMES = ("mAP", "mAP_50", "mAP_75", "mAP_s", "mAP_m", "mAP_l")


def _index(scenes: Sequence[Scene], classes: Sequence[str]) -> COCO:
    coco = COCO()
    coco.dataset = coco_document(Annotations("", list(scenes), list(classes)), with_scores=True)
    coco.createIndex()
    return coco


def box_metrics(truths: Sequence[Scene], predictions: Sequence[Scene], classes: Sequence[str]) -> dict[str, float]:
    """`coco/bbox_mAP` and its kin, for scenes in the same order. A size that no object has is left out."""
    with redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_index(truths, classes), _index(predictions, classes), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return {f"coco/bbox_{name}": float(value) for name, value in zip(_NAMES, evaluation.stats) if value >= 0}

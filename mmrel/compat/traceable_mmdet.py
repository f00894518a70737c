"""While a model is traced, replaces the few steps of mmdet's heads that a trace would get wrong.

A trace records only the way that its example took, such as "no box was too small" or "there were fewer than 1,000".
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from mmdet.models import DETRHead
from mmdet.models.task_modules import DeltaXYWHBBoxCoder, DistancePointBBoxCoder
from mmengine.structures import InstanceData
from torch import Tensor

from mmrel.ops.suppression import suppress

_HEADS = "mmdet.models.dense_heads"
_CODERS = "mmdet.models.task_modules"
_DETR_BOXES = DETRHead._predict_by_feat_single


def _filter_scores_and_topk(scores: Tensor, score_thr: float, topk: int, results: dict) -> tuple:
    """The `topk` best of `scores` [N, C] above the threshold: their scores, labels, rows, and rows of `results`."""
    rows, labels = (scores > score_thr).nonzero().unbind(1)
    passed = scores[rows, labels]
    best = passed.argsort(descending=True)[:topk]
    rows = rows[best]
    return passed[best], labels[best], rows, {name: values[rows] for name, values in results.items()}


def _bbox_post_process(
    head: Any, results: InstanceData, cfg: Any, rescale: bool = False, with_nms: bool = True, img_meta: Any = None
) -> InstanceData:
    """For dense heads and the RPN alike. mmrel rescales boxes itself, and never asks these to."""
    boxes = results.bboxes
    scores = results.scores * results.score_factors if "score_factors" in results else results.scores
    is_rpn = "level_ids" in results  # It has one class, and suppresses within each level of the pyramid.
    groups = results.level_ids if is_rpn else results.labels

    if cfg.get("min_bbox_size", -1) >= 0:
        widths, heights = (boxes[:, 2:] - boxes[:, :2]).unbind(1)
        is_large_enough = (widths > cfg.min_bbox_size) & (heights > cfg.min_bbox_size)
        boxes, scores, groups = boxes[is_large_enough], scores[is_large_enough], groups[is_large_enough]
    if with_nms:
        rows, scores = suppress(boxes, scores, groups, cfg.nms, cfg.max_per_img)
        boxes, groups = boxes[rows], groups[rows]
    return InstanceData(bboxes=boxes, scores=scores, labels=torch.zeros_like(groups) if is_rpn else groups)


def _clipped(boxes: Tensor, image_shape: Sequence[Tensor]) -> Tensor:
    """mmdet clips in place, through a view. The exporter drops that without a word."""
    height, width = image_shape
    return boxes.relu().minimum(torch.stack([width, height, width, height]).to(boxes.dtype))


def _with_clipping(decode: Callable) -> Callable:
    """For a box coder's `decode`."""

    def decode_and_clip(coder: Any, priors: Tensor, offsets: Tensor, max_shape: Any = None) -> Tensor:
        boxes = decode(coder, priors, offsets)
        return _clipped(boxes, max_shape) if coder.clip_border and max_shape is not None else boxes

    return decode_and_clip


def _detr_boxes(head: Any, logits: Tensor, boxes: Tensor, img_meta: dict, rescale: bool) -> InstanceData:
    results = _DETR_BOXES(head, logits, boxes, img_meta, rescale)
    results.bboxes = _clipped(results.bboxes, img_meta["img_shape"])
    return results


_REPLACEMENTS = {
    f"{_CODERS}.DeltaXYWHBBoxCoder.decode": _with_clipping(DeltaXYWHBBoxCoder.decode),
    f"{_CODERS}.DistancePointBBoxCoder.decode": _with_clipping(DistancePointBBoxCoder.decode),
    f"{_HEADS}.DETRHead._predict_by_feat_single": _detr_boxes,
    f"{_HEADS}.base_dense_head.filter_scores_and_topk": _filter_scores_and_topk,
    f"{_HEADS}.gfl_head.filter_scores_and_topk": _filter_scores_and_topk,
    f"{_HEADS}.base_dense_head.BaseDenseHead._bbox_post_process": _bbox_post_process,
    f"{_HEADS}.rpn_head.RPNHead._bbox_post_process": _bbox_post_process,
}


@contextmanager
def traceable_mmdet() -> Iterator[None]:
    with ExitStack() as stack:
        for name, replacement in _REPLACEMENTS.items():
            stack.enter_context(patch(name, replacement))
        yield

"""Soft-NMS (Bodla et al. 2017)."""

from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mmrel.ops.overlap import pairwise_iou

_GONE = -np.inf
_LOOKED_AT = 20
_Array = TypeVar("_Array", np.ndarray, Tensor)


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    method: str,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    limit: float = np.inf,
) -> tuple[Tensor, Tensor]:
    """Take the best box, lower the scores of those it overlaps, and repeat.

    The loop is serial and its steps are tiny, so it runs in numpy, whose calls cost a fraction of torch's.

    Args:
        boxes: [N, 4] as x1, y1, x2, y2.
        scores: [N].
        method: "gaussian" multiplies a score by exp(−IoU² / sigma). From `iou_threshold` up, "linear" multiplies it
            by 1 − IoU and "naive" by 0.
        min_score: a box is dropped once it falls below this.
        limit: stop after so many boxes.

    Returns:
        The indices of the kept boxes, best first, and their lowered scores.
    """
    x1, y1, x2, y2 = boxes.detach().cpu().numpy().T.copy()
    areas = (x2 - x1) * (y2 - y1)
    remaining = scores.detach().cpu().numpy().copy()  # The scores so far; _GONE once a box is taken or dropped.
    kept_rows: list[int] = []
    kept_scores = []
    while len(kept_rows) < min(limit, len(remaining)):
        best = int(remaining.argmax())
        if not remaining[best] > _GONE:
            break
        kept_rows.append(best)
        kept_scores.append(remaining[best])
        remaining[best] = _GONE

        touches = (x1 < x2[best]) & (x2 > x1[best]) & (y1 < y2[best]) & (y2 > y1[best])
        near = np.flatnonzero(touches & (remaining > _GONE))
        widths = np.minimum(x2[near], x2[best]) - np.maximum(x1[near], x1[best])
        heights = np.minimum(y2[near], y2[best]) - np.maximum(y1[near], y1[best])
        shared = widths * heights
        iou = shared / np.maximum(areas[near] + areas[best] - shared, 1e-12)
        remaining[near] *= _decay(iou, method, iou_threshold, sigma)
        remaining[remaining < min_score] = _GONE

    rows = torch.tensor(kept_rows, dtype=torch.long, device=boxes.device)
    return rows, scores.new_tensor(np.array(kept_scores, dtype=remaining.dtype))


def soft_nms_in_graph(
    boxes: Tensor, scores: Tensor, method: str, iou_threshold: float, sigma: float, min_score: float, limit: int
) -> tuple[Tensor, Tensor]:
    """`soft_nms` for an exported graph, whose loop cannot stop early: it takes `limit` turns of a few steps each.

    It holds the decays of all pairs, and so looks only at the best 20 × `limit` boxes.
    """
    looked_at = scores.argsort(descending=True, stable=True)[: _LOOKED_AT * limit]
    boxes = F.pad(boxes[looked_at], (0, 0, 0, 1))  # One more, so that there is always a best one.
    remaining = F.pad(scores[looked_at], (0, 1))  # 0 once a box is taken.
    all_rows = torch.arange(boxes.shape[0])
    decays = _decay(pairwise_iou(boxes, boxes).float(), method, iou_threshold, sigma)  # [N + 1, N + 1]
    decays = decays * (all_rows[:, None] != all_rows)

    taken_rows, taken_scores = [], []
    for _ in range(limit):
        best_score, best = remaining.topk(1)
        taken_rows.append(best)
        taken_scores.append(best_score)
        remaining = remaining * decays[best][0]
    rows, lowered = torch.cat(taken_rows), torch.cat(taken_scores)
    is_first = torch.arange(limit) == 0  # It is taken before any box is dropped.
    is_kept = ((lowered >= min_score) | is_first) & (lowered > 0)
    return looked_at[rows[is_kept]], lowered[is_kept]


def _decay(iou: _Array, method: str, iou_threshold: float, sigma: float) -> _Array:
    """What the scores of boxes that overlap a better one by `iou` are multiplied by."""
    library: Any = torch if isinstance(iou, Tensor) else np
    if method == "gaussian":
        return library.exp(-(iou**2) / sigma)
    past_threshold = 1 - iou if method == "linear" else 0.0
    return library.where(iou < iou_threshold, 1.0, past_threshold)

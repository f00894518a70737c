"""Soft-NMS (Bodla et al. 2017)."""

import numpy as np
import torch
from torch import Tensor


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
    current = scores.detach().cpu().numpy().copy()
    kept: list[int] = []
    kept_scores = []
    while len(kept) < limit and len(current) and current[i := int(current.argmax())] > -np.inf:
        kept.append(i)
        kept_scores.append(current[i])
        current[i] = -np.inf
        near = np.flatnonzero((x1 < x2[i]) & (x2 > x1[i]) & (y1 < y2[i]) & (y2 > y1[i]) & (current > -np.inf))
        widths = np.minimum(x2[near], x2[i]) - np.maximum(x1[near], x1[i])
        shared = widths * (np.minimum(y2[near], y2[i]) - np.maximum(y1[near], y1[i]))
        iou = shared / np.maximum(areas[near] + areas[i] - shared, 1e-12)
        if method == "gaussian":
            current[near] *= np.exp(-(iou**2) / sigma)
        else:
            current[near] *= np.where(iou < iou_threshold, 1, 1 - iou if method == "linear" else 0)
        current[current < min_score] = -np.inf
    return torch.tensor(kept, dtype=torch.long, device=boxes.device), scores.new_tensor(np.array(kept_scores))

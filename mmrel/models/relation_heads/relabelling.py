"""Lets a relation head's view of a box's class replace the detector's."""

from dataclasses import replace

import torch
from torch import Tensor

from mmrel.ops.overlap import pairwise_iou
from mmrel.structures import Detections, Pairs

_SAME_OBJECT = 0.5
_LEAST_WEIGHT = 1e-6  # A box whose pairs are all ruled out still has their plain mean.


def relabelled(pairs: Pairs, subject_probs: Tensor, object_probs: Tensor, weights: Tensor) -> Detections:
    """Each paired box with the class that is likeliest in the mean over its pairs, and a score to match.

    Args:
        subject_probs, object_probs: [P, C + 1], what each pair says of its ends.
        weights: [P], how much each pair counts.
    """
    ends = torch.cat([pairs.subjects, pairs.objects])  # [2P]
    weights = weights.clamp(min=_LEAST_WEIGHT).repeat(2)
    votes = torch.cat([subject_probs, object_probs]) * weights[:, None]
    totals = pairs.sum_by_box(ends, votes)  # [M, C + 1]
    refined = totals / totals.sum(1, keepdim=True).clamp(min=_LEAST_WEIGHT**2)
    return with_likeliest_classes(pairs.detections, refined)


def with_likeliest_classes(found: Detections, probs: Tensor) -> Detections:
    """By `probs` [M, C + 1], where a row of zeros changes nothing.

    A box keeps its class if the new one would make it a duplicate, which no NMS would remove any more.
    """
    probabilities, labels = probs[:, :-1].max(1)
    changes = (probabilities > 0) & (labels != found.labels)
    changes = changes & ~_would_be_duplicate(found, torch.where(changes, labels, found.labels))
    return replace(
        found,
        labels=torch.where(changes, labels, found.labels),
        scores=torch.where(changes, found.share_after_nms() * probabilities, found.scores),
    )


def _would_be_duplicate(found: Detections, wanted: Tensor) -> Tensor:
    """[M]: another box on the same object has the `wanted` class already, or wants it too and comes first."""
    rows = torch.arange(wanted.shape[0], device=wanted.device)
    same_image = found.images[:, None] == found.images
    same_object = same_image & (pairwise_iou(found.boxes, found.boxes) > _SAME_OBJECT)  # [M, M]
    has_it = (wanted[:, None] == found.labels) & (rows[:, None] != rows)
    wants_it_first = (wanted[:, None] == wanted) & (rows[:, None] > rows)
    return (same_object & (has_it | wants_it_first)).any(1)

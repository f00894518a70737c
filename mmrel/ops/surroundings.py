"""How the other boxes of an image lie to a pair."""

from itertools import product

import torch
from torch import Tensor

from mmrel.ops.overlap import overlap_shares

NUM_SURROUNDINGS = 7
_INSIDE = 0.8  # The share of a box that another must cover to hold it.


def surroundings(boxes: Tensor, weights: Tensor) -> Tensor:
    """For each ordered pair of an image, the logarithms of one plus these counts of other boxes:

    - those nearer to the subject than the object is, and the reverse;
    - those that hold neither end, with their centres inside the pair's union;
    - those that hold both ends, the subject alone, and the object alone;
    - those inside the subject.

    Args:
        boxes: [B, M, 4].
        weights: [B, M], what each box counts for; 0 for padding.

    Returns:
        [B, M, M, NUM_SURROUNDINGS].
    """
    # At first, [B, M, M] is indexed by image, an end i of a pair, and another box k.
    corners = boxes.permute(2, 0, 1).contiguous()
    ends = corners[..., None]  # [4, B, M, 1]
    others = corners[:, :, None]  # [4, B, 1, M]
    is_other = 1 - torch.eye(boxes.shape[1], dtype=boxes.dtype, device=boxes.device)
    counts = weights[:, None] * is_other  # What k counts for, seen from i.
    holds = (overlap_shares(ends, others).of_first > _INSIDE) * is_other  # Whether k holds i.
    counts_beside = counts * (1 - holds)  # Only if k does not hold i.
    counts_holding = counts * holds

    # These are indexed by image, subject and object.
    nearer = _count_nearer(ends, others, counts_beside)
    between = _count_between(ends, others, counts_beside, is_beside=is_other - holds)
    holding_both = counts_holding @ holds.mT
    holding_subject = counts_holding.sum(dim=2, keepdim=True)
    inside_subject = (holds.mT * counts).sum(dim=2, keepdim=True).expand_as(holding_both)
    features = [
        nearer,
        nearer.mT,
        between,
        holding_both,
        holding_subject - holding_both,
        holding_subject.mT - holding_both,
        inside_subject,
    ]
    return torch.stack(features, dim=3).relu().log1p()


def _centres(boxes: Tensor) -> Tensor:
    """From [4, ...] to [2, ...]."""
    return (boxes[:2] + boxes[2:]) / 2


def _count_nearer(ends: Tensor, others: Tensor, counts: Tensor) -> Tensor:
    """[B, M, M]: for a subject and an object, the sum of `counts` over the boxes that are nearer to the subject."""
    gaps = (torch.maximum(ends[:2], others[:2]) - torch.minimum(ends[2:], others[2:])).relu()
    centres = _centres(others)
    # The gap between two boxes decides. Among those that touch, the distance between their centres does.
    distances = gaps.square().sum(dim=0) + 1e-3 * (centres - centres.mT).square().sum(dim=0)
    near_to_far = distances.argsort(dim=2)
    sorted_counts = counts.gather(2, near_to_far)
    counts_before = sorted_counts.cumsum(dim=2) - sorted_counts
    return torch.zeros_like(counts).scatter(2, near_to_far, counts_before)


def _count_between(ends: Tensor, others: Tensor, counts: Tensor, is_beside: Tensor) -> Tensor:
    """[B, M, M]: the sum of `counts` over the boxes that are beside both ends, with their centres in the pair's union.

    Along an axis, k is in the union unless it is before both ends or after both:
    1 − before(subject, k)·before(object, k) − after(subject, k)·after(object, k). Multiplied out for the two axes,
    that is nine terms, and the sum of each over k is a matrix product. No [M, M, M] is formed.
    """
    centres = _centres(others)
    before = (centres < ends[:2]).to(counts.dtype)  # [axis, B, M, M]
    after = (centres > ends[2:]).to(counts.dtype)
    anywhere = counts.new_ones(())
    x_terms = [(1, anywhere), (-1, before[0]), (-1, after[0])]
    y_terms = [(1, anywhere), (-1, before[1]), (-1, after[1])]

    total = torch.zeros_like(counts)
    for (x_sign, x_term), (y_sign, y_term) in product(x_terms, y_terms):
        term = x_term * y_term
        total = total + x_sign * y_sign * (term * counts) @ (term * is_beside).mT
    return total

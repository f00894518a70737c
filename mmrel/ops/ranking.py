"""Ranking within groups, without a loop over the groups."""

import torch
from torch import Tensor

from mmrel.ops.exporting import exporting


def rank_within(groups: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Sort rows by group, and inside a group by falling score. Ties keep their order.

    Args:
        groups, scores: [N].

    Returns:
        The order [N], and for each of its places the rank in the group, from 0.
    """
    by_score = scores.argsort(descending=True, stable=True)
    sorted_groups, by_group = groups[by_score].sort(stable=True)
    ranks = torch.arange(len(groups), device=groups.device) - torch.searchsorted(sorted_groups, sorted_groups)
    return by_score[by_group], ranks


def best_within(groups: Tensor, scores: Tensor, limit: int) -> Tensor:
    """The indices of each group's `limit` best rows, in the order of `rank_within`."""
    if exporting():  # Not a slice: tracing drops one that is longer than its example.
        order, ranks = scores.argsort(descending=True, stable=True), torch.arange(scores.shape[0], device=scores.device)
    else:
        order, ranks = rank_within(groups, scores)
    return order[ranks < limit]


def distinct_pairs(subjects: Tensor, objects: Tensor, scores: Tensor, per_box: int) -> Tensor:
    """Of P pairs, the indices of those that beat their reverse and are among the `per_box` best of both their boxes."""
    if not len(scores):
        return subjects
    low, high = torch.minimum(subjects, objects), torch.maximum(subjects, objects)
    rows = best_within(low * (high.max() + 1) + high, scores, 1)
    ends = best_within(torch.cat([subjects[rows], objects[rows]]), scores[rows].repeat(2), per_box)
    return rows[(ends % len(rows)).bincount(minlength=len(rows)) == 2]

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
    group_starts = torch.searchsorted(sorted_groups, sorted_groups)
    ranks = torch.arange(len(groups), device=groups.device) - group_starts
    return by_score[by_group], ranks


def best_within(groups: Tensor, scores: Tensor, limit: int) -> Tensor:
    """The indices of each group's `limit` best rows, in the order of `rank_within`."""
    if exporting():  # One image, so one group.
        order = scores.argsort(descending=True, stable=True)
        ranks = torch.arange(scores.shape[0], device=scores.device)
    else:
        order, ranks = rank_within(groups, scores)
    return order[ranks < limit]  # Not a slice: tracing drops one that is longer than its example.


def distinct_pairs(subjects: Tensor, objects: Tensor, scores: Tensor, per_box: int) -> Tensor:
    """Of P pairs, the indices of those that beat their reverse and are among the `per_box` best of both their boxes."""
    if not len(scores):
        return subjects
    lower = torch.minimum(subjects, objects)
    higher = torch.maximum(subjects, objects)
    unordered_ids = lower * (higher.max() + 1) + higher  # A pair and its reverse get the same.
    rows = best_within(unordered_ids, scores, limit=1)

    # Each pair stands twice, once for each of its boxes, and must be chosen both times.
    ends = torch.cat([subjects[rows], objects[rows]])
    chosen_ends = best_within(ends, scores[rows].repeat(2), limit=per_box)
    times_chosen = (chosen_ends % len(rows)).bincount(minlength=len(rows))
    return rows[times_chosen == 2]

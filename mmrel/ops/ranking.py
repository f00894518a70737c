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
    ranks = torch.arange(groups.shape[0], device=groups.device) - _first_places(sorted_groups)
    return by_score[by_group], ranks


def _first_places(sorted_groups: Tensor) -> Tensor:
    """[N], where each row's group starts."""
    if not exporting():
        return torch.searchsorted(sorted_groups, sorted_groups)
    before = torch.cat([sorted_groups[:1] - 1, sorted_groups[:-1]])  # ONNX has no search.
    is_first = sorted_groups != before
    return is_first.nonzero()[:, 0][is_first.long().cumsum(dim=0) - 1]


def best_within(groups: Tensor, scores: Tensor, limit: int) -> Tensor:
    """The indices of each group's `limit` best rows, in the order of `rank_within`."""
    if exporting():  # The groups are images, of which there is one.
        return scores.argsort(descending=True, stable=True)[:limit]
    order, ranks = rank_within(groups, scores)
    return order[ranks < limit]


def distinct_pairs(subjects: Tensor, objects: Tensor, scores: Tensor, per_box: int) -> Tensor:
    """Of P pairs, the indices of those that beat their reverse and are among the `per_box` best of both their boxes."""
    lower = torch.minimum(subjects, objects)
    higher = torch.maximum(subjects, objects)
    unordered_ids = higher * higher + lower  # A pair and its reverse get the same, and no other does.
    order, ranks = rank_within(unordered_ids, scores)
    rows = order[ranks == 0]

    # Each pair stands twice, once for each of its boxes, and must be chosen both times.
    order, ranks = rank_within(torch.cat([subjects[rows], objects[rows]]), scores[rows].repeat(2))
    is_chosen = ranks[order.argsort()] < per_box  # [2 × rows]
    num_rows = rows.shape[0]
    return rows[is_chosen[:num_rows] & is_chosen[num_rows:]]

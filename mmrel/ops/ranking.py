"""Ranking within groups, without a loop over the groups."""

import torch
from torch import Tensor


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
    order, ranks = rank_within(groups, scores)
    return order[ranks < limit]

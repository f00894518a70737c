"""Sums over all paths between two boxes that run along the rows and columns of a grid.

A path leaves a cell on one box's border, runs some straight legs with a turn between each two, and stops on another
box's border. Its weight is the product of what a network says of the cells where it starts, turns and stops, and of
exp(−cost) for each cell that it crosses. No path is ever annotated: the gradient of the sum favours those that explain
the annotated relations, and so the network learns what a connecting line looks like.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

NUM_ENDINGS = 2
AXIS_CHANNELS = 4 + NUM_ENDINGS
_LEAST_EXPONENT = -40.0  # Smaller weights become denormal numbers, on which many processors are slow.


class Axis(NamedTuple):
    """What each cell [H, W] means to a leg along one axis.

    Attributes:
        forward_cost, backward_cost: of crossing it towards higher and lower indices, from 0.
        start, turn: the weight of a path's first leg beginning here, and of a later one.
        endings: [H, W, NUM_ENDINGS], the weights of some ways to stop here.
    """

    forward_cost: Tensor
    backward_cost: Tensor
    start: Tensor
    turn: Tensor
    endings: Tensor

    @classmethod
    def of(cls, logits: Tensor, ease: Tensor) -> "Axis":
        """From a network's `logits` [AXIS_CHANNELS, H, W]. `ease` [H, W] lowers both costs."""
        costs = F.softplus(logits[:2] - ease)
        weights = logits[2:].sigmoid()
        return cls(costs[0], costs[1], weights[0], weights[1], weights[2:].permute(1, 2, 0))


def path_weights(across: Axis, down: Axis, borders: Tensor, max_legs: int) -> Tensor:
    """[M, M, max_legs, NUM_ENDINGS]: for a first and a second box, the total weight of the paths of each length.

    Args:
        across, down: for legs along a row, and along a column.
        borders: [H, W, M], how much each cell belongs to each box's border.
    """
    along_rows = _leg_weights(across.forward_cost, across.backward_cost)  # [H, W, W]
    along_columns = _leg_weights(down.forward_cost.T, down.backward_cost.T)  # [W, H, H]

    # Few cells are on a border, so the ends are read from a list of those.
    cells, owners = (borders.flatten(0, 1) > 0).nonzero().unbind(1)  # [K]
    shares = borders.flatten(0, 1)[cells, owners][:, None]
    row_endings = (across.endings.flatten(0, 1)[cells] * shares)[:, :, None]  # [K, NUM_ENDINGS, 1]
    column_endings = (down.endings.flatten(0, 1)[cells] * shares)[:, :, None]
    num_boxes = borders.shape[2]
    nothing = borders.new_zeros(num_boxes, NUM_ENDINGS, num_boxes)

    # These are [H, W, M]: the weight of the paths from each box whose latest leg begins, and then ends, in a cell.
    into_rows = borders * across.start[..., None]
    into_columns = borders * down.start[..., None]
    totals = []
    for _ in range(max_legs):
        by_row = along_rows @ into_rows
        by_column = (along_columns @ into_columns.transpose(0, 1).contiguous()).transpose(0, 1).contiguous()
        stops = by_row.flatten(0, 1).index_select(0, cells)[:, None] * row_endings  # [K, NUM_ENDINGS, M]
        stops = stops + by_column.flatten(0, 1).index_select(0, cells)[:, None] * column_endings
        totals.append(nothing.scatter_add(0, owners[:, None, None].expand_as(stops), stops))
        into_rows = by_column * across.turn[..., None]
        into_columns = by_row * down.turn[..., None]
    return torch.stack(totals).permute(3, 1, 0, 2)


def _leg_weights(forward_cost: Tensor, backward_cost: Tensor) -> Tensor:
    """[L, N, N]: for each of L lines of N cells, the weight of a leg that ends in one cell and began in another."""
    weigh = _LegWeights.apply if forward_cost.requires_grad else _weights_from_sums
    return weigh(forward_cost.cumsum(1), backward_cost.cumsum(1))


def _weights_from_sums(forward_sums: Tensor, backward_sums: Tensor) -> Tensor:
    # Of the two differences, the one for the leg's own direction is negative and the other positive.
    forwards = forward_sums[:, None, :] - forward_sums[:, :, None]
    backwards = backward_sums[:, :, None] - backward_sums[:, None, :]
    return torch.minimum(forwards, backwards).clamp_(min=_LEAST_EXPONENT).exp_()


class _LegWeights(torch.autograd.Function):
    """The gradient in a few passes over the matrices. Autograd's own takes a dozen."""

    @staticmethod
    def forward(ctx: Any, forward_sums: Tensor, backward_sums: Tensor) -> Tensor:
        weights = _weights_from_sums(forward_sums, backward_sums)
        ctx.save_for_backward(weights)
        return weights

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        of_exponents = gradient * ctx.saved_tensors[0]
        forwards = of_exponents.tril(-1)
        backwards = of_exponents.triu_(1)
        return forwards.sum(1) - forwards.sum(2), backwards.sum(2) - backwards.sum(1)

"""How boxes overlap."""

from typing import NamedTuple

import torch
from torch import Tensor

_MIN_AREA = 1e-12


class Overlap(NamedTuple):
    """The area that two boxes share, as a part of their union, of the first box and of the second."""

    iou: Tensor
    of_first: Tensor
    of_second: Tensor


def overlap_shares(first: Tensor, second: Tensor) -> Overlap:
    """How much of each other two boxes cover.

    Args:
        first, second: [4, ...] as x1, y1, x2, y2, broadcast against each other. With the coordinates in front,
            every step runs on long contiguous rows.
    """
    starts = torch.maximum(first[:2], second[:2])
    ends = torch.minimum(first[2:], second[2:])
    width, height = (ends - starts).relu()
    shared = width * height
    first_area = _area(first)
    second_area = _area(second)
    union = first_area + second_area - shared
    return Overlap(iou=shared / union, of_first=shared / first_area, of_second=shared / second_area)


def pairwise_iou(first: Tensor, second: Tensor) -> Tensor:
    """[N, M] for boxes [N, 4] and [M, 4], without gradients. It works in place, on three buffers."""
    first = first.detach().T[..., None]  # [4, N, 1]
    second = second.detach().T.contiguous()  # [4, M]
    shared = torch.minimum(first[2], second[2]).sub_(torch.maximum(first[0], second[0])).relu_()  # The width,
    shared *= torch.minimum(first[3], second[3]).sub_(torch.maximum(first[1], second[1])).relu_()  # times the height.
    union = (_area(first) + _area(second)).sub_(shared)
    return shared.div_(union)


def _area(boxes: Tensor) -> Tensor:
    """Of boxes [4, ...]. Never 0, so that it can be divided by."""
    return ((boxes[2] - boxes[0]) * (boxes[3] - boxes[1])).clamp(min=_MIN_AREA)

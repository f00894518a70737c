"""How boxes overlap."""

import torch
from torch import Tensor

_MIN_AREA = 1e-12


def overlap_shares(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The IoU, and the shares of the first and of the second box that the other covers.

    Args:
        first, second: [4, ...] as x1, y1, x2, y2, broadcast against each other. With the coordinates in front,
            every step runs on long contiguous rows.
    """
    width, height = (torch.minimum(first[2:], second[2:]) - torch.maximum(first[:2], second[:2])).relu()
    shared = width * height
    one, other = _area(first), _area(second)
    return shared / (one + other - shared), shared / one, shared / other


def pairwise_iou(first: Tensor, second: Tensor) -> Tensor:
    """[N, M] for boxes [N, 4] and [M, 4], without gradients. It works in place, on three buffers."""
    a, b = first.detach().T[..., None], second.detach().T.contiguous()
    shared = torch.minimum(a[2], b[2]).sub_(torch.maximum(a[0], b[0])).relu_()
    shared *= torch.minimum(a[3], b[3]).sub_(torch.maximum(a[1], b[1])).relu_()
    return shared.div_((_area(a) + _area(b)).sub_(shared))


def _area(boxes: Tensor) -> Tensor:
    return ((boxes[2] - boxes[0]) * (boxes[3] - boxes[1])).clamp(min=_MIN_AREA)

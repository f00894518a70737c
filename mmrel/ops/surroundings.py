"""How the other boxes of an image lie to a pair."""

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
    sides = boxes.permute(2, 0, 1).contiguous()
    own, other = sides[..., None], sides[:, :, None]
    others = 1 - torch.eye(boxes.shape[1], dtype=boxes.dtype, device=boxes.device)
    counts = weights[:, None] * others  # [b, i, k]: what k counts for, seen from i
    held = (overlap_shares(own, other)[1] > _INSIDE) * others  # [b, i, k]: k holds i
    beside = counts * (1 - held)

    gaps = (torch.maximum(own[:2], other[:2]) - torch.minimum(own[2:], other[2:])).relu().square().sum(0)
    centres = (other[:2] + other[2:]) / 2
    order = (gaps + 1e-3 * (centres - centres.mT).square().sum(0)).argsort(dim=2)
    ordered = beside.gather(2, order)
    nearer = torch.zeros_like(counts).scatter(2, order, ordered.cumsum(2) - ordered)

    # Along an axis, k is in the union unless it is before both ends or after both. Multiplied out, that is 9 products.
    before, after = (centres < own[:2]).to(boxes.dtype), (centres > own[2:]).to(boxes.dtype)
    across, down = ([(1, others), (-1, before[axis]), (-1, after[axis])] for axis in (0, 1))
    between, apart = torch.zeros_like(counts), others - held
    for sign, term in ((x_sign * y_sign, x * y) for x_sign, x in across for y_sign, y in down):
        between = between + sign * (term * beside) @ (term * apart).mT

    both, holders = (held * counts) @ held.mT, (held * counts).sum(2, keepdim=True)
    contents = (held.mT * counts).sum(2, keepdim=True).expand_as(both)
    columns = [nearer, nearer.mT, between, both, holders - both, holders.mT - both, contents]
    return torch.stack(columns, dim=3).relu().log1p()

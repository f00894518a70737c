"""How much a box draws the eye."""

from torch import Tensor

_FULL_SIDE = 0.3  # Of the image's side. A box of that size is a main subject, and a larger one no more so.
_LOSS_IN_CORNER = 0.5


def box_salience(boxes: Tensor, image_sizes: Tensor) -> Tensor:
    """From 0 for a speck to 1 for a large box in the middle.

    Args:
        boxes: [M, 4] as x1, y1, x2, y2.
        image_sizes: [M, 2] as width, height.
    """
    starts = boxes[:, :2] / image_sizes  # [M, 2], from 0 to 1
    ends = boxes[:, 2:] / image_sizes
    width, height = (ends - starts).relu().unbind(1)
    largeness = ((width * height).sqrt() / _FULL_SIDE).clamp(max=1)
    off_centre = (starts + ends - 1).square().mean(1).clamp(max=1)  # 1 in a corner
    return largeness * (1 - _LOSS_IN_CORNER * off_centre)

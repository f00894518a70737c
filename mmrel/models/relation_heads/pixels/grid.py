"""An image and its boxes on the pixel cue's grid of cells."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

CELL = 8  # In pixels.
NUM_TURNS = 8
_LEAST_CELLS = 2


class View(NamedTuple):
    """
    Attributes:
        image: [3, 8 H, 8 W].
        boxes: [M, 4], in cells.
    """

    image: Tensor
    boxes: Tensor

    @classmethod
    def of(cls, image: Tensor, boxes: Tensor, width_scale: int, height_scale: int) -> "View":
        """
        Args:
            boxes: as shares of the image's width and height.
            width_scale, height_scale: the pixels that the image's longer side would get along either axis.
        """
        _, height, width = image.shape
        longer_side = (height + width + abs(height - width)) // 2  # `max` would be fixed by tracing.
        columns = width * width_scale // (longer_side * CELL) + _LEAST_CELLS
        rows = height * height_scale // (longer_side * CELL) + _LEAST_CELLS
        x1, y1, x2, y2 = boxes.unbind(1)
        in_cells = torch.stack([x1 * columns, y1 * rows, x2 * columns, y2 * rows], dim=1)
        # Without antialiasing, a thin line in a large photo would fall between two samples.
        resized = F.interpolate(image[None], (rows * CELL, columns * CELL), mode="bilinear", antialias=True)
        return cls(resized[0], in_cells)

    def turned(self, turn: int) -> "View":
        """One of the square's eight symmetries. The bits of `turn` mirror x, mirror y, and swap the two."""
        image = self.image
        x1, y1, x2, y2 = self.boxes.unbind(1)
        rows, columns = image.shape[1] // CELL, image.shape[2] // CELL
        if turn & 1:
            image, x1, x2 = image.flip(2), columns - x2, columns - x1
        if turn & 2:
            image, y1, y2 = image.flip(1), rows - y2, rows - y1
        if turn & 4:
            image, x1, y1, x2, y2 = image.transpose(1, 2), y1, x1, y2, x2
        return View(image.contiguous(), torch.stack([x1, y1, x2, y2], dim=1))

    def cover(self, margin: float = 0.0) -> Tensor:
        """[H, W, M], how much of each cell lies in each box when that has grown by `margin` cells."""
        x1, y1, x2, y2 = self.boxes.unbind(1)
        rows = cell_cover(y1 - margin, y2 + margin, self.image.shape[1] // CELL)  # [M, H]
        columns = cell_cover(x1 - margin, x2 + margin, self.image.shape[2] // CELL)
        return rows.T.contiguous()[:, None] * columns.T.contiguous()


def cell_cover(starts: Tensor, ends: Tensor, num_cells: int) -> Tensor:
    """[M, num_cells]: how much of each cell along one axis lies between `starts` and `ends` [M]."""
    cells = torch.arange(num_cells, device=starts.device, dtype=starts.dtype)
    return (ends[:, None].minimum(cells + 1) - starts[:, None].maximum(cells)).relu()

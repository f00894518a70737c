"""Each box's most relevant neighbours, without ever holding all pairs."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from mmrel.ops.exporting import exporting
from mmrel.ops.overlap import pairwise_iou

_MIN_IOU = 0.2
_OTHER_CLASS = 0.3  # A region offers the same box for many classes, and those must not crowd out the true duplicates.
_BLOCK = 512  # Boxes that are compared with their surroundings at once.


@torch.no_grad()
def strongest_neighbours(boxes: Tensor, scores: Tensor, labels: Tensor, images: Tensor, count: int) -> Tensor:
    """Each box itself, then the others of its image by IoU² · √score. The box itself fills what is left.

    Args:
        boxes: [N, 4].
        scores, labels, images: [N].

    Returns:
        [N, count], rows of `boxes`.
    """
    all_rows = torch.arange(boxes.shape[0], device=boxes.device)
    strengths = scores.sqrt()

    def search(rows: Tensor, others: Tensor) -> Tensor:
        """The result for `rows` [R], looking only among `others` [O]."""
        iou = pairwise_iou(boxes[rows], boxes[others])  # [R, O]
        priority = torch.threshold_(iou, _MIN_IOU, 0).square_().mul_(strengths[others])
        same_class = labels[rows, None] == labels[others]
        priority *= torch.where(same_class, 1, _OTHER_CLASS)
        other_image = images[rows, None] != images[others]
        itself = rows[:, None] == others
        priority.masked_fill_(other_image | itself, 0)

        padding = (0, count)  # There may be fewer others than are asked for.
        best, columns = F.pad(priority, padding).topk(count - 1, dim=1)
        found = torch.where(best > 0, F.pad(others, padding)[columns], rows[:, None])
        return torch.cat([rows[:, None], found], dim=1)

    if exporting() or len(boxes) <= _BLOCK:
        return search(all_rows, all_rows)
    neighbours = all_rows.new_empty(len(boxes), count)
    for block, within_reach in _strips(boxes, images):
        neighbours[block] = search(block, within_reach)
    return neighbours


def _strips(boxes: Tensor, images: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Blocks of rows that lie side by side in one image, each with the rows that reach into the strip it spans."""
    lefts, rights = boxes[:, 0], boxes[:, 2]
    left_to_right = lefts.argsort()
    by_image = left_to_right[images[left_to_right].argsort(stable=True)]
    for rows in by_image.split(images.bincount().tolist()):
        if not len(rows):
            continue
        for block in rows.split(_BLOCK):
            reaches_in = (rights[rows] >= lefts[block].min()) & (lefts[rows] <= rights[block].max())
            yield block, rows[reaches_in]

"""Each box's most relevant neighbours, without ever holding all pairs."""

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
    """[N, count]: each box itself, then the others of its image by IoU² · √score. The box itself fills what is left."""
    rows = torch.arange(boxes.shape[0], device=boxes.device)
    strengths = scores.sqrt()

    def among(own: Tensor, others: Tensor) -> Tensor:
        iou = pairwise_iou(boxes[own], boxes[others])
        priority = torch.threshold_(iou, _MIN_IOU, 0).square_().mul_(strengths[others])
        priority *= torch.where(labels[own, None] == labels[others], 1, _OTHER_CLASS)
        priority.masked_fill_((images[own, None] != images[others]) | (own[:, None] == others), 0)
        best, places = F.pad(priority, (0, count)).topk(count - 1, dim=1)  # There may be fewer others than that.
        return torch.cat([own[:, None], torch.where(best > 0, F.pad(others, (0, count))[places], own[:, None])], dim=1)

    if exporting() or len(boxes) <= _BLOCK:
        return among(rows, rows)
    # Blocks of boxes that lie side by side in one image need only look at the strip that they span.
    order = boxes[:, 0].argsort()
    neighbours = rows.new_empty(len(rows), count)
    for image in order[images[order].argsort(stable=True)].split(images.bincount().tolist()):
        for own in image.split(_BLOCK) if len(image) else ():
            inside = (boxes[image, 2] >= boxes[own, 0].min()) & (boxes[image, 0] <= boxes[own, 2].max())
            neighbours[own] = among(own, image[inside])
    return neighbours

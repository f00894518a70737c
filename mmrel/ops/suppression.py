"""NMS and Soft-NMS within groups, such as the classes of each image."""

import torch
import torchvision
from torch import Tensor

from mmrel.errors import MMRelError
from mmrel.ops.exporting import exporting
from mmrel.ops.ranking import best_within
from mmrel.ops.soft_nms import soft_nms

_AT_ONCE = 1000  # Past so many boxes, a CPU loses more on comparing different groups than on a call for each.


def _apart(boxes: Tensor, groups: Tensor) -> Tensor:
    """Moved so that no two groups overlap. In float32, the 1,000th group would lose its fractions of a pixel."""
    corners = torch.cat([boxes.flatten(), boxes.new_zeros(1)])
    return boxes.double() + groups[:, None] * (corners.max() - corners.min() + 1).double()


@torch.no_grad()
def grouped_nms(boxes: Tensor, scores: Tensor, groups: Tensor, iou_threshold: float) -> Tensor:
    """The rows that survive, best first."""
    if not exporting() and boxes.device.type == "cpu" and len(boxes) > _AT_ONCE:
        parts = groups.argsort(stable=True).split(groups.unique(return_counts=True)[1].tolist())
        rows = torch.cat([part[torchvision.ops.nms(boxes[part], scores[part], iou_threshold)] for part in parts])
        return rows[scores[rows].argsort(descending=True, stable=True)]
    precision = torch.float32 if exporting() else torch.float64  # ONNX's NMS has no other.
    return torchvision.ops.nms(_apart(boxes, groups).to(precision), scores.to(precision), iou_threshold)


def best_survivors(
    boxes: Tensor, scores: Tensor, groups: Tensor, images: Tensor, iou_threshold: float, limit: int
) -> Tensor:
    """Each image's `limit` best rows after `grouped_nms`. Weak boxes suppress no strong ones, so they come last."""

    def among(rows: Tensor) -> Tensor:
        rows = rows[grouped_nms(boxes[rows], scores[rows], groups[rows], iou_threshold)]
        return rows[best_within(images[rows], scores[rows], limit)]

    if not exporting() and len(scores) > 8 * limit:
        found = among(best_within(images, scores, 4 * limit))
        if len(found) == limit * len(images.unique_consecutive()):
            return found
    return among(torch.arange(scores.shape[0], device=scores.device))


def suppress(boxes: Tensor, scores: Tensor, groups: Tensor, settings: dict, limit: int) -> tuple[Tensor, Tensor]:
    """The best `limit` rows and their scores. `settings` is an mmdet config's `nms`, with mmcv's defaults."""
    if settings.get("type") == "nms" and "iou_threshold" in settings:
        rows = grouped_nms(boxes, scores, groups, settings["iou_threshold"])[:limit]
        return rows, scores[rows]
    soft = dict(type=None, method="linear", iou_threshold=0.3, sigma=0.5, min_score=1e-3)
    if settings.get("type") != "soft_nms" or settings.keys() - soft.keys():
        raise MMRelError(f"{settings} is neither type='nms' with an iou_threshold, nor type='soft_nms' with its keys.")
    _, *options = (soft | settings).values()
    return soft_nms(_apart(boxes, groups), scores, *options, limit)  # type: ignore[call-arg, arg-type]

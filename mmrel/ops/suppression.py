"""NMS and Soft-NMS within groups, such as the classes of each image."""

from typing import Any

import torch
import torchvision
from torch import Tensor

from mmrel.errors import MMRelError
from mmrel.ops.exporting import exporting
from mmrel.ops.ranking import best_within
from mmrel.ops.soft_nms import soft_nms, soft_nms_in_graph

_AT_ONCE = 1000  # Past so many boxes, a CPU loses more on comparing different groups than on a call for each.
_SOFT_NMS_DEFAULTS: dict[str, Any] = dict(method="linear", iou_threshold=0.3, sigma=0.5, min_score=1e-3)  # mmcv's


def _moved_apart(boxes: Tensor, groups: Tensor) -> Tensor:
    """Boxes [N, 4], moved so that no two groups overlap.

    In float32, the 1,000th group would lose its fractions of a pixel. Not every device has float64 (Apple's lack it),
    so the result is on the CPU.
    """
    boxes = boxes.cpu()
    coordinates = torch.cat([boxes.flatten(), boxes.new_zeros(1)])  # With a 0, so that there is always one.
    extent = coordinates.max() - coordinates.min() + 1
    return boxes.double() + groups.cpu()[:, None] * extent.double()


@torch.no_grad()
def grouped_nms(boxes: Tensor, scores: Tensor, groups: Tensor, iou_threshold: float) -> Tensor:
    """The rows that survive, best first. It runs on the CPU, so every device gets the same.

    Args:
        boxes: [N, 4].
        scores, groups: [N].
    """
    if not exporting() and len(boxes) > _AT_ONCE:
        rows = _nms_group_by_group(boxes.cpu(), scores.cpu(), groups.cpu(), iou_threshold)
    else:
        precision = torch.float32 if exporting() else torch.float64  # ONNX's NMS has no other.
        moved = _moved_apart(boxes, groups)
        rows = torchvision.ops.nms(moved.to(precision), scores.cpu().to(precision), iou_threshold)
    return rows.to(boxes.device)


def _nms_group_by_group(boxes: Tensor, scores: Tensor, groups: Tensor, iou_threshold: float) -> Tensor:
    _, group_sizes = groups.unique(return_counts=True)
    survivors = []
    for members in groups.argsort(stable=True).split(group_sizes.tolist()):
        kept = torchvision.ops.nms(boxes[members], scores[members], iou_threshold)
        survivors.append(members[kept])
    rows = torch.cat(survivors)
    return rows[scores[rows].argsort(descending=True, stable=True)]


def best_survivors(
    boxes: Tensor, scores: Tensor, groups: Tensor, images: Tensor, iou_threshold: float, limit: int
) -> Tensor:
    """Each image's `limit` best rows after `grouped_nms`."""

    def best_among(rows: Tensor) -> Tensor:
        survivors = rows[grouped_nms(boxes[rows], scores[rows], groups[rows], iou_threshold)]
        return survivors[best_within(images[survivors], scores[survivors], limit)]

    # Weak boxes suppress no strong ones. So if the strongest fill every image's limit, the rest need no look.
    if not exporting() and len(scores) > 8 * limit:
        strongest = best_within(images, scores, 4 * limit)
        found = best_among(strongest)
        num_images = len(images.unique_consecutive())
        if len(found) == limit * num_images:
            return found
    return best_among(torch.arange(scores.shape[0], device=scores.device))


def suppress(boxes: Tensor, scores: Tensor, groups: Tensor, settings: dict | None, limit: int) -> tuple[Tensor, Tensor]:
    """The best `limit` rows and their scores. `settings` is an mmdet config's `nms`, with mmcv's defaults."""
    if settings is None:  # As a DETR's config has it.
        rows = scores.argsort(descending=True, stable=True)[:limit]
        return rows, scores[rows]
    options = dict(settings)
    kind = options.pop("type", None)
    if kind == "nms" and "iou_threshold" in options:
        rows = grouped_nms(boxes, scores, groups, options["iou_threshold"])[:limit]
        return rows, scores[rows]
    if kind == "soft_nms" and options.keys() <= _SOFT_NMS_DEFAULTS.keys():
        run = soft_nms_in_graph if exporting() else soft_nms
        rows, lowered = run(_moved_apart(boxes, groups), scores, limit=limit, **(_SOFT_NMS_DEFAULTS | options))
        return rows.to(boxes.device), lowered
    raise MMRelError(f"{settings} is neither type='nms' with an iou_threshold, nor type='soft_nms' with its keys.")

"""Which candidates learned NMS should keep."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from mmrel.models.post_processors.class_lists import ClassLists
from mmrel.ops.duplicate_targets import best_candidate_targets
from mmrel.structures import Detections

_IGNORED_COVER = 0.5  # A candidate with more of its area in an ignored region counts as part of it.


class Targets(NamedTuple):
    """For L lists of K candidates, at T thresholds.

    Attributes:
        positive: [L, K, T], the first of each object's candidates.
        counted: [L, K], False for padding and for what lies in ignored regions.
        objects: [L, K, 4], the box of the candidate's class that it overlaps most.
        overlaps: [L, K, G], its IoU with each object of its class.
    """

    positive: Tensor
    counted: Tensor
    objects: Tensor
    overlaps: Tensor


@torch.no_grad()
def list_targets(
    candidates: Detections, lists: ClassLists, samples: SampleList, thresholds: Sequence[float]
) -> Targets:
    def per_list(values: list[Tensor]) -> Tensor:  # Padding is boxes without area, which overlap nothing.
        return pad_sequence(values, batch_first=True)[lists.images]

    boxes = candidates.boxes[lists.rows]
    objects = F.pad(per_list([sample.gt_instances.bboxes for sample in samples]), (0, 0, 0, 1))  # Never none at all.
    labels = F.pad(per_list([sample.gt_instances.labels for sample in samples]), (0, 1))
    same_class = candidates.labels[lists.rows, None] == labels[:, None]
    overlaps = bbox_overlaps(boxes, objects) * (same_class & lists.valid[..., None])
    regions = [s.ignored_instances.bboxes if "ignored_instances" in s else boxes.new_zeros(0, 4) for s in samples]
    ignored = (bbox_overlaps(boxes, per_list(regions), mode="iof") > _IGNORED_COVER).any(2)
    best, owners = overlaps.max(2)
    return Targets(
        best_candidate_targets(overlaps, boxes.new_tensor(thresholds)),
        lists.valid & ((best > min(thresholds)) | ~ignored),
        objects.gather(1, owners[..., None].expand(-1, -1, 4)),
        overlaps,
    )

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
    """Match the candidates in `lists` with the objects of their images."""

    def for_each_list(per_image: list[Tensor]) -> Tensor:  # Padding is boxes without area, which overlap nothing.
        return pad_sequence(per_image, batch_first=True)[lists.images]

    boxes = candidates.boxes[lists.rows]  # [L, K, 4]
    objects = for_each_list([sample.gt_instances.bboxes for sample in samples])
    object_labels = for_each_list([sample.gt_instances.labels for sample in samples])
    objects = F.pad(objects, (0, 0, 0, 1))  # [L, G, 4], with one more so that G is never 0.
    object_labels = F.pad(object_labels, (0, 1))

    same_class = candidates.labels[lists.rows, None] == object_labels[:, None]  # [L, K, G]
    overlaps = bbox_overlaps(boxes, objects) * (same_class & lists.valid[..., None])
    best_overlaps, owners = overlaps.max(dim=2)  # [L, K]

    no_regions = boxes.new_zeros(0, 4)
    ignored_regions = for_each_list(
        [sample.ignored_instances.bboxes if "ignored_instances" in sample else no_regions for sample in samples]
    )
    is_ignored = (bbox_overlaps(boxes, ignored_regions, mode="iof") > _IGNORED_COVER).any(dim=2)
    finds_an_object = best_overlaps > min(thresholds)
    return Targets(
        positive=best_candidate_targets(overlaps, boxes.new_tensor(thresholds)),
        counted=lists.valid & (finds_an_object | ~is_ignored),
        objects=objects.gather(1, owners[..., None].expand(-1, -1, 4)),
        overlaps=overlaps,
    )

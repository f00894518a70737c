"""A RoI head whose scores say how well a box fits, since mAP rewards ranking tight boxes first."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample, SampleList
from mmdet.structures.bbox import bbox2roi, bbox_overlaps
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional as F

from mmrel.models.precision import without_autocast
from mmrel.models.roi_heads import RelationRoIHead
from mmrel.models.roi_heads.jitter import jittered
from mmrel.models.vit_rcnn.class_means import pool_centres
from mmrel.models.vit_rcnn.two_part_head import TOKEN_STRIDE

_JITTER = 0.08  # The standard deviation of a side's shift, in units of the box's size.
_NAMED_IOU, _MOVED_IOU = 0.4, 0.45  # From these overlaps a box learns its object's class, and to move onto it.
_NO_FIT, _FULL_FIT = 0.3, 0.9  # Between these GIoUs of the moved box, its class's target rises from 0 to 1.
_IGNORED_COVER = 0.5
_BOX_WEIGHT = 4.0


@MODELS.register_module()
class QualityRoIHead(RelationRoIHead):
    """Learns from all proposals and from `train_cfg.num_jittered` shaken copies of the objects, with soft targets.

    At test time, a box's chance of being an object is the geometric mean of its own and its proposal's. So are its
    classes' chances, of its own and those that `class_means` gives.

    Args:
        class_means: a `ClassMeans` on the neck's last map.
        second_look: at test time, the boxes that the head has moved go through it once more.
    """

    def __init__(self, class_means: dict | None = None, second_look: bool = False, **head: Any) -> None:
        super().__init__(**head)
        self.second_look = second_look
        self.class_means: Any = None
        if class_means:
            self.class_means = MODELS.build(class_means, default_args=dict(num_classes=self.bbox_head.num_classes))

    def init_assigner_sampler(self) -> None:
        """It needs neither."""

    def predict_outputs(
        self, x: Sequence[Tensor], rois: Tensor, proposals: list[InstanceData], num_keys: list[int] | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        are_proposed = "scores" in proposals[0]  # Otherwise the boxes were given.
        if self.second_look and are_proposed:
            deltas = self._bbox_forward(x, rois, num_keys)["bbox_pred"]
            rois = torch.cat([rois[:, :1], self.bbox_head.bbox_coder.decode(rois[:, 1:], deltas)], dim=1)
        rois, logits, deltas = super().predict_outputs(x, rois, proposals, num_keys)

        chance = 1 - logits.softmax(1)[:, -1:]  # [R, 1]
        if are_proposed:
            chance = (chance * torch.cat([one.scores for one in proposals])[:, None]).sqrt()
        class_logits = logits[:, :-1]
        if self.class_means is not None:
            with without_autocast(rois.device):
                class_logits = (class_logits + self.class_means(pool_centres(x[-1], rois, TOKEN_STRIDE))) / 2
        return rois, torch.cat([chance * class_logits.softmax(1), 1 - chance], dim=1).log(), deltas

    def loss(self, x: Sequence[Tensor], rpn_results_list: list[InstanceData], batch_data_samples: SampleList) -> dict:
        if self.class_means is not None:
            self._learn_class_means(x[-1], batch_data_samples)
        proposals = [result.bboxes.detach() for result in rpn_results_list]
        boxes = [
            torch.cat([own, _jittered(sample.gt_instances.bboxes, self.train_cfg.num_jittered)])
            for own, sample in zip(proposals, batch_data_samples)
        ]
        outputs = self._bbox_forward(x, bbox2roi(boxes), num_keys=[len(own) for own in proposals])
        matches = [_matched(own, sample) for own, sample in zip(boxes, batch_data_samples)]
        objects, labels, overlaps, is_counted = map(torch.cat, zip(*matches))

        moved = self.bbox_head.bbox_coder.decode(torch.cat(boxes), outputs["bbox_pred"])
        fit = bbox_overlaps(moved, objects, mode="giou", is_aligned=True)  # [R]
        learns_box = overlaps >= _MOVED_IOU
        target = ((fit.detach() - _NO_FIT) / (_FULL_FIT - _NO_FIT)).clamp(0, 1) * (overlaps >= _NAMED_IOU)
        log_probs = outputs["cls_score"].log_softmax(1)
        class_losses = -target * log_probs.gather(1, labels[:, None])[:, 0] - (1 - target) * log_probs[:, -1]
        return dict(
            loss_cls=(class_losses * is_counted).sum() / is_counted.sum().clamp(min=1),
            loss_bbox=_BOX_WEIGHT * ((1 - fit) * learns_box).sum() / learns_box.sum().clamp(min=1),
        )

    def _learn_class_means(self, token_map: Tensor, samples: SampleList) -> None:
        objects = bbox2roi([sample.gt_instances.bboxes for sample in samples])
        labels = torch.cat([sample.gt_instances.labels for sample in samples])
        with without_autocast(objects.device):
            self.class_means.learn(pool_centres(token_map, objects, TOKEN_STRIDE), labels)


def _jittered(objects: Tensor, count: int) -> Tensor:
    """[count, 4]. They teach from the first step, when no proposal is near an object yet."""
    if not len(objects):
        return objects
    chosen = objects[torch.randint(len(objects), (count,), device=objects.device)]
    return jittered(chosen, _JITTER)


def _matched(boxes: Tensor, sample: DetDataSample) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For `boxes` [N, 4]: the box and label of the object that each overlaps most, that IoU, and whether it counts."""
    truth = sample.gt_instances
    objects = F.pad(truth.bboxes, (0, 0, 0, 1))  # One more, without area, so that there is never none.
    overlaps, owners = bbox_overlaps(boxes, objects).max(1)
    regions = sample.ignored_instances.bboxes if "ignored_instances" in sample else boxes[:0]
    is_ignored = (bbox_overlaps(boxes, regions, mode="iof") > _IGNORED_COVER).any(1)
    return objects[owners], F.pad(truth.labels, (0, 1))[owners], overlaps, (overlaps >= _NAMED_IOU) | ~is_ignored

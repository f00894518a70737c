"""The detection head of Relation Networks."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from mmdet.models import StandardRoIHead
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample, SampleList
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmrel.errors import MMRelError
from mmrel.models.roi_heads.box_stage import BoxStep, box_step, build_neck, related_forward
from mmrel.models.roi_heads.selection import Selection
from mmrel.structures import Detections


@MODELS.register_module()
class RelationRoIHead(StandardRoIHead):
    """A RoI head whose proposals attend to each other.

    Args:
        neck: a `RelationNeck`. Without one this is a plain head that can still train learned NMS jointly.
        standard: `StandardRoIHead`'s arguments. The box head must consist of shared fully connected layers.

    Attributes:
        leaves_candidates: whether `loss` leaves each sample its `candidates`, with gradients, for learned NMS.
    """

    def __init__(self, neck: dict | None = None, **standard: Any) -> None:
        super().__init__(**standard)
        if self.with_shared_head:
            raise MMRelError("RelationRoIHead cannot follow a `shared_head`.")
        self.neck, self.leaves_candidates = build_neck(neck, self.bbox_head), False

    def init_assigner_sampler(self) -> None:
        self.select: Any = Selection(self.train_cfg) if self.train_cfg else None

    def _bbox_forward(self, x: Sequence[Tensor], rois: Tensor, num_keys: list[int] | None = None) -> dict:
        return related_forward(self.bbox_roi_extractor, self.bbox_head, self.neck, x, rois, num_keys)

    def loss(self, x: Sequence[Tensor], rpn_results_list: list[InstanceData], batch_data_samples: SampleList) -> dict:
        proposals = [result.bboxes for result in rpn_results_list]
        step = box_step(partial(self._bbox_forward, x), self.bbox_head, self.select, proposals, batch_data_samples)
        if self.leaves_candidates:
            for sample, rows in zip(batch_data_samples, step.proposed):
                sample.candidates = self._candidates(step, rows, sample)
        if not self.with_mask:
            return step.losses
        truths = [sample.gt_instances for sample in batch_data_samples]
        return (
            step.losses | self.mask_loss(x, step.samplings, step.outputs["bbox_feats"][step.rows], truths)["loss_mask"]
        )

    def _candidates(self, step: BoxStep, rows: slice, sample: DetDataSample) -> Detections:
        scores, deltas, feats = (step.outputs[name][rows] for name in ("cls_score", "bbox_pred", "head_feats"))
        (result,) = self.bbox_head.predict_by_feat((step.rois[rows],), (scores,), (deltas.detach(),), [sample.metainfo])
        boxes, images = result.bboxes.unflatten(1, (-1, 4)), scores.new_zeros(len(scores), dtype=torch.long)
        return Detections.from_regions(boxes, result.scores, images, feats, min_score=0)


@MODELS.register_module()
class GlobalFeatureRoIHead(RelationRoIHead):
    """The paper's control for context: the image's mean feature is joined to each box's before the output layers.

    Args:
        map_channels: of the detector's last map, which is the one averaged.
    """

    def __init__(self, map_channels: int, **head: Any) -> None:
        super().__init__(**head)
        self.widths = self.bbox_head.fc_cls.out_features, self.bbox_head.fc_reg.out_features
        self.scene = nn.Linear(map_channels, sum(self.widths), bias=False)  # The output layers' further columns.
        nn.init.zeros_(self.scene.weight)

    def _bbox_forward(self, x: Sequence[Tensor], rois: Tensor, num_keys: list[int] | None = None) -> dict:
        outputs = super()._bbox_forward(x, rois, num_keys)
        scores, deltas = self.scene(x[-1].mean((2, 3)))[rois[:, 0].long()].split(self.widths, dim=1)
        return outputs | dict(cls_score=outputs["cls_score"] + scores, bbox_pred=outputs["bbox_pred"] + deltas)

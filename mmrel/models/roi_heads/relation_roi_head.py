"""The detection head of Relation Networks."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from mmdet.models import StandardRoIHead
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample, SampleList
from mmdet.structures.bbox import bbox2roi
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
    """

    def __init__(self, neck: dict | None = None, **standard: Any) -> None:
        super().__init__(**standard)
        if self.with_shared_head:
            raise MMRelError("RelationRoIHead cannot follow a `shared_head`.")
        self.neck = build_neck(neck, self.bbox_head)

    def init_assigner_sampler(self) -> None:
        self.select: Any = Selection(self.train_cfg) if self.train_cfg else None

    def _bbox_forward(self, x: Sequence[Tensor], rois: Tensor, num_keys: list[int] | None = None) -> dict:
        return related_forward(self.bbox_roi_extractor, self.bbox_head, self.neck, x, rois, num_keys)

    def predict_bbox(
        self,
        x: Sequence[Tensor],
        batch_img_metas: list[dict],
        rpn_results_list: list[InstanceData],
        rcnn_test_cfg: dict | None,
        rescale: bool = False,
        num_keys: list[int] | None = None,
    ) -> list[InstanceData]:
        """With `num_keys`, an image's boxes attend only to that many of its first ones."""
        counts = [len(result) for result in rpn_results_list]
        if not sum(counts):
            return super().predict_bbox(x, batch_img_metas, rpn_results_list, rcnn_test_cfg, rescale)
        rois = bbox2roi([result.bboxes for result in rpn_results_list])
        rois, logits, deltas = self.predict_outputs(x, rois, rpn_results_list, num_keys)
        return self.bbox_head.predict_by_feat(
            rois.split(counts), logits.split(counts), deltas.split(counts), batch_img_metas, rcnn_test_cfg, rescale
        )

    def predict_outputs(
        self, x: Sequence[Tensor], rois: Tensor, proposals: list[InstanceData], num_keys: list[int] | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For the `proposals`' `rois` [R, 5]: the RoIs that the deltas start from, logits [R, C + 1], and deltas."""
        outputs = self._bbox_forward(x, rois, num_keys)
        return rois, outputs["cls_score"], outputs["bbox_pred"]

    def loss(self, x: Sequence[Tensor], rpn_results_list: list[InstanceData], batch_data_samples: SampleList) -> dict:
        return self._train_step(x, rpn_results_list, batch_data_samples).losses

    def loss_and_candidates(
        self, x: Sequence[Tensor], rpn_results_list: list[InstanceData], samples: SampleList
    ) -> tuple[dict, Detections]:
        """Also what the proposals became, with gradients, for learned NMS to train on."""
        step = self._train_step(x, rpn_results_list, samples)
        per_image = [self._candidates(step, rows, sample) for rows, sample in zip(step.proposed, samples)]
        return step.losses, Detections.batch(per_image)

    def _train_step(self, x: Sequence[Tensor], rpn_results_list: list[InstanceData], samples: SampleList) -> BoxStep:
        proposals = [result.bboxes for result in rpn_results_list]
        step = box_step(partial(self._bbox_forward, x), self.bbox_head, self.select, proposals, samples)
        if self.with_mask:
            truths = [sample.gt_instances for sample in samples]
            pooled = step.outputs["bbox_feats"][step.rows]
            step.losses |= self.mask_loss(x, step.samplings, pooled, truths)["loss_mask"]
        return step

    def _candidates(self, step: BoxStep, rows: slice, sample: DetDataSample) -> Detections:
        logits = step.outputs["cls_score"][rows]
        deltas = step.outputs["bbox_pred"][rows].detach()
        (result,) = self.bbox_head.predict_by_feat([step.rois[rows]], [logits], [deltas], [sample.metainfo])
        boxes = result.bboxes.unflatten(1, (-1, 4))  # [N, 1 or C, 4]
        images = logits.new_zeros(len(logits), dtype=torch.long)
        return Detections.from_regions(boxes, result.scores, images, step.outputs["head_feats"][rows], min_score=0)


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
        per_image = self.scene(x[-1].mean((2, 3)))  # [B, classes + box terms]
        scores, deltas = per_image[rois[:, 0].long()].split(self.widths, dim=1)
        return outputs | dict(cls_score=outputs["cls_score"] + scores, bbox_pred=outputs["bbox_pred"] + deltas)

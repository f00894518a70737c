"""Cascade R-CNN with a relation neck in each stage."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from mmdet.models import CascadeRoIHead
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmrel.models.roi_heads.box_stage import BoxStep, box_step, build_neck, related_forward
from mmrel.models.roi_heads.selection import Selection


@MODELS.register_module()
class RelationCascadeRoIHead(CascadeRoIHead):
    """Every stage refines all proposals, not only the sampled ones, so that it has the keys it has at test time.

    Args:
        neck: a `RelationNeck`, of which each stage gets its own.
        cascade: `CascadeRoIHead`'s arguments.
    """

    def __init__(self, neck: dict | None = None, **cascade: Any) -> None:
        super().__init__(**cascade)
        self.neck = nn.ModuleList(build_neck(neck, head) for head in self.bbox_head) if neck else None

    def init_assigner_sampler(self) -> None:
        self.select = [Selection(cfg) for cfg in self.train_cfg or ()]

    def _bbox_forward(self, stage: int, x: Sequence[Tensor], rois: Tensor, num_keys: list[int] | None = None) -> dict:
        extractor = self.bbox_roi_extractor[stage]
        neck = None if self.neck is None else self.neck[stage]
        return related_forward(extractor, self.bbox_head[stage], neck, x, rois, num_keys)

    def loss(self, x: Sequence[Tensor], rpn_results_list: list[InstanceData], batch_data_samples: SampleList) -> dict:
        proposals = [result.bboxes for result in rpn_results_list]
        losses: dict[str, Tensor] = {}
        truths = [sample.gt_instances for sample in batch_data_samples]
        for stage, (head, weight) in enumerate(zip(self.bbox_head, self.stage_loss_weights)):
            forward = partial(self._bbox_forward, stage, x)
            step = box_step(forward, head, self.select[stage], proposals, batch_data_samples)
            if self.with_mask:
                step.losses |= self.mask_loss(stage, x, step.samplings, truths)["loss_mask"]
            for name, value in step.losses.items():  # One of them is the accuracy.
                losses[f"s{stage}.{name}"] = value * weight if "loss" in name else value
            proposals = _refined(head, step, batch_data_samples)
        return losses


@torch.no_grad()
def _refined(head: Any, step: BoxStep, samples: SampleList) -> list[Tensor]:
    scores, deltas = step.outputs["cls_score"], step.outputs["bbox_pred"]
    labels = scores[:, : head.num_classes].argmax(1)
    return [
        head.regress_by_class(step.rois[rows, 1:], labels[rows], deltas[rows], sample.metainfo)
        for rows, sample in zip(step.proposed, samples)
    ]

"""Chooses the boxes that a box head learns from, after it has seen them all."""

from typing import Any

import torch
from mmdet.models.task_modules import SamplingResult
from mmdet.registry import TASK_UTILS
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor

from mmrel.errors import MMRelError


class Selection:
    """The `train_cfg.num_hard` boxes with the largest loss, or without that key what `train_cfg.sampler` picks."""

    def __init__(self, train_cfg: ConfigDict) -> None:
        self.train_cfg = train_cfg
        self.assigner = TASK_UTILS.build(train_cfg.assigner)
        self.sampler: Any = None
        if not train_cfg.get("num_hard"):
            if not train_cfg.get("sampler") or "OHEM" in train_cfg.sampler.type:
                raise MMRelError("A relation RoI head mines hard boxes itself. Set train_cfg.rcnn.num_hard.")
            self.sampler = TASK_UTILS.build(dict(train_cfg.sampler, add_gt_as_proposals=False))  # They are there.

    @torch.no_grad()
    def __call__(
        self, head: Any, truth: InstanceData, ignored: InstanceData | None, rois: Tensor, scores: Tensor, deltas: Tensor
    ) -> SamplingResult:
        """For one image."""
        priors = InstanceData(priors=rois[:, 1:])
        assigned = self.assigner.assign(priors, truth, ignored)
        if self.sampler is not None:
            return self.sampler.sample(assigned, priors, truth)

        def sampling(rows: Tensor) -> SamplingResult:
            owners = assigned.gt_inds[rows]
            no_flags = torch.zeros(len(rois), dtype=torch.uint8, device=rois.device)
            return SamplingResult(rows[owners > 0], rows[owners == 0], rois[:, 1:], truth.bboxes, assigned, no_flags)

        everything = sampling(torch.arange(len(rois), device=rois.device))
        rows = torch.cat([everything.pos_inds, everything.neg_inds])
        if len(rows) <= self.train_cfg.num_hard:
            return everything
        losses = head.loss_and_target(
            scores[rows], deltas[rows], rois[rows], [everything], self.train_cfg, reduction_override="none"
        )["loss_bbox"]
        hardness = losses["loss_cls"].view(len(rows), -1).sum(1)
        positives = len(everything.pos_inds)  # They come first, and only they have a box loss.
        if positives:
            hardness[:positives] += losses["loss_bbox"].view(positives, -1).sum(1)
        return sampling(rows[hardness.topk(self.train_cfg.num_hard).indices])

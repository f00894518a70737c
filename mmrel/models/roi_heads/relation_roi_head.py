"""The detection head of Relation Networks."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models import StandardRoIHead
from mmdet.models.task_modules import AssignResult, SamplingResult
from mmdet.models.utils import unpack_gt_instances
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox2roi
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mmrel.errors import MMRelError
from mmrel.ops.box_pairs import BoxPairs
from mmrel.ops.linear import linear
from mmrel.structures import Detections


@MODELS.register_module()
class RelationRoIHead(StandardRoIHead):
    """A RoI head whose proposals attend to each other.

    Sampling first would change what each proposal attends to. So all of them go through the head, and the
    `train_cfg.num_hard` with the largest loss are learned from. Ground-truth boxes are added as queries, never as
    keys: as keys they would give the answer away.

    Args:
        neck: a `RelationNeck`. Without one this is a plain head that can still train learned NMS jointly.
        standard: `StandardRoIHead`'s arguments. The box head must consist of shared fully connected layers.
    """

    def __init__(self, neck: dict | None = None, **standard: Any) -> None:
        super().__init__(**standard)
        head = self.bbox_head
        layers = len(getattr(head, "shared_fcs", ()))
        if not layers or any([*head.shared_convs, *head.cls_fcs, *head.reg_fcs]) or self.with_shared_head:
            raise MMRelError("RelationRoIHead needs a box head of shared FC layers alone, such as Shared2FCBBoxHead.")
        self.neck = MODELS.build(neck, default_args=dict(in_channels=head.fc_out_channels)) if neck else None
        if self.neck is not None and len(self.neck.stages) != layers:
            raise MMRelError(f"The relation neck needs one entry in `depths` for each of the head's {layers} layers.")

    def init_assigner_sampler(self) -> None:
        self.bbox_assigner: Any = TASK_UTILS.build(self.train_cfg.assigner) if self.train_cfg else None

    def _bbox_forward(self, x: Sequence[Tensor], rois: Tensor, num_keys: list[int] | None = None) -> dict:
        """`rois` [R, 5] are sorted by image. The first `num_keys` of each image are the keys, by default all."""
        pooled = self.bbox_roi_extractor(x[: self.bbox_roi_extractor.num_inputs], rois)
        counts = rois[:, 0].long().bincount(minlength=len(x[0])).tolist()
        pairs = _box_pairs(rois[:, 1:], counts, num_keys or counts)
        feats = pooled.flatten(1)
        for stage, layer in enumerate(self.bbox_head.shared_fcs):
            feats = linear(feats, layer.weight, layer.bias)
            if self.neck is not None:
                by_image = self.neck(pad_sequence(list(feats.split(counts)), batch_first=True), pairs, stage)
                feats = torch.cat([rows[:count] for rows, count in zip(by_image, counts)])
            feats = feats.relu()
        scores, deltas = self.bbox_head.fc_cls(feats), self.bbox_head.fc_reg(feats)
        return dict(cls_score=scores, bbox_pred=deltas, bbox_feats=pooled, head_feats=feats)

    def loss(self, x: Sequence[Tensor], rpn_results_list: list[InstanceData], batch_data_samples: SampleList) -> dict:
        """mmdet's losses. Each sample is also left its `candidates`, with gradients, for learned NMS."""
        truths, ignored, _ = unpack_gt_instances(batch_data_samples)
        boxes = [torch.cat([proposals.bboxes, truth.bboxes]) for proposals, truth in zip(rpn_results_list, truths)]
        num_proposals = [len(proposals) for proposals in rpn_results_list]
        rois = bbox2roi(boxes)
        outputs = self._bbox_forward(x, rois, num_proposals)
        scores, deltas = outputs["cls_score"], outputs["bbox_pred"]

        samplings, mined, start = [], [], 0
        for i, sample in enumerate(batch_data_samples):
            own, proposed = slice(start, start + len(boxes[i])), slice(start, start + num_proposals[i])
            assigned = self.bbox_assigner.assign(InstanceData(priors=boxes[i]), truths[i], ignored[i])
            samplings.append(self._mine(assigned, truths[i], rois[own], scores[own], deltas[own]))
            mined.append(start + torch.cat([samplings[-1].pos_inds, samplings[-1].neg_inds]))
            sample.candidates = self._candidates(rois[proposed], {k: v[proposed] for k, v in outputs.items()}, sample)
            start = own.stop

        rows = torch.cat(mined)
        losses = self.bbox_head.loss_and_target(scores[rows], deltas[rows], rois[rows], samplings, self.train_cfg)
        if self.with_mask:
            masks = self.mask_loss(x, samplings, outputs["bbox_feats"][rows], truths)
            return losses["loss_bbox"] | masks["loss_mask"]
        return losses["loss_bbox"]

    @torch.no_grad()
    def _mine(
        self, assigned: AssignResult, truth: InstanceData, rois: Tensor, scores: Tensor, deltas: Tensor
    ) -> SamplingResult:
        """The hardest boxes of one image."""

        def sampling(rows: Tensor) -> SamplingResult:
            owners = assigned.gt_inds[rows]
            no_flags = torch.zeros(len(rois), dtype=torch.uint8, device=rois.device)
            return SamplingResult(rows[owners > 0], rows[owners == 0], rois[:, 1:], truth.bboxes, assigned, no_flags)

        everything = sampling(torch.arange(len(rois), device=rois.device))
        rows = torch.cat([everything.pos_inds, everything.neg_inds])
        if len(rows) <= self.train_cfg.num_hard:
            return everything
        losses = self.bbox_head.loss_and_target(
            scores[rows], deltas[rows], rois[rows], [everything], self.train_cfg, reduction_override="none"
        )["loss_bbox"]
        hardness = losses["loss_cls"].view(len(rows), -1).sum(1)
        if positives := len(everything.pos_inds):
            hardness[:positives] += losses["loss_bbox"].view(positives, -1).sum(1)
        return sampling(rows[hardness.topk(self.train_cfg.num_hard).indices])

    def _candidates(self, rois: Tensor, outputs: dict[str, Tensor], sample: Any) -> Detections:
        (result,) = self.bbox_head.predict_by_feat(
            (rois,), (outputs["cls_score"],), (outputs["bbox_pred"].detach(),), [sample.metainfo]
        )
        boxes, images = result.bboxes.unflatten(1, (-1, 4)), torch.zeros_like(rois[:, 0], dtype=torch.long)
        return Detections.from_regions(boxes, result.scores, images, outputs["head_feats"], min_score=0)


def _box_pairs(boxes: Tensor, counts: list[int], num_keys: list[int]) -> BoxPairs:
    """Each image's boxes against the first `num_keys` of them, padded to one length."""
    queries = pad_sequence(list(boxes.split(counts)), batch_first=True)
    if min(num_keys) == max(num_keys):
        return BoxPairs(queries, queries[:, : num_keys[0]])
    mask = torch.arange(max(num_keys), device=boxes.device) < boxes.new_tensor(num_keys)[:, None]
    return BoxPairs(queries, queries[:, : max(num_keys)], mask)

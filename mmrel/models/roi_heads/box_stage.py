"""One box head with its relation neck: the forward pass and the loss, for plain and cascaded RoI heads alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from mmdet.models.task_modules import SamplingResult
from mmdet.models.utils import unpack_gt_instances
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox2roi
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mmrel.errors import MMRelError
from mmrel.models.roi_heads.selection import Selection
from mmrel.ops.box_pairs import BoxPairs
from mmrel.ops.linear import linear


def build_neck(neck: dict | None, head: Any) -> Any:
    """The neck for the box head `head`, which must consist of shared fully connected layers."""
    layers = len(getattr(head, "shared_fcs", ()))
    if not layers or any([*head.shared_convs, *head.cls_fcs, *head.reg_fcs]):
        raise MMRelError("A relation RoI head needs a box head of shared FC layers alone, such as Shared2FCBBoxHead.")
    built = MODELS.build(neck, default_args=dict(in_channels=head.fc_out_channels)) if neck else None
    if built is not None and len(built.stages) != layers:
        raise MMRelError(f"The relation neck needs one entry in `depths` for each of the head's {layers} layers.")
    return built


def related_forward(
    extractor: Any, head: Any, neck: Any, x: Sequence[Tensor], rois: Tensor, num_keys: list[int] | None
) -> dict[str, Tensor]:
    """`rois` [R, 5] are sorted by image. The first `num_keys` of each image are the keys, by default all."""
    pooled = extractor(x[: extractor.num_inputs], rois)
    counts = rois[:, 0].long().bincount(minlength=len(x[0])).tolist()
    pairs = _box_pairs(rois[:, 1:], counts, num_keys or counts)
    feats = pooled.flatten(1)
    for stage, layer in enumerate(head.shared_fcs):
        feats = linear(feats, layer.weight, layer.bias)
        if neck is not None:
            by_image = neck(pad_sequence(list(feats.split(counts)), batch_first=True), pairs, stage)
            feats = torch.cat([rows[:count] for rows, count in zip(by_image, counts)])
        feats = feats.relu()
    return dict(cls_score=head.fc_cls(feats), bbox_pred=head.fc_reg(feats), bbox_feats=pooled, head_feats=feats)


def _box_pairs(boxes: Tensor, counts: list[int], num_keys: list[int]) -> BoxPairs:
    """Each image's boxes against the first `num_keys` of them, padded to one length."""
    queries = pad_sequence(list(boxes.split(counts)), batch_first=True)
    if min(num_keys) == max(num_keys):
        return BoxPairs(queries, queries[:, : num_keys[0]])
    mask = torch.arange(max(num_keys), device=boxes.device) < boxes.new_tensor(num_keys)[:, None]
    return BoxPairs(queries, queries[:, : max(num_keys)], mask)


@dataclass
class BoxStep:
    """A training step of one box head.

    Attributes:
        rois, outputs: of all boxes, ground truth included.
        proposed: for each image, the rows of its proposals.
        samplings, rows: the boxes that were learned from, by image and as rows.
    """

    losses: dict[str, Tensor]
    rois: Tensor
    outputs: dict[str, Tensor]
    proposed: list[slice]
    samplings: list[SamplingResult]
    rows: Tensor


def box_step(forward: Callable, head: Any, select: Selection, proposals: list[Tensor], samples: SampleList) -> BoxStep:
    """Sampling first would change what each proposal attends to, so all go through `forward(rois, num_keys)`.

    Ground-truth boxes are added as queries, never as keys: as keys they would give the answer away.
    """
    truths, ignored, _ = unpack_gt_instances(samples)
    boxes = [torch.cat([own, truth.bboxes]) for own, truth in zip(proposals, truths)]
    rois = bbox2roi(boxes)
    outputs = forward(rois, [len(own) for own in proposals])
    scores, deltas = outputs["cls_score"], outputs["bbox_pred"]

    samplings, chosen, proposed, start = [], [], [], 0
    for i, truth in enumerate(truths):
        own = slice(start, start + len(boxes[i]))
        samplings.append(select(head, truth, ignored[i], rois[own], scores[own], deltas[own]))
        chosen.append(start + torch.cat([samplings[-1].pos_inds, samplings[-1].neg_inds]))
        proposed.append(slice(start, start + len(proposals[i])))
        start = own.stop
    rows = torch.cat(chosen)
    losses = head.loss_and_target(scores[rows], deltas[rows], rois[rows], samplings, select.train_cfg)["loss_bbox"]
    return BoxStep(losses, rois, outputs, proposed, samplings, rows)

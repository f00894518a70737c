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
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from mmrel.errors import MMRelError
from mmrel.models.roi_heads.selection import Selection
from mmrel.models.substitution import InputRecorder, StandIn, substituted
from mmrel.ops.box_pairs import BoxPairs
from mmrel.ops.exporting import exporting
from mmrel.ops.linear import linear


def build_neck(neck: dict | None, head: Any) -> Any:
    """The neck for the box head `head`, which must consist of shared fully connected layers."""
    num_layers = len(getattr(head, "shared_fcs", ()))
    if not num_layers or any([*head.shared_convs, *head.cls_fcs, *head.reg_fcs]):
        raise MMRelError("A relation RoI head needs a box head of shared FC layers alone, such as Shared2FCBBoxHead.")
    if not neck:
        return None
    built = MODELS.build(neck, default_args=dict(in_channels=head.fc_out_channels))
    if len(built.stages) != num_layers:
        raise MMRelError(f"The relation neck needs one entry in `depths` for each of the head's {num_layers} layers.")
    return built


def related_forward(
    extractor: Any, head: Any, neck: Any, x: Sequence[Tensor], rois: Tensor, num_keys: list[int] | None
) -> dict[str, Tensor]:
    """The box head's own `forward`, with the neck after each of its shared layers.

    Args:
        rois: [R, 5] as image index and box, sorted by image.
        num_keys: for each image, how many of its first boxes the others attend to. By default all.

    Returns:
        What mmdet's `_bbox_forward` does, and as `head_feats` [R, D] what the classifier read.
    """
    pooled = extractor(x[: extractor.num_inputs], rois)  # [R, C, 7, 7]
    counts = [rois.shape[0]] if exporting() else rois[:, 0].long().bincount(minlength=len(x[0])).tolist()
    pairs = _box_pairs(rois[:, 1:], counts, num_keys or counts)
    classifier = InputRecorder(head.fc_cls)
    parts: dict[str, nn.Module] = {"fc_cls": classifier}
    for stage, layer in enumerate(head.shared_fcs):
        parts[f"shared_fcs.{stage}"] = _LayerThenNeck(layer, neck, stage, pairs, counts)
    with substituted(head, parts) as head_with_neck:
        cls_score, bbox_pred = head_with_neck(pooled)
    assert classifier.recorded is not None
    return dict(cls_score=cls_score, bbox_pred=bbox_pred, bbox_feats=pooled, head_feats=classifier.recorded)


class _LayerThenNeck(StandIn):
    """A shared layer, and then the neck's modules of the same `stage`, on boxes of which each image has `counts`."""

    def __init__(
        self, layer: nn.Module, neck: nn.Module | None, stage: int, pairs: BoxPairs, counts: list[int]
    ) -> None:
        super().__init__(layer)
        self.neck = neck
        self.stage = stage
        self.pairs = pairs
        self.counts = counts

    def forward(self, feats: Tensor) -> Tensor:
        layer = self.inner
        feats = linear(feats, layer.weight, layer.bias) if type(layer) is nn.Linear else layer(feats)  # [R, D]
        if self.neck is None:
            return feats
        by_image = pad_sequence(list(feats.split(self.counts)), batch_first=True)  # [B, N, D]
        by_image = self.neck(by_image, self.pairs, self.stage)
        return torch.cat([rows[:count] for rows, count in zip(by_image, self.counts)])


def _box_pairs(boxes: Tensor, counts: list[int], num_keys: list[int]) -> BoxPairs:
    """Each image's boxes against the first `num_keys` of them, padded to one length."""
    queries = pad_sequence(list(boxes.split(counts)), batch_first=True)  # [B, N, 4]
    keys = queries[:, : max(num_keys)]  # [B, M, 4]
    if exporting() or min(num_keys) == max(num_keys):
        return BoxPairs(queries, keys)
    is_key = torch.arange(max(num_keys), device=boxes.device) < boxes.new_tensor(num_keys)[:, None]  # [B, M]
    return BoxPairs(queries, keys, is_key)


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

    samplings, chosen, proposed = [], [], []
    start = 0
    for image, truth in enumerate(truths):
        own = slice(start, start + len(boxes[image]))
        sampling = select(head, truth, ignored[image], rois[own], scores[own], deltas[own])
        samplings.append(sampling)
        chosen.append(start + torch.cat([sampling.pos_inds, sampling.neg_inds]))
        proposed.append(slice(start, start + len(proposals[image])))
        start = own.stop
    rows = torch.cat(chosen)
    losses = head.loss_and_target(scores[rows], deltas[rows], rois[rows], samplings, select.train_cfg)["loss_bbox"]
    return BoxStep(losses, rois, outputs, proposed, samplings, rows)

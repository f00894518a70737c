"""Learned NMS and the relation parts as modules from tensors to tensors, for one image."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmrel.errors import MMRelError
from mmrel.models import ViTRCNN
from mmrel.models.post_processors import RankRescorer
from mmrel.structures import Detections, ImageBatch


def _example_boxes() -> dict[str, Tensor]:
    starts = torch.arange(7.0)[:, None].repeat(1, 2) * 6
    boxes = torch.cat([starts, starts + 20], dim=1)
    return dict(boxes=boxes, scores=torch.linspace(0.9, 0.5, 7), labels=torch.zeros(7, dtype=torch.long))


class SuppressionGraph(nn.Module):
    """`LearnedNMS.forward`. Only the paper's network cannot do without `feats`."""

    outputs = ("kept_boxes", "kept_scores", "kept_labels", "rows")

    def __init__(self, detector: Any) -> None:
        super().__init__()
        self.learned = detector.post_processor
        self.example = _example_boxes()
        rescorer = self.learned.rescorer
        if isinstance(rescorer, RankRescorer) and rescorer.in_channels:
            self.example["feats"] = torch.ones(7, rescorer.in_channels)

    def forward(self, boxes: Tensor, scores: Tensor, labels: Tensor, feats: Tensor | None = None) -> tuple[Tensor, ...]:
        if isinstance(self.learned.rescorer, RankRescorer):  # Its lists shortlist, and their padding needs one row.
            scores = F.pad(torch.where(scores > self.learned.candidate_thr, scores, -1), (0, 1), value=-1)
            candidates = Detections.without_features(F.pad(boxes, (0, 0, 0, 1)), scores, F.pad(labels, (0, 1)))
            candidates = candidates if feats is None else replace(candidates, feats=F.pad(feats, (0, 0, 0, 1)))
        else:
            candidates = Detections.without_features(boxes, scores, labels)
            candidates = candidates[self.learned.shortlist(candidates)]
        found = self.learned.predict(candidates, shortlisted=True)
        return found.boxes, found.scores, found.labels, found.regions


class RelationGraph(nn.Module):
    """The model's `Relater` on given boxes, with the backbone if the head looks at pixels."""

    outputs = ("subjects", "objects", "predicate_scores")

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.example = _example_boxes() | dict(image_size=torch.tensor([128.0, 96]))
        head = model.relation_head
        cues = getattr(head, "cues", None)  # What a head of the user's own reads is not known.
        if head.map_channels and (cues is None or "appearance" in cues):
            if isinstance(model.base, ViTRCNN):
                raise MMRelError(
                    "This relation head reads the maps of a ViTRCNN, which cannot be exported to ONNX. Its learned NMS "
                    "can, from post_processor/final.pth, and so can a drnet_boxes that is trained on the same data."
                )
            self.example["pixels"] = torch.zeros(1, 3, 96, 128)
        if head.feat_channels and getattr(head, "unary", "appearance") == "appearance":
            self.example["feats"] = torch.ones(7, head.feat_channels)

    def forward(
        self,
        boxes: Tensor,
        scores: Tensor,
        labels: Tensor,
        image_size: Tensor,
        pixels: Tensor | None = None,
        feats: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        source = self.model.source
        found = Detections.without_features(boxes, scores, labels).with_certain_labels(labels, source.num_classes)
        # With certain labels, the default head's W_a x has nothing to change.
        found.feats = boxes.new_zeros(boxes.shape[0], source.feat_channels) if feats is None else feats
        if pixels is None:
            pixels = finest_map = boxes.new_zeros(1, 0, 1, 1)
        else:
            finest_map = self.model.extract_feat(pixels)[0]
        images = ImageBatch(image_size[None], pixels, finest_map, source.strides[0])
        pairs, predicate_scores = self.model.relater(found, images, labels_known=True)
        return pairs.subjects, pairs.objects, predicate_scores

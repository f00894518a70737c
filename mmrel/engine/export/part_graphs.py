"""Learned NMS and the relation parts as modules from tensors to tensors, for one image."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mmrel.engine.export.tracing import Graph, write_onnx
from mmrel.models.post_processors import RankRescorer
from mmrel.structures import Detections, ImageBatch
from mmrel.structures.pairs import Picture


def write_part(model: Any, part: str, file: Path) -> None:
    """`part` is "post_processor" or "relation_head"."""
    graph = SuppressionGraph(model) if part == "post_processor" else RelationGraph(model)
    write_onnx(graph, {kind: list(model.dataset_meta[kind]) for kind in ("classes", "predicates")}, file)


def _example_boxes() -> dict[str, Tensor]:
    starts = torch.arange(7.0)[:, None].repeat(1, 2) * 6
    boxes = torch.cat([starts, starts + 20], dim=1)
    return dict(boxes=boxes, scores=torch.linspace(0.9, 0.5, 7), labels=torch.zeros(7, dtype=torch.long))


class SuppressionGraph(Graph):
    """`LearnedNMS.forward`. Only the paper's network cannot do without `feats`."""

    outputs = ("kept_boxes", "kept_scores", "kept_labels", "rows")

    def __init__(self, detector: Any) -> None:
        super().__init__()
        self.learned = detector.post_processor
        self.example = _example_boxes()
        rescorer = self.learned.rescorer
        if isinstance(rescorer, RankRescorer) and rescorer.in_channels:
            self.example["feats"] = torch.ones(7, rescorer.in_channels)

    def compute(self, boxes: Tensor, scores: Tensor, labels: Tensor, feats: Tensor | None = None) -> tuple[Tensor, ...]:
        candidates = Detections.without_features(boxes, scores, labels)
        if feats is not None:
            candidates = replace(candidates, feats=feats)
        found = self.learned.predict(candidates)
        return found.boxes, found.scores, found.labels, found.regions


class RelationGraph(Graph):
    """The model's `Relater` on given boxes, with the backbone if the head looks at pixels."""

    outputs = ("subjects", "objects", "predicate_scores")

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.example = _example_boxes() | dict(image_size=torch.tensor([128.0, 96]))
        head = model.relation_head
        cues = getattr(head, "cues", None)  # What a head of the user's own reads is not known.
        if head.map_channels and (cues is None or "appearance" in cues):
            self.example["pixels"] = torch.zeros(1, 3, 96, 128)
        if cues is not None and "pixels" in cues:
            self.example["picture"] = torch.zeros(96, 128, 3, dtype=torch.uint8)
        if head.feat_channels and getattr(head, "unary", "appearance") == "appearance":
            self.example["feats"] = torch.ones(7, head.feat_channels)

    def compute(
        self,
        boxes: Tensor,
        scores: Tensor,
        labels: Tensor,
        image_size: Tensor,
        pixels: Tensor | None = None,
        feats: Tensor | None = None,
        picture: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        source = self.model.source
        found = Detections.without_features(boxes, scores, labels).with_certain_labels(labels, source.num_classes)
        # With certain labels, the default head's W_a x has nothing to change.
        found.feats = boxes.new_zeros(boxes.shape[0], source.feat_channels) if feats is None else feats
        if pixels is None:
            pixels = finest_map = boxes.new_zeros(1, 0, 1, 1)
        else:
            finest_map = self.model.extract_feat(pixels)[0]
        pictures = None if picture is None else [Picture(picture.flip(2).permute(2, 0, 1), image_size)]
        images = ImageBatch(image_size[None], pixels, finest_map, source.strides[0], pictures)
        pairs, predicate_scores = self.model.relater(found, images, labels_known=True)
        return pairs.subjects, pairs.objects, predicate_scores

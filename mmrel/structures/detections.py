"""What learned NMS and DR-Net take from a detector."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from mmrel.ops.exporting import exporting


@dataclass
class Detections:
    """M labelled boxes from the images of a batch, before or after duplicates are removed.

    A RoI head proposes every class for each region it looked at. So features and class distributions are stored
    once for each of the N regions, and a detection points to its region.

    Attributes:
        boxes: [M, 4] as x1, y1, x2, y2, in the pixels of the network's input.
        scores, labels: [M].
        images: [M], the image's index in the batch. Never falls from one row to the next.
        regions: [M], rows of `feats` and `probs`.
        feats: [N, D].
        probs: [N, C + 1], with the background last.
    """

    boxes: Tensor
    scores: Tensor
    labels: Tensor
    images: Tensor
    regions: Tensor
    feats: Tensor
    probs: Tensor

    @classmethod
    def from_labels(
        cls, boxes: Tensor, scores: Tensor, labels: Tensor, images: Tensor, feats: Tensor, num_classes: int
    ) -> Detections:
        """For boxes without a class distribution: the label gets its score, and the background the rest."""
        is_label = labels[:, None] == torch.arange(num_classes, device=labels.device)  # [M, C]
        probs = torch.cat([is_label * scores[:, None], (1 - scores[:, None]).clamp(min=0)], dim=1)
        return cls(boxes, scores, labels, images, torch.arange(boxes.shape[0], device=boxes.device), feats, probs)

    @classmethod
    def without_features(
        cls, boxes: Tensor, scores: Tensor, labels: Tensor, images: Tensor | None = None
    ) -> Detections:
        """With no class distributions either. By default all are from one image."""
        images = torch.zeros_like(labels) if images is None else images
        regions = torch.arange(boxes.shape[0], device=boxes.device)
        return cls(boxes, scores, labels, images, regions, feats=boxes[:, :0], probs=boxes[:, :0])

    @classmethod
    def from_regions(cls, boxes: Tensor, probs: Tensor, images: Tensor, feats: Tensor, min_score: float) -> Detections:
        """Each class of each region that scores above `min_score`. `boxes` is [N, 1 or C, 4]."""
        regions, labels = (probs[:, :-1] > min_score).nonzero(as_tuple=True)
        boxes = boxes.expand(-1, probs.shape[1] - 1, -1)[regions, labels]
        return cls(boxes, probs[regions, labels], labels, images[regions], regions, feats, probs)

    @classmethod
    def batch(cls, singles: Sequence[Detections]) -> Detections:
        """Join the detections of single images."""
        parts, first_region = [], 0
        for image, one in enumerate(singles):
            parts.append(vars(replace(one, images=one.images + image, regions=one.regions + first_region)))
            first_region += len(one.feats)
        return cls(**{name: torch.cat([part[name] for part in parts]) for name in parts[0]})

    @property
    def num_classes(self) -> int:
        return self.probs.shape[1] - 1

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: Tensor) -> Detections:
        return replace(
            self,
            boxes=self.boxes[rows],
            scores=self.scores[rows],
            labels=self.labels[rows],
            images=self.images[rows],
            regions=self.regions[rows],
        )

    def compact(self) -> Detections:
        """Without the regions that no detection points to."""
        if exporting():  # They cost a graph nothing but memory.
            return self
        used, regions = self.regions.unique(return_inverse=True)
        return replace(self, regions=regions, feats=self.feats[used], probs=self.probs[used])

    def with_unknown_classes(self, unknown: Tensor) -> Detections:
        """The regions where `unknown` [N] is True are as likely to be of one class as of another."""
        background = self.probs[:, -1:]
        even = torch.cat([((1 - background) / self.num_classes).expand(-1, self.num_classes), background], dim=1)
        return replace(self, probs=torch.where(unknown[:, None], even, self.probs))

    def without_background(self) -> Detections:
        """With each region's distribution given that it is an object. The scores stay."""
        classes = self.probs[:, :-1]
        return replace(self, probs=F.pad(classes / classes.sum(1, keepdim=True).clamp(min=1e-12), (0, 1)))

    def with_certain_labels(self, labels: Tensor, num_classes: int) -> Detections:
        """With other `labels` [M], taken as certain, and no features. The label `num_classes` is an unknown class."""
        regions = torch.arange(labels.shape[0], device=labels.device)
        known = (labels[:, None] == torch.arange(num_classes, device=labels.device)).to(self.boxes.dtype)
        found = replace(self, labels=labels, regions=regions, feats=self.boxes[:, :0], probs=F.pad(known, (0, 1)))
        return found.with_unknown_classes(labels == num_classes)

    def share_after_nms(self) -> Tensor:
        """[M], how much of its class's probability is left in each score. Soft-NMS and learned NMS take some off."""
        return self.scores / self.probs[self.regions, self.labels].clamp(min=1e-12)

    def slots(self, batch_size: int) -> Tensor:
        """[M], each row's place among those of its image."""
        rows = torch.arange(self.images.shape[0], device=self.images.device)
        return rows if batch_size == 1 else rows - torch.searchsorted(self.images, self.images)

    def padded(self, values: Tensor, batch_size: int) -> Tensor:
        """`values` [M, ...] as [B, the most of an image, ...], filled up with zeros."""
        if batch_size == 1:
            return values[None]
        return pad_sequence(list(values.split(self.counts(batch_size))), batch_first=True)

    def clipped(self, shapes: Sequence[Sequence[int]]) -> Detections:
        """With the boxes inside their images, whose heights and widths are `shapes`."""
        ends = self.boxes.new_tensor([[shape[1], shape[0]] * 2 for shape in shapes])[self.images]
        return replace(self, boxes=torch.minimum(self.boxes.relu(), ends))

    def counts(self, batch_size: int) -> list[int]:
        if batch_size == 1:
            return [self.images.shape[0]]
        return self.images.bincount(minlength=batch_size).tolist()

    def by_image(self, batch_size: int) -> list[InstanceData]:
        """As mmdet's `pred_instances`."""
        counts = self.counts(batch_size)
        columns = zip(self.boxes.split(counts), self.scores.split(counts), self.labels.split(counts))
        return [InstanceData(bboxes=boxes, scores=scores, labels=labels) for boxes, scores, labels in columns]


def image_indices(per_image: Sequence[Tensor]) -> Tensor:
    """For the rows of `torch.cat(per_image)`, which image each came from."""
    return torch.cat([rows.new_full(rows.shape[:1], i, dtype=torch.long) for i, rows in enumerate(per_image)])

"""What a pair filter and a relation head work on."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mmrel.errors import MMRelError
from mmrel.limits import MAX_PAIRED_BOXES
from mmrel.ops.exporting import exporting
from mmrel.structures.detections import Detections


@dataclass
class Pairs:
    """P ordered pairs of detections, and the images they are in.

    Attributes:
        subjects, objects: [P], rows of `detections`. A pair never spans two images.
        image_sizes: [B, 2] as width, height, without the batch's padding.
        pixels: [B, 3, H, W], the network's normalised input.
        feature_map: [B, C, H / stride, W / stride], the detector's finest.
        feats: [P, D], which a head's `prepare` may set.
    """

    detections: Detections
    subjects: Tensor
    objects: Tensor
    image_sizes: Tensor
    pixels: Tensor
    feature_map: Tensor
    stride: int
    feats: Tensor | None = None

    @property
    def subject_boxes(self) -> Tensor:
        return self.detections.boxes[self.subjects]

    @property
    def object_boxes(self) -> Tensor:
        return self.detections.boxes[self.objects]

    @property
    def images(self) -> Tensor:
        """[P], each pair's index in the batch."""
        return self.detections.images[self.subjects]

    def __len__(self) -> int:
        return len(self.subjects)

    def __getitem__(self, rows: Tensor | slice) -> Pairs:
        feats = None if self.feats is None else self.feats[rows]
        return replace(self, subjects=self.subjects[rows], objects=self.objects[rows], feats=feats)

    def chunks(self, size: int) -> list[Pairs]:
        """At least one, so that results can always be concatenated."""
        if exporting():
            return [self]
        return [self[start : start + size] for start in range(0, max(len(self), 1), size)]


def all_pairs(images: Tensor) -> tuple[Tensor, Tensor]:
    """Subjects and objects of every ordered pair of different rows with the same image index [M]."""
    if not exporting() and len(images) > MAX_PAIRED_BOXES and (most := int(images.bincount().max())) > MAX_PAIRED_BOXES:
        raise MMRelError(f"An image has {most:,} boxes, and at most {MAX_PAIRED_BOXES:,} can be related. Tile it.")
    rows = torch.arange(images.shape[0], device=images.device)
    subjects, objects = ((images[:, None] == images) & (rows[:, None] != rows)).nonzero().unbind(1)
    return subjects, objects

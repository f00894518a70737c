"""What a pair filter and a relation head work on."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from mmdet.structures import SampleList
from torch import Tensor

from mmrel.errors import MMRelError
from mmrel.limits import MAX_PAIRED_BOXES
from mmrel.ops.exporting import exporting
from mmrel.structures.detections import Detections


class ImageBatch(NamedTuple):
    """The images that detections are in. `Pairs` describes the fields."""

    sizes: Tensor
    pixels: Tensor
    feature_map: Tensor
    stride: int

    @classmethod
    def of(cls, samples: SampleList, pixels: Tensor, feature_map: Tensor, stride: int) -> ImageBatch:
        sizes = [(sample.img_shape[1], sample.img_shape[0]) for sample in samples]
        return cls(torch.tensor(sizes, dtype=torch.float32, device=pixels.device), pixels, feature_map, stride)


@dataclass
class Pairs:
    """P ordered pairs of detections, and the images they are in.

    Attributes:
        subjects, objects: [P], rows of `detections`. A pair never spans two images.
        image_sizes: [B, 2] as width, height, without the batch's padding.
        pixels: [B, 3, H, W], the network's normalised input.
        feature_map: [B, C, H / stride, W / stride], the detector's finest.
        feats: [P, D], which a head's `prepare` may set.
        shared: whatever else `prepare` works out once for all pairs.
    """

    detections: Detections
    subjects: Tensor
    objects: Tensor
    image_sizes: Tensor
    pixels: Tensor
    feature_map: Tensor
    stride: int
    feats: Tensor | None = None
    shared: Any = None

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
    if not exporting() and len(images) > MAX_PAIRED_BOXES:
        most = int(images.bincount().max())
        if most > MAX_PAIRED_BOXES:
            raise MMRelError(f"An image has {most:,} boxes, and at most {MAX_PAIRED_BOXES:,} can be related. Tile it.")
    rows = torch.arange(images.shape[0], device=images.device)
    is_pair = (images[:, None] == images) & (rows[:, None] != rows)
    subjects, objects = is_pair.nonzero().unbind(1)
    return subjects, objects

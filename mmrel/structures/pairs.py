"""What a pair filter and a relation head work on."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from mmdet.structures import DetDataSample, SampleList
from torch import Tensor

from mmrel.errors import MMRelError
from mmrel.limits import MAX_PAIRED_BOXES
from mmrel.ops.exporting import exporting
from mmrel.structures.detections import Detections


class Picture(NamedTuple):
    """An image as it was read, for a head that does not depend on how a detector resizes and normalises it.

    Attributes:
        pixels: [3, h, w], from 0 to 255, in BGR order.
        extent: [2], its width and height in the pixels of the network's input, which the boxes are in.
    """

    pixels: Tensor
    extent: Tensor

    @classmethod
    def of(cls, sample: DetDataSample, device: torch.device) -> Picture:
        pixels = torch.as_tensor(sample.picture, device=device).permute(2, 0, 1)
        height, width = sample.picture.shape[:2]
        x_factor, y_factor = sample.scale_factor
        return cls(pixels, torch.tensor([width * x_factor, height * y_factor], dtype=torch.float32, device=device))


class ImageBatch(NamedTuple):
    """The images that detections are in. `Pairs` describes the fields."""

    sizes: Tensor
    pixels: Tensor
    feature_map: Tensor
    stride: int
    pictures: list[Picture] | None = None

    @classmethod
    def of(cls, samples: SampleList, pixels: Tensor, feature_map: Tensor, stride: int) -> ImageBatch:
        sizes = [(sample.img_shape[1], sample.img_shape[0]) for sample in samples]
        pictures = [Picture.of(sample, pixels.device) for sample in samples] if "picture" in samples[0] else None
        return cls(
            torch.tensor(sizes, dtype=torch.float32, device=pixels.device), pixels, feature_map, stride, pictures
        )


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
        pictures: each image as it was read, if the pipeline has `KeepPicture`.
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
    pictures: list[Picture] | None = None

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

    @property
    def places(self) -> Tensor:
        """[M, 4], the detections' corners in their images, from −1 to 1."""
        found = self.detections
        return found.boxes / self.image_sizes[found.images].repeat(1, 2) * 2 - 1

    def __len__(self) -> int:
        return len(self.subjects)

    def __getitem__(self, rows: Tensor | slice) -> Pairs:
        feats = None if self.feats is None else self.feats[rows]
        return replace(self, subjects=self.subjects[rows], objects=self.objects[rows], feats=feats)

    def needed_pictures(self) -> list[Picture]:
        if self.pictures is None:
            raise MMRelError("This head reads the image itself. The pipeline needs KeepPicture before any Resize.")
        return self.pictures

    def sum_by_box(self, ends: Tensor, values: Tensor) -> Tensor:
        """[M, K]: for each detection, the sum of the rows of `values` [N, K] whose entry in `ends` [N] names it."""
        zeros = values.new_zeros(self.detections.boxes.shape[0], values.shape[1])
        return zeros.scatter_add(0, ends[:, None].expand_as(values), values)

    def row_table(self) -> Tensor:
        """[M, M], the row of the pair of each subject and object, or P where they are no pair."""
        num_boxes, num_pairs = self.detections.boxes.shape[0], self.subjects.shape[0]
        table = self.subjects.new_zeros(num_boxes, num_boxes) + num_pairs
        return table.index_put((self.subjects, self.objects), torch.arange(num_pairs, device=table.device))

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

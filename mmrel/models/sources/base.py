"""What mmrel needs from a detector, whatever its family."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import torch
from mmcv.ops import batched_nms
from mmdet.models import BaseDetector
from mmdet.structures import SampleList
from mmengine.structures import InstanceData
from torch import Tensor

from mmrel.errors import MMRelError
from mmrel.models.post_processors.learned_nms import shifted
from mmrel.ops.exporting import exporting
from mmrel.ops.suppression import suppress
from mmrel.structures import Detections
from mmrel.structures.detections import image_indices

Shortlist = Callable[[Detections], Tensor]
_COCO_CAP = 100


class DetectionSource(ABC):
    """Reads `Detections` out of a detector. It holds no weights.

    A subclass is registered in mmdet's `TASK_UTILS`, names the detectors that it `reads`, and is built from one of
    them alone. Its constructor declares what that detector gives, by setting the attributes below.

    Attributes:
        strides, channels: of each map that `extract_maps` returns. Relation heads see the first.
        feat_channels: the length of a box's feature.
        any_size: whether the detector takes images of any size. If not, none is stretched for learned NMS.
    """

    reads: ClassVar[type[BaseDetector]]
    num_classes: int
    strides: Sequence[int]
    channels: Sequence[int]
    feat_channels: int
    any_size: bool = True

    def __init__(self, detector: Any) -> None:
        self.detector = detector

    def reading(self, twin: BaseDetector) -> DetectionSource:
        """This source on a twin of its detector, such as the one that computes in mixed precision."""
        source = copy.copy(self)
        source.detector = twin
        return source

    @property
    def test_cfg(self) -> dict:
        """The detector's own `score_thr`, `nms` and `max_per_img`, as far as it has them."""
        return self.detector.test_cfg or {}

    @property
    def own_min_score(self) -> float:
        """What a candidate must exceed to reach the detector's NMS, if `candidates` has not seen to that."""
        return 0.0

    @property
    def max_per_img(self) -> int:
        """The detector's own cap, or COCO's if it has none."""
        cap = self.test_cfg.get("max_per_img", 0)
        return cap if cap > 0 else _COCO_CAP

    def extract_maps(self, inputs: Tensor, samples: SampleList) -> Sequence[Tensor]:
        """The feature maps, [B, C, H / stride, W / stride] each. The other methods get this very object back."""
        return self.detector.extract_feat(inputs)

    def unfamiliar_maps(self, inputs: Tensor, samples: SampleList) -> Sequence[Tensor]:
        """Maps of training images on which the detector errs as it does on new ones, if the source knows a way."""
        return self.extract_maps(inputs, samples)

    @abstractmethod
    def candidates(
        self, maps: Sequence[Tensor], samples: SampleList, min_score: float, shortlist: Shortlist | None = None
    ) -> Detections:
        """The boxes above `min_score`, before duplicates are removed. With `shortlist`, only the rows it names."""

    @abstractmethod
    def box_features(
        self, maps: Sequence[Tensor], samples: SampleList, boxes: list[Tensor]
    ) -> tuple[Tensor, Tensor | None]:
        """For given boxes, a tensor an image: features [N, D], and class distributions [N, C + 1] if it has them."""

    def describe(self, maps: Sequence[Tensor], samples: SampleList, given: list[InstanceData]) -> Detections:
        """Given boxes as detections. Labels and scores that they bring along are kept."""
        per_image = [instances.bboxes for instances in given]
        boxes = torch.cat(per_image)
        images = image_indices(per_image)
        feats, probs = self.box_features(maps, samples, per_image)
        if "labels" in given[0]:
            labels = torch.cat([instances.labels for instances in given])
            scores = torch.cat([one.get("scores", torch.ones_like(one.bboxes[:, 0])) for one in given])
            return Detections.from_labels(boxes, scores, labels, images, feats, self.num_classes)
        if probs is None:
            raise MMRelError("This detector cannot classify given boxes (task sgcls); only two-stage detectors can.")
        scores, labels = probs[:, :-1].max(1)
        regions = torch.arange(len(boxes), device=boxes.device)
        return Detections(boxes, scores, labels, images, regions, feats, probs)

    def suppress(self, candidates: Detections, batch_size: int) -> Detections:
        """The detector's own NMS, and the test config's `score_shift` of the logits. Each image's best come first."""
        if exporting():  # One image, and no call into mmcv.
            rows, scores = suppress(
                candidates.boxes, candidates.scores, candidates.labels, self.test_cfg.get("nms"), self.max_per_img
            )
        elif len(candidates):
            rows, scores = self._suppress_with_mmcv(candidates, batch_size)
        else:
            return candidates
        if self.test_cfg.get("score_shift"):
            scores = shifted(scores, scores.new_tensor(self.test_cfg["score_shift"]))
        return replace(candidates[rows], scores=scores)

    def _suppress_with_mmcv(self, candidates: Detections, batch_size: int) -> tuple[Tensor, Tensor]:
        """The rows that are kept, and their scores."""
        cap = self.test_cfg.get("max_per_img", 0)
        best = slice(cap if cap > 0 else None)
        kept_rows, kept_scores = [], []
        all_rows = torch.arange(len(candidates), device=candidates.boxes.device)
        for rows in filter(len, all_rows.split(candidates.counts(batch_size))):
            own = candidates[rows]
            survivors, keep = batched_nms(own.boxes, own.scores, own.labels, self.test_cfg.get("nms"))  # [K, 5], [K]
            kept_rows.append(rows[keep[best]])
            kept_scores.append(survivors[best, 4])  # Soft-NMS lowers them.
        return torch.cat(kept_rows), torch.cat(kept_scores)

    def finish(
        self, maps: Sequence[Tensor], results: list[InstanceData], samples: SampleList, rescale: bool
    ) -> list[InstanceData]:
        """What the detector does after NMS: back to the original image's pixels."""
        if rescale:
            for result, sample in zip(results, samples):
                result.bboxes = result.bboxes / result.bboxes.new_tensor(sample.scale_factor).repeat(2)
        return results

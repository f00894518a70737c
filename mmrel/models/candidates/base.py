"""What mmrel needs from a detector, whatever its family."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from mmcv.ops import batched_nms
from mmdet.models import BaseDetector
from mmdet.structures import SampleList
from mmengine.structures import InstanceData
from torch import Tensor

from mmrel.errors import MMRelError
from mmrel.structures import Detections
from mmrel.structures.detections import image_indices

Shortlist = Callable[[Detections], Tensor]


class Adapter(ABC):
    """Reads `Detections` out of a detector. It holds no weights.

    Args:
        strides, channels: of the maps that the detector's `extract_feat` returns.
        any_size: whether the detector takes images of any size.
    """

    def __init__(self, detector: BaseDetector, strides: Sequence[int], channels: int, any_size: bool) -> None:
        self.detector, self.strides, self.channels, self.any_size = detector, strides, channels, any_size

    @property
    @abstractmethod
    def num_classes(self) -> int: ...

    @property
    @abstractmethod
    def feat_channels(self) -> int: ...

    @property
    @abstractmethod
    def test_cfg(self) -> dict:
        """The detector's own `score_thr`, `nms` and `max_per_img`, as far as it has them."""

    @property
    def own_min_score(self) -> float:
        """What a candidate must exceed to reach the detector's NMS, if `candidates` has not seen to that."""
        return 0.0

    @property
    def max_per_img(self) -> int:
        """The detector's own cap, or COCO's if it has none."""
        return cap if (cap := self.test_cfg.get("max_per_img", 0)) > 0 else 100

    @abstractmethod
    def candidates(
        self, maps: Sequence[Tensor], samples: SampleList, min_score: float, shortlist: Shortlist | None = None
    ) -> Detections:
        """The boxes above `min_score`, before duplicates are removed. With `shortlist`, only the rows it names."""

    @abstractmethod
    def look_at(self, maps: Sequence[Tensor], boxes: list[Tensor]) -> tuple[Tensor, Tensor | None]:
        """For given boxes, a tensor an image: features [N, D], and class distributions if the detector has them."""

    def describe(self, maps: Sequence[Tensor], given: list[InstanceData]) -> Detections:
        """Given boxes as detections. Labels and scores that they bring along are kept."""
        boxes = [instances.bboxes for instances in given]
        feats, probs = self.look_at(maps, boxes)
        images = image_indices(boxes)
        if "labels" in given[0]:
            labels = torch.cat([instances.labels for instances in given])
            scores = torch.cat([one.get("scores", torch.ones_like(one.bboxes[:, 0])) for one in given])
            return Detections.from_labels(torch.cat(boxes), scores, labels, images, feats, self.num_classes)
        if probs is None:
            raise MMRelError("This detector cannot classify given boxes (task sgcls); only two-stage detectors can.")
        scores, labels = probs[:, :-1].max(1)
        regions = torch.arange(len(images), device=images.device)
        return Detections(torch.cat(boxes), scores, labels, images, regions, feats, probs)

    def suppress(self, candidates: Detections, batch_size: int) -> Detections:
        """The detector's own NMS. Each image's best detections come first."""
        kept, scores = [], []
        for rows in torch.arange(len(candidates), device=candidates.boxes.device).split(candidates.counts(batch_size)):
            if len(rows):
                one = candidates[rows]
                survivors, keep = batched_nms(one.boxes, one.scores, one.labels, self.test_cfg.get("nms"))
                limit = self.test_cfg.get("max_per_img", -1)
                kept.append(rows[keep][: limit if limit > 0 else None])
                scores.append(survivors[: len(kept[-1]), -1])
        return replace(candidates[torch.cat(kept)], scores=torch.cat(scores)) if kept else candidates

    def finish(
        self, maps: Sequence[Tensor], results: list[InstanceData], samples: SampleList, rescale: bool
    ) -> list[InstanceData]:
        """What the detector does after NMS: back to the original image's pixels."""
        if rescale:
            for result, sample in zip(results, samples):
                result.bboxes = result.bboxes / result.bboxes.new_tensor(sample.scale_factor).repeat(2)
        return results

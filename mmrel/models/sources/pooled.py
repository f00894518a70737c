"""Detectors whose heads give boxes, labels and scores alone: dense heads and DETRs."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models import DetectionTransformer, SingleStageDetector, SSDHead
from mmdet.registry import TASK_UTILS
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox2roi
from mmengine.structures import InstanceData
from torch import Tensor

from mmrel.models.sources.base import DetectionSource, Shortlist
from mmrel.ops.roi_align import pyramid_levels, roi_align
from mmrel.structures import Detections
from mmrel.structures.detections import image_indices

_GRID = 2  # There can be thousands of candidates, so each is pooled coarsely.
_STRIP = (32, 896)  # 14 and every power of two up to 128 divide this width, and so few rows cost little.


class PooledSource(DetectionSource):
    """A subclass gives its boxes in `propose`. Their features are RoI-pooled from the maps."""

    def __init__(self, detector: Any, num_classes: int, strides: Sequence[int], channels: Sequence[int]) -> None:
        super().__init__(detector)
        self.num_classes = num_classes
        self.strides = strides
        self.channels = channels
        self.feat_channels = channels[0] * _GRID**2

    @abstractmethod
    def propose(self, maps: Sequence[Tensor], samples: SampleList) -> list[InstanceData]:
        """Each image's `bboxes`, `scores` and `labels` before NMS, in the pixels of the network's input."""

    def candidates(
        self, maps: Sequence[Tensor], samples: SampleList, min_score: float, shortlist: Shortlist | None = None
    ) -> Detections:
        proposed = self.propose(maps, samples)
        found = Detections.without_features(
            boxes=torch.cat([one.bboxes for one in proposed]),
            scores=torch.cat([one.scores for one in proposed]),
            labels=torch.cat([one.labels for one in proposed]),
            images=image_indices([one.scores for one in proposed]),
        )
        # Pooling is the dear part, so it comes after the choice.
        found = found[found.scores > min_score if shortlist is None else shortlist(found)]
        per_image = list(found.boxes.split(found.counts(len(samples))))
        feats, _ = self.box_features(maps, samples, per_image)
        return Detections.from_labels(found.boxes, found.scores, found.labels, found.images, feats, self.num_classes)

    def box_features(self, maps: Sequence[Tensor], samples: SampleList, boxes: list[Tensor]) -> tuple[Tensor, None]:
        usable = [level for level, width in enumerate(self.channels) if width == self.channels[0]]
        pyramid = [maps[level] for level in usable]
        strides = [self.strides[level] for level in usable]
        levels = pyramid_levels(torch.cat(boxes), len(pyramid), finest_scale=4 * strides[0])
        pooled = roi_align(pyramid, bbox2roi(boxes), levels, strides, _GRID, sampling_ratio=2)  # [N, C, 2, 2]
        return pooled.flatten(1).float(), None


@TASK_UTILS.register_module()
class DenseSource(PooledSource):
    """RetinaNet, FCOS, YOLOX and the like. A head's anchors or points say what its maps' strides are."""

    reads = SingleStageDetector

    def __init__(self, detector: Any) -> None:
        head = detector.bbox_head
        if hasattr(head, "prior_generator"):
            strides = [across for across, _ in head.prior_generator.strides]
            channels = [head.in_channels] * len(strides) if isinstance(head.in_channels, int) else head.in_channels
        else:
            strides, channels = measure_maps(detector)
        super().__init__(detector, head.num_classes, strides, channels)
        self.any_size = not isinstance(head, SSDHead)  # Its unpadded convolutions need the size it was designed for.

    def propose(self, maps: Sequence[Tensor], samples: SampleList) -> list[InstanceData]:
        head = self.detector.bbox_head
        metas = [sample.metainfo for sample in samples]
        return head.predict_by_feat(*head(maps), batch_img_metas=metas, rescale=False, with_nms=False)


@TASK_UTILS.register_module()
class DETRSource(PooledSource):
    """mmdet's DETR, Deformable DETR, DINO and the like."""

    reads = DetectionTransformer

    def __init__(self, detector: Any) -> None:
        strides, channels = measure_maps(detector)
        super().__init__(detector, detector.bbox_head.num_classes, strides, channels)

    def propose(self, maps: Sequence[Tensor], samples: SampleList) -> list[InstanceData]:
        decoded = self.detector.forward_transformer(maps, samples)
        return self.detector.bbox_head.predict(**decoded, rescale=False, batch_data_samples=samples)


@torch.no_grad()
def measure_maps(detector: Any, size: Sequence[int] = _STRIP) -> tuple[list[int], list[int]]:
    """The maps' strides and channels on a blank image, for a detector whose config does not state them."""
    blank = torch.zeros(1, 3, *size, device=detector.data_preprocessor.device)
    was_training = detector.training
    try:
        maps = detector.eval().extract_feat(blank)
    finally:
        detector.train(was_training)
    return [round(blank.shape[3] / level.shape[3]) for level in maps], [level.shape[1] for level in maps]

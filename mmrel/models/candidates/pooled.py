"""Detectors whose heads give boxes, labels and scores alone: dense heads and DETRs."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox2roi
from mmengine.structures import InstanceData
from torch import Tensor

from mmrel.models.candidates.base import Adapter, Shortlist
from mmrel.ops.roi_align import pyramid_levels, roi_align
from mmrel.structures import Detections
from mmrel.structures.detections import image_indices

_GRID = 2  # There can be thousands of candidates, so each is pooled coarsely.


class PooledAdapter(Adapter):
    """Features are RoI-pooled from the maps."""

    @abstractmethod
    def _predict(self, maps: Sequence[Tensor], samples: SampleList) -> list[InstanceData]: ...

    @property
    def num_classes(self) -> int:
        return self.detector.bbox_head.num_classes

    @property
    def feat_channels(self) -> int:
        return self.channels * _GRID**2

    @property
    def test_cfg(self) -> dict:
        return self.detector.test_cfg or {}

    def candidates(
        self, maps: Sequence[Tensor], samples: SampleList, min_score: float, shortlist: Shortlist | None = None
    ) -> Detections:
        results = self._predict(maps, samples)
        columns = (torch.cat([result[name] for result in results]) for name in ("bboxes", "scores", "labels"))
        found = Detections.without_features(*columns, image_indices([result.scores for result in results]))  # type: ignore[call-arg]
        found = found[found.scores > min_score if shortlist is None else shortlist(found)]  # Pooling is the dear part.
        feats, _ = self.look_at(maps, list(found.boxes.split(found.counts(len(samples)))))
        return Detections.from_labels(found.boxes, found.scores, found.labels, found.images, feats, self.num_classes)

    def look_at(self, maps: Sequence[Tensor], boxes: list[Tensor]) -> tuple[Tensor, None]:
        maps = [level for level in maps if level.shape[1] == self.channels]
        levels = pyramid_levels(torch.cat(boxes), len(maps), finest_scale=4 * self.strides[0])
        return roi_align(maps, bbox2roi(boxes), levels, self.strides, _GRID, sampling_ratio=2).flatten(1).float(), None


class DenseAdapter(PooledAdapter):
    def _predict(self, maps: Sequence[Tensor], samples: SampleList) -> list[InstanceData]:
        head, metas = self.detector.bbox_head, [sample.metainfo for sample in samples]
        return head.predict_by_feat(*head(maps), batch_img_metas=metas, rescale=False, with_nms=False)


class DETRAdapter(PooledAdapter):
    def _predict(self, maps: Sequence[Tensor], samples: SampleList) -> list[InstanceData]:
        decoded = self.detector.forward_transformer(maps, samples)
        return self.detector.bbox_head.predict(**decoded, rescale=False, batch_data_samples=samples)

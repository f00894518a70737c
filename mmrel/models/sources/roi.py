"""Two-stage detectors: Faster, Mask and Cascade R-CNN, and the like."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from mmdet.models import SparseRCNN, TwoStageDetector
from mmdet.registry import TASK_UTILS
from mmdet.structures import SampleList
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmrel.errors import MMRelError
from mmrel.models.roi_heads import RelationCascadeRoIHead, RelationRoIHead
from mmrel.models.sources.base import DetectionSource, Shortlist
from mmrel.models.substitution import InputRecorder, substituted
from mmrel.structures import Detections
from mmrel.structures.detections import image_indices


class _Regions(NamedTuple):
    """What a RoI head makes of N boxes: `boxes` [N, 1 or C, 4], `probs` [N, C + 1] and `feats` [N, D]."""

    boxes: Tensor
    probs: Tensor
    feats: Tensor


@TASK_UTILS.register_module()
class RoISource(DetectionSource):
    """A box's feature is what the last box head's classifier reads. The maps are those that boxes are pooled from."""

    reads = TwoStageDetector

    def __init__(self, detector: Any) -> None:
        if isinstance(detector, SparseRCNN):
            raise MMRelError(f"{type(detector).__name__} learns its proposals, so its RoI head takes no other boxes.")
        super().__init__(detector)
        roi_head = detector.roi_head
        is_cascade = isinstance(roi_head.bbox_head, nn.ModuleList)
        self._box_head_name = f"bbox_head.{len(roi_head.bbox_head) - 1}" if is_cascade else "bbox_head"
        box_head = roi_head.get_submodule(self._box_head_name)
        extractor = roi_head.bbox_roi_extractor[0] if is_cascade else roi_head.bbox_roi_extractor

        self.num_classes = box_head.num_classes
        self.feat_channels = box_head.fc_cls.in_features
        self.strides = list(extractor.featmap_strides)
        joins_levels = getattr(extractor, "aggregation", None) == "concat"
        self.channels = [extractor.out_channels // (len(self.strides) if joins_levels else 1)] * len(self.strides)

    @property
    def test_cfg(self) -> dict:
        return self.detector.roi_head.test_cfg

    @property
    def own_min_score(self) -> float:
        return self.test_cfg["score_thr"]

    def candidates(
        self, maps: Sequence[Tensor], samples: SampleList, min_score: float, shortlist: Shortlist | None = None
    ) -> Detections:
        proposals = self._proposals(maps, samples)
        regions = self._run_head(maps, samples, proposals)
        images = image_indices([own.bboxes for own in proposals])
        found = Detections.from_regions(regions.boxes, regions.probs, images, regions.feats, min_score)
        return found if shortlist is None else found[shortlist(found)].compact()

    def box_features(self, maps: Sequence[Tensor], samples: SampleList, boxes: list[Tensor]) -> tuple[Tensor, Tensor]:
        roi_head = self.detector.roi_head
        if not isinstance(roi_head, RelationRoIHead | RelationCascadeRoIHead) or roi_head.neck is None:
            regions = self._run_head(maps, samples, [InstanceData(bboxes=own) for own in boxes])
            return regions.feats, regions.probs

        # As the annotated boxes do in training, the given ones attend to the proposals and are no keys themselves.
        proposals = self._proposals(maps, samples)
        joined = [InstanceData(bboxes=torch.cat([keys.bboxes, given])) for keys, given in zip(proposals, boxes)]
        regions = self._run_head(maps, samples, joined, num_keys=[len(keys) for keys in proposals])
        places = [torch.arange(len(both), device=both.bboxes.device) for both in joined]
        is_given = torch.cat([place >= len(keys) for place, keys in zip(places, proposals)])
        return regions.feats[is_given], regions.probs[is_given]

    def finish(
        self, maps: Sequence[Tensor], results: list[InstanceData], samples: SampleList, rescale: bool
    ) -> list[InstanceData]:
        if not self.detector.roi_head.with_mask:
            return super().finish(maps, results, samples, rescale)
        metas = [sample.metainfo for sample in samples]
        return self.detector.roi_head.predict_mask(maps, metas, results, rescale=rescale)

    def _proposals(self, maps: Sequence[Tensor], samples: SampleList) -> list[InstanceData]:
        if "proposals" in samples[0]:
            return [sample.proposals for sample in samples]
        return self.detector.rpn_head.predict(maps, samples, rescale=False)

    def _run_head(
        self, maps: Sequence[Tensor], samples: SampleList, boxes: list[InstanceData], **keys: Any
    ) -> _Regions:
        """`keys` is a relation RoI head's `num_keys`, which no other head takes."""
        metas = [sample.metainfo for sample in samples]
        name = f"{self._box_head_name}.fc_cls"
        classifier = InputRecorder(self.detector.roi_head.get_submodule(name))
        with substituted(self.detector.roi_head, {name: classifier}) as roi_head:
            results = roi_head.predict_bbox(maps, metas, boxes, rcnn_test_cfg=None, rescale=False, **keys)

        results = [result for result in results if len(result)] or results[:1]  # Empty ones have another width.
        no_feats = boxes[0].bboxes.new_zeros(0, self.feat_channels)  # Without boxes the classifier is never called.
        return _Regions(
            boxes=torch.cat([result.bboxes for result in results]).unflatten(1, (-1, 4)),
            probs=torch.cat([result.scores for result in results]),
            feats=no_feats if classifier.recorded is None else classifier.recorded.float(),
        )

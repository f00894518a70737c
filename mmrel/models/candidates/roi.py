"""Two-stage detectors: Faster, Mask and Cascade R-CNN, and the like."""

from collections.abc import Sequence

import torch
from mmdet.structures import SampleList
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmrel.models.candidates.base import Adapter, Shortlist
from mmrel.structures import Detections
from mmrel.structures.detections import image_indices


class RoIAdapter(Adapter):
    """Features are what the last box head's classifier reads."""

    @property
    def _box_head(self) -> nn.Module:
        heads = self.detector.roi_head.bbox_head
        return heads[-1] if isinstance(heads, nn.ModuleList) else heads

    @property
    def _classifier(self) -> nn.Linear:
        return self._box_head.fc_cls  # type: ignore[return-value]

    @property
    def num_classes(self) -> int:
        return self._box_head.num_classes  # type: ignore[return-value]

    @property
    def feat_channels(self) -> int:
        return self._classifier.in_features

    @property
    def test_cfg(self) -> dict:
        return self.detector.roi_head.test_cfg

    @property
    def own_min_score(self) -> float:
        return self.test_cfg["score_thr"]

    def candidates(
        self, maps: Sequence[Tensor], samples: SampleList, min_score: float, shortlist: Shortlist | None = None
    ) -> Detections:
        if "proposals" in samples[0]:
            proposals = [sample.proposals.bboxes for sample in samples]
        else:
            proposals = [result.bboxes for result in self.detector.rpn_head.predict(maps, samples, rescale=False)]
        boxes, probs, feats = self._run_head(maps, proposals, [sample.metainfo for sample in samples])
        found = Detections.from_regions(boxes, probs, image_indices(proposals), feats, min_score)
        return found if shortlist is None else found[shortlist(found)].compact()

    def look_at(self, maps: Sequence[Tensor], boxes: list[Tensor]) -> tuple[Tensor, Tensor]:
        padded_shape = tuple(side * self.strides[0] for side in maps[0].shape[2:])
        _, probs, feats = self._run_head(maps, boxes, [dict(img_shape=padded_shape)] * len(boxes))
        return feats, probs

    def finish(
        self, maps: Sequence[Tensor], results: list[InstanceData], samples: SampleList, rescale: bool
    ) -> list[InstanceData]:
        if not self.detector.roi_head.with_mask:
            return super().finish(maps, results, samples, rescale)
        return self.detector.roi_head.predict_mask(maps, [s.metainfo for s in samples], results, rescale=rescale)

    def _run_head(self, maps: Sequence[Tensor], proposals: list[Tensor], metas: list[dict]) -> tuple[Tensor, ...]:
        """Boxes [N, 1 or C, 4], class distributions [N, C + 1] and features [N, D]."""
        seen = [proposals[0].new_zeros(0, self.feat_channels)]  # Without proposals the classifier is never called.
        with self._classifier.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            results = self.detector.roi_head.predict_bbox(
                maps, metas, [InstanceData(bboxes=boxes) for boxes in proposals], rcnn_test_cfg=None, rescale=False
            )
        results = [result for result in results if len(result)] or results[:1]  # Empty ones have another width.
        boxes = torch.cat([result.bboxes for result in results]).unflatten(1, (-1, 4))
        return boxes, torch.cat([result.scores for result in results]), seen[-1].float()

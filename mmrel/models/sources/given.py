"""Stand-ins for a detector, where the boxes come from a file."""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from mmdet.models import BaseDetector, DetDataPreprocessor
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.structures import SampleList
from mmengine.structures import InstanceData
from torch import Tensor

from mmrel.errors import MMRelError
from mmrel.models.sources.pooled import PooledSource


class _WithoutPixels(DetDataPreprocessor):
    """Older torch cannot pad images without channels to one size, so they all get the same."""

    def forward(self, data: dict, training: bool = False) -> dict:
        return super().forward(data | dict(inputs=[torch.empty(0, 1, 1)] * len(data["inputs"])), training)


@MODELS.register_module()
class GivenCandidates(BaseDetector):
    """Its candidates are each sample's `given_candidates`. `test_cfg` is the NMS that learned NMS has to beat."""

    no_images = (
        "This model was trained on --candidates, so it takes boxes and not images. Score it with "
        "`mmrel test --candidates FILE`, or call it through mmrel.apis.load_learned_nms."
    )
    parts_in_16_bits = ()

    def __init__(self, num_classes: int, test_cfg: dict | None = None) -> None:
        super().__init__(data_preprocessor=_WithoutPixels())
        self.num_classes = num_classes
        self.test_cfg = test_cfg

    def extract_feat(self, batch_inputs: Tensor) -> tuple[Tensor]:
        return (batch_inputs[:, :0],)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise MMRelError("This model has neither a detector nor learned NMS.")

    loss = predict = _forward = _refuse


@MODELS.register_module()
class GivenBoxes(GivenCandidates):
    """For relation models that see boxes and classes, and no pixels."""

    no_images = (
        "This model relates given boxes and detects none. Score it with --task predcls or predicate, "
        "predict with --boxes FILE, or give either command --detector CHECKPOINT."
    )


@TASK_UTILS.register_module()
class GivenSource(PooledSource):
    """Its one map has no channels, and so its boxes have no features."""

    reads = GivenCandidates

    def __init__(self, detector: GivenCandidates) -> None:
        super().__init__(detector, detector.num_classes, strides=[1], channels=[0])

    def propose(self, maps: Sequence[Tensor], samples: SampleList) -> list[InstanceData]:
        if "given_candidates" not in samples[0]:
            raise MMRelError(self.detector.no_images)
        return [sample.given_candidates for sample in samples]

    def box_features(self, maps: Sequence[Tensor], samples: SampleList, boxes: list[Tensor]) -> tuple[Tensor, None]:
        return torch.cat(boxes)[:, :0], None

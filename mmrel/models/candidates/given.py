"""Stands in for a detector from another framework, whose candidates come from a file."""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from mmdet.models import BaseDetector
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from torch import Tensor

from mmrel.errors import MMRelError
from mmrel.models.candidates.pooled import PooledAdapter

NO_IMAGES = (
    "This model was trained on --candidates, so it takes boxes and not images. Score it with "
    "`mmrel test --candidates FILE`, or call it through mmrel.apis.load_learned_nms."
)


@MODELS.register_module()
class GivenCandidates(BaseDetector):
    """Its candidates are each sample's `given_candidates`. `test_cfg` is the NMS that learned NMS has to beat."""

    def __init__(self, num_classes: int, test_cfg: dict) -> None:
        super().__init__(data_preprocessor=dict(type="DetDataPreprocessor"))
        self.num_classes, self.test_cfg, self.backbone = num_classes, test_cfg, None

    def extract_feat(self, batch_inputs: Tensor) -> tuple[Tensor]:
        return (batch_inputs[:, :0],)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise MMRelError("This model has neither a detector nor learned NMS.")

    loss = predict = _forward = _refuse


class GivenAdapter(PooledAdapter):
    @property
    def num_classes(self) -> int:
        return self.detector.num_classes

    def _predict(self, maps: Sequence[Tensor], samples: SampleList) -> list:
        if "given_candidates" not in samples[0]:
            raise MMRelError(NO_IMAGES)
        return [sample.given_candidates for sample in samples]

    def look_at(self, maps: Sequence[Tensor], boxes: list[Tensor]) -> tuple[Tensor, None]:
        return torch.cat(boxes)[:, :0], None

"""A trained model as plain data, before any module is built."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from mmengine.config import ConfigDict
from torch import Tensor

from mmrel.errors import MMRelError


@dataclass
class TrainedModel:
    """All that is taken from a checkpoint.

    Attributes:
        source: how the user named it, for messages.
        model: a `RelationDetector`'s config.
        pipeline: its test pipeline.
        data: the folder it was trained on, if the checkpoint says.
        learned_nms_rejected: it was trained with learned NMS, which then lost to NMS or Soft-NMS.
    """

    source: str
    model: ConfigDict
    pipeline: list[dict]
    weights: dict[str, Tensor]
    classes: list[str]
    predicates: list[str]
    data: str | None = None
    learned_nms_rejected: bool = False

    def check_classes(self, dataset: Any) -> None:
        """mmdet's own data sets number their classes themselves, and are not matched by name."""
        for own, other in zip_longest(self.classes, dataset.metainfo.get("classes") or self.classes):
            if own != other:
                raise MMRelError(
                    f"{self.source}: has the class {own!r} where the data set has {other!r}. Pass --data DIR."
                )


def given_boxes_model(source: str, classes: Sequence[str]) -> TrainedModel:
    """In a detector's place, where the boxes are given."""
    model = ConfigDict(type="RelationDetector", base="GivenBoxes", num_classes=len(classes))
    pipeline = [dict(type="LoadNoImage"), dict(type="PackDetInputs")]
    return TrainedModel(source, model, pipeline, weights={}, classes=list(classes), predicates=[])


def without_parts(weights: dict[str, Tensor], *parts: str) -> dict[str, Tensor]:
    """A state dict without the weights of these modules."""
    result = copy.copy(weights)  # With its modules' versions, which a new dict would lack.
    for name in weights:
        if name.startswith(tuple(f"{part}." for part in parts)):
            del result[name]
    return result

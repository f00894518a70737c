"""Scores a detector whose class names are not the data's, such as one that knows COCO's."""

from collections.abc import Sequence
from typing import Any

from mmengine.evaluator import Evaluator

from mmrel.engine.checkpoints.vocabulary import match_names


def in_data_names(detector_classes: Sequence[str], data_classes: Sequence[str]) -> list[str]:
    """Each of the detector's classes by the data's name for it, or by its own where the data has none."""
    matches = match_names(detector_classes, data_classes)
    return [
        data_classes[match] if match < len(data_classes) else name for name, match in zip(detector_classes, matches)
    ]


class RelabellingEvaluator(Evaluator):
    """Hands its metrics, and the hooks after it, the boxes with other labels.

    Args:
        labels: the new label for each of the detector's.
    """

    def __init__(self, evaluator: Evaluator, labels: Sequence[int]) -> None:
        super().__init__(evaluator.metrics)
        self.labels = labels

    def process(self, data_samples: Sequence[Any], data_batch: Any = None) -> None:
        for sample in data_samples:
            found = sample.pred_instances
            found.labels = found.labels.new_tensor(self.labels)[found.labels]
        super().process(data_samples, data_batch)

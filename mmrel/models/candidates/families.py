"""Which adapter fits a detector."""

import math

import torch
from mmdet.models import BaseDetector, DetectionTransformer, SingleStageDetector, SparseRCNN, TwoStageDetector

from mmrel.errors import MMRelError
from mmrel.models.candidates.base import Adapter
from mmrel.models.candidates.pooled import DenseAdapter, DETRAdapter
from mmrel.models.candidates.roi import RoIAdapter

_FAMILIES = {TwoStageDetector: RoIAdapter, SingleStageDetector: DenseAdapter, DetectionTransformer: DETRAdapter}
_PROBE_SIZE = 128  # The coarsest stride that a pyramid has.


def adapter_for(detector: BaseDetector) -> Adapter:
    """The maps' strides and width are measured on a blank image, since no config key states them for every neck."""
    adapter = next((adapter for family, adapter in _FAMILIES.items() if isinstance(detector, family)), None)
    if adapter is None or isinstance(detector, SparseRCNN):
        raise MMRelError(f"{type(detector).__name__} is not a two-stage, dense or DETR-like box detector.")
    was_training = detector.training
    with torch.no_grad():
        detector.eval()
        maps = detector.extract_feat(torch.zeros(1, 3, _PROBE_SIZE, _PROBE_SIZE))
        detector.train(was_training)
    strides = [2 ** round(math.log2(_PROBE_SIZE / level.shape[-1])) for level in maps]
    return adapter(detector, strides, maps[0].shape[1])  # type: ignore[abstract]

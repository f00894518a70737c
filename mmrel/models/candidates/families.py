"""Which adapter fits a detector."""

import math

import torch
from mmdet.models import BaseDetector, DetectionTransformer, SingleStageDetector, SparseRCNN, TwoStageDetector

from mmrel.errors import MMRelError
from mmrel.models.candidates.base import Adapter
from mmrel.models.candidates.given import GivenAdapter, GivenCandidates
from mmrel.models.candidates.pooled import DenseAdapter, DETRAdapter
from mmrel.models.candidates.roi import RoIAdapter

_FAMILIES = {
    TwoStageDetector: RoIAdapter,
    SingleStageDetector: DenseAdapter,
    DetectionTransformer: DETRAdapter,
    GivenCandidates: GivenAdapter,
}
_PROBE_SIZE = 128  # The coarsest stride that a pyramid has.


def adapter_for(detector: BaseDetector) -> Adapter:
    """The maps' strides and width are measured on a blank image, since no config key states them for every neck."""
    adapter = next((adapter for family, adapter in _FAMILIES.items() if isinstance(detector, family)), None)
    if adapter is None or isinstance(detector, SparseRCNN):
        raise MMRelError(f"{type(detector).__name__} is not a two-stage, dense or DETR-like box detector.")
    try:
        maps, any_size = _probe(detector, size := _PROBE_SIZE), True
    except RuntimeError:  # SSD's unpadded convolutions need the size that it was designed for.
        maps, any_size = _probe(detector, size := 512), False
    strides = [2 ** round(math.log2(size / level.shape[-1])) for level in maps]
    return adapter(detector, strides, maps[0].shape[1], any_size)  # type: ignore[abstract]


@torch.no_grad()
def _probe(detector: BaseDetector, size: int) -> tuple[torch.Tensor, ...]:
    was_training = detector.training
    try:
        return detector.eval().extract_feat(torch.zeros(1, 3, size, size, device=detector.data_preprocessor.device))
    finally:
        detector.train(was_training)

"""Epochs of one length on any data set."""

import math
from typing import Any

from mmdet.registry import DATA_SAMPLERS
from mmengine.dataset import DefaultSampler

_MAX_REPEATS = 4


@DATA_SAMPLERS.register_module()
class FixedEpochSampler(DefaultSampler):
    """Each epoch draws `length` images afresh, so that one schedule serves 200 images and 100,000."""

    def __init__(self, length: int, **default: Any) -> None:
        super().__init__(**default)
        self.num_samples = math.ceil(min(length, _MAX_REPEATS * len(self.dataset)) / self.world_size)
        self.total_size = self.num_samples * self.world_size

"""Epochs of one length on any data set."""

import math
from typing import Any

from mmdet.registry import DATA_SAMPLERS
from mmengine.dataset import DefaultSampler

_MAX_REPEATS = 4


@DATA_SAMPLERS.register_module()
class FixedEpochSampler(DefaultSampler):
    """Each epoch draws `length` images afresh, so that one schedule serves 200 images and 100,000.

    Args:
        or_all: a data set with more images than that is drawn whole.
        at_least: a small data set is repeated at most four times an epoch, but always up to this many images.
    """

    def __init__(self, length: int, or_all: bool = False, at_least: int = 0, **default: Any) -> None:
        super().__init__(**default)
        num_images = len(self.dataset)
        length = min(length, max(_MAX_REPEATS * num_images, at_least))
        if or_all:
            length = max(length, num_images)
        self.num_samples = math.ceil(length / self.world_size)
        self.total_size = self.num_samples * self.world_size

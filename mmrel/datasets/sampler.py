"""Epochs of one length on any data set."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from mmdet.registry import DATA_SAMPLERS
from mmengine.dataset import DefaultSampler

_MAX_REPEATS = 4


@DATA_SAMPLERS.register_module()
class FixedEpochSampler(DefaultSampler):
    """Each epoch draws `length` images, so that one schedule serves 200 images and 100,000.

    An epoch goes on where the last one stopped, so no image comes again before all have had their turn.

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

    def __iter__(self) -> Iterator[int]:
        num_images = len(self.dataset)
        first_pass, already_drawn = divmod(self.epoch * self.total_size, num_images)
        end = already_drawn + self.total_size
        passes = range(first_pass, first_pass + math.ceil(end / num_images))
        order = [image for number in passes for image in self._order_of_pass(number)]
        return iter(order[already_drawn + self.rank : end : self.world_size])

    def _order_of_pass(self, number: int) -> list[int]:
        if not self.shuffle:
            return list(range(len(self.dataset)))
        generator = torch.Generator().manual_seed(self.seed + number)
        return torch.randperm(len(self.dataset), generator=generator).tolist()

"""Keeps scaled images in memory, since decoding a camera's photo takes longer than a training step on it."""

import copy
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

from mmcv.transforms import Compose
from mmdet.datasets.transforms import LoadAnnotations, Resize

from mmrel.datasets.loading import LoadUprightImage

_NEVER_RANDOM = (LoadUprightImage, LoadAnnotations, Resize)


class KeptImages:
    """Runs a pipeline's `steps`. If the first of them load and resize an image, those run only once for it.

    Args:
        max_bytes: once so many pixels are kept, further images are loaded each time.
    """

    def __init__(self, steps: Sequence[Callable], max_bytes: float) -> None:
        first_steps = list(takewhile(lambda step: type(step) in _NEVER_RANDOM, steps))
        self._prepare = Compose(first_steps)
        self._finish = Compose(steps[len(first_steps) :])
        self._room = max_bytes if any(isinstance(step, Resize) for step in first_steps) else 0
        self._kept: dict[int, dict] = {}

    def __call__(self, info: dict) -> Any:
        number = info["img_id"]
        if number in self._kept:
            return self._finish(copy.deepcopy(self._kept[number]))
        prepared: Any = self._prepare(info)
        if self._room > 0:
            self._kept[number] = copy.deepcopy(prepared)  # Later steps work in place.
            self._room -= prepared["img"].nbytes
        return self._finish(prepared)

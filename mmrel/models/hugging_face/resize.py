"""The resizing of YOLOS's image processor."""

import mmcv
from mmdet.datasets.transforms import Resize
from mmdet.registry import TRANSFORMS


@TRANSFORMS.register_module()
class ResizeToMultiple:
    """mmdet's `Resize` with `keep_ratio`, to sides that are then rounded down to whole patches.

    Args:
        scale: the limits on the longer and the shorter side.
        interpolation, backend: as for `Resize`.
    """

    def __init__(self, scale: tuple[int, int], multiple: int, interpolation: str, backend: str) -> None:
        self.scale = tuple(scale)
        self.multiple = multiple
        self.interpolation = interpolation
        self.backend = backend

    def __call__(self, results: dict) -> dict:
        height, width = results["img"].shape[:2]
        fitted_sides = mmcv.rescale_size((width, height), self.scale)
        size = tuple(max(side // self.multiple, 1) * self.multiple for side in fitted_sides)
        return Resize(scale=size, keep_ratio=False, interpolation=self.interpolation, backend=self.backend)(results)

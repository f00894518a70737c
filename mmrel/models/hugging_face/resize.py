"""The resizing of YOLOS's image processor."""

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
        # mmcv rounds where transformers cuts off, and here that pixel could cost or gain a whole patch.
        from transformers.image_transforms import get_size_with_aspect_ratio

        shape = results["img"].shape[:2]
        fitted_height, fitted_width = get_size_with_aspect_ratio(shape, size=min(self.scale), max_size=max(self.scale))
        size = tuple(max(side // self.multiple, 1) * self.multiple for side in (fitted_width, fitted_height))
        return Resize(scale=size, keep_ratio=False, interpolation=self.interpolation, backend=self.backend)(results)

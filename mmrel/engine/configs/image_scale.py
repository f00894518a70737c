"""Applies the key `image_scale` to every step that states a size in pixels."""

import copy
from collections.abc import Sequence
from typing import Any

from mmengine.config import Config

from mmrel.compat.config_tree import nested_dicts

# In the order in which the config's own scale is looked for. Hooks can hold a second training pipeline, and a model's
# data preprocessor can resize or pad whole batches.
_PLACES = ("test_dataloader", "val_dataloader", "train_dataloader", "custom_hooks", "model")
# Pairs that limit an image's longer and its shorter side.
_SCALES = {
    "Resize": "scale",
    "FixScaleResize": "scale",
    "RandomResize": "scale",
    "RandomChoiceResize": "scales",
}
# Lengths that must stay in proportion to the image.
_LENGTHS = {
    "Pad": ("size",),
    "RandomCrop": ("crop_size",),
    "RandomCenterCropPad": ("crop_size",),
    "FixShapeResize": ("width", "height"),
    "Mosaic": ("img_scale",),
    "CachedMosaic": ("img_scale",),
    "MixUp": ("img_scale",),
    "CachedMixUp": ("img_scale",),
    "RandomAffine": ("border",),
    "BatchFixedSizePad": ("size",),
    "BatchSyncRandomResize": ("random_size_range",),
}


def with_image_scale(cfg: Config) -> Config:
    """`image_scale`, if the config has it, becomes the scale of every `Resize`.

    Random scales, crops, mosaics and padding grow or shrink by as much as the test images do, so that a recipe
    keeps its augmentation.
    """
    result = copy.deepcopy(cfg)
    steps = list(nested_dicts([result.get(place) for place in _PLACES]))
    old_scale = own_scale(steps)
    if not cfg.get("image_scale") or old_scale is None:
        return result
    new_scale = _pairs(cfg.image_scale)[0]
    long_ratio = max(new_scale) / max(old_scale)
    short_ratio = min(new_scale) / min(old_scale)
    for step in steps:
        kind = step.get("type")
        if kind == "Resize":
            step["scale"] = new_scale
        elif kind in _SCALES and step.get(_SCALES[kind]):
            step[_SCALES[kind]] = _rescaled(step[_SCALES[kind]], long_ratio, short_ratio)
        elif kind in _LENGTHS and not step.get("crop_type", "").startswith("relative"):
            for key in _LENGTHS[kind]:
                if step.get(key):
                    step[key] = _stretched(step[key], long_ratio)
    return result


def own_scale(steps: list[dict]) -> tuple | None:
    """The largest scale of the first step that resizes."""
    for step in steps:
        if step.get("type") in _SCALES and step.get(_SCALES[step["type"]]):
            return max(_pairs(step[_SCALES[step["type"]]]), key=min)
    return None


def _pairs(scales: Any) -> list[tuple]:
    """A scale is stated as one number, as a pair, or as a list of pairs."""
    if not isinstance(scales, Sequence):
        return [(scales, scales)]
    return [tuple(pair) for pair in scales] if isinstance(scales[0], Sequence) else [tuple(scales)]


def _rescaled(scales: Any, long_ratio: float, short_ratio: float) -> Any:
    if not isinstance(scales, Sequence):
        return round(scales * long_ratio)
    if isinstance(scales[0], Sequence):
        return [_rescaled(pair, long_ratio, short_ratio) for pair in scales]
    first, second = scales
    if first >= second:
        return round(first * long_ratio), round(second * short_ratio)
    return round(first * short_ratio), round(second * long_ratio)


def _stretched(lengths: Any, ratio: float) -> Any:
    return tuple(round(one * ratio) for one in lengths) if isinstance(lengths, Sequence) else round(lengths * ratio)

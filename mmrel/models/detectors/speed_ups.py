"""What `RelationDetector(fast=True)` changes. None of it changes a weight's name or, beyond rounding, an output."""

import copy

from mmengine.config import ConfigDict
from torch import nn

from mmrel.models.backbones import FoldedResNet
from mmrel.models.roi_heads import FastRoIExtractor

_FASTER_TYPES = {"ResNet": "FoldedResNet", "SingleRoIExtractor": "FastRoIExtractor"}


def with_fast_modules(detector: ConfigDict) -> ConfigDict:
    """A detector's config with mmrel's faster subclasses named in place of mmdet's modules."""
    detector = copy.deepcopy(detector)
    roi_head = detector.get("roi_head") or {}
    for part in (detector.get("backbone"), roi_head.get("bbox_roi_extractor"), roi_head.get("mask_roi_extractor")):
        if isinstance(part, dict) and part.get("type") in _FASTER_TYPES:
            part["type"] = _FASTER_TYPES[part["type"]]
    return detector


def can_run_channels_last(detector: nn.Module) -> bool:
    """Convolutions are faster on maps in that layout, and pass it on to all that follows them."""
    return isinstance(getattr(detector, "backbone", None), FoldedResNet) and not _has_compiled_ops(detector)


def _has_compiled_ops(module: nn.Module) -> bool:
    """mmcv's ops read a map's raw memory as NCHW, so a channels-last map would be noise to them."""
    if isinstance(module, FastRoIExtractor):  # It hands its op contiguous maps.
        return False
    is_compiled = any(kind.__module__.startswith("mmcv.ops") for kind in type(module).__mro__)
    return is_compiled or any(map(_has_compiled_ops, module.children()))

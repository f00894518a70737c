"""Mixed precision that leaves boxes alone.

Autocast around a whole detector makes mmdet decode boxes in 16 bits, which rounds them to several pixels. Here only
the calls that are made of layers run under autocast, and what heads return is float32 again.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from mmdet.models import BaseRoIHead, DETRHead
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmengine.utils import apply_to
from torch import Tensor, nn

from mmrel.compat.old_torch import cpu_has_bfloat16
from mmrel.models.post_processors import RankRescorer
from mmrel.models.relation_heads import BaseRelationHead, PairFilter

_REGIONS = (
    (BaseDenseHead, "forward"),
    (BaseRoIHead, "_bbox_forward"),
    (BaseRoIHead, "_mask_forward"),
    (RankRescorer, "forward"),
    (PairFilter, "forward"),
    (BaseRelationHead, "forward"),
    (BaseRelationHead, "prepare"),
)
# These cost next to nothing, and 16-bit logits would tie many scores.
_OUTPUT_LAYERS = ("fc_cls", "fc_reg", "classifier")


def low_precision(device_type: str) -> torch.dtype | None:
    """The 16-bit type that the device computes in natively. Emulating one would be slower than float32."""
    if device_type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability() >= (8, 0) else torch.float16
    return torch.bfloat16 if device_type == "cpu" and cpu_has_bfloat16() else None


def _is_16_bit(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype in (torch.float16, torch.bfloat16)


def _widened(value: Any) -> Any:
    return apply_to(value, _is_16_bit, Tensor.float)


def _run(owner: nn.Module, method: Callable, widen: bool, *args: Any, **kwargs: Any) -> Any:
    device_type = next(owner.parameters()).device.type
    dtype = low_precision(device_type)
    if dtype is None:
        return method(*args, **kwargs)
    with torch.autocast(device_type, dtype):
        result = method(*args, **kwargs)
    if isinstance(result, dict):  # A RoI head's. Its pooled features are large, and only other regions read them.
        return {key: value if key in ("bbox_feats", "mask_feats") else _widened(value) for key, value in result.items()}
    return _widened(result) if widen else result


def _run_in_float32(method: Callable, x: Tensor) -> Tensor:
    with torch.autocast(x.device.type, enabled=False):
        return method(x.float())


def use_mixed_precision(detector: nn.Module, narrow_maps: bool) -> None:
    """Change `detector` in place.

    Args:
        narrow_maps: leave the feature maps in 16 bits, if all that reads them runs under autocast.
    """
    detector.extract_feat = partial(_run, detector, detector.extract_feat, not narrow_maps)  # type: ignore[arg-type, assignment]
    for module in detector.modules():
        for kind, name in _REGIONS:
            if isinstance(module, kind) and hasattr(module, name) and not isinstance(module, DETRHead):
                setattr(module, name, partial(_run, module, getattr(module, name), True))
        for name in _OUTPUT_LAYERS:
            if isinstance(layer := getattr(module, name, None), nn.Linear):
                layer.forward = partial(_run_in_float32, layer.forward)  # type: ignore[method-assign, assignment]

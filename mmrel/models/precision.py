"""The pieces of mixed precision: which 16-bit type a device has, and the way into it and back."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from mmengine.utils import apply_to
from torch import Tensor

from mmrel.compat.old_torch import cpu_has_bfloat16


def low_precision(device_type: str) -> torch.dtype | None:
    """The 16-bit type that the device computes in natively. Emulating one would be slower than float32."""
    if device_type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability() >= (8, 0) else torch.float16
    return torch.bfloat16 if device_type == "cpu" and cpu_has_bfloat16() else None


def autocast(device: torch.device, enabled: bool) -> AbstractContextManager:
    """16 bits if `enabled` and the device has them. Otherwise nothing changes, so a caller's own autocast stays."""
    dtype = low_precision(device.type) if enabled else None
    return nullcontext() if dtype is None else torch.autocast(device.type, dtype)


def without_autocast(device: torch.device) -> AbstractContextManager:
    """Older torch has no autocast for other devices, and refuses even to switch it off there."""
    return torch.autocast(device.type, enabled=False) if device.type in ("cpu", "cuda") else nullcontext()


def widened(value: Any) -> Any:
    """A tensor, or a nest of them, with the 16-bit ones as float32."""
    return apply_to(value, _is_16_bit, Tensor.float)


def _is_16_bit(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype in (torch.float16, torch.bfloat16)

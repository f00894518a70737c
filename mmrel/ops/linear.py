"""A linear map that takes the faster library on a CPU.

torch sends float32 products to MKL and convolutions to oneDNN. MKL holds back its wide kernels on AMD processors,
where the same product written as a 1×1 convolution runs twice as fast.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

_MIN_ROWS = 128  # A convolution repacks its weight on every call, which fewer rows do not repay.
_MIN_WORK = 1 << 28  # In multiply-adds. Smaller products gain less than oneDNN takes to set up a new shape.


def _multiplies_in_float32(x: Tensor) -> bool:
    """Not so under autocast, whose bfloat16 products go to oneDNN anyway."""
    return (x.new_empty(0, 0) @ x.new_empty(0, 0)).dtype == torch.float32


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`."""
    rows = x.shape[:-1].numel()
    large = rows >= _MIN_ROWS and rows * weight.numel() >= _MIN_WORK
    # With one thread, torch does not send 1×1 convolutions to oneDNN.
    to_onednn = x.device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.get_num_threads() > 1
    if not (large and to_onednn and _multiplies_in_float32(x)):
        return F.linear(x, weight, bias)
    pixels = x.reshape(1, rows, 1, -1).permute(0, 3, 1, 2)  # channels-last, without a copy
    return F.conv2d(pixels, weight[:, :, None, None], bias).permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)

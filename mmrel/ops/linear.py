"""A linear map that takes the faster library on a CPU.

torch sends float32 products to MKL, which holds back its wide kernels on AMD processors. There oneDNN, which torch
also ships and its compiler calls for linear layers, runs twice as fast.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from mmrel.ops.exporting import exporting

_MIN_ROWS = 128  # oneDNN repacks the weight on every call, which fewer rows do not repay.
_MIN_WORK = 1 << 28  # In multiply-adds. Smaller products gain less than oneDNN takes to set up a new shape.


def _multiplies_in_float32(x: Tensor) -> bool:
    """Not so under autocast, whose bfloat16 products go to oneDNN anyway."""
    return (x.new_empty(0, 0) @ x.new_empty(0, 0)).dtype == torch.float32


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _OneDNNLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (x, weight), (of_x, of_weight, of_bias) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _product(grad, weight.T) if of_x else None,
            _product(grad.T, x.T) if of_weight else None,
            grad.sum(0) if of_bias else None,
        )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`."""
    rows = 0 if exporting() else x.shape[:-1].numel()
    large = rows >= _MIN_ROWS and rows * weight.numel() >= _MIN_WORK
    if not (large and x.device.type == "cpu" and torch.backends.mkldnn.is_available() and _multiplies_in_float32(x)):
        return F.linear(x, weight, bias)
    return _OneDNNLinear.apply(x.reshape(rows, -1).contiguous(), weight, bias).view(*x.shape[:-1], -1)

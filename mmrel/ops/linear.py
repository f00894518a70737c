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
    """x @ weight.T + bias. The last three arguments ask for no activation."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _OneDNNLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        x, weight = ctx.saved_tensors
        x_needs_grad, weight_needs_grad, bias_needs_grad = ctx.needs_input_grad
        grad_x = _product(grad, weight.T) if x_needs_grad else None
        grad_weight = _product(grad.T, x.T) if weight_needs_grad else None
        grad_bias = grad.sum(dim=0) if bias_needs_grad else None
        return grad_x, grad_weight, grad_bias


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    if exporting() or x.device.type != "cpu":
        return False
    num_rows = x.shape[:-1].numel()
    is_large = num_rows >= _MIN_ROWS and num_rows * weight.numel() >= _MIN_WORK
    return is_large and torch.backends.mkldnn.is_available() and _multiplies_in_float32(x)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`."""
    if not _suits_onednn(x, weight):
        return F.linear(x, weight, bias)
    rows = x.reshape(-1, x.shape[-1]).contiguous()
    return _OneDNNLinear.apply(rows, weight, bias).view(*x.shape[:-1], -1)

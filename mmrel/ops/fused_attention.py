"""`relation_attention` with the paper's geometry, on the Triton kernels."""

from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from mmrel.ops.box_pairs import BoxPairs, centres_and_sizes, frequencies
from mmrel.ops.fused_kernels import BLOCK, HEADS, NEEDS_TF32, backward_kernel, forward_kernel

LAUNCH_OPTIONS = dict(num_warps=8, num_stages=1)  # More stages would not fit in a consumer GPU's shared memory.
_MIN_DOT_SIZE = 16  # `tl.dot` multiplies nothing smaller, and only powers of two.


class _Inputs(NamedTuple):
    """What both kernels read, under the names of their arguments. fused_kernels.py gives the layouts."""

    query: Tensor
    key: Tensor
    value: Tensor
    query_boxes: Tensor
    key_boxes: Tensor
    key_mask: Tensor
    frequencies: Tensor
    weight: Tensor
    bias: Tensor


def can_fuse(device: torch.device) -> bool:
    """Whether the kernels run on this GPU. Only NVIDIA's have TF32, from Ampere on."""
    if not NEEDS_TF32:
        return True
    return torch.version.cuda is not None and torch.cuda.get_device_capability(device) >= (8, 0)


def fused_relation_attention(
    query: Tensor, key: Tensor, value: Tensor, pairs: BoxPairs, weight: Tensor, bias: Tensor
) -> Tensor:
    """Arguments and result as for `relation_attention`; `weight` and `bias` are the geometry layer's."""
    query_boxes = torch.cat(centres_and_sizes(pairs.queries), dim=2).float()
    key_boxes = torch.cat(centres_and_sizes(pairs.keys), dim=2).float()
    key_mask = key.new_ones(key.shape[:2]) if pairs.key_mask is None else pairs.key_mask
    inputs = _Inputs(
        query=query,
        key=key,
        value=value,
        query_boxes=query_boxes,
        key_boxes=key_boxes,
        key_mask=key_mask.to(torch.int8),
        frequencies=frequencies(query_boxes),
        weight=weight.float(),
        bias=bias.float(),
    )
    return _FusedAttention.apply(*inputs)


class _FusedAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> Tensor:
        inputs = _Inputs(*(tensor.contiguous() for tensor in tensors))
        num_sets, num_queries, num_heads, _ = inputs.query.shape
        output = inputs.value.new_empty(num_sets, num_queries, num_heads, inputs.value.shape[3])
        log_sums = output.new_empty(num_sets, num_queries, num_heads, dtype=torch.float32)
        _launch(forward_kernel, inputs, num_rows=num_queries, output=output, log_sums=log_sums)
        ctx.save_for_backward(*inputs, output, log_sums)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        *tensors, output, log_sums = ctx.saved_tensors
        inputs = _Inputs(*tensors)
        grads = {
            f"grad_{name}": torch.zeros_like(getattr(inputs, name), dtype=torch.float32)
            for name in ("query", "key", "value", "weight", "bias")
        }
        _launch(
            backward_kernel,
            inputs,
            num_rows=inputs.key.shape[1],
            grad=grad.contiguous(),
            log_sums=log_sums,
            means=(grad.float() * output).sum(dim=3).contiguous(),
            **grads,
        )
        return tuple(grads.get(f"grad_{name}") for name in _Inputs._fields)


def _launch(kernel: Any, inputs: _Inputs, num_rows: int, **buffers: Tensor) -> None:
    """Start a program for each set, each block of its `num_rows` queries or keys, and each group of heads."""
    num_sets, num_queries, num_heads, depth = inputs.query.shape
    _, num_keys, _, width = inputs.value.shape
    grid = (num_sets, triton.cdiv(num_rows, BLOCK.value), triton.cdiv(num_heads, HEADS.value))
    with torch.cuda.device_of(inputs.query):
        kernel[grid](
            **inputs._asdict(),
            **buffers,
            n=num_queries,
            m=num_keys,
            num_heads=num_heads,
            depth=depth,
            width=width,
            scale=depth**-0.5,
            DEPTH=max(triton.next_power_of_2(depth), _MIN_DOT_SIZE),
            WIDTH=max(triton.next_power_of_2(width), _MIN_DOT_SIZE),
            **LAUNCH_OPTIONS,
        )

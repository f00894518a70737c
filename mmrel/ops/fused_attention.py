"""`relation_attention` with the paper's geometry, on the Triton kernels."""

from typing import Any

import torch
import triton
from torch import Tensor

from mmrel.ops.box_pairs import BoxPairs, centres_and_sizes, frequencies
from mmrel.ops.fused_kernels import BLOCK, HEADS, backward_kernel, forward_kernel

LAUNCH_OPTIONS = dict(num_warps=8, num_stages=1)  # More stages would not fit in a consumer GPU's shared memory.


def _launch(kernel: Any, rows: int, inputs: list[Tensor], *buffers: Tensor) -> None:
    (batch, n, heads, depth), (_, m, _, width) = inputs[0].shape, inputs[2].shape
    grid = batch, triton.cdiv(rows, BLOCK.value), triton.cdiv(heads, HEADS.value)
    padded = [max(triton.next_power_of_2(size), 16) for size in (depth, width)]  # What `tl.dot` can multiply.
    with torch.cuda.device_of(inputs[0]):
        kernel[grid](*inputs, *buffers, n, m, heads, depth, width, depth**-0.5, *padded, **LAUNCH_OPTIONS)


class _FusedAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> Tensor:
        inputs = [tensor.contiguous() for tensor in tensors]
        query, _, value = inputs[:3]
        output = value.new_empty(*query.shape[:3], value.shape[3])
        log_sums = query.new_empty(query.shape[:3], dtype=torch.float32)
        _launch(forward_kernel, query.shape[1], inputs, output, log_sums)
        ctx.save_for_backward(*inputs, output, log_sums)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        *inputs, output, log_sums = ctx.saved_tensors
        means = (grad.float() * output).sum(3).contiguous()
        grads = [torch.zeros_like(tensor, dtype=torch.float32) for tensor in (*inputs[:3], *inputs[-2:])]
        _launch(backward_kernel, inputs[1].shape[1], inputs, grad.contiguous(), log_sums, means, *grads)
        return *grads[:3], None, None, None, None, *grads[3:]


def fused_relation_attention(
    query: Tensor, key: Tensor, value: Tensor, pairs: BoxPairs, weight: Tensor, bias: Tensor
) -> Tensor:
    """Arguments and result as for `relation_attention`; `weight` and `bias` are the geometry layer's."""
    boxes = [torch.cat(centres_and_sizes(corners), dim=2).float() for corners in (pairs.queries, pairs.keys)]
    mask = key.new_ones(key.shape[:2], dtype=torch.int8) if pairs.key_mask is None else pairs.key_mask.to(torch.int8)
    return _FusedAttention.apply(query, key, value, *boxes, mask, frequencies(boxes[0]), weight.float(), bias.float())

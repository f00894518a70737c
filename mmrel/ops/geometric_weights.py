"""The paper's pair weights, G = max(Linear(E), 1e-6), without ever forming the embedding E.

E has 64 channels: 8 sines, then 8 cosines, of each of the x offset, the y offset, the width ratio and the height ratio.
"""

from typing import Any

import torch
from torch import Tensor

from mmrel.ops.box_pairs import NUM_WAVES, BoxPairs, size_waves
from mmrel.ops.exporting import exporting

MIN_WEIGHT = 1e-6  # The paper's ReLU, lifted off zero so that every row of the attention can be normalised.
EMBEDDING_CHANNELS = 64
_HALF = EMBEDDING_CHANNELS // 2  # The offsets have the first half, and the sizes the second.


def size_rotation(weight: Tensor) -> Tensor:
    """The size half of the geometry layer, as a bilinear form R in the two boxes' own `size_waves`.

    With a and b the angles of the query's and the key's size, the layer needs u·sin(a − b) + v·cos(a − b), which is
    (v·sin a − u·cos a)·sin b + (u·sin a + v·cos a)·cos b. No sine has to be taken per pair.

    Args:
        weight: [H, 64], the geometry layer's.

    Returns:
        [32, H, 32], from the query's waves to the factors of the key's.
    """
    u, v = weight[:, _HALF:].unflatten(1, (2, 2, NUM_WAVES)).unbind(2)  # Each [H, axis, wave].
    from_sine = torch.stack([v, u], dim=2)  # What sin a adds to the factors of sin b and of cos b.
    from_cosine = torch.stack([-u, v], dim=2)
    blocks = torch.stack([from_sine, from_cosine], dim=2)  # [H, axis, from, to, wave]

    # An axis meets only the same axis, and a wave only the same wave.
    same_wave = torch.eye(NUM_WAVES, dtype=weight.dtype, device=weight.device)
    same_axis = same_wave[:2, :2]
    rotation = torch.einsum("haftk,ab,kl->afkhbtl", blocks, same_axis, same_wave)
    return rotation.reshape(_HALF, -1, _HALF)


def geometric_weights(pairs: BoxPairs, weight: Tensor, bias: Tensor, rotation: Tensor) -> Tensor:
    """G as [B, H, N, M].

    Args:
        weight, bias: [H, 64] and [H], the geometry layer's.
        rotation: `size_rotation(weight)`.
    """
    num_sets, num_queries = pairs.queries.shape[:2]

    # `offset_waves` holds (sin a) / 2 and (cos a + 1) / 2: the weights double, and the bias makes up for the ones.
    by_function = weight[:, :_HALF].unflatten(1, (2, 2, NUM_WAVES)).transpose(1, 2)  # [H, sin or cos, axis, wave]
    offset_weight = 2 * by_function.flatten(1)  # [H, 32]
    constant = bias - by_function[:, 1].sum(dim=(1, 2))  # [H]

    size_factors = size_waves(pairs.queries) @ rotation.flatten(1)  # [B, N, H × 32]
    size_factors = size_factors.unflatten(2, (-1, _HALF)).transpose(1, 2)  # [B, H, N, 32]
    constants = constant[:, None, None].expand(num_sets, -1, num_queries, 1)  # For the 1 that ends `key_waves`.
    key_factors = torch.cat([size_factors, constants], dim=3).flatten(1, 2)  # [B, H × N, 33]

    shape = (num_sets, weight.shape[0], num_queries, pairs.keys.shape[1])
    if exporting():  # A graph cannot write into a buffer.
        total = (key_factors @ pairs.key_waves).view(shape) + (offset_weight @ pairs.offset_waves).view(shape)
        return total.clamp(min=MIN_WEIGHT)
    return _ClampedSum.apply(key_factors, pairs.key_waves, offset_weight, pairs.offset_waves).view(shape)


class _ClampedSum(torch.autograd.Function):
    """max(factors @ key_waves + weight @ offset_waves, 1e-6) in one buffer, which autograd would copy twice."""

    @staticmethod
    def forward(ctx: Any, factors: Tensor, key_waves: Tensor, weight: Tensor, offset_waves: Tensor) -> Tensor:
        total = factors @ key_waves  # [B, H × N, M]
        num_sets = len(total)
        by_head = total.view(num_sets, len(weight), -1)  # [B, H, N × M], in the same memory.
        by_head.baddbmm_(weight.expand(num_sets, -1, -1), offset_waves)
        total.clamp_(min=MIN_WEIGHT)
        ctx.save_for_backward(total, key_waves, offset_waves)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        total, key_waves, offset_waves = ctx.saved_tensors
        grad = torch.ops.aten.threshold_backward(grad, total, MIN_WEIGHT)  # Zero where the clamp acted.
        by_head = grad.reshape(len(total), -1, offset_waves.shape[2])  # [B, H, N × M]
        grad_factors = grad @ key_waves.mT
        grad_weight = (by_head @ offset_waves.mT).sum(dim=0)
        return grad_factors, None, grad_weight, None

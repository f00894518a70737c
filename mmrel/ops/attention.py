"""Attention whose weights are multiplied by a function of the boxes, computed tile by tile."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from mmrel.ops.box_pairs import BoxPairs

PairWeights = Callable[[BoxPairs], Tensor]
"""Gives a tile's positive weights [B, H, N, M]. Their logarithm is the attention's bias."""

_MASKED = -3e4  # Finite even in float16, so that a query without keys makes no NaN.
_CPU_TILE = 1 << 16  # In pairs: a tile's buffers stay in the processor's cache.
_GPU_TILE = 1 << 22  # Enough work to hide the kernel launches.
_MAX_STORED_PAIRS = 1 << 19  # Past that the backward pass computes each tile again, and memory is linear in N.


def _attend_tile(query: Tensor, key: Tensor, value: Tensor, pairs: BoxPairs, weigh: PairWeights | None) -> Tensor:
    """[B, H, N, V], from queries that are already scaled."""
    geometric = None if weigh is None else weigh(pairs).to(query.dtype)
    absent = None if pairs.key_mask is None else (~pairs.key_mask[:, None, None]).to(query.dtype) * _MASKED
    if geometric is not None and _has_fused_kernel(query, value):
        bias = geometric.log() if absent is None else geometric.log().add_(absent)
        return F.scaled_dot_product_attention(query, key, value, bias, scale=1.0)
    weights = (query @ key.mT if absent is None else query @ key.mT + absent).softmax(-1)
    if geometric is None:
        return weights @ value
    # softmax(ln G + s) is G·softmax(s), normalised: no logarithm, and the division moves to the small output.
    if value.dtype == torch.float16:  # Too narrow for weights near G's floor, until they are normalised.
        return F.normalize(weights.float() * geometric, p=1, dim=-1).half() @ value
    weights = weights * geometric
    return (weights @ value) / weights.sum(-1, keepdim=True)


def _has_fused_kernel(query: Tensor, value: Tensor) -> bool:
    """torch's CPU kernel gives the bias no gradient, wants equal widths, and gains nothing in 16 bits."""
    return not torch.is_grad_enabled() and query.shape[-1] == value.shape[-1] and query.dtype.itemsize > 2


def _looking_up(table: Tensor) -> PairWeights:
    """Reads G from that of the distinct boxes, [1, H, N', M']."""
    by_head, columns = table[0].flatten(1), table.shape[3]

    def weigh(pairs: BoxPairs) -> Tensor:
        assert pairs.ids is not None
        places = pairs.ids[0][:, :, None] * columns + pairs.ids[1][:, None]
        found = by_head.gather(1, places.view(1, -1).expand(len(by_head), -1))
        return found.unflatten(1, places.shape).transpose(0, 1)

    return weigh


def relation_attention(query: Tensor, key: Tensor, value: Tensor, pairs: BoxPairs, weigh: PairWeights | None) -> Tensor:
    """Σ_j softmax_j(ln G_ij + q_i·k_j / √D) v_j, for each head. A query without keys gets zeros.

    Args:
        query: [B, N, H, D].
        key: [B, M, H, D].
        value: [B, M, H, V].
        pairs: the boxes of the queries and keys.
        weigh: gives G; None attends by appearance alone.

    Returns:
        [B, N, H, V].
    """
    batch, rows, heads, depth = query.shape
    columns = key.shape[1]
    if pairs.count == 0:
        return value.new_zeros(batch, rows, heads, value.shape[-1])
    tile_rows = max((_CPU_TILE if query.device.type == "cpu" else _GPU_TILE) // columns, 32)
    tile_batch = max(tile_rows // rows, 1)
    tile_rows = math.ceil(rows / math.ceil(rows / tile_rows))
    recompute = torch.is_grad_enabled() and pairs.count > _MAX_STORED_PAIRS
    if weigh is not None and (distinct := pairs.distinct()) is not None:
        weigh = _looking_up(weigh(distinct))

    # Without gradients, tiles are written into one buffer. Kept apart, each small result would pin a hole in the heap
    # that the next tile's buffers no longer fit, and memory would grow with N² after all.
    output, tiles = value.new_empty(batch, rows, heads, value.shape[-1]), []
    for i, (q, k, v) in enumerate(zip(query.split(tile_batch), key.split(tile_batch), value.split(tile_batch))):
        q, k, v = (x.transpose(1, 2) for x in (q / math.sqrt(depth), k, v))
        if not _has_fused_kernel(q, v):  # Laid out once as the products want them, and not again for every tile.
            k, v = k.mT.contiguous().mT if tile_rows < rows else k.contiguous(), v.contiguous()
        for j, some in enumerate(q.split(tile_rows, dim=2)):
            where = slice(i * tile_batch, (i + 1) * tile_batch), slice(j * tile_rows, (j + 1) * tile_rows)

            def run(q: Tensor, k: Tensor, v: Tensor, where: tuple[slice, slice] = where) -> Tensor:
                return _attend_tile(q, k, v, pairs.tile(*where), weigh)

            mixed = checkpoint(run, some, k, v, use_reentrant=False) if recompute else run(some, k, v)
            if mixed.requires_grad:
                tiles.append(mixed.transpose(1, 2).flatten(0, 1))
            else:
                output[where] = mixed.transpose(1, 2)
    if tiles:
        output = torch.cat(tiles).unflatten(0, (batch, rows))
    return output if pairs.key_mask is None else output * pairs.key_mask.any(1)[:, None, None, None]

"""Attention whose weights are multiplied by a function of the boxes, computed tile by tile.

Shapes: B sets, each with N queries and M keys; H heads; D channels in a query or key, and V in a value.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from mmrel.ops.allocator import keep_freed_memory
from mmrel.ops.box_pairs import BoxPairs
from mmrel.ops.exporting import exporting
from mmrel.ops.tiles import tiles

_MASKED = -3e4  # Finite, so that a query without keys makes no NaN.
_MAX_STORED_PAIRS = 1 << 19  # Past that the backward pass computes each tile again, and memory is linear in N.


class PairWeights(NamedTuple):
    """`function(pairs, *tensors)` gives a tile's positive weights G [B, H, N, M]. Gradients reach the `tensors`."""

    function: Callable[..., Tensor]
    tensors: tuple[Tensor, ...] = ()

    def __call__(self, pairs: BoxPairs) -> Tensor:
        with torch.autocast(pairs.queries.device.type, enabled=False):  # ln G is ill-conditioned.
            return self.function(pairs, *self.tensors)


def look_up(pairs: BoxPairs, table: Tensor) -> Tensor:
    """A function for `PairWeights` that reads G from that of the distinct boxes, [H, N', M'], by `pairs.ids`."""
    assert pairs.ids is not None
    query_ids, key_ids = pairs.ids
    num_heads, _, num_columns = table.shape
    cells = query_ids[:, :, None] * num_columns + key_ids[:, None]  # [B, N, M]
    found = table.flatten(1).gather(1, cells.view(1, -1).expand(num_heads, -1))  # [H, B × N × M]
    return found.unflatten(1, cells.shape).transpose(0, 1)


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
    if exporting():
        weights = attention_weights(query, key, pairs, weigh)
        return (weights @ value.transpose(1, 2)).transpose(1, 2)
    if pairs.count == 0:
        return value.new_zeros(*query.shape[:3], value.shape[3])
    if value.dtype == torch.float16:  # Too narrow for weights near G's floor.
        return relation_attention(query.float(), key.float(), value.float(), pairs, weigh).half()

    keep_freed_memory()  # Every tile allocates the same few buffers.
    function, parameters = weigh or (None, ())
    inputs = (query, key, value, *parameters)
    needs_grad = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
    with torch.autocast(query.device.type, enabled=False):
        output = _TiledAttention.apply(pairs, function, needs_grad, *inputs)
    if pairs.key_mask is None:
        return output
    has_keys = pairs.key_mask.any(dim=1)  # [B]
    return output * has_keys[:, None, None, None]


def attention_weights(query: Tensor, key: Tensor, pairs: BoxPairs, weigh: PairWeights | None) -> Tensor:
    """What `relation_attention` mixes the values by, in full: [B, H, N, M]."""
    query = _heads_first(query.float()) / math.sqrt(query.shape[3])
    by_appearance = _appearance_weights(query, _heads_first(key.float()), pairs.key_mask)
    if weigh is None:
        return by_appearance
    return F.normalize(by_appearance * weigh(pairs), p=1, dim=-1, eps=1e-30)


def _heads_first(x: Tensor) -> Tensor:
    """From [B, N, H, D] to [B, H, N, D]."""
    return x.transpose(1, 2).contiguous()


def _appearance_weights(query: Tensor, key: Tensor, key_mask: Tensor | None) -> Tensor:
    """softmax(q·k) as [B, H, N, M], for scaled queries [B, H, N, D] and keys [B, H, M, D]."""
    scores = query @ key.mT
    if key_mask is not None:
        is_padding = ~key_mask[:, None, None]  # [B, 1, 1, M]
        scores.add_(is_padding.to(scores.dtype) * _MASKED)
    return scores.softmax(dim=-1)


class _TileWeights(NamedTuple):
    """The two factors of a tile's attention, both [B, H, N, M]. Only `by_geometry` is part of a graph."""

    by_appearance: Tensor
    by_geometry: Tensor | None

    def product(self, in_place: bool = False) -> Tensor:
        """Not normalised."""
        if self.by_geometry is None:
            return self.by_appearance
        if in_place:
            return self.by_appearance.mul_(self.by_geometry)
        return self.by_appearance * self.by_geometry


def _tile_weights(
    query: Tensor, key: Tensor, tile: BoxPairs, weigh: PairWeights | None, with_graph: bool
) -> _TileWeights:
    by_geometry = None
    if weigh is not None:
        with torch.set_grad_enabled(with_graph):
            by_geometry = weigh(tile).to(query.dtype)
    return _TileWeights(_appearance_weights(query, key, tile.key_mask), by_geometry)


def _add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    """total += left @ right without a temporary, for tensors [B, H, rows, columns]."""
    total.flatten(0, 1).baddbmm_(left.flatten(0, 1), right.flatten(0, 1))


class _TiledAttention(torch.autograd.Function):
    """softmax(ln G + s) is G·softmax(s), normalised: no logarithm, and the division moves to the small output.

    Autograd would give every tile its own full-size gradients for the keys and values. Here they add up in place.
    """

    @staticmethod
    def forward(
        ctx: Any,
        pairs: BoxPairs,
        function: Callable | None,
        needs_grad: bool,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        *parameters: Tensor,
    ) -> Tensor:
        """`function` and `parameters` are a `PairWeights`, taken apart so that autograd sees its tensors."""
        # One buffer: results kept apart would pin holes in the heap, and memory would grow with N² after all.
        output = value.new_empty(*query.shape[:3], value.shape[3])  # [B, N, H, V]
        query = _heads_first(query) / math.sqrt(query.shape[3])
        key = _heads_first(key)
        value = _heads_first(value)

        # G has a small graph of its own on each tile, which starts from these.
        leaves = tuple(parameter.detach().requires_grad_(needs_grad) for parameter in parameters)
        weigh = None if function is None else PairWeights(function, leaves)
        stores_tiles = needs_grad and pairs.count <= _MAX_STORED_PAIRS
        stored_tiles = []
        for sets, rows in tiles(pairs):
            tile = pairs.tile(sets, rows)
            factors = _tile_weights(query[sets, :, rows], key[sets], tile, weigh, with_graph=stores_tiles)
            if stores_tiles:
                stored_tiles.append(factors)
            weights = factors.product(in_place=not stores_tiles)
            mixed = (weights @ value[sets]).div_(weights.sum(dim=-1, keepdim=True))
            output[sets, rows] = mixed.transpose(1, 2)

        ctx.pairs = pairs
        ctx.weigh = weigh
        ctx.stored_tiles = stored_tiles
        ctx.save_for_backward(query, key, value, output)
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        query, key, value, output = ctx.saved_tensors
        leaves = ctx.weigh.tensors if ctx.weigh else ()
        grad_query = torch.zeros_like(query)
        grad_key = torch.zeros_like(key)
        grad_value = torch.zeros_like(value)
        grad_leaves = [torch.zeros_like(leaf) for leaf in leaves]

        for index, (sets, rows) in enumerate(tiles(ctx.pairs)):
            tile_query = query[sets, :, rows]
            if ctx.stored_tiles:
                factors = ctx.stored_tiles[index]
            else:
                factors = _tile_weights(tile_query, key[sets], ctx.pairs.tile(sets, rows), ctx.weigh, with_graph=True)
            weights = factors.product()

            # The output is (weights @ value) / totals. First back through the division, then through the product.
            totals = weights.sum(dim=-1, keepdim=True)
            grad_mixed = grad_output[sets, rows].transpose(1, 2) / totals  # [B, H, N, V]
            through_totals = (grad_mixed * output[sets, rows].transpose(1, 2)).sum(dim=-1, keepdim=True)
            _add_product(grad_value[sets], weights.mT, grad_mixed)
            grad_weights = (grad_mixed @ value[sets].mT).sub_(through_totals)  # [B, H, N, M]

            if leaves:
                grad_geometry = grad_weights * factors.by_appearance
                from_tile = torch.autograd.grad(factors.by_geometry, leaves, grad_geometry, retain_graph=True)
                torch._foreach_add_(grad_leaves, from_tile)

            grad_scores = grad_weights.mul_(weights)  # The weights are normalised, so softmax's own term vanishes.
            grad_query[sets, :, rows] = (grad_scores @ key[sets]).div_(math.sqrt(query.shape[3]))
            _add_product(grad_key[sets], grad_scores.mT, tile_query)

        grad_inputs = [grad.transpose(1, 2) for grad in (grad_query, grad_key, grad_value)]
        return None, None, None, *grad_inputs, *grad_leaves

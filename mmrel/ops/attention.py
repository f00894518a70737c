"""Attention whose weights are multiplied by a function of the boxes, computed tile by tile."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from mmrel.ops.box_pairs import BoxPairs
from mmrel.ops.exporting import exporting

_MASKED = -3e4  # Finite, so that a query without keys makes no NaN.
_CPU_TILE = 1 << 16  # In pairs: a tile's buffers stay in the processor's cache.
_GPU_TILE = 1 << 22  # Enough work to hide the kernel launches.
_MAX_STORED_PAIRS = 1 << 19  # Past that the backward pass computes each tile again, and memory is linear in N.

# glibc hands freed memory back to the system past twice the largest block that it has seen freed, up to 32 MB. Unless
# it has seen one that large, every tile's buffers are faulted in anew, which takes as long as the arithmetic.
torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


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
    places = pairs.ids[0][:, :, None] * table.shape[2] + pairs.ids[1][:, None]
    found = table.flatten(1).gather(1, places.view(1, -1).expand(len(table), -1))
    return found.unflatten(1, places.shape).transpose(0, 1)


def _rows_per_tile(columns: int, device: torch.device) -> int:
    return max((_CPU_TILE if device.type == "cpu" else _GPU_TILE) // columns, 32)


def sets_per_tile(rows: int, columns: int, device: torch.device) -> int:
    return max(_rows_per_tile(columns, device) // rows, 1)


def _tiles(pairs: BoxPairs) -> Iterator[tuple[slice, slice]]:
    """Slices of the sets, and of their queries, that cover all pairs."""
    (batch, rows), columns, device = pairs.queries.shape[:2], pairs.keys.shape[1], pairs.keys.device
    tile_batch = sets_per_tile(rows, columns, device)
    tile_rows = math.ceil(rows / math.ceil(rows / _rows_per_tile(columns, device)))
    for first_set in range(0, batch, tile_batch):
        for first_row in range(0, rows, tile_rows):
            yield slice(first_set, first_set + tile_batch), slice(first_row, first_row + tile_rows)


def _absent(pairs: BoxPairs, dtype: torch.dtype) -> Tensor | None:
    return None if pairs.key_mask is None else (~pairs.key_mask[:, None, None]).to(dtype) * _MASKED


def _by_appearance(query: Tensor, key: Tensor, pairs: BoxPairs) -> Tensor:
    scores, absent = query @ key.mT, _absent(pairs, query.dtype)
    return (scores if absent is None else scores.add_(absent)).softmax(-1)


def _by_head(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From [B, N, H, D] to [B, H, N, D], with the queries scaled."""
    query, key, value = (x.transpose(1, 2).contiguous() for x in (query, key, value))
    return query / math.sqrt(query.shape[3]), key, value


class _TiledAttention(torch.autograd.Function):
    """softmax(ln G + s) is G·softmax(s), normalised: no logarithm, and the division moves to the small output.

    Autograd would give every tile its own full-size gradients for the keys and values. Here they add up in place.
    """

    @staticmethod
    def forward(ctx: Any, pairs: BoxPairs, function: Callable | None, learning: bool, *inputs: Tensor) -> Tensor:
        query, key, value = _by_head(*inputs[:3])
        ctx.pairs, ctx.stored = pairs, []
        leaves = tuple(tensor.detach().requires_grad_(learning) for tensor in inputs[3:])
        ctx.weigh = function and PairWeights(function, leaves)
        store = learning and pairs.count <= _MAX_STORED_PAIRS
        # One buffer: results kept apart would pin holes in the heap, and memory would grow with N² after all.
        output = value.new_empty(*inputs[0].shape[:3], value.shape[3])
        for sets, rows in _tiles(pairs):
            tile, q, k, v = pairs.tile(sets, rows), query[sets, :, rows], key[sets], value[sets]
            with torch.set_grad_enabled(store):
                geometric = ctx.weigh(tile).to(q.dtype) if ctx.weigh else None
            weights = _by_appearance(q, k, tile)
            if store:
                ctx.stored.append((weights, geometric))
            if geometric is not None:
                weights = weights * geometric if store else weights.mul_(geometric)
            output[sets, rows] = (weights @ v).div_(weights.sum(-1, keepdim=True)).transpose(1, 2)
        ctx.save_for_backward(query, key, value, output)
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        query, key, value, output = ctx.saved_tensors
        leaves = ctx.weigh.tensors if ctx.weigh else ()
        grad_query, grad_key, grad_value = (torch.zeros_like(x) for x in (query, key, value))
        grad_leaves = [torch.zeros_like(leaf) for leaf in leaves]
        for i, (sets, rows) in enumerate(_tiles(ctx.pairs)):
            q, k, v = query[sets, :, rows], key[sets], value[sets]
            if ctx.stored:
                by_appearance, geometric = ctx.stored[i]
            else:
                tile = ctx.pairs.tile(sets, rows)
                with torch.enable_grad():
                    geometric = ctx.weigh(tile).to(q.dtype) if ctx.weigh else None
                by_appearance = _by_appearance(q, k, tile)
            weights = by_appearance if geometric is None else by_appearance * geometric
            grad_sum = grad[sets, rows].transpose(1, 2) / weights.sum(-1, keepdim=True)
            grad_value[sets].flatten(0, 1).baddbmm_(weights.flatten(0, 1).mT, grad_sum.flatten(0, 1))
            grad_weights = (grad_sum @ v.mT).sub_((grad_sum * output[sets, rows].transpose(1, 2)).sum(-1, keepdim=True))
            if leaves:
                parts = torch.autograd.grad(geometric, leaves, grad_weights * by_appearance, retain_graph=True)
                torch._foreach_add_(grad_leaves, parts)
            grad_scores = grad_weights.mul_(weights)  # The weights are normalised, so softmax's own term vanishes.
            grad_query[sets, :, rows] = (grad_scores @ k).div_(math.sqrt(q.shape[3]))
            grad_key[sets].flatten(0, 1).baddbmm_(grad_scores.flatten(0, 1).mT, q.flatten(0, 1))
        return None, None, None, *(x.transpose(1, 2) for x in (grad_query, grad_key, grad_value)), *grad_leaves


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
        return (attention_weights(query, key, pairs, weigh) @ value.transpose(1, 2)).transpose(1, 2)
    if pairs.count == 0:
        return value.new_zeros(*query.shape[:3], value.shape[3])
    if value.dtype == torch.float16:  # Too narrow for weights near G's floor.
        return relation_attention(query.float(), key.float(), value.float(), pairs, weigh).half()
    function, tensors = weigh or (None, ())
    learning = torch.is_grad_enabled() and any(x.requires_grad for x in (query, key, value, *tensors))
    with torch.autocast(query.device.type, enabled=False):
        output = _TiledAttention.apply(pairs, function, learning, query, key, value, *tensors)
    return output if pairs.key_mask is None else output * pairs.key_mask.any(1)[:, None, None, None]


def attention_weights(query: Tensor, key: Tensor, pairs: BoxPairs, weigh: PairWeights | None) -> Tensor:
    """What `relation_attention` mixes the values by, in full: [B, H, N, M]."""
    weights = _by_appearance(*_by_head(query.float(), key.float(), key)[:2], pairs)
    return weights if weigh is None else F.normalize(weights * weigh(pairs), p=1, dim=-1, eps=1e-30)

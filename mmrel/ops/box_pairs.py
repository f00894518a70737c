"""The geometry between query and key boxes."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from mmrel.ops.overlap import overlap_shares

MIN_OFFSET = 1e-3  # Keeps the logarithm finite for boxes with one centre.
MIN_WEIGHT = 1e-6  # The paper's ReLU, lifted off zero so that every row of the attention can be normalised.
NUM_WAVES = 8
OVERLAP_CHANNELS = 7
_MAX_SHARED_PAIRS = 1 << 19  # 64 MB of embedding. Past that, computing it again beats fetching it from memory.


class BoxPairs:
    """All pairs of query and key boxes. Modules that are given the same object share its embedding.

    Args:
        queries: [B, N, 4] as x1, y1, x2, y2.
        keys: [B, M, 4].
        key_mask: [B, M], False for padding.
        ids: [B, N] and [B, M], for pair weights that are looked up in a table.
    """

    def __init__(
        self, queries: Tensor, keys: Tensor, key_mask: Tensor | None = None, ids: tuple[Tensor, Tensor] | None = None
    ) -> None:
        precision = torch.promote_types(queries.dtype, torch.float32)
        self.queries = queries.detach().to(precision)
        self.keys = keys.detach().to(precision)
        self.key_mask, self.ids = key_mask, ids
        self._tiles: dict[tuple[int, ...], BoxPairs] = {}

    @property
    def count(self) -> int:
        return self.queries.shape[:2].numel() * self.keys.shape[1]

    def tile(self, batch: slice, rows: slice) -> BoxPairs:
        """The pairs of some queries."""
        mask = None if self.key_mask is None else self.key_mask[batch]
        ids = None if self.ids is None else (self.ids[0][batch, rows], self.ids[1][batch])
        tile = BoxPairs(self.queries[batch, rows], self.keys[batch], mask, ids)
        if ids is None and tile.queries.shape[1] < self.queries.shape[1]:  # Several tiles have these keys.
            tile.key_waves = self.key_waves[batch]
        if self.count > _MAX_SHARED_PAIRS:
            return tile
        return self._tiles.setdefault((batch.start, batch.stop, rows.start, rows.stop), tile)

    @cached_property
    def overlaps(self) -> Tensor:
        """[B, 7, N, M]: the three `overlap_shares`, and how far each side of the key lies from the query's."""
        queries, keys = (
            self.queries.permute(2, 0, 1).contiguous()[..., None],
            self.keys.permute(2, 0, 1).contiguous()[:, :, None],
        )
        sides = F.softsign(2 * (keys - queries) / (queries[2:] - queries[:2]).clamp(min=1).repeat(2, 1, 1, 1))
        return torch.stack([*overlap_shares(queries, keys), *sides], dim=1)

    @cached_property
    def key_waves(self) -> Tensor:
        """[B, 33, M]: the keys' `size_waves`, and a 1 for the bias."""
        return F.pad(size_waves(self.keys), (0, 1), value=1).mT

    @cached_property
    def offset_waves(self) -> Tensor:
        """[B, 32, N × M]: the half of the embedding that comes from the centres' offsets, the 16 sines first.

        In place of sin a and cos a it holds (sin a) / 2 and (cos a + 1) / 2. With t = tan(a / 2) these are
        t / (1 + t²) and 1 / (1 + t²), so one call to the math library gives both.
        """
        centres, sizes = (part.mT.contiguous()[..., None] for part in centres_and_sizes(self.queries))
        key_centres = centres_and_sizes(self.keys)[0].mT.contiguous()[:, :, None]
        offsets = (centres - key_centres).abs_().div_(sizes).clamp_(min=MIN_OFFSET).log_().flatten(2)
        waves = offsets.new_empty(len(offsets), 2, 2, NUM_WAVES, offsets.shape[2])
        t = torch.mul(offsets[:, :, None], frequencies(offsets)[:, None] / 2, out=waves[:, 0]).tan_()
        t.mul_(torch.addcmul(t.new_ones(()), t, t, out=waves[:, 1]).reciprocal_())
        return waves.flatten(1, 3)


def frequencies(like: Tensor) -> Tensor:
    """100 / 1000^(k / 8), made on the device: a copy from the host would make a GPU wait."""
    return 100 / 1000 ** (torch.arange(NUM_WAVES, dtype=like.dtype, device=like.device) / NUM_WAVES)


def centres_and_sizes(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Two of [..., 2]. Sizes count both end pixels, as the paper's code does."""
    starts, ends = boxes[..., :2], boxes[..., 2:]
    return (starts + ends) / 2, (ends - starts).clamp(min=0) + 1


def size_waves(boxes: Tensor) -> Tensor:
    """[..., 32]: 8 sines and 8 cosines of ln w, then of ln h."""
    angles = centres_and_sizes(boxes)[1].log()[..., None] * frequencies(boxes)
    return torch.cat([angles.sin(), angles.cos()], dim=-1).flatten(-2)


def size_rotation(weight: Tensor) -> Tensor:
    """The size half of the geometry layer, as a bilinear form R in the two boxes' own `size_waves`.

    With a and b the angles of the query's and the key's size, the layer needs u·sin(a − b) + v·cos(a − b), which is
    (v·sin a − u·cos a)·sin b + (u·sin a + v·cos a)·cos b. No sine has to be taken per pair.

    Args:
        weight: [H, 64], the geometry layer's.

    Returns:
        [32, H, 32], from the query's waves to the factors of the key's.
    """
    u, v = weight[:, 32:].unflatten(1, (2, 2, NUM_WAVES)).unbind(2)
    blocks = torch.stack([torch.stack([v, u], dim=2), torch.stack([-u, v], dim=2)], dim=2)  # head, axis, from, to, wave
    eye = torch.eye(NUM_WAVES, dtype=weight.dtype, device=weight.device)
    return torch.einsum("haftk,ab,kl->afkhbtl", blocks, eye[:2, :2], eye).reshape(32, -1, 32)


def geometric_weights(pairs: BoxPairs, weight: Tensor, bias: Tensor, rotation: Tensor) -> Tensor:
    """G = max(Linear(E), 1e-6), as [B, H, N, M].

    Args:
        weight, bias: [H, 64] and [H], the geometry layer's.
        rotation: `size_rotation(weight)`.
    """
    batch, rows = pairs.queries.shape[:2]
    of_offsets = weight[:, :32].unflatten(1, (2, 2, NUM_WAVES)).transpose(1, 2)  # As in `offset_waves`.
    constant = bias - of_offsets[:, 1].sum((1, 2))
    factors = (size_waves(pairs.queries) @ rotation.flatten(1)).unflatten(2, (-1, 32)).transpose(1, 2)
    factors = torch.cat([factors, constant[:, None, None].expand(batch, -1, rows, 1)], dim=3).flatten(1, 2)
    total = _ClampedSum.apply(factors, pairs.key_waves, 2 * of_offsets.flatten(1), pairs.offset_waves)
    return total.view(batch, len(weight), rows, -1)


class _ClampedSum(torch.autograd.Function):
    """max(factors @ key_waves + weight @ offset_waves, 1e-6) in one buffer, which autograd would copy twice."""

    @staticmethod
    def forward(ctx: Any, factors: Tensor, key_waves: Tensor, weight: Tensor, offset_waves: Tensor) -> Tensor:
        total = factors @ key_waves
        total.view(len(total), len(weight), -1).baddbmm_(weight.expand(len(total), -1, -1), offset_waves)
        ctx.save_for_backward(total.clamp_(min=MIN_WEIGHT), key_waves, offset_waves)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        total, key_waves, offset_waves = ctx.saved_tensors
        grad = torch.ops.aten.threshold_backward(grad, total, MIN_WEIGHT)
        by_head = grad.reshape(len(total), -1, offset_waves.shape[2])
        return grad @ key_waves.mT, None, (by_head @ offset_waves.mT).sum(0), None

"""The geometry between query and key boxes."""

from __future__ import annotations

from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from mmrel.ops.exporting import exporting
from mmrel.ops.overlap import overlap_shares

MIN_OFFSET = 1e-3  # Keeps the logarithm finite for boxes with one centre.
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
        self.key_mask = key_mask
        self.ids = ids
        self._tiles: dict[tuple[int, ...], BoxPairs] = {}

    @property
    def count(self) -> int:
        """B × N × M."""
        return self.queries.shape[:2].numel() * self.keys.shape[1]

    def tile(self, sets: slice, rows: slice) -> BoxPairs:
        """The pairs of some queries of some sets. Asked again, it gives the same object, unless there are too many."""
        key_mask = None if self.key_mask is None else self.key_mask[sets]
        ids = None
        if self.ids is not None:
            query_ids, key_ids = self.ids
            ids = (query_ids[sets, rows], key_ids[sets])
        tile = BoxPairs(self.queries[sets, rows], self.keys[sets], key_mask=key_mask, ids=ids)

        shares_its_keys = tile.queries.shape[1] < self.queries.shape[1]
        if shares_its_keys and ids is None:
            tile.key_waves = self.key_waves[sets]
        if self.count > _MAX_SHARED_PAIRS:
            return tile
        return self._tiles.setdefault((sets.start, sets.stop, rows.start, rows.stop), tile)

    @cached_property
    def overlaps(self) -> Tensor:
        """[B, 7, N, M]: the three `overlap_shares`, and how far each side of the key lies from the query's."""
        queries = self.queries.permute(2, 0, 1).contiguous()[..., None]  # [4, B, N, 1]
        keys = self.keys.permute(2, 0, 1).contiguous()[:, :, None]  # [4, B, 1, M]
        query_sizes = (queries[2:] - queries[:2]).clamp(min=1).repeat(2, 1, 1, 1)  # w, h, w, h
        side_offsets = F.softsign(2 * (keys - queries) / query_sizes)
        return torch.stack([*overlap_shares(queries, keys), *side_offsets], dim=1)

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
        log_offsets = self._log_offsets()  # [B, 2, N × M]
        if exporting():  # A graph cannot write into a buffer.
            angles = (log_offsets[:, :, None] * frequencies(log_offsets)[:, None]).flatten(1, 2)
            return torch.cat([angles.sin(), angles.cos() + 1], dim=1) / 2
        num_sets, num_axes, num_pairs = log_offsets.shape
        waves = log_offsets.new_empty(num_sets, 2, num_axes, NUM_WAVES, num_pairs)
        sines, cosines = waves[:, 0], waves[:, 1]  # Every step writes into these, so nothing else is allocated.

        half_angles = torch.mul(log_offsets[:, :, None], frequencies(log_offsets)[:, None] / 2, out=sines)
        tangents = half_angles.tan_()
        torch.addcmul(tangents.new_ones(()), tangents, tangents, out=cosines).reciprocal_()
        tangents.mul_(cosines)
        return waves.flatten(1, 3)

    def _log_offsets(self) -> Tensor:
        """[B, 2, N × M]: ln(|Δx| / w) and ln(|Δy| / h) between the centres, with the query's w and h."""
        centres, sizes = centres_and_sizes(self.queries)
        key_centres, _ = centres_and_sizes(self.keys)
        centres = centres.mT.contiguous()[..., None]  # [B, 2, N, 1]
        sizes = sizes.mT.contiguous()[..., None]
        key_centres = key_centres.mT.contiguous()[:, :, None]  # [B, 2, 1, M]
        offsets = (centres - key_centres).abs_().div_(sizes)
        return offsets.clamp_(min=MIN_OFFSET).log_().flatten(2)


def frequencies(like: Tensor) -> Tensor:
    """100 / 1000^(k / 8), made on the device: a copy from the host would make a GPU wait."""
    return 100 / wavelengths(NUM_WAVES, like)


def wavelengths(count: int, like: Tensor) -> Tensor:
    """[count]: 1000^(k / count), by which all of the paper's embeddings divide. In the type and place of `like`."""
    return 1000 ** (torch.arange(count, dtype=like.dtype, device=like.device) / count)


def sines_and_cosines(angles: Tensor) -> Tensor:
    """From [..., K] to [..., 2 K], the sines first."""
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


def centres_and_sizes(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Two of [..., 2]. Sizes count both end pixels, as the paper's code does."""
    starts, ends = boxes[..., :2], boxes[..., 2:]
    return (starts + ends) / 2, (ends - starts).clamp(min=0) + 1


def size_waves(boxes: Tensor) -> Tensor:
    """[..., 32]: 8 sines and 8 cosines of ln w, then of ln h."""
    _, sizes = centres_and_sizes(boxes)
    angles = sizes.log()[..., None] * frequencies(boxes)  # [..., 2, 8]
    return sines_and_cosines(angles).flatten(-2)

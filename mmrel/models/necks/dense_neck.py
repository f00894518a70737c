"""Relation modules between the cells of feature maps."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mmrel.errors import MMRelError
from mmrel.models.layers import RelationAttention
from mmrel.models.necks.base import AdditiveNeck
from mmrel.ops.box_pairs import BoxPairs

_ASSUMED_STRIDE = 8  # Of the finest map, when nobody says how large the images are. Only ratios of sizes matter.


class ImageExtents(NamedTuple):
    """Heights and widths in pixels: the batch's `padded` ones, and each image's `own`, [B, 2]."""

    padded: Sequence[int]
    own: Tensor


@MODELS.register_module()
class DenseRelationNeck(AdditiveNeck):
    """Follows any neck. Each map is pooled to a grid, all cells attend to each other, and the result is added back.

    The grids cover each image without its padding, and have the same number of cells on any image. Until it is
    trained, the neck changes nothing.

    Args:
        in_channels: of all maps, or of each.
        channels, num_heads, geometry: of the `depth` relation modules.
        grid: cells along each side on the finest map. Each further map has half as many.
    """

    def __init__(
        self,
        in_channels: int | Sequence[int],
        channels: int = 128,
        num_heads: int = 8,
        depth: int = 1,
        grid: int = 12,
        geometry: str | dict | None = "SinusoidalGeometry",
    ) -> None:
        super().__init__()
        self.grid = grid
        self.widths = [in_channels] if isinstance(in_channels, int) else list(in_channels)
        self.read = nn.ModuleList(
            nn.Sequential(nn.Linear(width, channels), nn.LayerNorm(channels)) for width in self.widths
        )
        self.write = nn.ModuleList(nn.Linear(channels, width, bias=False) for width in self.widths)
        self.relations = nn.ModuleList(
            RelationAttention(channels, num_heads, geometry=geometry, zero_start=True) for _ in range(depth)
        )

    def add_nothing(self) -> None:
        module: Any
        for module in self.relations:
            nn.init.zeros_(module.value.weight)
            nn.init.zeros_(module.value.bias)

    def forward(self, maps: Sequence[Tensor], extents: ImageExtents | None = None) -> tuple[Tensor, ...]:
        """`RelationDetector` gives the `extents`. In another detector, padding counts as image."""
        layers = self._layer_of_each(maps)
        padded, own = extents or _without_padding(maps[0])
        own = own.to(torch.promote_types(maps[0].dtype, torch.float32))
        grids = [_Grid(x, max(self.grid >> level, 1), padded, own) for level, x in enumerate(maps)]

        per_map = [self.read[layer](grid.pool(x)) for layer, grid, x in zip(layers, grids, maps)]
        cells = torch.cat(per_map, dim=1)  # [B, N, channels]
        boxes = torch.cat([grid.boxes for grid in grids], dim=1)  # [B, N, 4]
        pairs = BoxPairs(boxes, boxes)
        added = torch.zeros_like(cells)
        module: Any
        for module in self.relations:
            current = cells + added
            added = added + module.attend(current, current, pairs)

        parts = added.split([grid.count**2 for grid in grids], dim=1)
        changes = [grid.spread(self.write[layer](part)) for layer, grid, part in zip(layers, grids, parts)]
        return tuple(x + change for x, change in zip(maps, changes))

    def _layer_of_each(self, maps: Sequence[Tensor]) -> list[int]:
        """Which of `read` and `write` serves each map. With one `in_channels`, all share the first."""
        layers = [0] * len(maps) if len(self.widths) == 1 else list(range(len(self.widths)))
        widths = [x.shape[1] for x in maps]
        if widths != [self.widths[layer] for layer in layers]:
            raise MMRelError(f"DenseRelationNeck needs in_channels={widths}, as the maps have.")
        return layers


def _without_padding(finest: Tensor) -> ImageExtents:
    whole = [side * _ASSUMED_STRIDE for side in finest.shape[2:]]
    return ImageExtents(whole, torch.tensor([whole], device=finest.device).expand(len(finest), 2))


class _Grid:
    """`count` × `count` cells over the unpadded part of each image's map [B, C, H, W]. `sizes` is [B, 2] in pixels."""

    def __init__(self, level: Tensor, count: int, padded: Sequence[int], sizes: Tensor) -> None:
        self.count = count
        self.down = _axis_weights(level, level.shape[2], count, padded[0], sizes[:, 0])
        self.across = _axis_weights(level, level.shape[3], count, padded[1], sizes[:, 1])
        cells = torch.arange(count, dtype=sizes.dtype, device=level.device)
        corners = torch.cartesian_prod(cells, cells).flip(1)  # [count², 2] as x, y
        cell_sizes = sizes.flip(1) / count  # [B, 2] as width, height
        self.boxes = torch.cat([corners, corners + 1], dim=1) * cell_sizes.repeat(1, 2)[:, None]

    def pool(self, level: Tensor) -> Tensor:
        """The cells' means, [B, count², C]."""
        by_row = torch.einsum("bih,bchw->biwc", self.down.shares, level)
        return torch.einsum("bjw,biwc->bijc", self.across.shares, by_row).flatten(1, 2)

    def spread(self, cells: Tensor) -> Tensor:
        """Back to a map, bilinearly, with zeros in the padding."""
        by_row = torch.einsum("bjw,bijc->biwc", self.across.ramps, cells.unflatten(1, (self.count, self.count)))
        return torch.einsum("bih,biwc->bchw", self.down.ramps, by_row)


class _AxisWeights(NamedTuple):
    """[B, count, rows]: each row's share in a cell's mean, and each cell's bilinear weight in a row."""

    shares: Tensor
    ramps: Tensor


def _axis_weights(level: Tensor, rows: int, count: int, padded: int, own: Tensor) -> _AxisWeights:
    """Along one axis of a map that has `rows` for `padded` pixels, of which each image has `own` [B]."""
    used_rows = (own / _stride(padded, rows)).ceil().clamp(max=rows)[:, None, None]
    edges = torch.arange(rows + 1, device=level.device) * count / used_rows  # [B, 1, rows + 1], in cells
    cells = torch.arange(count, dtype=own.dtype, device=level.device)[:, None]
    shares = (edges - cells).clamp(0, 1).diff(dim=2)
    middles = (edges[..., 1:] + edges[..., :-1]) / 2
    distances = ((middles - 0.5).clamp(0, count - 1) - cells).abs()
    ramps = F.relu(1 - distances) * (middles < count)
    return _AxisWeights(shares.to(level.dtype), ramps.to(level.dtype))


def _stride(pixels: int, rows: int) -> float:
    """A power of two, if one gives so many rows by rounding up or down. A ViT's patches of 14 do not."""
    power_of_two = 2 ** round(math.log2(pixels / rows))
    return power_of_two if abs(pixels / power_of_two - rows) < 1 else pixels / rows

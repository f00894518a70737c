"""Relation modules between the cells of feature maps."""

import math
from collections.abc import Sequence

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mmrel.errors import MMRelError
from mmrel.models.layers import RelationAttention
from mmrel.ops.box_pairs import BoxPairs

_ASSUMED_STRIDE = 8  # Of the finest map, when nobody says how large the images are. Only ratios of sizes matter.


@MODELS.register_module()
class DenseRelationNeck(nn.Module):
    """Follows any neck. Each map is pooled to a grid, all cells attend to each other, and the result is added back.

    The grids cover each image without its padding, and have the same number of cells on any image. Until it is
    trained, the neck changes nothing.

    Args:
        in_channels: of all maps, or of each.
        channels, num_heads, geometry: of the `depth` relation modules.
        grid: cells along each side on the finest map. Each further map has half as many.

    Attributes:
        shapes: the batch's padded height and width, and each image's own [B, 2]. `RelationDetector` sets them;
            in another detector, padding counts as image.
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
        widths = [in_channels] if isinstance(in_channels, int) else list(in_channels)
        self.grid, self.widths = grid, widths
        self.read = nn.ModuleList(nn.Sequential(nn.Linear(w, channels), nn.LayerNorm(channels)) for w in widths)
        self.write = nn.ModuleList(nn.Linear(channels, width, bias=False) for width in widths)
        self.relations = nn.ModuleList(
            RelationAttention(channels, num_heads, geometry=geometry, zero_start=True) for _ in range(depth)
        )
        self.shapes: tuple[Sequence[int], Tensor] | None = None

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        layers = [level if len(self.widths) > 1 else 0 for level in range(len(maps))]
        if [x.shape[1] for x in maps] != self.widths * (len(maps) if len(self.widths) == 1 else 1):
            raise MMRelError(f"DenseRelationNeck needs in_channels={[x.shape[1] for x in maps]}, as the maps have.")
        whole = [side * _ASSUMED_STRIDE for side in maps[0].shape[2:]]
        padded, sizes = self.shapes or (whole, torch.tensor([whole], device=maps[0].device).expand(len(maps[0]), 2))
        sizes = sizes.to(torch.promote_types(maps[0].dtype, torch.float32))
        grids = [_Grid(x, max(self.grid >> level, 1), padded, sizes) for level, x in enumerate(maps)]

        start = torch.cat([self.read[i](grid.pool(x)) for i, grid, x in zip(layers, grids, maps)], dim=1)
        boxes = torch.cat([grid.boxes for grid in grids], dim=1)
        pairs, added = BoxPairs(boxes, boxes), torch.zeros_like(start)
        for module in self.relations:
            added = added + module.attend(start + added, start + added, pairs)  # type: ignore[operator]
        parts = added.split([grid.count**2 for grid in grids], dim=1)
        return tuple(x + grid.spread(self.write[i](part)) for i, grid, x, part in zip(layers, grids, maps, parts))


class _Grid:
    """`count` × `count` cells over the unpadded part of each image's map [B, C, H, W]. `sizes` is [B, 2] in pixels."""

    def __init__(self, level: Tensor, count: int, padded: Sequence[int], sizes: Tensor) -> None:
        self.count, cells = count, torch.arange(count, dtype=sizes.dtype, device=level.device)
        self.areas, self.ramps = [], []  # For y and x: each cell's weights on the map's rows, [B, count, rows].
        for rows, side, own in zip(level.shape[2:], padded, sizes.T):
            valid = (own / 2 ** round(math.log2(side / rows))).ceil().clamp(max=rows)[:, None, None]
            edges = torch.arange(rows + 1, device=level.device) * count / valid  # In cells.
            covered = (edges - cells[:, None]).clamp(0, 1).diff(dim=2)
            middles = (edges[..., 1:] + edges[..., :-1]) / 2
            ramp = F.relu(1 - ((middles - 0.5).clamp(0, count - 1) - cells[:, None]).abs())
            self.areas.append(covered.to(level.dtype))
            self.ramps.append((ramp * (middles < count)).to(level.dtype))
        corners = torch.cartesian_prod(cells, cells).flip(1)
        self.boxes = torch.cat([corners, corners + 1], dim=1) * (sizes.flip(1) / count).repeat(1, 2)[:, None]

    def pool(self, level: Tensor) -> Tensor:
        """The cells' means, [B, count², C]."""
        by_row = torch.einsum("bih,bchw->biwc", self.areas[0], level)
        return torch.einsum("bjw,biwc->bijc", self.areas[1], by_row).flatten(1, 2)

    def spread(self, cells: Tensor) -> Tensor:
        """Back to a map, bilinearly, with zeros in the padding."""
        by_row = torch.einsum("bjw,bijc->biwc", self.ramps[1], cells.unflatten(1, (self.count, self.count)))
        return torch.einsum("bih,biwc->bchw", self.ramps[0], by_row)

"""The pixel cue's CNN, which runs once an image."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmrel.models.relation_heads.pixels.grid import CELL, View

_EDGE_STRIDE = 2
_NUM_DIRECTIONS = 4
_MEAN_EDGE = 0.4  # Of `edge_strengths`, on drawings.
_STEM_CHANNELS = 16
_PAINTS = 4  # Channels for the inside of the boxes, and as many for their outlines.
_PAINT_GAIN = 3  # A class's paint starts about as strong as the image's features.
_COLOUR_UNIT = 128


def edge_strengths(image: Tensor) -> Tensor:
    """[1, 4, h / 2, w / 2]: how much the brightness of `image` [3, h, w] changes down, across and diagonally.

    The strengths are relative to the image's own. So pencil looks like ink, and chalk on a board like ink on paper.
    """
    grey = F.pad(image.mean(0)[None, None], (0, 1, 0, 1), mode="replicate")
    falling = grey[..., :-1, :-1] - grey[..., 1:, 1:]
    rising = grey[..., :-1, 1:] - grey[..., 1:, :-1]
    down = (falling + rising) * 0.5**0.5
    across = (falling - rising) * 0.5**0.5
    changes = down, across, falling, rising
    strengths = torch.cat([F.avg_pool2d(change.abs(), _EDGE_STRIDE) for change in changes], dim=1)
    typical = strengths.square().mean().sqrt() + 0.1  # The rounding errors of a blank image stay faint.
    return (strengths / typical).log1p()


def straight_lines(edges: Tensor) -> Tensor:
    """[2, H, W] from `edge_strengths`: how clearly a flat line runs through each cell, and an upright one.

    Drawn lines wander, so a line counts in the cells beside it too.
    """
    flatness = F.avg_pool2d(edges[:, :1] - edges[:, 1:2], CELL // _EDGE_STRIDE)
    return F.max_pool2d(torch.cat([flatness, -flatness], dim=1), 3, stride=1, padding=1)[0]


class Trunk(nn.Module):
    """Reads the image's edges and colours, and where the boxes of each class lie."""

    def __init__(self, num_classes: int, channels: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            conv_block(4 * _NUM_DIRECTIONS, _STEM_CHANNELS, kernel_size=3, padding=1),
            conv_block(_STEM_CHANNELS, channels, kernel_size=4, stride=2, padding=1),
        )
        self.paints = nn.Linear(num_classes + 1, 2 * _PAINTS)
        self.from_cells = nn.Linear(2 * _PAINTS + 3, channels)
        self.blocks = nn.ModuleList(
            conv_block(channels, channels, kernel_size=3, padding=dilation, dilation=dilation) for dilation in (1, 2, 1)
        )

    def forward(self, view: View, edges: Tensor, classes: Tensor) -> Tensor:
        """[1, channels, H, W], for the boxes' class distributions [M, C + 1]."""
        inside_paints, outline_paints = (_PAINT_GAIN * self.paints(classes)).chunk(2, dim=1)
        outlines = view.cover(0.5) - view.cover(-0.5)
        colours = F.avg_pool2d(view.image[None], CELL)[0].permute(1, 2, 0)  # [H, W, 3]
        colours = (colours - colours.mean((0, 1))) / _COLOUR_UNIT
        cells = torch.cat([view.cover() @ inside_paints, outlines @ outline_paints, colours], dim=2)

        blocks_of_edges = F.pixel_unshuffle(edges - _MEAN_EDGE, 2)  # [1, 16, 2 H, 2 W]
        x = self.stem(blocks_of_edges.contiguous(memory_format=torch.channels_last))
        x = x + self.from_cells(cells[None]).permute(0, 3, 1, 2)
        for block in self.blocks:
            x = x + block(x)
        return x


def conv_block(in_channels: int, out_channels: int, **conv: int) -> nn.Sequential:
    layer = nn.Conv2d(in_channels, out_channels, bias=False, **conv)  # type: ignore[arg-type]
    return nn.Sequential(layer, nn.GroupNorm(out_channels // 4, out_channels), nn.ReLU(inplace=True))

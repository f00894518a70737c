"""Features of what shows in the union of a pair's boxes."""

import torch
import torchvision
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mmrel.errors import MMRelError
from mmrel.models.relation_heads.cue import Cue
from mmrel.models.relation_heads.pixels.grid import cell_cover
from mmrel.ops.pair_layout import dual_masks, union_boxes
from mmrel.ops.roi_align import roi_align
from mmrel.structures import Pairs

_STRIDE = 8
_SMALL_AREA = 64  # In cells. A box of this area counts half as much as a tiny one.
_PAINT_GAIN = 4  # Two channels must keep up with the detector's many.


def _union_rois(pairs: Pairs, margin: float) -> Tensor:
    """[P, 5] as image index and box, clipped to the image."""
    unions = union_boxes(pairs.subject_boxes, pairs.object_boxes, margin)
    unions = unions.clamp(min=0).minimum(pairs.image_sizes[pairs.images].repeat(1, 2))
    return torch.cat([pairs.images[:, None].to(unions.dtype), unions], dim=1)


def _conv_block(in_channels: int, out_channels: int, stride: int) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
    return nn.Sequential(conv, nn.GroupNorm(4, out_channels), nn.ReLU(inplace=True))


@MODELS.register_module()
class UnionPool(Cue):
    """Pools the union from one map that all pairs share, marks both boxes in it, and reads it with a small CNN.

    The marks tell the convolutions which of the things in the union are the subject and the object. A frozen
    detector keeps little of what it did not need, such as lines and colours, so the map joins the detector's finest
    with a few layers on the pixels, and with where all the boxes are.

    Args:
        map_channels: of the detector's maps. The head sets it.
        channels: the width of the pooled map; the CNN doubles it.
        size: the side of the pooled map, a multiple of 4.
        margin: pixels added around the union.
    """

    def __init__(
        self, map_channels: int, out_channels: int = 256, channels: int = 32, size: int = 16, margin: float = 10
    ) -> None:
        super().__init__()
        if not map_channels:
            raise MMRelError("UnionPool needs a detector's maps. A model on boxes alone takes appearance=None.")
        self.out_channels = out_channels
        self.size = size
        self.margin = margin
        self.from_map = nn.Conv2d(map_channels + 2, channels, 1)
        self.from_pixels = nn.Sequential(
            nn.Conv2d(3, 16, 6, stride=4, padding=1, padding_mode="replicate"),
            nn.InstanceNorm2d(16, affine=True),  # Faint pencil then looks like ink.
            nn.ReLU(inplace=True),
            nn.Conv2d(16, channels, 3, stride=2, padding=1),
        )
        with torch.no_grad():  # The first filters start as edge detectors, blind to the brightness.
            first = self.from_pixels[0].get_parameter("weight")
            first.sub_(first.mean((2, 3), keepdim=True))
        self.joined = nn.Sequential(_conv_block(channels, channels, 1), nn.Conv2d(channels, channels - 2, 3, padding=1))
        self.layers = nn.Sequential(
            _conv_block(channels, channels, 1),
            _conv_block(channels, 2 * channels, 2),
            _conv_block(2 * channels, 2 * channels, 2),
            nn.Flatten(),
            nn.Linear(2 * channels * (size // 4) ** 2, out_channels),
            nn.ReLU(inplace=True),
        )

    def share(self, pairs: Pairs) -> Tensor:
        """The map [B, channels − 2, H / 8, W / 8] that the unions are pooled from."""
        from_pixels = self.from_pixels(pairs.pixels.contiguous(memory_format=torch.channels_last))
        height, width = from_pixels.shape[2:]
        detector_map = F.interpolate(pairs.feature_map, (height, width))
        painted = _painted_boxes(pairs, height, width).to(detector_map.dtype)
        from_map = self.from_map(torch.cat([detector_map, painted], dim=1))
        return self.joined(2 * from_pixels + from_map).relu()

    def forward(self, pairs: Pairs, shared: Tensor) -> Tensor:
        rois = _union_rois(pairs, self.margin)
        pooled = roi_align([shared], rois, torch.zeros_like(pairs.subjects), [_STRIDE], self.size)
        marks = dual_masks(pairs.subject_boxes, pairs.object_boxes, rois[:, 1:], self.size)  # [P, 2, size, size]
        marked = torch.cat([pooled, marks.to(pooled.dtype)], dim=1)
        return self.layers(marked.contiguous(memory_format=torch.channels_last))


def _painted_boxes(pairs: Pairs, height: int, width: int) -> Tensor:
    """[B, 2, H, W]: the scores of the boxes that cover each cell, with small boxes counting most, and evenly."""
    found = pairs.detections
    x1, y1, x2, y2 = (found.boxes / _STRIDE).unbind(1)
    smallness = 1 / (1 + (x2 - x1) * (y2 - y1) / _SMALL_AREA)
    paints = torch.stack([smallness, torch.ones_like(smallness)], dim=1)  # [M, 2]
    paints = paints * _PAINT_GAIN * found.scores[:, None]
    per_image = F.one_hot(found.images, len(pairs.image_sizes))[..., None] * paints[:, None]  # [M, B, 2]
    return torch.einsum("mbc,mh,mw->bchw", per_image, cell_cover(y1, y2, height), cell_cover(x1, x2, width))


@MODELS.register_module()
class UnionCrop(Cue):
    """The paper's appearance module: each union is cut from the image, resized, and sent through a CNN of its own.

    Args:
        backbone: an mmdet backbone. Its last map is averaged.
        backbone_channels: of that map.
        map_channels: unused; every appearance module is told it.
    """

    def __init__(
        self,
        backbone: dict,
        backbone_channels: int,
        map_channels: int = 0,
        out_channels: int = 256,
        size: int = 224,
        margin: float = 10,
    ) -> None:
        super().__init__()
        self.out_channels = out_channels
        self.size = size
        self.margin = margin
        self.backbone = MODELS.build(backbone)
        self.project = nn.Linear(backbone_channels, out_channels)

    def forward(self, pairs: Pairs, shared: None = None) -> Tensor:
        rois = _union_rois(pairs, self.margin)
        crops = torchvision.ops.roi_align(pairs.pixels, rois, self.size, sampling_ratio=1, aligned=True)
        return self.project(self.backbone(crops)[-1].mean((2, 3))).relu()

"""Features of what shows in the union of a pair's boxes.

Each module has `prepare`, for work that all pairs of a batch share, and maps `Pairs` to [P, out_channels].
"""

from dataclasses import replace

import torch
import torchvision
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mmrel.ops.pair_layout import dual_masks, union_boxes
from mmrel.ops.roi_align import roi_align
from mmrel.structures import Pairs


def _union_rois(pairs: Pairs, margin: float) -> Tensor:
    """[P, 5] as image index and box, clipped to the image."""
    unions = union_boxes(pairs.subject_boxes, pairs.object_boxes, margin)
    unions = unions.clamp(min=0).minimum(pairs.image_sizes[pairs.images].repeat(1, 2))
    return torch.cat([pairs.images[:, None].to(unions.dtype), unions], dim=1)


def _conv_block(in_channels: int, out_channels: int, stride: int) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
    return nn.Sequential(conv, nn.GroupNorm(4, out_channels), nn.ReLU(inplace=True))


@MODELS.register_module()
class UnionPool(nn.Module):
    """Pools the union from the detector's finest map, marks both boxes in it, and reads it with a small CNN.

    The marks tell the convolutions which of the things in the union are the subject and the object. A frozen
    detector keeps little of what it did not need, such as lines and colours, so two layers add that from the pixels.

    Args:
        map_channels: of the detector's maps. The detector sets it.
        channels: the width of the pooled map; the CNN doubles it.
        size: the side of the pooled map, a multiple of 4.
        margin: pixels added around the union.
    """

    def __init__(
        self, map_channels: int, out_channels: int = 256, channels: int = 32, size: int = 16, margin: float = 10
    ) -> None:
        super().__init__()
        self.out_channels, self.size, self.margin = out_channels, size, margin
        self.from_map = nn.Conv2d(map_channels, channels - 2, 1)
        self.from_pixels = nn.Sequential(
            nn.Conv2d(3, 16, 4, stride=4),
            nn.ReLU(inplace=True),
            nn.Conv2d(16, channels - 2, 3, stride=2, padding=1),
        )
        for conv in self.from_pixels[::2]:  # Else the pixels start far fainter than the map.
            nn.init.kaiming_normal_(conv.get_parameter("weight"))
        self.layers = nn.Sequential(
            _conv_block(channels, channels, 1),
            _conv_block(channels, 2 * channels, 2),
            _conv_block(2 * channels, 2 * channels, 2),
            nn.Flatten(),
            nn.Linear(2 * channels * (size // 4) ** 2, out_channels),
            nn.ReLU(inplace=True),
        )

    def prepare(self, pairs: Pairs) -> Pairs:
        seen = self.from_pixels(pairs.pixels.contiguous(memory_format=torch.channels_last))
        seen = F.adaptive_avg_pool2d(seen, pairs.feature_map.shape[2:])  # type: ignore[arg-type]
        return replace(pairs, feature_map=(seen + self.from_map(pairs.feature_map)).relu())

    def forward(self, pairs: Pairs) -> Tensor:
        rois = _union_rois(pairs, self.margin)
        pooled = roi_align([pairs.feature_map], rois, torch.zeros_like(pairs.subjects), [pairs.stride], self.size)
        marks = dual_masks(pairs.subject_boxes, pairs.object_boxes, rois[:, 1:], self.size)
        return self.layers(
            torch.cat([pooled, marks.to(pooled.dtype)], dim=1).contiguous(memory_format=torch.channels_last)
        )


@MODELS.register_module()
class UnionCrop(nn.Module):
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
        self.out_channels, self.size, self.margin = out_channels, size, margin
        self.backbone = MODELS.build(backbone)
        self.project = nn.Linear(backbone_channels, out_channels)

    def prepare(self, pairs: Pairs) -> Pairs:
        return pairs

    def forward(self, pairs: Pairs) -> Tensor:
        rois = _union_rois(pairs, self.margin)
        crops = torchvision.ops.roi_align(pairs.pixels, rois, self.size, sampling_ratio=1, aligned=True)
        return self.project(self.backbone(crops)[-1].mean((2, 3))).relu()

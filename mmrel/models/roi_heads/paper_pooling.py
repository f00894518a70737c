"""The RoI pooling of Relation Networks' detectors, which predate RoIAlign."""

from collections.abc import Sequence

import torch
from mmdet.models import SingleRoIExtractor
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import RoIPool

_SAMPLES = 4  # Along each side of a bin.
_OFFSET_SCALE = 0.1  # Of the box's size.


class DeformableRoIPool(nn.Module):
    """Average pooling whose bins are moved by offsets, which one layer predicts from the unmoved bins."""

    def __init__(self, size: int, scale: float, channels: int) -> None:
        super().__init__()
        self.output_size, self.scale = (size, size), scale
        self.offset = nn.Linear(channels * size**2, 2 * size**2)
        nn.init.zeros_(self.offset.weight)
        nn.init.zeros_(self.offset.bias)

    def forward(self, feats: Tensor, rois: Tensor) -> Tensor:
        """[R, C, S, S], for `rois` [R, 5] that are sorted by image."""
        shifts = rois.new_zeros(len(rois), 2, *self.output_size)
        offsets = self.offset(self._pool(feats, rois, shifts).flatten(1)).view_as(shifts)
        return self._pool(feats, rois, _OFFSET_SCALE * offsets.to(rois.dtype))

    def _pool(self, feats: Tensor, rois: Tensor, shifts: Tensor) -> Tensor:
        count = self.output_size[0] * _SAMPLES
        steps = (torch.arange(count, dtype=rois.dtype, device=rois.device) + 0.5) / count
        inside = torch.stack(torch.meshgrid(steps, steps, indexing="xy"))
        inside = inside + shifts.repeat_interleave(_SAMPLES, 2).repeat_interleave(_SAMPLES, 3)
        starts, ends = (rois[:, 1:] * self.scale)[..., None, None].split(2, dim=1)
        grid = 2 * (starts + inside * (ends - starts)).permute(0, 2, 3, 1) / rois.new_tensor(feats.shape[:1:-1]) - 1
        pooled = []
        for image, points in zip(feats, grid.split(rois[:, 0].long().bincount(minlength=len(feats)).tolist())):
            sampled = F.grid_sample(image[None], points.flatten(0, 1)[None], padding_mode="border", align_corners=False)
            bins = sampled.view(len(image), len(points), count // _SAMPLES, _SAMPLES, count // _SAMPLES, _SAMPLES)
            pooled.append(bins.mean((3, 5)).transpose(0, 1))
        return torch.cat(pooled)


@MODELS.register_module()
class PaperRoIExtractor(SingleRoIExtractor):
    """Max pooling on whole cells, or deformable pooling. Unlike mmcv's ops, both run on a CPU."""

    def __init__(
        self, out_channels: int, featmap_strides: Sequence[int], output_size: int = 7, deformable: bool = False
    ) -> None:
        layer = dict(size=output_size, channels=out_channels if deformable else None)
        super().__init__(layer, out_channels, featmap_strides)

    def build_roi_layers(self, layer_cfg: dict, featmap_strides: Sequence[int]) -> nn.ModuleList:
        size, channels = layer_cfg["size"], layer_cfg["channels"]
        return nn.ModuleList(
            DeformableRoIPool(size, 1 / stride, channels) if channels else RoIPool((size, size), 1 / stride)
            for stride in featmap_strides
        )

    def forward(self, feats: Sequence[Tensor], rois: Tensor) -> Tensor:
        return super().forward([level.float() for level in feats], rois)  # Or the boxes would be rounded to 16 bits.

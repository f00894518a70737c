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
        self.output_size = (size, size)
        self.scale = scale
        self.offset = nn.Linear(channels * size**2, 2 * size**2)
        nn.init.zeros_(self.offset.weight)
        nn.init.zeros_(self.offset.bias)

    def forward(self, feats: Tensor, rois: Tensor) -> Tensor:
        """[R, C, S, S], for `rois` [R, 5] that are sorted by image."""
        no_shifts = rois.new_zeros(len(rois), 2, *self.output_size)
        unmoved = self._pool(feats, rois, no_shifts)
        offsets = self.offset(unmoved.flatten(1)).view_as(no_shifts)
        return self._pool(feats, rois, _OFFSET_SCALE * offsets.to(rois.dtype))

    def _pool(self, feats: Tensor, rois: Tensor, shifts: Tensor) -> Tensor:
        """`shifts` [R, 2, S, S] moves each bin in x and y, in units of its box's size."""
        size = self.output_size[0]
        count = size * _SAMPLES  # K, the samples along a box's side.
        steps = (torch.arange(count, dtype=rois.dtype, device=rois.device) + 0.5) / count
        in_box = torch.stack(torch.meshgrid(steps, steps, indexing="xy"))  # [2, K, K], from 0 to 1
        in_box = in_box + shifts.repeat_interleave(_SAMPLES, 2).repeat_interleave(_SAMPLES, 3)  # [R, 2, K, K]
        starts, ends = (rois[:, 1:] * self.scale)[..., None, None].split(2, dim=1)
        on_map = (starts + in_box * (ends - starts)).permute(0, 2, 3, 1)  # [R, K, K, 2], in cells
        height, width = feats.shape[2:]
        grid = 2 * on_map / rois.new_tensor([width, height]) - 1

        pooled = []
        counts = rois[:, 0].long().bincount(minlength=len(feats)).tolist()
        for image, points in zip(feats, grid.split(counts)):
            sampled = F.grid_sample(image[None], points.flatten(0, 1)[None], padding_mode="border", align_corners=False)
            bins = sampled.view(len(image), len(points), size, _SAMPLES, size, _SAMPLES)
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

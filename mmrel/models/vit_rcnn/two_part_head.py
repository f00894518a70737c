"""A box's features in two parts: a fine grid of the pyramid for its edges, a coarse one of the tokens for its class."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models import Shared2FCBBoxHead
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mmrel.models.layers import Linear
from mmrel.ops.roi_align import pyramid_levels, roi_align

_FINE_GRID, _COARSE_GRID = 7, 3
_POOLED_STRIDES, TOKEN_STRIDE = (8, 16, 32), 16
_CONTEXT = 1.25  # A box that is too small has its object's edges outside.


@MODELS.register_module()
class TwoPartRoIExtractor(nn.Module):
    """Pools `PixelTokenNeck`'s maps, whose pyramid has `out_channels`. Both parts come flattened, side by side."""

    featmap_strides = _POOLED_STRIDES
    num_inputs = 5

    def __init__(self, out_channels: int) -> None:
        super().__init__()
        self.out_channels = out_channels

    def forward(self, maps: Sequence[Tensor], rois: Tensor) -> Tensor:
        """[R, 49 × out_channels + 9 × the tokens' channels], for `rois` [R, 5] as image index and box."""
        images, starts, ends = rois.split([1, 2, 2], dim=1)
        margins = (_CONTEXT - 1) / 2 * (ends - starts)
        with_context = torch.cat([images, starts - margins, ends + margins], dim=1)
        levels = pyramid_levels(rois[:, 1:], len(_POOLED_STRIDES))
        fine = roi_align(maps[: len(_POOLED_STRIDES)], with_context, levels, _POOLED_STRIDES, _FINE_GRID)
        coarse = roi_align(maps[-1:], rois, torch.zeros_like(levels), [TOKEN_STRIDE], _COARSE_GRID)
        return torch.cat([fine.flatten(1), coarse.flatten(1).to(fine.dtype)], dim=1)


class _TwoPartLayer(nn.Module):
    """Each part has half of the outputs and its own norm, so that neither drowns the other."""

    def __init__(self, fine_features: int, coarse_features: int, out_features: int, dropout: float) -> None:
        super().__init__()
        self.fine = Linear(fine_features, out_features // 2)
        self.coarse = Linear(coarse_features, out_features // 2)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        fine, coarse = x.split([self.fine.in_features, self.coarse.in_features], dim=1)
        parts = self.fine(fine), self.coarse(self.dropout(coarse))
        return torch.cat([F.layer_norm(part, part.shape[1:]) for part in parts], dim=1)


@MODELS.register_module()
class TwoPartBBoxHead(Shared2FCBBoxHead):
    """mmdet's head of two layers, on what `TwoPartRoIExtractor` pools from maps of `channels` and `token_channels`."""

    def __init__(self, channels: int, token_channels: int, dropout: float = 0.1, **head: Any) -> None:
        start = dict(type="Normal", std=0.001, override=dict(name="fc_reg"))
        super().__init__(in_channels=1, roi_feat_size=1, init_cfg=start, **head)
        fine_features = channels * _FINE_GRID**2
        coarse_features = token_channels * _COARSE_GRID**2
        self.shared_fcs[0] = _TwoPartLayer(fine_features, coarse_features, self.fc_out_channels, dropout)

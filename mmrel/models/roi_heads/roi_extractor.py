"""mmdet's RoI extractor on mmrel's RoIAlign."""

from collections.abc import Sequence

from mmcv.ops import RoIAlign
from mmdet.models import SingleRoIExtractor
from mmdet.registry import MODELS
from torch import Tensor

from mmrel.ops.roi_align import pyramid_levels, roi_align


@MODELS.register_module()
class FastRoIExtractor(SingleRoIExtractor):
    """Gives `SingleRoIExtractor`'s values, many times faster on a CPU. A GPU keeps mmcv's op.

    Boxes stay float32 under mixed precision.
    """

    def forward(self, feats: Sequence[Tensor], rois: Tensor, roi_scale_factor: float | None = None) -> Tensor:
        layer = self.roi_layers[0]
        usual = isinstance(layer, RoIAlign) and layer.aligned and layer.pool_mode == "avg"
        if rois.is_cuda or not usual or len(set(layer.output_size)) > 1 or roi_scale_factor is not None:
            return super().forward([level.float() for level in feats], rois, roi_scale_factor)
        levels = pyramid_levels(rois[:, 1:], len(feats), self.finest_scale)
        return roi_align(feats, rois, levels, self.featmap_strides, layer.output_size[0], layer.sampling_ratio)

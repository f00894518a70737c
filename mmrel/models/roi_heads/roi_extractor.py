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

    @property
    def uses_own_op(self) -> bool:
        """Whether its layers pool as mmrel's RoIAlign does."""
        layer = self.roi_layers[0]
        is_roi_align = isinstance(layer, RoIAlign) and layer.aligned and layer.pool_mode == "avg"
        is_square = layer.output_size[0] == layer.output_size[1]
        return is_roi_align and is_square

    def forward(self, feats: Sequence[Tensor], rois: Tensor, roi_scale_factor: float | None = None) -> Tensor:
        layer = self.roi_layers[0]
        if rois.is_cuda or not self.uses_own_op or roi_scale_factor is not None:
            # mmcv's ops read raw memory as NCHW, and mmdet gives the boxes the type of the maps.
            maps = [level.float().contiguous() for level in feats]
            return super().forward(maps, rois, roi_scale_factor)
        levels = pyramid_levels(rois[:, 1:], len(feats), self.finest_scale)
        return roi_align(feats, rois, levels, self.featmap_strides, layer.output_size[0], layer.sampling_ratio)

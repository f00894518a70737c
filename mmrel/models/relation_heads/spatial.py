"""Features of how a pair's boxes lie. Each module maps `Pairs` to [P, out_channels]."""

from collections.abc import Sequence

from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mmrel.errors import MMRelError
from mmrel.ops.pair_layout import NUM_LAYOUT_FEATURES, dual_masks, layout_features, union_boxes
from mmrel.structures import Pairs

_MASK_SIZE = 32


@MODELS.register_module()
class DualMasks(nn.Module):
    """DR-Net's spatial module: three convolutions over two 32 × 32 masks.

    Args:
        channels: of the three convolutions.
        frame: what the masks cover, the whole "image" as in the paper or the pair's "union".
    """

    def __init__(self, channels: Sequence[int] = (96, 128, 64), frame: str = "image") -> None:
        super().__init__()
        if frame not in ("image", "union"):
            raise MMRelError(f"DualMasks: frame is 'image' or 'union', not {frame!r}.")
        self.frame = frame
        first, second, self.out_channels = channels
        self.layers = nn.Sequential(
            nn.Conv2d(2, first, 5, stride=2, padding=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(first, second, 5, stride=2, padding=2),
            nn.Conv2d(second, self.out_channels, 8),
            nn.ReLU(inplace=True),
            nn.Flatten(),
        )

    def forward(self, pairs: Pairs) -> Tensor:
        subjects, objects = pairs.subject_boxes, pairs.object_boxes
        if self.frame == "image":
            frames = F.pad(pairs.image_sizes[pairs.images], (2, 0))
        else:
            frames = union_boxes(subjects, objects, margin=0)
        return self.layers(dual_masks(subjects, objects, frames, _MASK_SIZE))


@MODELS.register_module()
class BoxLayout(nn.Sequential):
    """Two layers on the boxes' exact positions, sizes, offset and overlap. A thousandth of the masks' cost."""

    def __init__(self, out_channels: int = 64) -> None:
        super().__init__(
            nn.Linear(NUM_LAYOUT_FEATURES, out_channels),
            nn.ReLU(inplace=True),
            nn.Linear(out_channels, out_channels),
            nn.ReLU(inplace=True),
        )
        self.out_channels = out_channels

    def forward(self, pairs: Pairs) -> Tensor:
        return super().forward(
            layout_features(pairs.subject_boxes, pairs.object_boxes, pairs.image_sizes[pairs.images])
        )

"""Features of how a pair's boxes lie."""

from collections.abc import Sequence

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mmrel.errors import MMRelError
from mmrel.models.precision import without_autocast
from mmrel.models.relation_heads.cue import Cue
from mmrel.ops.pair_layout import NUM_LAYOUT_FEATURES, dual_masks, layout_features, union_boxes
from mmrel.ops.surroundings import NUM_SURROUNDINGS, surroundings
from mmrel.structures import Pairs

_MASK_SIZE = 32


@MODELS.register_module()
class DualMasks(Cue):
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

    def forward(self, pairs: Pairs, shared: None = None) -> Tensor:
        subjects, objects = pairs.subject_boxes, pairs.object_boxes
        if self.frame == "image":
            frames = F.pad(pairs.image_sizes[pairs.images], (2, 0))
        else:
            frames = union_boxes(subjects, objects, margin=0)
        return self.layers(dual_masks(subjects, objects, frames, _MASK_SIZE))


@MODELS.register_module()
class BoxLayout(Cue):
    """Two layers on the boxes' exact positions, sizes, offset and overlap. A thousandth of the masks' cost.

    Args:
        among_others: also count the boxes that lie between, nearer to and around the two.
    """

    def __init__(self, out_channels: int = 64, among_others: bool = True) -> None:
        super().__init__()
        self.out_channels = out_channels
        self.among_others = among_others
        self.layers = nn.Sequential(
            nn.Linear(NUM_LAYOUT_FEATURES + NUM_SURROUNDINGS * among_others, out_channels),
            nn.ReLU(inplace=True),
            nn.Linear(out_channels, out_channels),
            nn.ReLU(inplace=True),
        )

    def share(self, pairs: Pairs) -> tuple[Tensor, Tensor] | None:
        if not self.among_others:
            return None
        found = pairs.detections
        batch_size = len(pairs.image_sizes)
        boxes = found.padded(found.boxes, batch_size)
        scores = found.padded(found.scores, batch_size)
        with without_autocast(boxes.device):
            counts = surroundings(boxes, scores)  # [B, N, N, NUM_SURROUNDINGS]
        return counts, found.slots(batch_size)

    def forward(self, pairs: Pairs, shared: tuple[Tensor, Tensor] | None) -> Tensor:
        x = layout_features(pairs.subject_boxes, pairs.object_boxes, pairs.image_sizes[pairs.images])
        if shared is not None:
            counts, slots = shared
            x = torch.cat([x, counts[pairs.images, slots[pairs.subjects], slots[pairs.objects]]], dim=1)
        return self.layers(x)

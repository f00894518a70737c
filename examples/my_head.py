"""A relation head of your own. From the checkout:

mmrel train examples/my_head_config.py --data DIR --work-dir run --import examples.my_head
mmrel test run/final.pth --import examples.my_head
"""

from typing import Any

import torch
from mmdet.registry import MODELS
from torch import nn

from mmrel.models import BaseRelationHead, PairLogits
from mmrel.ops.pair_layout import NUM_LAYOUT_FEATURES, layout_features
from mmrel.structures import Pairs


@MODELS.register_module()
class MyHead(BaseRelationHead):
    """Two layers on the pair's layout and on both ends' classes and features."""

    def __init__(self, channels: int = 128, **base: Any) -> None:
        super().__init__(**base)
        width = NUM_LAYOUT_FEATURES + 2 * (self.num_classes + 1 + self.feat_channels)
        self.layers = nn.Sequential(nn.Linear(width, channels), nn.ReLU(), nn.Linear(channels, self.num_predicates))

    def forward(self, pairs: Pairs) -> PairLogits:
        found = pairs.detections
        ends = torch.cat([found.probs, found.feats], dim=1)[found.regions]
        layout = layout_features(pairs.subject_boxes, pairs.object_boxes, pairs.image_sizes[pairs.images])
        return PairLogits(self.layers(torch.cat([layout, ends[pairs.subjects], ends[pairs.objects]], dim=1)))

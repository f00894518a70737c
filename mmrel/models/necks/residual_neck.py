"""The control for a relation neck's capacity."""

from collections.abc import Sequence
from typing import Any

from mmdet.registry import MODELS
from torch import Tensor, nn

from mmrel.models.layers import Linear
from mmrel.models.necks.base import AdditiveNeck
from mmrel.ops.box_pairs import BoxPairs


@MODELS.register_module()
class ResidualNeck(AdditiveNeck):
    """Blocks of three layers where `RelationNeck` has its modules: as many parameters, but each box stays alone."""

    def __init__(self, in_channels: int, depths: Sequence[int] = (1, 1)) -> None:
        super().__init__()
        self.stages = nn.ModuleList(nn.ModuleList(_block(in_channels) for _ in range(depth)) for depth in depths)
        self.add_nothing()

    def add_nothing(self) -> None:
        for stage in self.stages:
            block: Any
            for block in stage.children():
                nn.init.zeros_(block[-1].weight)
                nn.init.zeros_(block[-1].bias)

    def forward(self, feats: Tensor, pairs: BoxPairs, stage: int) -> Tensor:
        for block in self.stages[stage].children():
            feats = feats + block(feats)
        return feats


def _block(channels: int) -> nn.Module:
    first, second, last = (Linear(channels, channels) for _ in range(3))
    return nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), last)

"""The paper's single-scale detector: proposals come from the fourth stage, and boxes are pooled from the fifth."""

from collections.abc import Sequence

from mmdet.models import RPNHead
from mmdet.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class SingleScaleNeck(nn.Module):
    """From a backbone's last two stages: the last one narrowed, for the RoI head, and then both as they are."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, 1)
        nn.init.normal_(self.conv.weight, std=0.01)
        nn.init.zeros_(self.conv.bias)  # type: ignore[arg-type]

    def forward(self, stages: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return self.conv(stages[-1]).relu(), *stages


@MODELS.register_module()
class SingleScaleRPNHead(RPNHead):
    """Reads the second of `SingleScaleNeck`'s maps alone."""

    def forward(self, x: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return super().forward(x[1:2])

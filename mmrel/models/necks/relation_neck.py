"""Relation modules between the fully connected layers of a RoI head."""

from collections.abc import Sequence

from mmdet.registry import MODELS
from torch import Tensor, nn

from mmrel.models.layers import RelationAttention
from mmrel.ops.box_pairs import BoxPairs


@MODELS.register_module()
class RelationNeck(nn.Module):
    """After each of the head's layers: u ← u + R(u), as often as `depths` says.

    Args:
        in_channels: the width of the head's layers. The RoI head sets it.
        depths: the number of modules after each layer.
        num_heads, geometry: see `RelationAttention`.
    """

    def __init__(
        self,
        in_channels: int,
        depths: Sequence[int] = (1, 1),
        num_heads: int = 16,
        geometry: str | dict | None = "SinusoidalGeometry",
    ) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            nn.ModuleList(RelationAttention(in_channels, num_heads, geometry=geometry) for _ in range(depth))
            for depth in depths
        )

    def forward(self, feats: Tensor, pairs: BoxPairs, stage: int) -> Tensor:
        """
        Args:
            feats: [B, N, C], one row of the batch an image. The first M of each are the keys.
            pairs: their boxes, N queries by M keys.
            stage: which of the head's layers made `feats`.
        """
        for module in self.stages[stage].children():
            feats = feats + module.attend(feats, feats[:, : pairs.keys.shape[1]], pairs)  # type: ignore[operator]
        return feats

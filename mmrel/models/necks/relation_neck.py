"""Relation modules between the fully connected layers of a RoI head."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mmrel.models.layers import RelationAttention
from mmrel.models.necks.base import AdditiveNeck
from mmrel.ops.box_pairs import BoxPairs


@MODELS.register_module()
class RelationNeck(AdditiveNeck):
    """After each of the head's layers: u ← u + R(u), as often as `depths` says.

    Args:
        in_channels: the width of the head's layers. The RoI head sets it.
        depths: the number of modules after each layer.
        num_heads, geometry, offsets: see `RelationAttention`.
        normalise: the modules read their input through a layer norm.
        zero_start: the neck changes nothing until it is trained. The paper starts at random.
    """

    def __init__(
        self,
        in_channels: int,
        depths: Sequence[int] = (1, 1),
        num_heads: int = 16,
        geometry: str | dict | None = "SinusoidalGeometry",
        offsets: bool = False,
        normalise: bool = False,
        zero_start: bool = True,
    ) -> None:
        super().__init__()
        self.normalise = normalise
        module = partial(
            RelationAttention, in_channels, num_heads, geometry=geometry, offsets=offsets, zero_start=zero_start
        )
        self.stages = nn.ModuleList(nn.ModuleList(module() for _ in range(depth)) for depth in depths)

    def add_nothing(self) -> None:
        for module in self.modules():
            if isinstance(module, RelationAttention):
                nn.init.zeros_(module.value.weight)
                nn.init.zeros_(module.value.bias)
                if module.offsets is not None:
                    nn.init.zeros_(module.offsets)

    def forward(self, feats: Tensor, pairs: BoxPairs, stage: int) -> Tensor:
        """
        Args:
            feats: [B, N, C], one row of the batch an image. The first M of each are the keys.
            pairs: their boxes, N queries by M keys.
            stage: which of the head's layers made `feats`.
        """
        num_keys = pairs.keys.shape[1]
        module: Any
        for module in self.stages[stage].children():
            queries = F.layer_norm(feats, feats.shape[2:]) if self.normalise else feats
            feats = feats + module.attend(queries, queries[:, :num_keys], pairs)
        return feats

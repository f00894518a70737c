"""The object relation module of Hu et al. 2018."""

from functools import partial

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmrel.errors import MMRelError
from mmrel.models.layers.linear import Linear, init_as_published
from mmrel.ops.attention import PairWeights, relation_attention
from mmrel.ops.box_pairs import NUM_WAVES, BoxPairs, geometric_weights, size_rotation


@MODELS.register_module()
class SinusoidalGeometry(nn.Linear):
    """The paper's pair bias: a linear layer on 64 sines and cosines of the two boxes' offset and size ratio.

    A module that replaces it takes `num_heads` and has `pair_weights`.

    Args:
        local: start with heads that look only at nearby boxes, from about a width away down to nearly the same centre.
            The paper starts at random, which takes far more steps to learn what overlap is.
        fused: on a GPU, use the Triton kernel that computes the geometry inside the attention.
    """

    def __init__(self, num_heads: int, local: bool = False, fused: bool = False) -> None:
        super().__init__(64, num_heads)
        self.fused = fused
        init_as_published(self)
        if local:  # The slowest sine of ln(offset) rises steadily, so G = −sin x − sin y − c falls to 0 with distance.
            with torch.no_grad():
                self.weight.zero_().view(num_heads, 4, 2, NUM_WAVES)[:, :2, 0, -1] = -1
                self.bias.copy_(-torch.linspace(0.1, 1, num_heads))

    def pair_weights(self) -> PairWeights:
        """The function that the attention calls on each tile of one forward pass."""
        with torch.autocast(self.weight.device.type, enabled=False):
            rotation = size_rotation(self.weight)
        return partial(geometric_weights, weight=self.weight, bias=self.bias, rotation=rotation)


@MODELS.register_module()
class RelationAttention(nn.Module):
    """Objects attend to each other by appearance and geometry.

    Args:
        in_channels: of the features, and of the output.
        num_heads: must divide both channel counts.
        key_channels: of the queries and keys, over all heads. Defaults to `in_channels`.
        geometry: the pair bias, as a registered name or a config. None attends by appearance alone.
    """

    def __init__(
        self,
        in_channels: int,
        num_heads: int,
        key_channels: int | None = None,
        geometry: str | dict | None = "SinusoidalGeometry",
    ) -> None:
        super().__init__()
        key_channels = key_channels or in_channels
        if in_channels % num_heads or key_channels % num_heads:
            raise MMRelError(f"num_heads={num_heads} must divide the {in_channels} and {key_channels} channels.")
        self.num_heads = num_heads
        self.query = Linear(in_channels, key_channels)
        self.key = Linear(in_channels, key_channels)
        self.value = Linear(in_channels, in_channels)
        init_as_published(self.query, self.key, self.value)
        if isinstance(geometry, str):
            geometry = dict(type=geometry)
        self.geometry = MODELS.build(geometry, default_args=dict(num_heads=num_heads)) if geometry else None

    def forward(self, feats: Tensor, boxes: Tensor, neighbours: Tensor | None = None) -> Tensor:
        """R(f) for the objects of one image, without the residual.

        Args:
            feats: [N, C].
            boxes: [N, 4] as x1, y1, x2, y2.
            neighbours: [N, K], the objects that each may attend to. All by default.
        """
        if neighbours is None:
            return self.attend(feats[None], feats[None], BoxPairs(boxes[None], boxes[None]))[0]
        pairs = BoxPairs(boxes[:, None], boxes[neighbours])
        keys, values = self.key(feats)[neighbours], self.value(feats)[neighbours]
        return self._mix(self.query(feats)[:, None], keys, values, pairs)[:, 0]

    def attend(self, feats: Tensor, key_feats: Tensor, pairs: BoxPairs) -> Tensor:
        """R(f) [B, N, C] for B separate sets, with keys [B, M, C] that may differ from the queries."""
        return self._mix(self.query(feats), self.key(key_feats), self.value(key_feats), pairs)

    def _mix(self, query: Tensor, key: Tensor, value: Tensor, pairs: BoxPairs) -> Tensor:
        query, key, value = (x.unflatten(2, (self.num_heads, -1)) for x in (query, key, value))
        if isinstance(self.geometry, SinusoidalGeometry) and self.geometry.fused and query.is_cuda and pairs.count:
            from mmrel.ops.fused_attention import (
                fused_relation_attention,
            )  # Triton comes only with GPU builds of torch.

            return fused_relation_attention(query, key, value, pairs, self.geometry.weight, self.geometry.bias).flatten(
                2
            )
        weigh = None if self.geometry is None else self.geometry.pair_weights()
        return relation_attention(query, key, value, pairs, weigh).flatten(2)

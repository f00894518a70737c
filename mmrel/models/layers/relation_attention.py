"""The object relation module of Hu et al. 2018."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmrel.errors import MMRelError
from mmrel.models.layers.geometry import SinusoidalGeometry, UnaryGeometry
from mmrel.models.layers.linear import Linear, init_as_published
from mmrel.ops.attention import PairWeights, attention_weights, relation_attention
from mmrel.ops.box_pairs import BoxPairs

_OFFSET_GAIN = 8.0  # A few small inputs must keep up with hundreds of features.


@MODELS.register_module()
class RelationAttention(nn.Module):
    """Objects attend to each other by appearance and geometry.

    Args:
        in_channels: of the features, and of the output.
        num_heads: must divide both channel counts.
        key_channels: of the queries and keys, over all heads. Defaults to `in_channels`.
        geometry: the pair bias, as a registered name or a config. None attends by appearance alone.
        offsets: each head also reports where the boxes that it attends to lie, relative to the object's own.
        zero_start: start `value` at zero, so that the module adds nothing until it is trained.
    """

    def __init__(
        self,
        in_channels: int,
        num_heads: int,
        key_channels: int | None = None,
        geometry: str | dict | None = "SinusoidalGeometry",
        offsets: bool = False,
        zero_start: bool = False,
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
        if zero_start:
            nn.init.zeros_(self.value.weight)
        self.offsets = nn.Parameter(torch.zeros(4 * num_heads, in_channels)) if offsets else None
        self._record: list[tuple[BoxPairs, Tensor]] | None = None
        if isinstance(geometry, str):
            geometry = dict(type=geometry)
        self.geometry = MODELS.build(geometry, default_args=dict(num_heads=num_heads)) if geometry else None

    def forward(self, feats: Tensor, boxes: Tensor) -> Tensor:
        """R(f) for the objects of one image, without the residual.

        Args:
            feats: [N, C].
            boxes: [N, 4] as x1, y1, x2, y2.
        """
        one_set = feats[None]
        pairs = BoxPairs(queries=boxes[None], keys=boxes[None])
        return self.attend(one_set, one_set, pairs)[0]

    def attend(self, feats: Tensor, key_feats: Tensor, pairs: BoxPairs) -> Tensor:
        """R(f) [B, N, C] for B separate sets, with keys [B, M, C] that may differ from the queries."""
        if isinstance(self.geometry, UnaryGeometry):
            feats = self.geometry(feats, pairs.queries)
            key_feats = self.geometry(key_feats, pairs.keys)
        return self.mix(self.query(feats), self.key(key_feats), self.value(key_feats), pairs)

    @contextmanager
    def recording(self) -> Iterator[list[tuple[BoxPairs, Tensor]]]:
        """Gives a list to which each call adds its boxes and its attention weights [B, H, N, M]."""
        self._record = []
        try:
            yield self._record
        finally:
            self._record = None

    def pair_weights(self) -> PairWeights | None:
        """The geometry's, if the module has any that works on pairs."""
        return None if self.geometry is None else self.geometry.pair_weights()

    def mix(
        self, query: Tensor, key: Tensor, value: Tensor, pairs: BoxPairs, weigh: PairWeights | None = None
    ) -> Tensor:
        """`attend` after its three linear layers. `weigh` stands in for the module's own pair weights."""
        query = self._split_heads(query)
        key = self._split_heads(key)
        value = self._split_heads(value)
        if weigh is None:
            weigh = self.pair_weights()
        if self._record is not None:
            self._record.append((pairs, attention_weights(query, key, pairs, weigh)))

        if self.offsets is not None:
            return self._mix_with_offsets(query, key, value, pairs, weigh)
        geometry = self.geometry
        if isinstance(geometry, SinusoidalGeometry) and geometry.fused and query.is_cuda and pairs.count > 0:
            from mmrel.ops.fused_attention import can_fuse, fused_relation_attention  # CPU builds have no Triton.

            if can_fuse(query.device):
                return fused_relation_attention(query, key, value, pairs, geometry.weight, geometry.bias).flatten(2)
        return relation_attention(query, key, value, pairs, weigh).flatten(2)

    def _split_heads(self, x: Tensor) -> Tensor:
        """From [B, N, C] to [B, N, H, C / H]."""
        return x.unflatten(2, (self.num_heads, -1))

    def _mix_with_offsets(
        self, query: Tensor, key: Tensor, value: Tensor, pairs: BoxPairs, weigh: PairWeights | None
    ) -> Tensor:
        """The keys' boxes ride along as four more values of each head, so all is mixed in their precision."""
        assert self.offsets is not None
        precision = pairs.keys.dtype
        key_boxes = pairs.keys[:, :, None].expand(-1, -1, self.num_heads, -1)  # [B, M, H, 4]
        values_and_boxes = torch.cat([value.to(precision), key_boxes], dim=3)
        mixed = relation_attention(query.to(precision), key.to(precision), values_and_boxes, pairs, weigh)
        mixed_values, mixed_boxes = mixed[..., :-4], mixed[..., -4:]

        own_boxes = pairs.queries[:, :, None]  # [B, N, 1, 4]
        own_sizes = (own_boxes[..., 2:] - own_boxes[..., :2]).clamp(min=1).repeat(1, 1, 1, 2)  # w, h, w, h
        side_offsets = (mixed_boxes - own_boxes) / own_sizes  # [B, N, H, 4]
        squashed = _OFFSET_GAIN * (2 * side_offsets).tanh().flatten(2)
        return mixed_values.flatten(2) + squashed @ self.offsets

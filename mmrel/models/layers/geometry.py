"""The ways in which boxes can enter a relation module."""

import math

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmrel.models.layers.linear import init_as_published
from mmrel.ops.attention import PairWeights
from mmrel.ops.box_pairs import OVERLAP_CHANNELS, BoxPairs, centres_and_sizes, sines_and_cosines, wavelengths
from mmrel.ops.geometric_weights import EMBEDDING_CHANNELS, geometric_weights, size_rotation

_GAIN = 16.0  # Lets a bias of a few parameters move within a few thousand steps, at the detector's learning rate.
_MAX_LOGIT = 30.0  # Keeps G and its sums far inside float32.


@MODELS.register_module()
class SinusoidalGeometry(nn.Linear):
    """The paper's pair bias: a linear layer on 64 sines and cosines of the two boxes' offset and size ratio.

    A module that replaces it takes `num_heads` and has `pair_weights`.

    Args:
        fused: on a GPU, use the Triton kernel that computes the geometry inside the attention.
    """

    def __init__(self, num_heads: int, fused: bool = False) -> None:
        super().__init__(EMBEDDING_CHANNELS, num_heads)
        self.fused = fused
        init_as_published(self)

    def pair_weights(self) -> PairWeights:
        """The function that the attention calls on each tile of one forward pass."""
        with torch.autocast(self.weight.device.type, enabled=False):
            rotation = size_rotation(self.weight)
        return PairWeights(geometric_weights, (self.weight, self.bias, rotation))


@MODELS.register_module()
class UnaryGeometry(nn.Module):
    """The paper's control: no pair bias, but each object's own box is embedded and added to its feature."""

    def __init__(self, num_heads: int) -> None:
        super().__init__()

    def pair_weights(self) -> None:
        return None

    def forward(self, feats: Tensor, boxes: Tensor) -> Tensor:
        """`feats` [..., C] plus C / 8 sines and cosines each of the boxes' x, y, w and h."""
        channels = feats.shape[-1]
        num_waves = math.ceil(channels / 8)
        coordinates = torch.cat(centres_and_sizes(boxes), dim=-1)  # [..., 4]
        angles = coordinates[..., None] / wavelengths(num_waves, like=boxes)  # [..., 4, num_waves]
        embedding = sines_and_cosines(angles).flatten(-2)
        return feats + embedding[..., :channels]


@MODELS.register_module()
class OverlapGeometry(nn.Module):
    """A pair bias from how two boxes overlap, which the paper's sines would have to discover from data.

    The heads start with reaches from the whole image down to nearly the same box.
    """

    def __init__(self, num_heads: int, channels: int = 16) -> None:
        super().__init__()
        self.hidden = nn.Linear(OVERLAP_CHANNELS, channels)
        self.output = nn.Parameter(torch.zeros(num_heads, channels))
        self.reach = nn.Parameter(torch.linspace(0, 1, num_heads) ** 2)

    def pair_weights(self) -> PairWeights:
        return PairWeights(_overlap_weights, (self.hidden.weight, self.hidden.bias, self.output, self.reach))


def _overlap_weights(
    pairs: BoxPairs, hidden_weight: Tensor, hidden_bias: Tensor, output_weight: Tensor, reach: Tensor
) -> Tensor:
    """G as [B, H, N, M], from two layers on `pairs.overlaps` and a term that falls as the boxes part."""
    overlaps = pairs.overlaps.flatten(2)  # [B, 7, N × M]
    iou = overlaps[:, :1]
    hidden = (hidden_weight @ overlaps + hidden_bias[:, None]).relu()  # [B, channels, N × M]
    logits = _GAIN * (output_weight @ hidden + reach[:, None] * (iou - 1))  # [B, H, N × M]
    weights = logits.clamp(-_MAX_LOGIT, _MAX_LOGIT).exp()
    return weights.unflatten(2, pairs.overlaps.shape[2:])

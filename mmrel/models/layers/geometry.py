"""The ways in which boxes can enter a relation module."""

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmrel.models.layers.linear import init_as_published
from mmrel.ops.attention import PairWeights
from mmrel.ops.box_pairs import (
    NUM_WAVES,
    OVERLAP_CHANNELS,
    BoxPairs,
    centres_and_sizes,
    geometric_weights,
    size_rotation,
)

_GAIN = 16.0  # Lets a bias of a few parameters move within a few thousand steps, at the detector's learning rate.
_MAX_LOGIT = 30.0  # Keeps G and its sums far inside float32.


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
        waves = -(-feats.shape[-1] // 8)
        lengths = 1000 ** (torch.arange(waves, dtype=boxes.dtype, device=boxes.device) / waves)
        angles = torch.cat(centres_and_sizes(boxes), dim=-1)[..., None] / lengths
        return feats + torch.cat([angles.sin(), angles.cos()], dim=-1).flatten(-2)[..., : feats.shape[-1]]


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


def _overlap_weights(pairs: BoxPairs, weight: Tensor, bias: Tensor, output: Tensor, reach: Tensor) -> Tensor:
    overlaps = pairs.overlaps.flatten(2)
    hidden = (weight @ overlaps + bias[:, None]).relu()
    logits = _GAIN * (output @ hidden + reach[:, None] * (overlaps[:, :1] - 1))
    return logits.clamp(-_MAX_LOGIT, _MAX_LOGIT).exp().unflatten(2, pairs.overlaps.shape[2:])

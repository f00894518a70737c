"""What the steps of `NeighbourRescorer` share: each candidate's neighbours, and a small network on those pairs.

Shapes: N candidates, each with K neighbours.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mmrel.ops.neighbours import strongest_neighbours
from mmrel.structures import Detections

SAME_OBJECT_IOU = 0.5  # Two boxes of one class that overlap more are taken for the same object.
SCORE_EPSILON = 1e-4  # Scores are kept this far from 0 and 1, where their logits would be infinite.


class Neighbourhood(NamedTuple):
    """Each candidate's neighbours. The first is the candidate itself, which also fills the places that are left over.

    Attributes:
        rows: [N, K], the neighbours' rows among the candidates.
        own_rows: [N, 1], 0 to N − 1.
        same_class: [N, K], 1.0 or 0.0.
    """

    rows: Tensor
    own_rows: Tensor
    same_class: Tensor


def find_neighbourhood(candidates: Detections, count: int) -> Neighbourhood:
    labels = candidates.labels
    rows = strongest_neighbours(candidates.boxes.detach(), candidates.scores.detach(), labels, candidates.images, count)
    return Neighbourhood(
        rows=rows,
        own_rows=torch.arange(rows.shape[0], device=rows.device)[:, None],
        same_class=(labels[rows] == labels[:, None]).to(candidates.boxes.dtype),
    )


def scaled_logits(scores: Tensor) -> Tensor:
    """Scores as inputs to a layer: their logits, scaled to about −3 to 3."""
    return scores.logit(SCORE_EPSILON) / 3


def centred(shares: Tensor) -> Tensor:
    """Shares from 0 to 1 as inputs to a layer: from −1 to 1."""
    return 2 * shares - 1


def zeroed(layer: nn.Linear) -> nn.Linear:
    """The layer, set to give zeros until it is trained."""
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class PairNetwork(nn.Module):
    """Two layers on a few numbers for each candidate and neighbour. They give zeros until they are trained."""

    def __init__(self, in_channels: int, hidden_channels: int, out_channels: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(in_channels, hidden_channels)
        self.output = zeroed(nn.Linear(hidden_channels, out_channels))

    def run_layers(self, features: Sequence[Tensor]) -> Tensor:
        """From `in_channels` tensors [N, K] to [out_channels, N, K].

        The channels are few and the pairs many, so the products are faster with the channels in front.
        """
        inputs = torch.stack(list(features)).flatten(1)  # [in_channels, N × K]
        hidden = torch.addmm(self.hidden.bias[:, None], self.hidden.weight, inputs).relu_()
        outputs = torch.addmm(self.output.bias[:, None], self.output.weight, hidden)
        return outputs.unflatten(1, features[0].shape)

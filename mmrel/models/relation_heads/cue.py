"""What a pair filter or a head reads from a pair."""

from typing import Any

from torch import nn

from mmrel.structures import Pairs


class Cue(nn.Module):
    """`forward(pairs, shared)` gives [P, out_channels] for a chunk of the pairs, where `shared` is from `share`."""

    out_channels: int

    def share(self, pairs: Pairs) -> Any:
        """The work that all pairs of a batch have in common."""
        return None

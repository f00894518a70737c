"""What a pair filter or a head reads from a pair."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from mmrel.structures import Pairs


class Cue(nn.Module):
    """`forward(pairs, shared)` gives [P, out_channels] for a chunk of the pairs, where `shared` is from `share`."""

    out_channels: int

    def share(self, pairs: Pairs) -> Any:
        """The work that all pairs of a batch have in common."""
        return None


def read_cues(cues: Iterable[Any], pairs: Pairs, chunk_size: int, then: Callable[[Pairs, Tensor], Tensor]) -> Tensor:
    """`then` on each chunk and its cues side by side. Chunks bound the memory."""
    shared = {cue: cue.share(pairs) for cue in cues}
    chunks = pairs.chunks(chunk_size)
    return torch.cat(
        [then(some, torch.cat([cue(some, common) for cue, common in shared.items()], 1)) for some in chunks]
    )

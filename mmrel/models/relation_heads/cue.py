"""What a pair filter or a head reads from a pair."""

from collections.abc import Mapping
from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmrel.errors import MMRelError
from mmrel.structures import Pairs


class Cue(nn.Module):
    """`forward(pairs, shared)` gives [P, out_channels] for a chunk of the pairs, where `shared` is from `share`."""

    out_channels: int

    def share(self, pairs: Pairs) -> Any:
        """The work that all pairs of a batch have in common."""
        return None

    def guesses(self, pairs: Pairs, shared: Any) -> list[Tensor]:
        """Logits [P, K] that a pair is related, by this cue alone. With them it learns what easier cues would hide."""
        return []


class Cues(nn.ModuleDict):
    """A head's cues by name, side by side.

    Args:
        configs: any may be None.
        head: its name, for messages.
    """

    def __init__(self, configs: Mapping[str, dict | None], head: str) -> None:
        if not any(configs.values()):
            raise MMRelError(f"{head} needs at least one of {', '.join(configs)}.")
        built = {name: MODELS.build(cfg) for name, cfg in configs.items() if cfg}
        super().__init__(built)
        self.out_channels: int = sum(cue.out_channels for cue in built.values())

    def init_weights(self) -> None:
        """Loads an appearance backbone's weights. All else is set when it is built."""
        module: Any
        for module in self.modules():
            if getattr(module, "init_cfg", None) and not module.is_init:
                module.init_weights()

    def share(self, pairs: Pairs) -> dict[str, Any]:
        return {name: cue.share(pairs) for name, cue in self._cues()}

    def forward(self, pairs: Pairs, shared: dict[str, Any]) -> Tensor:
        """[P, out_channels]."""
        return torch.cat([cue(pairs, shared[name]) for name, cue in self._cues()], dim=1)

    def guesses(self, pairs: Pairs, shared: dict[str, Any]) -> list[Tensor]:
        return [guess for name, cue in self._cues() for guess in cue.guesses(pairs, shared[name])]

    def _cues(self) -> Any:
        return self.items()

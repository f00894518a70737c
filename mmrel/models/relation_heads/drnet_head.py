"""DR-Net's third stage, joint recognition (Dai et al. 2017)."""

from typing import Any

import torch
from mmdet.registry import MODELS
from torch import nn
from torch.nn import functional as F

from mmrel.errors import MMRelError
from mmrel.models.relation_heads.base import BaseRelationHead, PairLogits
from mmrel.models.relation_heads.inference_units import InferenceUnits
from mmrel.structures import Pairs

_MIN_PROBABILITY = 1e-6  # Keeps the logarithm of a one-hot distribution finite.
_UNARIES = ("appearance", "prior", "both")


@MODELS.register_module()
class DRNetHead(BaseRelationHead):
    """Compresses a pair's features into x_r, and refines subject, predicate and object together.

    Args:
        appearance: `UnionPool`, or the paper's `UnionCrop`.
        spatial: `DualMasks`.
        layout: `BoxLayout`, which the paper does not have. Any of the three may be None.
        channels: of the two layers that make x_r.
        num_units, shared_units: see `InferenceUnits`.
        unary: the ends' unary term. "appearance" is the paper's W_a x, "prior" the logarithm of the detector's
            distribution, and "both" their sum. There x has length 1 and W_a starts at zero, so that training starts
            from the detector and stays near it.
        base: `BaseRelationHead`'s arguments.
    """

    def __init__(
        self,
        appearance: dict | None = None,
        spatial: dict | None = None,
        layout: dict | None = None,
        channels: tuple[int, int] = (256, 128),
        num_units: int = 3,
        shared_units: bool = True,
        unary: str = "both",
        **base: Any,
    ) -> None:
        super().__init__(**base)
        if unary not in _UNARIES:
            raise MMRelError(f"DRNetHead: unary is one of {', '.join(_UNARIES)}, not {unary!r}.")
        if not (appearance or spatial or layout):
            raise MMRelError("DRNetHead needs at least one of appearance, spatial and layout.")
        self.unary = unary
        self.cues = nn.ModuleDict(
            {name: MODELS.build(cfg) for name, cfg in dict(spatial=spatial, layout=layout).items() if cfg}
        )
        if appearance:
            self.cues["appearance"] = MODELS.build(appearance, default_args=dict(map_channels=self.map_channels))
        width = sum(cue.out_channels for cue in self.cues.values())  # type: ignore[misc]
        self.compress = nn.Sequential(
            nn.Linear(width, channels[0]), nn.ReLU(inplace=True), nn.Linear(*channels), nn.ReLU(inplace=True)
        )
        self.w_r = nn.Linear(channels[1], self.num_predicates)
        self.w_a = None if unary == "prior" else nn.Linear(self.feat_channels, self.num_classes + 1)
        self.units = InferenceUnits(self.num_classes + 1, self.num_predicates, num_units, shared_units)
        if self.w_a is not None and unary == "both":
            nn.init.zeros_(self.w_a.weight)
            nn.init.zeros_(self.w_a.bias)
        if self.multi_label:
            nn.init.constant_(self.w_r.bias, -3.0)  # Most pairs have no relation.

    def init_weights(self) -> None:
        """Loads an appearance backbone's weights. All else is set when it is built."""
        for module in self.cues.modules():
            if getattr(module, "init_cfg", None) and not module.is_init:
                module.init_weights()  # type: ignore[operator]

    def prepare(self, pairs: Pairs) -> Pairs:
        return self.cues["appearance"].prepare(pairs) if "appearance" in self.cues else pairs  # type: ignore[operator]

    def forward(self, pairs: Pairs) -> PairLogits:
        found = pairs.detections
        u_r = self.w_r(self.compress(torch.cat([cue(pairs) for cue in self.cues.values()], dim=1))).to(found.probs)
        with torch.autocast(u_r.device.type, enabled=False):  # bfloat16 would round confident classes to 1.
            ends = 0 if self.unary == "appearance" else found.probs.clamp(min=_MIN_PROBABILITY).log()
            if self.w_a is not None:
                ends = ends + self.w_a(F.normalize(found.feats) if self.unary == "both" else found.feats)
            s, o = found.regions[pairs.subjects], found.regions[pairs.objects]
            unary = ends[s], u_r, ends[o]  # type: ignore[index]
            subjects, predicates, objects = self.units(unary, found.probs[s], found.probs[o], self.activate)
        return PairLogits(predicates, subjects, objects)

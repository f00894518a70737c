"""DR-Net's third stage, joint recognition (Dai et al. 2017)."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mmrel.errors import MMRelError
from mmrel.models.relation_heads.base import BaseRelationHead, PairLogits
from mmrel.models.relation_heads.context import Rivals
from mmrel.models.relation_heads.cue import read_cues
from mmrel.models.relation_heads.inference_units import ExactCRF, ReleaseUnits
from mmrel.structures import Pairs

_MIN_PROBABILITY = 1e-6  # Keeps the logarithm of a one-hot distribution finite.
_UNARIES = ("appearance", "prior", "both")


@MODELS.register_module()
class DRNetHead(BaseRelationHead):
    """Compresses a pair's cues into x_r, and refines subject, predicate and object together.

    With sigmoids, "related at all" is one more predicate to the units, and the others are conditional on it.

    Args:
        appearance: `UnionPool`, or the paper's `UnionCrop`.
        spatial: `DualMasks`.
        layout, context: `BoxLayout` and `ObjectContext`, which the paper does not have. Any cue may be None.
        channels, dropout: of the layers that make x_r.
        rivals: let x_r see the pairs that share an end with it.
        units: `InferenceUnits`, `ExactCRF`, `ReleaseUnits`, or None.
        unary: the ends' unary term. "appearance" is the paper's W_a x, "prior" the logarithm of the detector's
            distribution, and "both" their sum. There x has length 1 and W_a starts at zero, so that training starts
            from the detector and stays near it. Boxes without features always get "prior".
        unknown_share: of the boxes in training, so many have all classes equally likely. The head then copes with
            classes that it has never seen.
        base: `BaseRelationHead`'s arguments.
    """

    def __init__(
        self,
        appearance: dict | None = None,
        spatial: dict | None = None,
        layout: dict | None = None,
        context: dict | None = None,
        channels: Sequence[int] = (256, 128),
        dropout: float = 0.0,
        rivals: bool = False,
        units: dict | str | None = "InferenceUnits",
        unary: str = "both",
        unknown_share: float = 0.0,
        **base: Any,
    ) -> None:
        super().__init__(**base)
        if unary not in _UNARIES:
            raise MMRelError(f"DRNetHead: unary is one of {', '.join(_UNARIES)}, not {unary!r}.")
        cues = dict(
            spatial=spatial,
            layout=layout,
            context=context and dict(context, num_classes=self.num_classes),
            appearance=appearance and dict(appearance, map_channels=self.map_channels),
        )
        if not any(cues.values()):
            raise MMRelError(f"DRNetHead needs at least one of {', '.join(cues)}.")
        self.cues = nn.ModuleDict({name: MODELS.build(cfg) for name, cfg in cues.items() if cfg})
        self.compress = nn.Sequential()
        for sizes in pairwise([sum(cue.out_channels for cue in self.cues.values()), *channels]):  # type: ignore[misc]
            self.compress += nn.Sequential(nn.Linear(*sizes), nn.ReLU(inplace=True), nn.Dropout(dropout))
        self.rivals = Rivals(channels[-1]) if rivals else None
        self.w_r = nn.Linear(channels[-1], self.num_predicates + self.multi_label)
        if self.multi_label:
            nn.init.constant_(self.w_r.bias, -2.0)  # Most pairs have no relation, and a related one few predicates.

        labels = dict(num_labels=self.num_classes + 1, num_predicates=self.w_r.out_features)
        self.units = units and MODELS.build((dict(type=units) if isinstance(units, str) else dict(units)) | labels)
        if self.multi_label and isinstance(self.units, ExactCRF | ReleaseUnits):
            raise MMRelError(f'{type(self.units).__name__} gives a pair one predicate, so set activation="softmax".')
        self.unary, self.unknown_share = unary if self.feat_channels else "prior", unknown_share
        self.w_a = None
        if self.unary != "prior" and self.units and not isinstance(self.units, ReleaseUnits):
            self.w_a = nn.Linear(self.feat_channels, self.num_classes + 1)
            for weights in self.w_a.parameters() if unary == "both" else ():
                nn.init.zeros_(weights)

    def init_weights(self) -> None:
        """Loads an appearance backbone's weights. All else is set when it is built."""
        for module in self.cues.modules():
            if getattr(module, "init_cfg", None) and not module.is_init:
                module.init_weights()  # type: ignore[operator]

    def prepare(self, pairs: Pairs) -> Pairs:
        """Sets `feats` to x_r."""
        if self.training and self.unknown_share:
            found = pairs.detections
            unknown = torch.rand_like(found.probs[:, 0]) < self.unknown_share
            pairs = replace(pairs, detections=found.with_unknown_classes(unknown))
        x_r = read_cues(self.cues.values(), pairs, self.chunk_size, lambda _, cues: self.compress(cues))
        return replace(pairs, feats=x_r if self.rivals is None else self.rivals(pairs, x_r))

    def forward(self, pairs: Pairs) -> PairLogits:
        subjects, predicates, objects = None, self.w_r(pairs.feats).to(pairs.detections.probs), None
        if self.units:
            with torch.autocast(predicates.device.type, enabled=False):  # bfloat16 would round confident classes to 1.
                subjects, predicates, objects = self._infer(pairs, predicates)
        if self.multi_label:
            return PairLogits(predicates[:, :-1], subjects, objects, related=predicates[:, -1])
        return PairLogits(predicates, subjects, objects)

    def _infer(self, pairs: Pairs, u_r: Tensor) -> tuple[Any, Tensor, Any]:
        found, units = pairs.detections, self.units
        assert isinstance(units, nn.Module)
        if isinstance(units, ReleaseUnits):
            return None, units(u_r, found.labels[pairs.subjects], found.labels[pairs.objects]), None

        def unary(regions: Tensor) -> Any:
            prior = 0 if self.unary == "appearance" else found.probs[regions].clamp(min=_MIN_PROBABILITY).log()
            if self.w_a is None:
                return prior
            return prior + self.w_a(F.normalize(found.feats) if self.unary == "both" else found.feats)[regions]

        s, o = found.regions[pairs.subjects], found.regions[pairs.objects]
        return units((unary(s), u_r, unary(o)), found.probs[s], found.probs[o], self.activate)

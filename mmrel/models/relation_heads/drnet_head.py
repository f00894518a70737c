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
from mmrel.models.precision import widened, without_autocast
from mmrel.models.relation_heads.base import BaseRelationHead, PairLogits, ScoredPairs
from mmrel.models.relation_heads.context import Rivals
from mmrel.models.relation_heads.counts import LearnedCounts
from mmrel.models.relation_heads.cue import Cues
from mmrel.models.relation_heads.inference_units import ExactCRF, ReleaseUnits
from mmrel.models.relation_heads.relabelling import with_likeliest_classes
from mmrel.models.relation_heads.targets import PairTargets, true_labels_of_boxes
from mmrel.structures import Detections, Pairs

_MIN_PROBABILITY = 1e-6  # Keeps the logarithm of a one-hot distribution finite.
_UNARIES = ("appearance", "prior", "both")


@MODELS.register_module()
class DRNetHead(BaseRelationHead):
    """Compresses a pair's cues into x_r, and refines subject, predicate and object together.

    With sigmoids, "related at all" is one more predicate to the units, and the others are conditional on it.

    Args:
        appearance: `UnionPool`, or the paper's `UnionCrop`.
        spatial: `DualMasks`.
        layout, context: `BoxLayout` and `ObjectContext`, which the paper does not have.
        pixels: `PixelCue`, which reads the image with no detector. Any cue may be None.
        channels, dropout: of the layers that make x_r.
        rivals: let x_r see the pairs that share an end with it.
        count_rounds: of `LearnedCounts`, in which those pairs settle how many of them are related.
        units: `InferenceUnits`, `ExactCRF`, `ReleaseUnits`, or None.
        unary: the ends' unary term. "appearance" is the paper's W_a x, "prior" the logarithm of the detector's
            distribution, and "both" their sum. There x has length 1 and W_a starts at zero, so that training starts
            from the detector and stays near it. Boxes without features always get "prior".
        box_classifier: `BoxClassifier`, whose opinion joins the detector's where classes are not given.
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
        pixels: dict | None = None,
        count_rounds: int = 0,
        box_classifier: dict | None = None,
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
            pixels=pixels and dict(pixels, num_classes=self.num_classes),
        )
        self.cues = Cues(cues, head="DRNetHead")
        self.compress = nn.Sequential()
        for in_channels, out_channels in pairwise([self.cues.out_channels, *channels]):
            self.compress.extend([nn.Linear(in_channels, out_channels), nn.ReLU(inplace=True), nn.Dropout(dropout)])
        self.rivals = Rivals(channels[-1]) if rivals else None
        self.counts = LearnedCounts(channels[-1], count_rounds, dropout) if count_rounds else None
        self.w_r = nn.Linear(channels[-1], self.num_predicates + self.multi_label)
        if self.multi_label:
            nn.init.constant_(self.w_r.bias, -2.0)  # Most pairs have no relation, and a related one few predicates.

        self.units = _build_units(units, num_labels=self.num_classes + 1, num_predicates=self.w_r.out_features)
        if self.multi_label and isinstance(self.units, ExactCRF | ReleaseUnits):
            raise MMRelError(f'{type(self.units).__name__} gives a pair one predicate, so set activation="softmax".')
        self.has_guesses = bool(pixels or count_rounds)
        if self.has_guesses and not self.multi_label:
            raise MMRelError('DRNetHead: pixels and count_rounds need unrelated pairs. Set activation="sigmoid".')
        self.box_classifier = box_classifier and MODELS.build(dict(box_classifier, num_classes=self.num_classes))
        self.unknown_share = unknown_share
        self.unary = unary if self.feat_channels else "prior"
        refines_ends = self.units is not None and not isinstance(self.units, ReleaseUnits)
        self.w_a = None
        if refines_ends and self.unary != "prior":
            self.w_a = nn.Linear(self.feat_channels, self.num_classes + 1)
            if self.unary == "both":
                nn.init.zeros_(self.w_a.weight)
                nn.init.zeros_(self.w_a.bias)

    def init_weights(self) -> None:
        self.cues.init_weights()

    def loss(self, pairs: Pairs, targets: PairTargets) -> dict[str, Tensor]:
        losses = super().loss(pairs, targets)
        if self.box_classifier:
            losses["loss_class"] = self.box_classifier.loss(pairs, true_labels_of_boxes(pairs, targets))
        return losses

    def score(self, pairs: Pairs, labels_known: bool, num_asked: int | None = None) -> ScoredPairs:
        if self.box_classifier and self.relabel and not labels_known:
            revised = self.box_classifier.revise(pairs)
            pairs = replace(pairs, detections=with_likeliest_classes(revised, revised.probs))
        return super().score(pairs, labels_known, num_asked)

    def prepare(self, pairs: Pairs) -> Pairs:
        """Does the cues' shared work. Where each pair's x_r depends on the others', it sets `feats`.

        Those are x_r, and after it the guesses of `LearnedCounts`.
        """
        if not self.feat_channels:  # It has nothing to judge a box by. The box's score says whether it is an object.
            pairs = replace(pairs, detections=pairs.detections.without_background())
        if self.training and self.unknown_share:
            found = pairs.detections
            is_unknown = torch.rand_like(found.probs[:, 0]) < self.unknown_share
            pairs = replace(pairs, detections=found.with_unknown_classes(is_unknown))
        pairs = replace(pairs, shared=self.cues.share(pairs))
        if self.rivals is None and self.counts is None:
            return pairs
        feats = torch.cat([self.compress_cues(chunk) for chunk in pairs.chunks(self.chunk_size)])
        if self.rivals is not None:
            feats = self.rivals(pairs, feats)
        if self.counts is not None:
            feats = torch.cat(self.counts(pairs, feats), dim=1)
        return replace(pairs, feats=feats)

    def compress_cues(self, prepared: Pairs) -> Tensor:
        """x_r [P, D], from each pair's own cues."""
        return self.compress(self.cues(prepared, prepared.shared))

    def forward(self, pairs: Pairs) -> PairLogits:
        feats = self.compress_cues(pairs) if pairs.feats is None else pairs.feats
        x_r = feats[:, : self.w_r.in_features]
        guesses = None
        if self.has_guesses:
            guesses = torch.cat([feats[:, self.w_r.in_features :], *self.cues.guesses(pairs, pairs.shared)], dim=1)
        u_r = widened(self.w_r(x_r))  # [P, R], and with sigmoids one more for "related"
        with without_autocast(u_r.device):  # bfloat16 would round confident classes to 1.
            subjects, predicates, objects = self._infer(pairs, u_r)
        if self.multi_label:
            return PairLogits(predicates[:, :-1], subjects, objects, related=predicates[:, -1], guesses=guesses)
        return PairLogits(predicates, subjects, objects)

    def _infer(self, pairs: Pairs, u_r: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None]:
        """The logits of subject, predicate and object."""
        found = pairs.detections
        if self.units is None:
            return None, u_r, None
        if isinstance(self.units, ReleaseUnits):
            return None, self.units(u_r, found.labels[pairs.subjects], found.labels[pairs.objects]), None
        subjects = found.regions[pairs.subjects]
        objects = found.regions[pairs.objects]
        u_ends = self._unary_terms(found)
        unary = u_ends[subjects], u_r, u_ends[objects]
        return self.units(unary, found.probs[subjects], found.probs[objects], self.activate)

    def _unary_terms(self, found: Detections) -> Tensor:
        """[N, C + 1], for each region."""
        prior = found.probs.clamp(min=_MIN_PROBABILITY).log()
        if self.w_a is None:
            return prior
        if self.unary == "appearance":
            return self.w_a(found.feats)
        return prior + self.w_a(F.normalize(found.feats))


def _build_units(units: dict | str | None, num_labels: int, num_predicates: int) -> nn.Module | None:
    if not units:
        return None
    cfg = dict(type=units) if isinstance(units, str) else dict(units)
    return MODELS.build(cfg | dict(num_labels=num_labels, num_predicates=num_predicates))

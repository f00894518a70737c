"""What all relation heads share: sampling, losses, and the way from logits to ranked triplets."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from mmengine.model import BaseModule
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional as F

from mmrel.errors import MMRelError
from mmrel.models.precision import widened
from mmrel.models.relation_heads.relabelling import relabelled
from mmrel.models.relation_heads.selection import TripletLimits, select_triplets
from mmrel.models.relation_heads.targets import PairTargets, sample_pairs, weighted_mean
from mmrel.structures import Pairs

_LEAST_OPEN_SHARE = 0.3  # Where the head all but rules the open predicates out, their order is noise.


class PairLogits(NamedTuple):
    """
    Attributes:
        predicates: [P, R].
        subjects, objects: [P, C + 1], from a head that refines the ends' classes.
        related: [P], that the pair has any relation. Where a head gives it, `predicates` are conditional on it.
        guesses: [P, K], earlier logits of `related`. Each is trained as it is, and none is used at test time.
    """

    predicates: Tensor
    subjects: Tensor | None = None
    objects: Tensor | None = None
    related: Tensor | None = None
    guesses: Tensor | None = None


class ScoredPairs(NamedTuple):
    """`scores` [P, R] is the product of the probabilities of subject, predicate and object."""

    pairs: Pairs
    scores: Tensor


class _Probabilities(NamedTuple):
    """`predicates` [P, R], and the ends' distributions [P, C + 1] where they count."""

    predicates: Tensor
    subjects: Tensor | None
    objects: Tensor | None


class BaseRelationHead(BaseModule):
    """A head implements `forward(pairs) -> PairLogits`, and `prepare` if its pairs share work or context.

    `prepare` gets all of the batch's pairs, in training as at test time. `forward` then gets a part of what it
    returned: a sample in training, and one chunk after another at test time.

    Args:
        num_classes, feat_channels, map_channels: of the detector, which sets them.
        num_predicates: `--data` sets it.
        activation: "sigmoid" allows several predicates a pair, or none. "softmax" is the paper's: it learns from
            related pairs alone, and gives each pair one distribution.
        rare_boost: at test time, adds this times ln(mean count / own count) to each predicate's logit, which trades
            R@N for mR@N. 1 undoes the training data's imbalance.
        relabel: a box whose class is not given takes the one that the head's `subjects` and `objects` favour.
        train_pairs: see `sample_pairs`.
        chunk_size: pairs scored at once at test time, which bounds the memory.
        max_per_pair, max_per_img, score_thr: which triplets are returned. Scoring lifts the last two, and `distinct`.
        distinct: return only the best triplet between two boxes, whichever way it runs, and at most `distinct` for
            each box. 0 returns them all.
        for_unknown: the predicates open to a box of a class that the head does not know. The rest pass on their share.
        triplet_thr: from which score a triplet is shown and counts for F1, unless there is a `score_thr`. The head
            returns the others too. `choose_threshold` sets it in training.
        end_power: each end's probability enters a triplet's score to this power. Below 1, one threshold also serves
            detectors whose scores run low.

    Attributes:
        learns_unrelated: a head with "softmax" that gives `related` sets this, and then learns from all pairs.
    """

    learns_unrelated = False

    def __init__(
        self,
        num_classes: int,
        num_predicates: int,
        feat_channels: int,
        map_channels: int,
        activation: str = "sigmoid",
        rare_boost: float = 0.0,
        relabel: bool = False,
        train_pairs: int = 64,
        chunk_size: int = 256,
        max_per_pair: int | None = None,
        max_per_img: int = 1000,
        score_thr: float = 0.0,
        distinct: int = 0,
        for_unknown: Sequence[int] | None = None,
        triplet_thr: float | None = None,
        end_power: float = 1.0,
    ) -> None:
        super().__init__()
        if activation not in ("sigmoid", "softmax"):
            raise MMRelError(f"A relation head's activation is 'sigmoid' or 'softmax', not {activation!r}.")
        self.num_classes = num_classes
        self.num_predicates = num_predicates
        self.feat_channels = feat_channels
        self.map_channels = map_channels
        self.multi_label = activation == "sigmoid"
        self.rare_boost = rare_boost
        self.relabel = relabel
        self.train_pairs = train_pairs
        self.chunk_size = chunk_size
        self.max_per_pair = max_per_pair
        self.max_per_img = max_per_img
        self.score_thr = score_thr
        self.distinct = distinct
        self.for_unknown = for_unknown
        self.triplet_thr = triplet_thr
        self.end_power = end_power
        self.predicate_counts: Tensor
        self.register_buffer("predicate_counts", torch.ones(num_predicates))

    def count(self, triplets: Tensor) -> None:
        """Called before training, with the labels [T, 3] of every annotated subject, predicate and object."""
        self.predicate_counts.copy_(triplets[:, 1].bincount(minlength=self.num_predicates))

    def prepare(self, pairs: Pairs) -> Pairs:
        """Called once a batch with all its pairs. It may set their `feats` and `shared`, and keeps their order."""
        return pairs

    def forward(self, pairs: Pairs) -> PairLogits:
        raise NotImplementedError

    def activate(self, predicate_logits: Tensor) -> Tensor:
        return predicate_logits.sigmoid() if self.multi_label else predicate_logits.softmax(1)

    def loss(self, pairs: Pairs, targets: PairTargets) -> dict[str, Tensor]:
        pairs = self.prepare(pairs)
        if not (self.multi_label or self.learns_unrelated):
            is_related = targets.predicates.any(1)
            pairs, targets = pairs[is_related], targets[is_related]
        pairs, targets = sample_pairs(pairs, targets, self.train_pairs)
        logits = widened(self(pairs))

        predicate_loss = _sigmoid_loss if self.multi_label else _softmax_loss
        losses = dict(loss_predicate=predicate_loss(logits, targets))
        if logits.related is not None:
            losses["loss_related"] = _related_loss(logits.related[:, None], targets)
        if logits.guesses is not None:
            losses["loss_guesses"] = _related_loss(logits.guesses, targets)
        ends = dict(subject=(logits.subjects, targets.subjects), object=(logits.objects, targets.objects))
        for end, (end_logits, labels) in ends.items():
            if end_logits is not None:
                per_pair = F.cross_entropy(end_logits, labels, reduction="none")
                losses[f"loss_{end}"] = weighted_mean(per_pair, targets.weights)
        return losses

    def score(self, pairs: Pairs, labels_known: bool, num_asked: int | None = None) -> ScoredPairs:
        """
        Args:
            labels_known: the boxes' classes are certain.
            num_asked: only so many of the first pairs are scored, as known to be related. The rest are their context.
        """
        pairs = self.prepare(pairs)
        if num_asked is not None:
            pairs = pairs[:num_asked]
        chunks = [
            self._probabilities(chunk, labels_known, known_related=num_asked is not None)
            for chunk in pairs.chunks(self.chunk_size)
        ]
        columns: list[Any] = [None if column[0] is None else torch.cat(column) for column in zip(*chunks)]
        probs = _Probabilities(*columns)

        before = after = pairs.detections
        if self.relabel and probs.subjects is not None and probs.objects is not None:
            after = relabelled(pairs, probs.subjects, probs.objects, weights=probs.predicates.amax(1))
        scores = probs.predicates
        for rows, end_probs in ((pairs.subjects, probs.subjects), (pairs.objects, probs.objects)):
            if end_probs is None:
                confidence = before.scores[rows, None]
            else:  # The refined probability replaces the detector's. What Soft-NMS or learned NMS took off stays off.
                confidence = before.share_after_nms()[rows, None] * end_probs.gather(1, after.labels[rows, None])
            scores = scores * confidence**self.end_power
        return ScoredPairs(replace(pairs, detections=after), scores)

    def select(self, scored: ScoredPairs, all_triplets: bool = False) -> InstanceData:
        """The triplets to return. With `all_triplets`, those to be scored."""
        limits = TripletLimits(self.max_per_pair, self.max_per_img, self.score_thr, self.distinct)
        return select_triplets(scored.pairs, scored.scores, limits.for_scoring() if all_triplets else limits)

    def _probabilities(self, pairs: Pairs, labels_known: bool, known_related: bool) -> _Probabilities:
        logits = widened(self(pairs))
        counts = self.predicate_counts.clamp(min=1)
        boost = self.rare_boost * (counts.mean() / counts).log()  # [R]
        predicates = self.activate(logits.predicates + boost)
        if self.for_unknown is not None:
            predicates = self._restricted_for_unknown(pairs, predicates, self.for_unknown)
        if logits.related is not None and not known_related:
            predicates = predicates * logits.related.sigmoid()[:, None]
        subjects = None if labels_known or logits.subjects is None else logits.subjects.softmax(1)
        objects = None if labels_known or logits.objects is None else logits.objects.softmax(1)
        return _Probabilities(predicates, subjects, objects)

    def _restricted_for_unknown(self, pairs: Pairs, predicates: Tensor, open_labels: Sequence[int]) -> Tensor:
        """[P, R], where a pair with an end of unknown class has only the open predicates."""
        is_unknown = pairs.detections.labels == self.num_classes  # [M]
        has_unknown_end = is_unknown[pairs.subjects] | is_unknown[pairs.objects]  # [P]
        is_open = predicates.new_tensor([label in open_labels for label in range(self.num_predicates)])  # [R]
        open_ones = predicates * is_open
        open_share = open_ones.sum(1, keepdim=True) / predicates.sum(1, keepdim=True)
        scaled_up = (open_ones / open_share.clamp(min=_LEAST_OPEN_SHARE)).clamp(max=1)
        return torch.where(has_unknown_end[:, None], scaled_up, predicates)


def _sigmoid_loss(logits: PairLogits, targets: PairTargets) -> Tensor:
    present = targets.predicates.clamp(max=1)  # [P, R]
    per_pair = F.binary_cross_entropy_with_logits(logits.predicates, present, reduction="none").sum(1)
    if logits.related is not None:
        per_pair = per_pair * present.amax(1)
    return weighted_mean(per_pair, targets.weights)


def _softmax_loss(logits: PairLogits, targets: PairTargets) -> Tensor:
    """One sample for each annotated triplet."""
    weights = targets.predicates * targets.weights[:, None]  # [P, R]
    return weighted_mean(-logits.predicates.log_softmax(1), weights)


def _related_loss(logits: Tensor, targets: PairTargets) -> Tensor:
    """The sum over the columns of `logits` [P, K]."""
    is_related = targets.predicates.clamp(max=1).amax(1, keepdim=True)
    per_pair = F.binary_cross_entropy_with_logits(logits, is_related.expand_as(logits), reduction="none").sum(1)
    return weighted_mean(per_pair, targets.weights)

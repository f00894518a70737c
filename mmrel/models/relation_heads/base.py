"""What all relation heads share: sampling, losses, and the way from logits to ranked triplets."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from mmengine.model import BaseModule
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional as F

from mmrel.errors import MMRelError
from mmrel.models.relation_heads.targets import PairTargets, sample_pairs, weighted_mean
from mmrel.ops.ranking import best_within, distinct_pairs
from mmrel.structures import Pairs

_LEAST_OPEN_SHARE = 0.3  # Where the head all but rules the open predicates out, their order is noise.


class PairLogits(NamedTuple):
    """
    Attributes:
        predicates: [P, R].
        subjects, objects: [P, C + 1], from a head that refines the ends' classes.
        related: [P], that the pair has any relation. Where a head gives it, `predicates` are conditional on it.
    """

    predicates: Tensor
    subjects: Tensor | None = None
    objects: Tensor | None = None
    related: Tensor | None = None


class BaseRelationHead(BaseModule):
    """A head implements `forward(pairs) -> PairLogits`, and `prepare` if its pairs share work.

    Args:
        num_classes, feat_channels, map_channels: of the detector, which sets them.
        num_predicates: `--data` sets it.
        activation: "sigmoid" allows several predicates a pair, or none. "softmax" is the paper's: it learns from
            related pairs alone, and gives each pair one distribution.
        rare_boost: at test time, adds this times ln(mean count / own count) to each predicate's logit, which trades
            R@N for mR@N. 1 undoes the training data's imbalance.
        train_pairs: see `sample_pairs`.
        chunk_size: pairs scored at once at test time, which bounds the memory.
        max_per_pair, max_per_img, score_thr: which triplets are returned.
        distinct: return only the best triplet between two boxes, whichever way it runs, and at most `distinct` for
            each box. 0 returns them all.
        for_unknown: the predicates open to a box of a class that the head does not know. The rest pass on their share.
    """

    def __init__(
        self,
        num_classes: int,
        num_predicates: int,
        feat_channels: int,
        map_channels: int,
        activation: str = "sigmoid",
        rare_boost: float = 0.0,
        train_pairs: int = 64,
        chunk_size: int = 256,
        max_per_pair: int | None = None,
        max_per_img: int = 1000,
        score_thr: float = 0.0,
        distinct: int = 0,
        for_unknown: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        if activation not in ("sigmoid", "softmax"):
            raise MMRelError(f"A relation head's activation is 'sigmoid' or 'softmax', not {activation!r}.")
        self.num_classes, self.num_predicates = num_classes, num_predicates
        self.feat_channels, self.map_channels = feat_channels, map_channels
        self.multi_label = activation == "sigmoid"
        self.train_pairs, self.chunk_size = train_pairs, chunk_size
        self.max_per_pair, self.max_per_img, self.score_thr = max_per_pair, max_per_img, score_thr
        self.rare_boost, self.distinct, self.for_unknown = rare_boost, distinct, for_unknown
        self.predicate_counts: Tensor
        self.register_buffer("predicate_counts", torch.ones(num_predicates))

    def count(self, triplets: Tensor) -> None:
        """Called before training, with the labels [T, 3] of every annotated subject, predicate and object."""
        self.predicate_counts.copy_(triplets[:, 1].bincount(minlength=self.num_predicates))

    def prepare(self, pairs: Pairs) -> Pairs:
        """Called once a batch, before the pairs are cut into chunks."""
        return pairs

    def forward(self, pairs: Pairs) -> PairLogits:
        raise NotImplementedError

    def activate(self, predicate_logits: Tensor) -> Tensor:
        return predicate_logits.sigmoid() if self.multi_label else predicate_logits.softmax(1)

    def loss(self, pairs: Pairs, targets: PairTargets) -> dict[str, Tensor]:
        if not self.multi_label:
            related = targets.predicates.any(1)
            pairs, targets = pairs[related], targets[related]
        pairs, targets = sample_pairs(pairs, targets, self.train_pairs)
        logits = self(self.prepare(pairs))
        if self.multi_label:
            present = targets.predicates.clamp(max=1)
            per_pair = F.binary_cross_entropy_with_logits(logits.predicates, present, reduction="none").sum(1)
            counted = present.amax(1) if logits.related is not None else 1
            losses = dict(loss_predicate=weighted_mean(per_pair * counted, targets.weights))
            if logits.related is not None:
                per_pair = F.binary_cross_entropy_with_logits(logits.related, present.amax(1), reduction="none")
                losses["loss_related"] = weighted_mean(per_pair, targets.weights)
        else:  # One sample for each annotated triplet.
            weights = targets.predicates * targets.weights[:, None]
            losses = dict(loss_predicate=weighted_mean(-logits.predicates.log_softmax(1), weights))
        for end, end_logits, labels in zip(("subject", "object"), logits[1:3], (targets.subjects, targets.objects)):
            if end_logits is not None:
                per_pair = F.cross_entropy(end_logits, labels, reduction="none")
                losses[f"loss_{end}"] = weighted_mean(per_pair, targets.weights)
        return losses

    def predict(self, pairs: Pairs, labels_known: bool, known_related: bool = False) -> InstanceData:
        """The batch's triplets, by image and then best first. The ends index `pairs.detections`."""
        scores = self.score(pairs, labels_known, known_related)
        if self.distinct:
            kept = distinct_pairs(pairs.subjects, pairs.objects, scores.amax(1), self.distinct)
            pairs, scores = pairs[kept], scores[kept]
        per_pair = 1 if self.distinct else min(self.max_per_pair or self.num_predicates, self.num_predicates)
        scores, labels = (values.flatten() for values in scores.topk(per_pair, dim=1))
        rows = torch.arange(len(pairs), device=scores.device).repeat_interleave(per_pair)
        best = best_within(pairs.images[rows], scores, self.max_per_img)
        best = best[scores[best] >= self.score_thr]
        chosen = pairs[rows[best]]
        return InstanceData(subjects=chosen.subjects, objects=chosen.objects, labels=labels[best], scores=scores[best])

    def score(self, pairs: Pairs, labels_known: bool, known_related: bool = False) -> Tensor:
        """[P, R]: the product of the probabilities of subject, predicate and object."""
        chunks = self.prepare(pairs).chunks(self.chunk_size)
        return torch.cat([self._score(some, labels_known, known_related) for some in chunks])

    def _score(self, pairs: Pairs, labels_known: bool, known_related: bool) -> Tensor:
        found, logits, counts = pairs.detections, self(pairs), self.predicate_counts.clamp(min=1)
        scores = self.activate(logits.predicates + self.rare_boost * (counts.mean() / counts).log())
        if self.for_unknown is not None:
            unknown = torch.maximum(found.labels[pairs.subjects], found.labels[pairs.objects]) == self.num_classes
            open_ones = scores * scores.new_tensor([i in self.for_unknown for i in range(self.num_predicates)])
            share = (open_ones.sum(1, keepdim=True) / scores.sum(1, keepdim=True)).clamp(min=_LEAST_OPEN_SHARE)
            scores = torch.where(unknown[:, None], (open_ones / share).clamp(max=1), scores)
        if logits.related is not None and not known_related:
            scores = scores * logits.related.sigmoid()[:, None]
        for rows, end_logits in ((pairs.subjects, logits.subjects), (pairs.objects, logits.objects)):
            confidence, labels = found.scores[rows, None], found.labels[rows, None]
            if end_logits is not None and not labels_known:
                # The refined probability replaces the detector's. What Soft-NMS or learned NMS took off stays off.
                survived = confidence / found.probs[found.regions[rows, None], labels].clamp(min=1e-12)
                confidence = survived * end_logits.softmax(1).gather(1, labels)
            scores = scores * confidence
        return scores

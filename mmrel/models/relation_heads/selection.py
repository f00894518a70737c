"""Chooses an image's triplets from the scores of its pairs."""

from dataclasses import dataclass, replace

import torch
from mmengine.structures import InstanceData
from torch import Tensor

from mmrel.ops.ranking import best_within, distinct_pairs
from mmrel.structures import Pairs

_SCORED_TRIPLETS = 1000  # Enough for AP and F1 to have levelled off.
_SCORED_PAIRS = 100  # What R@100 looks at under the graph constraint.


@dataclass(frozen=True)
class TripletLimits:
    """
    Attributes:
        max_per_pair, max_per_img, score_thr, distinct: see `BaseRelationHead`.
        min_pairs: so many of an image's best pairs keep their best triplet, even past `max_per_img`.
    """

    max_per_pair: int | None
    max_per_img: int
    score_thr: float
    distinct: int
    min_pairs: int = 0

    def for_scoring(self) -> "TripletLimits":
        """Without what serves only to keep a picture readable."""
        max_per_img = max(self.max_per_img, _SCORED_TRIPLETS)
        return replace(self, max_per_img=max_per_img, score_thr=0.0, distinct=0, min_pairs=_SCORED_PAIRS)


def select_triplets(pairs: Pairs, scores: Tensor, limits: TripletLimits) -> InstanceData:
    """The batch's triplets from `scores` [P, R], by image and then best first. The ends index `pairs.detections`."""
    per_pair = min(limits.max_per_pair or scores.shape[1], scores.shape[1])
    if limits.distinct:
        kept = distinct_pairs(pairs.subjects, pairs.objects, scores.amax(1), limits.distinct)
        pairs, scores, per_pair = pairs[kept], scores[kept], 1

    top_scores, top_labels = scores.topk(per_pair, dim=1)  # [P, K]
    triplet_scores = top_scores.flatten()  # [P × K], as all that follows
    pair_rows = torch.arange(triplet_scores.shape[0], device=scores.device) // per_pair
    images = pairs.images[pair_rows]
    chosen = best_within(images, triplet_scores, limits.max_per_img)
    if limits.min_pairs:
        best_of_pairs = per_pair * best_within(pairs.images, top_scores[:, 0], limits.min_pairs)
        chosen = torch.cat([chosen, best_of_pairs]).unique()
        chosen = chosen[best_within(images[chosen], triplet_scores[chosen], len(chosen))]
    chosen = chosen[triplet_scores[chosen] >= limits.score_thr]

    return InstanceData(
        subjects=pairs.subjects[pair_rows[chosen]],
        objects=pairs.objects[pair_rows[chosen]],
        labels=top_labels.flatten()[chosen],
        scores=triplet_scores[chosen],
    )

"""The shipped model's head."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional as F

from mmrel.errors import MMRelError
from mmrel.models.precision import widened
from mmrel.models.relation_heads.base import ScoredPairs
from mmrel.models.relation_heads.drnet_head import DRNetHead
from mmrel.models.relation_heads.photo_ranking import PhotoRanking
from mmrel.models.relation_heads.targets import PairTargets, sample_pairs, weighted_mean
from mmrel.structures import Pairs

# Of two classes' layout rows. A rarer action is hardly ever what a layout row means: a tie that is worn is not held.
_USUAL_SHARE = 0.2


@MODELS.register_module()
class PhotoHead(DRNetHead):
    """Learns from images that annotate either actions or layout, and returns what a person would mention.

    An image with a layout predicate is taken to be like VRD's, which may say "on" and leave out "ride". Any other is
    like V-COCO's, which has every action and nothing else.

    Args:
        predicate_names: `--data` sets them.
        layout_predicates: the names of those that are no action.
        ranking: `PhotoRanking`'s other arguments. Scoring does without it.
        drnet: `DRNetHead`'s arguments.

    Attributes:
        is_usual: [C + 1, C + 1, R], whether a predicate is usual between two classes in the training data.
    """

    is_usual: Tensor

    def __init__(
        self, predicate_names: Sequence[str], layout_predicates: Collection[str], ranking: dict, **drnet: Any
    ) -> None:
        super().__init__(**drnet)
        if not self.multi_label:
            raise MMRelError('PhotoHead gives a pair several predicates, so its activation is "sigmoid".')
        self.ranking = PhotoRanking(predicate_names, layout_predicates, **ranking)
        shape = self.num_classes + 1, self.num_classes + 1, self.num_predicates
        self.register_buffer("is_usual", torch.zeros(shape, dtype=torch.bool), persistent=False)

    def count(self, triplets: Tensor) -> None:
        super().count(triplets)
        subjects, predicates, objects = triplets.unbind(1)
        counts = torch.zeros_like(self.is_usual, dtype=torch.long)
        counts.index_put_((subjects, objects, predicates), torch.ones_like(subjects), accumulate=True)
        layout_counts = counts[:, :, self.ranking.is_layout].sum(2, keepdim=True)
        self.is_usual.copy_(counts > _USUAL_SHARE * layout_counts)

    def loss(self, pairs: Pairs, targets: PairTargets) -> dict[str, Tensor]:
        """A predicate that is missing is a negative only if the image's annotators would have named it."""
        layout_rows = targets.predicates[:, self.ranking.is_layout].sum(1)  # [P]
        has_layout = pairs.images.bincount(layout_rows) > 0  # [B]
        pairs, targets = sample_pairs(self.prepare(pairs), targets, self.train_pairs)
        logits = widened(self(pairs))

        # "Related at all" means something else in each data set, so only its product with a predicate has a target.
        log_related = F.logsigmoid(logits.related)[:, None]  # [P, 1]
        log_unrelated = F.logsigmoid(-logits.related)[:, None]
        log_present = log_related + F.logsigmoid(logits.predicates)  # [P, R]
        log_absent = torch.logaddexp(log_unrelated, log_related + F.logsigmoid(-logits.predicates))
        would_be_named = self._would_be_named(targets, has_layout[pairs.images])
        losses = -torch.where(targets.predicates > 0, log_present, log_absent * would_be_named)
        return dict(loss_predicate=weighted_mean(losses.sum(1), targets.weights))

    def _would_be_named(self, targets: PairTargets, in_layout_image: Tensor) -> Tensor:
        """[P, R], whether the annotations would have each predicate if it were true."""
        is_described_loosely = in_layout_image & targets.predicates.any(1)  # [P]
        may_hide_action = is_described_loosely[:, None] & self.is_usual[targets.subjects, targets.objects]
        return torch.where(self.ranking.is_layout, in_layout_image[:, None], ~may_hide_action)

    def select(self, scored: ScoredPairs, all_triplets: bool = False) -> InstanceData:
        if not all_triplets:
            scored = ScoredPairs(*self.ranking(scored.pairs, scored.scores))
        return super().select(scored, all_triplets)

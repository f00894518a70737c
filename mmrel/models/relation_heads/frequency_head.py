"""The frequency baseline as a model."""

from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmrel.formats.frequency import predicate_shares
from mmrel.models.relation_heads.base import BaseRelationHead, PairLogits
from mmrel.structures import Pairs


class CountingHead(BaseRelationHead):
    """A head that knows how often each predicate joins two classes in the training data."""

    def __init__(self, **base: Any) -> None:
        super().__init__(**base)
        self.counts: Tensor
        labels = self.num_classes + 1  # With the unknown class.
        self.register_buffer("counts", torch.zeros(labels, labels, self.num_predicates))

    def count(self, triplets: Tensor) -> None:
        super().count(triplets)
        self.counts.zero_().index_put_(triplets[:, [0, 2, 1]].unbind(1), self.counts.new_ones(()), accumulate=True)

    def shares(self, subject_labels: Tensor, object_labels: Tensor) -> Tensor:
        """[P, R], each predicate's share of the triplets between the two classes."""
        return predicate_shares(self.counts[subject_labels, object_labels], self.predicate_counts)


@MODELS.register_module()
class FrequencyHead(CountingHead):
    """Scores a predicate by how often it joins the two classes. It learns only the share of related pairs."""

    def __init__(self, **base: Any) -> None:
        super().__init__(**base)
        self.related = nn.Parameter(torch.zeros(()))

    def forward(self, pairs: Pairs) -> PairLogits:
        labels = pairs.detections.labels
        shares = self.shares(labels[pairs.subjects], labels[pairs.objects])
        return PairLogits(shares.logit(1e-7), related=self.related.expand_as(pairs.subjects))

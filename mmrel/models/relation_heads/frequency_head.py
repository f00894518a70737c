"""The frequency baseline as a model."""

from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmrel.formats.frequency import predicate_shares
from mmrel.models.relation_heads.base import BaseRelationHead, PairLogits
from mmrel.structures import Pairs


@MODELS.register_module()
class FrequencyHead(BaseRelationHead):
    """Scores a predicate by how often it joins the two classes. It learns only the share of related pairs."""

    def __init__(self, **base: Any) -> None:
        super().__init__(**base)
        self.related = nn.Parameter(torch.zeros(()))
        self.counts: Tensor
        labels = self.num_classes + 1  # With the unknown class.
        self.register_buffer("counts", torch.zeros(labels, labels, self.num_predicates))

    def count(self, triplets: Tensor) -> None:
        super().count(triplets)
        self.counts.zero_().index_put_(triplets[:, [0, 2, 1]].unbind(1), self.counts.new_ones(()), accumulate=True)

    def forward(self, pairs: Pairs) -> PairLogits:
        labels = pairs.detections.labels
        shares = predicate_shares(self.counts[labels[pairs.subjects], labels[pairs.objects]], self.predicate_counts)
        return PairLogits(shares.logit(1e-7), related=self.related.expand_as(pairs.subjects))

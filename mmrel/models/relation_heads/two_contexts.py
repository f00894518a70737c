"""The plan that Neural Motifs and the Transformer head share."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mmrel.models.precision import widened
from mmrel.models.relation_heads.base import PairLogits, ScoredPairs
from mmrel.models.relation_heads.cue import Cues
from mmrel.models.relation_heads.frequency_head import CountingHead
from mmrel.models.relation_heads.targets import PairTargets, true_labels_of_boxes
from mmrel.structures import Pairs

_PLACE_CHANNELS = 128
_LEAST_SHARE = 1e-3  # A triplet that training never showed stays possible.


class Objects(NamedTuple):
    """What the two contexts make of the batch's M boxes.

    Attributes:
        class_logits: [M, C + 1], or None if the boxes have no features to tell their classes by.
        labels: [M], the classes that the edge context was told.
        edge_context: [M, channels].
    """

    class_logits: Tensor | None
    labels: Tensor
    edge_context: Tensor


class TwoContextHead(CountingHead):
    """An object context settles the classes, and an edge context then prepares each box to be an end.

    A pair has one predicate or none. The logarithm of each predicate's share among the training
    triplets of the two classes is added to its logit.

    A subclass implements `encode` and `predicate_logits`.

    Args:
        appearance, spatial: the cues of the pair's union, as for `DRNetHead`. One may be None.
        channels: of both contexts.
        embedding_channels: of a class.
        union_channels: of the union's feature, which gates the two ends.
        base: `BaseRelationHead`'s arguments.
    """

    learns_unrelated = True

    def __init__(
        self,
        appearance: dict | None = None,
        spatial: dict | None = None,
        channels: int = 512,
        embedding_channels: int = 200,
        union_channels: int = 4096,
        **base: Any,
    ) -> None:
        super().__init__(activation="softmax", **base)
        self.channels = channels
        self.embedding_channels = embedding_channels
        self.union_channels = union_channels
        self.box_channels = self.feat_channels + embedding_channels + _PLACE_CHANNELS

        cues = dict(spatial=spatial, appearance=appearance and dict(appearance, map_channels=self.map_channels))
        self.cues = Cues(cues, head=type(self).__name__)
        self.union = nn.Linear(self.cues.out_channels, union_channels)
        nn.init.ones_(self.union.bias)  # As a factor, it starts by letting the ends through.
        self.detected_classes = nn.Parameter(torch.randn(self.num_classes + 1, embedding_channels))
        self.settled_classes = nn.Parameter(torch.randn(self.num_classes + 1, embedding_channels))
        self.place = nn.Sequential(nn.Linear(4, _PLACE_CHANNELS), nn.ReLU(inplace=True))

    def encode(self, pairs: Pairs, boxes: Tensor, known_labels: Tensor | None) -> Objects:
        """
        Args:
            boxes: [M, box_channels], each box's feature, class distribution and place.
            known_labels: [M], the true classes in training, and the given ones at test time.
        """
        raise NotImplementedError

    def predicate_logits(self, subjects: Tensor, objects: Tensor, union: Tensor) -> Tensor:
        """[P, R + 1] with "no relation" last, from the ends' edge contexts and the union's feature."""
        raise NotImplementedError

    def init_weights(self) -> None:
        self.cues.init_weights()

    def loss(self, pairs: Pairs, targets: PairTargets) -> dict[str, Tensor]:
        return super().loss(replace(pairs, shared=true_labels_of_boxes(pairs, targets)), targets)

    def score(self, pairs: Pairs, labels_known: bool, num_asked: int | None = None) -> ScoredPairs:
        known_labels = pairs.detections.labels if labels_known or not self.feat_channels else None
        return super().score(replace(pairs, shared=known_labels), labels_known, num_asked)

    def prepare(self, pairs: Pairs) -> Pairs:
        """`pairs.shared` comes with the known labels, if any."""
        found = pairs.detections
        classes = found.probs[found.regions] @ self.detected_classes
        boxes = torch.cat([found.feats[found.regions], classes, self.place(pairs.places)], dim=1)
        objects = self.encode(pairs, boxes, known_labels=pairs.shared)
        return replace(pairs, shared=(objects, self.cues.share(pairs)))

    def forward(self, pairs: Pairs) -> PairLogits:
        (class_logits, labels, edge_context), shared_by_cues = pairs.shared
        union = self.union(self.cues(pairs, shared_by_cues))
        logits = widened(self.predicate_logits(edge_context[pairs.subjects], edge_context[pairs.objects], union))
        bias = (self.shares(labels[pairs.subjects], labels[pairs.objects]) + _LEAST_SHARE).log()
        predicates = logits[:, :-1] + bias
        related = predicates.logsumexp(1) - logits[:, -1]  # The two together are the softmax over all R + 1.
        if class_logits is None:
            return PairLogits(predicates, related=related)
        return PairLogits(predicates, class_logits[pairs.subjects], class_logits[pairs.objects], related)

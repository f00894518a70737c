"""The last step of `NeighbourRescorer`: better neighbours lower a candidate's score.

Shapes: N candidates, each with K neighbours, at T IoU thresholds. Boxes have their coordinates in front.
"""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional as F

from mmrel.models.post_processors.neighbourhood import (
    SAME_OBJECT_IOU,
    Neighbourhood,
    PairNetwork,
    centred,
    scaled_logits,
)
from mmrel.ops.overlap import overlap_shares

_SIGMA = 0.4  # Of the Gaussian Soft-NMS that training starts from.
_OTHER_CLASS = 0.05  # A trace of suppression between classes, to learn from.
_MAX_LOG_FACTOR = 5


class _DecayFeatures(NamedTuple):
    """What a decay is learned from. All are [N, K]. A trained layer relies on their order."""

    iou: Tensor
    same_class_iou: Tensor
    own_share: Tensor
    their_share: Tensor
    same_class: Tensor
    kinship: Tensor
    their_logit: Tensor
    own_logit: Tensor
    they_lead: Tensor


class ScoreDecay(PairNetwork):
    """Gaussian Soft-NMS in one parallel step, with a learned factor on each pair's decay.

    Args:
        across_classes: whether a box may suppress one of another class.
    """

    def __init__(self, num_thresholds: int, across_classes: bool) -> None:
        super().__init__(in_channels=len(_DecayFeatures._fields), hidden_channels=32, out_channels=num_thresholds)
        self.other_class_weight = _OTHER_CLASS if across_classes else 0.0

    def forward(self, boxes: Tensor, scores: Tensor, class_traits: Tensor, neighbours: Neighbourhood) -> Tensor:
        """What each neighbour takes off the candidate's log score, [T, N, K].

        Args:
            boxes: [4, N] as x1, y1, x2, y2.
            scores: [N].
            class_traits: [N, D], learned for each class. The product of two says how alike the classes are.
        """
        same_class = neighbours.same_class
        overlap = overlap_shares(boxes[..., None], boxes[:, neighbours.rows])
        score_gaps = scores[neighbours.rows] - scores[:, None]
        wins_the_tie = (score_gaps == 0) & (neighbours.rows < neighbours.own_rows)
        is_better = (score_gaps > 0) | wins_the_tie
        leads = (is_better * same_class * overlap.iou <= SAME_OBJECT_IOU).all(dim=1)  # [N]: no better box's duplicate.

        logits = scaled_logits(scores)
        kinship = (class_traits[:, None] * F.embedding(neighbours.rows, class_traits)).sum(dim=2)
        features = _DecayFeatures(
            iou=2 * centred(overlap.iou),
            same_class_iou=2 * centred(overlap.iou * same_class),
            own_share=centred(overlap.of_first),
            their_share=centred(overlap.of_second),
            same_class=same_class,
            kinship=kinship * (1 - same_class),
            their_logit=logits[neighbours.rows],
            own_logit=logits[:, None].expand_as(kinship),
            they_lead=leads.to(scores.dtype)[neighbours.rows],
        )
        gaussian = overlap.iou.square() * is_better * (same_class + self.other_class_weight) / _SIGMA
        return gaussian * self.run_layers(features).clamp(max=_MAX_LOG_FACTOR).exp()

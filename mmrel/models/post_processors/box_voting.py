"""The first step of `NeighbourRescorer`: the neighbours of a candidate's class vote on where its sides are.

Shapes: N candidates, each with K neighbours. Boxes have their coordinates in front.
"""

from typing import NamedTuple

import torch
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

_TWIN_IOU = 0.999  # Past this, a neighbour is the same region, offered as another class.
_IOU_GAIN = 3  # Untrained, a vote counts by score · exp(3 · IoU).
_NO_VOTE = -1e4  # A logit that softmax turns into 0.


class Vote(NamedTuple):
    """Distances are in units of the candidate's width and height.

    Attributes:
        shift: [4, N], how far the voters would move each side.
        weights: [4, N, K], each neighbour's share in that.
        offsets: [4, N, K], how far each neighbour's side lies from the candidate's.
        kin_iou: [N, K], the IoU with neighbours of the same class, and 0 for the others. The candidate counts once.
        rival_iou: [N, K], the same for neighbours of another class.
        logit_gaps: [N, K], how much higher each neighbour scores.
    """

    shift: Tensor
    weights: Tensor
    offsets: Tensor
    kin_iou: Tensor
    rival_iou: Tensor
    logit_gaps: Tensor


class Evidence(NamedTuple):
    """What a vote says about each candidate. All are [N], and of order one. A trained layer relies on their order."""

    logit: Tensor
    size: Tensor
    aspect: Tensor
    mean_shift: Tensor
    # How much the voters disagree on each side.
    left_spread: Tensor
    top_spread: Tensor
    right_spread: Tensor
    bottom_spread: Tensor
    # A neighbour's support is its IoU times its score. From another class, it is rivalry.
    total_support: Tensor
    close_support: Tensor
    strongest_support: Tensor
    strongest_rival: Tensor
    # The largest IoU with a better box of the same class.
    iou_with_better: Tensor


class _VoterFeatures(NamedTuple):
    """What a vote's weight is learned from. All are [N, K]. A trained layer relies on their order."""

    iou: Tensor
    own_share: Tensor
    their_share: Tensor
    same_class: Tensor
    logit_gap: Tensor
    their_logit: Tensor
    is_twin: Tensor


class BoxVoting(PairNetwork):
    """Box voting by score and overlap, with a learned correction to each vote's weight on each side."""

    def __init__(self) -> None:
        super().__init__(in_channels=len(_VoterFeatures._fields), hidden_channels=16, out_channels=4)

    def forward(self, boxes: Tensor, sizes: Tensor, scores: Tensor, neighbours: Neighbourhood) -> Vote:
        """`boxes` are [4, N] as x1, y1, x2, y2, `sizes` [4, N] as w, h, w, h, and `scores` [N]."""
        their_boxes = boxes[:, neighbours.rows]  # [4, N, K]
        overlap = overlap_shares(boxes[..., None], their_boxes)
        logits = scaled_logits(scores)
        their_logits = logits[neighbours.rows]
        features = _VoterFeatures(
            iou=centred(overlap.iou),
            own_share=centred(overlap.of_first),
            their_share=centred(overlap.of_second),
            same_class=neighbours.same_class,
            logit_gap=their_logits - logits[:, None],
            their_logit=their_logits,
            is_twin=(overlap.iou > _TWIN_IOU).to(boxes.dtype),
        )

        # The candidate counts in the first place, where it always votes, and not where it only fills up.
        is_present = _with_first_column(neighbours.rows != neighbours.own_rows, True)
        kin_iou = overlap.iou * is_present * neighbours.same_class
        rival_iou = overlap.iou * (1 - neighbours.same_class)
        abstains = _with_first_column(kin_iou <= SAME_OBJECT_IOU, False)

        start = scores[neighbours.rows].clamp(min=1e-6).log() + _IOU_GAIN * overlap.iou
        start.masked_fill_(abstains, _NO_VOTE)
        weights = (self.run_layers(features) + start).softmax(dim=2)  # [4, N, K]
        offsets = (their_boxes - boxes[..., None]) / sizes[..., None]
        return Vote(
            shift=(weights * offsets).sum(dim=2),
            weights=weights,
            offsets=offsets,
            kin_iou=kin_iou,
            rival_iou=rival_iou,
            logit_gaps=features.logit_gap,
        )


def _with_first_column(mask: Tensor, value: bool) -> Tensor:
    """`mask` [N, K] with `value` in its first column."""
    return F.pad(mask[:, 1:], (1, 0), value=value)


@torch.no_grad()
def summarise_vote(vote: Vote, log_sizes: Tensor, scores: Tensor, neighbours: Neighbourhood) -> Evidence:
    """`log_sizes` are [2, N] as ln w and ln h, and `scores` [N]."""
    log_width, log_height = log_sizes
    deviations = (vote.offsets - vote.shift[..., None]).abs()
    left, top, right, bottom = 10 * (vote.weights * deviations).sum(dim=2)
    their_scores = scores[neighbours.rows]
    support = vote.kin_iou * their_scores  # [N, K]
    is_better = vote.logit_gaps > 0
    return Evidence(
        logit=scaled_logits(scores),
        size=(log_width + log_height) / 2 - 4,  # 0 for a side of 55 pixels.
        aspect=log_width - log_height,
        mean_shift=10 * vote.shift.abs().mean(dim=0),
        left_spread=left,
        top_spread=top,
        right_spread=right,
        bottom_spread=bottom,
        total_support=support.sum(dim=1).log1p(),
        close_support=(support * vote.kin_iou**3).sum(dim=1).log1p(),
        strongest_support=support.amax(dim=1),
        strongest_rival=(vote.rival_iou * their_scores).amax(dim=1),
        iou_with_better=(vote.kin_iou * is_better).amax(dim=1),
    )

"""Learned NMS that starts as Soft-NMS with box voting, and learns corrections to both."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from torch import Tensor, nn
from torch.nn import functional as F

from mmrel.models.post_processors.box_voting import BoxVoting, Evidence, Vote, summarise_vote
from mmrel.models.post_processors.class_lists import class_lists
from mmrel.models.post_processors.image_context import ImageContext
from mmrel.models.post_processors.neighbourhood import (
    SAME_OBJECT_IOU,
    SCORE_EPSILON,
    Neighbourhood,
    find_neighbourhood,
    zeroed,
)
from mmrel.models.post_processors.rescorer import Rescorer, Suppressions
from mmrel.models.post_processors.score_decay import ScoreDecay
from mmrel.models.post_processors.targets import list_targets
from mmrel.ops.duplicate_targets import best_candidate_targets
from mmrel.ops.exporting import exporting
from mmrel.ops.overlap import overlap_shares
from mmrel.ops.ranking import best_within
from mmrel.ops.suppression import best_survivors
from mmrel.structures import Detections

_LOOKED_AT = 4  # Times as many candidates as may be returned.
_LEADERS = 2  # Times as many as may be returned get their place by surviving NMS.
_KINSHIP_CHANNELS = 8
_DUPLICATE_TRUST = -2  # A duplicate counts only where the better box is off, so it starts by leaving the vote.
_MOVE_UNITS = 20  # A learned move of 1 shifts a side by a twentieth of the box.
_APPEARANCE_SCALE = 0.1  # On its training images a detector's features tell more than they will on new ones.
_APPEARANCE_DROPOUT = 0.3
_BOX_WEIGHT = 5.0
_NEAR_MISS = 0.3  # From this IoU an object's first box learns to move, though it does not count as found.


class Rescored(NamedTuple):
    """For N candidates with K neighbours each, at T thresholds.

    Attributes:
        log_scores: [T, N].
        boxes: [N, 4].
        neighbours: [N, K].
        decays: [T, N, K], what each neighbour takes off the log score.
    """

    log_scores: Tensor
    boxes: Tensor
    neighbours: Tensor
    decays: Tensor


@MODELS.register_module()
class NeighbourRescorer(Rescorer):
    """Each candidate looks at its strongest neighbours, of any class, in three steps.

    1. Those of its class vote on its box.
    2. From their agreement, their classes and its own, its features and the rest of the image, its score becomes the
       chance of reaching each IoU threshold.
    3. Neighbours that now score higher lower that chance, by a learned function of the pair.

    Args:
        channels: the width of step 2.
        num_neighbours: how many each candidate looks at, itself included.
        across_classes: whether a box may suppress one of another class. Which classes do is learned.
    """

    def __init__(self, channels: int = 32, num_neighbours: int = 16, across_classes: bool = True, **base: Any) -> None:
        super().__init__(**base)
        num_thresholds = len(self.thresholds)
        self.num_neighbours = num_neighbours
        self.votes = BoxVoting()
        self.evidence = nn.Linear(len(Evidence._fields), channels)
        self.classes = nn.Parameter(torch.zeros(self.num_classes, channels))
        self.rival_classes = nn.Parameter(torch.zeros(self.num_classes, channels))
        self.context = ImageContext(self.num_classes, channels)
        self.appearance = nn.Linear(self.in_channels, channels) if self.in_channels else None
        self.mixer = nn.Sequential(
            nn.LayerNorm(channels), nn.Linear(channels, 2 * channels), nn.ReLU(), nn.Linear(2 * channels, channels)
        )
        self.output_sizes = [num_thresholds, 4, 4]  # For the scores, the sides' moves, and the trust in their vote.
        self.output = zeroed(nn.Linear(channels, sum(self.output_sizes)))
        self.kinship = nn.Parameter(0.1 * torch.randn(self.num_classes, _KINSHIP_CHANNELS))
        self.decay = ScoreDecay(num_thresholds, across_classes=across_classes)

    def shortlist(self, candidates: Detections, max_per_img: int) -> Tensor:
        """Where there are too many, duplicates go first, so that every object keeps a box."""
        scores = candidates.scores.detach()
        limit = _LOOKED_AT * max_per_img
        if not exporting() and len(scores) <= limit:
            return torch.arange(len(scores), device=scores.device)
        leaders = best_survivors(
            candidates.boxes,
            scores,
            groups=candidates.images * self.num_classes + candidates.labels,
            images=candidates.images,
            iou_threshold=SAME_OBJECT_IOU,
            limit=_LEADERS * max_per_img,
        )
        priority = scores.index_put((leaders,), scores[leaders] + 1)  # Ahead of every duplicate.
        return best_within(candidates.images, priority, limit).sort().values

    def forward(self, candidates: Detections) -> Rescored:
        scores = candidates.scores.detach()
        boxes = candidates.boxes.detach().T.contiguous()  # [4, N]: every step then runs on long contiguous rows.
        sizes = (boxes[2:] - boxes[:2]).clamp(min=1).repeat(2, 1)  # [4, N] as w, h, w, h
        log_sizes = sizes[:2].log()
        neighbours = find_neighbourhood(candidates, self.num_neighbours)

        # 1. The vote.
        vote = self.votes(boxes, sizes, scores, neighbours)
        evidence = summarise_vote(vote, log_sizes, scores, neighbours)

        # 2. Corrections to the score and the box.
        hidden = self._describe(candidates, neighbours, vote, evidence, log_sizes)
        corrections = self.output((hidden + self.mixer(hidden)).relu()).T
        logit_changes, moves, trust_changes = corrections.split(self.output_sizes)  # [T, N], [4, N], [4, N]
        log_scores = F.logsigmoid(scores.logit(SCORE_EPSILON) + logit_changes)
        is_duplicate = evidence.iou_with_better > SAME_OBJECT_IOU
        trust = torch.where(is_duplicate, _DUPLICATE_TRUST, 1) + trust_changes
        boxes = boxes + sizes * (vote.shift * trust + moves / _MOVE_UNITS)
        boxes = torch.cat([boxes[:2], torch.maximum(boxes[2:], boxes[:2])])  # No box may end before it starts.

        # 3. Suppression.
        decays = self.decay(
            boxes=boxes.detach(),
            scores=_mean_scores(log_scores.detach()),
            class_traits=self.kinship[candidates.labels],
            neighbours=neighbours,
        )
        return Rescored(
            log_scores=log_scores - decays.sum(dim=2), boxes=boxes.T, neighbours=neighbours.rows, decays=decays
        )

    def _describe(
        self, candidates: Detections, neighbours: Neighbourhood, vote: Vote, evidence: Evidence, log_sizes: Tensor
    ) -> Tensor:
        """[N, channels]: all that step 2 knows of each candidate, as a sum."""
        scores = candidates.scores.detach()
        labels = candidates.labels
        hidden = self.evidence(torch.stack(evidence).T) + self.classes[labels]
        hidden = hidden + self.context(log_sizes.mean(dim=0), scores, labels, candidates.images)

        rival_weights = vote.rival_iou * scores[neighbours.rows].sqrt() / 3  # [N, K]
        rival_embeddings = F.embedding(labels[neighbours.rows], self.rival_classes)  # [N, K, channels]
        hidden = hidden + (rival_weights[..., None] * rival_embeddings).sum(dim=1)

        if self.appearance is not None and candidates.feats.shape[1]:
            hidden = hidden + self._embed_appearance(candidates.feats[candidates.regions])
        return hidden

    def _embed_appearance(self, feats: Tensor) -> Tensor:
        """Half of the candidates train without it, so that the network also works on boxes and scores alone."""
        assert self.appearance is not None
        feats = F.layer_norm(feats, feats.shape[1:])
        feats = F.dropout(feats, p=_APPEARANCE_DROPOUT, training=self.training)
        embedded = _APPEARANCE_SCALE * self.appearance(feats)
        if not self.training:
            return embedded
        is_kept = torch.rand_like(embedded[:, :1]) < 0.5
        return embedded * is_kept

    def rescore(self, candidates: Detections) -> Detections:
        return _as_detections(candidates, self(candidates))

    def loss(self, candidates: Detections, samples: SampleList) -> dict[str, Tensor]:
        """An object's positive is the box that now scores highest, as in the metric. Positives also learn 1 − IoU."""
        output = self(candidates)
        rescored = _as_detections(candidates, output)
        as_one_class = replace(rescored, labels=torch.zeros_like(rescored.labels))
        lists = class_lists(as_one_class, limit=len(rescored))  # One list for each image.
        targets = list_targets(rescored, lists, samples, self.thresholds)

        log_scores = output.log_scores.T[lists.rows]  # [L, K, T]
        log_complements = (1e-6 - log_scores.expm1()).log()  # ln(1 − score)
        score_losses = torch.where(targets.positive, -log_scores, -log_complements).mean(dim=2)

        nearly_found = best_candidate_targets(targets.overlaps, targets.overlaps.new_tensor([_NEAR_MISS]))[..., 0]
        learns_to_move = targets.positive.any(dim=2) | nearly_found  # [L, K]
        iou = overlap_shares(output.boxes[lists.rows].movedim(2, 0), targets.objects.movedim(2, 0)).iou

        num_objects = max(sum(len(sample.gt_instances) for sample in samples), 1)
        return dict(
            loss_nms=(score_losses * targets.counted).sum() / num_objects,
            loss_vote=_BOX_WEIGHT * ((1 - iou) * learns_to_move).sum() / num_objects,
        )

    def suppressions(self, candidates: Detections) -> Suppressions:
        """The share of its score that a neighbour takes from a candidate."""
        output = self(candidates)
        shares = 1 - (-output.decays).exp().mean(dim=0)  # [N, K]
        rows, columns = shares.nonzero(as_tuple=True)
        return Suppressions(winners=output.neighbours[rows, columns], losers=rows, strengths=shares[rows, columns])


def _mean_scores(log_scores: Tensor) -> Tensor:
    """From [T, N] to [N]: a candidate's score is its mean chance over the thresholds."""
    return log_scores.exp().mean(dim=0)


def _as_detections(candidates: Detections, output: Rescored) -> Detections:
    return replace(candidates, boxes=output.boxes, scores=_mean_scores(output.log_scores))

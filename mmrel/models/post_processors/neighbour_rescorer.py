"""Learned NMS that starts as Soft-NMS with box voting, and learns corrections to both."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from torch import Tensor, nn
from torch.nn import functional as F

from mmrel.models.post_processors.class_lists import class_lists
from mmrel.models.post_processors.image_context import ImageContext
from mmrel.models.post_processors.rescorer import Rescorer
from mmrel.models.post_processors.targets import list_targets
from mmrel.ops.duplicate_targets import best_candidate_targets
from mmrel.ops.exporting import exporting
from mmrel.ops.neighbours import strongest_neighbours
from mmrel.ops.overlap import overlap_shares
from mmrel.ops.ranking import best_within
from mmrel.ops.suppression import best_survivors
from mmrel.structures import Detections

_SAME_OBJECT = 0.5
_LOOKED_AT = 4  # Times as many candidates as may be returned.
_SIGMA, _OTHER_CLASS = 0.4, 0.05  # The start: Gaussian Soft-NMS, with a trace of it between classes to learn from.
_DUPLICATE_TRUST = -2  # A duplicate counts only where the better box is off, so it starts by leaving the vote.
_APPEARANCE_SCALE = 0.1  # On its training images a detector's features tell more than they will on new ones.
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


class _PairLayers(nn.Module):
    """Two layers on features [F, N, K]. They give zeros at first."""

    def __init__(self, in_channels: int, channels: int, out_channels: int) -> None:
        super().__init__()
        self.hidden, self.output = nn.Linear(in_channels, channels), _zeroed(nn.Linear(channels, out_channels))

    def forward(self, *features: Tensor) -> Tensor:
        x = torch.addmm(self.hidden.bias[:, None], self.hidden.weight, torch.stack(features).flatten(1)).relu_()
        return torch.addmm(self.output.bias[:, None], self.output.weight, x).unflatten(1, features[0].shape)


def _zeroed(layer: nn.Linear) -> nn.Linear:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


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
        self.num_neighbours, self.across_classes = num_neighbours, across_classes
        self.votes = _PairLayers(7, 16, 4)
        self.evidence = nn.Linear(13, channels)
        self.classes = nn.Parameter(torch.zeros(self.num_classes, channels))
        self.rival_classes = nn.Parameter(torch.zeros(self.num_classes, channels))
        self.context = ImageContext(self.num_classes, channels)
        self.appearance = nn.Linear(self.in_channels, channels) if self.in_channels else None
        self.mixer = nn.Sequential(
            nn.LayerNorm(channels), nn.Linear(channels, 2 * channels), nn.ReLU(), nn.Linear(2 * channels, channels)
        )
        self.output = _zeroed(nn.Linear(channels, len(self.thresholds) + 8))
        self.kinship = nn.Parameter(0.1 * torch.randn(self.num_classes, 8))
        self.decay = _PairLayers(9, 32, len(self.thresholds))

    def shortlist(self, candidates: Detections, max_per_img: int) -> Tensor:
        """Where there are too many, duplicates go first, so that every object keeps a box."""
        boxes, scores, images = candidates.boxes, candidates.scores.detach(), candidates.images
        if not exporting() and len(scores) <= _LOOKED_AT * max_per_img:
            return torch.arange(len(scores), device=scores.device)
        groups = images * self.num_classes + candidates.labels
        leaders = best_survivors(boxes, scores, groups, images, _SAME_OBJECT, 2 * max_per_img)
        priority = scores.index_put((leaders,), scores[leaders] + 1)
        return best_within(images, priority, _LOOKED_AT * max_per_img).sort().values

    def forward(self, candidates: Detections) -> Rescored:
        boxes, scores, labels = candidates.boxes.detach(), candidates.scores.detach(), candidates.labels
        near = strongest_neighbours(boxes, scores, labels, candidates.images, self.num_neighbours)
        own = torch.arange(near.shape[0], device=near.device)[:, None]
        is_other, same = near != own, (labels[near] == labels[:, None]).to(boxes.dtype)
        logits, boxes = scores.logit(1e-4), boxes.T.contiguous()
        sizes = (boxes[2:] - boxes[:2]).clamp(min=1).repeat(2, 1)

        vote, evidence, iou = self._vote(boxes, sizes, scores, logits / 3, near, is_other, same)
        x = self.evidence(evidence.T) + self.classes[labels]
        x = x + self.context(sizes[:2].log().mean(0), scores, labels, candidates.images)
        rivals = iou * (1 - same) * scores[near].sqrt() / 3
        x = x + (rivals[..., None] * F.embedding(labels[near], self.rival_classes)).sum(1)
        if self.appearance is not None and candidates.feats.shape[1]:
            x = x + self._appearance(self.appearance, candidates.feats[candidates.regions])
        quality, moves, trust = self.output((x + self.mixer(x)).relu()).T.split([len(self.thresholds), 4, 4])
        start = torch.where(evidence[-1] > _SAME_OBJECT, _DUPLICATE_TRUST, 1)
        boxes = boxes + sizes * (vote * (start + trust) + moves / 20)
        boxes = torch.cat([boxes[:2], torch.maximum(boxes[2:], boxes[:2])])

        log_scores = F.logsigmoid(logits + quality)
        decays = self._decays(boxes.detach(), log_scores.detach().exp().mean(0), labels, near, own, same)
        return Rescored(log_scores - decays.sum(2), boxes.T, near, decays)

    def _vote(
        self, boxes: Tensor, sizes: Tensor, scores: Tensor, logits: Tensor, near: Tensor, is_other: Tensor, same: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """How far each side should move in units of the box's size [4, N], a summary [13, N], and the IoUs [N, K].

        The summary ends with the largest IoU with a better box of the same class.
        """
        theirs, their_scores, their_logits = boxes[:, near], scores[near], logits[near]
        iou, covered, covering = overlap_shares(boxes[..., None], theirs)
        gap, present = their_logits - logits[:, None], F.pad(is_other[:, 1:], (1, 0), value=True)
        twin = (iou > 0.999).to(iou.dtype)  # The same region, offered as another class.
        bias = self.votes(2 * iou - 1, 2 * covered - 1, 2 * covering - 1, same, gap, their_logits, twin)
        silent = F.pad(((iou * same <= _SAME_OBJECT) | ~is_other)[:, 1:], (1, 0))
        weights = (bias + (their_scores.clamp(min=1e-6).log() + 3 * iou).masked_fill_(silent, -1e4)).softmax(2)
        offsets = (theirs - boxes[..., None]) / sizes[..., None]
        vote = (weights * offsets).sum(2)
        with torch.no_grad():
            spread = (weights * (offsets - vote[..., None]).abs()).sum(2)
            touching = iou * present
            kin, (width, height) = touching * same, sizes[:2].log()
            support, rivals = kin * their_scores, (touching - kin) * their_scores
            summary = [logits, (width + height) / 2 - 4, width - height, 10 * vote.abs().mean(0), *(10 * spread)]
            summary += [support.sum(1).log1p(), (support * kin**3).sum(1).log1p(), support.amax(1), rivals.amax(1)]
            summary += [(kin * (gap > 0)).amax(1)]
        return vote, torch.stack(summary), iou

    def _appearance(self, layer: nn.Linear, feats: Tensor) -> Tensor:
        """Half of the candidates train without it, so that the network also works on boxes and scores alone."""
        seen = _APPEARANCE_SCALE * layer(F.dropout(F.layer_norm(feats, feats.shape[1:]), 0.3, self.training))
        return seen * (torch.rand_like(seen[:, :1]) < 0.5) if self.training else seen

    def _decays(self, boxes: Tensor, scores: Tensor, labels: Tensor, near: Tensor, own: Tensor, same: Tensor) -> Tensor:
        iou, covered, covering = overlap_shares(boxes[..., None], boxes[:, near])
        gap = scores[near] - scores[:, None]
        better = (gap > 0) | ((gap == 0) & (near < own))
        leading = (better * same * iou <= _SAME_OBJECT).all(1).to(iou.dtype)
        logits, traits = scores.logit(1e-4) / 3, self.kinship[labels]
        kinship = (traits[:, None] * F.embedding(near, traits)).sum(2) * (1 - same)
        overlap = 4 * iou - 2, 4 * iou * same - 2, 2 * covered - 1, 2 * covering - 1
        learned = self.decay(*overlap, same, kinship, logits[near], logits[:, None].expand_as(iou), leading[near])
        start = iou.square() * better * (same + _OTHER_CLASS * self.across_classes) / _SIGMA
        return start * learned.clamp(max=5).exp()

    def rescore(self, candidates: Detections) -> Detections:
        return _as_detections(candidates, self(candidates))

    def loss(self, candidates: Detections, samples: SampleList) -> dict[str, Tensor]:
        """An object's positive is the box that now scores highest, as in the metric. Positives also learn 1 − IoU."""
        output = self(candidates)
        current = _as_detections(candidates, output)
        lists = class_lists(replace(current, labels=torch.zeros_like(current.labels)), len(current))  # One an image.
        positive, counted, objects, overlaps = list_targets(current, lists, samples, self.thresholds)
        moved = positive.any(2) | best_candidate_targets(overlaps, overlaps.new_tensor([_NEAR_MISS]))[..., 0]
        log_scores = output.log_scores.T[lists.rows]
        losses = torch.where(positive, -log_scores, -(1e-6 - log_scores.expm1()).log()).mean(2)
        iou = overlap_shares(output.boxes[lists.rows].movedim(2, 0), objects.movedim(2, 0))[0]
        count = max(sum(len(sample.gt_instances) for sample in samples), 1)
        return dict(
            loss_nms=(losses * counted).sum() / count,
            loss_vote=_BOX_WEIGHT * ((1 - iou) * moved).sum() / count,
        )

    def suppressions(self, candidates: Detections) -> tuple[Tensor, Tensor, Tensor]:
        """The share of its score that a neighbour takes from a candidate."""
        output = self(candidates)
        shares = 1 - (-output.decays).exp().mean(0)
        rows, places = shares.nonzero(as_tuple=True)
        return output.neighbours[rows, places], rows, shares[rows, places]


def _as_detections(candidates: Detections, output: Rescored) -> Detections:
    return replace(candidates, boxes=output.boxes, scores=output.log_scores.exp().mean(0))

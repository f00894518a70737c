"""Replaces NMS with a network."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from torch import Tensor, nn

from mmrel.errors import MMRelError
from mmrel.models.post_processors.rescorer import Rescorer
from mmrel.ops.ranking import best_within
from mmrel.structures import Detections

CANDIDATE_THR = 0.005


@MODELS.register_module()
class LearnedNMS(nn.Module):
    """Rescores a detector's candidates by how likely each is its object's best box.

    Args:
        in_channels, num_classes: of the candidates. The detector sets them.
        rescorer: the network: `NeighbourRescorer`, or the paper's `RankRescorer`.
        appearance: whether it sees the candidates' features.
        thresholds: the IoUs at which a box counts as found, one output each.
        candidate_thr: candidates that score no more are never looked at.
        score_thr, max_per_img: what is returned.

    Attributes:
        shift: added to the final scores' logits. It keeps their order, and is set on validation images so that the
            usual threshold shows as many objects as it does after NMS.
    """

    def __init__(
        self,
        in_channels: int = 1024,
        num_classes: int = 80,
        rescorer: dict | None = None,
        appearance: bool = True,
        thresholds: Sequence[float] = (0.5, 0.6, 0.7, 0.8, 0.9),
        candidate_thr: float = CANDIDATE_THR,
        score_thr: float = 1e-3,
        max_per_img: int = 100,
    ) -> None:
        super().__init__()
        self.candidate_thr, self.score_thr, self.max_per_img = candidate_thr, score_thr, max_per_img
        sizes = dict(in_channels=in_channels * appearance, num_classes=num_classes, thresholds=thresholds)
        self.rescorer: Rescorer = MODELS.build(dict(type="NeighbourRescorer") | dict(rescorer or {}) | sizes)
        self.shift: Tensor
        self.register_buffer("shift", torch.zeros(()))

    def shortlist(self, candidates: Detections) -> Tensor:
        """The rows that the network looks at."""
        rows = (candidates.scores > self.candidate_thr).nonzero()[:, 0]
        return rows[self.rescorer.shortlist(candidates[rows], self.max_per_img)]

    def loss(self, candidates: Detections, samples: SampleList) -> dict[str, Tensor]:
        return self.rescorer.loss(candidates[self.shortlist(candidates)].compact(), samples)

    def rescore(self, shortlisted: Detections) -> tuple[Detections, Tensor]:
        """All of them with their final scores and boxes, and the rows to return: each image's best, best first."""
        rescored = self.rescorer.rescore(shortlisted)
        rows = best_within(rescored.images, rescored.scores, self.max_per_img)
        return replace(rescored, scores=shifted(rescored.scores, self.shift)), rows[
            rescored.scores[rows] >= self.score_thr
        ]

    def predict(self, candidates: Detections, shortlisted: bool = False) -> Detections:
        rescored, rows = self.rescore(candidates if shortlisted else candidates[self.shortlist(candidates)].compact())
        return rescored[rows]

    @torch.no_grad()
    def forward(self, boxes: Tensor, scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """For one image's candidates from any detector.

        Args:
            boxes: [N, 4] as x1, y1, x2, y2 in pixels.
            scores: [N], from 0 to 1.
            labels: [N], indices into the classes that it was trained on.

        Returns:
            The detections' boxes, scores and labels, best first, and the rows of the input that they came from.
        """
        boxes, scores, labels = (torch.as_tensor(x, device=self.shift.device) for x in (boxes, scores, labels))
        _check(boxes, scores, labels, self.rescorer.num_classes)
        candidates = Detections.without_features(boxes.to(self.shift), scores.to(self.shift), labels.long())
        found = self.predict(candidates[self.shortlist(candidates)], shortlisted=True)
        return found.boxes, found.scores, found.labels, found.regions


def shifted(scores: Tensor, shift: Tensor) -> Tensor:
    """sigmoid(logit(scores) + shift)."""
    return scores / (scores + (1 - scores) * (-shift).exp())


def _check(boxes: Tensor, scores: Tensor, labels: Tensor, num_classes: int) -> None:
    if scores.dim() != 1 or boxes.shape != (len(scores), 4) or labels.shape != scores.shape:
        shapes = ", ".join(str(list(x.shape)) for x in (boxes, scores, labels))
        raise MMRelError(f"Learned NMS takes one image's boxes [N, 4], scores [N] and labels [N], not {shapes}.")
    if not (boxes.isfinite().all() and (boxes[:, 2:] >= boxes[:, :2]).all()):
        raise MMRelError("Learned NMS takes finite boxes as x1, y1, x2, y2, and some of these end before they start.")
    if not ((scores >= 0) & (scores <= 1)).all():
        raise MMRelError("Learned NMS takes scores from 0 to 1. Are these logits?")
    if not ((labels >= 0) & (labels < num_classes) & (labels == labels.long())).all():
        raise MMRelError(f"This learned NMS knows {num_classes} classes, so labels run from 0 to {num_classes - 1}.")

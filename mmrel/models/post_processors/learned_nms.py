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
        self.candidate_thr = candidate_thr
        self.score_thr = score_thr
        self.max_per_img = max_per_img
        rescorer_cfg: dict = dict(rescorer or {})
        rescorer_cfg.setdefault("type", "NeighbourRescorer")
        rescorer_cfg.update(
            in_channels=in_channels if appearance else 0, num_classes=num_classes, thresholds=thresholds
        )
        self.rescorer: Rescorer = MODELS.build(rescorer_cfg)
        self.shift: Tensor
        self.register_buffer("shift", torch.zeros(()))

    def shortlist(self, candidates: Detections) -> Tensor:
        """The rows that the network looks at."""
        rows = (candidates.scores > self.candidate_thr).nonzero()[:, 0]
        return rows[self.rescorer.shortlist(candidates[rows], self.max_per_img)]

    def loss(self, candidates: Detections, samples: SampleList) -> dict[str, Tensor]:
        shortlisted = candidates[self.shortlist(candidates)].compact()
        return self.rescorer.loss(shortlisted, samples)

    def rescore(self, shortlisted: Detections) -> tuple[Detections, Tensor]:
        """All of them with their final scores and boxes, and the rows to return: each image's best, best first."""
        rescored = self.rescorer.rescore(shortlisted)
        best_rows = best_within(rescored.images, rescored.scores, self.max_per_img)
        kept_rows = best_rows[rescored.scores[best_rows] >= self.score_thr]
        return replace(rescored, scores=shifted(rescored.scores, self.shift)), kept_rows

    def predict(self, candidates: Detections, shortlisted: bool = False) -> Detections:
        """The detections. `shortlisted` says that `candidates` are already only the rows that `shortlist` names."""
        if not shortlisted:
            candidates = candidates[self.shortlist(candidates)].compact()
        rescored, kept_rows = self.rescore(candidates)
        return rescored[kept_rows]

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
        boxes = torch.as_tensor(boxes)
        scores = torch.as_tensor(scores)
        labels = torch.as_tensor(labels)
        _validate(boxes, scores, labels, self.rescorer.num_classes)

        # The type changes before the device does: numpy's arrays are float64, which not every device has.
        device, dtype = self.shift.device, self.shift.dtype
        candidates = Detections.without_features(
            boxes=boxes.to(dtype).to(device), scores=scores.to(dtype).to(device), labels=labels.long().to(device)
        )
        found = self.predict(candidates[self.shortlist(candidates)], shortlisted=True)
        return found.boxes, found.scores, found.labels, found.regions


def shifted(scores: Tensor, shift: Tensor) -> Tensor:
    """sigmoid(logit(scores) + shift)."""
    return scores / (scores + (1 - scores) * (-shift).exp())


def _validate(boxes: Tensor, scores: Tensor, labels: Tensor, num_classes: int) -> None:
    if scores.dim() != 1 or boxes.shape != (len(scores), 4) or labels.shape != scores.shape:
        shapes = ", ".join(str(list(x.shape)) for x in (boxes, scores, labels))
        raise MMRelError(f"Learned NMS takes one image's boxes [N, 4], scores [N] and labels [N], not {shapes}.")
    ends_after_start = boxes[:, 2:] >= boxes[:, :2]
    if not (boxes.isfinite().all() and ends_after_start.all()):
        raise MMRelError("Learned NMS takes finite boxes as x1, y1, x2, y2, and some of these end before they start.")
    if not ((scores >= 0) & (scores <= 1)).all():
        raise MMRelError("Learned NMS takes scores from 0 to 1. Are these logits?")
    is_whole = labels == labels.long()
    if not (is_whole & (labels >= 0) & (labels < num_classes)).all():
        raise MMRelError(f"This learned NMS knows {num_classes} classes, so labels run from 0 to {num_classes - 1}.")

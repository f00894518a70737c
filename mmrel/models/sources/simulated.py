"""Annotated boxes with a detector's mistakes, so that relation parts can learn without one."""

from dataclasses import dataclass

import torch
from mmdet.structures import SampleList
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional as F

from mmrel.structures import Detections

_LEAST_PROBABILITY = 0.2  # A second class this likely is a detection of its own, as after class-wise NMS.
_LEAST_OBJECTNESS = 0.5
_SIZE_TOLERANCE = 0.1  # Of the squared difference between the logarithms of two boxes' sides.


@dataclass(frozen=True)
class SimulatedDetector:
    """
    Attributes:
        jitter: the most that a box's edges move, as a standard deviation in units of its shorter side.
        share: of the images, in which boxes are also missed, and their scores and classes are in doubt.
        missed: the share of the boxes that is left out there.
        confused: the share of the boxes whose likeliest class is wrong there, below 0.5.
    """

    jitter: float = 0.06
    share: float = 0.5
    missed: float = 0.03
    confused: float = 0.08

    def detect(self, samples: SampleList, num_classes: int) -> Detections:
        return Detections.batch([self._on_image(sample.gt_instances, num_classes) for sample in samples])

    def _on_image(self, truth: InstanceData, num_classes: int) -> Detections:
        boxes = self._jittered(truth.bboxes)
        probs = F.one_hot(truth.labels, num_classes + 1).to(boxes.dtype)
        if len(boxes) and torch.rand(()) < self.share:
            objectness = torch.empty_like(probs[:, :1]).uniform_(_LEAST_OBJECTNESS, 1)
            classes = self._doubted(probs[:, :-1], boxes)
            probs = torch.cat([objectness * classes, 1 - objectness], dim=1)
            is_found = torch.rand_like(probs[:, 0]) >= self.missed
            boxes, probs = boxes[is_found], probs[is_found]
        images = boxes.new_zeros(len(boxes), dtype=torch.long)
        return Detections.from_regions(boxes[:, None], probs, images, feats=boxes[:, :0], min_score=_LEAST_PROBABILITY)

    def _jittered(self, boxes: Tensor) -> Tensor:
        shorter_sides = (boxes[:, 2:] - boxes[:, :2]).amin(1, keepdim=True)
        strength = self.jitter * torch.rand(())
        return boxes + strength * shorter_sides * torch.randn_like(boxes)

    def _doubted(self, one_hot: Tensor, boxes: Tensor) -> Tensor:
        """[N, C]: each box is torn between its class and that of another box of about its size.

        The wrong class leads as often as its probability says, so the distributions are honest ones.
        """
        log_sides = (boxes[:, 2:] - boxes[:, :2]).clamp(min=1).log()
        similarity = (-torch.cdist(log_sides, log_sides).square() / _SIZE_TOLERANCE).exp()  # [N, N]
        rival_weights = (similarity @ one_hot + 1e-3) * (1 - one_hot) + 1e-9  # [N, C]. A lone class is its own rival.
        rivals = F.one_hot(torch.multinomial(rival_weights, 1)[:, 0], one_hot.shape[1])

        exponent = 0.5 / max(self.confused, 1e-6) - 1  # With it, the mean of `doubts` is `confused`.
        doubts = 0.5 * torch.rand_like(one_hot[:, :1]) ** exponent
        is_confused = torch.rand_like(doubts) < doubts
        rival_share = torch.where(is_confused, 1 - doubts, doubts)
        return (1 - rival_share) * one_hot + rival_share * rivals

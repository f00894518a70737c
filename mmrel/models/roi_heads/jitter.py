"""Shakes boxes, so that a head meets new ones at every step."""

import torch
from torch import Tensor

_MOST_DEVIATIONS = 3


def jittered(boxes: Tensor, deviation: float) -> Tensor:
    """`boxes` [N, 4] with each side moved at random. Up to a `deviation` of 1/6 of the size, none turns inside out."""
    sizes = (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)  # w, h, w, h
    return boxes + deviation * sizes * torch.randn_like(boxes).clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)

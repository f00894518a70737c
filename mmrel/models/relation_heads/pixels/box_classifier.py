"""A second opinion on each box's class, from a close look at it."""

from dataclasses import replace
from itertools import pairwise

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mmrel.models.precision import widened
from mmrel.models.relation_heads.pixels.trunk import conv_block
from mmrel.structures import Detections, Pairs
from mmrel.structures.pairs import Picture

_SIZE = 48
_REACH = 0.6  # From a box's centre to the crop's edge, in units of its sides.
_WIDTHS = (3, 16, 32, 48, 64)
_HIDDEN_CHANNELS = 64
_LEAST_CONTRAST = 4.0  # In grey levels. A blank crop's noise is not blown up.
_MOST_TRAINED = 32  # Boxes a step.


@MODELS.register_module()
class BoxClassifier(nn.Module):
    """A small CNN on each box's crop, which is never mirrored. It sees details that a detector's maps may lack.

    Its logits are likelihoods, with the classes' frequencies divided out. So where it learns nothing from the crops, it
    leaves the detector's opinion as it is.

    Args:
        num_classes: the head sets it.
        weight: of its logits, beside the logarithm of the detector's distribution. It needs no retraining.
    """

    def __init__(self, num_classes: int, weight: float = 0.5) -> None:
        super().__init__()
        self.weight = weight
        blocks = [conv_block(before, after, kernel_size=4, stride=2, padding=1) for before, after in pairwise(_WIDTHS)]
        self.layers = nn.Sequential(*blocks)
        map_size = _SIZE >> len(blocks)
        self.from_crop = nn.Linear(_WIDTHS[-1] * map_size**2, _HIDDEN_CHANNELS)
        self.from_size = nn.Linear(2, _HIDDEN_CHANNELS)
        self.classifier = nn.Linear(_HIDDEN_CHANNELS, num_classes)
        self.class_counts: Tensor
        self.register_buffer("class_counts", torch.ones(num_classes))

    def forward(self, found: Detections, pictures: list[Picture]) -> Tensor:
        """Logits [M, C]."""
        crops, sizes = [], []
        for image, picture in enumerate(pictures):
            boxes = found.boxes[found.images == image]
            crops.append(_crops(picture, boxes))
            sizes.append((boxes[:, 2:] - boxes[:, :2]).clamp(min=1) / picture.extent.max())
        maps = self.layers(torch.cat(crops).contiguous(memory_format=torch.channels_last))
        hidden = self.from_crop(maps.flatten(1)) + self.from_size(torch.cat(sizes).log() / 2 + 1)
        return widened(self.classifier(hidden.relu()))

    def loss(self, pairs: Pairs, true_labels: Tensor) -> Tensor:
        """`true_labels` [M] has the background's for boxes that teach nothing."""
        objects = (true_labels < len(self.class_counts)).nonzero()[:, 0]
        rows = objects[torch.randperm(len(objects))[:_MOST_TRAINED]].sort().values
        labels = true_labels[rows]
        self.class_counts += labels.bincount(minlength=len(self.class_counts))
        logits = self(pairs.detections[rows], pairs.needed_pictures()) + self.class_counts.log()
        return F.cross_entropy(logits, labels, reduction="sum") / max(len(rows), 1)

    def revise(self, pairs: Pairs) -> Detections:
        """The detections with both opinions in their distributions and scores. Each then has a region of its own."""
        found = pairs.detections.without_background()
        likelihoods = (self.weight * self(found, pairs.needed_pictures())).softmax(1)
        rows = torch.arange(found.labels.shape[0], device=found.labels.device)
        product = found.probs[found.regions] * F.pad(likelihoods, (0, 1))
        revised = replace(found, regions=rows, feats=found.feats[found.regions], probs=product).without_background()
        scores = found.share_after_nms() * revised.probs[rows, found.labels]
        return replace(revised, scores=scores.clamp(max=1))


def _crops(picture: Picture, boxes: Tensor) -> Tensor:
    """[M, 3, _SIZE, _SIZE], each with mean 0 and about deviation 1."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    offsets = torch.linspace(-_REACH, _REACH, _SIZE, device=boxes.device)[:, None]
    points = centres[:, None] + offsets * (boxes[:, 2:] - boxes[:, :2])[:, None]  # [M, _SIZE, 2]
    x, y = (points / picture.extent * 2 - 1).unbind(2)
    grid = torch.stack([x[:, None].expand(-1, _SIZE, -1), y[:, :, None].expand(-1, -1, _SIZE)], dim=3)
    one_column = grid.flatten(0, 1)[None]  # All crops below each other, so the image is not repeated.
    sampled = F.grid_sample(picture.pixels[None].float(), one_column, padding_mode="border", align_corners=False)
    crops = sampled[0].unflatten(1, (boxes.shape[0], _SIZE)).transpose(0, 1)
    centred = crops - crops.mean((2, 3), keepdim=True)
    return centred / (centred.square().mean((1, 2, 3), keepdim=True).sqrt() + _LEAST_CONTRAST)

"""What the rest of its image says about a candidate."""

import torch
from torch import Tensor, nn

from mmrel.ops.exporting import exporting


class ImageContext(nn.Module):
    """Which classes the image has, and how a candidate compares with the others of its class."""

    def __init__(self, num_classes: int, channels: int) -> None:
        super().__init__()
        self.own_class = nn.Linear(4, channels)
        self.present = nn.Parameter(torch.zeros(num_classes, channels))

    def forward(self, log_sizes: Tensor, scores: Tensor, labels: Tensor, images: Tensor) -> Tensor:
        """[N, channels], from four tensors [N]."""
        num_classes, num_images = len(self.present), 1 if exporting() or not len(images) else int(images.max()) + 1
        groups, zeros = images * num_classes + labels, scores.new_zeros(num_images * num_classes)
        best, weights = zeros.scatter_reduce(0, groups, scores, "amax"), scores.square()
        totals, sizes = (zeros.scatter_add(0, groups, values)[groups] for values in (weights, weights * log_sizes))
        larger = log_sizes - sizes / totals.clamp(min=1e-9)
        compared = torch.stack([best[groups].logit(1e-4) / 3, totals.log1p() / 2, larger, larger.abs()], dim=1)
        return self.own_class(compared) + (best.view(num_images, num_classes) @ self.present)[images]

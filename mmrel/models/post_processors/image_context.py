"""What the rest of its image says about a candidate."""

import torch
from torch import Tensor, nn

from mmrel.models.post_processors.neighbourhood import scaled_logits
from mmrel.ops.exporting import exporting


class ImageContext(nn.Module):
    """Which classes the image has, and how a candidate compares with the others of its class."""

    def __init__(self, num_classes: int, channels: int) -> None:
        super().__init__()
        self.own_class = nn.Linear(4, channels)
        self.present = nn.Parameter(torch.zeros(num_classes, channels))

    def forward(self, log_sizes: Tensor, scores: Tensor, labels: Tensor, images: Tensor) -> Tensor:
        """[N, channels], from four tensors [N]."""
        num_classes = self.present.shape[0]
        num_images = 1 if exporting() or not len(images) else int(images.max()) + 1
        groups = images * num_classes + labels  # One for each class of each image.
        zeros = scores.new_zeros(num_images * num_classes)
        best_scores = zeros.scatter_reduce(0, groups, scores, reduce="amax")

        # How much larger a candidate is than its group, in which the confident boxes count most.
        weights = scores.square()
        group_weights = zeros.scatter_add(0, groups, weights)[groups]  # [N]
        weighted_sizes = zeros.scatter_add(0, groups, weights * log_sizes)[groups]
        larger_by = log_sizes - weighted_sizes / group_weights.clamp(min=1e-9)

        comparison = [scaled_logits(best_scores[groups]), group_weights.log1p() / 2, larger_by, larger_by.abs()]
        from_own_class = self.own_class(torch.stack(comparison, dim=1))
        from_all_classes = best_scores.view(num_images, num_classes) @ self.present  # [images, channels]
        return from_own_class + from_all_classes[images]

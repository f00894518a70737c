"""A classifier that needs no gradient steps: linear discriminant analysis on a frozen ViT's tokens.

A layer that is trained for a few passes hardly learns a class of twenty examples. Their mean already names it well.
"""

import torch
from mmdet.registry import MODELS
from mmengine.dist import all_reduce
from torch import Tensor, nn
from torch.nn import functional as F

_SHRINKAGE = 0.1  # Of the mean variance, added in every direction.
_TEMPERATURE = 5.0  # The features are not Gaussian, so the raw logits are far too sure.
_SPREAD, _LEAST_SPREAD = 0.25, 0.35  # Of the pooling window: in units of the box's size, and in cells.


def pool_centres(token_map: Tensor, rois: Tensor, stride: int) -> Tensor:
    """[R, D]: each box's tokens under a Gaussian window, which leaves out most of the background in its corners.

    Args:
        token_map: [B, D, H, W].
        rois: [R, 5] as image index and box, in pixels.
    """
    num_images, _, height, width = token_map.shape
    x1, y1, x2, y2 = (rois[:, 1:] / stride).unbind(1)
    in_image = rois[:, :1] == torch.arange(num_images, device=rois.device)  # [R, B]
    down = _window(y1, y2, height)  # [R, H]
    across = _window(x1, x2, width)  # [R, W]
    weights = in_image[:, :, None, None] * down[:, None, :, None] * across[:, None, None, :]  # [R, B, H, W]
    return weights.flatten(1) @ token_map.permute(0, 2, 3, 1).flatten(0, 2).float()


def _window(starts: Tensor, ends: Tensor, num_cells: int) -> Tensor:
    """[R, num_cells], with rows that sum to 1."""
    middles = torch.arange(num_cells, device=starts.device) + 0.5
    spreads = (_SPREAD * (ends - starts)).clamp(min=_LEAST_SPREAD)
    distances = (middles - (starts + ends)[:, None] / 2) / spreads[:, None]
    return (-distances.square() / 2).softmax(1)


@MODELS.register_module()
class ClassMeans(nn.Module):
    """Each class is a Gaussian around its mean, and all share one covariance."""

    counts: Tensor
    means: Tensor
    scatter: Tensor
    weight: Tensor

    def __init__(self, in_channels: int, num_classes: int) -> None:
        super().__init__()
        self.register_buffer("counts", torch.zeros(num_classes))
        self.register_buffer("means", torch.zeros(num_classes, in_channels))
        self.register_buffer("scatter", torch.zeros(in_channels, in_channels))  # Of the objects around their means.
        self.register_buffer("weight", torch.zeros(num_classes, in_channels))

    def forward(self, feats: Tensor) -> Tensor:
        """Logits [R, C] for `feats` [R, D]. The prior is the root of a class's count, since mAP weighs all alike."""
        log_likelihoods = feats @ self.weight.T - (self.means * self.weight).sum(1) / 2
        return log_likelihoods / _TEMPERATURE + self.counts.log1p() / 2

    @torch.no_grad()
    def learn(self, feats: Tensor, labels: Tensor) -> None:
        """Adds the objects `feats` [N, D] with `labels` [N], and those of the other processes."""
        members = F.one_hot(labels, len(self.counts)).to(feats.dtype)  # [N, C]
        deviations = feats - self.means[labels]
        new_counts = members.sum(0)
        sums = members.T @ deviations  # [C, D]
        products = deviations.T @ deviations  # [D, D]
        for total in (new_counts, sums, products):
            all_reduce(total)

        self.counts += new_counts
        steps = sums / self.counts.clamp(min=1)[:, None]
        self.means += steps
        self.scatter += products - sums.T @ steps  # Welford's update, for many objects at once.

        covariance = self.scatter / self.counts.sum().clamp(min=1)
        floor = _SHRINKAGE * covariance.diagonal().mean().clamp(min=1e-3)  # One object a class has no variance.
        identity = torch.eye(len(covariance), device=covariance.device)
        self.weight.copy_(torch.linalg.solve(covariance + floor * identity, self.means.T).T)

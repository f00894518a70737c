"""Reads a map along the straight way from one box to another."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_NUM_POINTS = 10
_DIRECTION_FEATURES = 5


def nearest_points(subjects: Tensor, objects: Tensor) -> tuple[Tensor, Tensor]:
    """[P, 2] each, where boxes [P, 4] come closest. Along an axis on which they overlap, in the middle of that."""
    middle = (subjects[:, :2].maximum(objects[:, :2]) + subjects[:, 2:].minimum(objects[:, 2:])) / 2
    on_subject = middle.maximum(subjects[:, :2]).minimum(subjects[:, 2:])
    on_object = middle.maximum(objects[:, :2]).minimum(objects[:, 2:])
    return on_subject, on_object


class SegmentReader(nn.Module):
    """Slanting lines and what shows at each end. The points' features depend on the way that the segment runs."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.out_channels = 4 * channels
        self.from_map = nn.Linear(channels, channels)
        self.from_direction = nn.Linear(_DIRECTION_FEATURES, 2 * channels)

    def forward(self, feature_map: Tensor, subjects: Tensor, objects: Tensor) -> Tensor:
        """[P, out_channels], from `feature_map` [1, channels, H, W] and boxes [P, 4] in its cells."""
        starts, ends = nearest_points(subjects, objects)
        steps = torch.arange(_NUM_POINTS, device=starts.device)[:, None] / (_NUM_POINTS - 1)
        x, y = (starts[:, None] + (ends - starts)[:, None] * steps).unbind(2)  # [P, points]
        grid = torch.stack([x / feature_map.shape[3], y / feature_map.shape[2]], dim=2) * 2 - 1
        points = F.grid_sample(feature_map, grid[None], align_corners=False)[0].permute(1, 2, 0)  # [P, points, C]

        dx, dy = F.normalize(ends - starts, dim=1, eps=0.1).unbind(1)
        direction = torch.stack([dx, dy, dx * dx, dy * dy, dx * dy], dim=1)
        gain, shift = self.from_direction(direction)[:, None].chunk(2, dim=2)
        points = (self.from_map(points) * (1 + gain) + shift).relu()
        return torch.cat([points.mean(1), points.amax(1), points[:, 0], points[:, -1]], dim=1)

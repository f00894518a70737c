"""How a subject's and an object's box lie to each other: their union, their masks, and plain numbers."""

import torch
from torch import Tensor

NUM_LAYOUT_FEATURES = 31


def union_boxes(subjects: Tensor, objects: Tensor, margin: float) -> Tensor:
    """The smallest box around each pair, grown by `margin` pixels.

    Args:
        subjects, objects: [P, 4] as x1, y1, x2, y2.

    Returns:
        [P, 4], not clipped: the caller knows the image's size.
    """
    starts = torch.minimum(subjects[:, :2], objects[:, :2]) - margin
    return torch.cat([starts, torch.maximum(subjects[:, 2:], objects[:, 2:]) + margin], dim=1)


def dual_masks(subjects: Tensor, objects: Tensor, frames: Tensor, size: int) -> Tensor:
    """DR-Net's binary masks of the two boxes. A box's start is rounded down and its end up.

    Args:
        subjects, objects: [P, 4].
        frames: [P, 4], the region that the masks cover.

    Returns:
        [P, 2, size, size].
    """
    origins, extents = frames[:, None, :2], (frames[:, 2:] - frames[:, :2]).clamp(min=1e-6)[:, None]
    boxes = torch.stack([subjects, objects], dim=1)
    starts = ((boxes[..., :2] - origins) * size / extents).floor()
    ends = ((boxes[..., 2:] - origins) * size / extents).ceil()
    cells = torch.arange(size, device=boxes.device)
    across, down = ((cells >= starts[..., None]) & (cells < ends[..., None])).to(boxes.dtype).unbind(2)
    return down[..., :, None] * across[..., None, :]


def layout_features(subjects: Tensor, objects: Tensor, image_sizes: Tensor) -> Tensor:
    """Numbers of order one that describe each pair, whatever the image's resolution.

    Args:
        subjects, objects: [P, 4].
        image_sizes: [P, 2] as width, height.

    Returns:
        [P, NUM_LAYOUT_FEATURES].
    """
    subjects, objects, image_sizes = subjects.T.contiguous(), objects.T.contiguous(), image_sizes.T  # long, dense rows
    s_size, o_size = ((boxes[2:] - boxes[:2]).clamp(min=1) for boxes in (subjects, objects))
    offset = (objects[:2] + objects[2:] - subjects[:2] - subjects[2:]) / 2
    overlap = torch.minimum(subjects[2:], objects[2:]) - torch.maximum(subjects[:2], objects[:2])  # < 0: the gap
    shared, s_area, o_area = overlap.clamp(min=0).prod(0), s_size.prod(0), o_size.prod(0)
    mean_size, extent = (s_size + o_size) / 2, image_sizes.amax(0)

    def squash(x: Tensor) -> Tensor:
        return x.sign() * (x.abs() + 1).log()

    columns = [
        subjects / image_sizes.repeat(2, 1) * 2 - 1,
        objects / image_sizes.repeat(2, 1) * 2 - 1,
        (s_size / extent).log() / 2 + 1,
        (o_size / extent).log() / 2 + 1,
        (s_size / o_size).log(),
        squash(offset / s_size),
        squash(offset / o_size),
        squash(offset.abs() / mean_size),
        squash(overlap / mean_size),
        squash((objects - subjects) / mean_size.repeat(2, 1)),
        offset / (offset.square().sum(0).sqrt() + 1),
        torch.stack([shared / (s_area + o_area - shared), shared / s_area, shared / o_area]),
    ]
    return torch.cat(columns).T

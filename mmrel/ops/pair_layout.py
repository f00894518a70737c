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
    ends = torch.maximum(subjects[:, 2:], objects[:, 2:]) + margin
    return torch.cat([starts, ends], dim=1)


def dual_masks(subjects: Tensor, objects: Tensor, frames: Tensor, size: int) -> Tensor:
    """DR-Net's binary masks of the two boxes. A box's start is rounded down and its end up.

    Args:
        subjects, objects: [P, 4].
        frames: [P, 4], the region that the masks cover.

    Returns:
        [P, 2, size, size].
    """
    origins = frames[:, None, :2]  # [P, 1, 2]
    extents = (frames[:, 2:] - frames[:, :2]).clamp(min=1e-6)[:, None]
    boxes = torch.stack([subjects, objects], dim=1)  # [P, 2, 4]
    starts = ((boxes[..., :2] - origins) * size / extents).floor()  # [P, 2, 2], in cells
    ends = ((boxes[..., 2:] - origins) * size / extents).ceil()

    cells = torch.arange(size, device=boxes.device)
    inside = (cells >= starts[..., None]) & (cells < ends[..., None])  # [P, 2, axis, size]
    columns, rows = inside.to(boxes.dtype).unbind(2)
    return rows[..., :, None] * columns[..., None, :]


def layout_features(subjects: Tensor, objects: Tensor, image_sizes: Tensor) -> Tensor:
    """Numbers of order one that describe each pair, whatever the image's resolution.

    Args:
        subjects, objects: [P, 4].
        image_sizes: [P, 2] as width, height.

    Returns:
        [P, NUM_LAYOUT_FEATURES].
    """
    # With the coordinates in front, every step runs on long contiguous rows.
    subjects = subjects.T.contiguous()  # [4, P]
    objects = objects.T.contiguous()
    image_sizes = image_sizes.T  # [2, P]

    subject_size = (subjects[2:] - subjects[:2]).clamp(min=1)  # [2, P]
    object_size = (objects[2:] - objects[:2]).clamp(min=1)
    mean_size = (subject_size + object_size) / 2
    longer_image_side = image_sizes.amax(dim=0)
    offset = (objects[:2] + objects[2:] - subjects[:2] - subjects[2:]) / 2  # From centre to centre.
    distance = offset.square().sum(dim=0).sqrt()
    overlap = torch.minimum(subjects[2:], objects[2:]) - torch.maximum(subjects[:2], objects[:2])  # < 0: the gap

    shared_area = overlap.clamp(min=0).prod(dim=0)
    subject_area = subject_size.prod(dim=0)
    object_area = object_size.prod(dim=0)
    union_area = subject_area + object_area - shared_area

    features = [
        # Where they are in the image, from −1 to 1.
        subjects / image_sizes.repeat(2, 1) * 2 - 1,
        objects / image_sizes.repeat(2, 1) * 2 - 1,
        # How large they are.
        (subject_size / longer_image_side).log() / 2 + 1,
        (object_size / longer_image_side).log() / 2 + 1,
        (subject_size / object_size).log(),
        # How far apart they are, in units of their sizes.
        _signed_log(offset / subject_size),
        _signed_log(offset / object_size),
        _signed_log(offset.abs() / mean_size),
        _signed_log(overlap / mean_size),
        _signed_log((objects - subjects) / mean_size.repeat(2, 1)),
        # In which direction the object lies.
        offset / (distance + 1),
        # How much they overlap.
        torch.stack([shared_area / union_area, shared_area / subject_area, shared_area / object_area]),
    ]
    return torch.cat(features).T


def _signed_log(x: Tensor) -> Tensor:
    """Like x near 0, and like its logarithm far from it."""
    return x.sign() * (x.abs() + 1).log()

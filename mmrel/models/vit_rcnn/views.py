"""Augmentation that leaves a frozen ViT's tokens valid.

The tokens of a whole image are computed once. A view is a window on that image: its pixels are resampled and
recoloured, and the tokens are read at the same places.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional as F

_ON_OBJECTS = 0.8  # The share of windows that go where the objects are. The others also meet the empty margins.
_SLACK = 8  # Pixels that a window may lie beside its place, so that objects fall anywhere on the maps' cells.
_STRETCH = 0.1  # The most that a side's zoom differs from the other's, as a logarithm.
_LEAST_VISIBLE = 0.3  # An object with less of its area in the window is no longer one.
_LEAST_SIDE = 2


class Views(NamedTuple):
    """
    Attributes:
        pixels: [B, 3, H, W].
        tokens: for each view, those of its whole image, [rows, columns, D].
        windows: [B, 4], what `pixels` cover of each image as x1, y1, x2, y2, where the image runs from 0 to 1.
    """

    pixels: Tensor
    tokens: list[Tensor]
    windows: Tensor


def read_tokens(tokens: Tensor, window: Tensor, height: int, width: int) -> Tensor:
    """[height, width, C], bilinearly from the part of `tokens` [rows, columns, C] that `window` [4] covers.

    As two small products, whose gradient every device has. Past the image, its edge repeats.
    """
    x1, y1, x2, y2 = window
    down = _bilinear_weights(_sample_places(y1, y2, height), tokens.shape[0]).to(tokens.dtype)  # [height, rows]
    across = _bilinear_weights(_sample_places(x1, x2, width), tokens.shape[1]).to(tokens.dtype)  # [width, columns]
    return across @ torch.einsum("hr,rcd->hcd", down, tokens)


def _read_pixels(image: Tensor, window: Tensor, height: int, width: int) -> Tensor:
    """[1, 3, height, width] from `image` [3, H, W], which is too large for products. Past it lie zeros, as padding."""
    x1, y1, x2, y2 = window
    places = torch.meshgrid(_sample_places(x1, x2, width), _sample_places(y1, y2, height), indexing="xy")
    return F.grid_sample(image[None], 2 * torch.stack(places, dim=2)[None] - 1, align_corners=False)


def _sample_places(start: Tensor, end: Tensor, count: int) -> Tensor:
    """The middles of `count` equal steps."""
    return start + (end - start) * (torch.arange(count, device=start.device) + 0.5) / count


def _bilinear_weights(places: Tensor, num_cells: int) -> Tensor:
    """[len(places), num_cells], for `places` from 0 to 1."""
    in_cells = (places * num_cells - 0.5).clamp(0, num_cells - 1)
    return (1 - (in_cells[:, None] - torch.arange(num_cells, device=places.device)).abs()).relu()


@dataclass
class RandomViews:
    """
    Attributes:
        size: the views' width and height, multiples of 32.
        zoom: the most that a view is enlarged or reduced, as a logarithm.
        colour: the most that its contrast and brightness change, in standard deviations of the pixels.
    """

    size: Sequence[int] = (448, 448)
    zoom: float = 0.2
    colour: float = 0.2

    def __call__(self, image: Tensor, sample: DetDataSample) -> tuple[Tensor, Tensor, DetDataSample]:
        """Of `image` [3, H, W]: a view's pixels [1, 3, height, width], its window [4], and its annotations."""
        size = image.new_tensor(self.size)
        image_size = image.new_tensor([image.shape[2], image.shape[1]])
        zoom = (self.zoom * _uniform(size[:1]) + _STRETCH * _uniform(size)).exp()  # [2], of x and y
        start = _window_start(sample.gt_instances.bboxes, size / zoom, image_size)
        window = torch.cat([start, start + size / zoom]) / image_size.repeat(2)

        width, height = self.size
        pixels = _read_pixels(image, window, height, width)
        contrast, brightness = self.colour * _uniform(size)
        tint = 0.3 * self.colour * torch.randn_like(image[:, :1, :1])
        pixels = pixels * contrast.exp() + brightness + tint

        shape = (height, width)
        view = DetDataSample(metainfo=dict(img_shape=shape, pad_shape=shape, batch_input_shape=shape))
        for name in ("gt_instances", "ignored_instances"):
            if name in sample:
                view.set_field(_in_view(sample.get(name), start, zoom, size), name)
        return pixels, window, view


def _uniform(like: Tensor) -> Tensor:
    """From −1 to 1."""
    return 2 * torch.rand_like(like) - 1


def _window_start(boxes: Tensor, window_size: Tensor, image_size: Tensor) -> Tensor:
    """[2], at random among the places where the window holds all objects, or lies within them."""
    if len(boxes) and torch.rand(()) < _ON_OBJECTS:
        first, last = boxes[:, :2].amin(0), boxes[:, 2:].amax(0) - window_size
    else:
        first, last = torch.zeros_like(image_size), image_size - window_size
    start = (first + last) / 2 + ((last - first).abs() / 2 + _SLACK) * _uniform(first)
    room = image_size - window_size  # Negative where the window is the larger.
    return start.clamp(room.clamp(max=0), room.clamp(min=0))


def _in_view(instances: InstanceData, start: Tensor, zoom: Tensor, size: Tensor) -> InstanceData:
    moved = (instances.bboxes - start.repeat(2)) * zoom.repeat(2)
    clipped = torch.minimum(moved.relu(), size.repeat(2))
    whole_sides = moved[:, 2:] - moved[:, :2]
    visible_sides = clipped[:, 2:] - clipped[:, :2]
    stays = (visible_sides.prod(1) > _LEAST_VISIBLE * whole_sides.prod(1)) & (visible_sides.amin(1) > _LEAST_SIDE)
    return InstanceData(bboxes=clipped[stays], labels=instances.labels[stays])

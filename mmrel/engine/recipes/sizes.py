"""The sizes in pixels that suit a data set."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mmrel.formats.annotations import Scene

_STEP = 32  # The coarsest stride that must divide a view.
_SIDES = (384, 800)  # Below this boxes get loose, and above it a CPU takes too few steps.
_SMALL_OBJECT = 24  # Three cells of the finest map, across the shorter side of a small object.
_SMALL_PERCENTILE = 10
_VIEW_MARGIN = 1.15
_LEAST_VIEW = 256
_ANCHOR_SCALES = (3, 8)  # In strides. mmdet's 8 is for COCO at 800 pixels.


@dataclass
class Sizes:
    """
    Attributes:
        longer_side: what images are resized to. Larger than usual for small objects, but not past their own size.
        view: the width and height of a training view, which holds a usual image's objects.
        anchor_scale: an anchor's side in strides. On the finest map it is that of a small object.
    """

    longer_side: int
    view: tuple[int, int]
    anchor_scale: int

    @classmethod
    def of(cls, scenes: Sequence[Scene]) -> "Sizes":
        scenes = [scene for scene in scenes if len(scene.boxes)]
        own_sides = np.array([max(scene.width, scene.height) for scene in scenes])
        # From here on, lengths are shares of each image's longer side.
        boxes = [scene.boxes / side for scene, side in zip(scenes, own_sides)]
        object_sides = np.concatenate([own[:, 2:] - own[:, :2] for own in boxes])  # [N, 2]
        spreads = [own[:, 2:].max(0) - own[:, :2].min(0) for own in boxes]
        images = [np.array([scene.width, scene.height]) / side for scene, side in zip(scenes, own_sides)]

        thin = np.percentile(object_sides.min(1), _SMALL_PERCENTILE)
        longer_side = _round_up(np.clip(min(_SMALL_OBJECT / thin, np.median(own_sides)), *_SIDES))
        spread = np.maximum(_VIEW_MARGIN * np.median(spreads, 0), _LEAST_VIEW / longer_side)
        width, height = longer_side * np.minimum(spread, np.median(images, 0))
        small = longer_side * np.percentile(np.sqrt(object_sides.prod(1)), _SMALL_PERCENTILE)
        anchor_scale = round(float(np.clip(small / 8, *_ANCHOR_SCALES)))
        # Batch norm needs more than one cell on the coarsest map.
        return cls(longer_side, (max(_round_up(width), 96), max(_round_up(height), 96)), anchor_scale)


def _round_up(pixels: float) -> int:
    return _STEP * math.ceil(round(pixels) / _STEP)

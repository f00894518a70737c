"""Scenes in which only a distant neighbour decides an object's class, to show what a relation neck can learn.

Each of two rows has a grey plate at one end and a disc at the other. One disc is red and one is blue, and a plate's
class is the colour of the disc in its own row. So neither a plate's surroundings nor the image as a whole tell it.
"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from mmrel.datasets.generated import write_generated
from mmrel.formats.annotations import Scene

CLASSES = ["red disc", "blue disc", "plate of red", "plate of blue"]
HEIGHT = 96
_COLOURS = [(220, 60, 50), (50, 100, 220)]
_GREY = (90, 90, 90)
_SIDES = (22, 30)
_END = 56  # Every object lies within this many pixels of the left or the right edge.


def write_neighbour_scenes(folder: Path, num_train: int = 200, num_val: int = 100, width: int = 768) -> None:
    """Write train.json, val.json and images/ into `folder`.

    Args:
        width: in pixels. The default puts each disc beyond what a ResNet-18 sees from its plate.
    """
    write_generated(folder, lambda rng, name: _scene(rng, name, width), CLASSES, [], num_train, num_val)


def _scene(rng: np.random.Generator, name: str, width: int) -> tuple[Image.Image, Scene]:
    image = Image.fromarray(rng.integers(170, 190, (HEIGHT, width, 3), dtype=np.uint8))
    draw = ImageDraw.Draw(image)
    plates_are_left = bool(rng.integers(2))
    boxes, labels = [], []
    for row, colour in enumerate(rng.permutation(len(_COLOURS))):
        plate = _place(rng, row, plates_are_left, width)
        disc = _place(rng, row, not plates_are_left, width)
        draw.rectangle((plate - [0, 0, 1, 1]).tolist(), fill=_GREY)
        draw.ellipse((disc - [0, 0, 1, 1]).tolist(), fill=_COLOURS[colour])
        boxes += [disc, plate]
        labels += [colour, len(_COLOURS) + colour]
    return image, Scene.of(name, (width, HEIGHT), boxes, labels)


def _place(rng: np.random.Generator, row: int, is_left: bool, width: int) -> np.ndarray:
    """A square's x1, y1, x2, y2, near the middle of its row."""
    side = rng.integers(*_SIDES)
    x = rng.integers(2, _END - side) + (0 if is_left else width - _END)
    y = (2 * row + 1) * HEIGHT // 4 - side // 2 + rng.integers(-3, 4)
    return np.array([x, y, x + side, y + side])

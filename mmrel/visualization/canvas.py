"""Arrows, and labels that never cover each other."""

import colorsys
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, int, int]
WHITE = (255, 255, 255)
_MAX_LETTERS = 40


def colour_of(index: int, brightness: float = 0.75) -> Colour:
    """Steps of the golden angle keep neighbouring indices apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.58 + index * 0.382) % 1, 0.9, brightness)
    return int(255 * red), int(255 * green), int(255 * blue)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """matplotlib's, without the time that importing it takes."""
    package = Path(find_spec("matplotlib").origin).parent  # type: ignore[union-attr, arg-type]
    return ImageFont.truetype(package / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf", size)


def _one_line(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _MAX_LETTERS else text[: _MAX_LETTERS - 1] + "…"


class Canvas:
    """
    Attributes:
        unit: the size of a stroke; letters are 12 high.
        taken: [N, 4], the labels so far.
    """

    def __init__(self, image: Image.Image, unit: float) -> None:
        self.image, self.draw, self.unit = image, ImageDraw.Draw(image, "RGBA"), unit
        self.font, self.taken = _font(round(12 * unit)), np.zeros((0, 4))

    def arrow(self, start: np.ndarray, end: np.ndarray, colour: Colour, width: float = 2.5) -> None:
        along = (end - start) / max(np.hypot(*(end - start)), 1e-6) * self.unit
        across = np.array([-along[1], along[0]])
        self.draw.line([tuple(start), tuple(end - 8 * along)], colour, round(width * self.unit))
        self.draw.polygon([tuple(end), *(tuple(end - 11 * along + side * across) for side in (-5, 5))], colour)

    def text_size(self, text: str) -> np.ndarray:
        return np.array([self.font.getlength(_one_line(text)) + 6 * self.unit, 16 * self.unit])

    def place(self, text: str, centres: Sequence[np.ndarray], reach: int = 6) -> np.ndarray | None:
        """Reserves a box at the first free one of `centres`, else within `reach` lines of the first, else none."""
        size, steps = self.text_size(text), np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1).T
        around = centres[0] + steps[np.hypot(*steps.T).argsort(kind="stable")] * (size[1] + 1)
        for options in (np.array(centres), around):
            corners = np.clip(options - size / 2, 0, np.maximum(self.image.size - size, 0))[:, None]
            shared = np.minimum(corners + size, self.taken[:, 2:]) - np.maximum(corners, self.taken[:, :2])
            if (free := ~(shared > 1e-6).all(2).any(1)).any():
                corner = corners[free.argmax(), 0]
                self.taken = np.vstack([self.taken, [*corner, *(corner + size)]])
                return self.taken[-1]
        return None

    def write(self, text: str, box: np.ndarray | None, fill: Colour, ink: Colour) -> None:
        if box is not None:
            self.draw.rounded_rectangle(box.tolist(), 3 * self.unit, (*fill, 235))
            self.draw.text(tuple((box[:2] + box[2:]) / 2), _one_line(text), ink, self.font, anchor="mm")

    def ends_between(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An arrow's: from edge to edge if the boxes are apart, else between their centres.

        It runs beside the axis, to pass its reverse.
        """
        start, end = (first[:2] + first[2:]) / 2, (second[:2] + second[2:]) / 2
        line = end - start
        length = max(np.hypot(*line), 1e-6)
        leave, enter = (((box[2:] - box[:2]) / 2 / np.abs(line).clip(min=1e-6)).min() for box in (first, second))
        if (1 - leave - enter) * length > 12 * self.unit:
            start, end = start + leave * line, end - enter * line
        aside = np.array([-line[1], line[0]]) / length * 4 * self.unit
        return start + aside, end + aside

    def label_arrow(self, text: str, start: np.ndarray, end: np.ndarray, ink: Colour) -> None:
        """Beside the line, so that a short arrow stays in sight."""
        direction = (end - start) / max(np.hypot(*(end - start)), 1e-6)
        aside = np.array([-direction[1], direction[0]])
        aside *= np.abs(aside) @ self.text_size(text) / 2 + 3 * self.unit
        centres = [start + share * (end - start) + aside * side for side in (1, -1) for share in (0.5, 0.3, 0.7)]
        self.write(text, self.place(text, centres, reach=1), WHITE, ink)

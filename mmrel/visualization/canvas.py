"""Arrows, and labels that cover neither each other nor small objects."""

import colorsys
import itertools
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mmrel.visualization.fonts import DEFAULT_FONT, fonts_of

Colour = tuple[int, int, int]
WHITE = (255, 255, 255)
_MAX_LETTERS = 40
_PADDING = 3  # Strokes, on either side of a label's text.
_REACH = 12  # Lines of text: how far a label goes to find room.
_SHORT_SHARE = 0.25  # An object is small to an arrow that would run less of its length inside it.


class Label(NamedTuple):
    """`box` is where it stands. If that is away from what it names, `line_to` is a point of that."""

    text: str
    box: np.ndarray
    line_to: np.ndarray | None
    fill: Colour
    ink: Colour


def colour_of(index: int, brightness: float = 0.75) -> Colour:
    """Steps of the golden angle keep neighbouring indices apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.58 + index * 0.382) % 1, 0.9, brightness)
    return int(255 * red), int(255 * green), int(255 * blue)


@cache
def _font(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


@cache
def _steps_outward() -> np.ndarray:
    """[K, 2]: a grid around 0, nearest first."""
    steps = np.mgrid[-_REACH : _REACH + 1, -_REACH : _REACH + 1].reshape(2, -1).T
    return steps[np.hypot(*steps.T).argsort(kind="stable")]


def _one_line(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _MAX_LETTERS else text[: _MAX_LETTERS - 1] + "…"


class Canvas:
    """
    Attributes:
        unit: the size of a stroke; letters are 12 high.
        labels: those so far, which `write_labels` draws.
        kept_clear: [K, 4], regions that no label may cover.
    """

    def __init__(self, image: Image.Image, unit: float) -> None:
        self.image, self.draw, self.unit = image, ImageDraw.Draw(image, "RGBA"), unit
        self.font = _font(DEFAULT_FONT, round(12 * unit))
        self.labels: list[Label] = []
        self.kept_clear = np.zeros((0, 4))

    def arrow(self, start: np.ndarray, end: np.ndarray, colour: Colour, width: float = 2.5) -> None:
        along = (end - start) / max(np.hypot(*(end - start)), 1e-6) * self.unit
        across = np.array([-along[1], along[0]])
        self.draw.line([tuple(start), tuple(end - 8 * along)], colour, round(width * self.unit))
        self.draw.polygon([tuple(end), *(tuple(end - 11 * along + side * across) for side in (-5, 5))], colour)

    def text_size(self, text: str) -> np.ndarray:
        length = sum(font.getlength(run) for run, font in self._runs(text))
        return np.array([length + 2 * _PADDING * self.unit, 16 * self.unit])

    def _runs(self, text: str) -> list[tuple[str, ImageFont.FreeTypeFont]]:
        """`text` on one line, cut where the font changes."""
        line = _one_line(text)
        runs = itertools.groupby(zip(line, fonts_of(line)), key=lambda pair: pair[1])
        return [("".join(letter for letter, _ in pairs), _font(file, self.font.size)) for file, pairs in runs]

    def add_label(
        self, text: str, centres: Sequence[np.ndarray], anchor: np.ndarray | None, fill: Colour, ink: Colour
    ) -> Label | None:
        """At the first of `centres` that is free. Else as near as there is room, with a line to `anchor`."""
        size = self.text_size(text)
        further_out = centres[0] + _steps_outward() * (size[1] + 1)
        for options, line_to in ((np.array(centres), None), (further_out, anchor)):
            boxes, free = self._try(options, size)
            if free.any():
                self.labels.append(Label(text, boxes[free.argmax()], line_to, fill, ink))
                return self.labels[-1]
        return None

    def _try(self, centres: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Boxes [K, 4] at `centres` [K, 2], moved into the image, and whether each is free."""
        starts = np.clip(centres - size / 2, 0, np.maximum(self.image.size - size, 0))
        ends = starts + size
        taken = np.vstack([self.kept_clear, *(label.box for label in self.labels)])
        shared = np.minimum(ends[:, None], taken[:, 2:]) - np.maximum(starts[:, None], taken[:, :2])  # [K, N, 2]
        return np.hstack([starts, ends]), ~(shared > 1e-6).all(2).any(1)

    def write_labels(self) -> None:
        """Last of all, so that no line crosses one."""
        for label in self.labels:
            if label.line_to is not None:
                start, end = np.clip(label.line_to, label.box[:2], label.box[2:]), tuple(label.line_to)
                colour = label.ink if label.fill == WHITE else label.fill
                self.draw.line([tuple(start), end], colour, max(round(self.unit), 1))
                self.draw.circle(end, 2 * self.unit, colour)
        for label in self.labels:
            self.write(label.text, label.box, label.fill, label.ink)

    def write(self, text: str, box: np.ndarray, fill: Colour, ink: Colour) -> None:
        """`box` has the size that `text_size` gives."""
        self.draw.rounded_rectangle(box.tolist(), 3 * self.unit, (*fill, 235))
        ascent, descent = self.font.getmetrics()
        left, baseline = box[0] + _PADDING * self.unit, (box[1] + box[3] + ascent - descent) / 2
        for run, font in self._runs(text):
            self.draw.text((left, baseline), run, ink, font, anchor="ls")
            left += font.getlength(run)

    def ends_between(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An arrow's: from edge to edge if the boxes are apart, else between their centres.

        It stops at the edge of a small object, which its head would hide. It runs beside the axis to pass its reverse.
        """
        start, end = (first[:2] + first[2:]) / 2, (second[:2] + second[2:]) / 2
        line = end - start
        length = max(np.hypot(*line), 1e-6)
        leave, enter = (((box[2:] - box[:2]) / 2 / np.abs(line).clip(min=1e-6)).min() for box in (first, second))
        if (1 - leave - enter) * length > 12 * self.unit:
            start, end = start + leave * line, end - enter * line
        elif enter < _SHORT_SHARE:
            end = end - enter * line
        aside = np.array([-line[1], line[0]]) / length * 4 * self.unit
        return start + aside, end + aside

    def label_arrow(self, text: str, start: np.ndarray, end: np.ndarray, ink: Colour) -> None:
        """Beside the line, so that a short arrow stays in sight."""
        direction = (end - start) / max(np.hypot(*(end - start)), 1e-6)
        aside = np.array([-direction[1], direction[0]])
        aside *= np.abs(aside) @ self.text_size(text) / 2 + _PADDING * self.unit
        centres = [start + share * (end - start) + aside * side for side in (1, -1) for share in (0.5, 0.3, 0.7)]
        self.add_label(text, centres, (start + end) / 2, WHITE, ink)

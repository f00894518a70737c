"""Draws a scene's boxes, arrows and labels on its image."""

import colorsys
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mmrel.formats.annotations import Scene

Colour = tuple[int, int, int]
_MIN_SIDE = 1100  # Smaller images are enlarged, so that the labels have room.
_MAX_LABELLED_ARROWS = 40


def colour_of(index: int, brightness: float = 0.75) -> Colour:
    """Steps of the golden angle keep neighbouring indices apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.58 + index * 0.382) % 1, 0.9, brightness)
    return int(255 * red), int(255 * green), int(255 * blue)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf", size)


class _Canvas:
    def __init__(self, image: Image.Image) -> None:
        self.image, self.draw = image, ImageDraw.Draw(image, "RGBA")
        self.unit = max(image.size) / _MIN_SIDE
        self.font = _font(round(12 * self.unit))
        self.taken = np.zeros((0, 4))

    def arrow(self, start: np.ndarray, end: np.ndarray, colour: Colour) -> None:
        along = (end - start) / max(np.hypot(*(end - start)), 1e-6) * self.unit
        across = np.array([-along[1], along[0]])
        self.draw.line([tuple(start), tuple(end - 10 * along)], colour, round(3 * self.unit))
        self.draw.polygon([tuple(end), *(tuple(end - 14 * along + side * across) for side in (-6, 6))], colour)

    def text_size(self, text: str) -> np.ndarray:
        return np.array([self.font.getlength(text) + 4 * self.unit, 15 * self.unit])

    def label(self, text: str, centres: Sequence[np.ndarray], fill: Colour, ink: Colour) -> None:
        """At the first of `centres` where it covers least of the labels before it."""
        size = self.text_size(text)
        corners = np.clip(np.array(centres) - size / 2, 0, np.maximum(self.image.size - size, 0))[:, None]
        covered = (np.minimum(corners + size, self.taken[:, 2:]) - np.maximum(corners, self.taken[:, :2])).clip(min=0)
        corner = corners[covered.prod(2).sum(1).argmin(), 0]
        self.taken = np.vstack([self.taken, [*corner, *(corner + size)]])
        self.draw.rectangle(self.taken[-1].tolist(), (*fill, 215))
        self.draw.text(tuple(corner + size / 2), text, ink, self.font, anchor="mm")


def _arrow_ends(subject: np.ndarray, target: np.ndarray, unit: float) -> tuple[np.ndarray, np.ndarray]:
    """From edge to edge if the boxes are apart, else between their centres; beside the axis, to pass its reverse."""
    start, end = (subject[:2] + subject[2:]) / 2, (target[:2] + target[2:]) / 2
    line = end - start
    length = max(np.hypot(*line), 1e-6)
    leave, enter = (((box[2:] - box[:2]) / 2 / np.abs(line).clip(min=1e-6)).min() for box in (subject, target))
    if (1 - leave - enter) * length > 16 * unit:
        start, end = start + leave * line, end - enter * line
    aside = np.array([-line[1], line[0]]) / length * 5 * unit
    return start + aside, end + aside


def draw_scene(rgb: np.ndarray, scene: Scene, classes: Sequence[str], predicates: Sequence[str]) -> np.ndarray:
    """`rgb` [H, W, 3] with all of `scene` on it. Scores below 1 are shown."""
    classes, predicates = ([" ".join(name.split()) for name in names] for names in (classes, predicates))  # one line
    scale = max(_MIN_SIDE / max(rgb.shape[:2]), 1)
    size = round(rgb.shape[1] * scale), round(rgb.shape[0] * scale)
    canvas, boxes = _Canvas(Image.fromarray(rgb).resize(size, Image.Resampling.BILINEAR)), scene.boxes * scale
    for box, label in zip(boxes, scene.labels):
        corners = [*np.minimum(box[:2], box[2:]), *np.maximum(box[:2], box[2:])]
        canvas.draw.rectangle(corners, outline=colour_of(label), width=round(2 * canvas.unit))

    by_pair = defaultdict(list)
    for subject, predicate, target in scene.relations[np.argsort(-scene.relation_scores, kind="stable")].tolist():
        by_pair[subject, target].append(predicate)
    arrows = [(*_arrow_ends(boxes[s], boxes[o], canvas.unit), labels) for (s, o), labels in by_pair.items()]
    for start, end, labels in arrows:
        canvas.arrow(start, end, colour_of(labels[0] + 1, 0.85))

    for (x1, y1, x2, y2), label, score in zip(boxes, scene.labels, scene.scores):
        text = classes[label] + (f" {score:.2f}" if score < 1 else "")
        half_width, half_height = canvas.text_size(text) / 2
        rows = (y1 - half_height, y2 + half_height, y1 + half_height, y2 - half_height)
        centres = [np.array([x, y]) for y in rows for x in (x1 + half_width, x2 - half_width)]
        canvas.label(text, centres, colour_of(label), (255, 255, 255))
    for start, end, labels in arrows[:_MAX_LABELLED_ARROWS]:
        text = ", ".join(predicates[label] for label in labels)
        direction = (end - start) / max(np.hypot(*(end - start)), 1e-6)
        aside = np.array([-direction[1], direction[0]])
        aside *= np.abs(aside) @ canvas.text_size(text) / 2 + 4 * canvas.unit  # Clear of the line itself.
        centres = [start + share * (end - start) + aside * side for side in (1, -1, 2) for share in (0.5, 0.3, 0.7)]
        canvas.label(text, centres, (255, 255, 255), colour_of(labels[0] + 1, 0.6))
    return np.asarray(canvas.image)

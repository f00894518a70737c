"""Tells objects apart by their colours, where their boxes overlap."""

import cv2
import numpy as np

_BANDS = 3  # From top to bottom: a person's head, body and legs.
_BAND_SIZE = (12, 16)  # Width and height, in pixels.
_LEVELS = 6  # Of each colour channel.
_STRICTNESS = 8  # A power. Two people in one street have much in common.
_LEAST_LIKENESS = 0.13  # A box that has hardly moved still matches when the light has changed all its colours.


def colours_in(bgr: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """[N, D], a histogram for each of `boxes` [N, 4]. It leaves out the box's sides, which are mostly background."""
    height, width = bgr.shape[:2]
    histograms = np.zeros((len(boxes), _BANDS, _LEVELS**3))
    for row, (x1, y1, x2, y2) in enumerate(boxes):
        margin = (x2 - x1) / 4
        columns = _pixels_between(x1 + margin, x2 - margin, width)
        middle = bgr[_pixels_between(y1, y2, height), columns]
        patch = cv2.resize(middle, (_BAND_SIZE[0], _BANDS * _BAND_SIZE[1]))
        for number, band in enumerate(np.split(patch, _BANDS)):
            histograms[row, number] = cv2.calcHist([band], [0, 1, 2], None, [_LEVELS] * 3, [0, 256] * 3).ravel()
    return histograms.reshape(len(boxes), _BANDS * _LEVELS**3) / (_BANDS * _BAND_SIZE[0] * _BAND_SIZE[1])


def likeness(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[N, M] up to 1, from histograms [N, D] and [M, D]."""
    bhattacharyya = np.sqrt(first) @ np.sqrt(second).T
    return _LEAST_LIKENESS + (1 - _LEAST_LIKENESS) * bhattacharyya**_STRICTNESS


def _pixels_between(start: float, end: float, length: int) -> slice:
    """At least one, inside the image."""
    first = min(max(int(start), 0), length - 1)
    return slice(first, max(round(end), first + 1))

"""How the view changed from one frame to the next."""

import logging
from typing import NamedTuple

import cv2
import numpy as np
from trackers import CMC, CMCConfig

_SIDE = 256  # Pixels, of the copy that is looked at.
_FLOW = CMCConfig(method="sparseOptFlow", downscale=1, sof_max_corners=200, sof_min_distance=5)
_OTHER_COLOURS = 0.35  # Bhattacharyya distance. It is more for 99% of pairs of photos.
_OTHER_LAYOUT = 0.6  # Correlation.
_LAYOUT_SIZE = (16, 16)

logging.getLogger("trackers.cmc").setLevel(logging.ERROR)  # It would warn of every frame that has no corners.


class _View(NamedTuple):
    """
    Attributes:
        grey: a small copy with its histogram equalised, so that a change of light hardly changes it.
        colours: the frame's histogram.
    """

    grey: np.ndarray
    colours: np.ndarray


class CameraMotion:
    def __init__(self) -> None:
        self._flow = CMC(_FLOW)
        self._view: _View | None = None

    def to(self, bgr: np.ndarray) -> np.ndarray | None:
        """The affine map [2, 3] from the last frame's pixels to those of `bgr`. None at the start and after a cut."""
        height, width = bgr.shape[:2]
        zoom = min(_SIDE / max(height, width), 1)
        size = max(round(width * zoom), 1), max(round(height * zoom), 1)
        small = cv2.resize(bgr, size, interpolation=cv2.INTER_AREA)
        view = _View(
            grey=cv2.equalizeHist(cv2.cvtColor(small, cv2.COLOR_BGR2GRAY)),
            colours=cv2.calcHist([small], [0, 1, 2], None, [8] * 3, [0, 256] * 3),
        )
        motion = self._flow.estimate(cv2.cvtColor(view.grey, cv2.COLOR_GRAY2BGR))
        earlier, self._view = self._view, view
        if earlier is None or earlier.grey.shape != view.grey.shape:
            return None

        # Colours alone also change with the light, and the layout alone with quick movement.
        aligned = cv2.warpAffine(earlier.grey, motion, size, borderMode=cv2.BORDER_REPLICATE)
        has_other_layout = _likeness(aligned, view.grey) < _OTHER_LAYOUT
        has_other_colours = cv2.compareHist(earlier.colours, view.colours, cv2.HISTCMP_BHATTACHARYYA) > _OTHER_COLOURS
        if has_other_layout and has_other_colours:
            return None
        is_misled = cv2.norm(aligned, view.grey, cv2.NORM_L1) >= cv2.norm(earlier.grey, view.grey, cv2.NORM_L1)
        return np.eye(2, 3) if is_misled else motion / [1, 1, zoom]


def _likeness(first: np.ndarray, second: np.ndarray) -> float:
    """The correlation of two grey images' coarse layouts."""
    coarse = [cv2.resize(grey, _LAYOUT_SIZE, interpolation=cv2.INTER_AREA) for grey in (first, second)]
    return cv2.matchTemplate(coarse[0], coarse[1], cv2.TM_CCOEFF_NORMED).item()

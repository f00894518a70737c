"""The frames of a video file or a camera."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from mmrel.errors import MMRelError
from mmrel.formats.containers import is_cut_short

_USUAL_FPS = 25.0  # Where a camera or a file does not say.
_MAX_BAD_FRAMES = 1000  # In a row. OpenCV fails on one as it does at the end, where a further try costs microseconds.
_BLANK_BYTES = 512


class Frame(NamedTuple):
    """
    Attributes:
        bgr: [H, W, 3].
        seconds: since the first frame.
        fps: the stated rate, which a single frame need not keep.
    """

    bgr: np.ndarray
    seconds: float
    fps: float


def read_camera(number: int) -> Iterator[Frame]:
    """Until it stops answering."""
    capture = cv2.VideoCapture(number)
    try:
        fps, count = _rate(capture), 0
        while (bgr := capture.read()[1]) is not None:
            yield Frame(bgr, count / fps, fps)
            count += 1
    finally:
        capture.release()
    if not count:
        raise MMRelError(f"camera{number}: no such camera answers.")


def read_video(path: Path) -> Iterator[Frame]:
    """Every frame that can be read. After the last, a file that is cut short or damaged raises `MMRelError`."""
    capture = cv2.VideoCapture(str(path))
    try:
        fps, stated_count = _rate(capture), capture.get(cv2.CAP_PROP_FRAME_COUNT)
        count, failures, has_gap, start, seconds = 0, 0, False, 0.0, 0.0
        while capture.isOpened() and failures < _MAX_BAD_FRAMES:
            found, bgr = capture.read()
            if not found:
                failures += 1
                continue
            has_gap, failures = has_gap or failures > 0, 0
            time = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            if count == 0:
                start = time
            else:  # The last frames of an AVI or MPEG file may have no time of their own.
                seconds = time - start if time - start > seconds else seconds + 1 / fps
            yield Frame(bgr, seconds, fps)
            count += 1
    finally:
        capture.release()

    if not count:
        raise MMRelError(f"{path}: cannot be read as a video.")
    if not path.is_file():  # A pipe cannot be read again.
        return
    is_unfinished = count < stated_count and _ends_blank(path)
    if has_gap or is_unfinished or is_cut_short(path):
        raise MMRelError(
            f"{path}: is cut short or damaged, so only {count:,} frames were read, the last at {seconds:.1f} s. "
            "Copy or download it again."
        )


def _rate(capture: cv2.VideoCapture) -> float:
    fps = capture.get(cv2.CAP_PROP_FPS)
    return fps if 0 < fps < 1000 else _USUAL_FPS


def _ends_blank(path: Path) -> bool:
    """A download that stopped early may have its full size, with zeros for the rest."""
    with path.open("rb") as file:
        file.seek(-min(_BLANK_BYTES, path.stat().st_size), os.SEEK_END)
        return not any(file.read())

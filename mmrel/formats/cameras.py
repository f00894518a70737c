"""The newest frames of a camera."""

import itertools
import queue
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress

import cv2

from mmrel.errors import MMRelError
from mmrel.formats.videos import USUAL_FPS, Frame


def read_camera(number: int, every: int = 1) -> Iterator[Frame]:
    """Until it stops answering. Of each `every`th frame, those that come while the caller is busy are dropped.

    Frames are numbered without gaps, and their times are the clock's.
    """
    with ExitStack() as stack:
        capture = cv2.VideoCapture(number)
        stack.callback(capture.release)
        bgr, start = capture.read()[1], time.perf_counter()
        if bgr is None:
            raise MMRelError(f"camera{number}: no such camera answers.")

        newest: queue.SimpleQueue = queue.SimpleQueue()
        stop = threading.Event()
        reader = threading.Thread(target=_keep_newest, args=(capture, every, newest, stop), daemon=True)
        reader.start()
        stack.callback(reader.join)
        stack.callback(stop.set)

        frame = Frame(bgr, number=0, seconds=0.0, duration=1 / USUAL_FPS)
        yield frame
        for bgr, taken in iter(newest.get, None):
            seconds = taken - start
            frame = Frame(bgr, frame.number + 1, seconds, duration=seconds - frame.seconds)
            yield frame


def _keep_newest(capture: cv2.VideoCapture, every: int, newest: queue.SimpleQueue, stop: threading.Event) -> None:
    """A driver queues the frames that nobody reads, so this reads them all. `newest` ends with None."""
    try:
        for count in itertools.count(1):
            bgr = capture.read()[1]
            if bgr is None or stop.is_set():
                return
            if count % every == 0:
                with suppress(queue.Empty):
                    newest.get_nowait()
                newest.put((bgr, time.perf_counter()))
    finally:
        newest.put(None)

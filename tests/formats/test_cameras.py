import queue
import time

import cv2
import numpy as np
import pytest

from mmrel.errors import MMRelError
from mmrel.formats.cameras import read_camera


class Camera:
    """It queues the frames that nobody has read, as a driver does. A frame's pixels are its number."""

    def __init__(self):
        self.frames, self.taken, self.reads, self.is_released = queue.Queue(), 0, 0, False

    def take(self, count):
        for _ in range(count):
            self.frames.put(np.full((4, 4, 3), self.taken, np.uint8))
            self.taken += 1

    def wait_until_read(self):
        deadline = time.monotonic() + 30
        while self.reads <= self.taken and time.monotonic() < deadline:
            time.sleep(0.001)

    def read(self):
        self.reads += 1
        frame = self.frames.get()
        return frame is not None, frame

    def release(self):
        self.is_released = True


@pytest.fixture
def camera(monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", lambda _: camera)
    return (camera := Camera())


@pytest.mark.parametrize(("every", "expected"), [(1, [0, 10, 20]), (4, [0, 8, 20])])
def test_a_slow_reader_gets_the_newest_frame_at_the_clocks_time(camera, every, expected):
    camera.take(1)
    frames = read_camera(0, every)
    seen = [next(frames)]
    for _ in range(2):
        time.sleep(0.05)
        camera.take(10)
        camera.wait_until_read()
        seen.append(next(frames))
    camera.frames.put(None)
    assert list(frames) == [] and camera.is_released
    assert [frame.bgr[0, 0, 0] for frame in seen] == expected
    assert [frame.number for frame in seen] == [0, 1, 2] and min(np.diff([frame.seconds for frame in seen])) >= 0.05


def test_a_missing_camera_is_named(camera):
    camera.frames.put(None)
    with pytest.raises(MMRelError, match="camera3: no such camera"):
        next(read_camera(3))
    assert camera.is_released

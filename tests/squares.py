"""Videos of two squares, and a model that finds them."""

import numpy as np

from mmrel.formats.annotations import Scene
from mmrel.formats.video_writer import VideoWriter


def write_squares(path, times, touching=(0, 0)):
    """The blue square touches the red one between the two times of `touching`, and otherwise stands just beside it."""
    video = VideoWriter(path)
    for seconds in times:
        rgb = np.zeros((32, 160, 3), np.uint8)
        left = 60 if touching[0] <= seconds < touching[1] else 68
        rgb[8:24, 20:60, 0] = rgb[8:24, left : left + 40, 2] = 255
        video.write(rgb, seconds, duration=times[-1] - times[-2])
    video.close()
    return path


class Squares:
    classes, predicates = ("red", "blue"), ("touch",)
    box_thr = triplet_thr = 0.5
    calls = 0

    def __call__(self, rgb):
        self.calls += 1
        red, blue = (np.flatnonzero(rgb[16, :, channel] > 128) for channel in (0, 2))
        boxes = [[columns[0], 8, columns[-1] + 1, 24] for columns in (red, blue)]
        score = 0.9 if blue[0] - red[-1] < 4 else 0.1
        return Scene.of("", rgb.shape[1::-1], boxes, [0, 1], [(0, 0, 1)], relation_scores=[score])

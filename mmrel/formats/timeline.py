"""A video's triplets as intervals of time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mmrel.formats.annotations import Scene


class TrackedBox(NamedTuple):
    """`corners` are x1, y1, x2, y2."""

    track_id: int
    label: int
    corners: Sequence[float]


@dataclass(slots=True)
class Interval:
    """
    Attributes:
        subject, object: as they are in its first frame.
        start, end: the seconds of its first frame, and of the first without it.
        score: the mean over its `frames`.
    """

    subject: TrackedBox
    predicate: int
    object: TrackedBox
    start: float
    end: float
    score: float = 0.0
    frames: int = 0


class Timeline:
    """It keeps nothing of a frame but the intervals that start there.

    Attributes:
        name: the video's.
        intervals: in the order of their starts.
        end: in seconds.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.intervals: list[Interval] = []
        self.end = 0.0
        self._running: dict[tuple[int, int, int], Interval] = {}

    def add(self, scene: Scene, seconds: float, duration: float) -> None:
        """The next frame, whose `scene` has track ids. It lasts until the one after, or if none comes `duration`."""
        assert scene.track_ids is not None
        boxes = list(map(TrackedBox, scene.track_ids.tolist(), scene.labels.tolist(), scene.boxes.tolist()))
        earlier, self._running = self._running, {}
        for interval in earlier.values():
            interval.end = seconds
        self.end = seconds + duration

        for (subject, predicate, target), score in zip(scene.relations.tolist(), scene.relation_scores.tolist()):
            key = boxes[subject].track_id, predicate, boxes[target].track_id
            if key in earlier:
                interval = earlier[key]
            else:
                interval = Interval(boxes[subject], predicate, boxes[target], seconds, self.end)
                self.intervals.append(interval)
            interval.end = self.end
            interval.frames += 1
            interval.score += (score - interval.score) / interval.frames
            self._running[key] = interval

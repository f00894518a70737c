"""Follows boxes from frame to frame, with a tracker for each class."""

import itertools
from dataclasses import dataclass

import numpy as np
from trackers import IoU

from mmrel.formats.annotations import Scene
from mmrel.tracking.appearance import colours_in
from mmrel.tracking.class_tracker import NO_TRACK, ClassTracker

_LONGEST_STEP = 0.25  # Seconds. A longer step counts as this, or a slow camera would lose every track on each frame.
_SAME_OBJECT = 0.7  # IoU.
_CLASS_PATIENCE = 0.25  # Seconds for which a track keeps an object that is being taken for another class.


@dataclass
class Track:
    """
    Attributes:
        box, score: those of its last detection. While it has none, the box goes on as it was moving.
        mistaken_for: seconds since it was detected under its own class.
    """

    label: int
    box: np.ndarray
    score: float
    mistaken_for: float = 0.0


class BoxTracks:
    """
    Attributes:
        tracks: those that are seen now or were lost a moment ago, by id.
    """

    def __init__(self) -> None:
        self.tracks: dict[int, Track] = {}
        self._trackers: dict[int, ClassTracker] = {}
        self._new_ids = itertools.count()
        self._clock = 0.0

    def update(
        self, scene: Scene, bgr: np.ndarray, is_sure: np.ndarray, motion: np.ndarray, elapsed: float
    ) -> np.ndarray:
        """The track of each of the N boxes of `scene`, or `NO_TRACK`.

        Args:
            bgr: [H, W, 3], the frame.
            is_sure: [N]. Such a box always gets a track. Any other can only continue one.
            motion: [2, 3], the camera's since the frame before, which was `elapsed` seconds ago.
        """
        boxes, labels, scores = scene.boxes, scene.labels, scene.scores
        self._clock += min(elapsed, _LONGEST_STEP)
        for track in self.tracks.values():
            track.mistaken_for += elapsed
        steady_labels = self._steady_labels(boxes, labels, is_sure)
        colours = colours_in(bgr, boxes)
        ids = np.full(len(boxes), NO_TRACK)
        for label in sorted({*self._trackers, *steady_labels[is_sure].tolist()}):
            if label not in self._trackers:
                self._trackers[label] = ClassTracker(self._new_ids)
            rows = np.flatnonzero(steady_labels == label)
            ids[rows] = self._trackers[label].update(boxes[rows], colours[rows], is_sure[rows], motion, self._clock)

        for row in np.flatnonzero(ids != NO_TRACK):
            track = self.tracks.setdefault(int(ids[row]), Track(int(steady_labels[row]), boxes[row], 0.0))
            track.box, track.score = boxes[row], float(scores[row])
            if labels[row] == track.label:
                track.mistaken_for = 0.0
        self._move_on_unseen(set(ids.tolist()))
        return ids

    def _steady_labels(self, boxes: np.ndarray, labels: np.ndarray, is_sure: np.ndarray) -> np.ndarray:
        """`labels`, except that a car which is a truck for a few frames stays a car."""
        tracks = list(self.tracks.values())
        if not tracks or not len(boxes):
            return labels
        overlaps = IoU().compute(np.array([track.box for track in tracks]), boxes) * is_sure  # [T, N]
        has_same_class = np.array([track.label for track in tracks])[:, None] == labels
        fits = (overlaps >= _SAME_OBJECT) & has_same_class
        overlaps[:, fits.any(0)] = 0
        steady = labels.copy()
        for track, own_overlaps, is_found in zip(tracks, overlaps, fits.any(1)):
            if not is_found and track.mistaken_for <= _CLASS_PATIENCE and own_overlaps.max() >= _SAME_OBJECT:
                steady[own_overlaps.argmax()] = track.label
        return steady

    def _move_on_unseen(self, seen: set[int]) -> None:
        """Tracks without a box go where their tracker expects them, until it gives them up."""
        expected = {}
        for tracker in self._trackers.values():
            expected.update(tracker.expected_boxes())
        self.tracks = {track_id: track for track_id, track in self.tracks.items() if track_id in expected}
        for track_id in self.tracks.keys() - seen:
            self.tracks[track_id].box = expected[track_id]
        self._trackers = {track.label: self._trackers[track.label] for track in self.tracks.values()}

"""Follows boxes from frame to frame, with one BoT-SORT tracker (Aharon et al. 2022) for each class."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from supervision import Detections
from trackers import CMC, BoTSORTTracker, IoU

from mmrel.formats.annotations import Scene

NO_TRACK = -1

_RATE = 25  # Frames a second. BoT-SORT states its noise for one frame.
_MEMORY = 1.0  # Seconds for which a lost track can be found again.
_LONGEST_STEP = 0.25  # Seconds. A longer step counts as this, or a slow camera would lose every track on each frame.
_SURE, _UNSURE = 1.0, 0.3  # Either side of BoT-SORT's own threshold, since detectors' scores differ in what they mean.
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
        self._trackers: dict[int, BoTSORTTracker] = {}
        self._new_ids = itertools.count()
        self._clock = 0.0

    def update(self, scene: Scene, is_sure: np.ndarray, motion: np.ndarray, elapsed: float) -> np.ndarray:
        """The track of each of the N boxes of `scene`, or `NO_TRACK`.

        Args:
            is_sure: [N]. Such a box always gets a track. Any other can only continue one.
            motion: [2, 3], the camera's since the frame before, which was `elapsed` seconds ago.
        """
        boxes, labels, scores = scene.boxes, scene.labels, scene.scores
        self._clock += min(elapsed, _LONGEST_STEP)
        for track in self.tracks.values():
            track.mistaken_for += elapsed
        steady_labels = self._steady_labels(boxes, labels, is_sure)
        ids = np.full(len(boxes), NO_TRACK)
        for label in sorted({*self._trackers, *steady_labels[is_sure].tolist()}):
            rows = np.flatnonzero(steady_labels == label)
            ids[rows] = self._follow_class(label, boxes[rows], is_sure[rows], motion)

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

    def _follow_class(self, label: int, boxes: np.ndarray, is_sure: np.ndarray, motion: np.ndarray) -> np.ndarray:
        if label not in self._trackers:
            self._trackers[label] = BoTSORTTracker(
                lost_track_buffer=round(30 * _MEMORY),  # It counts in thirtieths of a second.
                frame_rate=_RATE,
                enable_cmc=False,  # The camera's motion is found once for all classes.
                instant_first_frame_activation=False,
            )
        tracker = self._trackers[label]
        CMC.apply_batch(motion, tracker.tracks)
        given = Detections(boxes, confidence=np.where(is_sure, _SURE, _UNSURE), data=dict(row=np.arange(len(boxes))))
        matched = tracker.update(given, timestamp=self._clock)
        ids = np.full(len(boxes), NO_TRACK)
        if len(matched):
            ids[np.asarray(matched.data["row"])] = matched.tracker_id

        # BoT-SORT would number a new track only at its second box, and each class from 0.
        for tracklet in tracker.tracks:
            if tracklet.tracker_id == NO_TRACK:
                free_rows = np.flatnonzero(is_sure & (ids == NO_TRACK))
                distances = np.abs(boxes[free_rows] - tracklet.get_state_bbox()).sum(1)
                ids[free_rows[distances.argmin()]] = tracklet.tracker_id = next(self._new_ids)
        if not tracker.tracks:
            del self._trackers[label]
        return ids

    def _move_on_unseen(self, seen: set[int]) -> None:
        """Tracks without a box go where BoT-SORT expects them, until it gives them up."""
        alive: dict[int, Any] = {one.tracker_id: one for tracker in self._trackers.values() for one in tracker.tracks}
        self.tracks = {track_id: track for track_id, track in self.tracks.items() if track_id in alive}
        for track_id in self.tracks.keys() - seen:
            self.tracks[track_id].box = alive[track_id].get_state_bbox()

"""BoT-SORT (Aharon et al. 2022) for the boxes of one class, with their colours as its appearance cue."""

from collections.abc import Iterator

import numpy as np
from supervision import Detections
from trackers import CMC, BoTSORTTracker, IoU

from mmrel.tracking.appearance import likeness

NO_TRACK = -1

_RATE = 25  # Frames a second. BoT-SORT states its noise for one frame.
_MEMORY = 1.0  # Seconds for which a lost track can be found again.
_SURE, _UNSURE = 1.0, 0.3  # Either side of BoT-SORT's own threshold, since detectors' scores differ in what they mean.
_LEAST_SIMILARITY, _LEAST_UNSURE_SIMILARITY = 0.1, 0.3
_NEW_COLOURS = 0.1  # The share of a sure box's colours in its track's.


class ClassTracker(IoU):
    """It is also the measure of similarity that BoT-SORT calls back.

    Args:
        new_ids: for new tracks. All classes share them.
    """

    def __init__(self, new_ids: Iterator[int]) -> None:
        self._new_ids = new_ids
        self._tracker = BoTSORTTracker(
            lost_track_buffer=round(30 * _MEMORY),  # It counts in thirtieths of a second.
            frame_rate=_RATE,
            minimum_iou_threshold_first_assoc=_LEAST_SIMILARITY,
            minimum_iou_threshold_second_assoc=_LEAST_UNSURE_SIMILARITY,
            enable_cmc=False,  # The camera's motion is found once for all classes.
            instant_first_frame_activation=False,
            iou=self,
        )
        self._track_colours: dict[int, np.ndarray] = {}

    def expected_boxes(self) -> dict[int, np.ndarray]:
        """Where each track is by its motion, also one that was lost a moment ago."""
        return {tracklet.tracker_id: tracklet.get_state_bbox() for tracklet in self._tracker.tracks}

    def update(
        self, boxes: np.ndarray, colours: np.ndarray, is_sure: np.ndarray, motion: np.ndarray, seconds: float
    ) -> np.ndarray:
        """The track of each of `boxes` [N, 4], or `NO_TRACK`. See `BoxTracks.update`."""
        self._boxes, self._colours = boxes, colours
        CMC.apply_batch(motion, self._tracker.tracks)
        given = Detections(boxes, confidence=np.where(is_sure, _SURE, _UNSURE), data=dict(row=np.arange(len(boxes))))
        matched = self._tracker.update(given, timestamp=seconds)
        ids = np.full(len(boxes), NO_TRACK)
        if len(matched):
            ids[np.asarray(matched.data["row"])] = matched.tracker_id

        for tracklet in self._tracker.tracks:
            if tracklet.tracker_id == NO_TRACK:  # BoT-SORT would number it only at its second box.
                free_rows = np.flatnonzero(is_sure & (ids == NO_TRACK))
                row = free_rows[_nearest(tracklet.get_state_bbox()[None], boxes[free_rows])[0]]
                ids[row] = tracklet.tracker_id = next(self._new_ids)
        self._remember_colours(ids[is_sure], colours[is_sure])
        return ids

    def _remember_colours(self, ids: np.ndarray, colours: np.ndarray) -> None:
        known = self._track_colours
        for track_id, new in zip(ids.tolist(), colours):
            known[track_id] = (1 - _NEW_COLOURS) * known.get(track_id, new) + _NEW_COLOURS * new
        self._track_colours = {one.tracker_id: known[one.tracker_id] for one in self._tracker.tracks}

    def _compute(self, boxes_1: np.ndarray, boxes_2: np.ndarray) -> np.ndarray:
        """[T, N] for some of the tracks and some of the frame's boxes. BoT-SORT says which only by their corners."""
        expected = self.expected_boxes()
        ids = np.array(list(expected))[_nearest(boxes_1, np.array(list(expected.values())))]
        track_colours = np.array([self._track_colours[track_id] for track_id in ids])
        box_colours = self._colours[_nearest(boxes_2, self._boxes)]
        return np.sqrt(super()._compute(boxes_1, boxes_2)) * likeness(track_colours, box_colours)


def _nearest(boxes: np.ndarray, among: np.ndarray) -> np.ndarray:
    """For each of `boxes` [N, 4], a row of `among` [M, 4]."""
    return np.abs(boxes[:, None] - among).sum(2).argmin(1)

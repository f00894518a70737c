"""From a model's scene for each frame to scenes whose objects keep their numbers and whose triplets hold still."""

import itertools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mmrel.formats.annotations import Scene
from mmrel.formats.scene_filter import SceneFilter
from mmrel.tracking.box_tracks import BoxTracks
from mmrel.tracking.camera_motion import CameraMotion
from mmrel.tracking.class_tracker import NO_TRACK
from mmrel.tracking.debouncing import Debouncer

_DELAY = 0.4  # Seconds, so that a real change shows within half a second, also if the model misses it once.
_NEW_BOX_DELAY = 0.2  # Seconds. Most false boxes are gone by then.
_WEAK_SHARE = 0.75  # Of the boxes' threshold. Down to here a box still continues its track.
_ADVANTAGE = 1.5  # A factor on the score of a triplet that is shown, against its threshold and its rivals.
_SCORE_MEMORY = 0.2  # Seconds, in which an earlier score's share falls to 1/e.
_SHORTEST_STEP = 1e-3  # Seconds.


class _Link(NamedTuple):
    """A triplet whose ends are tracks."""

    subject: int
    predicate: int
    object: int


class SceneTracker:
    """Call it with each frame of one video, in order.

    Args:
        kept: what would be kept of a photo. A video shows what this has mostly kept over the last moments.
    """

    def __init__(self, kept: SceneFilter) -> None:
        self._kept = kept
        self._camera = CameraMotion()
        self._new_numbers = itertools.count(1)
        self._seconds = -math.inf
        self._start_shot()

    def _start_shot(self) -> None:
        self._tracks = BoxTracks()
        self._boxes: Debouncer[int] = Debouncer(rise=_NEW_BOX_DELAY, fall=_DELAY)
        self._links: Debouncer[_Link] = Debouncer(rise=_DELAY, fall=_DELAY)
        self._scores: dict[_Link, float] = {}
        self._numbers: dict[int, int] = {}  # By track. One that is never shown uses up none.

    def __call__(self, found: Scene, bgr: np.ndarray, seconds: float) -> Scene:
        """What to show of the frame `bgr` [H, W, 3], with `track_ids`. `found` is all that the model gave for it."""
        elapsed = max(seconds - self._seconds, _SHORTEST_STEP)
        self._seconds = seconds
        motion = self._camera.to(bgr)
        if motion is None:  # Nothing carries over, and there is nothing to wait for.
            self._start_shot()
            motion, elapsed = np.eye(2, 3), math.inf

        tracked = self._with_tracks(self._kept.of_wanted_labels(found), bgr, motion, elapsed)
        scores = _scores_of_links(tracked)
        advantages = np.array([_ADVANTAGE if link in self._links.on else 1 for link in _links_of(tracked)])
        wanted = self._kept(replace(tracked, relation_scores=tracked.relation_scores * advantages))
        self._boxes.update(_ids_of(wanted), elapsed)
        self._links.update(_links_of(wanted), elapsed)
        self._smooth_scores(scores, elapsed)
        return self._shown(tracked)

    def _with_tracks(self, scene: Scene, bgr: np.ndarray, motion: np.ndarray, elapsed: float) -> Scene:
        """The boxes that start or continue a track, and their triplets."""
        rows = np.arange(len(scene.boxes))
        kept_rows = _ids_of(self._kept(replace(scene, track_ids=rows)))  # The ids follow their boxes.
        is_sure = np.isin(rows, kept_rows)
        is_usable = _has_area(scene.boxes) & (is_sure | (scene.scores >= _WEAK_SHARE * self._kept.box_thr))
        scene = scene.keep_boxes(is_usable)
        ids = self._tracks.update(scene, bgr, is_sure[is_usable], motion, elapsed)
        return replace(scene, track_ids=ids).keep_boxes(ids != NO_TRACK)

    def _smooth_scores(self, scores: dict[_Link, float], elapsed: float) -> None:
        """A frame in which the model does not score a triplet leaves its score as it is."""
        old_share = math.exp(-elapsed / _SCORE_MEMORY)
        smoothed = {}
        for link in self._links.levels:
            old = self._scores[link] if link in self._scores else scores[link]
            smoothed[link] = old_share * old + (1 - old_share) * scores.get(link, old)
        self._scores = smoothed

    def _shown(self, tracked: Scene) -> Scene:
        """The triplets that are on, and the boxes. One that the model missed is there only if a triplet needs it."""
        tracks, size = self._tracks.tracks, (tracked.width, tracked.height)
        boxes = {track: tracks[track].box.clip(0, size * 2) for track in self._boxes.on & tracks.keys()}
        in_view = {track for track, box in boxes.items() if _has_area(box)}
        links = [link for link in self._links.on if {link.subject, link.object} <= in_view]
        links = sorted(links, key=lambda link: (-self._scores[link], link))[: self._kept.max_triplets]
        ends = {end for link in links for end in (link.subject, link.object)}
        ids = sorted(ends | in_view.intersection(_ids_of(tracked)))

        rows = {track: row for row, track in enumerate(ids)}
        scene = Scene.of(
            tracked.name,
            size,
            boxes=[boxes[track] for track in ids],
            labels=[tracks[track].label for track in ids],
            relations=[(rows[link.subject], link.predicate, rows[link.object]) for link in links],
            scores=[tracks[track].score for track in ids],
            relation_scores=[self._scores[link] for link in links],
        )
        return replace(scene, track_ids=self._numbers_of(ids))

    def _numbers_of(self, ids: list[int]) -> np.ndarray:
        self._numbers = {track: number for track, number in self._numbers.items() if track in self._tracks.tracks}
        for track in ids:
            if track not in self._numbers:
                self._numbers[track] = next(self._new_numbers)
        return np.array([self._numbers[track] for track in ids], dtype=np.int64)


def _has_area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] > boxes[..., 0]) & (boxes[..., 3] > boxes[..., 1])


def _ids_of(scene: Scene) -> list[int]:
    assert scene.track_ids is not None
    return scene.track_ids.tolist()


def _links_of(scene: Scene) -> list[_Link]:
    ids = _ids_of(scene)
    return [_Link(ids[subject], predicate, ids[target]) for subject, predicate, target in scene.relations.tolist()]


def _scores_of_links(scene: Scene) -> dict[_Link, float]:
    return dict(zip(_links_of(scene), scene.relation_scores.tolist()))

"""What every format is read into, for ground truth and predictions alike."""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mmrel.errors import MMRelError

if TYPE_CHECKING:
    from mmrel.formats.image_search import Guess


@dataclass
class Scene:
    """One image's N boxes and R relations.

    Attributes:
        name: the image's file name, as the annotations give it.
        boxes: [N, 4] as x1, y1, x2, y2, in the image's pixels.
        labels: [N], indices into the classes.
        crowd: [N], True for regions that are neither learned from nor scored.
        scores: [N], 1 for ground truth.
        relations: [R, 3] as subject, predicate, object. The ends index the boxes.
        relation_scores: [R].
        areas: [N] where the file states them (COCO's are those of the masks), else None.
        masks: N of COCO's `segmentation` where the file has any, else None.
        image_id: where the file has one.
        guess: how `path` came about, if the name does not lead to it.
        done: False while its labelling is unfinished.
        turned: its boxes were on the stored pixels, and have been turned upright.
        track_ids: [N] in a video, where an object keeps its number from frame to frame, else None.
    """

    name: str
    width: int
    height: int
    boxes: np.ndarray
    labels: np.ndarray
    crowd: np.ndarray
    scores: np.ndarray
    relations: np.ndarray
    relation_scores: np.ndarray
    path: Path | None = None
    areas: np.ndarray | None = None
    masks: list[Any] | None = None
    image_id: str | None = None
    guess: Guess | None = None
    done: bool = True
    turned: bool = False
    track_ids: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        name: str,
        size: tuple[int, int],
        boxes: Any,
        labels: Any,
        relations: Any = (),
        *,
        crowd: Any = None,
        scores: Any = None,
        relation_scores: Any = None,
    ) -> Scene:
        """From lists or arrays, with defaults for what ground truth lacks. `size` is width, height."""
        relations = np.asarray(relations, dtype=np.int64).reshape(-1, 3)
        return cls(
            name,
            *size,
            boxes=np.asarray(boxes, dtype=np.float64).reshape(-1, 4),
            labels=np.asarray(labels, dtype=np.int64),
            crowd=np.zeros(len(labels), dtype=bool) if crowd is None else np.asarray(crowd, dtype=bool),
            scores=np.ones(len(labels)) if scores is None else np.asarray(scores, dtype=np.float64),
            relations=relations,
            relation_scores=np.ones(len(relations)) if relation_scores is None else np.asarray(relation_scores, float),
        )

    def keep_boxes(self, keep: np.ndarray) -> Scene:
        """The boxes where `keep` [N] is True, and the relations among them."""
        relations, surviving = follow_boxes(self.relations, np.flatnonzero(keep), len(keep))
        return replace(
            self,
            boxes=self.boxes[keep],
            labels=self.labels[keep],
            crowd=self.crowd[keep],
            scores=self.scores[keep],
            areas=None if self.areas is None else self.areas[keep],
            masks=None if self.masks is None else [mask for mask, kept in zip(self.masks, keep) if kept],
            track_ids=None if self.track_ids is None else self.track_ids[keep],
            relations=relations,
            relation_scores=self.relation_scores[surviving],
        )

    def keep_relations(self, keep: np.ndarray) -> Scene:
        return replace(self, relations=self.relations[keep], relation_scores=self.relation_scores[keep])

    def triplet_names(self, classes: Sequence[str], predicates: Sequence[str]) -> list[tuple[str, str, str]]:
        names = [classes[label] for label in self.labels.tolist()]
        return [(names[s], predicates[p], names[o]) for s, p, o in self.relations.tolist()]

    def box_names(self, classes: Sequence[str]) -> list[str]:
        """Each box's class, with its track's number in a video, and otherwise with one where several have it."""
        if self.track_ids is not None:
            return [f"{classes[label]} {track_id}" for label, track_id in zip(self.labels, self.track_ids)]
        totals, numbers = Counter(self.labels.tolist()), defaultdict(lambda: itertools.count(1))  # type: ignore[var-annotated]
        return [classes[i] + (f" {next(numbers[i])}" if totals[i] > 1 else "") for i in self.labels.tolist()]

    def rounded_rows(self) -> tuple[Iterable[tuple], Iterable[tuple]]:
        """As plain numbers for showing: each box with its label and score, and each relation with its score."""
        boxes = zip(self.boxes.round(2).tolist(), self.labels.tolist(), self.scores.round(4).tolist())
        return boxes, zip(self.relations.tolist(), self.relation_scores.round(4).tolist())

    def confident(self, threshold: float, for_boxes: float | None = None) -> Scene:
        """The relations and boxes that score at least `threshold`. A kept relation keeps its boxes."""
        scene = self.keep_relations(self.relation_scores >= threshold)
        keep = scene.scores >= (threshold if for_boxes is None else for_boxes)
        keep[scene.relations[:, [0, 2]]] = True
        return scene.keep_boxes(keep)


@dataclass
class Annotations:
    """A set of scenes, the names of their labels, and what was wrong in the file they came from.

    Attributes:
        problems: what was repaired, or does no harm.
        errors: rows that were left out, because what they mean is not clear.
        class_ids: the name of each id, where the file has ids.
        guesses: a line for each thing that the files left open, with what was assumed.
        exif_applied: whether the boxes are on the upright images, where that is known.
        in_fractions: the boxes are fractions of their image, until `fitted` has read its size.
        has_scores: they are a model's predictions.
    """

    source: str
    scenes: list[Scene]
    classes: list[str]
    predicates: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    class_ids: dict[str, str] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    guesses: list[str] = field(default_factory=list)
    exif_applied: bool | None = None
    in_fractions: bool = False
    has_scores: bool = False

    def checked(self) -> Annotations:
        """Itself, unless it has errors."""
        if self.errors:
            others = f" Run `mmrel inspect` to list all {len(self.errors):,} such rows." * (len(self.errors) > 1)
            raise MMRelError(self.errors[0] + others)
        return self

    def renamed(self, classes: Sequence[str], predicates: Sequence[str]) -> Annotations:
        """The same scenes with their labels as indices into other lists, matched by name."""
        to_class = self._lookup("class", self.classes, classes, [s.labels for s in self.scenes])
        to_predicate = self._lookup("predicate", self.predicates, predicates, [s.relations[:, 1] for s in self.scenes])
        scenes = []
        for scene in self.scenes:
            relations = scene.relations.copy()
            relations[:, 1] = to_predicate[relations[:, 1]]
            scenes.append(replace(scene, labels=to_class[scene.labels], relations=relations))
        return replace(self, scenes=scenes, classes=list(classes), predicates=list(predicates))

    def finished(self) -> Annotations:
        """Without the images that are not marked as done."""
        scenes = [scene for scene in self.scenes if scene.done]
        if len(scenes) == len(self.scenes):
            return self
        if not scenes:
            error = f"{self.source}: no image is marked as done. Finish some in `mmrel label` or Label Studio."
            return replace(self, scenes=[], errors=[*self.errors, error])
        problem = f"{self.source}: {len(self.scenes) - len(scenes)} images are not marked as done, and are left out"
        return replace(self, scenes=scenes, problems=[*self.problems, problem])

    def triplet_counts(self) -> dict[tuple, int]:
        """The rows of each combination of subject, predicate and object that occurs, by name."""
        return Counter(name for scene in self.scenes for name in scene.triplet_names(self.classes, self.predicates))

    def without_relations(self) -> Annotations:
        return replace(self, scenes=[s.keep_relations(np.zeros(0, dtype=int)) for s in self.scenes], predicates=[])

    def _lookup(self, kind: str, old: Sequence[str], new: Sequence[str], used: list[np.ndarray]) -> np.ndarray:
        places = {name: i for i, name in enumerate(new)}
        labels = np.unique(np.concatenate([np.zeros(0, dtype=np.int64), *used]))
        if unknown := [old[label] for label in labels if old[label] not in places]:
            raise MMRelError(
                f"{self.source}: the model has no {kind} named {_listed(unknown)}. It knows {_listed(new)}. "
                "Names must match; use a model trained on this data."
            )
        return np.array([places.get(name, -1) for name in old], dtype=np.int64)


def detection_cap(scenes: Iterable[Scene]) -> int:
    """How many detections an image may have: COCO's 100, or with more objects than that, half as many again."""
    most = max((len(scene.boxes) for scene in scenes), default=0)
    return 100 if most <= 100 else 100 * math.ceil(1.5 * most / 100)


def _listed(names: Sequence[str], limit: int = 8) -> str:
    return ", ".join(map(repr, names[:limit])) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def follow_boxes(relations: np.ndarray, kept: np.ndarray, num_boxes: int) -> tuple[np.ndarray, np.ndarray]:
    """Relations [R, 3] after the boxes have become `boxes[kept]`, and which of the R still have both ends."""
    places = np.full(num_boxes, -1)
    places[kept] = np.arange(len(kept))
    moved = np.stack([places[relations[:, 0]], relations[:, 1], places[relations[:, 2]]], axis=1)
    surviving = moved.min(1) >= 0
    return moved[surviving], surviving

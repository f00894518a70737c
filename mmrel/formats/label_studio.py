"""Label Studio's JSON export: a list of tasks, each with an image and its annotations."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.coco import relative_path_in
from mmrel.formats.disk import files_in, is_image
from mmrel.formats.image_search import ImageFolders, place_images
from mmrel.formats.images import IMAGE_SUFFIXES
from mmrel.formats.reading import ROW_ERRORS, blame, finite, plain_id, read_json

LOCAL_FILES = "/data/local-files/"
CROWD = "crowd"  # As a region's meta text. Label Studio has no such flag.
_UPLOAD = re.compile(r"(?:^|/)upload/\d+/[0-9a-f]{8}-([^/]+)$")  # It puts eight digits before an uploaded file's name.
_LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels")
_ANY_RELATION = "related to"  # For a project whose config names no kinds of relation.


class _Region(NamedTuple):
    box: np.ndarray  # x1, y1, x2, y2, as fractions of the image.
    name: str
    is_crowd: bool
    score: float


def read_label_studio(path: Path, folders: ImageFolders) -> Annotations:
    """Tasks that were skipped, or not yet annotated, are not `done`.

    Pre-annotations are no labels. They are read only from a file that has nothing else, and then nothing is `done`.
    """
    tasks = read_json(path)
    if not (isinstance(tasks, list) and all(isinstance(task, dict) for task in tasks)):
        raise MMRelError(f"{path}: not a Label Studio export, which is a list of tasks.")
    if not any("data" in task for task in tasks):
        raise MMRelError(f"{path}: its tasks have no `data`. In Label Studio, export as JSON, and not as JSON-MIN.")
    return _Reader(path, tasks).read(folders)


class _Reader:
    def __init__(self, path: Path, tasks: list[dict]) -> None:
        self.path, self.tasks = path, tasks
        # Browsers show an image upright.
        self.result = Annotations(str(path), [], [], in_fractions=True, exif_applied=True)
        self.result.has_scores = not any(map(_annotations_of, tasks)) and any(map(_prediction_of, tasks))
        self.classes: dict[str, int] = {}
        self.predicates: dict[str, int] = {}
        self.counts: Counter[str] = Counter()

    def read(self, folders: ImageFolders) -> Annotations:
        result, locations = self.result, []
        for number, task in enumerate(self.tasks, 1):
            place = f"the task with id {task['id']}" if "id" in task else f"task {number}"
            try:
                scene = self._scene(task, place)
            except ROW_ERRORS as error:
                result.errors.append(blame(self.path, place, error))
                continue
            result.scenes.append(scene)
            locations.append(relative_path_in(task["data"], self.path) or scene.name)
        self._settle_unnamed_relations()
        result.classes, result.predicates = list(self.classes), list(self.predicates)
        result.problems += [f"{self.path}: {count} {what}" for what, count in self.counts.items()]

        originals = _original_names([scene.name for scene in result.scenes], folders)
        place_images(result, folders, locations, originals)
        for scene, original in zip(result.scenes, originals):
            if original and scene.path and scene.path.name != Path(scene.name).name:
                scene.name = scene.path.name
        return result

    def _scene(self, task: dict, place: str) -> Scene:
        name = _image_name(task["data"])
        annotation = self._annotation(task, place)
        chosen = _prediction_of(task) if self.result.has_scores else annotation
        rows = (chosen or {}).get("result") or []
        by_region = defaultdict(list)  # A region has a row for each control that was used on it.
        for number, row in enumerate(rows):
            if row["type"] != "relation":
                by_region[plain_id(row.get("id", number))].append(row)
        regions = {key: region for key, own in by_region.items() if (region := self._region(key, own))}

        places = {key: place for place, key in enumerate(regions)}
        relations: list[tuple] = []
        for row in (row for row in rows if row["type"] == "relation"):
            ends = plain_id(row["from_id"]), plain_id(row["to_id"])
            if unknown := [end for end in ends if end not in by_region]:
                raise ValueError(f"a relation points to the region {unknown[0]}, which does not exist")
            if all(end in places for end in ends):
                relations += self._relations(row, places[ends[0]], places[ends[1]])
            else:
                self.counts["relations were left out with their regions"] += 1

        table = np.reshape(relations, (-1, 4))
        scene = Scene.of(
            name,
            _stated_size(rows) or _stated_size([task["data"]]) or (0, 0),
            [region.box for region in regions.values()],
            [self.classes.setdefault(region.name, len(self.classes)) for region in regions.values()],
            table[:, :3],
            crowd=[region.is_crowd for region in regions.values()],
            scores=[region.score for region in regions.values()],
            relation_scores=table[:, 3],
        )
        scene.done, scene.image_id = annotation is not None, plain_id(task["id"]) if "id" in task else None
        return scene

    def _annotation(self, task: dict, place: str) -> dict | None:
        """The one that is marked as ground truth, else the latest."""
        submitted = [one for one in _annotations_of(task) if not (one.get("was_cancelled") or one.get("skipped"))]
        options = [one for one in submitted if one.get("ground_truth")] or submitted
        if len(options) > 1:
            self.result.guesses.append(f"{self.path}: {place} has {len(options)} annotations, and the latest is taken")
        return max(
            reversed(options), key=lambda one: str(one.get("updated_at") or one.get("created_at") or ""), default=None
        )

    def _region(self, key: str, rows: list[dict]) -> _Region | None:
        """None for what has no box, such as a key point or a choice for the whole image."""
        boxes = [box for row in rows if (box := _box(row)) is not None]
        if not boxes:
            self.counts[f"results of the type {rows[0]['type']} have no box, and are left out"] += 1
            return None
        labels = (label for row in rows for kind in _LABEL_KEYS for label in _names(row["value"].get(kind)))
        names = list(dict.fromkeys(labels))
        if len(names) != 1:
            raise ValueError(f"the region {key} has the labels {names}, and a box needs exactly one")
        is_crowd = any(CROWD in (row.get("meta") or {}).get("text", ()) for row in rows)
        return _Region(boxes[0], names[0], is_crowd, finite(rows[0].get("score", 1)) if self.result.has_scores else 1)

    def _relations(self, row: dict, start: int, end: int) -> Iterator[tuple]:
        """Subject, predicate, object and score. Until all are read, a relation without a label has the name ""."""
        directions = {"right": [(start, end)], "left": [(end, start)], "bi": [(start, end), (end, start)]}
        if (direction := row.get("direction") or "right") not in directions:
            raise ValueError(f"a relation has the direction {direction!r}, and not right, left or bi")
        names = _names(row.get("labels")) or [""]
        scores = row.get("scores", ()) if self.result.has_scores else ()
        for name, score in zip(names, scores if len(scores) == len(names) else [1] * len(names)):
            for subject, target in directions[direction]:
                yield subject, self.predicates.setdefault(name, len(self.predicates)), target, finite(score)

    def _settle_unnamed_relations(self) -> None:
        if "" not in self.predicates:
            return
        unnamed = self.predicates.pop("")
        if not self.predicates:
            self.predicates[_ANY_RELATION] = unnamed
            self.result.guesses.append(f"{self.path}: no relation has a label, so all are called {_ANY_RELATION!r}")
            return
        for row, scene in enumerate(self.result.scenes):
            is_named = scene.relations[:, 1] != unnamed
            self.counts["relations without a label were dropped"] += int((~is_named).sum())
            self.result.scenes[row] = kept = scene.keep_relations(is_named)
            kept.relations[:, 1] -= kept.relations[:, 1] > unnamed


def _annotations_of(task: dict) -> list[dict]:
    return task.get("annotations") or task.get("completions") or []  # The second is the name before version 1.


def _prediction_of(task: dict) -> dict | None:
    """The last one. An export may list only their ids."""
    predictions = task.get("predictions")
    last = predictions[-1] if isinstance(predictions, list) and predictions else None
    return last if isinstance(last, dict) else None


def _names(labels: object) -> list[str]:
    if not isinstance(labels, list | None):
        raise ValueError(f"the labels {labels!r} are not a list")
    return [name for label in labels or () if label is not None and (name := str(label).strip())]


def _stated_size(rows: list[dict]) -> tuple[int, int] | None:
    sized = (row for row in rows if row.get("original_width") and row.get("original_height"))
    return next(((int(finite(row["original_width"])), int(finite(row["original_height"]))) for row in sized), None)


def _box(row: dict) -> np.ndarray | None:
    """The upright box around a rectangle, a polygon or an ellipse, as fractions of the image."""
    value = row.get("value") or {}
    if row["type"].startswith("polygon"):
        corners = np.array([[finite(x), finite(y)] for x, y in value["points"]])
    elif row["type"].startswith("ellipse"):
        centre = np.array([finite(value["x"]), finite(value["y"])])
        axes = _rotated(np.diag([finite(value["radiusX"]), finite(value["radiusY"])]), row)
        reach = np.hypot(*axes)
        corners = np.stack([centre - reach, centre + reach])
    elif row["type"].startswith("rectangle") or (row["type"] == "labels" and "height" in value):
        x, y, width, height = (finite(value[key]) for key in ("x", "y", "width", "height"))
        corners = np.array([x, y]) + _rotated(np.array([[0, 0], [width, 0], [0, height], [width, height]]), row)
    else:
        return None
    return np.concatenate([corners.min(0), corners.max(0)]) / 100


def _rotated(offsets: np.ndarray, row: dict) -> np.ndarray:
    """Offsets [N, 2] from a shape's x and y, in percent. It turns clockwise about that point, and in pixels."""
    angle = math.radians(finite(row["value"].get("rotation") or 0))
    if not angle:
        return offsets
    if (size := _stated_size([row])) is None:
        raise ValueError("a rotated region lacks original_width and original_height")
    cos, sin = math.cos(angle), math.sin(angle)
    return (offsets * size) @ np.array([[cos, sin], [-sin, cos]]) / size


def _image_name(data: dict) -> str:
    """The path or URL in a task's data. Its key is whatever the project's config calls it, and mostly `image`."""
    if isinstance(data.get("image"), str):
        return _path_in(data["image"])
    images = [path for value in data.values() if isinstance(value, str) and is_image(path := _path_in(value))]
    if len(images) != 1:
        raise ValueError(f"its `data` names {len(images)} images, and not one")
    return images[0]


def _path_in(url: str) -> str:
    if LOCAL_FILES in url:
        return parse_qs(urlsplit(url).query)["d"][0]
    if "://" in url:
        return url.partition("?")[0]
    return unquote(url) if url.startswith("/data/upload/") else url


def _original_names(names: list[str], folders: ImageFolders) -> list[str]:
    """What each uploaded file was called before, or "". Uploading also takes spaces and brackets out of a name."""
    uploads = [match[1] if (match := _UPLOAD.search(name)) else "" for name in names]
    on_disk = defaultdict(set)
    for folder in (*folders.own, *folders.shared) if any(uploads) else ():
        for file in files_in(folder, IMAGE_SUFFIXES):
            on_disk[re.sub(r"[^-\w.]", "", file.name.replace(" ", "_"))].add(file.name)
    return [next(iter(on_disk[name])) if len(on_disk[name]) == 1 else name for name in uploads]

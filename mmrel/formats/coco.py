"""COCO json, with relations in `rel_categories` and `rel_annotations`. This is mmrel's native file."""

import json
import math
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import unquote

import numpy as np

from mmrel.errors import MMRelError
from mmrel.files import replacing
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.reading import ROW_ERRORS, blame, finite, plain_id, read_json

_BOX_COLUMNS = 8
_PLACEHOLDERS = ("_background_", "__background__", "__ignore__")  # labelme's and others', at id 0.


@dataclass(slots=True)
class _ImageRows:
    """Arrays, since a large file's rows as Python objects would take gigabytes."""

    name: str
    size: tuple[int, int]
    boxes: array = field(default_factory=lambda: array("d"))
    relations: array = field(default_factory=lambda: array("d"))
    masks: dict[int, Any] = field(default_factory=dict)
    places: dict[Any, int | None] = field(default_factory=dict)  # annotation id → box; None if ambiguous

    def box(self, place: int) -> array:
        return self.boxes[place * _BOX_COLUMNS : (place + 1) * _BOX_COLUMNS]


def read_coco(path: Path, image_dirs: list[Path] | None = None) -> Annotations:
    """Sizes that the file lacks are 0, and rows that cannot be understood are in `errors`.

    Args:
        image_dirs: where images are looked for; by default beside the file and in `images` there.
    """
    document = read_json(path)
    if not isinstance(document, dict) or not {"images", "categories"} <= document.keys():
        raise MMRelError(f"{path}: not a COCO file, which has the lists `images`, `annotations` and `categories`.")
    return _Reader(path, document, image_dirs or [path.parent / "images", path.parent]).read()


def _id(value: Any) -> int | str:
    if type(value) is int:
        return value
    text = plain_id(value)
    return int(text) if text.removeprefix("-").isdecimal() and str(int(text)) == text else text


class _Reader:
    def __init__(self, path: Path, document: dict, image_dirs: list[Path]) -> None:
        self.path, self.document = path, document
        self.image_dirs = [folder for folder in image_dirs if folder.is_dir()] or image_dirs
        self.images: dict[int | str, _ImageRows] = {}
        self.errors: list[str] = []
        self.parents = set(_PLACEHOLDERS)

    def read(self) -> Annotations:
        classes, self.class_ids = self._names("categories")
        predicates, self.predicate_ids = self._names("rel_categories")
        self._each("images", self._add_image)
        self._each("annotations", self._add_box)
        self._each("rel_annotations", self._add_relation)
        scenes = [self._scene(image_id, self.images.pop(image_id)) for image_id in list(self.images)]

        used = set(np.unique(np.concatenate([np.zeros(0, np.int64), *(scene.labels for scene in scenes)])).tolist())
        kept = np.array([label in used or name not in self.parents for label, name in enumerate(classes)], dtype=bool)
        for scene in scenes if not kept.all() else ():
            scene.labels = kept.cumsum()[scene.labels] - 1
        class_ids = {str(key): classes[label] for key, label in self.class_ids.items() if kept[label]}
        classes = [name for name, keep in zip(classes, kept) if keep]
        return Annotations(str(self.path), scenes, classes, predicates, class_ids=class_ids, errors=self.errors)

    def _each(self, table: str, add: Callable[[dict], None]) -> None:
        if not isinstance(rows := self.document.pop(table, None) or [], list):
            raise MMRelError(f"{self.path}: `{table}` must be a list of rows.")
        for i, row in enumerate(rows):
            rows[i] = None  # Frees it.
            try:
                add(row)
            except ROW_ERRORS as error:
                self.errors.append(blame(self.path, f"row {i + 1} of `{table}`", error))

    def _names(self, table: str) -> tuple[list[str], dict[int | str, int]]:
        """The names in the file's order, and each id's index among them."""
        names: dict[str, int] = {}
        ids: dict[int | str, int] = {}

        def add(row: dict) -> None:
            name = "" if row["name"] is None else str(row["name"]).strip()
            if not name:
                raise ValueError("its name is empty")
            index = names.setdefault(name, len(names))
            if ids.setdefault(_id(row["id"]), index) != index:
                raise ValueError(f"id {row['id']} already has another name")
            self.parents |= {str(row.get("supercategory")).strip()} - {name}

        self._each(table, add)
        return list(names), ids

    def _add_image(self, row: dict) -> None:
        if not (name := str(row["file_name"] or "").strip()):
            raise ValueError("its file_name is empty")
        rows = _ImageRows(name, (int(finite(row.get("width") or 0)), int(finite(row.get("height") or 0))))
        if self.images.setdefault(_id(row["id"]), rows) != rows:
            raise ValueError(f"another image has id {row['id']} too")

    def _add_box(self, row: dict) -> None:
        rows, mask = _find(self.images, row, "image_id", "images"), row.get("segmentation")
        bbox = row.get("bbox") or (_around(mask) if mask and isinstance(mask, list) else row["bbox"])
        if not isinstance(bbox, list) or len(bbox) != 4:
            raise ValueError(f"bbox {bbox} is not [x, y, width, height]")
        x, y, width, height = map(float, bbox)
        label = _find(self.class_ids, row, "category_id", "categories")
        crowd, area = float(row.get("iscrowd") or 0), float(row.get("area") or width * height)
        score = float(row.get("score", 1))
        if not math.isfinite(x + y + width + height + crowd + area + score):
            finite(max(x, y, width, height, crowd, area, score, key=lambda value: not math.isfinite(value)))
        if width < 0 or height < 0:  # Drawn from another corner.
            x, y, width, height, area = x + min(width, 0), y + min(height, 0), abs(width), abs(height), abs(area)
        place = len(rows.boxes) // _BOX_COLUMNS
        rows.boxes.extend((x, y, x + width, y + height, label, crowd, score, area))
        if mask:
            rows.masks[place] = mask
        if "id" in row and (first := rows.places.setdefault(_id(row["id"]), place)) != place:
            rows.places[_id(row["id"])] = first if first is not None and rows.box(first) == rows.box(place) else None

    def _add_relation(self, row: dict) -> None:
        rows = _find(self.images, row, "image_id", "images")
        subject, target = self._end(rows, row, "subject_id"), self._end(rows, row, "object_id")
        predicate = _find(self.predicate_ids, row, "predicate_id", "rel_categories")
        rows.relations.extend((subject, predicate, target, finite(row.get("score", 1))))

    def _end(self, rows: _ImageRows, row: dict, key: str) -> int:
        place = rows.places.get(_id(row[key]), -1)
        if place is None:
            raise ValueError(f"{key} points to annotation {row[key]}, and several have that id")
        if place < 0:
            cause = "is in another image" if _id(row[key]) in self._annotation_ids else "does not exist"
            raise ValueError(f"{key} points to annotation {row[key]}, which {cause}")
        return place

    @cached_property
    def _annotation_ids(self) -> set:
        return {key for rows in self.images.values() for key in rows.places}

    def _scene(self, image_id: int | str, rows: _ImageRows) -> Scene:
        boxes, relations = np.array(rows.boxes).reshape(-1, _BOX_COLUMNS), np.array(rows.relations).reshape(-1, 4)
        columns = dict(crowd=boxes[:, 5], scores=boxes[:, 6], relation_scores=relations[:, 3])
        scene = Scene.of(rows.name, rows.size, boxes[:, :4], boxes[:, 4], relations[:, :3], **columns)
        scene.path, scene.areas, scene.image_id = self._locate(rows.name), boxes[:, 7], str(image_id)
        scene.masks = [rows.masks.get(place) for place in range(len(boxes))] if rows.masks else None
        return scene

    def _locate(self, name: str) -> Path:
        """Labelling tools store paths or URLs from the machine they ran on, so the longest ending that exists wins."""
        for spelling in dict.fromkeys((name, unquote(name))):
            parts = PureWindowsPath(spelling).parts  # Understands both kinds of slash.
            parts = ("/", *parts[1:]) if spelling.startswith("/") else parts
            for path in (folder.joinpath(*parts[start:]) for start in range(len(parts)) for folder in self.image_dirs):
                if path.is_file():
                    return path
        return self.image_dirs[0] / name


def _around(polygons: list) -> list[float]:
    points = np.concatenate([np.reshape(polygon, (-1, 2)) for polygon in polygons]).astype(float)
    return [*points.min(0), *np.ptp(points, axis=0)]


def _find(table: dict, row: dict, key: str, table_name: str) -> Any:
    found = table.get(_id(row[key]))
    if found is None:
        raise ValueError(f"{key} {row[key]} is not in `{table_name}`")
    return found


def _tables(annotations: Annotations, with_scores: bool) -> dict[str, Iterator[dict]]:
    """All ids count from 1: pycocotools takes an annotation with id 0 for no match."""
    scenes = list(enumerate(annotations.scenes, 1))
    firsts = np.cumsum([1, *(len(scene.boxes) for scene in annotations.scenes)]).tolist()

    def boxes() -> Iterator[dict]:
        for (image_id, scene), first in zip(scenes, firsts):
            sizes = scene.boxes[:, 2:] - scene.boxes[:, :2]
            areas = sizes.prod(1) if scene.areas is None else scene.areas
            for i, bbox in enumerate(np.hstack([scene.boxes[:, :2], sizes]).round(3).tolist()):
                row = dict(id=first + i, image_id=image_id, category_id=int(scene.labels[i]) + 1, bbox=bbox)
                row.update(area=round(float(areas[i]), 3), iscrowd=int(scene.crowd[i]))
                if scene.masks and scene.masks[i]:
                    row.update(segmentation=scene.masks[i])
                yield row | ({"score": float(scene.scores[i])} if with_scores else {})

    def relations() -> Iterator[dict]:
        for (image_id, scene), first in zip(scenes, firsts):
            for (s, p, o), score in zip(scene.relations.tolist(), scene.relation_scores.tolist()):
                row = dict(image_id=image_id, subject_id=first + s, predicate_id=p + 1, object_id=first + o)
                yield row | ({"score": score} if with_scores else {})

    return dict(
        images=(dict(id=i, file_name=scene.name, width=scene.width, height=scene.height) for i, scene in scenes),
        annotations=boxes(),
        categories=(dict(id=i, name=name) for i, name in enumerate(annotations.classes, 1)),
        rel_annotations=(dict(id=i) | row for i, row in enumerate(relations(), 1)),
        rel_categories=(dict(id=i, name=name) for i, name in enumerate(annotations.predicates, 1)),
    )


def coco_document(annotations: Annotations, with_scores: bool) -> dict:
    """The native file's content."""
    return {"info": {}} | {name: list(rows) for name, rows in _tables(annotations, with_scores).items()}


def write_coco(annotations: Annotations, path: Path, with_scores: bool = False) -> None:
    """Row by row, in constant memory."""
    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.write('{"info": {}')
        for name, rows in _tables(annotations, with_scores).items():
            file.write(f',\n"{name}": [')
            file.writelines("," * bool(i) + "\n" + json.dumps(row) for i, row in enumerate(rows))
            file.write("]")
        file.write("}\n")

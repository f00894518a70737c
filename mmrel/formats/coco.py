"""COCO json, with relations in `rel_categories` and `rel_annotations`. This is mmrel's native file."""

import json
import math
import os
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mmrel.errors import MMRelError
from mmrel.files import replacing
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.disk import subfolders
from mmrel.formats.fitting import with_declared_exif
from mmrel.formats.image_search import ImageFolders, images_above, place_images, split_folders
from mmrel.formats.reading import ROW_ERRORS, blame, data_root, finite, plain_id, read_json, split_in

_BOX_COLUMNS = 8
_PLACEHOLDERS = ("_background_", "__background__", "__ignore__")  # labelme's and others', at id 0.
_UPRIGHT = {"exif_rotation": "applied"}  # In `info`, where the boxes are known to be on the upright images.


@dataclass(slots=True)
class _ImageRows:
    """Arrays, since a large file's rows as Python objects would take gigabytes."""

    name: str
    size: tuple[int, int]
    location: str
    done: bool
    boxes: array = field(default_factory=lambda: array("d"))
    relations: array = field(default_factory=lambda: array("d"))
    masks: dict[int, Any] = field(default_factory=dict)
    places: dict[Any, int | None] = field(default_factory=dict)  # annotation id → box; None if ambiguous

    def box(self, place: int) -> array:
        return self.boxes[place * _BOX_COLUMNS : (place + 1) * _BOX_COLUMNS]


def read_coco(path: Path, folders: ImageFolders | None = None, unfinished: bool = False) -> Annotations:
    """Sizes that the file lacks are 0, and rows that cannot be understood are in `errors`.

    Args:
        folders: where images are looked for; by default as in a data set's folder.
        unfinished: also give the images that are not marked as done.
    """
    document = read_json(path)
    is_coco = isinstance(document, dict) and "images" in document
    if not is_coco or ("categories" not in document and document.get("annotations")):
        raise MMRelError(f"{path}: not a COCO file, which has the lists `images`, `annotations` and `categories`.")
    annotations = _Reader(path, document).read(folders or image_folders(path))
    if folders is None:
        annotations = with_declared_exif(annotations, data_root(path))
    return annotations if unfinished else annotations.finished()


def image_folders(file: Path, root: Path | None = None, split: str | None = None) -> ImageFolders:
    """Where the images of a json file may be. By default the data set's folder and the split follow from its path."""
    root, split = root or data_root(file), split or split_in(file.stem)
    named = split_folders(root, split)
    around_the_file = [folder for folder in named if folder == file.parent]
    named_alike = [folder for folder in named if folder.name in file.name]  # val2017 for instances_val2017.json
    own = around_the_file or named_alike or named
    own = [*own, *(images for folder in own for images in subfolders(folder, "images"))]
    image_dirs = [*subfolders(file.parent, "images"), *subfolders(root, "images")]
    shared = [*image_dirs, root / "images" / "default", file.parent, root, *named]
    return ImageFolders(shared, own, far=images_above(root))


def relative_path_in(row: dict, file: Path) -> str | None:
    """The image that a row's `relative_path` leads to from its file, if there is one."""
    if not isinstance(stated := row.get("relative_path"), str):
        return None
    path = os.path.join(file.parent.absolute(), stated)
    return path if os.path.isfile(path) else None


def _id(value: Any) -> int | str:
    if type(value) is int:
        return value
    text = plain_id(value)
    return int(text) if text.removeprefix("-").isdecimal() and str(int(text)) == text else text


class _Reader:
    def __init__(self, path: Path, document: dict) -> None:
        self.path, self.document = path, document
        self.has_scores = False
        self.images: dict[int | str, _ImageRows] = {}
        self.errors: list[str] = []
        self.parents = set(_PLACEHOLDERS)

    def read(self, folders: ImageFolders) -> Annotations:
        classes, self.class_ids = self._names("categories")
        predicates, self.predicate_ids = self._names("rel_categories")
        self._each("images", self._add_image)
        self._each("annotations", self._add_box)
        self._each("rel_annotations", self._add_relation)
        locations = [rows.location for rows in self.images.values()]
        scenes = [self._scene(image_id, self.images.pop(image_id)) for image_id in list(self.images)]

        used = set(np.unique(np.concatenate([np.zeros(0, np.int64), *(scene.labels for scene in scenes)])).tolist())
        kept = np.array([label in used or name not in self.parents for label, name in enumerate(classes)], dtype=bool)
        for scene in scenes if not kept.all() else ():
            scene.labels = kept.cumsum()[scene.labels] - 1
        class_ids = {str(key): classes[label] for key, label in self.class_ids.items() if kept[label]}
        classes = [name for name, keep in zip(classes, kept) if keep]

        result = Annotations(str(self.path), scenes, classes, predicates, class_ids=class_ids, errors=self.errors)
        result.has_scores = self.has_scores
        if isinstance(info := self.document.get("info"), dict) and _UPRIGHT.items() <= info.items():
            result.exif_applied = True
        place_images(result, folders, locations)
        return result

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
        size = int(finite(row.get("width") or 0)), int(finite(row.get("height") or 0))
        rows = _ImageRows(name, size, relative_path_in(row, self.path) or name, done=row.get("done") is not False)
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
        self.has_scores = self.has_scores or "score" in row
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
        scene.areas, scene.image_id, scene.done = boxes[:, 7], str(image_id), rows.done
        scene.masks = [rows.masks.get(place) for place in range(len(boxes))] if rows.masks else None
        return scene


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

    def images() -> Iterator[dict]:
        for image_id, scene in scenes:
            row = dict(id=image_id, file_name=scene.name, width=scene.width, height=scene.height)
            yield row if scene.done else row | {"done": False}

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
        images=images(),
        annotations=boxes(),
        categories=(dict(id=i, name=name) for i, name in enumerate(annotations.classes, 1)),
        rel_annotations=(dict(id=i) | row for i, row in enumerate(relations(), 1)),
        rel_categories=(dict(id=i, name=name) for i, name in enumerate(annotations.predicates, 1)),
    )


def _info(annotations: Annotations) -> dict:
    return dict(_UPRIGHT) if annotations.exif_applied else {}


def coco_document(annotations: Annotations, with_scores: bool) -> dict:
    """The native file's content."""
    return {"info": _info(annotations)} | {name: list(rows) for name, rows in _tables(annotations, with_scores).items()}


def write_coco(annotations: Annotations, path: Path, with_scores: bool = False) -> None:
    """Row by row, in constant memory."""
    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.write('{"info": ' + json.dumps(_info(annotations)))
        for name, rows in _tables(annotations, with_scores).items():
            file.write(f',\n"{name}": [')
            file.writelines("," * bool(i) + "\n" + json.dumps(row) for i, row in enumerate(rows))
            file.write("]")
        file.write("}\n")

"""COCO json, with relations in `rel_categories` and `rel_annotations`. This is mmrel's native file."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from mmrel.errors import MMRelError
from mmrel.files import replacing
from mmrel.formats.annotations import Annotations, Scene, image_size
from mmrel.formats.reading import blaming, finite, plain_id, read_json


@dataclass
class _ImageRows:
    image: dict
    boxes: list[tuple] = field(default_factory=list)
    masks: list[Any] = field(default_factory=list)
    relations: list[tuple] = field(default_factory=list)


def read_coco(path: Path, image_dirs: list[Path] | None = None, needs_sizes: bool = True) -> Annotations:
    """Read `path`. Images are looked for in `image_dirs`, by default beside the file and in `images` there.

    Args:
        needs_sizes: read from the images the sizes that the file lacks. Otherwise they are 0.
    """
    document = read_json(path)
    if not isinstance(document, dict) or not {"images", "categories"} <= document.keys():
        raise MMRelError(f"{path}: not a COCO file, which has the lists `images`, `annotations` and `categories`.")
    return _Reader(path, document, image_dirs or [path.parent / "images", path.parent], needs_sizes).read()


class _Reader:
    def __init__(self, path: Path, document: dict, image_dirs: list[Path], needs_sizes: bool) -> None:
        self.path, self.document, self.needs_sizes = path, document, needs_sizes
        self.image_dirs = [folder for folder in image_dirs if folder.is_dir()]
        self.images: dict[str, _ImageRows] = {}
        self.places: dict[tuple[str, str], int | None] = {}  # (image id, annotation id) → box; None if ambiguous

    def read(self) -> Annotations:
        classes, self.class_ids = self._names("categories")
        predicates, self.predicate_ids = self._names("rel_categories")
        self._each("images", self._add_image)
        self._each("annotations", self._add_box)
        self._each("rel_annotations", self._add_relation)
        with blaming(self.path, lambda: "`images`"):
            scenes = [self._scene(image_id, rows) for image_id, rows in self.images.items()]
        class_ids = {key: classes[label] for key, label in self.class_ids.items()}
        return Annotations(str(self.path), scenes, classes, predicates, class_ids=class_ids)

    def _each(self, table: str, add: Callable[[dict], None]) -> None:
        done = 0
        with blaming(self.path, lambda: f"row {done + 1} of `{table}`"):
            for row in self.document.get(table) or []:
                add(row)
                done += 1

    def _names(self, table: str) -> tuple[list[str], dict[str, int]]:
        """The names in the file's order, and each id's index among them."""
        names: dict[str, int] = {}
        ids: dict[str, int] = {}

        def add(row: dict) -> None:
            name = "" if row["name"] is None else str(row["name"]).strip()
            if not name:
                raise ValueError("its name is empty")
            index = names.setdefault(name, len(names))
            if ids.setdefault(plain_id(row["id"]), index) != index:
                raise ValueError(f"id {row['id']} already has another name")

        self._each(table, add)
        return list(names), ids

    def _add_image(self, row: dict) -> None:
        if plain_id(row["id"]) in self.images:
            raise ValueError(f"another image has id {row['id']} too")
        sides = {side: int(float(row.get(side) or 0)) for side in ("width", "height")}
        self.images[plain_id(row["id"])] = _ImageRows({"file_name": str(row["file_name"]), **sides})

    def _add_box(self, row: dict) -> None:
        rows = _find(self.images, row, "image_id", "images")
        if len(row["bbox"]) != 4:
            raise ValueError(f"bbox {row['bbox']} is not [x, y, width, height]")
        x, y, width, height = map(finite, row["bbox"])
        if "id" in row:
            key = plain_id(row["image_id"]), plain_id(row["id"])
            self.places[key] = None if key in self.places else len(rows.boxes)
        label = _find(self.class_ids, row, "category_id", "categories")
        crowd, area = finite(row.get("iscrowd") or 0), finite(row.get("area") or width * height)
        rows.boxes.append((x, y, x + width, y + height, label, crowd, finite(row.get("score", 1)), area))
        rows.masks.append(row.get("segmentation") or None)

    def _add_relation(self, row: dict) -> None:
        rows = _find(self.images, row, "image_id", "images")
        subject, target = self._end(row, "subject_id"), self._end(row, "object_id")
        predicate = _find(self.predicate_ids, row, "predicate_id", "rel_categories")
        rows.relations.append((subject, predicate, target, finite(row.get("score", 1))))

    def _end(self, row: dict, key: str) -> int:
        place = self.places.get((plain_id(row["image_id"]), plain_id(row[key])), -1)
        if place is None:
            raise ValueError(f"{key} points to annotation {row[key]}, and several have that id")
        if place < 0:
            elsewhere = any(annotation == plain_id(row[key]) for _, annotation in self.places)
            cause = "is in another image" if elsewhere else "does not exist"
            raise ValueError(f"{key} points to annotation {row[key]}, which {cause}")
        return place

    def _scene(self, image_id: str, rows: _ImageRows) -> Scene:
        name, size = rows.image["file_name"], (rows.image["width"], rows.image["height"])
        path = self._locate(name)
        boxes, relations = np.array(rows.boxes).reshape(-1, 8), np.array(rows.relations).reshape(-1, 4)
        scene = Scene.of(
            name,
            size if min(size) > 0 or not self.needs_sizes else image_size(path),
            boxes[:, :4],
            boxes[:, 4],
            relations[:, :3],
            crowd=boxes[:, 5],
            scores=boxes[:, 6],
            relation_scores=relations[:, 3],
        )
        scene.path, scene.areas, scene.masks = path, boxes[:, 7], rows.masks if any(rows.masks) else None
        scene.image_id = image_id
        return scene

    def _locate(self, name: str) -> Path:
        """Labelling tools store paths from the machine they ran on, so the longest ending that exists wins."""
        parts = PureWindowsPath(name).parts  # Understands both kinds of slash.
        parts = ("/", *parts[1:]) if name.startswith("/") else parts
        options = (folder.joinpath(*parts[start:]) for start in range(len(parts)) for folder in self.image_dirs)
        return next((path for path in options if path.is_file()), self.image_dirs[0] / name)


def _find(table: dict[str, Any], row: dict, key: str, table_name: str) -> Any:
    found = table.get(plain_id(row[key]))
    if found is None:
        raise ValueError(f"{key} {row[key]} is not in `{table_name}`")
    return found


def coco_document(annotations: Annotations, with_scores: bool) -> dict:
    """The native file's content. All ids count from 1: pycocotools takes an annotation with id 0 for no match."""
    images: list[dict] = []
    boxes: list[dict] = []
    relations: list[dict] = []
    for image_id, scene in enumerate(annotations.scenes, 1):
        images.append(dict(id=image_id, file_name=scene.name, width=scene.width, height=scene.height))
        first, sizes = len(boxes) + 1, scene.boxes[:, 2:] - scene.boxes[:, :2]
        areas = sizes.prod(1) if scene.areas is None else scene.areas
        for i, bbox in enumerate(np.hstack([scene.boxes[:, :2], sizes]).round(3).tolist()):
            row = dict(id=first + i, image_id=image_id, category_id=int(scene.labels[i]) + 1, bbox=bbox)
            row.update(area=round(float(areas[i]), 3), iscrowd=int(scene.crowd[i]))
            if scene.masks and scene.masks[i]:
                row.update(segmentation=scene.masks[i])
            boxes.append(row | ({"score": float(scene.scores[i])} if with_scores else {}))
        for (s, p, o), score in zip(scene.relations.tolist(), scene.relation_scores.tolist()):
            row = dict(id=len(relations) + 1, image_id=image_id)
            row.update(subject_id=first + s, predicate_id=p + 1, object_id=first + o)
            relations.append(row | ({"score": score} if with_scores else {}))
    return dict(
        info={},
        images=images,
        annotations=boxes,
        categories=[dict(id=i, name=name) for i, name in enumerate(annotations.classes, 1)],
        rel_annotations=relations,
        rel_categories=[dict(id=i, name=name) for i, name in enumerate(annotations.predicates, 1)],
    )


def write_coco(annotations: Annotations, path: Path, with_scores: bool = False) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(coco_document(annotations, with_scores)), encoding="utf-8")

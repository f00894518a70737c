"""A native file that is edited one image at a time, and keeps every field that it is not asked to change."""

import errno
import glob
import json
import os
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mmrel.errors import MMRelError
from mmrel.files import replacing
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.reading import plain_id
from mmrel.labelling.labels import DECIMALS, Box, Labels, Rejected, Triplet
from mmrel.labelling.tables import FreshIds, NameTable

_BOXES, _TRIPLETS = "annotations", "rel_annotations"


@dataclass
class _Image:
    """Its row, and its rows of the other two tables as JSON without the brackets.

    Saving joins these texts, so only the edited image is encoded again.
    """

    row: dict
    texts: dict[str, bytes]

    def is_done(self, if_unmarked: bool) -> bool:
        return self.row.get("done", if_unmarked) is not False  # As the reader has it.

    def rows(self, table: str) -> list[dict]:
        return json.loads(b"[" + self.texts[table] + b"]")

    def encode(self, table: str, rows: list[dict]) -> None:
        self.texts[table] = json.dumps(rows)[1:-1].encode()

    def update_row(self, **fields: Any) -> None:
        self.row.update(fields)
        self.encode("images", [self.row])


class NativeFile:
    """
    Args:
        document: the file's content, which the reader has found to be without errors.
        annotations: what the reader made of it, with the images that are not done.
    """

    def __init__(self, path: Path, document: dict, annotations: Annotations) -> None:
        self.path = path
        image_rows = document.pop("images", None) or []
        box_rows = document.pop(_BOXES, None) or []
        triplet_rows = document.pop(_TRIPLETS, None) or []
        self.classes = NameTable(document.pop("categories", None) or [])
        self.predicates = NameTable(document.pop("rel_categories", None) or [])
        self._other_fields = document
        if annotations.exif_applied:
            info = document.get("info") or {}
            document["info"] = (info if isinstance(info, dict) else dict(description=info)) | {
                "exif_rotation": "applied"
            }

        self.classes.count(row["category_id"] for row in box_rows)
        self.predicates.count(row["predicate_id"] for row in triplet_rows)
        self._fresh_ids = {"images": FreshIds(image_rows), _BOXES: FreshIds(box_rows)}
        self._fresh_ids[_TRIPLETS] = FreshIds(triplet_rows)
        self._ids_of_new_labels: dict[tuple[str, str, str], int] = {}
        self._own_ids: dict[tuple[str, str], set[str]] = defaultdict(set)

        self._images: dict[str, _Image] = {}
        rows_by_id = {plain_id(row["id"]): row for row in image_rows}
        boxes, triplets = _by_image(box_rows), _by_image(triplet_rows)
        for (image_id, row), scene in zip(rows_by_id.items(), annotations.scenes, strict=True):
            _make_upright(row, boxes[image_id], scene)
            self._add(row, boxes[image_id], triplets[image_id])

    @property
    def image_ids(self) -> list[str]:
        """In the order of the scenes."""
        return list(self._images)

    @property
    def awaits_relations(self) -> bool:
        """It has images from elsewhere, and no relation. They are trained on, but are still to be labelled."""
        return not self._has_relations and any("done" not in image.row for image in self._images.values())

    @property
    def _has_relations(self) -> bool:
        return self.predicates.uses.total() > 0

    def done_images(self) -> set[str]:
        unmarked_are_done = not self.awaits_relations
        return {image_id for image_id, image in self._images.items() if image.is_done(unmarked_are_done)}

    def labels_of(self, image_id: str) -> Labels:
        image = self._images[image_id]
        boxes = []
        keys: dict[str, str] = {}  # By annotation id.
        for i, row in enumerate(image.rows(_BOXES)):
            keys.setdefault(plain_id(row.get("id")), f"box{i}")
            name = self.classes.name_of(row["category_id"])
            crowd = bool(float(row.get("iscrowd") or 0))
            boxes.append(Box(key=f"box{i}", name=name, corners=_corners(row), crowd=crowd, row=json.dumps(row)))
        triplets = [
            Triplet(
                key=f"triplet{i}",
                subject=keys[plain_id(row["subject_id"])],
                predicate=self.predicates.name_of(row["predicate_id"]),
                object=keys[plain_id(row["object_id"])],
                row=json.dumps(row),
            )
            for i, row in enumerate(image.rows(_TRIPLETS))
        ]
        try:
            rejected = Rejected.model_validate(image.row.get("rejected") or {})
        except ValidationError as error:
            cause = "has a `rejected` field that is not as docs/labelling.md describes it. Correct or remove it"
            raise MMRelError(f"{self.path}: image {image.row['file_name']} {cause}.") from error
        done = image.is_done(if_unmarked=not self.awaits_relations)
        return Labels(boxes=boxes, triplets=triplets, rejected=rejected, done=done)

    def add_image(self, file_name: str, photo: Path, size: tuple[int, int]) -> str:
        """Returns its id."""
        row = dict(id=self._fresh_ids["images"].take(), file_name=file_name, width=size[0], height=size[1])
        row.update(relative_path=relative_path(photo, self.path.parent), done=False)
        self._add(row, [], [])
        return plain_id(row["id"])

    def set_labels(self, image_id: str, labels: Labels) -> None:
        """In memory, until `write`."""
        image = self._images[image_id]
        had_relations = self._has_relations
        self._mark(image, labels)

        box_rows = [self._box_row(box) for box in labels.boxes]
        self._give_ids(image_id, _BOXES, box_rows, [box.key for box in labels.boxes])
        box_ids = {box.key: row["id"] for box, row in zip(labels.boxes, box_rows)}
        triplet_rows = [self._triplet_row(triplet, box_ids) for triplet in labels.triplets]
        self._give_ids(image_id, _TRIPLETS, triplet_rows, [triplet.key for triplet in labels.triplets])

        changes = (
            (_BOXES, box_rows, self.classes, "category_id"),
            (_TRIPLETS, triplet_rows, self.predicates, "predicate_id"),
        )
        for table, rows, names, column in changes:
            names.count((row[column] for row in image.rows(table)), sign=-1)
            names.count(row[column] for row in rows)
            image.encode(table, [row | dict(image_id=image.row["id"]) for row in rows])
        if self._has_relations != had_relations:
            self._mark_the_unmarked(done=had_relations)

    def write(self) -> None:
        """All of it or nothing. The caller holds the folder's lock."""
        target = self.path.resolve()  # A link stays a link.
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, "the file is read-only", str(self.path))
        for left_by_a_crash in target.parent.glob(f".{glob.escape(target.name)}.*.partial"):
            left_by_a_crash.unlink()

        whole_fields = self._other_fields | dict(categories=self.classes.rows(), rel_categories=self.predicates.rows())
        with replacing(target, durable=True) as partial:
            with partial.open("wb") as file:
                file.write(json.dumps(whole_fields).removesuffix("}").encode())
                for table in ("images", _BOXES, _TRIPLETS):
                    file.write(f',\n"{table}": [\n'.encode())
                    file.write(b",\n".join(filter(None, (image.texts[table] for image in self._images.values()))))
                    file.write(b"\n]")
                file.write(b"}\n")
            if target.exists():
                shutil.copymode(target, partial)

    def _add(self, row: dict, box_rows: list[dict], triplet_rows: list[dict]) -> None:
        image = self._images[plain_id(row["id"])] = _Image(row, {})
        image.encode("images", [row])
        image.encode(_BOXES, box_rows)
        image.encode(_TRIPLETS, triplet_rows)

    def _mark(self, image: _Image, labels: Labels) -> None:
        stays_unmarked = self.awaits_relations and "done" not in image.row and not labels.done
        fields: dict[str, Any] = {} if stays_unmarked else dict(done=labels.done)
        image.row.pop("rejected", None)
        if labels.rejected != Rejected():
            fields["rejected"] = labels.rejected.model_dump()
        image.update_row(**fields)

    def _mark_the_unmarked(self, done: bool) -> None:
        """What they counted as so far. Else the first triplet would teach a model that nothing in them is related."""
        for image in self._images.values():
            if "done" not in image.row:
                image.update_row(done=done)

    def _box_row(self, box: Box) -> dict:
        row = dict(id=None, image_id=None) | json.loads(box.row)
        row["category_id"] = self.classes.id_for(box.name, row.get("category_id"))
        if "bbox" not in row:
            row["iscrowd"] = int(box.crowd)
        if not _is_plain(row.get("bbox")) or _corners(row) != box.corners:
            row["bbox"] = _bbox(box.corners)
            if not row.get("segmentation"):  # Otherwise the area is the mask's.
                row["area"] = round(row["bbox"][2] * row["bbox"][3], DECIMALS)
        return row

    def _triplet_row(self, triplet: Triplet, box_ids: dict[str, Any]) -> dict:
        row = dict(id=None, image_id=None) | json.loads(triplet.row)
        row["subject_id"] = box_ids[triplet.subject]
        row["predicate_id"] = self.predicates.id_for(triplet.predicate, row.get("predicate_id"))
        row["object_id"] = box_ids[triplet.object]
        return row

    def _give_ids(self, image_id: str, table: str, rows: list[dict], keys: list[str]) -> None:
        """A row keeps its id, unless it comes back from the history and another row has taken that id since."""
        fresh_ids = self._fresh_ids[table]
        remembered = (self._ids_of_new_labels.get((image_id, table, key)) for key in keys)
        wanted = [given if row["id"] is None else row["id"] for row, given in zip(rows, remembered)]
        own = self._own_ids[image_id, table]  # Deleted ones too, so that an undo needs no search of the whole file.
        own.update(plain_id(row.get("id")) for row in self._images[image_id].rows(table))
        taken = set()
        if any(row_id is not None and plain_id(row_id) not in own for row_id in wanted):
            taken = {plain_id(row.get("id")) for image in self._images.values() for row in image.rows(table)} - own
        for row_id in wanted:
            fresh_ids.avoid(row_id)
        for row, key, row_id in zip(rows, keys, wanted):
            if row_id is None or plain_id(row_id) in taken:
                row_id = self._ids_of_new_labels[image_id, table, key] = fresh_ids.take()
            row["id"] = row_id
            taken.add(plain_id(row_id))


def relative_path(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(path, folder)).as_posix()


def _by_image(rows: list[dict]) -> dict[str, list[dict]]:
    groups = defaultdict(list)
    for row in rows:
        groups[plain_id(row["image_id"])].append(row)
    return groups


def _make_upright(image_row: dict, box_rows: list[dict], scene: Scene) -> None:
    """Writes into the rows what the reader worked out, so that old and new boxes are in the same coordinates."""
    image_row.update(width=scene.width, height=scene.height)
    for row, corners in zip(box_rows, scene.boxes.tolist(), strict=True):
        if scene.turned or not _is_plain(row.get("bbox")):
            row["bbox"] = _bbox(corners)
        if scene.turned and row.get("segmentation"):
            row["segmentation_before_rotation"] = row.pop("segmentation")


def _is_plain(bbox: Any) -> bool:
    """Not a polygon without a box, numbers in quotes, or a box drawn from another corner."""
    is_numbers = isinstance(bbox, list) and len(bbox) == 4 and set(map(type, bbox)) <= {int, float}
    return is_numbers and bbox[2] >= 0 and bbox[3] >= 0


def _corners(row: dict) -> tuple[float, ...]:
    x, y, width, height = row["bbox"]
    return tuple(round(value, DECIMALS) for value in (x, y, x + width, y + height))


def _bbox(corners: Sequence[float]) -> list[float]:
    x1, y1, x2, y2 = corners
    return [round(value, DECIMALS) for value in (x1, y1, x2 - x1, y2 - y1)]

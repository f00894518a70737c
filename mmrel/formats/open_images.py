"""Open Images' visual relationship csv files (Kuznetsova et al. 2020)."""

import csv
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Annotations
from mmrel.formats.disk import subfolders
from mmrel.formats.image_search import ImageFolders, place_images, split_folders
from mmrel.formats.layout import Layout, one_per_split
from mmrel.formats.reading import SceneOfRows, blaming, files_named, split_in

_CORNERS = ("XMin", "YMin", "XMax", "YMax")
_COLUMNS = ("ImageID", "RelationLabel", *(name + end for name in ("LabelName", *_CORNERS) for end in "12"))
_NAME_FILES = ("*class*description*.csv", "*classes-vrd.csv")  # The second is the 2019 challenge's.


def open_images_layout(root: Path) -> Layout:
    files = one_per_split((split_in(file.stem), file) for file in files_named(root, "*-vrd.csv"))
    return Layout({split: partial(read_open_images, file, split) for split, file in files.items()}, exact_sizes=False)


def _rows(path: Path) -> Iterator[list[str]]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield from ([cell.strip() for cell in row] for row in csv.reader(file))
    except (UnicodeDecodeError, csv.Error) as error:
        raise MMRelError(f"{path}: cannot be read as csv in UTF-8 ({error}).") from error


def read_open_images(path: Path, split: str) -> Annotations:
    """Coordinates are fractions of the image, so only the images that are on disk can be read."""
    name_files = [file for pattern in _NAME_FILES for file in files_named(path.parent, pattern)]
    names = {row[0]: row[1] for file in reversed(name_files) for row in _rows(file) if row[1:]}
    if not names:
        raise MMRelError(
            f"{path}: needs class-descriptions-boxable.csv or challenge-2019-classes-vrd.csv beside it, for the "
            "classes' names."
        )
    classes: dict[str, int] = {}
    predicates: dict[str, int] = {}
    images: dict[str, SceneOfRows] = defaultdict(SceneOfRows)
    rows, number = _rows(path), 1
    known = {name.lower(): name for name in _COLUMNS} | dict(relationshiplabel="RelationLabel")  # Releases differ.
    heading = [known.get(name.lower()) for name in next(rows, [])]
    if lacking := [name for name in _COLUMNS if name not in heading]:
        raise MMRelError(f"{path}: its first line must name the columns, with commas between, and lacks {lacking[0]}.")

    def box(row: dict, end: str) -> int:
        if (name := names.get(row[f"LabelName{end}"])) is None:
            raise ValueError(f"no class description names {row[f'LabelName{end}']}")
        corners = [row[corner + end] for corner in _CORNERS]
        if not all(0 <= float(corner) <= 1 for corner in corners):
            raise ValueError("its coordinates are not fractions of the image")
        return images[row["ImageID"]].box(classes.setdefault(name, len(classes)), corners)

    with blaming(path, lambda: f"line {number}"):
        for number, cells in enumerate(rows, 2):  # noqa: B007
            if any(cells):
                subject = box(row := dict(zip(heading, cells)), "1")
                if not (predicate := row["RelationLabel"].lower()):
                    raise ValueError("its relation is empty")
                if predicate != "is":  # "is" gives an attribute, and no second object.
                    kind = predicates.setdefault(predicate, len(predicates))
                    images[row["ImageID"]].relations.append((subject, kind, box(row, "2")))

    scenes = [found.scene(f"{image_id}.jpg", (0, 0)) for image_id, found in images.items()]
    result = Annotations(str(path), scenes, list(classes), list(predicates), in_fractions=True)
    shared = [*subfolders(path.parent, "images"), path.parent]
    place_images(result, ImageFolders(shared, own=split_folders(path.parent, split)))
    result.scenes = [scene for scene in scenes if scene.path and scene.path.is_file()]
    if not result.scenes and split == "train":
        raise MMRelError(f"{path}: none of its images is in images/ or in a folder named after the {split} split.")
    if absent := len(scenes) - len(result.scenes):
        result.problems.append(f"{path}: {absent} images are not on disk, and were left out")
    return result

"""Visual Genome's relationships.json (Krishna et al. 2017), and its subset VG150 in VG-SGG.h5 (Xu et al. 2017)."""

import sys
import unicodedata
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.image_search import ImageFolders, place_images
from mmrel.formats.layout import Layout, one_per_split
from mmrel.formats.reading import SceneOfRows, blaming, files_named, read_json

_LEFT_OUT = (1592, 1722, 4616, 4617)  # Damaged images, which have no row in the h5 file.
_SCALE = 1024  # The length that the h5 file gives every image's longer side.
_NUM_VAL = 5000
_TRAIN, _TEST = 0, 2


def visual_genome_layout(root: Path) -> Layout:
    if tables := files_named(root, "VG-SGG*.h5"):
        usual = [table for table in tables if table.name == "VG-SGG.h5"]
        table = one_per_split(("train", table) for table in usual or tables)["train"]
        readers: dict = {split: partial(read_vg150, table, split) for split in ("train", "val", "test")}
        guesses = [f"{other}: is not read, since {table.name} is there" for other in tables if other != table]
        return Layout(readers, guesses=guesses, exact_sizes=False)
    files = [file for file in files_named(root, "relationships.json") if file.with_name("image_data.json").is_file()]
    return Layout({"train": partial(read_relationships, files[0])}, exact_sizes=False) if files else Layout()


def _sizes(beside: Path) -> dict[int, tuple[int, int]]:
    """By image id, in the file's order."""
    path, sizes = beside.with_name("image_data.json"), {}
    with blaming(path, lambda: place):
        place = "the file"
        for record, row in enumerate(read_json(path), 1):
            place = f"record {record}"
            sizes[int(row["image_id"])] = int(row["width"]), int(row["height"])
    return sizes


def _with_images(annotations: Annotations, beside: Path) -> Annotations:
    place_images(annotations, ImageFolders([beside.with_name(name) for name in ("VG_100K", "VG_100K_2", "images")]))
    return annotations


def _compact(row: dict) -> Any:
    """An object as a tuple, while the file is parsed. As dicts, Visual Genome's millions would take gigabytes."""
    if not {"x", "y", "w", "h"} <= row.keys():
        return {key: row[key] for key in row.keys() & {"image_id", "relationships", "subject", "predicate", "object"}}
    return sys.intern(_tidy(row.get("name") or (row.get("names") or [""])[0])), row["x"], row["y"], row["w"], row["h"]


def _tidy(name: Any) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(name or "")).lower().split())


def read_relationships(path: Path) -> Annotations:
    """Names are free text, so they are put in lower case. Rows that lack one are dropped."""
    sizes, scenes, unnamed, place = _sizes(path), [], 0, "the file"
    classes: dict[str, int] = {}
    predicates: dict[str, int] = {}
    with blaming(path, lambda: place):
        for record, image in enumerate(read_json(path, _compact), 1):
            place = f"record {record}"
            number, found = int(image["image_id"]), SceneOfRows()
            place = f"image {number}"
            if number not in sizes:
                raise ValueError("image_data.json does not list it")
            for row in image["relationships"]:
                ends, predicate = (row["subject"], row["object"]), _tidy(row["predicate"])
                if not all(isinstance(end, tuple) for end in ends):
                    raise ValueError("a subject or object lacks x, y, w or h")
                if not (predicate and ends[0][0] and ends[1][0]):
                    unnamed += 1
                    continue
                subject, target = (
                    found.box(classes.setdefault(name, len(classes)), (x, y, float(x) + float(w), float(y) + float(h)))
                    for name, x, y, w, h in ends
                )
                found.relations.append((subject, predicates.setdefault(predicate, len(predicates)), target))
            scenes.append(found.scene(f"{number}.jpg", sizes[number]))
    problems = [f"{path}: {unnamed} relations without a name were dropped"] * bool(unnamed)
    return _with_images(Annotations(str(path), scenes, list(classes), list(predicates), problems), path)


def read_vg150(path: Path, split: str) -> Annotations:
    """The images that have relations, as the usual benchmark takes them. The first 5,000 for training are `val`."""
    import h5py  # Slow to import, and needed for nothing else.

    dictionaries = path.with_name(path.name.replace("VG-SGG", "VG-SGG-dicts")).with_suffix(".json")
    with blaming(dictionaries, lambda: "the file"):
        indices = read_json(dictionaries)
        classes, predicates = (
            sorted(indices[key], key=indices[key].get) for key in ("label_to_idx", "predicate_to_idx")
        )
    images = [(number, size) for number, size in _sizes(path).items() if number not in _LEFT_OUT]
    names = "split", "img_to_first_box", "img_to_last_box", "img_to_first_rel", "img_to_last_rel"
    try:
        with h5py.File(path) as file:
            parts, first_box, last_box, first_row, last_row = (file[name][:] for name in names)
            boxes, labels, ends, kinds = (
                file[n][:] for n in (f"boxes_{_SCALE}", "labels", "relationships", "predicates")
            )
    except (OSError, KeyError) as error:
        raise MMRelError(f"{path}: cannot be read as VG-SGG.h5 ({error}).") from error
    if len(images) != len(parts):
        raise MMRelError(f"{path}: has {len(parts)} images, but image_data.json has {len(images)} besides {_LEFT_OUT}.")

    chosen = np.flatnonzero((parts == (_TEST if split == "test" else _TRAIN)) & (first_box >= 0) & (first_row >= 0))
    scenes = []
    for i in dict(train=chosen[_NUM_VAL:], val=chosen[:_NUM_VAL], test=chosen)[split]:
        (number, size), own, rows = (
            images[i],
            slice(first_box[i], last_box[i] + 1),
            slice(first_row[i], last_row[i] + 1),
        )
        centres, halves = boxes[own, :2], boxes[own, 2:] / 2
        corners = np.hstack([centres - halves, centres + halves]) * max(size) / _SCALE
        subjects, objects = (ends[rows] - first_box[i]).T
        relations = np.stack([subjects, kinds[rows, 0] - 1, objects], axis=1)
        if relations.min() < 0 or relations[:, [0, 2]].max() >= len(corners):
            raise MMRelError(f"{path}: a relation of image {number} points outside the image's boxes.")
        scenes.append(Scene.of(f"{number}.jpg", size, corners, labels[own, 0] - 1, relations))
    return _with_images(Annotations(str(path), scenes, classes, predicates), path)

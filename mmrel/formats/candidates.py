"""A detector's boxes before NMS, as a COCO results file that refers to a data set's images and classes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path, PureWindowsPath

import numpy as np

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Scene
from mmrel.formats.folder import DataFolder
from mmrel.formats.reading import blaming, finite, plain_id, read_json, split_in

Place = tuple[str, int]  # A split, and an image in it.


def read_candidates(files: Sequence[str | Path], folder: DataFolder) -> dict[str, list[Scene]]:
    """For each split that the files speak of, every image's candidates, with labels as `folder.classes` has them."""
    paths = tuple(Path(file).expanduser().absolute() for file in files)
    return _read(paths, folder, tuple(path.is_file() and path.stat().st_mtime_ns for path in paths))


@lru_cache(maxsize=1)
def _read(paths: tuple[Path, ...], folder: DataFolder, state_of_files: tuple) -> dict[str, list[Scene]]:
    found: dict[Place, list[tuple]] = defaultdict(list)
    for path in paths:
        for place, boxes in _read_file(path, folder).items():
            if place in found:
                raise MMRelError(f"{path}: has {folder.split(place[0]).scenes[place[1]].name}, as another file does.")
            found[place] = boxes

    def scene(place: Place, truth: Scene) -> Scene:
        table = np.array(found.get(place, ())).reshape(-1, 6)
        own = Scene.of(truth.name, (truth.width, truth.height), table[:, :4], table[:, 4], scores=table[:, 5])
        return replace(own, boxes=own.boxes.clip(0, [truth.width, truth.height] * 2))

    splits = [split for split in folder.splits if any(place[0] == split for place in found)]
    return {split: [scene((split, i), s) for i, s in enumerate(folder.split(split).scenes)] for split in splits}


def _read_file(path: Path, folder: DataFolder) -> dict[Place, list[tuple]]:
    rows = read_json(path)
    if not (isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows)):
        raise MMRelError(f"{path}: not a COCO results file, a list of rows with image_id, category_id, bbox and score.")
    splits = [split for split in folder.splits if split == split_in(path.stem)] or folder.splits
    splits = [split for split in splits if split != "trainval" or "train" not in splits]
    by_name = {name: i for i, name in enumerate(folder.classes)}
    labels = {s: by_name | {k: by_name[name] for k, name in folder.split(s).class_ids.items()} for s in splits}

    found, number = defaultdict(list), 0
    with blaming(path, lambda: f"row {number}"):
        locate = _locator(rows, folder, splits)
        for number, row in enumerate(rows, 1):  # noqa: B007
            place, category = locate(row), plain_id(row["category_id"])
            (x, y, width, height), score = map(finite, row["bbox"]), finite(row["score"])
            if category not in labels[place[0]]:
                raise ValueError(f"category_id {category} is neither the id nor the name of one of the data's classes")
            if not 0 <= score <= 1 or min(width, height) < 0:
                raise ValueError("a score lies between 0 and 1, and a bbox is [x, y, width, height]")
            found[place].append((x, y, x + width, y + height, labels[place[0]][category], score))
    return found


def _stem_key(stem: str) -> str:
    """YOLO's exporters write the stem 000012 as the number 12."""
    return stem.lstrip("0") if stem.isdigit() else stem


def _locator(rows: list[dict], folder: DataFolder, splits: list[str]) -> Callable[[dict], Place]:
    """Images are known by `file_name` if the rows have one, else by their id, else by their file's stem."""
    by_id, by_path, by_name, by_stem = (defaultdict(list) for _ in range(4))  # type: ignore[var-annotated]
    for split in splits:
        for i, scene in enumerate(folder.split(split).scenes):
            file = PureWindowsPath(scene.name)
            for table, key in (
                (by_id, scene.image_id),
                *((by_path, path) for path in {file, PureWindowsPath(scene.path or file)}),
                (by_name, file.name),
                (by_stem, _stem_key(file.stem)),
            ):
                table[key].append((split, i))
    ids = {plain_id(row.get("image_id")) for row in rows}
    uses_ids = len(ids & by_id.keys()) >= sum(_stem_key(key) in by_stem for key in ids)

    @cache
    def place(name: str | None, key: str) -> Place:
        if name:
            places = by_path.get(PureWindowsPath(name)) or by_name.get(PureWindowsPath(name).name, [])
        else:
            places = by_id.get(key, []) if uses_ids else by_stem.get(_stem_key(key), [])
        if not places:
            raise ValueError(f"{folder.root} has no image {name or key} in {', '.join(splits)}")
        if len(places) > 1:
            raise ValueError(
                f"image {name or key} could be one in {places[0][0]} or one in {places[1][0]}. Give each split a file "
                "of its own, with train or val in its name"
            )
        return places[0]

    return lambda row: place(row["file_name"], "") if row.get("file_name") else place(None, plain_id(row["image_id"]))

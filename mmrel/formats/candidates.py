"""A detector's boxes before NMS, as a COCO results file that refers to a data set's images and classes."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path, PureWindowsPath

import numpy as np

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Scene
from mmrel.formats.folder import DataFolder
from mmrel.formats.matching import match_names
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
    found, number = defaultdict(list), 0
    with blaming(path, lambda: f"row {number}"):
        locate = _locator(rows, folder, splits)
        places = []
        for number, row in enumerate(rows, 1):  # noqa: B007
            places.append(locate(row))
        categories = [row.get("category_id") for row in rows]
        labels = {split: _labels(categories, folder, split) for split in {split for split, _ in places}}

        for number, (row, place) in enumerate(zip(rows, places), 1):  # noqa: B007
            category = row["category_id"]
            (x, y, width, height), score = map(finite, row["bbox"]), finite(row["score"])
            if (label := labels[place[0]].get(category)) is None:
                raise ValueError(f"category_id {category} is neither the id nor the name of one of the data's classes")
            if not 0 <= score <= 1 or min(width, height) < 0:
                raise ValueError("a score lies between 0 and 1, and a bbox is [x, y, width, height]")
            found[place].append((x, y, x + width, y + height, label, score))
    return found


def _labels(categories: Iterable[object], folder: DataFolder, split: str) -> dict[object, int]:
    """The label of each `category_id` that means one.

    A class may be called "2" while another has the id 2. So text is a name, and a number is an id, unless only the
    other reading explains all of the file's texts, or all of its numbers.
    """
    by_name = {name: label for label, name in enumerate(folder.classes)}
    by_id = {key: by_name[name] for key, name in folder.split(split).class_ids.items()}
    readings_agree = all(by_name.get(key, label) == label for key, label in by_id.items())
    values = {value for value in categories if isinstance(value, str | int | float)}
    texts = {value for value in values if isinstance(value, str)}

    labels: dict[object, int] = {}
    for group, usual, other in ((texts, by_name, by_id), (values - texts, by_id, by_name)):
        keys = set(map(plain_id, group))
        if readings_agree:
            table = usual | other
        else:
            table = other if keys <= other.keys() and not keys <= usual.keys() else usual
        labels.update({value: table[plain_id(value)] for value in group if plain_id(value) in table})
    return labels


def _stem_key(stem: str) -> str:
    """YOLO's exporters write the stem 000012 as the number 12."""
    return stem.lstrip("0") if stem.isdigit() else stem


def _locator(rows: list[dict], folder: DataFolder, splits: list[str]) -> Callable[[dict], Place]:
    """Images are known by `file_name` if the rows have one, else by their id, else by their file's stem."""
    places = [(split, i) for split in splits for i in range(len(folder.split(split).scenes))]
    scenes = [scene for split in splits for scene in folder.split(split).scenes]
    by_id, by_stem = defaultdict(list), defaultdict(list)
    for place, scene in zip(places, scenes):
        by_id[scene.image_id].append(place)
        by_stem[_stem_key(PureWindowsPath(scene.name).stem)].append(place)
    ids = {plain_id(row.get("image_id")) for row in rows}
    uses_ids = len(ids & by_id.keys()) >= sum(_stem_key(key) in by_stem for key in ids)

    names = list(dict.fromkeys(str(row["file_name"]) for row in rows if row.get("file_name")))
    matches = match_names(names, [scene.name for scene in scenes], [scene.path for scene in scenes]) if names else []
    by_name = dict(zip(names, matches))
    guessed = [(name, match.index) for name, match in by_name.items() if match.is_guess and match.index is not None]
    if guessed:
        name, index = guessed[0]
        warnings.warn(
            f"{len(guessed)} file names of the candidates are not the data's. For one, {name} is taken to be "
            f"{scenes[index].path}.",
            stacklevel=1,
        )

    def only(options: Sequence[Place], image: str) -> Place:
        if not options:
            raise ValueError(f"{folder.root} has no image {image} in {', '.join(splits)}")
        if len(options) == 1:
            return options[0]
        if (first := options[0][0]) == (last := options[-1][0]):
            raise ValueError(f"image {image} could be several in {first}. Give each row a file_name with its folder")
        raise ValueError(
            f"image {image} could be one in {first} or one in {last}. Give each split a file of its own, with train "
            "or val in its name"
        )

    @cache
    def named(name: str) -> Place:
        match = by_name[name]
        if match.index is not None:
            return places[match.index]
        if len(match.contested) == 1:
            raise ValueError(f"another row's file_name fits {scenes[match.contested[0]].name} as well as {name} does")
        return only([places[index] for index in match.contested], name)

    @cache
    def numbered(key: str) -> Place:
        return only(by_id.get(key, []) if uses_ids else by_stem.get(_stem_key(key), []), key)

    return lambda row: named(str(row["file_name"])) if row.get("file_name") else numbered(plain_id(row["image_id"]))

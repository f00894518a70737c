"""YOLO folders: a text file for each image, with one object a line in fractions of the image."""

from functools import partial
from pathlib import Path, PureWindowsPath

import numpy as np

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.images import IMAGE_SUFFIXES, read_header
from mmrel.formats.reading import ROW_ERRORS, SPLITS, Readers, blame, finite, index_into, read_text, split_in

_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "labels/classes.txt", "labels/*/classes.txt")
_SLACK = 1.5  # Past this, a number is no fraction of the image.


def yolo_splits(root: Path) -> Readers:
    """Ultralytics' data.yaml with the splits it names; else a list of names, and splits by the folders' names."""
    files = [root] if root.is_file() else sorted(root.glob("[!.]*"))
    described = [(file, _settings(file)) for file in files if file.suffix.lower() in (".yaml", ".yml")]
    if len(described := [(file, settings) for file, settings in described if "names" in settings]) > 1:
        raise MMRelError(f"{root}: both {described[0][0].name} and {described[1][0].name} describe it. Name one.")
    if described:
        file, settings = described[0]
        classes = _classes(file, settings["names"])
        places = {SPLITS[key]: _places(file, settings, key) for key in SPLITS if settings.get(key)}
        if not any(places.values()):
            raise MMRelError(f"{file}: names no images that exist. Add `train: FOLDER`.")
    elif file := next((found for pattern in _NAME_FILES for found in sorted(root.glob(pattern))), None):  # type: ignore[assignment]
        classes, settings = _classes(file, read_text(file).strip().splitlines()), {}
        folders = [folder for pattern in ("images/*", "*") for folder in sorted(root.glob(pattern)) if folder.is_dir()]
        named = [(split_in(folder.name), folder) for folder in folders]
        places = {split: [folder] for split, folder in reversed(named) if split} or {"train": [root]}
    else:
        return {}
    has_points = "kpt_shape" in settings
    return {split: partial(read_yolo, some, classes, has_points) for split, some in places.items() if some}


def _settings(file: Path) -> dict:
    import yaml  # Slow to import, and needed for nothing else.

    try:  # As text throughout, or the classes "no" and "on" would be booleans.
        settings = yaml.load(file.read_bytes(), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise MMRelError(f"{file}: cannot be read as YAML ({' '.join(str(error).split())}).") from error
    return settings if isinstance(settings, dict) else {}


def _classes(file: Path, names: object) -> list[str]:
    names = [names.get(str(i)) for i in range(len(names))] if isinstance(names, dict) else names
    if not (isinstance(names, list) and names and all(isinstance(name, str) and name.strip() for name in names)):
        raise MMRelError(f"{file}: must give a name to each class, from 0 up and without gaps.")
    return [name.strip() for name in names]


def _find(folder: Path, stated: str) -> Path | None:
    """Paths are from the machine that wrote them, and Roboflow's start with a stray "../". The longest ending wins."""
    parts = [part for part in PureWindowsPath(stated).parts if part != ".."]
    options = [*(folder.joinpath(*parts[start:]) for start in range(len(parts))), folder / stated]
    return next((path for path in options if path.exists()), None)


def _places(file: Path, settings: dict, key: str) -> list[Path]:
    entries, base = settings[key] if isinstance(settings[key], list) else [settings[key]], settings.get("path") or "."
    if not all(isinstance(entry, str) for entry in (*entries, base)):
        raise MMRelError(f"{file}: `{key}` and `path` must be paths.")
    places = [_find(file.parent, entry) or _find(file.parent, f"{base}/{entry}") for entry in entries]
    if None in places and (key == "train" or any(places)):  # Exports name a val and a test split that they lack.
        raise MMRelError(f"{file}: `{key}` names {entries[places.index(None)]}, which does not exist.")
    return [place for place in places if place]


def _images(place: Path) -> list[Path]:
    if place.is_dir():
        return [path for path in sorted(place.rglob("[!.]*")) if path.suffix.lower() in IMAGE_SUFFIXES]
    lines = filter(None, map(str.strip, read_text(place).splitlines()))
    return [_find(place.parent, line) or place.parent / line for line in lines]


def _label_file(image: Path) -> Path | None:
    """In `labels` where the image is in `images`, or beside it."""
    head, found, tail = image.as_posix().rpartition("/images/")
    options = [Path(head, "labels", tail)] * bool(found) + [image, image.parent / "labels" / image.name]
    return next((file for file in (path.with_suffix(".txt") for path in options) if file.is_file()), None)


def read_yolo(places: list[Path], names: list[str], has_points: bool) -> Annotations:
    """An image without a text file has no objects. A polygon gives the box around it."""
    result, labelled = Annotations(str(places[0]), [], list(dict.fromkeys(names))), False
    result.class_ids = {str(i): name for i, name in enumerate(names)}
    to_label = [result.classes.index(name) for name in names]
    for place, image in ((one, image) for one in places for image in _images(one)):
        boxes, labels, file = [], [], _label_file(image)
        try:
            size, lines = read_header(image).size, read_text(file).splitlines() if file else []
        except MMRelError as error:
            result.errors.append(str(error))
            continue
        for number, cells in ((n, line.split()) for n, line in enumerate(lines, 1) if line.strip()):
            try:
                label = to_label[index_into(names, cells[0], "class")]
                boxes.append(_box([finite(cell) for cell in cells[1 : 5 if has_points else None]]) * [*size, *size])
                labels.append(label)
            except ROW_ERRORS as error:
                result.errors.append(blame(file or image, f"line {number}", error))
        name = image.relative_to(place).as_posix() if image.is_relative_to(place) else image.name
        result.scenes.append(scene := Scene.of(name, size, boxes, labels))
        scene.path, labelled = image, labelled or file is not None
    if result.scenes and not labelled:
        result.errors.append(f"{places[0]}: no image has a .txt file, beside it or in the matching labels folder.")
    return result


def _box(values: list[float]) -> np.ndarray:
    if any(abs(value) > _SLACK for value in values):
        raise ValueError("its coordinates are not fractions of the image")
    if len(values) in (4, 5):  # The fifth is a confidence.
        x, y, width, height = values[:4]
        return np.array([x - width / 2, y - height / 2, x + width / 2, y + height / 2])
    if len(values) < 6 or len(values) % 2:
        raise ValueError("it is neither `class x y width height` nor a class and a polygon's corners")
    points = np.reshape(values, (-1, 2))
    return np.concatenate([points.min(0), points.max(0)])

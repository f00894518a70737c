"""Pascal VOC: one xml file an image."""

import math
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

import numpy as np

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.images import IMAGE_SUFFIXES

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read_voc(files: Sequence[Path], image_dirs: Sequence[Path], source: str) -> Annotations:
    """Read xml files. Classes are sorted by name, and `difficult` objects count as crowd regions.

    Corners are taken as they stand, as labelling tools write them. The 2012 challenge's count from 1, which puts
    its boxes one pixel to the right and down.
    """
    images = {
        path.stem: path
        for folder in reversed(image_dirs)
        for path in sorted(folder.glob("*"))
        if path.suffix.lower() in IMAGE_SUFFIXES
    }
    scenes, names, errors = [], [], []
    for file in files:
        try:
            scene, scene_names = _read_file(file, images)
        except MMRelError as error:
            errors.append(str(error))
            continue
        scenes.append(scene)
        names.append(scene_names)
    classes = {name: i for i, name in enumerate(sorted({name for some in names for name in some}))}
    for scene, some in zip(scenes, names):
        scene.labels = np.array([classes[name] for name in some], dtype=np.int64)
    return Annotations(source, scenes, list(classes), errors=errors)


def _read_file(file: Path, images: dict[str, Path]) -> tuple[Scene, list[str]]:
    try:
        root = ElementTree.parse(file).getroot()
    except (OSError, ValueError, LookupError, ElementTree.ParseError) as error:
        raise MMRelError(f"{file}: cannot be read as XML ({error}).") from error
    if root.tag.rpartition("}")[2] != "annotation":
        raise MMRelError(f"{file}: not a Pascal VOC file, which starts with <annotation>.")
    # Files are often renamed after labelling, so the xml's own name counts before the one inside it.
    stated = PureWindowsPath(_text(root, "filename") or f"{file.stem}.jpg")
    path = images.get(file.stem) or images.get(stated.stem) or file.with_name(stated.name)

    boxes, names, difficult = [], [], []
    for number, element in enumerate(root.findall("{*}object"), 1):
        place = f"{file}: object {number}"
        if not _text(element, "name"):
            raise MMRelError(f"{place} has no <name>. Add it, or remove the object.")
        names.append(_text(element, "name"))
        x1, y1, x2, y2 = (_number(element, f"bndbox/{corner}", place) for corner in _CORNERS)
        boxes.append([min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)])
        difficult.append(_text(element, "difficult").lower() in ("1", "true"))
    width, height = (int(_number(root, f"size/{side}", f"{file}: the image", "0")) for side in ("width", "height"))
    scene = Scene.of(path.name, (width, height), boxes, [0] * len(names), crowd=difficult)
    scene.path = path
    return scene, names


def _text(element: ElementTree.Element, tags: str) -> str:
    return (element.findtext("/".join(f"{{*}}{tag}" for tag in tags.split("/"))) or "").strip()


def _number(element: ElementTree.Element, tags: str, place: str, default: str = "") -> float:
    text = _text(element, tags) or default
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise MMRelError(f"{place} has {text!r} in <{tags}>, where a number such as 12.5 belongs.")
    return number

"""YOLO folders: a text file for each image, with one object a line in fractions of the image."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.disk import Listings, files_in, is_image, tidied, walk
from mmrel.formats.image_search import ImageFolders, place_images
from mmrel.formats.reading import ROW_ERRORS, blame, finite, index_into, read_text
from mmrel.formats.yolo_classes import CLASS_FILES, ClassList, ClassLists

_SLACK = 1.5  # Past this, a number is no fraction of the image.


def images_in(folder: Path) -> Iterator[Path]:
    """At any depth."""
    for below, names in walk(folder):
        yield from (below / name for name in names if is_image(name))


def listed_images(listing: Path, starts: Sequence[Path]) -> Annotations:
    """A scene without boxes for each line. Lines start from the list's folder, or from one of `starts`."""
    lines = dict.fromkeys(filter(None, map(str.strip, read_text(listing).splitlines())))
    annotations = Annotations(str(listing), [Scene.of(line, (0, 0), [], []) for line in lines], [])
    place_images(annotations, ImageFolders([listing.parent, *starts]))
    return annotations


class LabelFiles:
    """An image's text file is in `labels` where the image is in `images`, or beside it."""

    def __init__(self) -> None:
        self._listings = Listings()
        self._folders: dict[str, list[str]] = {}

    def of(self, image: Path) -> Path | None:
        folder, name = os.path.split(image)
        if folder not in self._folders:
            self._folders[folder] = self._label_folders(image.parent)
        wanted = os.path.splitext(name)[0] + ".txt"
        found = (self._listings.follow(labels, [wanted]) for labels in self._folders[folder])
        return next((Path(file) for file in found if file), None)

    def _label_folders(self, folder: Path) -> list[str]:
        options = [str(folder), self._listings.follow(str(folder), ["labels"])]
        if images := next((one for one in (folder, *folder.parents) if one.name.lower() == "images"), None):
            options.insert(0, self._listings.follow(str(images.parent), ["labels", *folder.relative_to(images).parts]))
        return [option for option in options if option]


def read_yolo(places: list[Path], starts: list[Path], lists: ClassLists, has_points: bool, split: str) -> Annotations:
    """An image without a text file has no objects. A polygon gives the box around it.

    Args:
        places: folders of images, and text files that list images.
        starts: as `listed_images` takes them.
    """
    result = _images_of(places, starts)
    labels, scenes_by_file = LabelFiles(), defaultdict(list)
    for scene in result.scenes:
        if scene.path and (file := labels.of(scene.path)):
            scenes_by_file[file].append(scene)
    if result.scenes and not scenes_by_file and split == "train":
        result.errors.append(f"{places[0]}: no image has a .txt file, beside it or in the matching labels folder.")

    reader = _LabelReader(result, lists, has_points)
    for file, scenes in scenes_by_file.items():
        if owner := _owner(file, scenes, result):
            reader.read(file, owner)
    reader.finish()
    if all(place.is_dir() for place in places):  # A list may choose some of a folder's images.
        result.problems += _unused_label_files(list(scenes_by_file))
    return result


def _images_of(places: list[Path], starts: list[Path]) -> Annotations:
    """Each image once, named by its path below the folder that holds them all."""
    result, by_path = Annotations(str(places[0]), [], [], in_fractions=True), {}
    folders = [place for place in places if place.is_dir()]
    for place in places:
        if place.is_dir():
            for image in sorted(images_in(place)):
                by_path[image] = Scene.of(image.name, (0, 0), [], [])
        else:
            listed = listed_images(place, starts)
            result.errors += listed.errors
            result.guesses += listed.guesses
            by_path |= {tidied(str(scene.path)): scene for scene in listed.scenes}
    if by_path:
        common = os.path.commonpath([*folders, *{os.path.dirname(path) for path in by_path}])
        for path, scene in by_path.items():
            scene.path, scene.name = path, str(path)[len(common) :].lstrip(os.sep).replace(os.sep, "/")
    result.scenes = list(by_path.values())
    return result


def _owner(file: Path, scenes: list[Scene], result: Annotations) -> Scene | None:
    """The image that a label file is for, among those that lead to it."""
    same_stem = [scene for scene in scenes if scene.path and scene.path.stem == file.stem]
    first, *others = same_stem or scenes
    if others:
        result.errors.append(f"{file}: could be for {first.path} or for {others[0].path}. Rename one, or move it away.")
        return None
    if not same_stem:
        result.guesses.append(f"{file}: is taken to be for {first.path}")
    return first


def _unused_label_files(used: list[Path]) -> Iterator[str]:
    known = set(used)
    for folder in dict.fromkeys(file.parent for file in used):
        # Beside the images there may be lists and notes too.
        files = [
            file for file in files_in(folder, ".txt") if file not in known and file.name.lower() not in CLASS_FILES
        ]
        if unused := [file for file in files if _starts_with_number(file)]:
            yield f"{folder}: {len(unused)} label files have no image (first: {unused[0].name})"


def _starts_with_number(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(20).partition(b" ")[0].isdigit()


class _LabelReader:
    """Fills a split's scenes and classes from label files."""

    def __init__(self, result: Annotations, lists: ClassLists, has_points: bool) -> None:
        self.result, self.lists, self.has_points = result, lists, has_points
        self.used: dict[Path, ClassList] = {}  # By folder of label files.
        self.labels: dict[str, int] = {}

    def read(self, file: Path, scene: Scene) -> None:
        names = self._names(file.parent, scene)
        try:
            lines = read_text(file).splitlines()
        except MMRelError as error:
            self.result.errors.append(str(error))
            return
        boxes, labels = [], []
        for number, cells in ((n, line.split()) for n, line in enumerate(lines, 1) if line.strip()):
            try:
                name = names[index_into(names, cells[0], "class")]
                boxes.append(_box([finite(cell) for cell in cells[1 : 5 if self.has_points else None]]))
                labels.append(self.labels[name])
            except ROW_ERRORS as error:
                self.result.errors.append(blame(file, f"line {number}", error))
        read = Scene.of(scene.name, (0, 0), boxes, labels)
        scene.boxes, scene.labels, scene.crowd, scene.scores = read.boxes, read.labels, read.crowd, read.scores

    def finish(self) -> None:
        first, *others = [one.names for one in self.used.values()] or [self.lists.known[0].names]
        self.result.classes = list(self.labels or dict.fromkeys(first))
        self.result.guesses = list(dict.fromkeys(self.result.guesses))
        if all(names == first for names in others):
            self.result.class_ids = {str(number): name for number, name in enumerate(first)}

    def _names(self, folder: Path, scene: Scene) -> list[str]:
        if folder not in self.used:
            self.used[folder], guesses = self.lists.of(folder, Path(str(scene.path)).parent)
            self.result.guesses += guesses
            for name in self.used[folder].names:
                self.labels.setdefault(name, len(self.labels))
        return self.used[folder].names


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

"""A COCO file of boxes, for images that are named apart from it."""

import copy
import filecmp
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.cleaning import cleaned
from mmrel.formats.disk import tidied
from mmrel.formats.fitting import NO_SIGNS, Signs, exif_assumption, fitted_to_image, habit_of
from mmrel.formats.image_search import ImageFolders, place_images
from mmrel.formats.images import Header, read_header
from mmrel.formats.matching import loose, match_names, parts_of, shared_start, stem_of


class BoxesByImage:
    """Gives each image the boxes that training on the same file would give it.

    Args:
        exif_applied: as `Annotations` has it.

    Attributes:
        guesses: a line for each thing that it has assumed so far.
    """

    def __init__(self, scenes: Sequence[Scene], classes: Sequence[str], exif_applied: bool | None = None) -> None:
        self.classes, self.exif_applied = list(classes), exif_applied
        self.guesses: list[str] = []
        self._scenes = scenes
        self._by_name = {scene.name: scene for scene in scenes}
        self._by_stem: dict[str, list[Scene]] = defaultdict(list)
        for scene in scenes:
            self._by_stem[_stem(scene.name)].append(scene)
        self._entries: dict[Path, Scene | str] = {}  # Each image's entry, or why it has none.
        self._habits: dict[Path, Signs] = {}

    def expect(self, paths: Iterable[Path]) -> None:
        """Pair images with entries. Only when they come together can it see that two of them fit one entry."""
        photos = list(dict.fromkeys(map(tidied, paths)))
        stems = dict.fromkeys(_stem(photo.name) for photo in photos)
        scenes = [scene for stem in stems for scene in self._by_stem.get(stem, ())]
        # An entry whose stated path is one of the images is matched by that path.
        by_file: dict[str | None, str] = {os.path.realpath(photo): str(photo) for photo in photos}
        names = [by_file.get(_stated_file(scene), scene.name) for scene in scenes]
        matches = match_names(names, [str(photo) for photo in photos])

        self._entries = dict.fromkeys(photos, "has no entries for this image")
        for scene, match in zip(scenes, matches):
            for place in match.contested:
                self._entries[photos[place]] = f"has an entry {scene.name}, but it is not clear which image that means"
        for scene, match in zip(scenes, matches):
            if match.index is None:
                continue
            photo = photos[match.index]
            if other := _other_owner(scene, photo):
                self._entries[photo] = f"has no entries for this image. Its {scene.name} is {other}"
                continue
            self._entries[photo] = scene
            if match.is_guess:
                self.guesses.append(f"{photo}: is taken to be {scene.name} of the --boxes file")

    def of(self, path: Path, page: int = 1) -> Scene:
        """The boxes of an image. The entry for a further page is named as in predictions.json, as scan.tif#2."""
        if tidied(path) not in self._entries:
            self.expect([path])
        entry = self._entries[tidied(path)]
        if isinstance(entry, str):
            raise MMRelError(f"{path}: the --boxes file {entry}.")
        start = _start_of(entry.name, tidied(path))
        if page > 1:
            if f"{entry.name}#{page}" not in self._by_name:
                raise MMRelError(f"{path}: the --boxes file has no entries for page {page}.")
            entry = self._by_name[f"{entry.name}#{page}"]

        header = read_header(path, page)
        habit = self._habit(start) if header.orientation > 1 else NO_SIGNS
        if self.exif_applied is None and (assumption := exif_assumption(entry, header, habit)):
            self.guesses.append(f"{path}: is among the images that {assumption}")
        try:
            scene = fitted_to_image(entry, header, habit)
        except ValueError as error:
            raise MMRelError(f"{path}: in the --boxes file, {error}.") from error
        (scene,) = cleaned(Annotations(str(path), [scene], self.classes)).checked().scenes
        return scene.keep_boxes(~scene.crowd)

    def _habit(self, start: Path) -> Signs:
        """From all of the file's images that can be found, so that it does not depend on which are asked for."""
        if start not in self._habits:
            self._habits[start] = habit_of(self._all_images(start), self.exif_applied)
        return self._habits[start]

    def _all_images(self, start: Path) -> Iterator[tuple[Scene, Header]]:
        """Each is among the expected images, where the file says, or in the folder `start`."""
        expected = {entry.name: photo for photo, entry in self._entries.items() if isinstance(entry, Scene)}
        nearby = Annotations("", list(map(copy.copy, self._scenes)), [])
        place_images(nearby, ImageFolders([start]))
        for scene, near in zip(self._scenes, nearby.scenes):
            options = (expected.get(scene.name), scene.path, near.path)
            if path := next((path for path in options if path and path.is_file()), None):
                with suppress(MMRelError):
                    yield scene, read_header(path)


def _stem(name: str) -> str:
    *_, file_name = parts_of(name) or ("",)
    return stem_of(loose(file_name))


def _start_of(name: str, photo: Path) -> Path:
    """The folder from which the end of `name` leads to `photo`."""
    return photo.parents[shared_start(parts_of(name)[-2::-1], photo.parent.parts[:0:-1])]


def _stated_file(scene: Scene) -> str | None:
    """The file that an entry's name leads to from the --boxes file, if there is one."""
    is_stated = scene.path is not None and scene.guess is None and scene.path.is_file()
    return os.path.realpath(str(scene.path)) if is_stated else None


def _other_owner(scene: Scene, photo: Path) -> Path | None:
    """The file that an entry belongs to, if that is neither `photo` nor the original that `photo` is a copy of."""
    if not photo.is_file():
        return None
    name = scene.name.replace("\\", "/")
    if not name.startswith(("/", "..")):  # The folder above cam2/1.jpg may have the cam1/1.jpg that is meant.
        starts = photo.parents if "/" in name else [photo.parent]
        nearest = next((start / name for start in starts if os.path.isfile(start / name)), photo)
        if not nearest.samefile(photo):
            return nearest
    stated = _stated_file(scene)
    if stated is None or photo.samefile(stated) or filecmp.cmp(stated, photo, shallow=False):
        return None
    return Path(stated)

"""A folder as labelling sees it: its images, listed or not, and the native file that each split is saved in."""

import hashlib
import os
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mmrel.formats.annotations import Annotations
from mmrel.formats.coco import coco_document
from mmrel.formats.disk import is_image
from mmrel.formats.folder import DataFolder, NoDataSet
from mmrel.formats.images import read_header
from mmrel.formats.json_layout import LABELS_SUFFIX
from mmrel.formats.reading import SPLITS, read_json
from mmrel.labelling.labels import Labels
from mmrel.labelling.native_file import NativeFile, relative_path
from mmrel.visualization.result_folder import files_without_results

_MASK_FOLDERS = {"SegmentationClass", "SegmentationObject"}  # Pascal VOC's. They hold images, but no photos.


@dataclass
class Entry:
    """One image of the folder.

    Attributes:
        name: its path from the folder, or what the annotations call it if it is missing.
        image_id: in its split's file. None until it is first saved there.
        unsaved: what it starts with, if it is not in that file yet.
    """

    name: str
    path: Path
    split: str
    image_id: str | None = None
    stated_size: tuple[int, int] | None = None
    unsaved: Labels | None = None

    @property
    def size(self) -> tuple[int, int]:
        return self.stated_size or read_header(self.path).size


class DataSet:
    """Reading it writes nothing.

    Attributes:
        entries: by a key that depends only on the image's name, so that it outlasts restarts and added photos.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.files: dict[str, NativeFile] = {}
        self.entries: dict[str, Entry] = {}
        self._known_places: set[tuple[str, str]] = set()
        self._real_folders: dict[Path, str] = {}
        self._splits_in_folder: dict[Path, set[str]] = defaultdict(set)
        self._image_folders: dict[str, Counter[str]] = defaultdict(Counter)
        self._file_names: set[str] = set()
        self._stamps = self._stamps_of_usual_files()

        folder = _data_folder(root)
        self._is_bare = folder is None
        if folder is not None:
            for split in _splits_to_label(folder):
                self._read_split(folder, split)
        self.add_new_photos()

    def is_stale(self) -> bool:
        """Whether something else has written one of the files since they were read."""
        return any(_stamp(path) != stamp for path, stamp in self._stamps.items())

    def add_new_photos(self) -> None:
        for path in _photos_in(self.root):
            if self._place(path) not in self._known_places:
                split = self._split_for(path)
                self._add(Entry(relative_path(path, self.root), path, split, unsaved=self._original_labels(path)))

    def labels_of(self, entry: Entry) -> Labels:
        if entry.image_id is None:
            return entry.unsaved or Labels()
        return self.files[entry.split].labels_of(entry.image_id)

    def file_for(self, split: str) -> NativeFile:
        if split not in self.files:
            # Beside other annotations, a new train.json or val.json would hide them.
            name = "train.json" if self._is_bare and split == "train" else split + LABELS_SUFFIX
            self.files[split] = NativeFile(self.root / name, {}, Annotations(name, [], [], exif_applied=True))
        return self.files[split]

    def write(self, entry: Entry, labels: Labels) -> None:
        """After an error, what is in memory is no longer what is on disk: read the folder again."""
        file = self.file_for(entry.split)
        if entry.image_id is None:
            entry.stated_size = entry.size
            entry.image_id = file.add_image(self._file_name(entry), entry.path, entry.stated_size)
        file.set_labels(entry.image_id, labels)
        file.write()
        self._stamps[file.path] = _stamp(file.path)

    def _read_split(self, folder: DataFolder, split: str) -> None:
        native_path = folder.native_file(split)
        if native_path:
            self._stamps.setdefault(native_path, _stamp(native_path))
        annotations = folder.as_written(split, unfinished=True)
        if native_path:
            file = NativeFile(native_path, read_json(native_path), annotations)
        else:
            file = NativeFile(self.root / (split + LABELS_SUFFIX), self._native_copy(annotations), annotations)
        self.files[split] = file

        for image_id, scene in zip(file.image_ids, annotations.scenes):
            path = scene.path or self.root / scene.name
            name = relative_path(path, self.root) if path.is_file() else scene.name
            self._add(Entry(name, path, split, image_id, (scene.width, scene.height)))
            self._splits_in_folder[path.parent].add(split)
            self._file_names.add(scene.name)
            if name.endswith(scene.name):
                self._image_folders[split][name.removesuffix(scene.name)] += 1

    def _native_copy(self, annotations: Annotations) -> dict:
        document = coco_document(annotations, with_scores=False)
        for row, scene in zip(document["images"], annotations.scenes):
            if scene.path:
                row["relative_path"] = relative_path(scene.path, self.root)
        return document

    def _add(self, entry: Entry) -> None:
        key = hashlib.sha256(os.fsencode(entry.name)).hexdigest()[:16]
        while key in self.entries:  # A data set may list an image twice.
            key += "x"
        self.entries[key] = entry
        self._known_places.add(self._place(entry.path))

    def _place(self, path: Path) -> tuple[str, str]:
        """Equal for all ways to one file name."""
        if path.parent not in self._real_folders:
            self._real_folders[path.parent] = os.path.realpath(path.parent)
        return self._real_folders[path.parent], path.name

    def _split_for(self, photo: Path) -> str:
        """That of the images beside it, else that of a folder such as val or val2017, else the one for training."""
        beside = self._splits_in_folder[photo.parent]
        if len(beside) == 1:
            return next(iter(beside))
        words = (re.sub(r"\d+$", "", folder.lower()) for folder in photo.relative_to(self.root).parts[:-1])
        split = next((SPLITS[word] for word in words if word in SPLITS), "train")
        if split in ("train", "trainval"):
            return "trainval" if "trainval" in self.files else "train"
        return split

    def _file_name(self, entry: Entry) -> str:
        """From the folder that the file's other names start in, such as images/, which other tools will expect."""
        usual_folders = self._image_folders[entry.split].most_common(1)
        short_name = entry.name.removeprefix(usual_folders[0][0]) if usual_folders else entry.name
        name = entry.name if short_name in self._file_names else short_name
        self._file_names.add(name)
        return name

    def _original_labels(self, photo: Path) -> Labels | None:
        """What the annotations in another format have gained since their native copy was made."""
        annotations, number = self._original_scenes.get(self._place(photo), (None, 0))
        if annotations is None:
            return None
        return Labels.of_scene(annotations.scenes[number], annotations.classes, annotations.predicates)

    @cached_property
    def _original_scenes(self) -> dict[tuple[str, str], tuple[Annotations, int]]:
        copied = [
            split for split, file in self.files.items() if file.path.match("*" + LABELS_SUFFIX) and file.path.exists()
        ]
        originals = _data_folder(self.root, labelled=False) if copied else None
        found = {}
        for split in copied:
            if originals and split in originals.all_splits:
                annotations = originals.as_written(split, strict=False, unfinished=True)
                for number, scene in enumerate(annotations.scenes):
                    found[self._place(scene.path or self.root / scene.name)] = annotations, number
        return found

    def _stamps_of_usual_files(self) -> dict[Path, tuple | None]:
        """Also of those that are not there, which another server may be the first to write."""
        paths = (self.root / (split + ending) for split in SPLITS.values() for ending in (".json", LABELS_SUFFIX))
        return {path: _stamp(path) for path in paths}


def _data_folder(root: Path, labelled: bool = True) -> DataFolder | None:
    try:
        return DataFolder(root, labelled=labelled)
    except NoDataSet:
        return None


def _splits_to_label(folder: DataFolder) -> list[str]:
    """Beside train, trainval only repeats images, and nothing is trained on it."""
    return [split for split in folder.all_splits if split != "trainval" or "train" not in folder.all_splits]


def _stamp(path: Path) -> tuple | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def _photos_in(root: Path) -> list[Path]:
    linked_folders = [path for path in sorted(root.iterdir()) if path.is_symlink() and path.is_dir()]
    files = (path for folder in (root, *linked_folders) for path in files_without_results(folder))
    return [path for path in files if _is_photo(path.parts[len(root.parts) :])]


def _is_photo(parts: tuple[str, ...]) -> bool:
    is_skipped = any(part.startswith(".") or part in _MASK_FOLDERS for part in parts)
    return is_image(parts[-1]) and not is_skipped

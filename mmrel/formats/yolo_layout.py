"""Finds the splits of a YOLO folder: those that Ultralytics' data.yaml names, else by the folders' names."""

import os
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from mmrel.errors import MMRelError
from mmrel.formats.disk import Listings, files_in, subfolders, tidied
from mmrel.formats.layout import Layout
from mmrel.formats.matching import STATED, Claim, Closeness, parts_of, spelling_of
from mmrel.formats.reading import SPLITS, split_called, split_in
from mmrel.formats.yolo import LabelFiles, images_in, listed_images, read_yolo
from mmrel.formats.yolo_classes import ClassList, ClassLists, checked_names, class_files_in

_NOTHING = ("", "~", "null", "None")


def yolo_layout(root: Path) -> Layout:
    suffixes = (".yaml", ".yml")
    files = [root] if root.is_file() and root.suffix.lower() in suffixes else files_in(root, suffixes)
    described = [(file, settings) for file in files if "names" in (settings := _settings(file))]
    if len(described) > 1:
        raise MMRelError(f"{root}: both {described[0][0].name} and {described[1][0].name} describe it. Name one.")
    return _described_layout(*described[0]) if described else _layout_by_names(root)


def _settings(file: Path) -> dict:
    import yaml  # Slow to import, and needed for nothing else.

    try:  # As text throughout, or the classes "no" and "on" would be booleans.
        settings = yaml.load(file.read_bytes(), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise MMRelError(f"{file}: cannot be read as YAML ({' '.join(str(error).split())}).") from error
    return settings if isinstance(settings, dict) else {}


def _layout_by_names(root: Path) -> Layout:
    """For a folder with a list of names, such as classes.txt. Several folders may make one split."""
    parents = [*subfolders(root, "images"), root]
    named = [(split, folder) for parent in parents for folder in subfolders(parent) if (split := split_in(folder.name))]
    lists = _class_files(root, [folder for _, folder in named])
    if not lists:
        return Layout()

    classes, layout = ClassLists(root, lists), Layout()
    places: dict[str, list[Path]] = {}
    for split, folder in named:
        if any(images_in(folder)):
            places.setdefault(split, []).append(folder)
    for split, folders in (places or {"train": [root]}).items():
        if len(folders) > 1:  # Such a folder as test_results is no part of the test split.
            folders = [one for one in folders if any(map(LabelFiles().of, images_in(one)))] or folders
        layout.readers[split] = partial(read_yolo, folders, [root], classes, has_points=False, split=split)
        layout.note_merged(split, folders)
    for listing in (file for file in files_in(root, ".txt") if SPLITS.get(file.stem.lower()) in ("val", "test")):
        if SPLITS[listing.stem.lower()] not in layout.readers:
            layout.guesses.append(f"{listing}: is not read. To make it a split, name it in a data.yaml")
    return layout


def _class_files(root: Path, split_folders: list[Path]) -> list[Path]:
    """The lists of names in the folder, in its splits' folders, and in the `labels` of either."""
    tops = [root, *split_folders]
    labels = [folder for top in tops for folder in subfolders(top, "labels")]
    below_labels = [folder for top in subfolders(root, "labels") for folder in subfolders(top)]
    return [file for folder in (*tops, *labels, *below_labels) for file in class_files_in(folder)]


@dataclass
class _Entry:
    """A folder or list of images that data.yaml names for a split.

    Attributes:
        place: where it is, or None.
        claim: on that place. Its entry is the part of the stated path that had to be cut off.
        starts: where the lines of a list may start from.
    """

    split: str
    stated: str
    place: Path | None
    claim: Claim
    starts: list[Path]

    @cached_property
    def folders(self) -> set[Path]:
        """Those of its images."""
        if self.place is None:
            return set()
        if self.place.is_dir():
            return {self.place.resolve()}
        images = listed_images(self.place, self.starts).scenes
        return {folder.resolve() for folder in {scene.path.parent for scene in images if scene.path}}

    def overlaps(self, other: "_Entry") -> bool:
        if self.place is None or other.place is None:
            return False
        if self.place.is_file():  # Its lines are matched one by one.
            return self.place.samefile(other.place)
        own = self.place.resolve()
        is_inside = other.place.is_dir() and own.is_relative_to(other.place.resolve())
        return is_inside or any(folder.is_relative_to(own) for folder in other.folders)


def _described_layout(file: Path, settings: dict) -> Layout:
    classes = ClassLists(file.parent, stated=ClassList(file, checked_names(file, settings["names"])))
    entries, starts = _entries(file, settings)
    _withdraw_contested(entries)
    layout = Layout()
    for split in dict.fromkeys(entry.split for entry in entries):
        own = [entry for entry in entries if entry.split == split]
        places = list(dict.fromkeys(entry.place for entry in own if entry.place))
        lacking = [entry.stated for entry in own if not entry.place]
        if places and lacking:
            raise MMRelError(f"{file}: `{split}` names {lacking[0]}, which does not exist.")
        if lacking:  # Exports name all three splits, whichever they have.
            layout.absent[split] = f"{file}: `{split}` names {lacking[0]}, which does not exist, so it is no split"
            continue
        layout.readers[split] = partial(read_yolo, places, starts, classes, "kpt_shape" in settings, split)
        guessed = [entry for entry in own if not entry.claim.closeness.is_stated]
        layout.guesses += [
            f"{file}: `{split}` names {entry.stated}, which is taken to be {entry.place}" for entry in guessed
        ]
    if not layout.readers:
        cause = next(iter(layout.absent.values()), f"{file}: names no images that exist")
        raise MMRelError(f"{cause}. Add `train: FOLDER`, with a folder that exists.")
    return layout


def _entries(file: Path, settings: dict) -> tuple[list[_Entry], list[Path]]:
    """With the folders that the lines of a list of images may start from."""
    stated = [
        (SPLITS[key.lower()], path)
        for key, value in settings.items()
        if key.lower() in SPLITS
        for path in (value if isinstance(value, list) else [value])
        if path not in _NOTHING
    ]
    base = "." if settings.get("path", "") in _NOTHING else settings["path"]
    if not all(isinstance(path, str) for path in (base, *(path for _, path in stated))):
        raise MMRelError(f"{file}: `path`, `train`, `val` and `test` must be paths.")

    # If any entry exists below `path`, then `path` is right, and the others are not looked for elsewhere.
    root = file.parent / _slashed(base)
    is_in_place = any(os.path.exists(root / _slashed(path)) for _, path in stated if not os.path.isabs(path))
    starts = [root, file.parent] if is_in_place else [file.parent]
    listings, entries = Listings(), []
    for split, path in stated:
        if os.path.exists(place := root / _slashed(path)):
            entries.append(_Entry(split, path, tidied(place), Claim((), STATED), starts))
        else:
            lead = () if is_in_place or _is_absolute(path) else parts_of(base)
            guess, claim = _guess(starts[0], (*lead, *parts_of(path)), split, listings)
            entries.append(_Entry(split, path, guess, claim, starts))
    return entries, starts


def _slashed(path: str) -> str:
    return os.path.expanduser(path.replace("\\", "/"))


def _is_absolute(path: str) -> bool:
    return path.startswith(("/", "\\")) or ":" in path


def _guess(start: Path, parts: tuple[str, ...], split: str, listings: Listings) -> tuple[Path | None, Claim]:
    """The longest ending that exists. Paths are from the machine that wrote them, and Roboflow's start with "../"."""
    for cut in range(len(parts)):
        lead, ending = parts[:cut], parts[cut:]
        if lead and split != "train" and split_called(lead[-1]) == split:
            break  # What is left of valid/images would be anybody's.
        if found := listings.follow(str(start), ending):
            spelling = spelling_of(ending[-1:], [os.path.basename(found)])
            return tidied(found), Claim(lead, Closeness(False, len(ending), spelling))
    return None, Claim((), STATED)


def _withdraw_contested(entries: list[_Entry]) -> None:
    """A guessed place must not hold another entry's images, unless both have moved there together."""
    lost = []
    for entry in entries:
        if not entry.claim.closeness.is_stated:
            others = (other for other in entries if other.claim.entry != entry.claim.entry and entry.overlaps(other))
            if entry.claim.strongest_rival(other.claim for other in others):
                lost.append(entry)
    for entry in lost:
        entry.place = None

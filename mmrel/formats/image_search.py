"""Finds the image files that annotations name, by the rule in `matching`."""

from __future__ import annotations

import filecmp
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.disk import Listings, is_image, subfolders
from mmrel.formats.matching import STATED, Claim, Closeness, parts_of, spelling_of, stem_of
from mmrel.formats.reading import split_in


@dataclass(frozen=True)
class ImageFolders:
    """Where one split's names may start from.

    Attributes:
        shared: folders that may hold other splits' images too, the likeliest first.
        own: folders named after the split. If it has any, that is where a bare file name points.
        far: tried only if not one image is in the others.
    """

    shared: Sequence[Path] = ()
    own: Sequence[Path] = ()
    far: Sequence[Path] = ()


class Guess(NamedTuple):
    """A file that is not where its entry says.

    Attributes:
        claim: the entry's name, and how well it fits.
        missing: where the entry says that it is.
        lost_to: the other entry, if one claims the file too.
    """

    file: Path
    claim: Claim
    missing: Path
    lost_to: str | None = None


def split_folders(root: Path, split: str | None) -> list[Path]:
    """The folders in `root`, and in its `images`, that are named after the split."""
    parents = [root, *subfolders(root, "images")]
    return [folder for parent in parents for folder in subfolders(parent) if split and split_in(folder.name) == split]


def images_above(root: Path) -> list[Path]:
    """For annotations that lie in a folder of their own."""
    return [] if subfolders(root, "images") else [folder / "images" for folder in root.parents[:2]]


def place_images(
    annotations: Annotations, folders: ImageFolders, names: Sequence[str] = (), other_names: Sequence[str] = ()
) -> None:
    """Set each scene's `path`, and its `guess` if it is one. A missing image gets the path that it should have.

    Args:
        names: what to look for, by default the scenes' names.
        other_names: for each scene, what else its file may be called if nothing fits its name, or "".
    """
    scenes = annotations.scenes
    names = [name.replace("\\", "/") for name in names or [scene.name for scene in scenes]]
    search = _Search(folders, names)
    findings = search.find_all(names, other_names)
    far = [folder for folder in folders.far if folder.is_dir()]
    if far and not any(finding.files for finding in findings):
        findings = _Search(ImageFolders(far), names).find_all(names, other_names)

    for scene, name, (files, closeness, passed_over) in zip(scenes, names, findings):
        if len(files) > 1 and all(filecmp.cmp(files[0], other, shallow=False) for other in files[1:]):
            files, passed_over = files[:1], f"its copy {files[1]}"
        scene.path, scene.guess = Path(files[0]) if len(files) == 1 else search.missing(name), None
        if len(files) > 1:
            annotations.errors.append(
                f"{annotations.source}: {name} could be {files[0]} or {files[1]}. Name it in full, or move one away."
            )
        elif files and not closeness.is_stated:
            scene.guess = Guess(scene.path, Claim(name, closeness), search.missing(name))
        elif passed_over:
            annotations.guesses.append(f"{annotations.source}: {name} is taken to be {files[0]}, not {passed_over}")
    withdraw_contested(scenes, claims_of(scenes))


Claims = Iterable[tuple[Path, Claim]]


def claims_of(scenes: Sequence[Scene]) -> Claims:
    for scene in scenes:
        if scene.guess:
            yield scene.guess.file, scene.guess.claim
        elif scene.path:
            yield scene.path, Claim(scene.name, STATED)


def withdraw_contested(scenes: Sequence[Scene], claims: Claims) -> None:
    """A guessed image counts as missing if another entry claims its file. Without guesses, `claims` is not read."""
    guessed = [(scene, scene.guess) for scene in scenes if scene.guess and not scene.guess.lost_to]
    if not guessed:
        return
    real_folder = cache(os.path.realpath)

    def identity(file: Path) -> tuple[str, str]:
        folder, name = os.path.split(file)
        return real_folder(folder), name

    by_file = defaultdict(list)
    for file, claim in claims:
        by_file[identity(file)].append(claim)
    for scene, guess in guessed:
        if rival := guess.claim.strongest_rival(by_file[identity(guess.file)]):
            scene.path, scene.guess = guess.missing, guess._replace(lost_to=str(rival.entry))


def with_guesses_told(annotations: Annotations) -> Annotations:
    """With a line in `guesses` for each file that was guessed, and for each that was not taken."""
    lines = []
    for guess in (scene.guess for scene in annotations.scenes if scene.guess):
        if guess.lost_to:
            outcome = f"is missing. It is not taken to be {guess.file}, which the entry {guess.lost_to} claims"
        else:
            outcome = f"is taken to be {guess.file}"
        lines.append(f"{annotations.source}: {guess.claim.entry} {outcome}")
    return replace(annotations, guesses=annotations.guesses + lines)


class _Finding(NamedTuple):
    """The files that fit a name best, and a namesake that the name leads to from a less likely folder."""

    files: Sequence[str] = ()
    closeness: Closeness = STATED
    passed_over: str | None = None


class _Place(NamedTuple):
    """A folder on disk that has the last `depth` parts of a stated folder."""

    folder: str
    depth: int
    is_own: bool


class _Search:
    """Paths are plain strings here, which is several times as fast."""

    def __init__(self, folders: ImageFolders, names: Sequence[str]) -> None:
        self.listings = Listings()
        self.own, shared = _existing(folders.own), _existing(folders.shared)
        shared = [folder for folder in shared if folder not in self.own]
        self.home = [*self.own, *shared, *map(str, (*folders.own, *folders.shared))][0]
        self.held = {folder: self._held(folder, names) for folder in (*self.own, *shared)}
        # A file's names start from one folder, so the one that has most of them comes first.
        self.shared = sorted(shared, key=lambda folder: -len(self.held[folder]))
        self._places_of: dict[str, list[_Place]] = {}

    def missing(self, name: str) -> Path:
        return Path(self.home, name)

    def find_all(self, names: Sequence[str], other_names: Sequence[str]) -> list[_Finding]:
        findings = [self._stated(name) for name in names]
        in_doubt = {os.path.dirname(name) for name, finding in zip(names, findings) if not finding.files}
        # Names with one folder lie in one folder. If b/1.jpg is in b, then b/2.jpg is not the 2.jpg above it.
        depths: Counter[str] = Counter()
        for name in names:
            if (folder := os.path.dirname(name)) and folder in in_doubt:
                depths[folder] = max(depths[folder], self._guessed(name).closeness.shared)
        for row, name in enumerate(names):
            if not findings[row].files:
                findings[row] = self._guessed(name, least_depth=depths[os.path.dirname(name)])
            if not findings[row].files and other_names and other_names[row]:
                files, closeness, _ = self._guessed(other_names[row])
                findings[row] = _Finding(files, closeness._replace(shared=0))  # Any entry's first name beats it.
        return findings

    def _held(self, folder: str, names: Sequence[str]) -> dict[str, list[str]]:
        """The files that the names lead to from `folder`. A name without a suffix leads to any image of that stem."""
        held = {}
        for name in names:
            if os.path.isfile(path := os.path.join(folder, name)):
                held[name] = [path]
            elif not is_image(name):
                parent, stem = os.path.split(path)
                images = [one for one in self.listings.alike(parent, stem) if is_image(one) and stem_of(one) == stem]
                if images:
                    held[name] = [os.path.join(parent, image) for image in sorted(images)]
        return held

    def _stated(self, name: str) -> _Finding:
        if own := _distinct([file for folder in self.own for file in self.held[folder].get(name, ())]):
            return _Finding(own)
        if self.own and "/" not in name:
            return _Finding()
        hits = [files for folder in self.shared if (files := self.held[folder].get(name))]
        if not hits:
            return _Finding()
        _, *others = _distinct([files[0] for files in hits])
        return _Finding(hits[0], passed_over=others[0] if others else None)

    def _guessed(self, name: str, least_depth: int = 0) -> _Finding:
        """Tools store paths and URLs from the machine that they ran on, so the longest ending that fits wins."""
        *_, file_name = parts_of(name) or ("",)
        ranked = defaultdict(list)
        for folder, depth, is_own in self._places(os.path.dirname(name)):
            for found in self.listings.alike(folder, file_name):
                if depth + 1 >= least_depth and is_image(found):
                    rank = depth + 1, is_own, spelling_of([file_name], [found])
                    ranked[rank].append(os.path.join(folder, found))
        if not ranked:
            return _Finding(closeness=Closeness(is_stated=False))
        shared, _, spelling = best = max(ranked)
        return _Finding(_distinct(sorted(ranked[best])), Closeness(False, shared, spelling))

    def _places(self, stated_folder: str) -> list[_Place]:
        if stated_folder not in self._places_of:
            parts = parts_of(stated_folder)
            places: dict[str, _Place] = {}
            starts = [(base, depth) for depth in range(len(parts) + 1) for base in (*self.own, *self.shared)]
            if os.path.isabs(stated_folder):
                starts.append(("/", len(parts)))
            for base, depth in starts:  # A folder that can be reached in two ways counts with the shorter one.
                if folder := self.listings.follow(base, parts[len(parts) - depth :]):
                    places.setdefault(os.path.realpath(folder), _Place(folder, depth, base in self.own))
            self._places_of[stated_folder] = list(places.values())
        return self._places_of[stated_folder]


def _existing(folders: Sequence[Path]) -> list[str]:
    return _distinct([str(folder) for folder in folders if folder.is_dir()])


def _distinct(paths: list[str]) -> list[str]:
    """Without those that are another way to an earlier one."""
    if len(paths) < 2 or len(set(paths)) < 2:
        return paths[:1]
    by_identity: dict[str, str] = {}
    for path in paths:
        by_identity.setdefault(os.path.realpath(path), path)
    return list(by_identity.values())

"""The one rule by which a name in an annotation file is paired with a file, or with a name in another file.

A stated path that exists wins. Otherwise a target is taken only if it alone fits best, and no other entry claims it.
"""

from __future__ import annotations

import os
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from mmrel.formats.images import IMAGE_SUFFIXES
from mmrel.formats.reading import split_called


class Spelling(IntEnum):
    OTHER_SUFFIX = 0
    LOOSE = 1  # In another case, another Unicode form, or a URL's escapes.
    EXACT = 2


class Closeness(NamedTuple):
    """How well a name fits a target. The greater one wins.

    Attributes:
        is_stated: the name is the target's path.
        shared: how many parts the two have in common, from the file's name upwards.
        is_whole: neither has a folder that the other lacks.
    """

    is_stated: bool
    shared: int = 0
    spelling: Spelling = Spelling.EXACT
    is_whole: bool = False


STATED = Closeness(is_stated=True)


class Claim(NamedTuple):
    entry: Hashable
    closeness: Closeness

    def strongest_rival(self, claims: Iterable[Claim]) -> Claim | None:
        """Among the claims on the same target, the best of those that keep this one from having it."""
        rivals = (other for other in claims if other != self and other.closeness >= self.closeness)
        return max(rivals, key=lambda other: other.closeness, default=None)


@lru_cache(maxsize=4096)
def loose(part: str) -> str:
    """What stays the same when a name moves between Windows, macOS, Linux and a URL."""
    return unicodedata.normalize("NFC", unquote(part)).casefold()


def stem_of(file_name: str) -> str:
    """Without its suffix, if that is an image's."""
    stem, suffix = os.path.splitext(file_name)
    return stem if suffix.lower() in IMAGE_SUFFIXES else file_name


def parts_of(path: str) -> tuple[str, ...]:
    """Of a path with either kind of slash, or of a URL."""
    if "://" in path:
        path = path.partition("?")[0]
    return tuple(part for part in path.replace("\\", "/").split("/") if part not in ("", "."))


def shared_start(*rows: Sequence[str]) -> int:
    """How many parts all rows have in common, before they first differ."""
    count = 0
    for parts in zip(*rows):
        if len(set(parts)) > 1:
            break
        count += 1
    return count


def spelling_of(stated: Sequence[str], found: Sequence[str]) -> Spelling:
    """For two rows of parts that fit each other."""
    if tuple(stated) == tuple(found):
        return Spelling.EXACT
    return Spelling.LOOSE if loose(stated[-1]) == loose(found[-1]) else Spelling.OTHER_SUFFIX


@dataclass(frozen=True)
class Match:
    """What became of one name.

    Attributes:
        index: of its target, if it has one.
        is_guess: the two are spelled differently, or name different folders.
        contested: the targets that it cannot have, since several fit or another name fits as well.
    """

    index: int | None = None
    is_guess: bool = False
    contested: tuple[int, ...] = ()

    @property
    def is_ambiguous(self) -> bool:
        return bool(self.contested)


def match_names(names: Sequence[str], targets: Sequence[str], paths: Sequence[Path | None] = ()) -> list[Match]:
    """A `Match` for each name. No two get the same target.

    Args:
        paths: where the targets' files are. A name may say more of that than the target's own name does.
    """
    index = _Targets(targets, paths)
    fits = [index.closest(name) for name in _parsed(names)]
    claims: dict[int, list[Claim]] = defaultdict(list)
    for row, closest in enumerate(fits):
        for fit in closest:
            claims[fit.target].append(Claim(row, fit.closeness))

    matches = []
    for row, closest in enumerate(fits):
        if len(closest) != 1:
            matches.append(Match(contested=tuple(fit.target for fit in closest)))
            continue
        (fit,) = closest
        rival = Claim(row, fit.closeness).strongest_rival(claims[fit.target])
        if rival is None:
            matches.append(Match(fit.target, fit.is_guess))
        else:
            matches.append(Match(contested=(fit.target,) if rival.closeness == fit.closeness else ()))
    return matches


class _Name(NamedTuple):
    """A path's parts, from the file's name upwards.

    Attributes:
        keys: the parts as they are compared.
        own: how many of them tell it from the others of its list. The rest only says where that list was made.
    """

    parts: tuple[str, ...]
    keys: tuple[str, ...]
    own: int


class _Fit(NamedTuple):
    target: int
    closeness: Closeness
    is_guess: bool


def _name(parts: tuple[str, ...], own: int) -> _Name:
    file_name, *folders = parts[::-1] or ("",)
    return _Name((file_name, *folders), (stem_of(loose(file_name)), *map(loose, folders)), own)


def _parsed(paths: Sequence[str]) -> list[_Name]:
    """The folder that all absolute paths of a list share is no part of their names."""
    all_parts = [parts_of(path) for path in paths]
    is_outside = [path.startswith(("/", "\\", "../", "..\\")) or ":" in path for path in paths]
    outside_folders = [parts[:-1] for parts, outside in zip(all_parts, is_outside) if outside]
    common = shared_start(*outside_folders)
    return [
        _name(parts, len(parts) - common if outside else len(parts)) for parts, outside in zip(all_parts, is_outside)
    ]


def _shared(first: _Name, second: _Name) -> int:
    return shared_start(first.keys, second.keys)


def _in_other_splits(first: _Name, second: _Name) -> bool:
    """As train/images/1.jpg and valid/images/1.jpg are."""
    shared = _shared(first, second)
    if shared == min(len(first.keys), len(second.keys)):
        return False
    splits = split_called(first.keys[shared]), split_called(second.keys[shared])
    return None not in splits and splits[0] != splits[1]


class _Targets:
    """Finds a name's closest targets without trying all its namesakes, of which video frames have thousands."""

    def __init__(self, names: Sequence[str], paths: Sequence[Path | None]) -> None:
        self.aliases = [[name] for name in _parsed(names)]  # Each target's name, and then its path.
        for aliases, path in zip(self.aliases, paths):
            if path is not None:
                aliases.append(_name(parts_of(str(path)), aliases[0].own))
        self._groups: dict[tuple[str, ...], dict[str, list[int]]] = {}

    def closest(self, name: _Name) -> list[_Fit]:
        for group in reversed(list(self._narrowing(name))):
            if fits := [fit for target in group if (fit := self._fit(name, target))]:
                best = max(fit.closeness for fit in fits)
                return [fit for fit in fits if fit.closeness == best]
        return []

    def _narrowing(self, name: _Name) -> Iterator[Sequence[int]]:
        """The targets that share the name's last part, then its last two, and so on."""
        group: Sequence[int] = range(len(self.aliases))
        for depth, key in enumerate(name.keys):
            ending = name.keys[:depth]
            if ending not in self._groups:
                self._groups[ending] = self._by_next_key(group, ending)
            group = self._groups[ending].get(key, ())
            yield group
            if len(group) <= 1:
                return

    def _by_next_key(self, group: Sequence[int], ending: tuple[str, ...]) -> dict[str, list[int]]:
        depth, groups = len(ending), defaultdict(list)
        for target in group:
            longer = (alias.keys for alias in self.aliases[target] if len(alias.keys) > depth)
            for key in {keys[depth] for keys in longer if keys[:depth] == ending}:
                groups[key].append(target)
        return groups

    def _fit(self, name: _Name, target: int) -> _Fit | None:
        aliases = self.aliases[target]
        is_stated = any(name.parts == alias.parts for alias in aliases)
        if not is_stated and _in_other_splits(name, aliases[-1]):
            return None
        alias = max(aliases, key=lambda alias: _shared(name, alias))
        shared = _shared(name, alias)
        if shared < min(name.own, alias.own):  # They name different folders, as cam1/1.jpg and cam2/1.jpg do.
            return None
        spelling = spelling_of(name.parts[:shared][::-1], alias.parts[:shared][::-1])
        closeness = Closeness(is_stated, shared, spelling, is_whole=name.own == alias.own)
        names_other_folder = not is_stated and shared < min(len(name.parts), len(aliases[-1].parts))
        return _Fit(target, closeness, is_guess=spelling != Spelling.EXACT or names_other_folder)

"""What folders hold. Hidden files, such as the ._name.xml that macOS leaves in archives, do not count."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from mmrel.formats.images import IMAGE_SUFFIXES
from mmrel.formats.matching import loose, stem_of


def _entries(folder: str | Path) -> list[os.DirEntry]:
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if not entry.name.startswith(".")]
    except (OSError, ValueError):
        return []


def subfolders(folder: Path, called: str | None = None) -> list[Path]:
    """All of them, or those whose name is `called` in any case."""
    names = sorted(entry.name for entry in _entries(folder) if entry.is_dir())
    return [folder / name for name in names if called in (None, name.lower())]


def files_in(folder: Path, suffixes: str | tuple[str, ...]) -> list[Path]:
    """Those that end in one of the suffixes, in any case."""
    names = sorted(e.name for e in _entries(folder) if e.name.lower().endswith(suffixes) and not e.is_dir())
    return [folder / name for name in names]


def walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder from `root` down, with the names of its files. A linked folder is followed once."""
    seen = set()
    for folder, below, files in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            below.clear()
            continue
        seen.add(real)
        below[:] = sorted(name for name in below if not name.startswith("."))
        yield Path(folder), sorted(name for name in files if not name.startswith("."))


def tidied(path: str | Path) -> Path:
    """Absolute, and without "..", unless a link makes that another place."""
    short = Path(os.path.abspath(path))
    leads_elsewhere = ".." in str(path) and os.path.realpath(short) != os.path.realpath(path)
    return Path(path).absolute() if leads_elsewhere else short


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


class Listings:
    """Looks names up however they are spelled, and lists each folder once."""

    def __init__(self) -> None:
        self._by_key: dict[str, dict[str, list[str]]] = {}

    def alike(self, folder: str, name: str) -> list[str]:
        """The names in `folder` that differ from `name` at most in spelling, or in an image's suffix."""
        if folder not in self._by_key:
            self._by_key[folder] = defaultdict(list)
            for entry in _entries(folder):
                self._by_key[folder][stem_of(loose(entry.name))].append(entry.name)
        return self._by_key[folder].get(stem_of(loose(name)), [])

    def follow(self, folder: str, parts: Sequence[str]) -> str | None:
        """Where `parts` lead from `folder`. A part that is not there may be the only one that is spelled like it."""
        for part in parts:
            if not os.path.exists(os.path.join(folder, part)):
                names = [name for name in self.alike(folder, part) if loose(name) == loose(part)]
                if len(names) != 1:
                    return None
                (part,) = names
            folder = os.path.join(folder, part)
        return folder

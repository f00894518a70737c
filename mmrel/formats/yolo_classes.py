"""Which list of names the numbers in a YOLO label file refer to."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mmrel.errors import MMRelError
from mmrel.formats.disk import files_in
from mmrel.formats.reading import read_text

CLASS_FILES = ("classes.txt", "obj.names", "classes.names")


class ClassList(NamedTuple):
    file: Path
    names: list[str]


def class_files_in(folder: Path) -> list[Path]:
    files = [file for file in files_in(folder, CLASS_FILES) if file.name.lower() in CLASS_FILES]
    return sorted(files, key=lambda file: CLASS_FILES.index(file.name.lower()))


def checked_names(file: Path, names: object) -> list[str]:
    """From a list, or from a dict by number."""
    names = [names.get(str(i)) for i in range(len(names))] if isinstance(names, dict) else names
    if not (isinstance(names, list) and names and all(isinstance(name, str) and name.strip() for name in names)):
        raise MMRelError(f"{file}: must give a name to each class, from 0 up and without gaps.")
    return [name.strip() for name in names]


def _read(file: Path) -> ClassList:
    return ClassList(file, checked_names(file, read_text(file).strip().splitlines()))


class ClassLists:
    """data.yaml's names hold throughout. Without it, each folder of labels goes by the list nearest to it.

    Args:
        files: the lists that the data set is known to have.
        stated: data.yaml's.
    """

    def __init__(self, root: Path, files: Sequence[Path] = (), stated: ClassList | None = None) -> None:
        self.root = root
        self.stated = stated
        self.known = [stated] if stated else [_read(file) for file in files]

    def of(self, labels: Path, images: Path) -> tuple[ClassList, list[str]]:
        """The list for a folder of label files and that of their images, and a line for each guess in choosing it."""
        above = [folder for folder in labels.parents if folder.is_relative_to(self.root)]
        files = [file for folder in dict.fromkeys((labels, images, *above)) for file in class_files_in(folder)]
        if chosen := self.stated or (files and _read(files[0])):
            ignored = [file for file in files if file != chosen.file and _differs(file, chosen.names)]
            return chosen, [f"{file}: is not used. Its classes differ from those of {chosen.file}" for file in ignored]
        first = self.known[0]
        if other := next((other for other in self.known if other.names != first.names), None):
            raise MMRelError(
                f"{labels}: has no list of classes, and {first.file} and {other.file} differ. Copy the right one there."
            )
        return first, [f"{labels}: has no list of classes, so {first.file} is taken"]


def _differs(file: Path, names: list[str]) -> bool:
    return [line.strip() for line in file.read_text("utf-8-sig", errors="replace").strip().splitlines()] != names

"""What the readers share."""

import gc
import json
import math
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Scene

ROW_ERRORS = (KeyError, TypeError, ValueError, AttributeError, OverflowError, IndexError)
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
}


def split_in(*names: str) -> str | None:
    """The split that a name such as "instances_val2017" speaks of."""
    words = (word for name in names for word in re.findall("[a-z]+", name.lower()))
    return next((SPLITS[word] for word in words if word in SPLITS), None)


def split_called(name: str) -> str | None:
    """The split whose name this is, with at most a year after it."""
    return SPLITS.get(name.lower().rstrip("0123456789"))


def may_overlap(first: str, second: str) -> bool:
    """Whether two splits are meant to share images."""
    return {first, second} in ({"trainval", "train"}, {"trainval", "val"})


def data_root(path: Path) -> Path:
    """The folder of a data set that is named by its folder, or by one of its files."""
    if not path.is_file():
        return path
    return path.parent.parent if path.parent.name.lower() == "annotations" else path.parent


def files_named(root: Path, pattern: str) -> list[Path]:
    """In a folder; or `root` itself, if it is such a file."""
    if root.is_file():
        return [root] if root.match(pattern) else []
    return sorted(file for file in root.glob(pattern) if not file.name.startswith("."))


def read_json(path: Path, object_hook: Callable[[dict], Any] | None = None) -> Any:
    collecting = gc.isenabled()
    gc.disable()  # It would search the millions of new rows for cycles, again and again.
    try:
        return json.loads(path.read_bytes(), object_hook=object_hook)
    except RecursionError as error:
        raise MMRelError(f"{path}: cannot be read as JSON: it is nested too deeply.") from error
    except (OSError, ValueError) as error:
        raise MMRelError(f"{path}: cannot be read as JSON ({error}).") from error
    finally:
        if collecting:
            gc.enable()


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise MMRelError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from error


def blame(path: Path | str, place: str, error: Exception) -> str:
    """One of `ROW_ERRORS` as a message that says where the row is."""
    if isinstance(error, KeyError):
        return f"{path}: {place} has no {error}. Add it, or remove the row."
    return f"{path}: {place} is wrong: {error}. Correct or remove it."


@contextmanager
def blaming(path: Path, place: Callable[[], str]) -> Iterator[None]:
    """Stops at a wrong row, with `blame`'s message."""
    try:
        yield
    except ROW_ERRORS as error:
        raise MMRelError(blame(path, place(), error)) from error


def plain_id(value: Any) -> str:
    """7, 7.0 and "7" are one id."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def finite(value: Any) -> float:
    number = float(value)
    if not math.isfinite(number):
        raise ValueError(f"{value} is not a finite number")
    return number


def index_into(values: Sequence, index: Any, what: str) -> int:
    if not 0 <= finite(index) < len(values) or finite(index) % 1:
        raise ValueError(f"{what} {index} is not among the {len(values)}, which count from 0")
    return int(finite(index))


class SceneOfRows:
    """Collects one image of a format that lists triplets, and repeats a box in each of them."""

    def __init__(self) -> None:
        self.places: dict[Hashable, int] = {}
        self.relations: list[tuple[int, int, int]] = []

    def box(self, label: int, corners: Sequence[Any]) -> int:
        """Equal corners and class are one box."""
        x1, y1, x2, y2 = map(finite, corners)
        return self.places.setdefault((x1, y1, x2, y2, label), len(self.places))

    def scene(self, name: str, size: tuple[int, int]) -> Scene:
        rows: list[Any] = list(self.places)
        return Scene.of(name, size, [row[:4] for row in rows], [row[4] for row in rows], self.relations)

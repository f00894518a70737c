"""What a format finds in a data set's folder, before any split is read."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Annotations


@dataclass
class Layout:
    """It has no readers if the folder is not in that format.

    Attributes:
        readers: for each split, what reads it.
        sources: the json files that they read, and the folders of xml files.
        coco_files: for the splits that are a COCO file, that file.
        absent: for the splits that are named but not there, why not.
        guesses: what was assumed about the folders.
        exact_sizes: False for the benchmarks, which state a few wrong sizes for images whose boxes are right.
    """

    readers: dict[str, Callable[[], Annotations]] = field(default_factory=dict)
    sources: list[Path] = field(default_factory=list)
    coco_files: dict[str, Path] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)
    guesses: list[str] = field(default_factory=list)
    exact_sizes: bool = True

    def note_merged(self, split: str, folders: list[Path]) -> None:
        if len(folders) > 1:
            self.guesses.append(f"{' and '.join(map(str, folders))} are taken together as the {split} split")


def one_per_split(found: Iterable[tuple[str | None, Path]]) -> dict[str, Path]:
    """Files without a split are left out. Two for one split are refused."""
    chosen: dict[str, Path] = {}
    for split, file in found:
        if split and chosen.setdefault(split, file) != file:
            raise MMRelError(
                f"Both {chosen[split]} and {file} could be the {split} split. "
                "Keep one file for each of train, val and test, and move the others away."
            )
    return chosen

"""A data set's folder: which format it has, and its splits."""

from collections.abc import Iterator
from functools import cached_property, lru_cache, partial
from pathlib import Path

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Annotations
from mmrel.formats.cleaning import cleaned
from mmrel.formats.coco import read_coco
from mmrel.formats.disk import files_in, subfolders
from mmrel.formats.fitting import fitted, with_declared_exif
from mmrel.formats.image_search import Claims, ImageFolders, claims_of, with_guesses_told, withdraw_contested
from mmrel.formats.json_layout import LABELS_SUFFIX, holds_annotations, lone_json_layout, named_json_layout
from mmrel.formats.layout import Layout
from mmrel.formats.leftovers import shared_images, unread
from mmrel.formats.open_images import open_images_layout
from mmrel.formats.psg import psg_layout
from mmrel.formats.reading import SPLITS, data_root, may_overlap
from mmrel.formats.visual_genome import visual_genome_layout
from mmrel.formats.voc import voc_layout
from mmrel.formats.vrd import vrd_layout
from mmrel.formats.yolo_layout import yolo_layout

_FINDERS = (
    vrd_layout,
    visual_genome_layout,
    psg_layout,
    open_images_layout,
    named_json_layout,
    voc_layout,
    yolo_layout,
    lone_json_layout,
)
_USUAL_ORDER = list(dict.fromkeys(SPLITS.values()))
_TRAINING_SPLITS = ("train", "trainval")


class NoDataSet(MMRelError):
    """The folder holds no annotations, as against broken ones."""


class DataFolder:
    """A data set on disk. Splits are read when first asked for; docs/data.md lists the layouts.

    Args:
        labelled: let the SPLIT.labels.json that `mmrel label` wrote stand in for its split.
    """

    def __init__(self, root: Path, labelled: bool = True) -> None:
        if not root.exists():
            raise MMRelError(f"{root}: no such data set folder.")
        self.root = root
        self._layout = next((layout for find in _FINDERS if (layout := find(root)).readers), Layout())
        self._replaced = self._use_labels_files() if labelled else []
        self._parsed: dict[str, Annotations] = {}
        self._cleaned: dict[str, Annotations] = {}
        if not self._layout.readers:
            raise NoDataSet(_nothing_found(root))

    @property
    def all_splits(self) -> list[str]:
        return [name for name in _USUAL_ORDER if name in self._layout.readers]

    @property
    def splits(self) -> list[str]:
        """Those that can be trained or scored on. A val or test split without labels is not among them."""
        return [name for name in self.all_splits if not self._why_unusable(name)]

    def native_file(self, name: str) -> Path | None:
        """The COCO file that a split is read from, if it is one."""
        return self._layout.coco_files.get(name)

    def as_written(self, name: str, strict: bool = True, unfinished: bool = False) -> Annotations:
        """One split, with the labels as its own file numbers them.

        Args:
            strict: refuse it if it has `errors`.
            unfinished: also give images that are not marked as done, and a split without labels.
        """
        name = SPLITS.get(name.lower(), name)
        if name not in self._layout.readers:
            cause = f" {self._layout.absent[name]}." if name in self._layout.absent else ""
            raise MMRelError(f"{self.root}: has no split {name!r}, only {', '.join(self.all_splits)}.{cause}")
        if not unfinished and (cause := self._why_unusable(name)):
            raise MMRelError(f"{cause}.")
        annotations = self._parse(name)
        withdraw_contested(annotations.scenes, self._claims_beside(name))
        if not unfinished:
            annotations = annotations.finished()
        annotations = with_declared_exif(with_guesses_told(annotations), data_root(self.root))
        annotations = fitted(annotations, self._layout.exact_sizes)
        return annotations.checked() if strict else annotations

    def split(self, name: str, strict: bool = True) -> Annotations:
        """The same after `cleaned`."""
        name = SPLITS.get(name.lower(), name)
        if name not in self._cleaned:
            self._cleaned[name] = cleaned(self.as_written(name, strict=False))
        return self._cleaned[name].checked() if strict else self._cleaned[name]

    def first_of(self, *names: str) -> str | None:
        return next((name for name in names if name in self._layout.readers and not self._why_unusable(name)), None)

    @property
    def train_split(self) -> str:
        return self.first_of(*_TRAINING_SPLITS) or "train"

    @property
    def test_split(self) -> str:
        return self.first_of("test", "val") or self.all_splits[0]

    @cached_property
    def classes(self) -> list[str]:
        """Over all splits, in order of appearance."""
        return list(dict.fromkeys(name for split in self.splits for name in self.split(split).classes))

    @cached_property
    def predicates(self) -> list[str]:
        return list(dict.fromkeys(name for split in self.splits for name in self.split(split).predicates))

    def problems(self) -> list[str]:
        """Those of the folder as a whole: what it holds or names that is not used, and what was assumed."""
        parsed = {name: self._parse(name) for name in self.all_splits}
        lines = [*self._layout.absent.values(), *filter(None, map(self._why_unusable, parsed))]
        lines += [*self._replaced, *self._layout.guesses]
        lines += shared_images({name: self.split(name, strict=False) for name in self.splits})
        if self.root.is_dir():
            lines += unread(self.root, self._layout.sources, parsed.values())
        return lines

    def notes(self) -> list[str]:
        """What a run should tell its user about the data, with each split's guesses in one line."""
        lines = self.problems()
        for split in map(self.split, self.splits):
            lines += split.problems + split.guesses[:1]
            if len(split.guesses) > 1:
                lines[-1] += f". `mmrel inspect` lists all {len(split.guesses):,} such guesses"
        return lines

    def _use_labels_files(self) -> list[str]:
        """Returns a line for each that replaces something."""
        lines = []
        for name in _USUAL_ORDER:
            if (file := self.root / (name + LABELS_SUFFIX)).is_file():
                if name in self._layout.readers:
                    lines.append(f"{file}: stands in for the {name} split's own files, which are no longer read")
                self._layout.readers[name] = partial(read_coco, file, ImageFolders([self.root]), unfinished=True)
                self._layout.coco_files[name] = file
                self._layout.absent.pop(name, None)
        return lines

    def _parse(self, name: str) -> Annotations:
        if name not in self._parsed:
            self._parsed[name] = self._layout.readers[name]()
        return self._parsed[name]

    def _why_unusable(self, name: str) -> str:
        if name in _TRAINING_SPLITS:
            return ""
        annotations = self._parse(name)
        if annotations.errors or any(len(scene.boxes) and scene.done for scene in annotations.scenes):
            return ""
        if not annotations.scenes:
            cause = "no images"
        elif all(scene.done for scene in annotations.scenes):
            cause = "no labels"
        else:
            cause = "no labelled image that is marked as done"
        return f"{annotations.source}: the {name} split has {cause}, so nothing can be scored on it"

    def _claims_beside(self, name: str) -> Claims:
        """The other splits' claims on image files. They are read only when this is iterated."""
        for other in self.all_splits:
            if other != name and not may_overlap(name, other):
                yield from claims_of(self._parse(other).scenes)


def open_folder(root: str | Path) -> DataFolder:
    """A `DataFolder` that is shared, so that a run's stages and loaders parse each file once."""
    root = Path(root).expanduser().absolute()
    states = (path.stat() for path in _watched(root) if path.exists())
    return _open(root, tuple((state.st_mtime_ns, state.st_size) for state in states))


def _watched(root: Path) -> Iterator[Path]:
    """A change in one of these makes `open_folder` read again."""
    yield root
    for pattern in ("[!.]*", "[!.]*/*.json", "[!.]*/*.xml", "[!.]*/*.txt", "[!.]*/*/*.txt"):
        yield from root.glob(pattern)


@lru_cache(maxsize=1)
def _open(root: Path, state_of_files: tuple) -> DataFolder:
    return DataFolder(root)


def _nothing_found(root: Path) -> str:
    below = subfolders(root)
    folders = [root, *below, *(deeper for folder in below for deeper in subfolders(folder))]
    files = (file for folder in folders for file in files_in(folder, ".json") if holds_annotations(file))
    suggestion = next(files, None)
    return (
        f"{root}: holds no COCO json (such as train.json), no Pascal VOC xml (such as Annotations/*.xml), "
        "no YOLO data.yaml or classes.txt, and no other layout that docs/data.md lists."
        + (f" Did you mean {suggestion}?" if suggestion else "")
    )

"""Finds the format and the splits of a data set's folder."""

from functools import cached_property, lru_cache, partial
from pathlib import Path

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Annotations
from mmrel.formats.cleaning import cleaned
from mmrel.formats.coco import read_coco
from mmrel.formats.fitting import fitted
from mmrel.formats.open_images import open_images_splits
from mmrel.formats.psg import psg_splits
from mmrel.formats.reading import SPLITS, Readers, read_text, split_in
from mmrel.formats.visual_genome import visual_genome_splits
from mmrel.formats.voc import read_voc
from mmrel.formats.vrd import vrd_splits
from mmrel.formats.yolo import yolo_splits

# The sizes that these state are wrong for a few images, whose boxes are right all the same.
_BENCHMARKS = (vrd_splits, visual_genome_splits, psg_splits, open_images_splits)
_OTHER_COCO_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")


class DataFolder:
    """A data set on disk. Splits are read when first asked for; docs/data.md lists the layouts."""

    def __init__(self, root: Path) -> None:
        if not root.exists():
            raise MMRelError(f"{root}: no such data set folder.")
        self.root = root
        finders = (*_BENCHMARKS, _named_coco_splits, _voc_splits, yolo_splits, _lone_coco_split)
        finder, readers = next(((find, found) for find in finders if (found := find(root))), (None, {}))
        self._readers, self._exact_sizes = _in_usual_order(readers), finder not in _BENCHMARKS
        self._read: dict[str, Annotations] = {}
        if not self._readers:
            deeper = next((file for pattern in ("*/*.json", "*/*/*.json") for file in sorted(root.glob(pattern))), None)
            raise MMRelError(
                f"{root}: holds no COCO json (such as train.json), no Pascal VOC xml (such as Annotations/*.xml), "
                "no YOLO data.yaml or classes.txt, and no other layout that docs/data.md lists."
                + (f" Did you mean {deeper}?" if deeper else "")
            )

    @property
    def splits(self) -> list[str]:
        return list(self._readers)

    def as_written(self, name: str, strict: bool = True) -> Annotations:
        """One split, with the labels as its own file numbers them. Unless `strict`, it may have `errors`."""
        name = SPLITS.get(name.lower(), name)
        if name not in self._readers:
            raise MMRelError(f"{self.root}: has no split {name!r}, only {', '.join(self.splits)}.")
        annotations = fitted(self._readers[name](), self._exact_sizes)
        return annotations.checked() if strict else annotations

    def split(self, name: str, strict: bool = True) -> Annotations:
        """The same after `cleaned`."""
        name = SPLITS.get(name.lower(), name)
        if name not in self._read:
            self._read[name] = cleaned(self.as_written(name, strict=False))
        return self._read[name].checked() if strict else self._read[name]

    def first_of(self, *names: str) -> str | None:
        return next((name for name in names if name in self._readers), None)

    @property
    def train_split(self) -> str:
        return self.first_of("train", "trainval") or "train"

    @property
    def test_split(self) -> str:
        return self.first_of("test", "val") or self.splits[0]

    @cached_property
    def classes(self) -> list[str]:
        """Over all splits, in order of appearance."""
        return list(dict.fromkeys(name for split in self.splits for name in self.split(split).classes))

    @cached_property
    def predicates(self) -> list[str]:
        return list(dict.fromkeys(name for split in self.splits for name in self.split(split).predicates))


def open_folder(root: str | Path) -> DataFolder:
    """A `DataFolder` that is shared, so that a run's stages and loaders parse each file once."""
    root = Path(root).expanduser().absolute()
    patterns = ("*", "*/*.json", "*/*.xml", "*/*.txt", "*/*/*.txt")
    files = [root, *(path for pattern in patterns for path in root.glob(pattern))]
    return _open(root, tuple((s.st_mtime_ns, s.st_size) for s in (path.stat() for path in files if path.exists())))


@lru_cache(maxsize=1)
def _open(root: Path, state_of_files: tuple) -> DataFolder:
    return DataFolder(root)


def _in_usual_order(readers: Readers) -> Readers:
    return {name: readers[name] for name in dict.fromkeys(SPLITS.values()) if name in readers}


def _json_files(root: Path) -> list[tuple[str | None, Path]]:
    """Each with the split that its path speaks of."""
    if root.is_file():
        return [(split_in(root.stem), root)] if root.suffix.lower() not in (".xml", ".yaml", ".yml") else []
    folders = [root, *(p for p in sorted(root.iterdir()) if p.name.lower() == "annotations" or split_in(p.name))]
    files = [f for p in folders for f in sorted(p.glob("*.json")) if not f.name.startswith((".", *_OTHER_COCO_TASKS))]
    return [(split_in(*file.relative_to(root).parts), file) for file in files]


def _named_coco_splits(root: Path) -> Readers:
    return _coco_readers(root, [(split, file) for split, file in _json_files(root) if split])


def _lone_coco_split(root: Path) -> Readers:
    return _coco_readers(root, [("train", file) for _, file in _json_files(root)])


def _images_above(root: Path) -> list[Path]:
    """The last resort, for annotations that lie in a folder of their own."""
    return [folder / "images" for folder in root.parents[:2]]


def _coco_readers(root: Path, found: list[tuple[str, Path]]) -> Readers:
    if root.is_file():
        root = root.parent.parent if root.parent.name.lower() == "annotations" else root.parent
    chosen: dict[str, Path] = {}
    for split, file in found:
        if chosen.setdefault(split, file) != file:
            raise MMRelError(
                f"{root}: both {chosen[split].name} and {file.name} could be the {split} split. "
                "Name the files train.json, val.json and test.json, and move the others away."
            )
    return {s: partial(read_coco, f, _image_dirs(root, f, s)) for s, f in chosen.items()}


def _image_dirs(root: Path, file: Path, split: str) -> list[Path]:
    own = [p for pattern in ("*", "images/*") for p in sorted(root.glob(pattern)) if split_in(p.name) == split]
    own.sort(key=lambda folder: folder.name not in file.name)  # val2017 for instances_val2017.json, not val2014
    return [
        *own,
        file.parent / "images",
        root / "images",
        root / "images" / "default",
        file.parent,
        root,
        *_images_above(root),
    ]


def _voc_splits(root: Path) -> Readers:
    if root.is_file():
        around = [root.parent, root.parent.parent / "JPEGImages", *_images_above(root)]
        return {"train": partial(read_voc, [root], around, str(root))} if root.suffix.lower() == ".xml" else {}
    folder = next((p for p in (root / "Annotations", root / "annotations", root) if _xml_in(p)), None)
    if folder is None:
        split_dirs = {split: p for p in sorted(root.iterdir()) if (split := split_in(p.name)) and _xml_in(p)}
        return {s: partial(read_voc, _xml_in(p), [p], str(p)) for s, p in split_dirs.items()}
    image_dirs = [root / "JPEGImages", root / "images", folder, root, *_images_above(root)]
    lists = {SPLITS[p.stem.lower()]: p for p in root.glob("ImageSets/Main/*.txt") if p.stem.lower() in SPLITS}
    if not lists:
        return {"train": partial(read_voc, _xml_in(folder), image_dirs, str(folder))}
    return {split: partial(_read_listed, p, folder, image_dirs) for split, p in lists.items()}


def _xml_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.[xX][mM][lL]"))  # macOS leaves ._name.xml files in archives.


def _read_listed(listing: Path, folder: Path, image_dirs: list[Path]) -> Annotations:
    stems = [line.strip() for line in read_text(listing).splitlines()]
    present = {path.stem: path for path in _xml_in(folder)}
    files = [present.get(stem, folder / f"{stem}.xml") for stem in dict.fromkeys(stems) if stem]
    return read_voc(files, image_dirs, str(listing))

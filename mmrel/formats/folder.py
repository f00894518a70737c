"""Finds the format and the splits of a data set's folder."""

from functools import cached_property, lru_cache, partial
from pathlib import Path

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Annotations
from mmrel.formats.cleaning import cleaned
from mmrel.formats.coco import read_coco
from mmrel.formats.open_images import open_images_splits
from mmrel.formats.psg import psg_splits
from mmrel.formats.reading import SPLITS, Readers, split_in
from mmrel.formats.visual_genome import visual_genome_splits
from mmrel.formats.voc import read_voc
from mmrel.formats.vrd import vrd_splits

_OTHER_COCO_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")


class DataFolder:
    """A data set on disk. Splits are read when first asked for; docs/data.md lists the layouts."""

    def __init__(self, root: Path) -> None:
        if not root.exists():
            raise MMRelError(f"{root}: no such data set folder.")
        self.root = root
        finders = vrd_splits, visual_genome_splits, psg_splits, open_images_splits, _coco_splits, _voc_splits
        self._readers = _in_usual_order(next(filter(None, (find(root) for find in finders)), {}))
        self._read: dict[str, Annotations] = {}
        if not self._readers:
            raise MMRelError(
                f"{root}: holds no COCO json (such as train.json), no Pascal VOC xml (such as Annotations/*.xml), "
                "and no other layout that docs/data.md lists."
            )

    @property
    def splits(self) -> list[str]:
        return list(self._readers)

    def as_written(self, name: str) -> Annotations:
        """One split, with the labels as its own file numbers them."""
        name = SPLITS.get(name.lower(), name)
        if name not in self._readers:
            raise MMRelError(f"{self.root}: has no split {name!r}, only {', '.join(self.splits)}.")
        return self._readers[name]()

    def split(self, name: str) -> Annotations:
        """The same after `cleaned`."""
        name = SPLITS.get(name.lower(), name)
        if name not in self._read:
            self._read[name] = cleaned(self.as_written(name))
        return self._read[name]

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
    files = [root, *(path for pattern in ("*", "*/*.json", "*/*.xml", "*/Main/*.txt") for path in root.glob(pattern))]
    return _open(root, tuple((s.st_mtime_ns, s.st_size) for s in (path.stat() for path in files if path.exists())))


@lru_cache(maxsize=1)
def _open(root: Path, state_of_files: tuple) -> DataFolder:
    return DataFolder(root)


def _in_usual_order(readers: Readers) -> Readers:
    return {name: readers[name] for name in dict.fromkeys(SPLITS.values()) if name in readers}


def _coco_splits(root: Path) -> Readers:
    if root.is_file():
        around = [root.parent / "images", root.parent, root.parent.parent / "images"]
        return (
            {split_in(root.stem) or "train": partial(read_coco, root, around)} if root.suffix.lower() != ".xml" else {}
        )
    folders = [root, *(p for p in sorted(root.iterdir()) if p.name.lower() == "annotations" or split_in(p.name))]
    files = [f for p in folders for f in sorted(p.glob("*.json")) if not f.name.startswith((".", *_OTHER_COCO_TASKS))]
    named = [(split_in(*file.relative_to(root).parts), file) for file in files]
    found = [(split, file) for split, file in named if split]
    if not found and not _voc_splits(root):
        found = [("train", file) for file in files]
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
    return [*own, file.parent / "images", root / "images", root / "images" / "default", file.parent, root]


def _voc_splits(root: Path) -> Readers:
    if root.is_file():
        return {"train": partial(read_voc, [root], [root.parent, root.parent.parent / "JPEGImages"], str(root))}
    folder = next((p for p in (root / "Annotations", root / "annotations", root) if _xml_in(p)), None)
    if folder is None:
        split_dirs = {split: p for p in sorted(root.iterdir()) if (split := split_in(p.name)) and _xml_in(p)}
        return {s: partial(read_voc, _xml_in(p), [p], str(p)) for s, p in split_dirs.items()}
    image_dirs = [root / "JPEGImages", root / "images", folder, root]
    lists = {SPLITS[p.stem.lower()]: p for p in root.glob("ImageSets/Main/*.txt") if p.stem.lower() in SPLITS}
    if not lists:
        return {"train": partial(read_voc, _xml_in(folder), image_dirs, str(folder))}
    return {split: partial(_read_listed, p, folder, image_dirs) for split, p in lists.items()}


def _xml_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.[xX][mM][lL]"))  # macOS leaves ._name.xml files in archives.


def _read_listed(listing: Path, folder: Path, image_dirs: list[Path]) -> Annotations:
    try:
        stems = [line.strip() for line in listing.read_text(encoding="utf-8-sig").splitlines()]
    except UnicodeDecodeError as error:
        raise MMRelError(f"{listing}: is not UTF-8 text. Save it as UTF-8.") from error
    present = {path.stem: path for path in _xml_in(folder)}
    files = [present.get(stem, folder / f"{stem}.xml") for stem in dict.fromkeys(stems) if stem]
    return read_voc(files, image_dirs, str(listing))

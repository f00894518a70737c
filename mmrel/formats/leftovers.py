"""What a data set's folder holds that no split reads, and what two splits share."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import combinations
from pathlib import Path

from mmrel.formats.annotations import Annotations
from mmrel.formats.disk import is_image, walk
from mmrel.formats.json_layout import holds_annotations, is_other_json
from mmrel.formats.reading import may_overlap
from mmrel.formats.voc import xml_files_in

_MAX_JSON_FILES = 20  # In a folder. More are a file for each image, which is no layout of mmrel's.


def unread(root: Path, sources: Iterable[Path], splits: Iterable[Annotations]) -> Iterator[str]:
    """A line for each folder of images, xml or label files, and for each json file, that no split uses."""
    image_folders = {os.path.dirname(scene.path) for split in splits for scene in split.scenes if scene.path}
    used_images, used_sources = set(map(os.path.realpath, image_folders)), set(map(os.path.realpath, sources))
    advice = "docs/data.md lists the layouts that are read"
    for folder, names in walk(root):
        real = os.path.realpath(folder)
        images = sum(map(is_image, names))
        xml_files = sum(name.lower().endswith(".xml") for name in names)
        if images and real not in used_images:
            yield f"{folder}: its {images} images are in no split. {advice}"
        elif xml_files and real not in used_sources and xml_files_in(folder):
            yield f"{folder}: its {xml_files} xml files are in no split. {advice}"
        elif _holds_labels_without_images(folder.relative_to(root), names, root):
            yield f"{folder}: its label files have no matching folder of images, and are in no split"

        json_files = [folder / name for name in names if name.lower().endswith(".json")]
        for file in json_files if len(json_files) <= _MAX_JSON_FILES else ():
            if os.path.realpath(file) not in used_sources and not is_other_json(file) and holds_annotations(file):
                yield f"{file}: is not read, since another file or folder makes each split. {advice}"


def _holds_labels_without_images(folder: Path, names: list[str], root: Path) -> bool:
    """As labels/valid does, beside images/val."""
    if "labels" not in folder.parts or folder.name == "labels":
        return False
    twin = root.joinpath(*("images" if part == "labels" else part for part in folder.parts))
    return any(name.endswith(".txt") for name in names) and not twin.is_dir()


def shared_images(splits: Mapping[str, Annotations]) -> Iterator[str]:
    """A line for each two splits that have image files in common."""
    real_folder = cache(os.path.realpath)
    files = {}
    for name, split in splits.items():
        paths = (os.path.split(scene.path) for scene in split.scenes if scene.path)
        files[name] = {os.path.join(real_folder(folder), file_name) for folder, file_name in paths}
    for first, second in combinations(splits, 2):
        both = [] if may_overlap(first, second) else sorted(filter(os.path.isfile, files[first] & files[second]))
        if both:
            source = splits[second].source
            yield f"{source}: {len(both)} images of the {second} split are in {first} too (first: {both[0]})"

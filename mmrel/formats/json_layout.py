"""Finds the splits of the formats that have one json file a split: COCO's and Label Studio's."""

import json
import re
from functools import partial
from itertools import islice
from pathlib import Path

from mmrel.formats.coco import image_folders, read_coco
from mmrel.formats.disk import files_in, subfolders
from mmrel.formats.label_studio import read_label_studio
from mmrel.formats.layout import Layout, one_per_split
from mmrel.formats.reading import split_called, split_in

LABELS_SUFFIX = ".labels.json"  # `mmrel label` writes SPLIT.labels.json, which stands in for a split in another format.
_NO_SPLITS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_", "predictions.json")
_HEAD = 65536  # Bytes that tell a file's format.
_COCO = re.compile(r'\s*\{.*"(images|annotations|categories|rel_annotations)"\s*:\s*\[', re.DOTALL)
_LABEL_STUDIO = re.compile(r'\s*\[\s*\{.*"(data|annotations|annotation_id)"\s*:', re.DOTALL)


def _head(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            head = stream.read(_HEAD)
    except OSError:  # Reading it as a split says why.
        return ""
    return head.decode(json.detect_encoding(head), errors="replace")


def holds_annotations(file: Path) -> bool:
    """Judged by its start, as against a photo's sidecar or a tool's settings."""
    head = _head(file)
    return bool(_COCO.match(head) or _LABEL_STUDIO.match(head))


def is_other_json(file: Path) -> bool:
    """COCO's other tasks, a model's results, and what `mmrel label` writes."""
    return file.name.startswith(_NO_SPLITS) or file.name.endswith(LABELS_SUFFIX)


def named_json_layout(root: Path) -> Layout:
    """The files whose path speaks of a split."""
    named = [(split, file) for split, file in _json_files(root) if split]
    return _layout(root, [(split, file) for split, file in named if file == root or not _is_stray(file)])


def _is_stray(file: Path) -> bool:
    """Such as train_stats.json. A file that may be a broken split is none: it must be refused when it is read."""
    return not split_called(file.stem) and not holds_annotations(file) and _is_json(_head(file))


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def lone_json_layout(root: Path) -> Layout:
    """One file of any name. Without one, a broken file is taken, so that reading it names the fault."""
    files = [file for _, file in _json_files(root)]
    likely = [file for file in files if file == root or holds_annotations(file)]
    broken = (file for file in files if file.is_file() and file.stat().st_size < _HEAD and not _is_json(_head(file)))
    return _layout(root, [("train", file) for file in likely or islice(broken, 1)])


def _json_files(root: Path) -> list[tuple[str | None, Path]]:
    """Each with the split that its path speaks of."""
    if root.is_file():
        return [(split_in(root.stem), root)] if root.suffix.lower() not in (".xml", ".yaml", ".yml") else []
    below = [folder for folder in subfolders(root) if folder.name.lower() == "annotations" or split_in(folder.name)]
    files = [file for folder in (root, *below) for file in files_in(folder, ".json") if not is_other_json(file)]
    return [(split_in(*file.relative_to(root).parts), file) for file in files]


def _layout(root: Path, found: list[tuple[str, Path]]) -> Layout:
    layout = Layout()
    for split, file in one_per_split(found).items():
        folders = image_folders(file, root if root.is_dir() else None, split)
        layout.sources.append(file)
        if _LABEL_STUDIO.match(_head(file)):
            layout.readers[split] = partial(read_label_studio, file, folders)
        else:
            layout.readers[split] = partial(read_coco, file, folders, unfinished=True)
            layout.coco_files[split] = file
    return layout

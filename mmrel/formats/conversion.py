"""Writes any data set as native files, or as tasks for Label Studio."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.cleaning import cleaned
from mmrel.formats.coco import write_coco
from mmrel.formats.folder import DataFolder, open_folder
from mmrel.formats.image_search import ImageFolders, place_images
from mmrel.formats.label_studio_tasks import write_config, write_tasks


def convert(source: str | Path, out: str | Path) -> list[Path]:
    """Write SPLIT.json for each split into the folder `out`, or the only split into the file `out`.

    Boxes are written as they are, unclipped. Images stay where they are, and the files name the way to them.
    """
    splits = _read_all(open_folder(source), Path(out))
    for target, annotations in splits.items():
        scenes = [_seen_from(target, scene) for scene in annotations.scenes]
        write_coco(replace(annotations, scenes=scenes), target, annotations.has_scores)
    return list(splits)


class LabelStudioProject(NamedTuple):
    """What has been written for Label Studio.

    Attributes:
        images: the folder that holds all images, or None if none was found.
        document_root: the folder that the tasks' URLs start from.
        missing: the names of the images that were not found.
    """

    tasks: list[Path]
    config: Path
    images: Path | None
    document_root: Path
    missing: list[str]


def convert_to_label_studio(source: str | Path, out: str | Path, images: Path | None = None) -> LabelStudioProject:
    """As `convert`, with a labelling config beside the tasks. Boxes are `cleaned`, since they must lie in the image.

    Args:
        images: where the images are, if not with the annotations, as for a predictions.json.
    """
    out = Path(out)
    config = out.with_suffix(".xml") if _is_file_name(out) else out / "label_config.xml"
    _refuse_existing([config])
    if images and not images.is_dir():
        raise MMRelError(f"--images {images}: no such folder.")
    splits = {target: cleaned(split).checked() for target, split in _read_all(open_folder(source), out).items()}
    for annotations in splits.values() if images else ():
        place_images(annotations, ImageFolders([Path(str(images))]))
        annotations.checked()

    scenes = [scene for annotations in splits.values() for scene in annotations.scenes]
    missing = [scene.name for scene in scenes if not (scene.path and scene.path.is_file())]
    folders = {scene.path.parent for scene in scenes if scene.path and scene.path.is_file()}
    common = Path(os.path.commonpath([folder.resolve() for folder in folders])) if folders else None
    document_root = common.parent if common else out  # Label Studio wants the images' folder to be below it.
    for target, annotations in splits.items():
        write_tasks(annotations, target, document_root)
    classes = dict.fromkeys(name for annotations in splits.values() for name in annotations.classes)
    predicates = dict.fromkeys(name for annotations in splits.values() for name in annotations.predicates)
    write_config(list(classes), list(predicates), config)
    return LabelStudioProject(list(splits), config, common, document_root, missing)


def _is_file_name(out: Path) -> bool:
    return out.suffix.lower() == ".json"


def _refuse_existing(targets: list[Path]) -> None:
    if taken := [target for target in targets if target.exists()]:
        raise MMRelError(f"{taken[0]}: exists already. Remove it, or choose another OUT.")


def _read_all(folder: DataFolder, out: Path) -> dict[Path, Annotations]:
    """Each split by the file that it goes to. All are read before any is written."""
    if _is_file_name(out) and len(folder.all_splits) > 1:
        raise MMRelError(f"{folder.root}: has the splits {', '.join(folder.all_splits)}, so OUT must be a folder.")
    targets = {split: out if _is_file_name(out) else out / f"{split}.json" for split in folder.all_splits}
    _refuse_existing(list(targets.values()))
    splits = {}
    for split, target in targets.items():
        annotations = folder.as_written(split, unfinished=True)
        if split not in folder.splits:  # Its images are yet to be labelled, and not known to be empty.
            annotations.scenes = [replace(scene, done=False) for scene in annotations.scenes]
        splits[target] = annotations
    return splits


def _seen_from(target: Path, scene: Scene) -> Scene:
    if scene.path is None or not scene.path.is_file():
        return scene
    return replace(scene, name=Path(os.path.relpath(scene.path, target.parent.resolve())).as_posix())

"""Writes any data set as native files."""

import os
from dataclasses import replace
from pathlib import Path

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Scene
from mmrel.formats.coco import write_coco
from mmrel.formats.folder import open_folder


def convert(source: str | Path, out: str | Path) -> list[Path]:
    """Write SPLIT.json for each split into the folder `out`, or the only split into the file `out`.

    Boxes are written as they are, unclipped. Images stay where they are, and the files name the way to them.
    """
    folder, out = open_folder(source), Path(out)
    if out.suffix.lower() == ".json" and len(folder.splits) > 1:
        raise MMRelError(f"{source}: has the splits {', '.join(folder.splits)}, so OUT must be a folder.")
    targets = {split: out if out.suffix.lower() == ".json" else out / f"{split}.json" for split in folder.splits}
    if taken := [target for target in targets.values() if target.exists()]:
        raise MMRelError(f"{taken[0]}: exists already. Remove it, or choose another OUT.")
    splits = {target: folder.as_written(split) for split, target in targets.items()}  # Read all before writing any.
    for target, annotations in splits.items():
        write_coco(replace(annotations, scenes=[_seen_from(target, scene) for scene in annotations.scenes]), target)
    return list(splits)


def _seen_from(target: Path, scene: Scene) -> Scene:
    if scene.path is None or not scene.path.is_file():
        return scene
    return replace(scene, name=Path(os.path.relpath(scene.path, target.parent.resolve())).as_posix())

"""Counts what a data set holds."""

from collections.abc import Iterable

from mmrel.formats.annotations import Scene
from mmrel.formats.folder import DataFolder


def _counts(scenes: Iterable[Scene]) -> dict:
    sizes = [(len(scene.boxes), len(scene.relations)) for scene in scenes]
    return dict(images=len(sizes), boxes=sum(size[0] for size in sizes), relations=sum(size[1] for size in sizes))


def summarise_folder(folder: DataFolder) -> dict:
    """Totals, and the same for each split. VOC's trainval repeats train and val, and then does not count again."""
    splits = {name: folder.split(name) for name in folder.splits}
    counted = [part for name, part in splits.items() if name != "trainval" or "train" not in splits]
    return _counts(scene for part in counted for scene in part.scenes) | dict(
        classes=folder.classes,
        predicates=folder.predicates,
        problems=[problem for part in counted for problem in part.problems],
        splits={
            name: _counts(part.scenes) | dict(classes=part.classes, predicates=part.predicates, problems=part.problems)
            for name, part in splits.items()
        },
    )

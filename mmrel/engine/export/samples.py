"""The images that an export is checked, calibrated and scored on."""

import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import matplotlib
import numpy as np

from mmrel.engine.export.checking import timed
from mmrel.errors import MMRelError
from mmrel.evaluation.protocols import TASKS
from mmrel.evaluation.scorer import Scorer
from mmrel.formats.annotations import Annotations
from mmrel.formats.folder import open_folder
from mmrel.formats.images import read_rgb

_CHECKED = 3
_CALIBRATED = 16
_SCORED = 100
_METRICS = ("coco/bbox_mAP", "coco/bbox_mAP_50", "R@50", "mR@50")

_Item = TypeVar("_Item")


@dataclass
class Samples:
    """
    Attributes:
        checked, calibrated: image files.
        held_out: the scenes that accuracy is measured on.
    """

    checked: list[Path]
    calibrated: list[Path]
    held_out: Annotations

    @classmethod
    def for_checking(cls, trained_on: str | None) -> "Samples":
        """From the model's own data set if that is still there, and otherwise the portrait that matplotlib has."""
        if trained_on:
            with suppress(MMRelError, OSError):
                return cls.of(trained_on)
        portrait = Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg")
        return cls(checked=[portrait], calibrated=[], held_out=Annotations("", [], []))

    @classmethod
    def of(cls, data: str | Path) -> "Samples":
        """The first that is checked is the held-out image with the most boxes."""
        folder = open_folder(data)
        held_out = folder.split(folder.first_of("val") or folder.test_split)
        training = folder.split(folder.train_split) if folder.train_split in folder.splits else held_out
        scenes = [scene for scene in held_out.scenes if scene.path]
        training_files = [scene.path for scene in training.scenes if scene.path]
        if not scenes or not training_files:
            raise MMRelError(f"{data}: has annotations but no images. Export needs the images.")
        most_boxes_first = sorted(scenes, key=lambda scene: -len(scene.boxes))
        return cls(
            checked=[scene.path for scene in _spread(most_boxes_first, _CHECKED) if scene.path],
            calibrated=_spread(training_files, _CALIBRATED),
            held_out=replace(held_out, scenes=_spread(scenes, _SCORED)),
        )


def read_array(path: Path) -> np.ndarray:
    """uint8 [H, W, 3] in RGB."""
    return np.asarray(read_rgb(path))


def accuracy(model: Any, truth: Annotations) -> tuple[dict[str, float], float]:
    """mAP, with recalls where both have relations, and the seconds an image. Labels that it lacks count as missed."""
    classes = list(dict.fromkeys([*model.classes, *truth.classes]))
    predicates = list(dict.fromkeys([*model.predicates, *truth.predicates]))
    has_relations = bool(set(model.predicates) & set(truth.predicates))
    scorer = Scorer(TASKS["sgdet"], classes, predicates if has_relations else [])

    scored, times = [], []
    for scene in truth.renamed(classes, predicates).scenes:
        assert scene.path is not None
        found, seconds = timed(model, read_array(scene.path))
        scored.append(scorer.score(scene, found))
        times.append(seconds)
    metrics = scorer.metrics(scored, each_class=False, each_predicate=False)
    return {name: metrics[name] for name in _METRICS if name in metrics}, statistics.median(times)


def _spread(items: Sequence[_Item], count: int) -> list[_Item]:
    """At most `count`, from the first on at even steps."""
    count = min(count, len(items))
    return [items[place * len(items) // count] for place in range(count)]

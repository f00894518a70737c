"""Counts what a data set holds."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from mmrel.formats.annotations import Annotations
from mmrel.formats.folder import DataFolder


def _summary(parts: Sequence[Annotations], of_folder: Sequence[str] = ()) -> dict:
    classes: Counter[str] = Counter()
    predicates: Counter[str] = Counter()
    for part in parts:
        labels, kinds = [s.labels for s in part.scenes], [s.relations[:, 1] for s in part.scenes]
        for counts, names, used in ((classes, part.classes, labels), (predicates, part.predicates, kinds)):
            rows = np.bincount(np.concatenate([np.zeros(0, np.int64), *used]), minlength=len(names))
            counts.update(dict(zip(names, rows.tolist())))
    errors = [error for part in parts for error in part.errors]
    problems = [problem for part in parts for problem in part.problems]
    guesses = [guess for part in parts for guess in part.guesses]
    return dict(
        images=sum(len(part.scenes) for part in parts),
        boxes=classes.total(),
        relations=predicates.total(),
        classes=list(classes),
        predicates=list(predicates),
        counts=dict(classes=classes, predicates=predicates),
        problems=[*errors, *of_folder, *problems, *guesses],
        errors=errors,
    )


def summarise_folder(folder: DataFolder) -> dict:
    """Totals, and the same for each split. VOC's trainval repeats train and val, and then does not count again."""
    splits = {name: folder.split(name, strict=False) for name in folder.splits}
    counted = [part for name, part in splits.items() if name != "trainval" or "train" not in splits]
    each_split = {name: _summary([part]) for name, part in splits.items()}
    return _summary(counted, folder.problems()) | dict(splits=each_split)

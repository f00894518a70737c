"""Repairs that ground truth needs whatever its format. Each is counted in `problems`."""

from collections import Counter
from dataclasses import replace

import numpy as np

from mmrel.formats.annotations import Annotations, Scene
from mmrel.limits import MAX_BOXES

_ROUNDING = 1.0  # Pixels that a box may stick out without being worth a mention.
_CLIPPED = "boxes were clipped to their image"
_ENOUGH = 10  # Boxes, to tell a habit of the file from chance.


def cleaned(annotations: Annotations) -> Annotations:
    """Boxes are clipped to their image, and repeated ones merged. Those without area go, with their relations.

    Repeated relations and self-relations stay: the benchmarks have them, and their published figures count them.
    """
    source, errors, scenes = annotations.source, list(annotations.errors), []
    counts: Counter[str] = Counter()
    first: dict[str, str] = {}
    for scene in annotations.scenes:
        if len(scene.boxes) > MAX_BOXES:
            errors.append(f"{source}: {scene.name} has {len(scene.boxes):,} boxes, over the limit of {MAX_BOXES:,}.")
            continue
        kept, found = _cleaned(scene)
        for problem, count in found.items():
            if count:
                counts[problem] += int(count)
                first.setdefault(problem, scene.name)
        scenes.append(kept)
    if cause := _wrong_units(annotations.scenes, counts[_CLIPPED]):
        errors.append(f"{source}: {cause}. A box must be in the image's pixels, and COCO's is [x, y, width, height].")
    problems = [f"{source}: {n} {problem} (first: {first[problem]})" for problem, n in counts.items()]
    return replace(annotations, scenes=scenes, problems=annotations.problems + problems, errors=errors)


def _cleaned(scene: Scene) -> tuple[Scene, dict]:
    boxes = np.minimum(np.maximum(scene.boxes, 0), [scene.width, scene.height] * 2)
    solid = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
    kept, firsts = replace(scene, boxes=boxes), {}  # type: ignore[var-annotated]
    rows = map(tuple, np.column_stack([scene.boxes, scene.labels, scene.crowd]).tolist())
    originals = np.array([firsts.setdefault(row, i) for i, row in enumerate(rows)], dtype=np.int64)
    if len(firsts) < len(boxes) or not solid.all():
        kept.relations = scene.relations.copy()
        kept.relations[:, [0, 2]] = originals[scene.relations[:, [0, 2]]]
        kept = kept.keep_boxes(solid & (originals == np.arange(len(boxes))))
    relations = list(map(tuple, kept.relations.tolist()))
    return kept, {
        "boxes without area inside their image were dropped": len(boxes) - np.count_nonzero(solid),
        _CLIPPED: np.count_nonzero(solid & (np.abs(boxes - scene.boxes) > _ROUNDING).any(1)),
        "repeated boxes were merged": np.count_nonzero(solid) - len(kept.boxes),
        "relations were dropped with their boxes": len(scene.relations) - len(relations),
        "relations are repeats": len(relations) - len(set(relations)),
        "relations join a box to itself and cannot be learned": sum(s == o for s, _, o in relations),
        "images have no boxes, and count as background": not len(kept.boxes),
    }


def _wrong_units(scenes: list[Scene], num_clipped: int) -> str:
    total = sum(len(scene.boxes) for scene in scenes)
    if total and all(scene.boxes.max(initial=0) <= 2 < max(scene.width, scene.height) / 8 for scene in scenes):
        return "all its boxes lie within two pixels of the corner, so they are fractions of the image"
    starts_before_sizes = all((2 * scene.boxes[:, :2] < scene.boxes[:, 2:]).all() for scene in scenes)
    if total >= _ENOUGH and num_clipped > total / 4 and starts_before_sizes:
        return f"{num_clipped} of its {total} boxes stick out of their image, as they would if they held two corners"
    return ""

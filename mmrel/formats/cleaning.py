"""Repairs that ground truth needs whatever its format. Each is counted in `problems`."""

from collections import Counter
from dataclasses import replace

import numpy as np

from mmrel.formats.annotations import Annotations

_ROUNDING = 1.0  # Pixels that a box may stick out without being worth a mention.


def cleaned(annotations: Annotations) -> Annotations:
    """Boxes clipped to their image. Those left without area are dropped, with their relations."""
    counts: Counter[str] = Counter()
    first: dict[str, str] = {}
    scenes = []
    for scene in annotations.scenes:
        boxes = scene.boxes.clip(0, [scene.width, scene.height] * 2)
        solid = (boxes[:, 2:] - boxes[:, :2]).min(1) > 0
        kept = replace(scene, boxes=boxes) if solid.all() else replace(scene, boxes=boxes).keep_boxes(solid)
        found = {
            "boxes without area inside their image were dropped": (~solid).sum(),
            "boxes were clipped to their image": (solid & (np.abs(boxes - scene.boxes) > _ROUNDING).any(1)).sum(),
            "relations were dropped with their boxes": len(scene.relations) - len(kept.relations),
            "relations join a box to itself and cannot be learned": (
                kept.relations[:, 0] == kept.relations[:, 2]
            ).sum(),
            "image files are missing": scene.path is not None and not scene.path.is_file(),
        }
        for problem, count in found.items():
            if count:
                counts[problem] += int(count)
                first.setdefault(problem, scene.name)
        scenes.append(kept)
    problems = [f"{annotations.source}: {n} {problem} (first: {first[problem]})" for problem, n in counts.items()]
    return replace(annotations, scenes=scenes, problems=annotations.problems + problems)

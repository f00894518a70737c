"""Small scenes of overlapping shapes, for trying mmrel without a data set.

"left of", "right of" and "overlaps" follow from the boxes. "is tied to" (a black line) and "is chained to" (a white
one) show only in the pixels. A pair can have several predicates, and every true relation is annotated.
"""

from collections.abc import Callable
from itertools import permutations
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.coco import write_coco

CLASSES = ["disc", "square", "triangle"]
PREDICATES = ["left of", "right of", "overlaps", "is tied to", "is chained to"]
SIZE = 160
_COLOURS = [(220, 60, 50), (50, 160, 70), (50, 100, 220), (240, 190, 40), (160, 70, 190), (40, 190, 200)]
_MAX_COVER = 0.35  # Of the smaller box, so that no shape is hidden.


def write_scenes(folder: Path, num_train: int = 300, num_val: int = 40, seed: int = 0) -> None:
    """Write train.json, val.json and images/ into `folder`."""
    write_generated(folder, generate_scene, CLASSES, PREDICATES, num_train, num_val, seed)


def write_generated(
    folder: Path,
    generate: Callable[[np.random.Generator, str], tuple[Image.Image, Scene]],
    classes: list[str],
    predicates: list[str],
    num_train: int,
    num_val: int,
    seed: int = 0,
) -> None:
    """A data set of the scenes that `generate` draws, each from a file name."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for number, (split, count) in enumerate({"train": num_train, "val": num_val}.items()):
        rng, scenes = np.random.default_rng([seed, number]), []
        for i in range(count):
            image, scene = generate(rng, f"{split}_{i:04d}.png")
            image.save(folder / "images" / scene.name)
            scenes.append(scene)
        write_coco(Annotations(split, scenes, classes, predicates), folder / f"{split}.json")


def generate_scene(rng: np.random.Generator, name: str) -> tuple[Image.Image, Scene]:
    boxes = _place_boxes(rng, count=int(rng.integers(3, 6)))
    labels, colours = rng.integers(len(CLASSES), size=len(boxes)), rng.integers(len(_COLOURS), size=len(boxes))
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    tie = next(({i, j} for i, j in permutations(range(len(boxes)), 2) if _can_tie(boxes, i, j)), set())

    image = Image.fromarray((rng.integers(150, 185) + rng.integers(-10, 10, (SIZE, SIZE, 3))).astype(np.uint8))
    draw = ImageDraw.Draw(image)
    chained = rng.random() < 0.4
    if tie:
        draw.line([tuple(centres[i]) for i in tie], fill="white" if chained else "black", width=4)
    for (x1, y1, x2, y2), label, colour in zip((boxes - [0, 0, 1, 1]).tolist(), labels, colours):
        outline = [((x1 + x2) / 2, y1), (x2, y2), (x1, y2)] if CLASSES[label] == "triangle" else [x1, y1, x2, y2]
        (draw.ellipse, draw.rectangle, draw.polygon)[label](outline, fill=_COLOURS[colour], outline="white")

    relations = []
    for i, j in permutations(range(len(boxes)), 2):
        level = abs(centres[i, 1] - centres[j, 1]) < SIZE / 8
        holds = [
            level and centres[i, 0] < centres[j, 0],
            level and centres[i, 0] > centres[j, 0],
            _cover(boxes[i], boxes[j]) > 0,
            {i, j} == tie and not chained,
            {i, j} == tie and chained,
        ]
        relations += [(i, predicate, j) for predicate in np.flatnonzero(holds)]
    return image, Scene.of(name, (SIZE, SIZE), boxes, labels, relations)


def _cover(a: np.ndarray, b: np.ndarray) -> float:
    shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(min=0).prod()
    return shared / min((a[2:] - a[:2]).prod(), (b[2:] - b[:2]).prod())


def _place_boxes(rng: np.random.Generator, count: int) -> np.ndarray:
    boxes: list[np.ndarray] = []
    while len(boxes) < count:
        side = rng.integers(26, 46)
        corner = rng.integers(0, SIZE - side, size=2)
        box = np.concatenate([corner, corner + side])
        if all(_cover(box, other) <= _MAX_COVER for other in boxes):
            boxes.append(box)
    return np.array(boxes)


def _can_tie(boxes: np.ndarray, i: int, j: int) -> bool:
    """A line between the two would show, and touch no third shape."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    points = np.linspace(centres[i], centres[j], 20)[:, None]
    inside = np.minimum(points - boxes[:, :2], boxes[:, 2:] - points).min(2) >= 0
    return bool((~inside.any(1)).sum() >= 5 and not np.delete(inside, [i, j], axis=1).any())

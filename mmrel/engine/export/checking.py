"""Compares an exported model with the torch model that it came from."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mmrel.evaluation.boxes import overlaps_of
from mmrel.formats.annotations import Scene

_SAME_IOU = 0.9
_SAME_SCORE = 0.05
_LEAST_COMPARED = 10  # So many of the best are compared where none would be shown, as with an untrained model.
_CROWD_GRID = 3
_GREY = 128


class Agreement(NamedTuple):
    """Of the boxes or triplets that either model shows, how many the other has too."""

    shared: int
    total: int


class Comparison(NamedTuple):
    """On one image."""

    name: str
    boxes: Agreement
    triplets: Agreement
    torch_seconds: float
    onnx_seconds: float


def with_empty_and_crowded(photos: Mapping[str, np.ndarray], resize: Callable) -> dict[str, np.ndarray]:
    """`photos`, a grey image, and a mosaic of the first photo. `resize` brings an image to the model's size."""
    first = resize(next(iter(photos.values())))
    mosaic = np.tile(first, (_CROWD_GRID, _CROWD_GRID, 1))
    return {**photos, "(empty)": np.full_like(first, _GREY), "(crowded)": resize(mosaic)}


def compare(reference: Any, exported: Any, images: Mapping[str, np.ndarray]) -> list[Comparison]:
    """Both models are called on RGB images, and give a `Scene`. The reference has the thresholds."""
    comparisons = []
    for name, rgb in images.items():
        expected, torch_seconds = timed(reference, rgb)
        found, onnx_seconds = timed(exported, rgb)
        is_flat = rgb.min() == rgb.max()  # All its places tie, and the two libraries break ties in their own ways.
        least = 0 if is_flat else _LEAST_COMPARED

        same_boxes = _same_boxes(expected, found)
        same_triplets = _same_triplets(expected, found, same_boxes)
        boxes = _agreement(same_boxes, expected.scores, found.scores, reference.box_thr, least)
        triplets = _agreement(
            same_triplets, expected.relation_scores, found.relation_scores, reference.triplet_thr, least
        )
        comparisons.append(Comparison(name, boxes, triplets, torch_seconds, onnx_seconds))
    return comparisons


def least_agreement(comparisons: Sequence[Comparison]) -> float:
    """Over all the images, the share of the boxes or that of the triplets, whichever is lower."""
    shares = [1.0]
    for agreements in ([one.boxes for one in comparisons], [one.triplets for one in comparisons]):
        if total := sum(agreement.total for agreement in agreements):
            shares.append(sum(agreement.shared for agreement in agreements) / total)
    return min(shares)


def timed(model: Any, rgb: np.ndarray) -> tuple[Scene, float]:
    start = time.perf_counter()
    scene = model(rgb)
    return scene, time.perf_counter() - start


def _same_boxes(first: Scene, second: Scene) -> np.ndarray:
    """[N, M]. Each box grows by a pixel, since one that was clipped to the image's edge may have no area."""
    first, second = (replace(scene, boxes=scene.boxes + np.array([-1, -1, 1, 1])) for scene in (first, second))
    return overlaps_of(first, second) >= _SAME_IOU


def _same_triplets(first: Scene, second: Scene, same_boxes: np.ndarray) -> np.ndarray:
    """[T, U]."""
    subjects, predicates, objects = first.relations.T[..., None]
    other_subjects, other_predicates, other_objects = second.relations.T
    same_ends = same_boxes[subjects, other_subjects] & same_boxes[objects, other_objects]
    return same_ends & (predicates == other_predicates)


def _agreement(
    same: np.ndarray, scores: np.ndarray, other_scores: np.ndarray, threshold: float, least: int
) -> Agreement:
    """For two lists with the best first, where `same` [N, M] says which entries are the same but for their scores."""
    is_pair = same & (np.abs(scores[:, None] - other_scores) <= _SAME_SCORE)
    is_shown, other_is_shown = scores >= threshold, other_scores >= threshold
    if not is_shown.any():
        is_shown[:least] = other_is_shown[:least] = True
    shared = int((is_shown & is_pair.any(axis=1)).sum())
    only_the_others = int((other_is_shown & ~is_pair.any(axis=0)).sum())
    return Agreement(shared, total=int(is_shown.sum()) + only_the_others)

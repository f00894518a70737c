"""Matches predicted triplets to annotated ones, and sums the matches up."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mmrel.evaluation.protocols import Task
from mmrel.formats.annotations import Scene

_MIN_IOU = 0.5
_NEVER = np.iinfo(np.int64).max


@dataclass
class Matches:
    """One image's outcome, for G annotated triplets.

    Attributes:
        predicates: [G].
        ranks: [G], the place from 0 of the prediction that found each.
        num_confident: the predictions that reach the score threshold.
        num_right: those among them that found an annotation of their own.
    """

    predicates: np.ndarray
    ranks: np.ndarray
    num_confident: int
    num_right: int


def _iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Row by row. Both protocols count a box's two end pixels."""
    shared = (np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2]) + 1).clip(min=0).prod(1)
    return shared / ((a[:, 2:] - a[:, :2] + 1).prod(1) + (b[:, 2:] - b[:, :2] + 1).prod(1) - shared)


def _places(scene: Scene, relations: np.ndarray, by_union: bool) -> list[np.ndarray]:
    subjects, objects = scene.boxes[relations[:, 0]], scene.boxes[relations[:, 2]]
    if by_union:
        return [np.hstack([np.minimum(subjects, objects)[:, :2], np.maximum(subjects, objects)[:, 2:]])]
    return [subjects, objects]


def ranked(predicted: Scene, k: int | None) -> Scene:
    """Triplets by falling score, with at most `k` for each pair of boxes."""
    predicted = predicted.keep_relations(np.argsort(-predicted.relation_scores, kind="stable"))
    if k is None:
        return predicted
    pairs = predicted.relations[:, 0] * len(predicted.boxes) + predicted.relations[:, 2]
    order = np.argsort(pairs, kind="stable")
    places = np.arange(len(pairs)) - np.searchsorted(pairs[order], pairs[order])
    return predicted.keep_relations(np.sort(order[places < k]))


def match(truth: Scene, predicted: Scene, task: Task, k: int | None, score_thr: float) -> Matches:
    predicted = ranked(predicted, k)
    same = predicted.relations[:, 1, None] == truth.relations[:, 1]
    for end in (0, 2):
        same &= predicted.labels[predicted.relations[:, end], None] == truth.labels[truth.relations[:, end]]
    ranks, rows = same.nonzero()
    ours, theirs = (_places(s, s.relations[i], task.by_union) for s, i in ((predicted, ranks), (truth, rows)))
    overlaps = np.min([_iou(a, b) for a, b in zip(ours, theirs)], axis=0)
    order = np.lexsort((-overlaps, ranks))
    order = order[overlaps[order] >= _MIN_IOU]

    by_any, one_to_one = np.full((2, len(truth.relations)), _NEVER)
    np.minimum.at(by_any, rows[order], ranks[order])
    last_used = -1
    for rank, row in zip(ranks[order].tolist(), rows[order].tolist()):
        if rank != last_used and one_to_one[row] == _NEVER:
            one_to_one[row] = last_used = rank
    confident = int((predicted.relation_scores >= score_thr).sum())
    found_at = one_to_one if task.protocol == "vrd" else by_any
    return Matches(truth.relations[:, 1], found_at, confident, int((one_to_one < confident).sum()))


def summarise(matches: Sequence[Matches], task: Task, tops: Sequence[int] = (20, 50, 100)) -> dict[str, float]:
    """R@N, mR@N, precision, recall and F1. Empty if no image has a relation."""
    sizes = [len(one.ranks) for one in matches]
    if not sum(sizes):
        return {}
    predicates, ranks = (np.concatenate([getattr(one, name) for one in matches]) for name in ("predicates", "ranks"))
    # vrd pools all annotations; vg150 averages over images. Either is a weighted mean over annotations.
    units = np.repeat(np.arange(len(matches)) * (task.protocol == "vg150"), sizes)

    def recall(top: int, rows: np.ndarray) -> float:
        return float(np.average(ranks[rows] < top, weights=1 / np.bincount(units[rows])[units[rows]]))

    by_predicate = [np.flatnonzero(predicates == predicate) for predicate in np.unique(predicates)]
    metrics = {f"R@{top}": recall(top, np.arange(len(ranks))) for top in tops}
    metrics |= {f"mR@{top}": float(np.mean([recall(top, rows) for rows in by_predicate])) for top in tops}
    right, confident = sum(one.num_right for one in matches), sum(one.num_confident for one in matches)
    f1 = 2 * right / (confident + len(ranks))
    return metrics | dict(precision=right / max(confident, 1), recall=right / len(ranks), F1=f1)

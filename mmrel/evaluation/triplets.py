"""Matches predicted triplets to annotated ones, and sums the matches up."""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np

from mmrel.evaluation.protocols import TOPS, Task
from mmrel.formats.annotations import Scene

_MIN_IOU = 0.5
_NEVER = np.iinfo(np.int64).max


@dataclass
class Matches:
    """One image's outcome, for G annotated triplets.

    Attributes:
        predicates: [G].
        ranks: [G], the place from 0 of the prediction that found each.
        guesses, scores: [T], the predictions' predicates and scores, best first.
        right: [T], whether each found an annotation of its own.
        num_confident: the predictions that reach the score threshold.
    """

    predicates: np.ndarray
    ranks: np.ndarray
    guesses: np.ndarray
    scores: np.ndarray
    right: np.ndarray
    num_confident: int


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
    guesses, scores = predicted.relations[:, 1].astype(np.int32), predicted.relation_scores.astype(np.float32)
    right = np.zeros(len(scores), dtype=bool)
    right[one_to_one[one_to_one != _NEVER]] = True
    return Matches(truth.relations[:, 1], found_at, guesses, scores, right, confident)


def unseen(truth: Scene, classes: Sequence[str], predicates: Sequence[str], seen: Container) -> np.ndarray:
    """[G], for the annotations whose three names never occur together in training."""
    return np.array([name not in seen for name in truth.triplet_names(classes, predicates)], dtype=bool)


def _average_precisions(matches: Sequence[Matches], counts: dict[int, int]) -> list[float]:
    """For each predicate, which has `counts` annotations: the area under its precision's envelope, as in VOC 2010."""
    guesses, scores, right = (
        np.concatenate([getattr(m, name) for m in matches]) for name in ("guesses", "scores", "right")
    )
    order = np.lexsort((-scores, guesses))
    guesses, right, areas = guesses[order], right[order], []
    for predicate, count in counts.items():
        own = right[slice(*np.searchsorted(guesses, [predicate, predicate + 1]))]
        precision = own.cumsum() / np.arange(1, len(own) + 1)
        areas.append(float(np.maximum.accumulate(precision[::-1])[::-1][own].sum() / count))
    return areas


def _best_threshold(matches: Sequence[Matches], num_annotations: int) -> dict[str, float]:
    """In steps of 0.01."""
    scores, right = (np.concatenate([getattr(one, name) for one in matches]) for name in ("scores", "right"))
    steps = (100 * scores).clip(0, 99).astype(int)
    shown, found = (np.bincount(steps, weights, 100)[::-1].cumsum()[::-1] for weights in (None, right))
    f1 = 2 * found / (shown + num_annotations)
    return dict(best_F1=float(f1.max()), best_score_thr=int(f1.argmax()) / 100)


def recalls(
    matches: Sequence[Matches],
    task: Task,
    tops: Sequence[int] = TOPS,
    novel: Sequence[np.ndarray] | None = None,
    predicates: Sequence[str] = (),
    prefix: str = "",
) -> dict[str, float]:
    """R@N, mR@N and zR@N. Empty if no image has a relation.

    Args:
        novel: for each image, what `unseen` gives, for zR@N.
        predicates: the names, for each predicate's own figures.
        prefix: comes before "R@N" and its kin.
    """
    sizes = [len(one.ranks) for one in matches]
    if not sum(sizes):
        return {}
    kinds = np.concatenate([one.predicates for one in matches])
    ranks = np.concatenate([one.ranks for one in matches])
    # vrd pools all annotations; vg150 averages over images. Either is a weighted mean over annotations.
    units = np.repeat(np.arange(len(matches)) * (task.protocol == "vg150"), sizes)

    def recall_of(rows: np.ndarray) -> dict[int, float]:
        weights = 1 / np.bincount(units[rows])[units[rows]]
        return {top: float(np.average(ranks[rows] < top, weights=weights)) for top in tops}

    def named(name: str, values: dict[int, float]) -> dict[str, float]:
        return {f"{name}@{top}": value for top, value in values.items()}

    by_predicate = {int(kind): recall_of(np.flatnonzero(kinds == kind)) for kind in np.unique(kinds)}
    means = {top: float(np.mean([own[top] for own in by_predicate.values()])) for top in tops}
    metrics = named(f"{prefix}R", recall_of(np.arange(len(ranks)))) | named(f"{prefix}mR", means)
    if novel is not None and len(rows := np.flatnonzero(np.concatenate(novel))):
        metrics |= named(f"{prefix}zR", recall_of(rows))
    if predicates:
        for kind, own in by_predicate.items():
            metrics |= named(f"predicate/{predicates[kind]}/{prefix}R", own)
    return metrics


def precisions(matches: Sequence[Matches], predicates: Sequence[str] = ()) -> dict[str, float]:
    """What wrong triplets lower: precision, F1 and AP, with the recall that F1 takes. Empty without relations."""
    counts = Counter(kind for one in matches for kind in one.predicates.tolist())
    if not counts:
        return {}
    annotated = counts.total()
    confident = sum(one.num_confident for one in matches)
    right = sum(int(one.right[: one.num_confident].sum()) for one in matches)
    areas = dict(zip(counts, _average_precisions(matches, counts)))
    metrics = dict(
        precision=right / max(confident, 1),
        recall=right / annotated,
        F1=2 * right / (confident + annotated),
        AP=float(np.mean(list(areas.values()))),
    )
    metrics |= _best_threshold(matches, annotated)
    if predicates:
        metrics |= {f"predicate/{predicates[kind]}/AP": area for kind, area in areas.items()}
    return metrics


def summarise(matches: Sequence[Matches], task: Task, tops: Sequence[int] = TOPS) -> dict[str, float]:
    return recalls(matches, task, tops) | precisions(matches)

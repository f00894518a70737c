"""The baseline that only counts training triplets, which is scored beside every model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from mmrel.formats.annotations import Scene
from mmrel.formats.frequency import predicate_shares

_MAX_BOXES, _MAX_TRIPLETS = 100, 100  # As many as a model pairs, and as R@100 counts.


class FrequencyBaseline:
    """Holds a row only for pairs of classes that occur, since raw Visual Genome has tens of thousands of classes.

    Args:
        triplets: the training rows of each (subject, predicate, object), by name.
        k: how many predicates a pair may contribute.
    """

    def __init__(
        self, triplets: Mapping[tuple, int], classes: Sequence[str], predicates: Sequence[str], k: int | None
    ) -> None:
        self.num_classes, width = len(classes), min(k or _MAX_TRIPLETS, len(predicates))
        to_class, to_predicate = ({name: i for i, name in enumerate(names)} for names in (classes, predicates))
        known = [
            (to_class[s] * len(classes) + to_class[o], to_predicate[p], count)
            for (s, p, o), count in triplets.items()
            if s in to_class and o in to_class and p in to_predicate
        ]
        keys, kinds, counts = np.array(sorted(known), dtype=np.int64).reshape(-1, 3).T
        totals = np.bincount(kinds, counts, len(predicates))
        self.keys, starts = np.unique(np.append(keys, len(classes) ** 2), return_index=True)  # Last: no rows at all.
        self.kinds, self.shares = np.zeros((len(starts), width), np.int32), np.zeros((len(starts), width), np.float32)
        for row, own in enumerate(map(slice, starts, [*starts[1:], None])):
            shares = predicate_shares(np.bincount(kinds[own], counts[own], len(predicates)), totals)
            self.kinds[row] = np.argsort(-shares, kind="stable")[:width]
            self.shares[row] = shares[self.kinds[row]]

    def relate(self, scene: Scene, listed: bool = False) -> Scene:
        """`scene`'s boxes with their best triplets: among all pairs, or if `listed` among those that it relates."""
        if listed:
            subjects, objects = np.unique(scene.relations[:, [0, 2]], axis=0).T
        else:
            boxes = np.flatnonzero(~scene.crowd)
            boxes = boxes[np.argsort(-scene.scores[boxes], kind="stable")[:_MAX_BOXES]]
            subjects, objects = (boxes[end] for end in (~np.eye(len(boxes), dtype=bool)).nonzero())
        keys = scene.labels[subjects] * self.num_classes + scene.labels[objects]
        rows = np.searchsorted(self.keys, keys)
        rows, ends = np.where(self.keys[rows] == keys, rows, -1), scene.scores[subjects] * scene.scores[objects]
        pairs = np.argsort(-self.shares[rows, 0] * ends, kind="stable")[:_MAX_TRIPLETS]  # No other pair can get in.
        scores = self.shares[rows[pairs]] * ends[pairs, None]
        places, ranks = np.unravel_index(np.argsort(-scores, None, kind="stable")[:_MAX_TRIPLETS], scores.shape)
        relations = np.stack([subjects[pairs[places]], self.kinds[rows[pairs[places]], ranks], objects[pairs[places]]])
        return replace(scene, relations=relations.T, relation_scores=scores[places, ranks])

"""What becomes of each predicate when an image is mirrored."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Annotations

AXES = ("horizontal", "vertical")
_OPPOSITES = {"horizontal": [("left", "right"), ("west", "east")], "vertical": [("above", "below"), ("north", "south")]}
_ONE_SIDED = 0.95  # A predicate whose subjects lie this often on one side may well name that side.
_TOO_FEW = 6  # So many rows, or fewer, are often all on one side by chance.


@dataclass
class Mirror:
    """Along one axis.

    Attributes:
        predicates: [R], the predicate that each becomes.
        doubtful: names that may depend on the direction, and whose counterpart is unknown.
    """

    predicates: np.ndarray
    doubtful: list[str]


def _words(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def mirror(annotations: Annotations, axis: str, stated: Mapping[str, str]) -> Mirror:
    """Pair the predicates up by `stated`, else by their English names.

    Names in other languages say nothing here, so the annotations are asked too: what is nearly always on one side
    is doubtful unless stated.
    """
    names = annotations.predicates
    if unknown := [name for pair in stated.items() for name in pair if name not in names]:
        raise MMRelError(f"`mirrored` names the predicate {unknown[0]!r}, which {annotations.source} does not have.")
    partners = {**{second: first for first, second in stated.items()}, **stated}
    opposites = {word: other for pair in _OPPOSITES[axis] for word, other in (pair, pair[::-1])}
    by_words = {_words(name): name for name in names}
    one_sided = _one_sided(annotations, AXES.index(axis))
    doubtful = []
    for index, name in enumerate(names):
        if name in partners:
            continue
        # "leftmost" and the like speak of a direction too, so a word counts by its start.
        turned = tuple(_turned(word, opposites) for word in _words(name))
        if turned != _words(name) and turned in by_words:
            partners[name] = by_words[turned]
        elif turned != _words(name) or one_sided[index]:
            doubtful.append(name)
    return Mirror(np.array([names.index(partners.get(name, name)) for name in names], dtype=np.int64), doubtful)


def _turned(word: str, opposites: Mapping[str, str]) -> str:
    return next((other + word[len(start) :] for start, other in opposites.items() if word.startswith(start)), word)


def _one_sided(annotations: Annotations, axis: int) -> Sequence[bool]:
    counts = np.zeros((len(annotations.predicates), 3))
    for scene in annotations.scenes:
        centres = scene.boxes[:, axis] + scene.boxes[:, axis + 2]
        subjects, predicates, objects = scene.relations.T
        np.add.at(counts, (predicates, np.sign(centres[subjects] - centres[objects]).astype(int) + 1), 1)
    return ((counts[:, [0, 2]].max(1) >= _ONE_SIDED * counts.sum(1)) & (counts.sum(1) > _TOO_FEW)).tolist()

"""What becomes of each class and predicate when an image is mirrored."""

import re
from collections.abc import Collection, Mapping, Sequence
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
        classes: [C], the class that each becomes.
        predicates: [R], the predicate that each becomes.
        doubtful: predicates that may depend on the direction, and whose counterpart is unknown.
    """

    classes: np.ndarray
    predicates: np.ndarray
    doubtful: list[str]

    @property
    def has_directed_predicates(self) -> bool:
        unchanged = np.arange(len(self.predicates))
        return bool(self.doubtful) or not np.array_equal(self.predicates, unchanged)


def axes_of(direction: str) -> tuple[str, ...]:
    """The mirrors that one of `RandomFlip`'s directions applies."""
    return AXES if direction == "diagonal" else (direction,)


def stated_pairs(mirrored: Mapping | None) -> dict[str, dict[str, str]]:
    """A config's `mirrored` with both axes, and with its names as text: classes are often named by numbers."""
    mirrored = mirrored or {}
    is_by_axis = isinstance(mirrored, Mapping) and all(
        axis in AXES and isinstance(pairs, Mapping) for axis, pairs in mirrored.items()
    )
    if not is_by_axis:
        raise MMRelError(
            f"`mirrored` is {mirrored!r}. It takes the axes horizontal and vertical, as in "
            'mirrored = dict(horizontal={"left arrow": "right arrow"}).'
        )
    return {axis: {str(name): str(other) for name, other in mirrored.get(axis, {}).items()} for axis in AXES}


def check_pairs(pairs: Mapping[str, str], classes: Collection[str], predicates: Collection[str], source: str) -> None:
    """Refuses a pair that is neither two classes nor two predicates."""
    for pair in pairs.items():
        for name in pair:
            if name not in classes and name not in predicates:
                raise MMRelError(f"`mirrored` names {name!r}, but {source} has no such class or predicate.")
        if not (set(pair) <= set(classes) or set(pair) <= set(predicates)):
            raise MMRelError(f"`mirrored` pairs {pair[0]!r} with {pair[1]!r}, but one is a class and one a predicate.")


def mirror_along(axis: str, annotations: Annotations, pairs: Mapping[str, str]) -> Mirror:
    """Classes change only as `pairs` says, since an "eastern bluebird" does not become a western one.

    Predicates that `pairs` leaves out are paired by their English names. Names in other languages say nothing here,
    so the annotations are asked too: what is nearly always on one side is doubtful.
    """
    class_partners = _partners_among(annotations.classes, pairs)
    predicate_partners = _partners_among(annotations.predicates, pairs)
    names_by_words = {_words(name): name for name in annotations.predicates}
    doubtful = []
    for name, is_one_sided in zip(annotations.predicates, _one_sided(annotations, AXES.index(axis))):
        if name in predicate_partners:
            continue
        opposite_words = tuple(_opposite(word, axis) for word in _words(name))
        names_a_direction = opposite_words != _words(name)
        if names_a_direction and opposite_words in names_by_words:
            predicate_partners[name] = names_by_words[opposite_words]
        elif names_a_direction or is_one_sided:
            doubtful.append(name)
    return Mirror(
        classes=_as_labels(annotations.classes, class_partners),
        predicates=_as_labels(annotations.predicates, predicate_partners),
        doubtful=doubtful,
    )


def _partners_among(names: Collection[str], pairs: Mapping[str, str]) -> dict[str, str]:
    """The pairs of two of `names`, read in both directions."""
    forwards = {name: other for name, other in pairs.items() if name in names and other in names}
    backwards = {other: name for name, other in forwards.items()}
    return backwards | forwards


def _as_labels(names: Sequence[str], partners: Mapping[str, str]) -> np.ndarray:
    labels = {name: label for label, name in enumerate(names)}
    return np.array([labels[partners.get(name, name)] for name in names], dtype=np.int64)


def _words(name: str) -> tuple[str, ...]:
    """The same for "to the left", "to_the_left" and "toTheLeft"."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name)
    return tuple(re.findall(r"[^\W_]+", spaced.lower()))


def _opposite(word: str, axis: str) -> str:
    """A word counts by its start, since "leftmost" and the like speak of a direction too."""
    for pair in _OPPOSITES[axis]:
        for side, other_side in (pair, pair[::-1]):
            if word.startswith(side):
                return other_side + word.removeprefix(side)
    return word


def _one_sided(annotations: Annotations, axis: int) -> np.ndarray:
    """[R], True where a predicate's subjects nearly always lie on the same side of its objects."""
    counts = np.zeros((len(annotations.predicates), 3))  # The subject is before, level with, or after the object.
    for scene in annotations.scenes:
        centres = (scene.boxes[:, axis] + scene.boxes[:, axis + 2]) / 2
        subjects, predicates, objects = scene.relations.T
        sides = np.sign(centres[subjects] - centres[objects]).astype(int) + 1
        np.add.at(counts, (predicates, sides), 1)
    totals = counts.sum(1)
    on_usual_side = np.maximum(counts[:, 0], counts[:, 2])
    return (on_usual_side >= _ONE_SIDED * totals) & (totals > _TOO_FEW)

"""The user's choice of which boxes and triplets to keep. It needs no torch, so it serves every way to run a model."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Scene

_LISTED_NAMES = 30  # In a message.


@dataclass(frozen=True)
class SceneFilter:
    """Make one with `for_model`, and call it on each predicted scene.

    Attributes:
        triplet_thr, box_thr: what scores less is left out.
        keeps_ends: a box below `box_thr` stays if a kept triplet needs it. Otherwise its triplets go with it.
        class_labels, predicate_labels: the only ones to keep, or None for all.
        max_triplets: of what is left, so many of the best.
    """

    triplet_thr: float
    box_thr: float
    keeps_ends: bool = True
    class_labels: tuple[int, ...] | None = None
    predicate_labels: tuple[int, ...] | None = None
    max_triplets: int | None = None

    @classmethod
    def for_model(
        cls,
        model_classes: Sequence[str],
        model_predicates: Sequence[str],
        default_box_thr: float,
        default_triplet_thr: float,
        *,
        score_thr: float | None = None,
        box_thr: float | None = None,
        triplet_thr: float | None = None,
        classes: str | Sequence[str] | None = None,
        predicates: str | Sequence[str] | None = None,
        max_triplets: int | None = None,
    ) -> "SceneFilter":
        """From the model's names and thresholds, and the user's choices, which are checked.

        Args:
            score_thr: for boxes and triplets alike. A kept triplet keeps its boxes.
            box_thr: for boxes alone. A box that scores less is left out with its triplets.
            triplet_thr: for triplets alone.
            classes: only boxes of these classes are kept, and so only the triplets between them.
            predicates: only triplets with these are kept.
        """
        for option, value in {"--score-thr": score_thr, "--box-thr": box_thr, "--triplet-thr": triplet_thr}.items():
            if value is not None and not 0 <= value <= 1:
                raise MMRelError(f"{option} lies between 0 and 1, not at {value}.")
        if max_triplets is not None and not (isinstance(max_triplets, int | np.integer) and max_triplets >= 0):
            raise MMRelError(f"--max-triplets is a whole number from 0 up, not {max_triplets}.")
        if score_thr is not None:
            default_box_thr = default_triplet_thr = score_thr
        return cls(
            triplet_thr=default_triplet_thr if triplet_thr is None else triplet_thr,
            box_thr=default_box_thr if box_thr is None else box_thr,
            keeps_ends=box_thr is None,
            class_labels=None if classes is None else _labels_of(classes, model_classes, "--classes"),
            predicate_labels=None if predicates is None else _labels_of(predicates, model_predicates, "--predicates"),
            max_triplets=max_triplets,
        )

    def __call__(self, scene: Scene) -> Scene:
        """What is kept of `scene`, with its triplets best first."""
        scene = self.of_wanted_labels(scene)
        if not self.keeps_ends:
            scene = scene.keep_boxes(scene.scores >= self.box_thr)
        best_first = np.argsort(-scene.relation_scores, kind="stable")
        scene = scene.keep_relations(best_first[: self.max_triplets])
        return scene.confident(self.triplet_thr, self.box_thr)

    def of_wanted_labels(self, scene: Scene) -> Scene:
        """`scene` with only the chosen classes and predicates, whatever they score."""
        if self.class_labels is not None:
            scene = scene.keep_boxes(np.isin(scene.labels, self.class_labels))
        if self.predicate_labels is not None:
            scene = scene.keep_relations(np.isin(scene.relations[:, 1], self.predicate_labels))
        return scene


def _labels_of(wanted: str | Sequence[str], known: Sequence[str], option: str) -> tuple[int, ...]:
    """The indices in `known` of the `wanted` names. A text that is no name may be several, with commas between."""
    names = []
    for text in [wanted] if isinstance(wanted, str) else wanted:
        names += [text] if text in known else [part.strip() for part in text.split(",") if part.strip()]
    for name in names:
        if name not in known:
            raise MMRelError(f"{option}: the model has none named {name!r}. {_advice(name, known)}")
    if not names:
        raise MMRelError(f"{option}: names nothing. Leave it out to keep all.")
    return tuple(label for label, name in enumerate(known) if name in names)


def _advice(name: str, known: Sequence[str]) -> str:
    if not known:
        return "It predicts no relations."
    containing = [other for other in known if name.casefold() in other.casefold().split()]
    if similar := containing or difflib.get_close_matches(name.casefold(), known, cutoff=0.7):
        return f"Did you mean {' or '.join(map(repr, similar))}? A name with a space needs quotes."
    others = f" and {len(known) - _LISTED_NAMES} more" if len(known) > _LISTED_NAMES else ""
    return f"It has {', '.join(known[:_LISTED_NAMES])}{others}."

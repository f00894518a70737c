"""The field's two sets of rules, and their tasks. docs/metrics.md spells them out."""

from dataclasses import dataclass

from mmrel.errors import MMRelError

SCORE_THR = 0.3
"""What `mmrel predict` keeps by default, and so where precision, recall and F1 are taken."""

TOPS = (20, 50, 100)
"""The N of R@N."""


@dataclass(frozen=True)
class Task:
    """
    Attributes:
        protocol: "vrd" (Lu et al. 2016) or "vg150" (Xu et al. 2017).
        given: what the model is told.
        by_union: whether a triplet is placed by the union of its boxes, and not by each.
    """

    protocol: str
    given: tuple[str, ...] = ()
    by_union: bool = False


TASKS = {
    "sgdet": Task("vg150"),
    "sgcls": Task("vg150", ("boxes",)),
    "predcls": Task("vg150", ("boxes", "labels")),
    "relationship": Task("vrd"),
    "phrase": Task("vrd", by_union=True),
    "predicate": Task("vrd", ("boxes", "labels", "pairs")),
}


def find_task(name: str) -> Task:
    if name not in TASKS:
        raise MMRelError(f"There is no task {name!r}. The tasks are {', '.join(TASKS)}.")
    return TASKS[name]

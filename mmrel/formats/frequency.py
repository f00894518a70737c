"""The frequency baseline's formula, for numpy and torch alike."""

from typing import TypeVar

Counts = TypeVar("Counts")


def predicate_shares(counts: Counts, totals: Counts) -> Counts:
    """(n(s, p, o) + prior(p)) / (n(s, o) + 1).

    Args:
        counts: [..., R], the training rows of each pair of classes.
        totals: [R], those of all classes.
    """
    return (counts + totals / totals.sum().clip(min=1)) / (counts.sum(-1)[..., None] + 1)  # type: ignore[attr-defined]

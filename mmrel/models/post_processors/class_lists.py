"""Lays candidates out as one ranked list for each class of each image."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from mmrel.ops.ranking import rank_within
from mmrel.structures import Detections

_SHORT = 32  # Below this length, padding costs less than another call.


@dataclass
class ClassLists:
    """L lists, longest first, padded to K places.

    Attributes:
        rows: [L, K], indices of candidates by falling score.
        valid: [L, K], False for padding.
        images, labels: [L].
    """

    rows: Tensor
    valid: Tensor
    images: Tensor
    labels: Tensor

    def by_length(self) -> Iterator[tuple[Tensor, Tensor | None]]:
        """`rows` and `valid` (None without padding) for runs of lists of similar length, cut to that length.

        Attention costs the square of the length, and most classes have few candidates.
        """
        lengths, start = self.valid.sum(1).tolist(), 0
        for end in range(1, len(lengths) + 1):
            if end == len(lengths) or (lengths[start] > _SHORT and 2 * lengths[end] < lengths[start]):
                where = slice(start, end), slice(lengths[start])
                yield self.rows[where], self.valid[where] if lengths[end - 1] < lengths[start] else None
                start = end


@torch.no_grad()
def class_lists(candidates: Detections, limit: int, min_score: float, min_best_score: float = 0.0) -> ClassLists:
    """The `limit` best candidates above `min_score`, for each class whose best reaches `min_best_score`."""
    scores, groups = candidates.scores, candidates.images * candidates.num_classes + candidates.labels
    wanted = torch.isin(groups, groups[scores >= min_best_score].unique()) & (scores > min_score)
    rows = wanted.nonzero()[:, 0]
    order, ranks = rank_within(groups[rows], scores[rows])
    rows, ranks = rows[order][ranks < limit], ranks[ranks < limit]
    best = rows[ranks == 0]
    table = rows.new_full((len(best), int(ranks.max()) + 1 if len(rows) else 0), -1)
    table[(ranks == 0).cumsum(0) - 1, ranks] = rows
    longest_first = (table >= 0).sum(1).argsort(descending=True, stable=True)
    table, best = table[longest_first], best[longest_first]
    return ClassLists(table.clamp(min=0), table >= 0, candidates.images[best], candidates.labels[best])

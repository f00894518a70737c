"""Lays candidates out as one ranked list for each class of each image."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from mmrel.ops.exporting import exporting
from mmrel.ops.ranking import rank_within
from mmrel.structures import Detections

_SHORT = 32  # Below this length, padding costs less than another call.


@dataclass
class ClassLists:
    """L lists, longest first, padded to K places.

    Attributes:
        rows: [L, K], indices of candidates by falling score.
        valid: [L, K], False for padding.
        images: [L].
    """

    rows: Tensor
    valid: Tensor
    images: Tensor

    def by_length(self, most_lists: Callable[[int], int]) -> Iterator[tuple[tuple[slice, slice], bool]]:
        """Runs of lists of similar length, cut to that length, and whether they have padding.

        Attention costs the square of the length, and most classes have few candidates.

        Args:
            most_lists: how many lists of a length a run may have.
        """
        if exporting():
            yield (slice(None), slice(None)), True
            return
        lengths, start = self.valid.sum(1).tolist(), 0
        for end in range(1, len(lengths) + 1):
            longest = lengths[start]
            if end == len(lengths) or end - start == most_lists(longest) or longest > max(_SHORT, 2 * lengths[end]):
                yield (slice(start, end), slice(longest)), lengths[end - 1] < longest
                start = end


@torch.no_grad()
def class_lists(candidates: Detections, limit: int, min_best_score: float = 0.0) -> ClassLists:
    """The `limit` best candidates of each class whose best reaches `min_best_score`."""
    scores, labels = candidates.scores, candidates.labels
    groups = candidates.images * (labels.max() + 1 if len(labels) else 1) + labels
    rows = torch.isin(groups, groups[scores >= min_best_score].unique()).nonzero()[:, 0]
    order, ranks = rank_within(groups[rows], scores[rows])
    rows, ranks = rows[order][ranks < limit], ranks[ranks < limit]
    best = rows[ranks == 0]
    table = rows.new_full((len(best), int(ranks.max()) + 1 if len(rows) else 0), -1)
    table[(ranks == 0).cumsum(0) - 1, ranks] = rows
    longest_first = (table >= 0).sum(1).argsort(descending=True, stable=True)
    table, best = table[longest_first], best[longest_first]
    return ClassLists(table.clamp(min=0), table >= 0, candidates.images[best])


def full_class_lists(candidates: Detections, limit: int, min_best_score: float, num_classes: int) -> ClassLists:
    """The same for one image, all `limit` long, which makes their length known when a graph is exported."""
    own = candidates.labels == torch.arange(num_classes, device=candidates.labels.device)[:, None]
    scores, rows = F.pad(torch.where(own, candidates.scores, -1), (0, limit), value=-1).topk(limit, dim=1)
    valid = (scores >= 0) & (scores[:, :1] >= min_best_score)
    return ClassLists(rows * valid, valid, rows[:, 0] * 0)

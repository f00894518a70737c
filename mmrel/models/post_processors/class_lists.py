"""Lays candidates out as one ranked list for each class of each image."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from mmrel.ops.exporting import exporting
from mmrel.ops.ranking import rank_within
from mmrel.structures import Detections

_SHORT = 32  # Below this length, padding costs less than another call.
_EMPTY = -1  # In place of a row or a score, where a list has none.


class Run(NamedTuple):
    """Consecutive lists of similar length.

    Attributes:
        window: cuts those lists, at the length of the longest, out of a tensor [L, K, ...].
        has_padding: whether any of them is shorter than that.
    """

    window: tuple[slice, slice]
    has_padding: bool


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

    def by_length(self, most_lists: Callable[[int], int]) -> Iterator[Run]:
        """All lists, in runs. Attention costs the square of the length, and most classes have few candidates.

        Args:
            most_lists: how many lists of a length a run may have.
        """
        if exporting():
            yield Run(window=(slice(None), slice(None)), has_padding=True)
            return
        lengths = self.valid.sum(dim=1).tolist()
        start = 0
        for end in range(1, len(lengths) + 1):
            longest, shortest = lengths[start], lengths[end - 1]
            is_last = end == len(lengths)
            is_full = end - start == most_lists(longest)
            next_is_much_shorter = not is_last and longest > max(_SHORT, 2 * lengths[end])
            if is_last or is_full or next_is_much_shorter:
                yield Run(window=(slice(start, end), slice(longest)), has_padding=shortest < longest)
                start = end


@torch.no_grad()
def class_lists(candidates: Detections, limit: int, min_best_score: float = 0.0) -> ClassLists:
    """The `limit` best candidates of each class whose best reaches `min_best_score`."""
    scores, labels = candidates.scores, candidates.labels
    num_classes = labels.max() + 1 if len(labels) else 1
    groups = candidates.images * num_classes + labels  # One for each class of each image.
    strong_groups = groups[scores >= min_best_score].unique()
    rows = torch.isin(groups, strong_groups).nonzero()[:, 0]

    order, ranks = rank_within(groups[rows], scores[rows])
    within_limit = ranks < limit
    rows = rows[order][within_limit]
    ranks = ranks[within_limit]

    starts_a_list = ranks == 0
    first_rows = rows[starts_a_list]  # [L]
    list_indices = starts_a_list.cumsum(dim=0) - 1
    longest = int(ranks.max()) + 1 if len(rows) else 0
    table = rows.new_full((len(first_rows), longest), _EMPTY)  # [L, K]
    table[list_indices, ranks] = rows

    lengths = (table != _EMPTY).sum(dim=1)
    longest_first = lengths.argsort(descending=True, stable=True)
    table = table[longest_first]
    images = candidates.images[first_rows[longest_first]]
    return ClassLists(rows=table.clamp(min=0), valid=table != _EMPTY, images=images)


def full_class_lists(candidates: Detections, limit: int, min_best_score: float, num_classes: int) -> ClassLists:
    """The same for one image, all `limit` long, which makes their length known when a graph is exported."""
    classes = torch.arange(num_classes, device=candidates.labels.device)
    is_of_class = candidates.labels == classes[:, None]  # [L, N]
    class_scores = torch.where(is_of_class, candidates.scores, _EMPTY)
    class_scores = F.pad(class_scores, (0, limit), value=_EMPTY)  # There may be fewer candidates than `limit`.
    scores, rows = class_scores.topk(limit, dim=1)  # [L, K]
    class_is_strong = scores[:, 0] >= min_best_score
    rows, valid = rows[class_is_strong], scores[class_is_strong] >= 0
    return ClassLists(rows=rows * valid, valid=valid, images=torch.zeros_like(rows[:, 0]))

"""Rescores a photo's triplets, so that those that a person would mention come first and contradictions drop out."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn

from mmrel.ops.ranking import best_within
from mmrel.ops.salience import box_salience
from mmrel.structures import Pairs

Groups = Sequence[Collection[str]]

_MAX_PAIRS = 200  # Of an image. The others score too little to be shown or to beat a rival.
_ACTION_SALIENCE = 0.25  # The power of the salience in an action's score: a sure one is still shown if it is small.
_LAYOUT_DECAY = 0.9  # For each better layout triplet of the image. The fifth cup on a table is no news.
# VRD annotates a fraction of the true layout, so the head's 0.25 is mostly true. The root lifts that to where an
# action is shown, and the ceiling keeps even a certain "next to" behind a likely action.
_LAYOUT_ROOT = 0.4
_LAYOUT_CEILING = 0.72
_LOST = -1.0  # Below every threshold, even 0.


class PhotoRanking(nn.Module):
    """It has no weights.

    Args:
        predicate_names: the head's. Other names in the arguments below are ignored.
        layout_predicates: those that are no action.
        one_object: groups of predicates. A subject has each group with one object alone.
        one_subject: the reverse.
        alternatives: groups of predicates of which a pair has one at most.
        sure_action: two boxes with an action of this score get no layout triplet.
        box_power: of the two boxes' scores in a triplet's. By default they count as their geometric mean, since dense
            detectors give even a good box only 0.6 or so.
    """

    is_layout: Tensor
    one_object: Tensor
    one_subject: Tensor
    alternatives: Tensor

    def __init__(
        self,
        predicate_names: Sequence[str],
        layout_predicates: Collection[str],
        one_object: Groups,
        one_subject: Groups,
        alternatives: Groups,
        sure_action: float,
        box_power: float = 0.5,
    ) -> None:
        super().__init__()
        self.sure_action = sure_action
        self.box_power = box_power
        masks = dict(
            is_layout=_masks_of([layout_predicates], predicate_names)[0],
            one_object=_masks_of(one_object, predicate_names),
            one_subject=_masks_of(one_subject, predicate_names),
            alternatives=_masks_of([*alternatives, layout_predicates], predicate_names),
        )
        for name, mask in masks.items():
            self.register_buffer(name, mask, persistent=False)

    def forward(self, pairs: Pairs, scores: Tensor) -> tuple[Pairs, Tensor]:
        """The best pairs and their new scores, from `scores` [P, R]. What lost to a rival scores below 0."""
        scores = self._by_interest(pairs, scores)
        best = best_within(pairs.images, scores.amax(1), _MAX_PAIRS)
        pairs, scores = pairs[best], scores[best]

        num_boxes = pairs.detections.boxes.shape[0]
        scores = self._without_alternatives(scores)
        scores = _without_losers(scores, pairs.subjects, num_boxes, self.one_object)
        scores = _without_losers(scores, pairs.objects, num_boxes, self.one_subject)
        layout_weights = self._layout_weights(pairs, scores)  # [P]
        scores = torch.where(self.is_layout, scores * layout_weights[:, None], scores)
        return pairs, scores.masked_fill(scores == 0, _LOST)

    def _by_interest(self, pairs: Pairs, scores: Tensor) -> Tensor:
        """[P, R]. An action is as prominent as its more prominent end, be the ball ever so small. Layout needs both."""
        found = pairs.detections
        confidence = found.scores[pairs.subjects] * found.scores[pairs.objects]  # [P]
        scores = scores * confidence[:, None].clamp(min=1e-6) ** (self.box_power - 1)  # The head has counted it once.

        salience = box_salience(found.boxes, pairs.image_sizes[found.images])  # [M]
        of_subjects = salience[pairs.subjects, None]  # [P, 1]
        of_objects = salience[pairs.objects, None]
        as_action = scores * torch.maximum(of_subjects, of_objects) ** _ACTION_SALIENCE
        as_layout = _LAYOUT_CEILING * (scores * (of_subjects * of_objects).sqrt()) ** _LAYOUT_ROOT
        return torch.where(self.is_layout, as_layout, as_action)

    def _without_alternatives(self, scores: Tensor) -> Tensor:
        best_of_groups = _best_of_groups(scores, self.alternatives)  # [P, G]
        is_beaten = (scores[:, None] < best_of_groups[:, :, None]) & self.alternatives  # [P, G, R]
        return scores * ~is_beaten.any(1)

    def _layout_weights(self, pairs: Pairs, scores: Tensor) -> Tensor:
        """[P]. It is 0 where the two boxes have an action, or a better layout triplet the other way round."""
        num_boxes = pairs.detections.boxes.shape[0]
        lower = torch.minimum(pairs.subjects, pairs.objects)
        higher = torch.maximum(pairs.subjects, pairs.objects)
        both_boxes = lower * num_boxes + higher  # [P], the same for a pair and its reverse
        kinds = torch.stack([self.is_layout, ~self.is_layout])
        own = _best_of_groups(scores, kinds)  # [P, 2]
        best_layout, best_action = _best_with_same_key(own, both_boxes, num_boxes * num_boxes).unbind(1)
        layout = own[:, 0]
        is_kept = (layout >= best_layout) & (best_action < self.sure_action)

        best_first = best_within(pairs.images, layout * is_kept, _MAX_PAIRS)
        ranks = pairs.detections[pairs.subjects[best_first]].slots(len(pairs.image_sizes))
        decays = torch.zeros_like(layout).scatter(0, best_first, _LAYOUT_DECAY ** ranks.to(layout.dtype))
        return is_kept * decays


def _masks_of(groups: Groups, names: Sequence[str]) -> Tensor:
    """[G, R], True for the members of each group."""
    masks = [[name in group for name in names] for group in groups]
    return torch.tensor(masks, dtype=torch.bool).reshape(len(groups), len(names))


def _best_of_groups(scores: Tensor, groups: Tensor) -> Tensor:
    """[P, G], from `scores` [P, R] and `groups` [G, R]."""
    return (scores[:, None] * groups).amax(2)


def _best_with_same_key(values: Tensor, keys: Tensor, num_keys: int) -> Tensor:
    """For each row of `values` [P, G], which are not negative, the maximum over the rows with its key [P]."""
    zeros = values.new_zeros(num_keys, values.shape[1])
    return zeros.scatter_reduce(0, keys[:, None].expand_as(values), values, "amax")[keys]


def _without_losers(scores: Tensor, ends: Tensor, num_boxes: int, groups: Tensor) -> Tensor:
    """`scores` [P, R], where only the best of the pairs with the same `ends` [P] keeps a group's predicates."""
    strengths = _best_of_groups(scores, groups)  # [P, G]
    has_lost = strengths < _best_with_same_key(strengths, ends, num_boxes)
    return scores * ~(has_lost[:, :, None] & groups).any(1)

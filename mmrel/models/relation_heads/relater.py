"""The way from detections to triplets, for detected boxes, given boxes, training and export alike."""

from dataclasses import replace
from typing import Any

import torch
from mmdet.structures import SampleList
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmrel.models.relation_heads.base import ScoredPairs
from mmrel.models.relation_heads.targets import pair_targets
from mmrel.ops.ranking import best_within
from mmrel.ops.suppression import grouped_nms
from mmrel.structures import Detections, ImageBatch, Pairs
from mmrel.structures.pairs import all_pairs


class Relater(nn.Module):
    """Pairs the detections, lets the filter reject most pairs, and has the head score the rest.

    Args:
        pair_filter: a `PairFilter`, or None to score all pairs.
        head: a `BaseRelationHead`. The filter's own training needs none.
        pairing: the detections that are paired are each image's `max_boxes` best from `score_thr` up. With
            `merge_iou`, a detection that overlaps a better one of its class by more is dropped before that, except
            in scoring.
        class_map: for parts that were trained on `known` other classes, each class's label among those, as `labels`.
            `known` itself stands for a class that they have not seen.
    """

    def __init__(self, pair_filter: Any, head: Any, pairing: dict, class_map: dict | None = None) -> None:
        super().__init__()
        self.pair_filter = pair_filter
        self.head = head
        self.pairing = pairing
        self.class_map = class_map

    def forward(
        self, found: Detections, images: ImageBatch, labels_known: bool, asked: Tensor | None = None
    ) -> ScoredPairs:
        """Scores for the pairs of `found` that pass the filter.

        Args:
            labels_known: the boxes' classes are certain, and the head may not doubt them.
            asked: [2, P], subjects and objects that are known to be related. Only these are scored then.
        """
        if self.class_map:
            head_labels = found.labels.new_tensor(self.class_map["labels"])[found.labels]
            if self._relabels_borrowed_boxes():
                with_background = [*self._detector_labels(), found.num_classes]
                found = replace(found, labels=head_labels, probs=found.probs[:, with_background])
            else:
                found = found.with_certain_labels(head_labels, self.class_map["known"])
                labels_known = True
        pairs = _every_pair(found, images)
        if self.pair_filter is not None:
            pairs = pairs[self.pair_filter.predict(pairs)]
        if asked is None:
            return self.head.score(pairs, labels_known)
        return self.head.score(_with_asked_first(pairs, asked), labels_known, num_asked=asked.shape[1])

    def predict(
        self,
        found: Detections,
        images: ImageBatch,
        boxes_given: bool = False,
        labels_given: bool = False,
        asked: Tensor | None = None,
        all_triplets: bool = False,
    ) -> tuple[Detections, InstanceData]:
        """`found`, less duplicates and with any classes that the head has changed, and the triplets among its rows."""
        if "merge_iou" in self.pairing and not boxes_given and not all_triplets:
            found = _without_duplicates(found, self.pairing["merge_iou"])
        rows = torch.arange(len(found), device=found.boxes.device) if boxes_given else self.worth_pairing(found)
        scored = self(found[rows], images, labels_given, asked)
        triplets = self.head.select(scored, all_triplets)
        triplets.subjects = rows[triplets.subjects]
        triplets.objects = rows[triplets.objects]
        paired = scored.pairs.detections
        if self._relabels_borrowed_boxes():
            paired = replace(paired, labels=paired.labels.new_tensor(self._detector_labels())[paired.labels])
        elif self.class_map:  # The head's labels are those of its own vocabulary.
            return found, triplets
        labels = found.labels.index_put((rows,), paired.labels)
        scores = found.scores.index_put((rows,), paired.scores)
        return replace(found, labels=labels, scores=scores), triplets

    def worth_pairing(self, found: Detections) -> Tensor:
        """Rows of `found`."""
        best = best_within(found.images, found.scores, int(self.pairing["max_boxes"]))
        return best[found.scores[best] >= self.pairing["score_thr"]]

    def filter_loss(self, found: Detections, images: ImageBatch, samples: SampleList) -> dict[str, Tensor]:
        pairs = _every_pair(found, images)
        return self.pair_filter.loss(pairs, pair_targets(pairs, samples))

    def head_loss(self, found: Detections, images: ImageBatch, samples: SampleList) -> dict[str, Tensor]:
        """The head gets the pairs that it would get at test time, and the true ones that the filter lost."""
        pairs = _every_pair(found, images)
        targets = pair_targets(pairs, samples, self.head.num_predicates)
        if self.pair_filter is not None:
            keep = targets.positive.index_fill(0, self.pair_filter.predict(pairs), True)
            pairs, targets = pairs[keep], targets[keep]
        return self.head.loss(pairs, targets)

    def _relabels_borrowed_boxes(self) -> bool:
        """A head may doubt the classes of another model's detector only if the two have the same, in any order."""
        if not (self.class_map and self.head.relabel):
            return False
        return sorted(self.class_map["labels"]) == list(range(self.class_map["known"]))

    def _detector_labels(self) -> list[int]:
        """For each of the head's classes."""
        class_map: Any = self.class_map
        return [class_map["labels"].index(label) for label in range(class_map["known"])]


def _without_duplicates(found: Detections, iou_threshold: float) -> Detections:
    """A detector without NMS, such as DETR, often finds one object twice."""
    groups = found.images * found.num_classes + found.labels
    survivors = grouped_nms(found.boxes, found.scores, groups, iou_threshold)
    is_kept = torch.zeros_like(found.labels).index_fill(0, survivors, 1) > 0  # A mask keeps the rows' order.
    return found[is_kept]


def _every_pair(found: Detections, images: ImageBatch) -> Pairs:
    subjects, objects = all_pairs(found.images)
    sizes, pixels, feature_map, stride, pictures = images
    return Pairs(found, subjects, objects, sizes, pixels, feature_map, stride, pictures=pictures)


def _with_asked_first(pairs: Pairs, asked: Tensor) -> Pairs:
    """The other pairs stay as the context that the head knows from its training."""
    num_boxes = len(pairs.detections)
    is_asked = torch.isin(pairs.subjects * num_boxes + pairs.objects, asked[0] * num_boxes + asked[1])
    others = pairs[~is_asked]
    subjects = torch.cat([asked[0], others.subjects])
    objects = torch.cat([asked[1], others.objects])
    return replace(pairs, subjects=subjects, objects=objects)

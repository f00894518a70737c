"""Carries annotated relations over to pairs of detections."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor
from torch.nn import functional as F

from mmrel.ops.ranking import best_within
from mmrel.structures import Pairs
from mmrel.structures.detections import image_indices

_MIN_IOU = 0.5


@dataclass
class PairTargets:
    """What P pairs should be labelled.

    Attributes:
        subjects, objects: [P], the true class of each end, or C for the background.
        predicates: [P, R], how many annotated rows give each predicate to the two objects.
        positive: [P], the pair is annotated and the detector has both classes right.
        weights: [P], how many pairs each stands for after sampling.
    """

    subjects: Tensor
    objects: Tensor
    predicates: Tensor
    positive: Tensor
    weights: Tensor

    def __getitem__(self, rows: Tensor) -> PairTargets:
        return PairTargets(**{name: values[rows] for name, values in vars(self).items()})


@torch.no_grad()
def pair_targets(pairs: Pairs, samples: SampleList, num_predicates: int = 1) -> PairTargets:
    """A detection stands for the object it overlaps most, from IoU 0.5, preferring objects of its own class.

    With `num_predicates` left at 1, all predicates count as one.
    """
    found = pairs.detections
    per_image = [sample.gt_instances.bboxes for sample in samples]
    # One more object, last, stands for the background.
    labels = F.pad(torch.cat([sample.gt_instances.labels for sample in samples]), (0, 1), value=found.num_classes)
    overlaps = bbox_overlaps(found.boxes, torch.cat(per_image)) * (found.images[:, None] == image_indices(per_image))
    fit = torch.where(overlaps >= _MIN_IOU, overlaps + (found.labels[:, None] == labels[:-1]), -1)
    owners = F.pad(fit, (0, 1)).argmax(1)

    keys, first = [], 0
    for sample in samples:
        relations = sample.gt_relations
        keys.append((relations.subjects + first) * len(labels) + relations.objects + first)
        first += len(sample.gt_instances)
    annotated, slots = F.pad(torch.cat(keys), (0, 1), value=len(labels) ** 2).unique(return_inverse=True)
    counts = found.boxes.new_zeros(len(annotated), num_predicates)  # The padded key sorts last, and stays empty.
    columns = torch.cat([sample.gt_relations.labels for sample in samples]) * (num_predicates > 1)
    counts.index_put_((slots[:-1], columns), counts.new_ones(()), accumulate=True)

    s, o = owners[pairs.subjects], owners[pairs.objects]
    places = torch.searchsorted(annotated, s * len(labels) + o)
    predicates = counts[places] * ((annotated[places] == s * len(labels) + o) & (s != o))[:, None]
    right = found.labels == labels[owners]
    positive = predicates.any(1) & right[pairs.subjects] & right[pairs.objects]
    return PairTargets(labels[s], labels[o], predicates, positive, torch.ones_like(positive, dtype=counts.dtype))


def sample_pairs(pairs: Pairs, targets: PairTargets, limit: int) -> tuple[Pairs, PairTargets]:
    """For each image, at most `limit` related and `limit` unrelated pairs, at random.

    The sampled pairs are weighted to stand for all of their kind, so that the learned scores remain probabilities.
    """
    kinds = pairs.images * 2 + targets.predicates.any(1)
    rows = best_within(kinds, torch.rand(len(pairs), device=kinds.device), limit)
    sampled = targets[rows]
    sampled.weights = sampled.weights * (kinds.bincount() / limit).clamp(min=1)[kinds[rows]]
    return pairs[rows], sampled


def weighted_mean(losses: Tensor, weights: Tensor) -> Tensor:
    """Zero, and still in the graph, when there is nothing to average."""
    return (losses * weights).sum() / weights.sum().clamp(min=1)

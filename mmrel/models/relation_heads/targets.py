"""Carries annotated relations over to pairs of detections."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor
from torch.nn import functional as F

from mmrel.ops.ranking import best_within
from mmrel.structures import Detections, Pairs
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
    true_labels = torch.cat([sample.gt_instances.labels for sample in samples])  # [G]
    owners = _owners(found, samples, true_labels)  # [M], where G stands for the background
    owner_labels = F.pad(true_labels, (0, 1), value=found.num_classes)[owners]

    subjects, objects = owners[pairs.subjects], owners[pairs.objects]
    predicates = _annotated_predicates(subjects, objects, samples, num_predicates).to(found.boxes.dtype)
    has_right_class = found.labels == owner_labels
    positive = predicates.any(1) & has_right_class[pairs.subjects] & has_right_class[pairs.objects]
    return PairTargets(
        subjects=owner_labels[pairs.subjects],
        objects=owner_labels[pairs.objects],
        predicates=predicates,
        positive=positive,
        weights=torch.ones_like(positive, dtype=predicates.dtype),
    )


def _owners(found: Detections, samples: SampleList, true_labels: Tensor) -> Tensor:
    """[M], the row among the batch's G objects that each detection stands for, or G."""
    per_image = [sample.gt_instances.bboxes for sample in samples]
    same_image = found.images[:, None] == image_indices(per_image)  # [M, G]
    overlaps = bbox_overlaps(found.boxes, torch.cat(per_image)) * same_image
    same_class = found.labels[:, None] == true_labels
    fit = torch.where(overlaps >= _MIN_IOU, overlaps + same_class, -1)
    return F.pad(fit, (0, 1)).argmax(1)  # The background fits with 0.


def _annotated_predicates(subjects: Tensor, objects: Tensor, samples: SampleList, num_predicates: int) -> Tensor:
    """[P, R], how many annotated rows join each two objects. They are looked up, since a table would take G² × R."""
    num_owners = sum(len(sample.gt_instances) for sample in samples) + 1
    keys, first = [], 0
    for sample in samples:
        relations = sample.gt_relations
        keys.append((relations.subjects + first) * num_owners + relations.objects + first)
        first += len(sample.gt_instances)
    labels = torch.cat([sample.gt_relations.labels for sample in samples])
    columns = labels if num_predicates > 1 else torch.zeros_like(labels)

    # One more key sorts last and stays empty, so that every search ends on some row.
    annotated, slots = F.pad(torch.cat(keys), (0, 1), value=num_owners**2).unique(return_inverse=True)
    counts = torch.zeros(len(annotated), num_predicates, device=subjects.device)
    counts.index_put_((slots[:-1], columns), counts.new_ones(()), accumulate=True)

    wanted = subjects * num_owners + objects
    places = torch.searchsorted(annotated, wanted)
    is_annotated = (annotated[places] == wanted) & (subjects != objects)
    return counts[places] * is_annotated[:, None]


def true_labels_of_boxes(pairs: Pairs, targets: PairTargets) -> Tensor:
    """[M], each detection's true class. One that is in no pair keeps its own."""
    labels = pairs.detections.labels.clone()
    labels[pairs.subjects] = targets.subjects
    labels[pairs.objects] = targets.objects
    return labels


def sample_pairs(pairs: Pairs, targets: PairTargets, limit: int) -> tuple[Pairs, PairTargets]:
    """For each image, at most `limit` related and `limit` unrelated pairs, at random.

    The sampled pairs are weighted to stand for all of their kind, so that the learned scores remain probabilities.
    """
    kinds = pairs.images * 2 + targets.predicates.any(1)  # [P], two for each image
    rows = best_within(kinds, torch.rand(len(pairs), device=kinds.device), limit)
    stands_for = (kinds.bincount() / limit).clamp(min=1)
    sampled = targets[rows]
    sampled.weights = sampled.weights * stands_for[kinds[rows]]
    return pairs[rows], sampled


def weighted_mean(losses: Tensor, weights: Tensor) -> Tensor:
    """Zero, and still in the graph, when there is nothing to average."""
    return (losses * weights).sum() / weights.sum().clamp(min=1)

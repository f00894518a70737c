"""Relations inside a `DetDataSample`, and the way between a sample and a `Scene`.

A sample gains these fields, all `InstanceData`:

- `gt_relations`, `pred_relations`: `subjects` and `objects` index the instances; `labels`; `scores`.
- `given_instances`: boxes in original pixels to use in place of detection, with `labels` and `scores` if known.
- `given_candidates`: boxes before NMS, with `labels` and `scores`, from a detector outside mmdet.
- `given_pairs`: `subjects` and `objects` among the given instances, to score in place of all pairs.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from mmdet.structures import SampleList
from mmengine.structures import InstanceData
from torch import Tensor

from mmrel.formats.annotations import Scene
from mmrel.structures.detections import Detections


def relation_data(relations: np.ndarray) -> InstanceData:
    """From [R, 3] as subject, predicate, object."""
    subjects, labels, objects = torch.tensor(relations, dtype=torch.long).reshape(-1, 3).unbind(1)
    return InstanceData(subjects=subjects, objects=objects, labels=labels)


def given_instances(samples: SampleList) -> list[InstanceData] | None:
    """Each image's given boxes in the pixels of the network's input, if the batch has any."""
    if "given_instances" not in samples[0]:
        return None
    given = [sample.given_instances.new() for sample in samples]
    for instances, sample in zip(given, samples):
        instances.bboxes = instances.bboxes * instances.bboxes.new_tensor(sample.scale_factor).repeat(2)
    return given


def given_pairs(samples: SampleList) -> Tensor | None:
    """[2, P], the given subjects and objects as rows among all the batch's given boxes, if it has any."""
    if "given_pairs" not in samples[0]:
        return None
    per_image, first = [], 0
    for sample in samples:
        per_image.append(first + torch.stack([sample.given_pairs.subjects, sample.given_pairs.objects]))
        first += len(sample.given_instances)
    return torch.cat(per_image, dim=1)


def relations_by_image(triplets: InstanceData, found: Detections, batch_size: int) -> list[InstanceData]:
    """Each image's `pred_relations`, from the batch's triplets, which are sorted by image and index `found`."""
    slots = found.slots(batch_size)
    counts = found[triplets.subjects].counts(batch_size)
    columns = slots[triplets.subjects], slots[triplets.objects], triplets.labels, triplets.scores
    return [
        InstanceData(subjects=subjects, objects=objects, labels=labels, scores=scores)
        for subjects, objects, labels, scores in zip(*(column.split(counts) for column in columns))
    ]


def instances_of(scene: Scene) -> InstanceData:
    boxes, scores = (torch.tensor(values, dtype=torch.float32) for values in (scene.boxes, scene.scores))
    return InstanceData(bboxes=boxes, labels=torch.tensor(scene.labels), scores=scores)


def scene_of(sample: Any, prefix: str = "pred") -> Scene:
    """The "pred", "gt" or "ignored" side of a data sample, or of the dict that mmengine's evaluator makes of one."""
    fields: Mapping = sample if isinstance(sample, Mapping) else sample.to_dict()
    instances, relations = (
        {key: value.detach().cpu().numpy() for key, value in part.items() if isinstance(value, torch.Tensor)}
        for part in (fields[f"{prefix}_instances"], fields.get(f"{prefix}_relations", {}))
    )
    height, width = fields.get("ori_shape", (0, 0))[:2]
    return Scene.of(
        str(fields.get("img_path") or ""),
        (width, height),
        instances["bboxes"],
        instances["labels"],
        np.stack([relations[key] for key in ("subjects", "labels", "objects")], axis=1) if relations else (),
        scores=instances.get("scores"),
        relation_scores=relations.get("scores"),
    )

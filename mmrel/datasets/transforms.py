"""Makes relations follow their boxes through mmdet's transforms.

Every transform that drops or reorders boxes does the same to `gt_bboxes_labels`. So between `LoadRelations` and
`PackRelationInputs` that array holds each box's number in place of its class.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmdet.datasets import transforms as mmdet_transforms
from mmdet.datasets.transforms import PackDetInputs
from mmdet.registry import TRANSFORMS

from mmrel.errors import MMRelError
from mmrel.formats.annotations import follow_boxes
from mmrel.structures import relation_data

_FIRST_NUMBER = 1 << 20  # Above any class, so that a transform that writes classes is noticed.
_MIXES = "it mixes the boxes of several images"
_REFUSED = {
    **dict.fromkeys(("Mosaic", "CachedMosaic", "MixUp", "CachedMixUp", "CopyPaste"), _MIXES),
    "Albu": "it can mirror an image without saying so",
    "InstaBoost": "it moves objects apart from each other",
    "MultiBranch": "it packs several copies of a sample",
    "RandomSamplingNegPos": "it rewrites the labels",
}


@TRANSFORMS.register_module()
class LoadNoImage(BaseTransform):
    """In place of `LoadImageFromFile`, for models that see only boxes. Its image has a size but no channels."""

    def transform(self, results: dict) -> dict:
        shape = results.get("ori_shape") or (results.get("height", 1), results.get("width", 1))
        return results | dict(
            img=np.zeros((*shape, 0), np.uint8), img_shape=shape, ori_shape=shape, scale_factor=(1, 1)
        )


@TRANSFORMS.register_module()
class KeepPicture(BaseTransform):
    """Keeps the image as `picture`, for `PixelCue`. It goes after any flip, and before `Resize`."""

    def transform(self, results: dict) -> dict:
        return dict(scale_factor=(1.0, 1.0)) | results | dict(picture=np.ascontiguousarray(results["img"]))


@TRANSFORMS.register_module()
class LoadRelations(BaseTransform):
    """Goes right after `LoadAnnotations`."""

    def transform(self, results: dict) -> dict:
        results["box_classes"] = results["gt_bboxes_labels"]
        results["gt_bboxes_labels"] = _FIRST_NUMBER + np.arange(len(results["box_classes"]))
        return results


@TRANSFORMS.register_module()
class PackRelationInputs(PackDetInputs):
    """`PackDetInputs` that also gives `gt_relations`, between the boxes that are left, mirrored as the image is."""

    def transform(self, results: dict) -> dict:
        if "box_classes" not in results:
            raise MMRelError("PackRelationInputs needs LoadRelations earlier in the pipeline, after LoadAnnotations.")
        classes, numbers = results["box_classes"], results["gt_bboxes_labels"] - _FIRST_NUMBER
        if len(np.intersect1d(numbers, np.arange(len(classes)))) != len(results["gt_bboxes"]):
            raise MMRelError("A transform added, copied or relabelled boxes, so relations cannot follow them.")
        packed = super().transform(results)
        sample = packed["data_samples"]
        kept = sample.gt_instances.labels.numpy() - _FIRST_NUMBER
        for instances in (sample.gt_instances, sample.ignored_instances):
            instances.labels = torch.from_numpy(classes[instances.labels.numpy() - _FIRST_NUMBER])
        relations, _ = follow_boxes(results["relations"], kept, len(classes))
        relations[:, 1] = _as_shown(relations[:, 1], results)
        sample.gt_relations = relation_data(relations)
        if "picture" in results:
            sample.set_metainfo(dict(picture=results["picture"]))
        return packed


def _as_shown(predicates: np.ndarray, results: dict) -> np.ndarray:
    """`flip` records the last flip alone, but the homography all of them, and rotations too."""
    linear = results.get("homography_matrix", np.eye(3))[:2, :2]
    for axis, mirror in enumerate(results["mirrors"].values()):  # x, then y.
        is_turned_sideways = abs(linear[axis, 1 - axis]) > abs(linear[axis, axis])
        if is_turned_sideways and mirror.has_directed_predicates:
            raise MMRelError("Rotate or Shear turned an image by over 45°, which makes directed predicates untrue.")
        if linear[axis, axis] < 0:
            if mirror.doubtful:
                raise MMRelError(f"A transform turned an image over, which may make {mirror.doubtful[0]!r} untrue.")
            predicates = mirror.predicates[predicates]
    return predicates


def walk(transforms: Any) -> Iterator[Any]:
    """Each transform of a pipeline, also those inside wrappers such as `RandomChoice`."""
    if isinstance(transforms, list | tuple):
        for transform in transforms:
            yield from walk(transform)
        return
    yield transforms
    if not isinstance(transforms, mmdet_transforms.Albu):  # Its `transforms` are another library's configs.
        yield from walk(getattr(transforms, "transforms", []))


def refuse_unfollowable(pipeline: Any) -> None:
    for transform in walk(pipeline):
        causes = [cause for name, cause in _REFUSED.items() if isinstance(transform, getattr(mmdet_transforms, name))]
        if isinstance(transform, mmdet_transforms.RandomAffine) and transform.max_rotate_degree > 45:
            causes.append("it can turn an image by over 45° without saying so")
        if causes:
            name = type(transform).__name__
            raise MMRelError(f"Relations cannot follow their boxes through {name}: {causes[0]}. Remove it.")

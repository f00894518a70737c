"""Masks in COCO's run-length encoding, which is what gets scored."""

from dataclasses import replace
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Scene

_LEAST_POLYGON = 6  # Numbers, for three corners.


def encode(bitmap: np.ndarray) -> dict:
    """From [H, W], true inside the object."""
    return coco_mask.encode(np.asfortranarray(bitmap, dtype=np.uint8))


def masks_as_annotated(truth: Scene) -> Scene:
    """An object that has only a box becomes a crowd region, so that finding it is neither right nor wrong."""
    masks = _run_lengths(truth, truth)
    lacking = np.array([mask is None for mask in masks], dtype=bool)
    for row in np.flatnonzero(lacking):
        x1, y1, x2, y2 = truth.boxes[row].tolist()
        masks[row] = _run_length([[x1, y1, x2, y1, x2, y2, x1, y2]], truth)
    return replace(truth, masks=masks, crowd=truth.crowd | lacking)


def masks_as_predicted(predicted: Scene, truth: Scene) -> Scene:
    """The detections that have a mask, which gives them their size."""
    masks = _run_lengths(predicted, truth)
    areas = np.array([0 if mask is None else coco_mask.area(mask) for mask in masks], dtype=np.float64)
    scene = replace(predicted, masks=masks, areas=areas, width=truth.width, height=truth.height)
    return scene.keep_boxes(np.array([mask is not None for mask in masks], dtype=bool))


def _run_lengths(scene: Scene, truth: Scene) -> list[dict | None]:
    try:
        return [_run_length(mask, truth) for mask in scene.masks or [None] * len(scene.boxes)]
    except (LookupError, TypeError, ValueError) as error:
        raise MMRelError(
            f"{truth.name}: a segmentation is neither polygons nor a run-length encoding of the image's "
            f"{truth.width} × {truth.height} pixels. Mend or remove it."
        ) from error


def _run_length(segmentation: Any, image: Scene) -> dict | None:
    """From any of COCO's three forms."""
    size = [image.height, image.width]
    if not isinstance(segmentation, dict):
        polygons = [list(map(float, polygon)) for polygon in segmentation or () if len(polygon) >= _LEAST_POLYGON]
        return coco_mask.merge(coco_mask.frPyObjects(polygons, *size)) if polygons else None
    if list(segmentation["size"]) != size:
        raise ValueError("another size")
    return coco_mask.frPyObjects(segmentation, *size) if isinstance(segmentation["counts"], list) else segmentation

"""Which models can be exported whole."""

from collections.abc import Iterator, Sequence
from typing import Any

from mmdet.datasets.transforms import Resize
from mmdet.models import DETR, FasterRCNN, StandardRoIHead
from mmdet.registry import TRANSFORMS

from mmrel.errors import MMRelError
from mmrel.models import DenseRelationNeck, ViTRCNN
from mmrel.models.roi_heads import FastRoIExtractor, RelationRoIHead

_DETECTORS = (DETR, FasterRCNN, ViTRCNN)
_NMS_KEYS = {"type", "iou_threshold", "method", "sigma", "min_score"}
_NOT_ON_PIXELS = ("Load", "InferencerLoader", "KeepPicture", "Pack")  # How the names of such pipeline steps start.


class NotExportable(MMRelError):
    """Its text names the part that has no ONNX form, as in "the detector YOLOX"."""


def check_exportable(model: Any, pipeline: Sequence[dict]) -> None:
    """For a `RelationDetector` and its test pipeline."""
    for part in _unexportable_parts(model, pipeline):
        raise NotExportable(part)


def resize_step(pipeline: Sequence[dict]) -> Resize:
    """Of a pipeline that can be exported."""
    (step,) = _pixel_steps(pipeline)
    return TRANSFORMS.build(step)


def _unexportable_parts(model: Any, pipeline: Sequence[dict]) -> Iterator[str]:
    if type(model.base) not in _DETECTORS:
        yield f"the detector {type(model.base).__name__}"
    roi_head = getattr(model.base, "roi_head", None)
    if roi_head is not None and type(roi_head) is not StandardRoIHead and not isinstance(roi_head, RelationRoIHead):
        yield f"the RoI head {type(roi_head).__name__}"
    if roi_head is not None and roi_head.with_mask:
        yield "a mask head"
    yield from _unexportable_layers(model)
    if model.post_processor is None:
        test_cfg = model.source.test_cfg
        for key in (test_cfg.get("nms") or {}).keys() - _NMS_KEYS:
            yield f"NMS with `{key}`"
        if test_cfg.get("max_per_img", 0) <= 0:
            yield "NMS without a `max_per_img`"

    steps = _pixel_steps(pipeline)
    for step in steps:
        if step["type"] != "Resize":
            yield f"the pipeline step {step['type']}"
        elif not step.get("scale") or step.get("interpolation", "bilinear") != "bilinear":
            yield "a Resize that is not bilinear or has no `scale`"
    if len(steps) != 1:
        yield "a pipeline without exactly one Resize"


def _unexportable_layers(module: Any) -> Iterator[str]:
    if isinstance(module, FastRoIExtractor) and module.uses_own_op:
        return
    is_compiled = any(kind.__module__.startswith("mmcv.ops") for kind in type(module).__mro__)
    if is_compiled or isinstance(module, DenseRelationNeck):
        yield f"the layer {type(module).__name__}"
    for child in module.children():
        yield from _unexportable_layers(child)


def _pixel_steps(pipeline: Sequence[dict]) -> list[dict]:
    """Those between loading and packing."""
    return [step for step in pipeline if not step["type"].removeprefix("mmdet.").startswith(_NOT_ON_PIXELS)]

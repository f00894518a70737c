"""Gives a relation head that reads the pixels itself the image as it was read."""

import copy
from collections.abc import Mapping

_KEEP = dict(type="KeepPicture")
_NEEDED_KEYS = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")


def _reads_picture(model: Mapping) -> bool:
    head = model.get("relation_head") or {}
    return bool(head.get("pixels") or head.get("box_classifier"))


def pipeline_for(model: Mapping, test_pipeline: list[dict]) -> list[dict]:
    """A detector's test pipeline, or that of given boxes, with what the relation head of `model` needs."""
    if not _reads_picture(model) or _KEEP in test_pipeline:
        return test_pipeline
    load, *others, pack = copy.deepcopy(test_pipeline)
    if load["type"] == "LoadNoImage":
        load = dict(type="LoadImageFromFile")
    pack["meta_keys"] = (*pack.get("meta_keys", _NEEDED_KEYS), "picture")
    return [load, dict(_KEEP), *others, pack]

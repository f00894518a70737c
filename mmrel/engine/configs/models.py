"""Fits a model's config to its labels and its data."""

import copy
from collections.abc import Mapping, Sequence, Sized

from mmengine.config import ConfigDict

from mmrel.compat.config_tree import nested_dicts
from mmrel.formats.annotations import detection_cap

RELATION_STAGES = ("pair_filter", "relation_head")
COCO_CAP = detection_cap(())


def as_relation_detector(model: Mapping) -> ConfigDict:
    """Any detector's config as a `RelationDetector`'s."""
    result = ConfigDict(copy.deepcopy(model))
    if result.type != "RelationDetector":
        result.update(type="RelationDetector", base=result.type)
    return result


def box_test_cfg(model: Mapping) -> dict:
    """The part of `model` that has the `nms` and `max_per_img` of its final boxes."""
    test_cfg = model.get("test_cfg")
    return {} if test_cfg is None else test_cfg.get("rcnn", test_cfg)


def with_label_counts(model: Mapping, classes: Sized, predicates: Sequence[str]) -> ConfigDict:
    """`model` with every `num_classes` and `num_predicates` set, and `predicate_names` if its head asks for them."""
    result = ConfigDict(copy.deepcopy(model))
    for part in nested_dicts(result, skip="rpn_head"):  # An RPN has one class, "object".
        if "num_classes" in part:
            part["num_classes"] = len(classes)
    if result.get("relation_head"):
        result.relation_head.num_predicates = len(predicates)
        if "predicate_names" in result.relation_head:
            result.relation_head.predicate_names = list(predicates)
    return result


def with_detection_cap(model: Mapping, cap: int) -> ConfigDict:
    """A model that can return `cap` boxes an image, from twice as many proposals. COCO's 100 changes nothing."""
    result = ConfigDict(copy.deepcopy(model))
    if cap == COCO_CAP:
        return result
    test_proposals = (result.get("test_cfg") or {}).get("rpn")
    train_proposals = (result.get("train_cfg") or {}).get("rpn_proposal")
    for part, count in [(box_test_cfg(result), cap), (test_proposals, 2 * cap), (train_proposals, 2 * cap)]:
        _raise_limit(part, "max_per_img", min(count, result.get("num_queries", count)))
        _raise_limit(part, "nms_pre", 4 * count)
    if result.get("post_processor"):
        result.post_processor.max_per_img = max(result.post_processor.get("max_per_img", 0), cap)
    return result


def _raise_limit(part: dict | None, key: str, least: int) -> None:
    """A limit that is absent or negative is no limit, and stays so."""
    if part and 0 < part.get(key, 0) < least:
        part[key] = least

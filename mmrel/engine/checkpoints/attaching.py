"""Puts a relation model that sees only boxes behind any detector, or behind boxes of any classes."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mmengine.config import Config

from mmrel.engine.checkpoints.files import SHIPPED_MODEL, open_checkpoint
from mmrel.engine.checkpoints.hub import DEFAULT_DETECTOR, scores_by_softmax
from mmrel.engine.checkpoints.trained_model import TrainedModel, given_boxes_model, without_parts
from mmrel.engine.checkpoints.vocabulary import match_names, spatial_predicates
from mmrel.engine.configs import RELATION_STAGES, pipeline_for
from mmrel.errors import MMRelError
from mmrel.evaluation.protocols import SCORE_THR
from mmrel.models.sources import GivenCandidates

_DETR_THR = 0.8  # Its softmax is near 1 for what it is sure of. Much of what lies below is duplicates.
_DETR_BOX_POWER = 2.5  # It overrates its boxes: of those that score 0.8 to 0.9, under a third are right.


def open_model(
    weights: str | Path | None = None,
    config: str | Path | Config | None = None,
    detector: str | Path | None = None,
    detector_config: str | Path | None = None,
    classes: Sequence[str] | None = None,
) -> TrainedModel:
    """A model that is ready for images. Without `weights`, the relation model that ships with mmrel.

    Args:
        detector: for a model on boxes alone; by default DETR.
        classes: those of given boxes, for which such a model needs no detector.
    """
    trained = open_checkpoint(weights or SHIPPED_MODEL, config)
    if trained.model.base == "GivenCandidates":
        raise MMRelError(GivenCandidates.no_images)
    if trained.model.base != "GivenBoxes" and not detector:
        return trained
    if trained.model.base == "GivenBoxes" and classes is not None:
        given = given_boxes_model(trained.source, classes or trained.classes)
        return _attach(given, trained, min_score=0.0)
    detector = str(detector or DEFAULT_DETECTOR)
    # Only the boxes that are shown get relations.
    min_score = _DETR_THR if scores_by_softmax(detector) else SCORE_THR
    return behind_detector(trained, detector, detector_config, min_score)


def behind_detector(
    relations: TrainedModel,
    detector: str | Path | None,
    detector_config: str | Path | None,
    min_score: float | None = None,
) -> TrainedModel:
    """`relations`, which sees only boxes, on those of `detector`, by default DETR.

    Args:
        min_score: of the boxes that are paired. By default what `relations` was trained with.
    """
    if relations.model.base != "GivenBoxes":
        raise MMRelError(
            f"{relations.source}: has a detector of its own. --detector is for models such as drnet_boxes."
        )
    found = open_checkpoint(detector or DEFAULT_DETECTOR, detector_config)
    if found.model.base in ("GivenBoxes", "GivenCandidates"):
        raise MMRelError(f"{detector}: detects nothing, so it cannot be the --detector.")
    attached = _attach(found, relations, min_score)
    if "ranking" in attached.model.relation_head and scores_by_softmax(str(detector or DEFAULT_DETECTOR)):
        attached.model.relation_head.ranking.box_power = _DETR_BOX_POWER
    return attached


def _attach(detector: TrainedModel, relations: TrainedModel, min_score: float | None) -> TrainedModel:
    model = copy.deepcopy(detector.model)
    for part in RELATION_STAGES:  # `update` would merge them with any that the detector has.
        model[part] = copy.deepcopy(relations.model.get(part))
    model.pairing = dict(relations.model.get("pairing") or {})
    if min_score is not None:
        model.pairing.score_thr = min_score
    model.class_map = dict(known=len(relations.classes), labels=match_names(detector.classes, relations.classes))
    model.relation_head.for_unknown = spatial_predicates(relations.predicates)

    weights = without_parts(detector.weights, *RELATION_STAGES)
    weights.update(relations.weights)
    attached = replace(detector, model=model, pipeline=pipeline_for(model, detector.pipeline), weights=weights)
    return replace(attached, predicates=relations.predicates, data=relations.data)

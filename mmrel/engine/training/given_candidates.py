"""Training on boxes from a file, in place of a detector."""

import numpy as np
from mmengine.config import Config, ConfigDict

from mmrel.engine.checkpoints.files import TrainedModel
from mmrel.errors import MMRelError
from mmrel.evaluation.boxes import hits, overlaps_of
from mmrel.formats.annotations import Scene
from mmrel.formats.candidates import read_candidates
from mmrel.formats.folder import open_folder

_SAMPLED_IMAGES, _SAMPLED_BOXES = 200, 500
_DUPLICATE_IOU = 0.75  # Above the loosest threshold that detectors ship with, YOLO's 0.7.


def boxes_only(source: str, classes: list[str]) -> TrainedModel:
    """In a detector's place, where the boxes are given."""
    model = ConfigDict(type="RelationDetector", base="GivenBoxes", num_classes=len(classes))
    return TrainedModel(source, model, [dict(type="LoadNoImage"), dict(type="PackDetInputs")], {}, classes, [], None)


def stand_in_detector(cfg: Config) -> TrainedModel:
    """For `cfg.candidates`, or without them for the annotated boxes."""
    stand_in = boxes_only(cfg.data, open_folder(cfg.data).classes)
    if cfg.get("candidates"):
        own_nms = dict(nms=dict(type="nms", iou_threshold=0.5), max_per_img=100)
        stand_in.model.update(base="GivenCandidates", test_cfg=own_nms)
    return stand_in


def check_candidates(cfg: Config) -> list[str]:
    """Refuses candidates that do not fit the data, and returns what else the user should know."""
    folder, source = open_folder(cfg.data), ", ".join(cfg.candidates)
    pairs = []
    for split, scenes in read_candidates(cfg.candidates, folder).items():
        truths = folder.split(split).without_relations().renamed(folder.classes, []).scenes
        filled = [(truth, _best(scene)) for truth, scene in zip(truths, scenes) if len(scene.boxes)]
        if len(filled) < len(scenes) / 2:
            raise MMRelError(f"{source}: covers only {len(filled)} of the {len(scenes)} images in {split}. Give all.")
        pairs += filled[:_SAMPLED_IMAGES]
    found, objects = sum(hits(*pair)[1].sum() for pair in pairs), sum(len(truth.boxes) for truth, _ in pairs)
    if found < 0.05 * objects:
        raise MMRelError(
            f"{source}: its boxes find only {found} of {objects} objects. Check that bbox is [x, y, width, height] in "
            "the image's own pixels, and that image_id and category_id are those of the annotations."
        )
    if np.concatenate([_has_duplicate(scene) for _, scene in pairs]).mean() >= 0.005:
        return []
    return [
        f"{source}: hardly any two boxes of a class overlap by more than {_DUPLICATE_IOU}, so they have been "
        "through NMS already, and learned NMS has little to choose from. Export the boxes before NMS."
    ]


def _best(scene: Scene) -> Scene:
    return scene.keep_boxes((-scene.scores).argsort().argsort() < _SAMPLED_BOXES)


def _has_duplicate(scene: Scene) -> np.ndarray:
    return np.triu(overlaps_of(scene, scene), 1).max(0) > _DUPLICATE_IOU

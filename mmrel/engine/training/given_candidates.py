"""Training on boxes from a file, in place of a detector."""

from dataclasses import replace

import numpy as np
from mmengine.config import Config, ConfigDict

from mmrel.engine.checkpoints.trained_model import TrainedModel, given_boxes_model
from mmrel.engine.configs import as_list
from mmrel.errors import MMRelError
from mmrel.evaluation.boxes import hits, overlaps_of
from mmrel.formats.annotations import Scene
from mmrel.formats.candidates import read_candidates
from mmrel.formats.folder import open_folder

_SAMPLED_IMAGES = 200
_SAMPLED_BOXES = 500
_LEAST_RECALL = 0.05  # Any trained detector finds more, so below this the file is being misread.
_DUPLICATE_IOU = 0.75  # Above the loosest threshold that detectors ship with, YOLO's 0.7.
_LEAST_DUPLICATES = 0.005


def stand_in_detector(cfg: Config) -> TrainedModel:
    """For `cfg.candidates`, or without them for the annotated boxes."""
    stand_in = given_boxes_model(cfg.data, open_folder(cfg.data).classes)
    if not cfg.get("candidates"):
        return stand_in
    own_nms = dict(nms=dict(type="nms", iou_threshold=0.5), max_per_img=100)
    return replace(stand_in, model=ConfigDict(stand_in.model, base="GivenCandidates", test_cfg=own_nms))


def check_candidates(cfg: Config) -> list[str]:
    """Refuses candidates that do not fit the data, and returns what else the user should know."""
    files = as_list(cfg.candidates)
    source = ", ".join(files)
    sample = _sample(files, cfg.data)
    num_objects = sum(len(truth.boxes) for truth, _ in sample)
    num_found = sum(hits(truth, candidates)[1].sum() for truth, candidates in sample)
    if num_found < _LEAST_RECALL * num_objects:
        raise MMRelError(
            f"{source}: its boxes find only {num_found} of {num_objects} objects. Check that bbox is [x, y, width, "
            "height] in the image's own pixels, and that image_id and category_id are those of the annotations."
        )
    has_duplicate = np.concatenate([_has_duplicate(candidates) for _, candidates in sample])
    if has_duplicate.mean() >= _LEAST_DUPLICATES:
        return []
    return [
        f"{source}: hardly any two boxes of a class overlap by more than {_DUPLICATE_IOU}, so they have been "
        "through NMS already, and learned NMS has little to choose from. Export the boxes before NMS."
    ]


def _sample(files: list[str], data: str) -> list[tuple[Scene, Scene]]:
    """The truth and the best candidates of some images of each split."""
    folder = open_folder(data)
    sample = []
    for split, scenes in read_candidates(files, folder).items():
        truths = folder.split(split).without_relations().renamed(folder.classes, []).scenes
        covered = [(truth, scene) for truth, scene in zip(truths, scenes) if len(scene.boxes)]
        if len(covered) < len(scenes) / 2:
            raise MMRelError(
                f"{', '.join(files)}: covers only {len(covered)} of the {len(scenes)} images in {split}. Give all."
            )
        sample += [(truth, _best_boxes(scene)) for truth, scene in covered[:_SAMPLED_IMAGES]]
    return sample


def _best_boxes(scene: Scene) -> Scene:
    ranks = (-scene.scores).argsort().argsort()
    return scene.keep_boxes(ranks < _SAMPLED_BOXES)


def _has_duplicate(scene: Scene) -> np.ndarray:
    """[N]: whether an earlier box of its class nearly covers each."""
    return np.triu(overlaps_of(scene, scene), 1).max(0) > _DUPLICATE_IOU

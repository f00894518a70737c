"""The recipe that fine-tunes a trained detector of any kind."""

import copy

from mmengine.config import Config, ConfigDict

from mmrel.engine.checkpoints.trained_model import TrainedModel
from mmrel.engine.configs import load_config, nested_dicts, replaced, with_pipelines
from mmrel.engine.training.stages import training_pipeline
from mmrel.errors import MMRelError
from mmrel.models.detectors import PARTS

_NOT_TAKEN_OVER = (*PARTS, "pairing", "class_map", "applies_nms", "trains")
_CROP = dict(type="RandomCrop", crop_type="relative_range", crop_size=(0.7, 0.7), allow_negative_crop=True)


def fine_tuning_recipe(trained: TrainedModel, on_cpu: bool) -> Config:
    """`trained`'s detector for boxes alone, on random crops of the images as it sees them at test time."""
    if trained.model.base in ("GivenBoxes", "GivenCandidates"):
        raise MMRelError(f"{trained.source}: has no detector. To fine-tune it, name its config, such as drnet_boxes.")
    recipe = load_config("_base_/fine_tuning.py")
    model = ConfigDict({key: value for key, value in trained.model.items() if key not in _NOT_TAKEN_OVER})
    model = _for_training(model, on_cpu) | recipe.model
    load_image, load_boxes, *others = training_pipeline(trained.pipeline, with_relations=False)
    train_pipeline = [load_image, load_boxes, _CROP, *others]
    recipe = with_pipelines(recipe, train=train_pipeline, val=trained.pipeline, test=trained.pipeline)
    return replaced(recipe, model=model)


def _for_training(model: ConfigDict, on_cpu: bool) -> ConfigDict:
    model = copy.deepcopy(model)
    for part in nested_dicts(model):
        part.pop("init_cfg", None)  # The checkpoint has every weight.
        part.pop("score_shift", None)
        part.pop("mask_head", None)
        part.pop("mask_roi_extractor", None)
    if on_cpu and model.get("backbone", {}).get("type") == "ResNet":
        model.backbone.frozen_stages = model.backbone.get("num_stages", 4)  # Its gradients would triple the time.
    if model.base == "HuggingFaceDetector":
        model.update(class_ids=None, num_classes=0)  # As any `num_classes`, the data set overrules it.
    return model

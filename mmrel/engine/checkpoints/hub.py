"""Reads a detector that transformers saved, in a folder or on the hub, as an mmdet config with its weights."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from mmdet.datasets import CocoDataset
from mmengine.config import Config, ConfigDict
from mmengine.runner import CheckpointLoader
from torch import Tensor

from mmrel.compat.config_tree import nested_dicts
from mmrel.engine.checkpoints.hub_processor import read_preprocessing
from mmrel.engine.checkpoints.native_detr import fits_mmdet_detr, has_usual_processor, native_config, native_weights
from mmrel.errors import MMRelError
from mmrel.models.hugging_face.backbone import read_backbone_settings
from mmrel.models.hugging_face.families import FAMILIES
from mmrel.models.hugging_face.files import CONFIG_FILE, read_settings
from mmrel.models.hugging_face.settings import build_config, check_model_type, import_transformers, settings_from_file
from mmrel.models.hugging_face.weights import find_ties, load_network

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
_ORIGINAL_DETRS = "facebook/detr-"
# COCO's 80 classes have ids up to 90. Some copies name the others ("hat", "shoe"), which were never annotated.
_COCO_IDS = [i for i in range(1, 91) if i not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


class HubDetector(NamedTuple):
    """`cfg` has the `model`, and the pipeline in `test_dataloader`."""

    cfg: Config
    weights: dict[str, Tensor]
    classes: list[str]


def is_hub_detector(source: str) -> bool:
    """A folder, or a name on Hugging Face."""
    return source.startswith(("hf://", _ORIGINAL_DETRS)) or Path(source).expanduser().is_dir()


def scores_by_softmax(source: str) -> bool:
    """Whether `source` is a detector from transformers whose queries choose one class, as DETR's and YOLOS's do."""
    if not is_hub_detector(source):
        return False
    model_type = check_model_type(read_settings(source, CONFIG_FILE), FAMILIES, source)
    return FAMILIES[model_type].softmax


def read_hub_detector(source: str) -> HubDetector:
    """The original DETR becomes mmdet's own, which starts and runs faster. Every other runs in transformers."""
    saved = read_settings(source, CONFIG_FILE)
    check_model_type(saved, FAMILIES, source)
    classes, class_ids = _read_classes(saved, source)
    is_original = source.removeprefix("hf://").startswith(_ORIGINAL_DETRS)  # Their processor needs no download.
    if fits_mmdet_detr(saved) and (is_original or has_usual_processor(source)):
        return HubDetector(native_config(saved, len(classes), source), native_weights(source, class_ids), classes)
    return _read_with_transformers(source, saved, classes, class_ids)


def with_backbone_settings(model: Mapping) -> ConfigDict:
    """`model` with each `HuggingFaceBackbone`'s settings written out, so that a checkpoint opens without the hub."""
    result = ConfigDict(copy.deepcopy(model))
    for part in nested_dicts(result):
        if part.get("type") == "HuggingFaceBackbone" and part.get("pretrained") and not part.get("settings"):
            part["settings"] = read_backbone_settings(part["pretrained"])
    return result


@CheckpointLoader.register_scheme(prefixes=f"hf://{_ORIGINAL_DETRS}", force=True)
def _load_weights(name: str, map_location: object = None) -> dict[str, Tensor]:
    """For `init_cfg`, where `prefix="backbone."` gives a ResNet that was trained on COCO."""
    saved = read_settings(name, CONFIG_FILE)
    if not fits_mmdet_detr(saved):
        raise MMRelError(f"{name}: does not fit mmdet's DETR and ResNet, as hf://{DEFAULT_DETECTOR} does.")
    _, class_ids = _read_classes(saved, name)
    return native_weights(name, class_ids)


def _read_classes(saved: Mapping, source: str) -> tuple[list[str], list[int]]:
    """The classes' names, and the network's label for each."""
    try:
        by_id = {int(label): str(name) for label, name in saved["id2label"].items()}
        names = [by_id[label] for label in range(len(by_id))]
    except (KeyError, ValueError, AttributeError) as error:
        raise MMRelError(
            f'{source}: its {CONFIG_FILE} needs an "id2label" that names every label from 0 up, as in {{"0": "cat"}}.'
        ) from error
    coco_classes = list(CocoDataset.METAINFO["classes"])
    # COCO's are known by their number and their ends, since copies spell them differently: "sofa", "tvmonitor".
    for num_labels, class_ids in ((91, _COCO_IDS), (80, list(range(80)))):
        if len(names) == num_labels and (names[class_ids[0]], names[class_ids[-1]]) == ("person", "toothbrush"):
            return coco_classes, class_ids
    return names, list(range(len(names)))


def _read_with_transformers(source: str, saved: Mapping, classes: list[str], class_ids: list[int]) -> HubDetector:
    settings = settings_from_file(saved, FAMILIES, source)
    family = FAMILIES[settings["model_type"]]
    preprocessing = read_preprocessing(source, family)
    config = build_config(settings, FAMILIES, what=source)
    network_class = import_transformers().MODEL_FOR_OBJECT_DETECTION_MAPPING[type(config)]
    network = load_network(network_class, config, source)

    num_queries = settings.get("num_queries") or settings["num_detection_tokens"]  # The second is YOLOS's word.
    backbone = settings.pop("backbone_config", {})
    model = dict(
        type="HuggingFaceDetector",
        settings=settings,
        backbone=backbone,
        class_ids=class_ids,
        input_size=preprocessing.input_size,
        ties=find_ties(network),
        data_preprocessor=preprocessing.data_preprocessor,
        test_cfg=dict(max_per_img=family.max_per_img or num_queries),
    )
    cfg = Config(dict(model=model, test_dataloader=dict(dataset=dict(pipeline=preprocessing.pipeline))))
    return HubDetector(cfg, network.state_dict(prefix="network."), classes)

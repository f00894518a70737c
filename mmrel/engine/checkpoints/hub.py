"""Reads a DETR that transformers saved, as mmdet's own."""

import re
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from mmdet.datasets import CocoDataset
from mmengine.config import Config
from mmengine.runner import CheckpointLoader
from torch import Tensor

from mmrel.compat.checkpoint_io import load_safetensors
from mmrel.engine.configs import load_config, nested_dicts
from mmrel.errors import MMRelError
from mmrel.formats.reading import blaming, read_json

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
_FILES = ("config.json", "model.safetensors")
# COCO's 80 classes have ids up to 90. Some copies name the others ("hat", "shoe"), which were never annotated.
_COCO_IDS = [i for i in range(1, 91) if i not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
_NAMES = {
    r"^model\.": "",
    r"^backbone\.(conv_encoder\.)?model": "backbone",
    r"^input_projection": "neck.convs.0.conv",
    r"^query_position_embeddings": "query_embedding",
    r"^decoder\.layernorm": "decoder.post_norm",
    r"self_attn_layer_norm": "norms.0",
    r"encoder_attn_layer_norm": "norms.1",
    r"(^encoder.*)final_layer_norm": r"\1norms.1",
    r"final_layer_norm": "norms.2",
    r"self_attn\.": "self_attn.attn.",
    r"encoder_attn\.": "cross_attn.attn.",
    r"\.fc1\.": ".ffn.layers.0.0.",
    r"\.fc2\.": ".ffn.layers.1.",
    r"^class_labels_classifier": "bbox_head.fc_cls",
    r"^bbox_predictor\.layers\.0": "bbox_head.reg_ffn.layers.0.0",
    r"^bbox_predictor\.layers\.1": "bbox_head.reg_ffn.layers.1",
    r"^bbox_predictor\.layers\.2": "bbox_head.fc_reg",
}


def is_detr(source: str) -> bool:
    """A folder, or a name on Hugging Face."""
    return source.startswith(("hf://", "facebook/detr-")) or Path(source).expanduser().is_dir()


def read_detr(source: str) -> tuple[Config, dict[str, Tensor], list[str]]:
    """Its config, weights and classes."""
    settings_file, weights_file = (_file(source, name) for name in _FILES)
    settings, weights = read_json(settings_file), _renamed(load_safetensors(weights_file)[0])
    with blaming(settings_file, lambda: "the file"):
        plain = settings["model_type"] == "detr" and settings.get("position_embedding_type", "sine") == "sine"
        if not (plain and "backbone.conv1.weight" in weights and "bbox_head.fc_cls.bias" in weights):
            raise MMRelError(f"{source}: is not a DETR detector on timm's ResNet, as {DEFAULT_DETECTOR} is.")
        names = {int(number): str(name) for number, name in settings["id2label"].items()}
        cfg = _sized(load_config("_base_/detr.py"), settings, weights)
        count = len(weights["bbox_head.fc_cls.bias"]) - 1
        coco = count == 91 and (names.get(1), names.get(90)) == ("person", "toothbrush")
        classes = list(CocoDataset.METAINFO["classes"]) if coco else [names[row] for row in range(count)]
    cfg.model.bbox_head.num_classes = len(classes)
    for name in ("bbox_head.fc_cls.weight", "bbox_head.fc_cls.bias") if coco else ():
        weights[name] = weights[name][[*_COCO_IDS, -1]]  # The softmax loses rows that training drove to zero.
    return cfg, weights, classes


@CheckpointLoader.register_scheme(prefixes="hf://facebook/detr-", force=True)
def _load_weights(name: str, map_location: object = None) -> dict[str, Tensor]:
    """For `init_cfg`, where `prefix="backbone."` gives a ResNet that was trained on COCO."""
    return read_detr(name)[1]


def _file(source: str, name: str) -> Path:
    if (folder := Path(source).expanduser()).is_dir():
        if not (folder / name).is_file():
            raise MMRelError(f"{source}: is a folder without a DETR's {name}. For a trained run, name its final.pth.")
        return folder / name
    repository = source.removeprefix("hf://")
    if isinstance(cached := try_to_load_from_cache(repository, name), str):  # Asking the hub first costs each start.
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # Its HTTP library's errors have no common base with its own.
        raise MMRelError(
            f"{repository}: cannot be downloaded ({type(error).__name__}). Fetch {' and '.join(_FILES)} from "
            f"https://huggingface.co/{repository} into a folder, and pass --detector FOLDER."
        ) from error


def _renamed(theirs: dict[str, Tensor]) -> dict[str, Tensor]:
    weights = {}
    for name, tensor in theirs.items():
        for pattern, replacement in _NAMES.items():
            name = re.sub(pattern, replacement, name)
        weights[name] = tensor
    for name in [name for name in weights if ".q_proj." in name]:
        parts = [weights.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        weights[name.replace("q_proj.", "in_proj_")] = torch.cat(parts)
    return weights


def _sized(cfg: Config, settings: dict, weights: dict[str, Tensor]) -> Config:
    model = cfg.model
    model.num_queries = model.test_cfg.max_per_img = int(settings["num_queries"])
    model.backbone.depth = 101 if "backbone.layer3.22.conv1.weight" in weights else 50
    if settings.get("dilation"):
        raise MMRelError("DETR-DC5 cannot be loaded: mmdet's ResNet dilates its last stage in another way.")
    for part in ("encoder", "decoder"):
        model[part].num_layers = int(settings[f"{part}_layers"])
        for layer in nested_dicts(model[part]):
            layer.update({"num_heads": int(settings[f"{part}_attention_heads"])} if "num_heads" in layer else {})
    return cfg

"""Reads the original DETR, as transformers saves it, as mmdet's own.

It is the default detector. This way it works without transformers, runs faster on a CPU, and its ResNet can be the
backbone of other detectors.
"""

import re
from collections.abc import Mapping, Sequence

import torch
from mmengine.config import Config
from torch import Tensor

from mmrel.compat.config_tree import nested_dicts
from mmrel.engine.configs import load_config
from mmrel.errors import MMRelError
from mmrel.models.hugging_face.files import CONFIG_FILE, PROCESSOR_FILE, find_file, read_settings, read_weights

_DEPTHS = {"resnet50": 50, "resnet101": 101}
# What mmdet's config has. These are also transformers' defaults, so a file may leave any of them out.
_USUAL_SETTINGS = dict(
    position_embedding_type="sine",
    activation_function="relu",
    dilation=False,  # mmdet's ResNet dilates its last stage in another way.
    d_model=256,
    encoder_ffn_dim=2048,
    decoder_ffn_dim=2048,
)
_USUAL_PROCESSOR = dict(
    do_resize=True,
    size=dict(shortest_edge=800, longest_edge=1333),
    pad_size=None,
    do_normalize=True,
    image_mean=[0.485, 0.456, 0.406],
    image_std=[0.229, 0.224, 0.225],
)
# From transformers' names to mmdet's, applied in this order.
_RENAMINGS = {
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


def fits_mmdet_detr(saved: Mapping) -> bool:
    """Whether the config.json `saved` is that of a DETR on timm's plain ResNet-50 or ResNet-101."""
    return saved.get("model_type") == "detr" and _resnet_depth(saved) is not None and _agrees(saved, _USUAL_SETTINGS)


def has_usual_processor(source: str) -> bool:
    """Whether `source` prepares its images as DETR does, or does not say."""
    if find_file(source, PROCESSOR_FILE) is None:
        return True
    return _agrees(read_settings(source, PROCESSOR_FILE), _USUAL_PROCESSOR)


def native_config(saved: Mapping, num_classes: int, source: str) -> Config:
    cfg = load_config("_base_/detr.py")
    model = cfg.model
    model.backbone.depth = _resnet_depth(saved)
    model.bbox_head.num_classes = num_classes
    try:
        model.num_queries = model.test_cfg.max_per_img = int(saved["num_queries"])
        for part in ("encoder", "decoder"):
            model[part].num_layers = int(saved[f"{part}_layers"])
            for layer in nested_dicts(model[part]):
                if "num_heads" in layer:
                    layer["num_heads"] = int(saved[f"{part}_attention_heads"])
    except (KeyError, TypeError, ValueError) as error:
        raise MMRelError(
            f"{source}: its {CONFIG_FILE} lacks a number of queries, layers or heads ({error})."
        ) from error
    return cfg


def native_weights(source: str, class_ids: Sequence[int]) -> dict[str, Tensor]:
    """Under mmdet's names, with the classifier's rows for `class_ids` and for "no object"."""
    weights = {_mmdet_name(name): tensor for name, tensor in read_weights(source).items()}
    try:
        for query_name in [name for name in weights if ".q_proj." in name]:  # torch's attention has one layer for all.
            projections = [weights.pop(query_name.replace("q_proj", part)) for part in ("q_proj", "k_proj", "v_proj")]
            weights[query_name.replace("q_proj.", "in_proj_")] = torch.cat(projections)
        for name in ("bbox_head.fc_cls.weight", "bbox_head.fc_cls.bias"):
            weights[name] = weights[name][[*class_ids, -1]]  # COCO's softmax loses rows that training drove to zero.
    except (KeyError, IndexError) as error:
        raise MMRelError(f"{source}: its weights are not those of the DETR detector in its {CONFIG_FILE}.") from error
    return weights


def _agrees(saved: Mapping, usual: Mapping) -> bool:
    return all(saved.get(key, value) == value for key, value in usual.items())


def _resnet_depth(saved: Mapping) -> int | None:
    """Newer files have a `backbone_config`. Older ones name the backbone at the top."""
    backbone = saved.get("backbone_config")
    if isinstance(backbone, Mapping):
        is_plain = backbone.get("model_type") == "timm_backbone" and backbone.get("output_stride") in (None, 32)
        return _DEPTHS.get(str(backbone.get("backbone"))) if is_plain else None
    return _DEPTHS.get(str(saved.get("backbone"))) if saved.get("use_timm_backbone", True) else None


def _mmdet_name(name: str) -> str:
    for pattern, replacement in _RENAMINGS.items():
        name = re.sub(pattern, replacement, name)
    return name

"""Reads and writes checkpoints."""

import io
import json
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from mmdet.utils import get_test_pipeline_cfg
from mmengine.config import Config, ConfigDict
from mmengine.infer import BaseInferencer

import mmrel
from mmrel.compat.checkpoint_io import URL_PREFIXES, load_file, load_url
from mmrel.compat.config_tree import nested_dicts
from mmrel.engine.checkpoints.hub import is_hub_detector, read_hub_detector
from mmrel.engine.checkpoints.label_names import label_names
from mmrel.engine.checkpoints.literals import dump_literals, parse_literals
from mmrel.engine.checkpoints.trained_model import TrainedModel
from mmrel.engine.checkpoints.validation import validate_stored_config
from mmrel.engine.configs import as_list, as_relation_detector, load_config, with_image_scale, with_label_counts
from mmrel.errors import MMRelError
from mmrel.files import replacing

FORMAT_VERSION = 1
SHIPPED_MODEL = Path(mmrel.__file__).with_name("pretrained") / "drnet_photos.safetensors"


def save_model(
    weights: dict[str, torch.Tensor], cfg: Config, vocabulary: Mapping, path: Path, more_meta: Mapping | None = None
) -> None:
    """In the format of docs/architecture.md. `vocabulary` has the `classes` and the `predicates`."""
    meta = dict(
        mmrel_format=FORMAT_VERSION,
        mmrel_version=mmrel.__version__,
        cfg=dump_literals(cfg.to_dict()),
        dataset_meta={kind: tuple(vocabulary.get(kind) or ()) for kind in ("classes", "predicates")},
        **(more_meta or {}),
    )
    for name, tensor in weights.items():  # In place, since a state dict also carries its modules' versions.
        weights[name] = tensor.cpu().contiguous()
    content = io.BytesIO()  # Writing to a file itself, torch would hide a full disk behind an error of its own.
    if path.suffix == ".safetensors":
        separate = {name: tensor.clone() for name, tensor in weights.items()}  # It refuses tied weights.
        content.write(safetensors.torch.save(separate, dict(meta=json.dumps(meta))))
    else:
        torch.save(dict(meta=meta, state_dict=weights), content)
    with replacing(path, durable=True) as partial:
        partial.write_bytes(content.getbuffer())


def checkpoint_path(source: str | Path) -> str:
    """The name "default" stands for the relation model that ships with mmrel."""
    return str(SHIPPED_MODEL if source == "default" else source)


def open_checkpoint(source: str | Path, config: str | Path | Config | None = None) -> TrainedModel:
    """Read a checkpoint without running anything in it.

    Args:
        source: a file, a URL, a name from mmdet's model zoo, or a Hugging Face detector's name or folder.
        config: a config to use in place of the stored one. It is the caller's own, and so trusted.
    """
    source = checkpoint_path(source)
    if source.lower().endswith(".onnx"):
        raise MMRelError(f"{source}: only `mmrel predict --model` takes an ONNX file. Give the checkpoint here.")
    if is_hub_detector(source):
        cfg, weights, classes = read_hub_detector(source)
        return TrainedModel(source, _ready_to_run(cfg.model), _test_pipeline(cfg), weights, classes, [])
    has_own_config = config is not None
    if is_zoo_name(source):
        zoo_config, source = _from_model_zoo(source)
        config = config or zoo_config
    meta, weights = _read(source)

    stored = stored_config(meta)
    if config is None:
        cfg = stored
        model, pipeline = _validated_model_and_pipeline(stored, source)
    else:
        cfg = with_image_scale(config if isinstance(config, Config) else load_config(config))
        model, pipeline = cfg.model.to_dict(), _test_pipeline(cfg)
    rejected = bool(stored.get("learned_nms_rejected"))
    if rejected and model.get("post_processor"):  # The config that it was trained by still names the loser.
        winner, _ = _validated_model_and_pipeline(stored, source)
        model |= dict(post_processor=None, test_cfg=winner.get("test_cfg"))
        model |= dict(applies_nms=True) if winner.get("applies_nms") else {}

    classes, predicates = label_names(meta, cfg)
    if not classes:
        raise MMRelError(
            f"{source}: neither it nor its config names the classes, so its labels cannot be matched to the data's. "
            "Give a config whose data set has metainfo=dict(classes=(...))."
        )
    predicates = predicates if model.get("relation_head") else []
    model = as_relation_detector(model) if has_own_config else _ready_to_run(model)
    model = with_label_counts(model, classes, predicates)
    return TrainedModel(source, model, pipeline, weights, classes, predicates, cfg.get("data"), rejected)


def _ready_to_run(model: Mapping) -> ConfigDict:
    """A checkpoint's model with the speed-ups, unless it refuses them, and without its own run's keys."""
    kept = {key: value for key, value in model.items() if key not in ("all_triplets", "frozen_pass", "token_cache")}
    return as_relation_detector(dict(fast=True) | kept)


def stored_config(meta: Mapping) -> ConfigDict:
    """Empty if the checkpoint has none that can be read without running it. Validate what you build from it."""
    try:
        cfg = ConfigDict(parse_literals(meta.get("cfg", "")))
    except ValueError:
        return ConfigDict()
    for part in nested_dicts(cfg):
        if part.get("type") == "SinusoidalGeometry":
            part.pop("local", None)  # mmrel 0.1 had this option, which only chose the starting weights.
    return cfg


def _read(source: str) -> tuple[dict, dict[str, torch.Tensor]]:
    """The checkpoint's `meta` and its weights."""
    checkpoint = load_url(source) if source.startswith(URL_PREFIXES) else load_file(source)
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get("meta", {}), dict):
        raise MMRelError(f"{source}: not an mmdet checkpoint.")
    meta = checkpoint.get("meta", {})
    if meta.get("mmrel_format", 0) not in range(FORMAT_VERSION + 1):
        raise MMRelError(f"{source}: was written by a newer mmrel (format {meta['mmrel_format']}). Upgrade mmrel.")
    return meta, checkpoint.get("state_dict", checkpoint)


def _test_pipeline(cfg: Config | ConfigDict) -> list[dict]:
    return [step.to_dict() for step in get_test_pipeline_cfg(cfg)]


def _validated_model_and_pipeline(stored: ConfigDict, source: str) -> tuple[dict, list[dict]]:
    try:
        model = dict(stored.model.to_dict(), type=stored.model.type)
        pipeline = _test_pipeline(stored)
    except (AttributeError, RuntimeError) as error:
        raise MMRelError(
            f"{source}: stores no config that can be read without running it. Give the config file: "
            "--detector-config for training, or tools/test.py CONFIG CHECKPOINT."
        ) from error
    return validate_stored_config(model, source), validate_stored_config(pipeline, source)


def is_zoo_name(source: str) -> bool:
    looks_like_a_path = "/" in source or source.endswith((".pth", ".pt"))
    return not looks_like_a_path and not Path(source).expanduser().is_file()


def _from_model_zoo(name: str) -> tuple[Path, str]:
    """The config's path and the weights' URL."""
    root = BaseInferencer._get_repo_or_mim_dir("mmdet")
    for entry in BaseInferencer._get_models_from_metafile(root):
        if name in [entry["Name"], *as_list(entry.get("Alias"))] and "Weights" in entry:
            return Path(root, entry["Config"]), entry["Weights"]
    raise MMRelError(f"{name}: no such checkpoint file, and no such model in mmdet's zoo.")

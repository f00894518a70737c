"""Trained models on disk."""

import io
import json
from collections import OrderedDict
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from mmdet.utils import get_test_pipeline_cfg
from mmengine.config import Config, ConfigDict
from mmengine.infer import BaseInferencer
from torch import nn

import mmrel
from mmrel.compat.checkpoint_io import URL_PREFIXES, load_file, load_url
from mmrel.engine.checkpoints.hub import is_detr, read_detr
from mmrel.engine.checkpoints.literals import dump_literals, parse_literals
from mmrel.engine.checkpoints.vetting import vetted
from mmrel.engine.configs import load_config, wrapped
from mmrel.errors import MMRelError
from mmrel.files import replacing

FORMAT_VERSION = 1
SHIPPED_MODEL = Path(mmrel.__file__).with_name("pretrained") / "drnet_boxes_vrd.safetensors"


@dataclass
class TrainedModel:
    """All that is taken from a checkpoint.

    Attributes:
        model: a `RelationDetector`'s config.
        pipeline: its test pipeline.
        data: the folder it was trained on, if the checkpoint says.
    """

    source: str
    model: ConfigDict
    pipeline: list[dict]
    weights: dict[str, torch.Tensor]
    classes: list[str]
    predicates: list[str]
    data: str | None

    def check_classes(self, dataset: Any) -> None:
        """mmdet's own data sets number their classes themselves, and are not matched by name."""
        if (theirs := list(dataset.metainfo.get("classes") or self.classes)) != self.classes:
            own, other = next(pair for pair in zip_longest(self.classes, theirs) if pair[0] != pair[1])
            raise MMRelError(f"{self.source}: has the class {own!r} where the data set has {other!r}. Pass --data DIR.")


def save_final(weights: dict[str, torch.Tensor], cfg: Config, vocabulary: dict, folder: Path) -> None:
    """Write config.py, and then final.pth, whose presence marks a finished run."""
    with replacing(folder / "config.py") as partial:
        partial.write_text(dump_literals(cfg.to_dict()), encoding="utf-8")
    save_model(weights, cfg, vocabulary, folder / "final.pth")


def save_model(weights: dict[str, torch.Tensor], cfg: Config, vocabulary: dict, path: Path) -> None:
    text = dump_literals(cfg.to_dict())
    names = {key: tuple(vocabulary.get(key) or ()) for key in ("classes", "predicates")}
    meta = dict(mmrel_format=FORMAT_VERSION, mmrel_version=mmrel.__version__, cfg=text, dataset_meta=names)
    weights.update((name, tensor.cpu().contiguous()) for name, tensor in list(weights.items()))
    content = io.BytesIO()  # Writing to a file itself, torch would hide a full disk behind an error of its own.
    if path.suffix == ".safetensors":
        content.write(safetensors.torch.save(weights, dict(meta=json.dumps(meta))))
    else:
        torch.save(dict(meta=meta, state_dict=weights), content)
    with replacing(path, durable=True) as partial:
        partial.write_bytes(content.getbuffer())


def located(source: str | Path) -> str:
    """The name "default" stands for the relation model that ships with mmrel."""
    return str(SHIPPED_MODEL if source == "default" else source)


def open_checkpoint(source: str | Path, config: str | Path | Config | None = None) -> TrainedModel:
    """Read a checkpoint without running anything in it.

    Args:
        source: a file, a URL, a name from mmdet's model zoo, or a Hugging Face DETR's name or folder.
        config: a config to use in place of the stored one. It is the caller's own, and so trusted.
    """
    source = located(source)
    if is_detr(source):
        cfg, weights, classes = read_detr(source)
        return TrainedModel(source, wrapped(cfg.model.to_dict()), _plain_pipeline(cfg), weights, classes, [], None)
    if not Path(source).expanduser().is_file() and "/" not in source and not source.endswith((".pth", ".pt")):
        zoo_config, source = _from_model_zoo(source)
        config = config or zoo_config
    checkpoint = load_url(source) if source.startswith(URL_PREFIXES) else load_file(source)
    if not isinstance(checkpoint, dict) or not isinstance(meta := checkpoint.get("meta", {}), dict):
        raise MMRelError(f"{source}: not an mmdet checkpoint.")
    if meta.get("mmrel_format", 0) not in range(FORMAT_VERSION + 1):
        raise MMRelError(f"{source}: was written by a newer mmrel (format {meta['mmrel_format']}). Upgrade mmrel.")

    if config is None:
        cfg = _stored_config(meta, source)
        model, pipeline = (vetted(part, source) for part in (cfg.model.to_dict(), _plain_pipeline(cfg)))
    else:
        cfg = config if isinstance(config, Config) else load_config(config)
        model, pipeline = cfg.model.to_dict(), _plain_pipeline(cfg)
        if "mmrel_format" in meta and _stored_config(meta, source).get("learned_nms_rejected"):
            model["post_processor"] = None  # The config that it was trained by still names one.
    if not (classes := stored_classes(checkpoint)):
        raise MMRelError(f"{source}: stores no class names, so its labels cannot be matched to the data's.")
    predicates = meta.get("dataset_meta", {}).get("predicates", ()) if model.get("relation_head") else ()
    weights = checkpoint.get("state_dict", checkpoint)
    return TrainedModel(source, wrapped(model), pipeline, weights, classes, list(predicates), cfg.get("data"))


def stored_classes(checkpoint: dict) -> list[str]:
    meta = checkpoint.get("meta", {})
    names = {key.lower(): value for key, value in meta.get("dataset_meta", {}).items()}
    return list(names.get("classes") or meta.get("CLASSES") or ())


def _plain_pipeline(cfg: Config | ConfigDict) -> list[dict]:
    return [step.to_dict() for step in get_test_pipeline_cfg(cfg)]


def _stored_config(meta: dict[str, Any], source: str) -> ConfigDict:
    try:
        cfg = ConfigDict(parse_literals(meta["cfg"]))
        cfg.model.type, get_test_pipeline_cfg(cfg)
    except (KeyError, ValueError, AttributeError, RuntimeError) as error:
        raise MMRelError(
            f"{source}: stores no config that can be read without running it. Give the config file: "
            "--detector-config for training, or tools/test.py CONFIG CHECKPOINT."
        ) from error
    return cfg


def _from_model_zoo(name: str) -> tuple[Path, str]:
    root = BaseInferencer._get_repo_or_mim_dir("mmdet")
    for entry in BaseInferencer._get_models_from_metafile(root):
        aliases = entry.get("Alias", [])
        if name in [entry["Name"], *([aliases] if isinstance(aliases, str) else aliases)] and "Weights" in entry:
            return Path(root, entry["Config"]), entry["Weights"]
    raise MMRelError(f"{name}: no such checkpoint file, and no such model in mmdet's zoo.")


def load_some(model: nn.Module, weights: dict, stored: dict, source: str) -> tuple[list[str], list[str]]:
    """Load `weights`, which were taken from `stored`. Returns the names that they lack, and those without a place."""
    weights = OrderedDict(weights)
    weights._metadata = getattr(stored, "_metadata", {})  # type: ignore[attr-defined]
    try:
        return model.load_state_dict(weights, strict=False)
    except RuntimeError as error:
        raise MMRelError(f"{source}: does not fit the config: {str(error).splitlines()[1].strip()}") from error


def load_weights(model: nn.Module, stored: dict, source: str, fresh: tuple[str, ...] = ()) -> None:
    """Load every weight, except those of the parts named in `fresh`. Anything that does not fit is an error."""
    skipped = tuple(f"{part}." for part in fresh)
    weights = {name: value for name, value in stored.items() if not name.startswith(skipped)}
    missing, unexpected = load_some(model, weights, stored, source)
    missing = [name for name in missing if not name.startswith(skipped)]
    unexpected = [name for name in unexpected if not name.startswith(("ema_", "data_preprocessor."))]
    if missing or unexpected:
        cause = f"lacks {missing[0]}" if missing else f"has {unexpected[0]}, for which the model has no place"
        raise MMRelError(f"{source}: does not fit the config: it {cause}.")

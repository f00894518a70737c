"""What a stage's weights depend on. Its checkpoints keep this record, so that `--resume` can tell what has changed."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from mmengine.config import Config
from torch import Tensor

from mmrel.engine.checkpoints.building import SPARE_WEIGHTS
from mmrel.engine.checkpoints.files import checkpoint_path
from mmrel.engine.configs import as_list, innermost_dataset, nested_dicts
from mmrel.engine.digests import annotations_digest, digest, file_digest
from mmrel.engine.training.stages import untrained_parts
from mmrel.formats.folder import open_folder
from mmrel.models.detectors.output_cache import fingerprint

META_KEY = "mmrel_record"
# What decides a stage's result, besides its length. Other top-level keys serve logging, testing, or only these.
_DECISIVE_KEYS = (
    "image_scale",
    "flip_prob",
    "zooms",
    "keep_if_worse",
    "keep_best",
    "fresh_head",
    "name_map",
    "randomness",
    "optim_wrapper",
    "auto_scale_lr",
    "param_scheduler",
    "model",
    "sync_bn",
    "train_dataloader",
    "val_dataloader",
    "custom_hooks",
)
# Left out at any depth below those. The content of the files that `_PLACE_KEYS` name is in `Record.inputs`.
_LOADING_KEYS = ("num_workers", "persistent_workers", "prefetch_factor", "pin_memory", "keep_gb")
_SPEED_KEYS = ("amp", "fast", "with_cp", "fused")
_PLACE_KEYS = ("data_root", "ann_file", "data_prefix", "backend_args", "candidates", "_scope_")
_RESULT_KEYS = ("triplet_thr",)  # Training sets these, so a finished run's config.py has them.
_HARMLESS_KEYS = _LOADING_KEYS + _SPEED_KEYS + _PLACE_KEYS + _RESULT_KEYS


@dataclass
class Record:
    """
    Attributes:
        settings: by dotted key.
        length: the planned epochs or steps.
        length_key: "max_epochs" or "max_iters".
        inputs: digests of the data and other files, by the words that name them to the user.
        frozen: a digest of the weights that the stage builds on.
    """

    settings: dict[str, Any]
    length: int
    length_key: str
    inputs: dict[str, str]
    frozen: str

    @classmethod
    def of(cls, cfg: Config, frozen_weights: Mapping[str, Tensor]) -> Record:
        """For a stage's resolved config."""
        length_key = "max_iters" if cfg.train_cfg.get("max_iters") else "max_epochs"
        return cls(
            settings=decisive_settings(cfg),
            length=cfg.train_cfg[length_key],
            length_key=length_key,
            inputs=input_digests(cfg),
            frozen=frozen_digest(frozen_weights, cfg.model.trains),
        )

    @classmethod
    def from_meta(cls, meta: Mapping) -> Record:
        return cls(**json.loads(meta[META_KEY]))

    def as_meta(self) -> dict[str, str]:
        return {META_KEY: json.dumps(asdict(self))}


def decisive_settings(cfg: Config) -> dict[str, Any]:
    """With lists for tuples, as they come back from JSON."""
    settings = cfg.to_dict()
    chosen = {key: settings.get(key) for key in _DECISIVE_KEYS}
    return _leaves(json.loads(json.dumps(chosen, default=str)), prefix="")


def _leaves(value: Any, prefix: str) -> dict[str, Any]:
    """Lists of steps are entered by number. A key that is None counts as absent."""
    if isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {} if value is None else {prefix: value}
    leaves: dict[str, Any] = {}
    for key, item in value.items():
        if key not in _HARMLESS_KEYS:
            leaves |= _leaves(item, f"{prefix}.{key}" if prefix else str(key))
    return leaves


def input_digests(cfg: Config) -> dict[str, str]:
    inputs = {}
    for name, loader in [("training", cfg.get("train_dataloader")), ("validation", cfg.get("val_dataloader"))]:
        if loader:
            inputs[f"the {name} data"] = _data_digest(loader)
    if cfg.get("candidates"):
        inputs["--candidates"] = digest(sorted(map(file_digest, as_list(cfg.candidates))))
    if cfg.get("load_from"):
        inputs["--load-from"] = file_digest(checkpoint_path(cfg.load_from))
    return inputs


def _data_digest(loader: Any) -> str:
    """Of the annotations and, in a data folder, of the images' file sizes: reading every image would take minutes."""
    dataset = innermost_dataset(loader)
    if dataset.type != "SceneDataset":
        parts = [part for part in nested_dicts(loader) if part.get("ann_file")]
        return digest([file_digest(Path(part.get("data_root") or "", part["ann_file"])) for part in parts])
    annotations = open_folder(dataset.data_root).split(dataset.split)
    reads_images = dataset.pipeline[0].type != "LoadNoImage"
    images = [scene.path for scene in annotations.scenes if reads_images and scene.path]
    return digest(annotations_digest(annotations), [path.stat().st_size for path in images if path.is_file()])


def frozen_digest(weights: Mapping[str, Tensor], stage: str) -> str:
    """Of those of `weights` that `stage` builds on."""
    if stage == "detector":
        return ""
    names = sorted(name for name in weights if not name.startswith((*untrained_parts(stage), *SPARE_WEIGHTS)))
    return fingerprint("", (weights[name].float() for name in names if weights[name].is_floating_point()))

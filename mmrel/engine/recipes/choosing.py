"""Picks the recipe for `mmrel train --data DIR`."""

import math
import os
from typing import NamedTuple

import torch
from mmengine.config import Config
from mmengine.dist import get_world_size

from mmrel.datasets.scene_dataset import is_held_out
from mmrel.engine.checkpoints.files import open_checkpoint
from mmrel.engine.configs import load_config, with_options
from mmrel.engine.recipes.from_detector import fine_tuning_recipe
from mmrel.engine.recipes.pace import measure_pace
from mmrel.engine.recipes.schedule import Schedule, fit_schedule
from mmrel.engine.recipes.sizes import Sizes
from mmrel.engine.runner import device_of
from mmrel.engine.training.data_checks import check_data
from mmrel.errors import MMRelError
from mmrel.formats.folder import DataFolder, open_folder
from mmrel.models.precision import low_precision
from mmrel.models.vit_rcnn import FrozenDINOv2

_LEAST_IMAGES = 5  # Without a validation split, every fifth is held out.
_GPU_BATCH_SIZE, _GPU_WORKERS = 8, 8
_MOST_PATCHES = 32  # The ViT costs more than the square of their number.
_MANY_PASSES = 10
_TOKEN_GB = 2.4e-3  # What an image's tokens take on disk, at most.


class Recipe(NamedTuple):
    """`lines` tell the user what was picked."""

    cfg: Config
    lines: list[str]


def choose_recipe(options: dict, minutes: float) -> Recipe:
    """
    Args:
        options: dotted keys that overrule what is picked. They name the `data`, and perhaps `load_from` and `device`.
        minutes: how long the detector and learned NMS may take.
    """
    folder = open_folder(options["data"])
    scenes = folder.split(folder.train_split).scenes
    device = device_of(Config(options))
    cfg, start = _starting_config(options.get("load_from"), device)
    check_data(with_options(cfg, options), ["detector"])
    if len(scenes) < _LEAST_IMAGES:
        raise MMRelError(f"{folder.root}: has {len(scenes)} training images. Label at least {_LEAST_IMAGES}.")

    num_train, num_val = _image_counts(folder)
    cfg = with_options(cfg, _for_sizes(cfg, Sizes.of(scenes), device))
    cfg = with_options(cfg, _for_device(cfg, device))
    cfg = with_options(cfg, dict(cache_gb=math.ceil(8 + _TOKEN_GB * (num_train + num_val))))
    if any(len(scene.relations) for scene in scenes):
        cfg = with_options(cfg, _relation_stages())
    cfg = with_options(cfg, options)

    schedule = fit_schedule(measure_pace(cfg), num_train, num_val, 60 * minutes, get_world_size())
    cfg = with_options(cfg, {"stages.detector.train_dataloader.sampler.length": schedule.epoch_length})
    cfg = with_options(cfg, _for_schedule(cfg, schedule, options))
    summary = f"{num_train:,} training and {num_val:,} validation images, {len(folder.classes)} classes"
    return Recipe(cfg, _description(cfg, summary, start, device, schedule))


def _starting_config(load_from: str | None, device: torch.device) -> tuple[Config, str]:
    """And its name for the user."""
    trained = open_checkpoint(load_from) if load_from else None
    if trained is None or trained.model.base == "ViTRCNN":
        return load_config("vit-rcnn_dinov2_small"), "a frozen DINOv2 with a thin CNN (vit-rcnn_dinov2_small)"
    return fine_tuning_recipe(trained, on_cpu=device.type == "cpu"), f"{load_from}, fine-tuned"


def _image_counts(folder: DataFolder) -> tuple[int, int]:
    num_images = len(folder.split(folder.train_split).scenes)
    val_split = folder.first_of("val")
    if val_split is None:
        held_out = sum(map(is_held_out, range(num_images)))
        return num_images - held_out, held_out
    val_scenes = folder.split(val_split).scenes
    if not any(len(scene.boxes) for scene in val_scenes):
        raise MMRelError(
            f"{folder.root}: the val split has no boxes to choose the best weights by. Label or remove it."
        )
    return num_images, len(val_scenes)


def _for_sizes(cfg: Config, sizes: Sizes, device: torch.device) -> dict:
    scale = (sizes.longer_side, sizes.longer_side)
    if cfg.model.base == "ViTRCNN":
        return {
            "image_scale": scale,
            "model.num_patches": min(sizes.longer_side // FrozenDINOv2.patch_size, _MOST_PATCHES),
            "model.views.size": sizes.view,
            "model.rpn_head.anchor_generator.scales": [sizes.anchor_scale],
        }
    # A trained detector is best at its own size, which only a GPU can afford. Some take no other.
    has_one_size = cfg.model.get("input_size") or not all(map(_keeps_ratio, cfg.test_dataloader.dataset.pipeline))
    return dict(image_scale=scale) if device.type == "cpu" and not has_one_size else {}


def _keeps_ratio(step: dict) -> bool:
    return "Resize" not in step["type"] or bool(step.get("keep_ratio"))


def _for_device(cfg: Config, device: torch.device) -> dict:
    options: dict = {"model.amp": low_precision(device.type) is not None}
    if device.type == "cpu":  # Workers would only take cores from the model.
        return options | {"train_dataloader.dataset.keep_gb": 2, "val_dataloader.dataset.keep_gb": 0.5}
    workers = min(_GPU_WORKERS, (os.cpu_count() or 1) // get_world_size())
    rate = cfg.stages.detector.optim_wrapper.optimizer.lr
    return options | {
        "train_dataloader.num_workers": workers,
        "train_dataloader.persistent_workers": workers > 0,
        "val_dataloader.num_workers": workers,
        "stages.detector.train_dataloader.batch_size": _GPU_BATCH_SIZE,
        "stages.detector.auto_scale_lr.base_batch_size": _GPU_BATCH_SIZE,
        "stages.detector.optim_wrapper.optimizer.lr": rate * (_GPU_BATCH_SIZE / cfg.train_dataloader.batch_size) ** 0.5,
    }


def _for_schedule(cfg: Config, schedule: Schedule, options: dict) -> dict:
    """Thinned tokens keep a detector from learning its images by heart. In a few passes they only slow it down."""
    key = "model.neck.channel_dropout"
    is_short = cfg.model.base == "ViTRCNN" and schedule.passes < _MANY_PASSES
    return {key: 0.0} if is_short and key not in options else {}


def _relation_stages() -> dict:
    """Those of drnet_pixels. They learn from the annotated boxes, so the detector does not run while they train."""
    drnet = load_config("drnet_pixels")
    options = {f"model.{key}": value for key, value in drnet.model.items() if key != "base"}
    options |= {f"stages.{stage}": settings for stage, settings in drnet.stages.items()}
    return options | dict(choose_threshold=drnet.choose_threshold)


def _description(cfg: Config, summary: str, start: str, device: torch.device, schedule: Schedule) -> list[str]:
    has_relations = bool(cfg.model.get("relation_head"))
    size = f"{max(cfg.image_scale)} pixels" if cfg.get("image_scale") else "its own size"
    precision = "16 bits" if cfg.model.amp else "float32"
    then = ", then learned NMS" if cfg.model.get("post_processor") else ""
    then += ", then DR-Net for the relations" if has_relations else ""
    more = f", and DR-Net roughly {_minutes(schedule.relation_seconds)} more" if has_relations else ""
    return [
        f"Data:     {summary}",
        f"Model:    {start}{then}",
        f"Schedule: {schedule.passes:.0f} passes over the images at {size}, on {device} in {precision}",
        f"Time:     about {_minutes(schedule.box_seconds)}{more}. --minutes changes the schedule.",
    ]


def _minutes(seconds: float) -> str:
    return f"{math.ceil(seconds / 60 - 0.01):,} min"

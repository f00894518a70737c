"""Decides from a training config whether images are mirrored.

A mirror makes labels wrong wherever they depend on a side, and their names do not show that: teeth are numbered by
theirs. So images are mirrored only on request, or by a paper's recipe on a paper's data.
"""

import hashlib
from collections.abc import Sequence

from mmengine.config import Config

from mmrel.compat.config_tree import nested_dicts
from mmrel.datasets.flips import is_flip, relabel_in_flips, step_name
from mmrel.datasets.mirroring import stated_pairs
from mmrel.errors import MMRelError

# A data set is known by its whole list of classes, as `_digest` gives it.
_PAPERS_DATA = {"5bdf945743b1ff3a": "COCO", "8d2c16ea9e974f3c": "VRD", "677c04864f7ac981": "VG150"}
_ALBU_FLIPS = ("HorizontalFlip", "VerticalFlip", "Flip", "Transpose", "D4")


def set_flips(cfg: Config, classes: Sequence[str] | None) -> None:
    """Applies `flip_prob`, `recipe_flip_prob` and `mirrored` to one stage's training pipelines, in place.

    Args:
        classes: the stage's, or None where the config keeps its own data set.
    """
    pipelines = [cfg.train_dataloader, cfg.get("custom_hooks")]  # RTMDet and its kin switch pipelines in a hook.
    is_recipes_data = classes is None or _digest(classes) in _PAPERS_DATA
    _settle_recipe_flips(pipelines, keep=is_recipes_data)
    prob = _wanted_prob(cfg, is_recipes_data)
    if prob is not None:
        _set_horizontal_flips(pipelines, prob)
        _stop_mixup_flips(pipelines)

    datasets = [part for part in nested_dicts(cfg.train_dataloader) if step_name(part) == "SceneDataset"]
    if cfg.get("mirrored") and not datasets:
        raise MMRelError("`mirrored` needs the data as a folder. Pass --data DIR.")
    for dataset in datasets:
        if mirrored := cfg.get("mirrored") or dataset.get("mirrored"):
            dataset["mirrored"] = stated_pairs(mirrored)
            relabel_in_flips(pipelines)
            _stop_mixup_flips(pipelines)
            _refuse_albu_flips(pipelines, dataset["mirrored"], classes or ())


def _settle_recipe_flips(pipelines: list, keep: bool) -> None:
    for step in nested_dicts(pipelines):
        if step_name(step) != "RecipeRandomFlip":
            continue
        step["type"] = "RandomFlip"
        if not keep:
            step["prob"] = 0.0
            _stop_mixup_flips(pipelines)


def _wanted_prob(cfg: Config, is_recipes_data: bool) -> float | None:
    """The share of images to mirror horizontally, or None to leave that to the pipelines."""
    if cfg.get("candidates"):  # Boxes from a file would stay where they are.
        return 0.0
    prob = cfg.get("flip_prob")
    if prob is None:
        return cfg.get("recipe_flip_prob") if is_recipes_data else None
    if not (isinstance(prob, int | float) and 0 <= prob <= 1):
        raise MMRelError(f"flip_prob is {prob!r}. It is the share of images to mirror, from 0 to 1.")
    return float(prob)


def _digest(classes: Sequence[str]) -> str:
    return hashlib.sha256("\n".join(sorted(classes)).encode()).hexdigest()[:16]


def _horizontal_flips(config: object) -> list[dict]:
    flips = [step for step in nested_dicts(config) if is_flip(step)]
    return [flip for flip in flips if flip.get("direction", "horizontal") == "horizontal"]


def _set_horizontal_flips(pipelines: list, prob: float) -> None:
    """Sets the chance of the flips that are there. If there is none, one is added."""
    flips = _horizontal_flips(pipelines)
    for flip in flips:
        flip["prob"] = prob
    if flips or not prob:
        return
    for part in nested_dicts(pipelines):
        for key in ("pipeline", "switch_pipeline"):
            _insert_after_loading(part.get(key, []), dict(type="RandomFlip", prob=prob))


def _insert_after_loading(pipeline: list[dict], step: dict) -> None:
    """So before any padding, which must stay on the right. A wrapper's pipeline loads nothing and is left alone."""
    loading = [place for place, other in enumerate(pipeline) if step_name(other).startswith("Load")]
    if loading:
        pipeline.insert(loading[-1] + 1, step)


def _stop_mixup_flips(pipelines: list) -> None:
    """`MixUp` mirrors its second image on its own, and keeps that image's classes."""
    for step in nested_dicts(pipelines):
        if step_name(step) in ("MixUp", "CachedMixUp"):
            step["flip_ratio"] = 1.0  # Despite its name, the share of images that mmdet does not flip.


def _refuse_albu_flips(pipelines: list, mirrored: dict[str, dict[str, str]], classes: Sequence[str]) -> None:
    names_a_class = any(name in classes for pairs in mirrored.values() for name in pairs)
    for step in nested_dicts(pipelines):
        if names_a_class and step_name(step) in _ALBU_FLIPS:
            raise MMRelError(f"Albu's {step_name(step)} cannot swap the classes in `mirrored`. Use RandomFlip.")

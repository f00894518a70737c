"""Loads configs, and fits them to a data set."""

import ast
import copy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict
from mmengine.logging import print_log

from mmrel.errors import MMRelError
from mmrel.evaluation.protocols import find_task
from mmrel.formats.annotations import detection_cap
from mmrel.formats.candidates import read_candidates
from mmrel.formats.folder import open_folder
from mmrel.models.candidates.given import GivenBoxes
from mmrel.packaged_configs import find_config

LOADERS = ("train_dataloader", "val_dataloader", "test_dataloader")
_KEPT_DATASET_KEYS = ("pipeline", "indices")


def load_config(name: str | Path, base: str | Path | None = None) -> Config:
    """A config file, or a packaged config by name. With `base`, as if that were what it inherits from."""
    path = find_config(name)
    try:
        return Config.fromfile(path) if base is None else Config.fromstring(_rebased(path, find_config(base)), ".py")
    except (OSError, SyntaxError, NameError, ImportError) as error:
        raise MMRelError(f"{path}: cannot be loaded as a config ({str(error).splitlines()[0]}).") from error


def _rebased(path: Path, base: Path) -> str:
    module = ast.parse(path.read_bytes())
    own = [
        line for line in module.body if not (isinstance(line, ast.Assign) and ast.unparse(line.targets[0]) == "_base_")
    ]
    return "\n".join([f"_base_ = {str(base.absolute())!a}", *map(ast.unparse, own)])


def wrapped(model: Mapping) -> ConfigDict:
    """Any detector's config as a `RelationDetector`'s."""
    cfg = ConfigDict(copy.deepcopy(model))
    if cfg.type != "RelationDetector":
        cfg.update(type="RelationDetector", base=cfg.type)
    return cfg


def nested_dicts(value: Any, skip: str = "") -> Iterator[dict]:
    """Every dict in `value`, except those under the key `skip`."""
    if isinstance(value, dict):
        yield value
        value = [item for key, item in value.items() if key != skip]
    if isinstance(value, list | tuple):
        for item in value:
            yield from nested_dicts(item, skip)


def set_label_counts(model: ConfigDict, classes: list[str], predicates: list[str]) -> None:
    for part in nested_dicts(model, skip="rpn_head"):  # An RPN has one class, "object".
        if "num_classes" in part:
            part["num_classes"] = len(classes)
    if model.get("relation_head"):
        model.relation_head.num_predicates = len(predicates)


def raise_caps(model: ConfigDict, cap: int) -> None:
    """Let a model return `cap` boxes an image, from twice as many proposals. COCO's 100 changes nothing."""
    if cap == detection_cap(()):
        return
    tests, trains = model.get("test_cfg") or {}, model.get("train_cfg") or {}
    least = [(tests.get("rcnn", tests), cap), (tests.get("rpn"), 2 * cap), (trains.get("rpn_proposal"), 2 * cap)]
    for part, count in least:
        for key, wanted in dict(max_per_img=min(count, model.get("num_queries", count)), nms_pre=4 * count).items():
            if part and 0 < part.get(key, 0) < wanted:
                part[key] = wanted
    if post_processor := model.get("post_processor"):
        post_processor["max_per_img"] = max(post_processor.get("max_per_img", 0), cap)
    print_log(f"The data has images with over 100 objects, so up to {cap:,} boxes an image are returned.", "current")


def innermost_dataset(loader: ConfigDict) -> ConfigDict:
    """Below wrappers such as `RepeatDataset`."""
    dataset = loader.dataset
    while "dataset" in dataset:
        dataset = dataset.dataset
    return dataset


def set_image_scale(cfg: Config) -> None:
    """`image_scale`, if the config has it, becomes the scale of every `Resize`."""
    for step in nested_dicts([cfg.get(loader) for loader in LOADERS]):
        if step.get("type") == "Resize" and cfg.get("image_scale"):
            step["scale"] = tuple(cfg.image_scale)


def set_data(cfg: Config, classes: list[str], predicates: list[str], needs_val: bool = False) -> None:
    """Point every loader and evaluator at the folder `cfg.data`, keeping the pipelines.

    Args:
        needs_val: if the data has no validation split, hold out a part of the training images.
    """
    folder = open_folder(cfg.data)
    cfg.data = str(folder.root)
    raise_caps(cfg.model, detection_cap(scene for split in folder.splits for scene in folder.split(split).scenes))
    train, val, test = folder.train_split, folder.first_of("val"), folder.test_split
    if cfg.get("candidates"):  # They may cover only some of the splits.
        covered = list(read_candidates(cfg.candidates, folder))
        train, test = covered[0], test if test in covered else covered[-1]
        val = val if val in covered[1:] else None
    holds_out = needs_val and not val and not innermost_dataset(cfg.val_dataloader).get("split")
    defaults = train, train if holds_out else val, test
    for name, default in zip(LOADERS, defaults):
        phase = name.removesuffix("_dataloader")
        if not cfg.get(name):
            continue
        dataset = innermost_dataset(cfg[name])
        if dataset.type != "SceneDataset":
            for key in dataset.keys() - _KEPT_DATASET_KEYS:
                del dataset[key]
        if not (split := dataset.get("split") or default):
            cfg.val_dataloader = cfg.val_evaluator = cfg.val_cfg = None
            continue
        dataset.update(type="SceneDataset", data_root=cfg.data, split=split, test_mode=phase != "train")
        dataset.vocabulary = dict(classes=list(classes), predicates=list(predicates))
        if cfg.get("candidates"):
            dataset.candidates = list(cfg.candidates)
        if holds_out and phase != "test":
            dataset.held_out = phase == "val"
        if phase == "train":
            dataset.mirrored = cfg.get("mirrored") or dataset.get("mirrored")
        elif not isinstance(metric := cfg[f"{phase}_evaluator"], dict) or metric["type"] != "SceneMetric":
            cfg[f"{phase}_evaluator"] = dict(type="SceneMetric")


def set_task(cfg: Config, phase: str) -> dict:
    """Tell the data set and the head what the task of the "val" or "test" metric implies. Returns the rules."""
    metric = cfg.get(f"{phase}_evaluator")
    if not (cfg.model.get("relation_head") and isinstance(metric, dict) and metric["type"] == "SceneMetric"):
        return {}
    detects = cfg.model.base != "GivenBoxes"
    task, k = find_task(name := metric.setdefault("task", "sgdet" if detects else "predcls")), metric.get("k")
    if not detects and "labels" not in task.given:
        raise MMRelError(GivenBoxes.no_images)
    innermost_dataset(cfg[f"{phase}_dataloader"]).given = task.given
    if k is not None and phase == "test":  # Before the head cuts its list to the best of the image.
        cfg.model.relation_head.max_per_pair = k
    return dict(protocol=task.protocol, task=name, k=k)


def frozen_pipeline(test_pipeline: list[dict], with_relations: bool, flip_prob: float) -> list[dict]:
    """For learning from a frozen detector: images as it sees them at test time, some mirrored."""
    load, *steps = copy.deepcopy(test_pipeline)
    steps = [step for step in steps if step["type"] not in ("LoadAnnotations", "PackDetInputs")]
    annotations: list[dict] = [
        dict(type="LoadAnnotations", with_bbox=True),
        *[dict(type="LoadRelations")] * with_relations,
    ]
    flip: list[dict] = [dict(type="RandomFlip", prob=flip_prob)] if flip_prob else []
    pack = dict(type="PackRelationInputs" if with_relations else "PackDetInputs")
    return [load, *annotations, *flip, *steps, pack]

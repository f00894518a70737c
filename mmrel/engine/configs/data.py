"""Points a config's loaders and evaluators at a data set's folder."""

import copy
from collections.abc import Sequence

from mmengine.config import Config, ConfigDict
from mmengine.logging import print_log

from mmrel.engine.configs.loading import as_list, replaced
from mmrel.engine.configs.models import COCO_CAP, with_detection_cap
from mmrel.errors import MMRelError
from mmrel.evaluation.protocols import find_task
from mmrel.formats.annotations import detection_cap
from mmrel.formats.candidates import read_candidates
from mmrel.formats.folder import DataFolder, open_folder
from mmrel.models.sources import GivenBoxes

NO_VALIDATION = dict(val_dataloader=None, val_evaluator=None, val_cfg=None)
_KEPT_DATASET_KEYS = ("pipeline", "indices")  # The other keys of mmdet's own data sets describe their files.


def innermost_dataset(loader: ConfigDict) -> ConfigDict:
    """Below wrappers such as `RepeatDataset`."""
    dataset = loader.dataset
    while "dataset" in dataset:
        dataset = dataset.dataset
    return dataset


def with_pipelines(cfg: Config, **pipelines: list[dict]) -> Config:
    """`cfg` with other pipelines for the phases `train`, `val` or `test`, as far as it has those."""
    result = copy.deepcopy(cfg)
    for phase, pipeline in pipelines.items():
        if result.get(f"{phase}_dataloader"):
            innermost_dataset(result[f"{phase}_dataloader"]).pipeline = copy.deepcopy(pipeline)
    return result


def with_data(cfg: Config, classes: Sequence[str], predicates: Sequence[str], needs_val: bool = False) -> Config:
    """`cfg` with every loader and evaluator on the folder `cfg.data`. The pipelines stay.

    Args:
        classes, predicates: the model's.
        needs_val: if the data has no validation split, hold out a part of the training images.
    """
    folder = open_folder(cfg.data)
    candidates = as_list(cfg.get("candidates"))
    splits = _default_splits(folder, candidates)
    holds_out = needs_val and not splits["val"] and not innermost_dataset(cfg.val_dataloader).get("split")
    if holds_out:
        splits["val"] = splits["train"]

    changes = dict(data=str(folder.root), model=_model_for_crowds(cfg.model, folder))
    for phase, default_split in splits.items():
        loader = cfg.get(f"{phase}_dataloader")
        if not loader:
            continue
        split = innermost_dataset(loader).get("split") or default_split
        if not split:
            changes |= NO_VALIDATION
            continue
        dataset = dict(data_root=str(folder.root), split=split, test_mode=phase != "train")
        dataset["vocabulary"] = dict(classes=list(classes), predicates=list(predicates))
        if candidates:
            dataset["candidates"] = candidates
        if holds_out and phase != "test":
            dataset["held_out"] = phase == "val"
        changes[f"{phase}_dataloader"] = _with_scene_dataset(loader, dataset)
        if phase != "train" and not _is_scene_metric(cfg[f"{phase}_evaluator"]):
            changes[f"{phase}_evaluator"] = dict(type="SceneMetric")
    return replaced(cfg, **changes)


def _default_splits(folder: DataFolder, candidates: list[str]) -> dict[str, str | None]:
    """The split of each phase. Candidates may cover only some of the folder's."""
    train, val, test = folder.train_split, folder.first_of("val"), folder.test_split
    if candidates:
        covered = list(read_candidates(candidates, folder))
        train = covered[0]
        val = val if val in covered[1:] else None
        test = test if test in covered else covered[-1]
    return dict(train=train, val=val, test=test)


def _model_for_crowds(model: ConfigDict, folder: DataFolder) -> ConfigDict:
    cap = detection_cap(scene for split in folder.splits for scene in folder.split(split).scenes)
    if cap != COCO_CAP:
        print_log(
            f"The data has images with over 100 objects, so up to {cap:,} boxes an image are returned.", "current"
        )
    return with_detection_cap(model, cap)


def _with_scene_dataset(loader: ConfigDict, settings: dict) -> ConfigDict:
    result = copy.deepcopy(loader)
    dataset = innermost_dataset(result)
    if dataset.type != "SceneDataset":
        for key in dataset.keys() - _KEPT_DATASET_KEYS:
            del dataset[key]
    dataset.update(type="SceneDataset", **settings)
    return result


def _is_scene_metric(evaluator: object) -> bool:
    return isinstance(evaluator, dict) and evaluator.get("type") == "SceneMetric"


def with_task(cfg: Config, phase: str) -> Config:
    """`cfg` with what the task of its "val" or "test" metric implies for the data set and the relation head."""
    result = copy.deepcopy(cfg)
    metric, head = result.get(f"{phase}_evaluator"), result.model.get("relation_head")
    if not (head and _is_scene_metric(metric)):
        return result
    detects = result.model.base != "GivenBoxes"
    metric.setdefault("task", "sgdet" if detects else "predcls")
    if threshold := head.get("score_thr") or head.get("triplet_thr"):
        metric.setdefault("score_thr", threshold)
    task = find_task(metric.task)
    if not detects and "labels" not in task.given:
        raise MMRelError(GivenBoxes.no_images)
    innermost_dataset(result[f"{phase}_dataloader"]).given = task.given
    if phase == "test" and metric.get("k") is not None:  # Before the head cuts its list to the best of the image.
        head.max_per_pair = metric.k
    return result

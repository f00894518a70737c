"""Finds the names of a checkpoint's classes and predicates."""

from collections.abc import Mapping

import mmdet.datasets  # noqa: F401  Registers the data sets that know their own classes.
from mmdet.registry import DATASETS

from mmrel.compat.config_tree import nested_dicts

_LOADERS = ("train_dataloader", "val_dataloader", "test_dataloader")


def label_names(meta: Mapping, cfg: Mapping) -> tuple[list[str], list[str]]:
    """The classes and predicates that a checkpoint's `meta` names, or else its config. Empty if neither does."""
    stored = {key.lower(): value for key, value in meta.get("dataset_meta", {}).items()}
    mmdet_2 = dict(classes=meta.get("CLASSES"))
    for names in (stored, mmdet_2, *_stated_in(cfg), *_built_into_datasets(cfg)):
        if classes := names.get("classes"):
            classes = [classes] if isinstance(classes, str) else list(classes)  # ("cat") for ("cat",)
            return classes, list(names.get("predicates") or ())
    return [], []


def _datasets(cfg: Mapping) -> list[dict]:
    return list(nested_dicts([cfg.get(loader) for loader in _LOADERS], skip="pipeline"))


def _stated_in(cfg: Mapping) -> list[dict]:
    stated = [dataset.get("vocabulary") or dataset.get("metainfo") for dataset in _datasets(cfg)]
    return [names for names in stated if isinstance(names, dict)]


def _built_into_datasets(cfg: Mapping) -> list[dict]:
    """Such as `CocoDataset`'s 80 classes, which a model with another number was clearly not trained on."""
    counts = {part["num_classes"] for part in nested_dicts(cfg.get("model"), skip="rpn_head") if "num_classes" in part}
    found = []
    for dataset in _datasets(cfg):
        dataset_class = DATASETS.module_dict.get(dataset.get("type"))  # `get` would import a dotted name.
        names = getattr(dataset_class, "METAINFO", {})
        if counts == {len(names.get("classes") or ())}:
            found.append(names)
    return found

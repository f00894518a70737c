"""Scores a checkpoint on a data set."""

import copy
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmdet.evaluation import DumpDetResults
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.registry import init_default_scope
from torch import nn

from mmrel.engine.checkpoints.files import TrainedModel, load_weights, open_checkpoint
from mmrel.engine.configs import innermost_dataset, load_config, set_data, set_image_scale, set_label_counts, set_task
from mmrel.engine.testing.reporting import ReportHook
from mmrel.engine.training.runner import StageRunner
from mmrel.errors import MMRelError
from mmrel.evaluation.metric import SceneMetric
from mmrel.models.candidates.given import GivenCandidates
from mmrel.tables import without_times


def inference_config(trained: TrainedModel, base: Config | None = None) -> Config:
    """The checkpoint's model and pipeline, with all else from `base` or mmrel's defaults, never from the file."""
    cfg = copy.deepcopy(base) if base else load_config("_base_/runtime.py")
    for phase in ("train", "val"):
        cfg.merge_from_dict({f"{phase}_dataloader": None, f"{phase}_cfg": None})
    cfg.merge_from_dict(dict(val_evaluator=None, optim_wrapper=None, param_scheduler=None, custom_hooks=None))
    cfg.load_from, cfg.resume, cfg.model = None, False, copy.deepcopy(trained.model)
    cfg.model.trains = "detector"
    if base is None and cfg.model.base == "GivenBoxes":
        cfg.test_dataloader.batch_size = load_config("drnet_boxes").test_dataloader.batch_size
    innermost_dataset(cfg.test_dataloader).pipeline = copy.deepcopy(trained.pipeline)
    set_label_counts(cfg.model, trained.classes, trained.predicates)
    return cfg


def built_model(trained: TrainedModel, cfg: Config | None = None) -> nn.Module:
    """With its weights, ready to predict. `cfg` is from `inference_config`."""
    init_default_scope("mmdet")
    model = MODELS.build((cfg := cfg or inference_config(trained)).model)
    load_weights(model, trained.weights, trained.source)
    model.cfg, model.dataset_meta = cfg, dict(classes=trained.classes, predicates=trained.predicates, palette="random")
    return model.eval()


@contextmanager
def loaded_runner(
    checkpoint: str | Path, base: Config | None = None, options: dict | None = None
) -> Iterator[tuple[StageRunner, dict]]:
    """A runner that is ready to test the checkpoint, and the rules that it will score by.

    Args:
        base: a config to use in place of the stored one.
        options: dotted keys that overrule either.
    """
    describes_model = base is not None and "backbone" in base.get("model", {}) and not base.get("detector")
    trained = open_checkpoint(checkpoint, base if describes_model else None)
    cfg = inference_config(trained, base)
    cfg.merge_from_dict(options or {})
    if describes_model or "image_scale" in (options or {}):
        set_image_scale(cfg)
    if (cfg.model.get("base") == "GivenCandidates") != bool(cfg.get("candidates")):
        raise MMRelError(
            f"{checkpoint}: has a detector, so it takes no --candidates."
            if cfg.get("candidates")
            else GivenCandidates.no_images
        )
    if cfg.get("data") or innermost_dataset(cfg.test_dataloader).type == "SceneDataset":
        cfg.data = cfg.get("data") or trained.data
        if not cfg.data:
            raise MMRelError(f"{checkpoint}: does not say which data it was trained on. Pass --data DIR.")
        set_data(cfg, trained.classes, trained.predicates)
    if not cfg.model.get("relation_head") and "task" in cfg.test_evaluator:
        raise MMRelError(f"{checkpoint}: predicts no relations, so it has no such task. Leave --task out.")
    rules = set_task(cfg, "test")

    with tempfile.TemporaryDirectory() as scratch:
        cfg.work_dir = cfg.get("work_dir") or scratch
        runner = StageRunner.from_cfg(cfg)
        load_weights(runner.detector, trained.weights, trained.source)
        trained.check_classes(runner.test_dataloader.dataset)
        if cfg.get("dump_results"):
            runner.test_evaluator.metrics.append(DumpDetResults(out_file_path=cfg.dump_results))
        if cfg.get("report_dir"):
            if not isinstance(metric := runner.test_evaluator.metrics[0], SceneMetric):
                raise MMRelError("A report needs the data as a folder. Pass --data DIR.")
            runner.register_hook(ReportHook(cfg.report_dir, metric))
        yield runner, dict(split=innermost_dataset(cfg.test_dataloader).get("split")) | rules


def score_checkpoint(checkpoint: str | Path, base: Config | None = None, options: dict | None = None) -> dict:
    """The metrics on the test split, beside the rules they were taken by."""
    with loaded_runner(checkpoint, base, options) as (runner, rules):
        metrics = runner.test()
    return rules | without_times(metrics)
